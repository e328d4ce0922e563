"""Persons per second in continuous time and on the grid, against Numba's in the same run."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

import ddcm_jax as ddcm
from ddcm_jax.day.exact.plan import layer_windows, sharing_order
from ddcm_jax.day.exact.tables import make_tables
from profiling.cities import distinct_persons
from profiling.measure import Row, gigabytes, in_new_process, matmul_rate, median_seconds, report

REGIONS = ["report14", "sf25", "60", "city144", "400", "city1240"]
TARGET_RATIO, TARGET_DISCOUNTED_RATIO, MAX_CONTINUOUS_COST = 25, 10, 3


def needed_operations(region: ddcm.Region) -> float:
    """A product and a sum for each trip that exists, in each step that some layer needs."""
    rules, persons = region.rules, region.persons
    trips = np.count_nonzero(rules.travel_steps, axis=(2, 3))[rules.period].mean(axis=0)
    usable = persons.owns[:, list(rules.mode_class)] @ trips
    first, last = layer_windows(persons, make_tables(rules, rules.clock))
    length = persons.agenda.length
    own = np.sum(last - first + 1, axis=1, where=np.arange(first.shape[1]) < length[:, None])
    order, group = sharing_order(persons)
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    shared = rules.clock.steps - np.minimum.reduceat(first[order, length[order]], starts)
    return 2 * float(own @ usable + shared @ usable[order[starts]])


def measure(name: str, seed: int, discount: float | None) -> Row:
    region = distinct_persons(name, seed, discount=discount, step_minutes=15)
    label = Path(name).name
    default = distinct_persons(name, seed, discount=discount)
    compile_seconds = ddcm.simulate(default).metrics["compile_seconds"]
    first = ddcm.simulate(region)
    count, seconds = first.metrics["persons"], median_seconds(lambda: ddcm.simulate(region).trips)
    speed = len(default.person_ids) / median_seconds(lambda: ddcm.simulate(default).trips)
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    memory = f"{gigabytes():.1f}" + (
        f", and {on_device / 1e9:.1f} on the device" if on_device else ""
    )

    from profiling.baseline import prepare  # late, so that Numba is not in the memory figure

    prepare(region.sample_persons(1))()
    sample = region.sample_persons(max(32, 4_000_000 // len(region.zones) ** 2))
    baseline, logsums = prepare(sample), []
    baseline_speed = len(sample.person_ids) / median_seconds(lambda: logsums.append(baseline()))
    ours, theirs = first.persons.set_index("person").logsum[sample.person_ids], logsums[0]

    ratio, feasible = count / seconds / baseline_speed, np.isfinite(theirs)
    row = {
        "region": label,
        "zones": f"{len(region.zones):,}",
        "distinct persons": f"{len(default.person_ids):,}",
        "persons/s": f"{speed:,.0f}",
        "on the grid": f"{count / seconds:,.0f}",
        "baseline": f"{baseline_speed:,.1f}",
        "grid / baseline": f"{ratio:.1f}×",
        "of matmul rate": f"{needed_operations(region) / seconds / matmul_rate():.0%}",
        "largest logsum gap": f"{np.abs(ours[feasible] - theirs[feasible]).max():.0e}",
        "compile s": f"{compile_seconds:.1f}",
        "peak GB": memory,
    }
    faults = []
    if not np.allclose(ours, theirs, atol=2e-4, rtol=1e-5):
        faults.append(f"{label}: the logsums differ from the baseline's")
    if ratio < (target := TARGET_RATIO if region.discount == 1 else TARGET_DISCOUNTED_RATIO):
        faults.append(f"{label}: under {target} times the baseline")
    if count / seconds > MAX_CONTINUOUS_COST * speed:
        faults.append(f"{label}: continuous time costs over {MAX_CONTINUOUS_COST} times the grid")
    return row, faults


def rows(regions: Sequence[str], seed: int, discount: float | None = None) -> Iterator[Row]:
    return (in_new_process(measure, name, seed, discount) for name in regions)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "regions", nargs="*", default=REGIONS, help="names, folders, or zone counts of new cities"
    )
    parser.add_argument("--seed", type=int, default=1, help="of the new cities")
    parser.add_argument("--discount", type=float)
    options = parser.parse_args()
    report(rows(options.regions, options.seed, options.discount))
