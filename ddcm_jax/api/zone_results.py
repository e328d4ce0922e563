"""Any result by zone, as the maps and the GeoJSON files show it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.api.accessibility import Accessibility
from ddcm_jax.api.appraisal.compare import Comparison
from ddcm_jax.api.dispatching import Dispatch
from ddcm_jax.api.simulation import Simulation
from ddcm_jax.core.names import identifier_key
from ddcm_jax.day.rules import HOME
from ddcm_jax.io.table import Table

type Spatial = Simulation | Comparison | Accessibility | Dispatch
MAX_FLOWS, PARTS_OF_DAY = 1_000, 6


class ZoneResults(NamedTuple):
    zones: pd.DataFrame  # with NaN where a mean is over nobody
    flows: pd.DataFrame | None = None  # the largest first, with both directions together


def zones_table(result: Spatial) -> Table | None:
    if isinstance(result, Dispatch):
        return result.fleet.table.value
    return None if result.region is None else result.region.on_host.tables["zones"]


def _ratio(top: np.ndarray, bottom: np.ndarray) -> Float[np.ndarray, "zones"]:
    return top / np.where(bottom > 0, bottom, np.nan)


def _of_simulation(result: Simulation) -> ZoneResults:
    region, trips, count = result.region, result.trip_codes, len(result.region.zones)
    home, logsum = region.persons.home, result.persons.logsum.to_numpy()
    counted = region.persons.weight * np.isfinite(logsum)
    weight, residents = counted[trips.person] / result.days, np.bincount(home, counted, count)
    cell = home[trips.person] * len(region.modes) + trips.mode
    by_mode = np.bincount(cell, weight, count * len(region.modes)).reshape(count, -1)
    free = counted * (region.persons.agenda.length == 0)  # an agenda would swamp the place
    zones = {
        "residents": residents,
        "visits": np.bincount(trips.destination, weight * (trips.purpose != HOME), count),
        "trips_per_resident": _ratio(by_mode.sum(axis=1), residents),
        "mean_logsum": _ratio(
            np.bincount(home, free * np.where(free > 0, logsum, 0), count),
            np.bincount(home, free, count),
        ),
    }
    for mode in np.argsort(-by_mode.sum(axis=0), stable=True):
        zones[f"share_{region.modes[mode]}"] = _ratio(by_mode[:, mode], by_mode.sum(axis=1))
    low = np.minimum(trips.origin, trips.destination)
    high = np.maximum(trips.origin, trips.destination)
    sums = np.bincount(low.astype(np.int32) * count + high, weight * (low < high))
    pairs = (used := np.flatnonzero(sums))[np.argsort(-sums[used], stable=True)[:MAX_FLOWS]]
    origin, destination = (
        pd.Categorical.from_codes(end, region.zones) for end in np.divmod(pairs, count)
    )
    flows = pd.DataFrame({"origin": origin, "destination": destination, "trips": sums[pairs]})
    return ZoneResults(pd.DataFrame(zones, pd.Index(region.zones, name="zone")), flows)


def _of_comparison(result: Comparison) -> ZoneResults:
    assert result.region is not None
    keys = [*map(identifier_key, result.region.zones)]

    def by_zone(table: pd.DataFrame, by: str) -> pd.DataFrame:
        own = table[table.by == by]
        return own.set_axis(own.name.map(identifier_key)).reindex(keys)

    welfare = by_zone(result.welfare, "home_zone")
    means = welfare[["logsum_change", "money_change", "gain", "lose"]].div(
        welfare.persons.where(welfare.persons > 0), axis=0
    )
    zones = means.rename(columns={"gain": "share_who_gain", "lose": "share_who_lose"})
    zones = zones.assign(
        residents=welfare.persons.fillna(0),
        arrivals_change=by_zone(result.trips, "destination").change,
    )
    return ZoneResults(zones.set_axis(pd.Index(result.region.zones, name="zone")))


def _of_dispatch(result: Dispatch) -> ZoneResults:
    fleet, zones = result.fleet, {}
    edges = np.unique(np.linspace(0, fleet.horizon, PARTS_OF_DAY + 1).round().astype(int))
    for name in ("lost_requests", "idle_cars"):
        values = result.zones[name].to_numpy().reshape(fleet.horizon, -1)
        for begin, end in [(0, fleet.horizon), *pairwise(edges)]:
            own = values[begin:end].sum(axis=0) / (end - begin if name == "idle_cars" else 1)
            zones[name if name not in zones else f"{name}_{begin}_to_{end}"] = own
    return ZoneResults(pd.DataFrame(zones, pd.Index(fleet.zones, name="zone")))


def zone_results(result: Spatial) -> ZoneResults:
    match result:
        case Simulation():
            return _of_simulation(result)
        case Comparison():
            return _of_comparison(result)
        case Dispatch():
            return _of_dispatch(result)
    zones = result.homes.rename(columns={"home_zone": "zone"}).set_index("zone")
    return ZoneResults(zones.replace(-np.inf, np.nan))
