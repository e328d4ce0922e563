"""A first specification for a survey, with only as many parameters as its trips can support."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import format_time

MIN_TRIPS, TRIPS_PER_KNOT, MAX_KNOTS = 30, 40, 6
SIZE, TRIP, MINUTE = 0.8, -3.0, -0.04  # starting values
HOME_HOURS = (6, 9, 12, 17, 22)  # the rate at noon is the reference
type Row = tuple[str, float, bool]  # a parameter, its value and whether it is fixed


def _knots(values: pd.Series, unit: int) -> list[int]:
    """Spread knots over what was observed, on multiples of `unit`, as reported times heap there."""
    count = min(values.count() // TRIPS_PER_KNOT, MAX_KNOTS)
    if count < 2:
        return []
    knots = sorted(
        {round(own / unit) * unit for own in values.quantile(np.linspace(0.05, 0.95, count))}
    )
    return knots if len(knots) > 1 else []


def _curves(name: str, visits: pd.DataFrame) -> Iterator[Row]:
    """Each has one knot fixed, since only its shape matters."""
    starts = [f"start.h{format_time(own).replace(':', '')}" for own in _knots(visits.start, 60)]
    lengths = [f"length.m{own}" for own in _knots(visits.stay, 30)]
    for knots in (starts, lengths):
        yield from ((f"{name}.{own}", 0, own == knots[len(knots) // 2]) for own in knots)


def starting_parameters(tables: dict[str, pd.DataFrame], trips: pd.DataFrame) -> pd.DataFrame:
    """`trips` has each one's `mode`, `activity`, `start` after midnight, and minutes of `stay`."""
    rows: list[Row] = [(f"home.rate.h{hour:02}00", 0, hour == 12) for hour in HOME_HOURS]
    if "cost" in (skims := tables["skims"]) and skims.cost.any():
        # A cost that follows from the distance cannot be told from the time that it takes.
        rows.append(
            ("cost", round(-0.5 / skims.cost[skims.cost > 0].median(), 6), "source" in skims)
        )
    for mode, vehicle in tables["modes"].itertuples(index=False):
        count = (trips["mode"] == mode).sum()
        rows += [
            (f"{mode}.constant", TRIP if count else 3 * TRIP, not count),
            (f"{mode}.minutes", MINUTE, count < MIN_TRIPS),
        ]
        if count >= MIN_TRIPS:
            rows += [(f"{mode}.same_zone", 0, False)] + [(f"{mode}.repeat", 1, False)] * (
                not vehicle
            )
    free = list(tables["activities"].activity)
    for name in dict.fromkeys([*free, *tables["agenda"].activity]):
        count = len(visits := trips[trips.activity == name])
        if name in free:
            appeal = np.log((tables["zones"][f"size_{name_key(name)}"] ** SIZE).sum())
            rows += [
                (f"{name}.constant", round(1 - appeal - 5 * (not count), 1), not count),
                (f"{name}.size", SIZE, count < MIN_TRIPS),
            ]
        rows += [
            (f"{name}.rate.h1200", -1 * (name in free), count < MIN_TRIPS),
            *_curves(name, visits),
        ]
    table = pd.DataFrame(rows, columns=["parameter", "value", "fixed"]).astype({"fixed": int})
    return table.assign(source=np.where(table.fixed, "assumed", "a starting value"))
