"""Persons per second in continuous time and on the grid, against Numba's in the same run."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

import ddcm_jax as ddcm
from ddcm_jax.day.exact.plan import layer_windows, sharing_order
from ddcm_jax.day.exact.tables import make_tables
from profiling.cities import distinct_persons
from profiling.measure import Row, gigabytes, in_new_process, matmul_rate, median_seconds, report

REGIONS = ["report14", "sf25", "60", "city144", "400", "city1240"]
TARGET_RATIO, TARGET_DISCOUNTED_RATIO, MAX_CONTINUOUS_COST = 25, 10, 3
SECONDS = 3  # to spend on each measurement


def needed_operations(region: ddcm.Region) -> float:
    """A product and a sum for each trip that exists, in each step that some layer needs."""
    rules, persons = region.rules, region.persons
    trips = np.count_nonzero(rules.travel_steps, axis=(2, 3))[rules.period].mean(axis=0)
    usable = persons.owns[:, list(rules.mode_class)] @ trips
    first, last = layer_windows(persons, make_tables(region))
    length = persons.agenda.length
    own = np.sum(last - first + 1, axis=1, where=np.arange(first.shape[1]) < length[:, None])
    order, group = sharing_order(persons)
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    shared = rules.clock.steps - np.minimum.reduceat(first[order, length[order]], starts)
    return 2 * float(own @ usable + shared @ usable[order[starts]])


class Speeds(NamedTuple):
    """Persons per second under one model of time."""

    ours: float
    baseline: float
    agree: bool  # on the logsums


def _speeds(region: ddcm.Region, ours: float, logsums: pd.Series) -> Speeds:
    from profiling.baseline import comparable, prepare  # late, to keep Numba out of the memory

    prepare(region.sample_persons(1))()
    sample = region.sample_persons(max(16, 1_500_000 // len(region.zones) ** 2))
    baseline, found = prepare(sample), []
    seconds = median_seconds(lambda: found.append(baseline()), SECONDS)
    same = comparable(sample)
    agree = np.allclose(logsums[sample.person_ids][same], found[0][same], atol=2e-4, rtol=1e-5)
    return Speeds(ours, len(same) / seconds, agree)


def measure(name: str, seed: int, discount: float | None) -> Row:
    label, grid = Path(name).name, distinct_persons(name, seed, discount=discount, step_minutes=15)
    discounts, regions = grid.discount < 1, {"grid": grid}
    if not discounts:
        regions = {"continuous": distinct_persons(name, seed)} | regions
    timed, compile_seconds = {}, []
    for model, region in regions.items():
        first = ddcm.simulate(region)
        compile_seconds.append(first.metrics["compile_seconds"])
        seconds = median_seconds(lambda own=region: ddcm.simulate(own).trips, SECONDS)
        timed[model] = (len(first.persons) / seconds, first.persons.set_index("person").logsum)
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    memory = f"{gigabytes():.1f}" + (
        f", and {on_device / 1e9:.1f} on the device" if on_device else ""
    )
    speeds = {model: _speeds(region, *timed[model]) for model, region in regions.items()}

    row = {"region": label, "zones": f"{len(grid.zones):,}", "persons": f"{len(first.persons):,}"}
    faults, target = [], TARGET_DISCOUNTED_RATIO if discounts else TARGET_RATIO
    for model, own in speeds.items():
        row[f"{model}, persons/s"] = f"{own.ours:,.0f}"
        row[f"{model} ÷ baseline"] = f"{own.ours / own.baseline:.1f}×"
        faults += [f"{label}, {model}: the logsums differ from the baseline's"] * (not own.agree)
        faults += [f"{label}, {model}: under {target} times the baseline"] * (
            own.ours < target * own.baseline
        )
    if not discounts and speeds["grid"].ours > MAX_CONTINUOUS_COST * speeds["continuous"].ours:
        faults.append(f"{label}: continuous time costs over {MAX_CONTINUOUS_COST} times the grid")
    rate = needed_operations(grid) * speeds["grid"].ours / len(grid.person_ids)
    row["grid's share of the matmul rate"] = f"{rate / matmul_rate():.0%}"
    return row | {"compile s": f"{compile_seconds[0]:.1f}", "peak GB": memory}, faults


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
