"""A fleet's two tables, from sums of trips by period and pair of zones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import scipy  # which imports its parts when they are first used
from jaxtyping import Float, Int
from pydantic import SkipValidation

from ddcm_jax.core.cells import parse_time
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key
from ddcm_jax.core.settings import ClockTime, Positive, Settings, between
from ddcm_jax.day.clock import DAY_MINUTES, format_time
from ddcm_jax.io.fleet import MAX_CARS, MAX_ZONES, load_fleet, spread_cars
from ddcm_jax.io.folder import TableSource, read_tables
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.places import Places

GROUP_COLUMNS = {"groups": (("zone", "group"), ())}
MAX_ROWS = 10_000_000
SPARE_CARS = 1.25  # for each one that carries a rider at the peak


@dataclass
class DemandSettings(Settings):
    """The `demand.*` settings, which `import_fleet` and `make_fleet` share."""

    start: ClockTime | None = None
    end: ClockTime | None = None
    period_minutes: Annotated[int, between(1, DAY_MINUTES)] = 60
    scale: Positive = 1.0
    groups: Annotated[str | None, SkipValidation] = None  # in Python, a path or a data frame too

    def edges(self, usual_start: int) -> tuple[int, Int[np.ndarray, "periods+1"]]:
        """Return the clock time of minute 0, and the periods' boundaries in minutes from it."""
        start = round(parse_time(self.start)) % DAY_MINUTES if self.start else usual_start
        end = round(parse_time(self.end)) if self.end else start
        length = (end - start) % DAY_MINUTES or DAY_MINUTES
        return start, np.append(np.arange(0, length, self.period_minutes), length)


def group_zones(
    zones: Sequence[str], groups: TableSource | None, periods: int
) -> tuple[Int[np.ndarray, "zones"], list[str]]:
    """Each zone's group, −1 if it has none, and the groups' names."""
    group, names = np.arange(len(zones)), list(zones)
    if groups is not None:
        table = read_tables({"groups": groups}, "", GROUP_COLUMNS)["groups"]
        known = pd.Index([identifier_key(zone) for zone in table.identifiers("zone")])
        codes, labels = table.categories("group")
        group = np.append(codes, -1)[known.get_indexer([identifier_key(zone) for zone in zones])]
        if not (used := np.unique(group[group >= 0])).size:
            table.fail("it has none of the trips' zones")
        group = np.where(group < 0, -1, np.searchsorted(used, group))
        names = [labels[g] for g in used]
    if len(names) > MAX_ZONES or periods * len(names) ** 2 > MAX_ROWS:
        raise InputError(
            f"demand.groups: {len(names):,} zones in {periods} periods are past the limits of "
            f"{MAX_ZONES} zones and {MAX_ROWS:,} rows. Give a table of zone and group"
        )
    return group, names


class Sums(NamedTuple):
    """The count, the minutes and the fares of a mean day's trips."""

    trips: Float[np.ndarray, "periods zones zones"]
    minutes: Float[np.ndarray, "periods zones zones"]
    fares: Float[np.ndarray, "periods zones zones"] | None


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def _filled_minutes(sums: Sums, zones: Sequence[str]) -> Float[np.ndarray, "periods zones zones"]:
    """Return mean travel times, and impute them where a period and pair has no trip.

    A gap takes the pair's daily mean, its reverse's or the shortest path, times the period's delay.
    """
    seen = _ratio(sums.minutes.sum(axis=0), sums.trips.sum(axis=0))
    usual = np.where(np.isnan(seen), seen.T, seen)
    through = scipy.sparse.csgraph.shortest_path(np.nan_to_num(usual))
    np.fill_diagonal(through, np.inf)
    np.fill_diagonal(through, through.min(axis=1) / 2)
    usual = np.where(np.isnan(usual), through, usual)
    for origin, destination in np.argwhere(np.isinf(usual))[:1]:
        raise InputError(
            f"no chain of trips links zone {zones[origin]!r} to {zones[destination]!r}, so their "
            "travel time is unknown. Join one to a neighbour, or leave it out, with demand.groups"
        )
    slowness = _ratio(sums.minutes.sum(axis=(1, 2)), (sums.trips * usual).sum(axis=(1, 2)))
    imputed = np.nan_to_num(slowness, nan=1)[:, None, None] * usual
    return np.where(sums.trips > 0, _ratio(sums.minutes, sums.trips), imputed)


def fleet_from(
    sums: Sums,
    zones: Sequence[str],
    settings: DemandSettings,
    usual_start: int,
    cars: int | None,
    lines: Sequence[str],
    metrics: Metrics,
    places: Places | None,
) -> Imported:
    start, edges = settings.edges(usual_start)
    rate = settings.scale * sums.trips / np.diff(edges)[:, None, None]
    minutes = _filled_minutes(sums, zones)
    busy = (rate * np.ceil(minutes)).sum(axis=(1, 2))
    cars = min(math.ceil(SPARE_CARS * busy.max()), MAX_CARS) if cars is None else cars
    period, origin, destination = np.indices(rate.shape).reshape(3, -1)
    demand = {
        "from_minute": edges[period],
        "to_minute": edges[period + 1],
        "origin": pd.Categorical.from_codes(origin, zones),
        "destination": pd.Categorical.from_codes(destination, zones),
        "rate": rate.astype(np.float32).ravel(),
        "minutes": minutes.round(2).ravel(),
    }
    if sums.fares is not None:
        demand["fare"] = np.nan_to_num(_ratio(sums.fares, sums.trips)).round(2).ravel()
    first = rate[rate.any(axis=(1, 2)).argmax()].sum(axis=1)
    tables = {
        "fleet": pd.DataFrame(
            {"zone": zones, "cars": spread_cars(first, cars)} | (places.columns() if places else {})
        )
    }
    tables["demand"] = pd.DataFrame(demand)
    load_fleet(tables)  # refuses what is past a fleet's limits
    requests, filled = settings.scale * sums.trips.sum(), float(np.mean(sums.trips == 0))
    lines = [
        *lines,
        f"{len(zones):,} zones and {len(rate)} periods. Minute 0 is {format_time(start)}, and the "
        f"last ends at {format_time(start + edges[-1])}.",
        f"{requests:,.0f} requests a day, of {sums.minutes.sum() / sums.trips.sum():.1f} minutes "
        f"on average. {filled:.1%} of the travel times had no trip, and were filled in.",
        f"{cars:,} cars. At the peak, from {format_time(start + edges[busy.argmax()])}, riders "
        f"would keep {busy.max():,.0f} busy.",
    ]
    figures = {"zones": len(zones), "requests_per_day": float(requests), "cars": int(cars)}
    figures |= {"peak_busy_cars": float(busy.max()), "share_of_times_filled": filled}
    return Imported(tables, "\n".join(lines), metrics | figures)
