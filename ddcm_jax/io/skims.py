"""Read the `skims` table, and refuse the gaps that a slip would leave in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.names import identifier_key
from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.day.rules import travel_steps_of
from ddcm_jax.io.table import Table

MAX_SKIM_CELLS = 500_000_000
SKIM_KEYS = ("origin", "destination", "mode", "period")
NO_TRIP = "none"  # in place of minutes
SPARSE_SHARE = 0.1  # of the fullest period's rows
ROUNDING_MINUTES = 0.011
LOWEST_COST = -97  # from here down, a subsidy is less likely than a code


class Skims(NamedTuple):
    periods: tuple[str, ...]
    period_of_step: Int[np.ndarray, "steps"]
    travel_steps: Int[np.ndarray, "periods modes zones zones"]
    columns: dict[str, Float[np.ndarray, "periods modes zones zones"]]


def read_skims(
    table: Table,
    clock: Clock,
    zones: Sequence[str],
    modes: Sequence[str],
    mode_class: Sequence[int],
) -> Skims:
    """Read the skims. A row with a blank period fills every period that lacks that trip."""
    time = table.times("period", np.nan)
    time %= DAY_MINUTES
    all_day, begins = np.isnan(time), np.unique(time)
    begins = np.array([clock.day_start]) if all_day.all() else begins[~np.isnan(begins)]
    shape = (len(begins), len(modes), len(zones), len(zones))
    if math.prod(shape) > MAX_SKIM_CELLS:
        table.fail(
            f"{len(begins)} periods × {len(modes)} modes × {len(zones)}² zones "
            f"is past the limit of {MAX_SKIM_CELLS:,} cells"
        )
    # NaN sorts last, so the all-day rows make one more period.
    cell = np.searchsorted(begins, time).astype(np.int32)
    del time
    cell = cell * len(modes) + table.lookup("mode", modes, "mode")
    for end in ("origin", "destination"):
        cell = cell * len(zones) + table.lookup(end, zones, "zone", identifier_key)

    def scattered(values: np.ndarray) -> np.ndarray:
        cells = np.zeros((len(begins) + all_day.any(), *shape[1:]), values.dtype)
        cells.ravel()[cell] = values
        return cells

    listed = scattered(np.array(True))
    if np.count_nonzero(listed) < len(table):
        table.forbid_repeats(cell, "origin, destination, mode and period")

    def dense(values: np.ndarray) -> np.ndarray:
        cells = scattered(values)
        return np.where(listed[:-1], cells[:-1], cells[-1]) if all_day.any() else cells

    closed = table.take_word("minutes", NO_TRIP)
    values = {"minutes": table.numbers("minutes")}
    values |= {c: table.numbers(c, 0, signed=c == "cost") for c in ("wait", "cost") if c in table}
    values |= table.numeric_columns(skip=[*SKIM_KEYS, *values])
    if "cost" in values and values["cost"].min(initial=0) <= LOWEST_COST:
        is_open = ~closed & (values["minutes"] < DAY_MINUTES)
        table.forbid_codes("cost", values["cost"] * is_open, math.inf)
    if "wait" in values:
        too_long = (values["wait"] > values["minutes"] + ROUNDING_MINUTES) & ~closed
        table.forbid(too_long, "wait", "{} is above minutes, which is door to door, wait included")
    columns = {name: dense(column) for name, column in values.items()}
    travel_steps = travel_steps_of(clock, columns["minutes"], dense(~closed))

    _forbid_stray_periods(table, cell, listed[: len(begins)], closed)
    by_period = listed.any(axis=(2, 3))
    for mode in np.flatnonzero(by_period[: len(begins)].sum(axis=0) == 1).tolist():
        # Only a service, with a wait or a fare, can be expected to run at just one time of day.
        is_service = any(columns[c][:, mode].any() for c in ("wait", "cost") if c in columns)
        runs_all_day = len(begins) == 1 or by_period[len(begins) :, mode].any()
        if not runs_all_day and (mode_class[mode] or not is_service):
            table.forbid(
                cell // len(zones) ** 2 % len(modes) == mode,
                "period",
                f"{modes[mode]} has rows only at {{}}, so nobody could use it in other periods. "
                "Leave its period blank for all day. If the gap is meant, give it a row in another "
                f"period with {NO_TRIP!r} as its minutes",
            )
    periods = tuple(map(format_time, begins))
    return Skims(periods, clock.period_of_steps(begins), travel_steps, columns)


def _forbid_stray_periods(
    table: Table,
    cell: Int[np.ndarray, "rows"],
    listed: Bool[np.ndarray, "periods modes zones zones"],
    closed: Bool[np.ndarray, "rows"],
) -> None:
    """Refuse a period that looks mistyped: it has very few trips, or only another's gaps."""
    rows, size = np.array([np.count_nonzero(own) for own in listed]), listed[0].size
    for period in np.setdiff1d(np.flatnonzero(rows), cell[closed] // size):
        fuller = (other for other in range(len(rows)) if rows[other] > rows[period])
        disjoint = (not (listed[period] & listed[other]).any() for other in fuller)
        if rows[period] < SPARSE_SHARE * rows.max() or any(disjoint):
            table.forbid(
                cell // size == period,
                "period",
                f"{{}} begins a period for all modes, and it has only {rows[period]:,} of the "
                f"{rows.max():,} rows that another has. Correct the time. If the period is meant, "
                f"give it a row with {NO_TRIP!r} as its minutes",
            )
