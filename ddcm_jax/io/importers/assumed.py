"""Rough skims and sizes, from the zones' positions and a survey's own trips."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy  # which imports its parts when they are first used
from jaxtyping import Float, Int

from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.places import Places
from ddcm_jax.io.skims import MAX_SKIM_CELLS

DETOUR = 1.3  # on the straight line
MIN_KM, MIN_WIDTH_METRES, MAX_WIDTH_METRES = 0.2, 500, 5e6
MIN_TIMED_TRIPS, QUICKEST_SHARE, ABSURD = 10, 0.25, 4  # the last is a multiple of the median time
SLOWEST, FASTEST = 2, 100  # km/h
TOP_SPEEDS = {"^walk$|foot|walking": 6, "^(e.?)?(bike|bicycle|cycl)": 16}
LONGEST_MINUTES, REACH = 180, 1.25  # the second is a multiple of the mode's longest trips
POOLED_SHARE, LEAST_VISITS = 0.25, 0.5


def kilometres(places: Places, crs: Setting) -> Float[np.ndarray, "zones zones"]:
    """Within a zone, it is half the way to the nearest other."""
    centres = places.in_metres().centres
    width = np.ptp(centres, axis=0).max()
    if len(centres) > 1 and not (0 if places.crs else MIN_WIDTH_METRES) < width < MAX_WIDTH_METRES:
        crs.fail(f"the zones would span {width:,.0f} m. Give their system, or m, km, ft or miles")
    km = DETOUR * scipy.spatial.distance.cdist(centres, centres) / 1000
    np.fill_diagonal(km, np.inf)
    np.fill_diagonal(km, np.nan_to_num(km.min(axis=1) / 2, posinf=1))
    return km.clip(MIN_KM)


def _pace(trips: pd.DataFrame) -> tuple[float, float]:
    """Fixed minutes and minutes a kilometre, which reproduce the mean time between zones.

    A regression would find too little slope, because the distances are so rough.
    """
    fixed = trips.minutes.quantile(QUICKEST_SHARE) / 2
    own = trips[~trips.within] if (~trips.within).sum() >= MIN_TIMED_TRIPS else trips
    minutes = own.minutes.clip(upper=ABSURD * own.minutes.median())
    return fixed, float(np.clip((minutes - fixed).sum() / own.km.sum(), 60 / FASTEST, 60 / SLOWEST))


def rough_skims(
    zones: list[str],
    km: Float[np.ndarray, "zones zones"],
    modes: Mapping[str, Setting],
    trips: pd.DataFrame,
) -> tuple[pd.DataFrame, list[str]]:
    """`trips` has the `mode`, the `km`, the reported `minutes`, and if it is `within` a zone."""
    if len(modes) * km.size > MAX_SKIM_CELLS:
        next(iter(modes.values())).fail(
            f"so many modes and zones are past the limit of {MAX_SKIM_CELLS:,} cells"
        )
    parts, lines, timed = list[pd.DataFrame](), [], trips.dropna().query("minutes > 0")
    for name, own in modes.items():
        seen = timed[timed["mode"] == name]
        if own["km_per_hour"]:
            pace = (own["fixed_minutes"].positive(5), 60 / own["km_per_hour"].positive())
            basis = "as the mapping says"
        elif len(seen) >= MIN_TIMED_TRIPS:
            pace, basis = _pace(seen), f"from {len(seen):,} trips"
        elif len(timed) >= MIN_TIMED_TRIPS:
            pace, basis = _pace(timed), "from all modes' trips, as it has too few"
        else:
            own["km_per_hour"].fail("it is missing, and too few trips have both their times")
        # Short trips that cross a boundary seem to cover the whole way between two centres.
        for words, speed in [] if own["km_per_hour"] else TOP_SPEEDS.items():
            if re.search(words, name, re.I) and pace[1] < 60 / speed:
                pace, basis = (pace[0], 60 / speed), "which is the most that is plausible"
        minutes, lengths = pace[0] + pace[1] * km, trips.km[trips["mode"] == name].dropna()
        if not own["km_per_hour"] and seen.within.sum() >= MIN_TIMED_TRIPS:
            np.fill_diagonal(
                minutes, minutes.diagonal().clip(max=seen.minutes[seen.within].median())
            )
        reach = REACH * lengths.quantile(0.99) if len(lengths) >= MIN_TIMED_TRIPS else np.inf
        is_near = (km <= reach) & (minutes <= own["longest_minutes"].positive(LONGEST_MINUTES))
        origin, destination = pairs = np.nonzero(is_near | np.eye(len(km), dtype=bool))
        part = {
            "origin": pd.Categorical.from_codes(origin, zones),
            "destination": pd.Categorical.from_codes(destination, zones),
        }
        part |= {
            "mode": pd.Categorical.from_codes(0 * origin + len(parts), list(modes)),
            "period": "",
        }
        part |= {"minutes": minutes[pairs].round(1), "km": km[pairs].round(2)}
        cost = own["cost"].only("constant", "km", "minutes", "minimum")
        paid = cost["constant"].number(0) + sum(
            cost[by].number(0) * part[by] for by in ("km", "minutes")
        )
        parts.append(
            pd.DataFrame(part).assign(cost=np.maximum(paid, cost["minimum"].number(0)).round(2))
        )
        lines.append(
            f"  {name}: {pace[0]:.0f} minutes and {60 / pace[1]:.1f} km/h, {basis}; "
            f"up to {km[pairs].max():.0f} km"
        )
    table = pd.concat(parts, ignore_index=True).assign(source="assumed")
    return table.astype({"period": "category", "source": "category"}), lines


def rough_size(
    zones: int,
    zone: Int[np.ndarray, "visits"],
    weight: Float[np.ndarray, "visits"],
    is_own: np.ndarray,
) -> Float[np.ndarray, "zones"]:
    """An activity's weighted visits, with some of all others', so that no zone is ruled out."""
    own, everything = np.bincount(zone, weight * is_own, zones), np.bincount(zone, weight, zones)
    pooled = POOLED_SHARE * everything * own.sum() / (everything.sum() or 1)
    return own + pooled + LEAST_VISITS * (weight.mean() if weight.any() else 1)
