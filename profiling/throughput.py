"""Persons per second, compile time and peak memory, against the Numba baseline in the same run."""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import jax
import numpy as np

import ddcm_jax as ddcm
from profiling.measure import gigabytes, median_seconds, report

REGIONS = ["report14", "sf25", "city144", "city1240"]
TARGET_RATIO, TARGET_FROM_ZONES = 10, 25


def load(name: str, options: argparse.Namespace) -> ddcm.Region:
    """Only persons who differ in segment, home, vehicles or agenda, so no copy counts twice."""
    source = ddcm.synthetic_city(int(name), 2000, seed=options.seed) if name.isdigit() else name
    region = ddcm.load_region(source, discount=options.discount)
    persons = region.persons
    traits = [persons.segment, persons.home, persons.owns, *jax.tree.leaves(persons.agenda)]
    rows = np.nan_to_num(np.column_stack(traits), nan=-1)
    return region.take_persons(np.sort(np.unique(rows, axis=0, return_index=True)[1]))


def measure(options: argparse.Namespace, name: str) -> tuple[dict[str, str], list[str]]:
    jax.config.update("jax_enable_compilation_cache", False)
    region, label = load(name, options), Path(name).name
    first = ddcm.simulate(region)
    count = first.metrics["persons"]
    speed = count / median_seconds(lambda: ddcm.simulate(region).trips)
    memory = gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    if options.trace:
        with jax.profiler.trace(options.trace / label, create_perfetto_trace=True):
            ddcm.simulate(region)

    from profiling.baseline import prepare  # late, so that Numba is not in the memory figure

    prepare(region.sample_persons(1))()
    sample = region.sample_persons(max(32, 4_000_000 // len(region.zones) ** 2))
    baseline, logsums = prepare(sample), []
    baseline_speed = len(sample.person_ids) / median_seconds(lambda: logsums.append(baseline()))
    ours, theirs = first.persons.set_index("person").logsum[sample.person_ids], logsums[0]

    ratio, feasible = speed / baseline_speed, np.isfinite(theirs)
    row = {
        "region": label,
        "zones": f"{len(region.zones):,}",
        "distinct persons": f"{count:,}",
        "persons/s": f"{speed:,.0f}",
        "baseline persons/s": f"{baseline_speed:,.1f}",
        "ratio": f"{ratio:.1f}×",
        "largest logsum gap": f"{np.abs(ours[feasible] - theirs[feasible]).max():.0e}",
        "compile s": f"{first.metrics['compile_seconds']:.1f}",
        "peak GB": f"{memory:.1f}",
    }
    faults = []
    if not np.allclose(ours, theirs, atol=2e-4, rtol=1e-5):
        faults.append(f"{label}: the logsums differ from the baseline's")
    if ratio < TARGET_RATIO and region.discount == 1 and len(region.zones) >= TARGET_FROM_ZONES:
        faults.append(f"{label}: under {TARGET_RATIO} times the baseline")
    return row, faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "regions", nargs="*", default=REGIONS, help="names, folders, or zone counts of new cities"
    )
    parser.add_argument("--seed", type=int, default=1, help="of the new cities")
    parser.add_argument("--discount", type=float)
    parser.add_argument("--trace", type=Path, help="a folder for a JAX trace of each warm run")
    options = parser.parse_args()
    # A new process for each region, so that its compile time and memory are its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        report(processes.map(partial(measure, options), options.regions))


if __name__ == "__main__":
    main()
