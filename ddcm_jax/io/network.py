"""The `skims`, `modes` and `activities` tables as the rules of a day."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.day.types import Rules, identifier_key, name_key
from ddcm_jax.io.table import Table

MOST_SKIM_CELLS = 500_000_000
SKIM_KEYS = ("origin", "destination", "mode", "period")


class Skims(NamedTuple):
    periods: tuple[str, ...]
    period_of_step: Int[np.ndarray, "steps"]
    travel_steps: Int[np.ndarray, "periods modes zones zones"]
    columns: dict[str, Float[np.ndarray, "periods modes zones zones"]]


def travel_steps_of(
    clock: Clock, minutes: Float[np.ndarray, "*trips"]
) -> Int[np.ndarray, "*trips"]:
    steps = clock.to_steps(minutes)
    steps[steps >= clock.steps] = 0  # no activity could follow such a trip
    return steps


def read_skims(table: Table, clock: Clock, zones: Sequence[str], modes: Sequence[str]) -> Skims:
    time = table.times("period")
    time %= DAY_MINUTES
    begins = np.unique(time)
    shape = (len(begins), len(modes), len(zones), len(zones))
    if math.prod(shape) > MOST_SKIM_CELLS:
        table.fail(
            f"{len(begins)} periods × {len(modes)} modes × {len(zones)}² zones "
            f"is past the limit of {MOST_SKIM_CELLS:,} cells"
        )
    cell = np.searchsorted(begins, time).astype(np.int32)
    del time
    cell = cell * len(modes) + table.lookup("mode", modes, "mode")
    for end in ("origin", "destination"):
        cell = cell * len(zones) + table.lookup(end, zones, "zone", identifier_key)

    def dense(values: np.ndarray) -> np.ndarray:
        cells = np.zeros(shape, values.dtype)
        cells.ravel()[cell] = values
        return cells

    values = {"minutes": table.numbers("minutes")}
    values |= {c: table.numbers(c, 0, signed=c == "cost") for c in ("wait", "cost") if c in table}
    values |= table.numeric_columns(skip=[*SKIM_KEYS, *values])
    travel_steps = dense(travel_steps_of(clock, values["minutes"]))
    if np.count_nonzero(travel_steps) < len(table):
        table.forbid_repeats(cell, "origin, destination, mode and period")
    columns = {name: dense(column) for name, column in values.items()}
    periods = tuple(map(format_time, begins))
    return Skims(periods, clock.period_of_steps(begins), travel_steps, columns)


def read_vehicles(modes: Table) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Each mode's class, and the vehicles of classes 1 and up."""
    mode_class, classes = modes.categories("vehicle", known=[""], blank="")
    return tuple(mode_class.tolist()), classes[1:]


def read_sizes(zones: Table, free: Sequence[str]) -> dict[str, Float[np.ndarray, "zones"]]:
    columns = [f"size_{name_key(activity)}" for activity in free]
    zones.require(columns)
    return {column: zones.numbers(column) for column in columns}


def make_rules(
    clock: Clock,
    skims: Skims,
    mode_class: tuple[int, ...],
    activities: Table,
    sizes: Sequence[Float[np.ndarray, "zones"]],
) -> Rules:
    hours = [activities.times(column, clock.day_start) for column in ("opens", "closes")]
    activities.forbid(
        (hours[0] == 0) & (hours[1] > DAY_MINUTES),
        "closes",
        "00:00 to {} is ambiguous; leave both blank for all day, or open at 24:00",
    )
    offered = np.ones((1 + len(sizes), clock.steps, skims.travel_steps.shape[-1]), bool)
    for purpose, (opens, closes, size) in enumerate(zip(*hours, sizes, strict=True), start=1):
        offered[purpose] = clock.open_steps(opens, closes)[:, None] & (size > 0)

    by_mode = skims.travel_steps.max(axis=(0, 2, 3))
    in_class = np.arange(max(mode_class) + 1)[:, None] == mode_class
    return Rules(
        clock=clock,
        mode_class=mode_class,
        longest_trip=tuple((by_mode * in_class).max(axis=1, initial=1).tolist()),
        longest_same_zone_trip=int(np.diagonal(skims.travel_steps, 0, 2, 3).max(initial=1)),
        min_steps=(1, *clock.to_steps(activities.numbers("min_minutes")).tolist()),
        period=skims.period_of_step,
        travel_steps=skims.travel_steps,
        offered=offered,
    )
