"""Result arrays as tables with the region's own identifiers."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.day.trips import Trips
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import Outcome

TRAVEL = "(travel)"


def _labelled(codes: np.ndarray, labels: Sequence[str] | np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(labels, dtype=str))


@lru_cache(4)
def _time_labels(clock: Clock) -> pd.CategoricalDtype:
    if clock.step_minutes >= 1 / 4:
        labels = pa.array([*map(clock.label, range(clock.steps + 1))])
    else:  # a label for each second, which a loop would be slow to make
        minutes = pa.array([format_time(clock.day_start + own) for own in range(DAY_MINUTES + 1)])
        seconds = pa.array([f"{own:02d}" for own in range(60)])
        minute, second = np.divmod(np.arange(clock.steps + 1), 60)
        labels = pc.binary_join_element_wise(minutes.take(minute), seconds.take(second), ":")
    return pd.CategoricalDtype(pd.Index(labels, dtype=str), ordered=True)


def _times(clock: Clock, steps: np.ndarray) -> pd.Categorical:
    return pd.Categorical.from_codes(steps, dtype=_time_labels(clock))


def person_table(
    region: Region, outcome: Outcome, trips: Float[np.ndarray, "persons"] | None = None
) -> pd.DataFrame:
    feasible = np.isfinite(outcome.logsum)
    reason = np.full(len(feasible), "", object)
    reason[list(outcome.reasons)] = list(outcome.reasons.values())
    table = {
        "person": region.person_ids,
        "status": _labelled(feasible.astype(np.int8), ["infeasible", "ok"]),
        "reason": reason,
        "logsum": outcome.logsum,
    }
    if trips is not None:
        table["trips"] = np.where(feasible, trips, np.nan)
    return pd.DataFrame(table)


def trip_table(region: Region, trips: Trips) -> pd.DataFrame:
    entry, arrival, _ = trips.by_rules(region)
    minutes = region.skims["minutes"][entry]
    table = {
        "person": _labelled(trips.person, region.person_ids),
        "day": trips.day,
        "tour": trips.tour,
        "depart": _times(region.rules.clock, trips.depart),
        "origin": _labelled(trips.origin, region.zones),
        "destination": _labelled(trips.destination, region.zones),
        "mode": _labelled(trips.mode, region.modes),
        "activity": _labelled(trips.activities(region), region.activities),
        "on_agenda": (trips.purpose == region.rules.agenda_purpose).astype(np.int8),
        "minutes": minutes,
        "cost": region.skims["cost"][entry] if "cost" in region.skims else 0 * minutes,
        "activity_start": _times(region.rules.clock, arrival),
        "activity_end": _times(region.rules.clock, trips.activity_end),
    }
    return pd.DataFrame(table, copy=False)


def grouped_flow_table(
    region: Region,
    groups: Mapping[str, pd.Categorical],
    by_group: Mapping[tuple[int, ...], np.ndarray],
) -> pd.DataFrame:
    """Flows by way, with a column for each grouping, and for the purpose if it is told apart."""
    behaviour, parts = Behaviour.of(region), []
    for codes, by_way in sorted(by_group.items()):
        names = {
            name: own.categories[code]
            for (name, own), code in zip(groups.items(), codes, strict=True)
        }
        if region.purposes_apart:
            for activity, ways in zip(region.activities, behaviour.way_of.T, strict=True):
                parts.append(flow_table(region, by_way[:, ways]).assign(purpose=activity, **names))
        else:
            flows = np.stack(
                [by_way[:, np.unique(ways)].sum(axis=1) for ways in behaviour.way_of], 1
            )
            parts.append(flow_table(region, flows).assign(**names))
    table = pd.concat(parts or [flow_table(region, 0.0 * region.rules.exists)], ignore_index=True)
    return table[[*table.columns.drop("trips"), "trips"]]


def flow_table(
    region: Region, flows: Float[np.ndarray, "periods modes zones zones"]
) -> pd.DataFrame:
    used = flows > 0

    def along(axis: int, labels: Sequence[str]) -> pd.Categorical:
        codes: np.ndarray = np.indices(flows.shape, np.int16, sparse=True)[axis]
        return _labelled(np.broadcast_to(codes, flows.shape)[used], labels)

    table = {
        "origin": along(2, region.zones),
        "destination": along(3, region.zones),
        "mode": along(1, region.modes),
        "period": along(0, region.periods),
        "trips": flows[used],
    }
    return pd.DataFrame(table, copy=False)


def time_use_table(
    region: Region,
    starts: Float[np.ndarray, "activities steps"],
    hours: Float[np.ndarray, "activities steps"],
    everyone: float,
) -> pd.DataFrame:
    present = np.maximum(hours / region.clock.step_hours, 0)
    present = np.vstack([present, np.maximum(everyone - present.sum(axis=0), 0)])
    step, activity = np.indices(present.T.shape).reshape(2, -1)
    table = {
        "time": _times(region.clock, step),
        "activity": _labelled(activity, [*region.activities, TRAVEL]),
        "persons": present.T.ravel(),
        "starts": np.pad(starts, ((0, 1), (0, 0))).T.ravel(),
    }
    return pd.DataFrame(table)
