"""The reference checks and the benchmark table, on whatever device JAX finds."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import ddcm_jax as ddcm
from ddcm_jax.runtime.devices import device_name
from profiling import fleet, likelihood, scale, throughput
from profiling.measure import Row, in_new_process, report

CHECKS = [
    "day/exact",
    "api/test_simulation.py",
    "api/test_estimation.py",
    "api/test_functions.py",
    "fleet/test_dynamics.py",
]
TRAINING_SECONDS = 10


def _trained(batch_days: int) -> Row:
    alone = {"baselines": False, "upper_bound": False, "batch_days": batch_days}
    metrics = ddcm.train_dispatcher(ddcm.load_fleet(), seconds=TRAINING_SECONDS, **alone).metrics
    row = {
        f"ppo_zone on five_region for {TRAINING_SECONDS} s, batch_days": str(batch_days),
        "iterations": f"{metrics['iterations']:,}",
        "fulfilment": f"{metrics['fulfilment']:.2%}",
    }
    return row, []


def training_rows() -> Iterator[Row]:
    return (in_new_process(_trained, days) for days in (8, 128))


if __name__ == "__main__":
    print(f"Checking on {in_new_process(device_name)}", flush=True)
    files = [f"tests/{name}" for name in CHECKS]
    # In one process, since the first would take nearly all of a GPU's memory.
    checks = [sys.executable, "-m", "pytest", "--quiet", "--numprocesses=0", *files]
    if subprocess.run(checks, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("The reference checks failed on this device, so nothing was timed.")
    report(
        throughput.rows(throughput.REGIONS, seed=1),
        scale.commuter_rows(),
        likelihood.rows(likelihood.CASES[:3], seed=1),
        fleet.rollouts(["five_region"]),
        training_rows(),
    )
