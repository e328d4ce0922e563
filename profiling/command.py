"""The whole `ddcm` command: seconds with an empty and a warm compilation cache, and peak memory."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from profiling.measure import gigabytes, report

FEW, MANY = "region=city144 persons=20000", "region=city144 persons=200000"
CASES = [
    "region=sf25",
    "persons=10",
    "days=100",
    "expected=true",
    "-m +set.all.cost=range(-1,0,0.1)",
    "task=estimate estimate.from_zeros=true",
    "task=compare scenario=cordon_toll",
    FEW,
    MANY,
    "region=city1240",
]
MOST_GIGABYTES = 4
MOST_MEMORY_GROWTH = 1.5  # for ten times the persons


def run(command: list[str], folder: str) -> tuple[float, float]:
    started = time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, gigabytes(usage)


def rows() -> Iterator[tuple[dict[str, str], list[str]]]:
    peak = {}
    for case in CASES:
        command = [sys.executable, "-m", "ddcm_jax", *case.split()]
        with TemporaryDirectory() as folder:
            (cold, cold_peak), (warm, peak[case]) = run(command, folder), run(command, folder)
        faults = []
        if max(cold_peak, peak[case]) > MOST_GIGABYTES:
            faults.append(f"{case}: over {MOST_GIGABYTES} GB")
        if case == MANY and peak[MANY] > MOST_MEMORY_GROWTH * peak[FEW]:
            faults.append(f"{case}: memory grows with the number of persons")
        row = {"command": f"`ddcm {case}`", "first s": f"{cold:.1f}", "again s": f"{warm:.1f}"}
        yield row | {"peak GB, first": f"{cold_peak:.1f}", "again": f"{peak[case]:.1f}"}, faults


if __name__ == "__main__":
    report(rows())
