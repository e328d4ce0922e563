"""What the benchmarks share."""

import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version

from ddcm_jax.running.devices import device_limits

SECONDS = 5  # to spend on a measurement, if one call takes less


def median_seconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def gigabytes(usage: resource.struct_rusage) -> float:
    """A process's peak resident memory."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def report(rows: Iterable[tuple[Mapping[str, str], list[str]]]) -> None:
    """Print a Markdown table row by row, then exit with the targets that were missed, if any."""
    missed = []
    for number, (row, faults) in enumerate(rows):
        if number == 0:
            print("|", " | ".join(row), "|\n" + "| --- " * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)
        missed += faults
    print(
        f"\n{platform.machine()}, {device_limits().threads} threads, "
        f"Python {platform.python_version()}, jax {version('jax')}"
    )
    sys.exit("\n".join(missed) or None)
