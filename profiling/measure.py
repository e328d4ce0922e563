"""What the benchmarks share."""

import os
import platform
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from ddcm_jax.runtime.devices import device_limits, device_name

SECONDS = 5  # to spend on a measurement, if one call takes less
MAX_GIGABYTES = 4
# A table's cells by column, and the targets that it missed.
type Row = tuple[Mapping[str, str], list[str]]


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def median_seconds(call: Callable[[], object], spend: float = SECONDS) -> float:
    times, total = [], 0.0
    while total < spend:
        times.append(seconds_of(call))
        total += times[-1]
    return statistics.median(times)


def gigabytes(usage: resource.struct_rusage | None = None) -> float:
    """A process's peak resident memory; by default, this one's."""
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that its compile time and memory are its own, and this process holds no accelerator."""
    with ProcessPoolExecutor(1, get_context("spawn"), _without_cache) as process:
        return process.submit(function, *arguments).result()


def _without_cache() -> None:
    jax.config.update("jax_enable_compilation_cache", False)


def run_python(arguments: list[str], folder: str | Path) -> tuple[float, float]:
    """Its seconds and peak gigabytes. Its compilation cache is in the folder."""
    started, environment = time.perf_counter(), {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    with Path(folder, "log").open("w+") as log:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{command} failed: {Path(folder, 'log').read_text()[-2_000:]}")
    return time.perf_counter() - started, gigabytes(usage)


def run_ddcm(settings: str, folder: str | Path) -> tuple[float, float]:
    return run_python(["-m", "ddcm_jax", *settings.split()], folder)


@cache
def matmul_rate() -> float:
    """Floating-point operations per second in a large float32 product, on one device."""
    size = 2_048 if jax.default_backend() == "cpu" else 8_192
    square = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    matrix = jnp.ones((size, size))
    square(matrix).block_until_ready()
    return 2 * size**3 / median_seconds(lambda: square(matrix).block_until_ready(), 1)


def _machine() -> str:
    return (
        f"{platform.machine()}, {device_name()}, {device_limits().threads} threads, "
        f"{matmul_rate() / 1e9:,.0f} GFLOP/s in matrix products, "
        f"Python {platform.python_version()}, jax {version('jax')}"
    )


def report(*tables: Iterable[Row]) -> None:
    """Print Markdown tables row by row, then exit with the targets that were missed, if any."""
    missed = []
    for rows in tables:
        for number, (row, faults) in enumerate(rows):
            if number == 0:
                print("|", " | ".join(row), "|\n" + "| --- " * len(row) + "|")
            print("|", " | ".join(row.values()), "|", flush=True)
            missed += faults
        print()
    print(in_new_process(_machine))
    sys.exit("\n".join(missed) or None)
