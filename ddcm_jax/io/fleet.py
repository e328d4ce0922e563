"""Load a fleet: by name, from a folder, or from data frames."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated

import numpy as np
import pandas as pd
import scipy  # which imports its parts when they are first used
from jaxtyping import Float, Int, UInt32

from ddcm_jax.core.arrays import Aside, take_rows
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key
from ddcm_jax.core.settings import (
    NotNegative,
    Positive,
    Settings,
    between,
    checked,
    one_of,
    whole_number,
)
from ddcm_jax.fleet.types import Fleet, Recorded
from ddcm_jax.io.folder import DATA, Columns, find_folder, read_tables, table_files
from ddcm_jax.io.table import Table

DEFAULT = "five_region"
BUNDLED = {name: DATA / name for name in (DEFAULT, "manhattan")}
COLUMNS: Columns = {
    "fleet": (("zone", "cars"), ()),
    "demand": (
        ("from_minute", "to_minute", "origin", "destination", "rate", "minutes"),
        ("fare", "empty_minutes", "empty_trip_cost"),
    ),
    "requests": (("day", "minute", "origin", "destination"), ("fare",)),
}
MAX_ZONES, MAX_CARS, MAX_PATIENCE = 300, 200_000, 60
MAX_MINUTES, MAX_TRIP_MINUTES = 7 * 1_440, 1_440
MAX_RATE, MAX_REQUESTS = 10_000, 1e9
MAX_CDF_CELLS, MAX_RECORDED_MINUTES = 250_000_000, 50_000_000


@dataclass
class FleetSettings(Settings):
    patience: Annotated[int, between(0, MAX_PATIENCE)]
    objective: Annotated[str, one_of("objective", "matches", "fare")]
    empty_cost: NotNegative


@dataclass
class DemandEdit(Settings):
    """The `actual.*` settings."""

    scale: Positive = 1.0
    shift_minutes: Annotated[int, between(-MAX_MINUTES, MAX_MINUTES)] = 0


def load_fleet(
    source: str | PathLike[str] | Mapping[str, pd.DataFrame] = DEFAULT,
    *,
    cars: int | None = None,
    patience: int = 5,
    objective: str = "matches",
    empty_cost: float = 0.0,
) -> Fleet:
    """Read and check a ride-hailing fleet.

    Args:
        source: A bundled name, a folder, or data frames by table name.
        cars: The number of cars, spread over the zones as the table's are. None keeps the table's.
        patience: The longest that a rider waits for a pick-up, in minutes.
        objective: Whether a match earns 1 ("matches") or its fare ("fare").
        empty_cost: The reward lost for each minute of empty driving.

    Returns:
        The fleet.
    """
    given = {"patience": patience, "objective": objective, "empty_cost": empty_cost}
    model = checked("model", given, FleetSettings)
    if isinstance(source, Mapping):
        tables = read_tables(dict(source), "the data frames", COLUMNS, ["requests"])
    else:
        folder = find_folder("fleet", source, BUNDLED, "demand")
        tables = read_tables({**table_files(folder, COLUMNS)}, str(folder), COLUMNS, ["requests"])
    zones, listed = _read_cars(tables["fleet"])
    demand = tables["demand"]
    edges, period = _read_periods(demand)
    rate, minutes = demand.numbers("rate"), _read_minutes(demand, "minutes")
    demand.forbid(rate > MAX_RATE, "rate", f"{{}} is past the limit of {MAX_RATE:,} a minute")
    requests = rate @ np.diff(edges)[period]
    if not 0 < requests <= MAX_REQUESTS:
        demand.fail(f"it gives {requests:,.0f} requests a day, not from 1 to {MAX_REQUESTS:,.0f}")
    if objective == "fare":
        demand.require(["fare"])
    reward = demand.numbers("fare") if objective == "fare" else np.ones(len(demand))
    if rate @ reward == 0:
        demand.fail("every request's fare is 0, so there is nothing to earn", column="fare")

    order, shape = _row_order(demand, zones, edges, period), (-1, len(zones), len(zones))
    rate, minutes, reward = (part[order].reshape(shape) for part in (rate, minutes, reward))
    empty_minutes = trip_cost = None
    if "empty_minutes" in demand:
        empty_minutes = _read_minutes(demand, "empty_minutes", np.nan)[order].reshape(shape)
        empty_minutes = np.where(empty_minutes > 0, empty_minutes, minutes)
    if "empty_trip_cost" in demand and objective == "fare":  # it is in money, and matches are not
        trip_cost = demand.numbers("empty_trip_cost", 0)[order].reshape(shape).astype(np.float32)
    by_minute = np.repeat(np.arange(len(rate), dtype=np.int32), np.diff(edges))
    return Fleet(
        tuple(zones),
        model.patience,
        int(np.max(minutes if empty_minutes is None else [minutes, empty_minutes])),
        objective,
        listed if cars is None else spread_cars(listed, cars),
        by_minute,
        rate.astype(np.float32),
        minutes,
        reward.astype(np.float32),
        np.array(model.empty_cost, np.float32),
        *_poisson_tables(demand.source, rate),
        empty_minutes,
        trip_cost,
        _read_requests(
            tables["requests"], zones, reward if objective == "fare" else None, by_minute
        ),
        Aside(tables["fleet"]),
    )


def _read_requests(
    table: Table,
    zones: Sequence[str],
    fares: Float[np.ndarray, "periods origins destinations"] | None,
    period: Int[np.ndarray, "horizon"],
) -> Recorded | None:
    """A request without a fare has that of the demand table."""
    if len(table) == 0:
        return None
    (day, days), minute = table.categories("day"), table.numbers("minute")
    table.forbid(
        minute >= len(period),
        "minute",
        f"{{}} is past the demand table's last minute, {len(period) - 1}",
    )
    if len(days) * len(period) > MAX_RECORDED_MINUTES:
        table.fail(
            f"its {len(days):,} days are past the limit of {MAX_RECORDED_MINUTES:,} minutes in all"
        )
    if all(own.isdecimal() for own in days):  # so that day 10 follows day 9
        day, days = np.argsort(np.argsort([*map(int, days)]))[day], tuple(sorted(days, key=int))
    origin, destination = (
        table.lookup(end, zones, "zone", identifier_key) for end in ("origin", "destination")
    )
    when, fare = day * len(period) + (minute := minute.astype(int)), None
    order = np.argsort(when, stable=True)
    counts = np.bincount(when, minlength=len(days) * len(period))
    if fares is not None and "fare" in table:
        fare = table.numbers("fare", np.nan)
        fare = np.where(np.isnan(fare), fares[period[minute], origin, destination], fare)[
            order
        ].astype(np.float32)
    first = np.append(0, np.cumsum(counts)).astype(np.int32)
    return Recorded(
        days, int(counts.max()), first, (origin * len(zones) + destination)[order], fare
    )


def with_rates(
    fleet: Fleet,
    rate: Float[np.ndarray, "rows origins destinations"],
    row: Int[np.ndarray, "horizon"],
) -> Fleet:
    """The same cars, times and rewards, with one `row` of these rates in each minute."""
    (own, row), period = np.unique([fleet.period, row], axis=1, return_inverse=True)
    names = ("minutes", "reward", "empty_minutes", "empty_trip_cost")
    tables = {name: take_rows(getattr(fleet, name), own) for name in names}
    fewest, cdf = _poisson_tables("the demand", rate := np.asarray(rate, float)[row])
    return fleet.replace(
        period=period.ravel().astype(np.int32),
        rate=rate.astype(np.float32),
        fewest_requests=fewest,
        request_cdf=cdf,
        **tables,
    )


def edit_demand(fleet: Fleet, *, scale: float = 1.0, shift_minutes: int = 0) -> Fleet:
    """Make a fleet's demand higher or later, to test a policy that was told the original.

    Args:
        fleet: The fleet to start from, which is left as it is.
        scale: A factor on every rate.
        shift_minutes: How much later the demand comes. The first or last minute's fills the gap.

    Returns:
        The edited fleet, without any recorded days.
    """
    edit = checked("actual", {"scale": scale, "shift_minutes": shift_minutes}, DemandEdit)
    row = np.asarray(fleet.period).take(np.arange(fleet.horizon) - edit.shift_minutes, mode="clip")
    rate = edit.scale * np.asarray(fleet.rate, float)
    if rate.max() > MAX_RATE or not 0 < rate.sum(axis=(1, 2))[row].sum() <= MAX_REQUESTS:
        raise InputError(
            f"actual: a day must have from 1 to {MAX_REQUESTS:,.0f} requests, and no rate above "
            f"{MAX_RATE:,}"
        )
    return with_rates(fleet, rate, row).replace(recorded=None)


def spread_cars(shares: Float[np.ndarray, "zones"], cars: int) -> Int[np.ndarray, "zones"]:
    cars = whole_number("cars", cars, 1, MAX_CARS)
    upto = np.round(cars * np.cumsum(shares) / shares.sum())
    return np.diff(upto, prepend=0).astype(np.int32)


def _whole(table: Table, column: str, limit: int) -> Int[np.ndarray, "rows"]:
    values = table.numbers(column)
    table.forbid(values % 1 > 0, column, "{} is not a whole number")
    table.forbid(values > limit, column, f"{{}} is past the limit of {limit:,}")
    return values.astype(np.int32)


def _read_cars(table: Table) -> tuple[list[str], Int[np.ndarray, "zones"]]:
    if len(table) > MAX_ZONES:
        table.fail(f"its {len(table):,} zones are past the limit of {MAX_ZONES}")
    zones, cars = table.identifiers("zone"), _whole(table, "cars", MAX_CARS)
    if not 0 < cars.sum() <= MAX_CARS:
        table.fail(f"it has {cars.sum():,} cars, and needs from 1 to {MAX_CARS:,}")
    return zones, cars


def _read_minutes(
    demand: Table, column: str, blank: float | None = None
) -> Int[np.ndarray, "rows"]:
    """Round up to at least 1. A blank of NaN gives 0."""
    minutes = demand.numbers(column, blank)
    limit = f"{{}} is past the limit of {MAX_TRIP_MINUTES:,}"
    demand.forbid(minutes > MAX_TRIP_MINUTES, column, limit)
    return np.nan_to_num(np.maximum(np.ceil(minutes.round(4)), 1)).astype(np.int32)


def _read_periods(demand: Table) -> tuple[Int[np.ndarray, "periods+1"], Int[np.ndarray, "rows"]]:
    if len(demand) == 0:
        demand.fail("it has no rows")
    begin, end = (_whole(demand, name, MAX_MINUTES) for name in ("from_minute", "to_minute"))
    demand.forbid(end <= begin, "to_minute", "{} is not after from_minute")
    spans, first_row, period = np.unique(
        begin * (MAX_MINUTES + 1) + end, return_index=True, return_inverse=True
    )
    begins, ends = np.divmod(spans, MAX_MINUTES + 1)
    edges = np.append(0, ends)
    for wrong in np.flatnonzero(begins != edges[:-1])[:1]:
        own, row = f"the period from {begins[wrong]} to {ends[wrong]}", int(first_row[wrong])
        if begins[wrong] > edges[wrong]:
            demand.fail(f"{own} leaves a gap after minute {edges[wrong]}", row)
        other = f"from {begins[wrong - 1]} to {edges[wrong]}"
        demand.fail(f"{own} overlaps the one {other} on {demand.place(first_row[wrong - 1])}", row)
    return edges, period


def _row_order(
    demand: Table, zones: Sequence[str], edges: np.ndarray, period: Int[np.ndarray, "rows"]
) -> Int[np.ndarray, "rows"]:
    """Sort the rows by period, origin and destination, and refuse gaps and duplicates."""
    cell = period.astype(np.int64)
    for end in ("origin", "destination"):
        cell = cell * len(zones) + demand.lookup(end, zones, "zone", identifier_key)
    demand.forbid_repeats(cell, "period, origin and destination")
    order, shape = np.argsort(cell), (len(edges) - 1, len(zones), len(zones))
    if len(cell) < math.prod(shape):
        absent = np.argmax(np.append(cell[order], -1) != np.arange(len(cell) + 1))
        when, origin, destination = map(int, np.unravel_index(absent, shape))
        demand.fail(
            f"the travel time from zone {zones[origin]!r} to {zones[destination]!r} is missing for "
            f"minutes {edges[when]} to {edges[when + 1]}. Every pair needs a row, with a rate of 0 "
            "if nobody asks for it"
        )
    return order


def _poisson_tables(
    source: str, rate: Float[np.ndarray, "*cells"]
) -> tuple[Int[np.ndarray, "*cells"], UInt32[np.ndarray, "*cells counts"]]:
    """Tabulate each rate's lowest count and Poisson CDF, omitting under 2⁻³² of each tail."""
    rates, which = np.unique(rate, return_inverse=True)
    fewest, counts = np.maximum(rates - 7 * np.sqrt(rates), 0).astype(np.int32), 2
    while (scipy.special.pdtr(fewest + counts - 1, rates) < 1 - 2.0**-32).any():
        counts *= 2
    if rate.size * counts > MAX_CDF_CELLS:
        raise InputError(
            f"{source}: {rate.size:,} rows with up to {counts:,} requests a minute are past the "
            f"limit of {MAX_CDF_CELLS:,} for their product"
        )
    cdf = scipy.special.pdtr(fewest[:, None] + np.arange(counts), rates[:, None])
    cdf = np.round(cdf * (2**32 - 1)).astype(np.uint32)
    return fewest[which].reshape(rate.shape), cdf[which].reshape(*rate.shape, counts)
