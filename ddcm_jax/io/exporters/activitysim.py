"""Trips and tours under ActivitySim's column names."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ddcm_jax.day.rules import HOME
from ddcm_jax.day.trips import SampledDays, Trips
from ddcm_jax.io.output import Content
from ddcm_jax.io.results import trip_table

# Only work and study are mandatory in ActivitySim, whatever else an agenda holds.
OPTIONAL = r"escort|drop|pick|serve|shop|errand|maint|eat|social|leisure|discr|visit|sport|gym"
STUDY = r"school|univ|college|edu|study"


def _first_of_each(
    group: Int[np.ndarray, "trips"], *ranks: np.ndarray
) -> Int[np.ndarray, "groups"]:
    order = np.lexsort((*ranks[::-1], group))
    return order[np.diff(group[order], prepend=-1) != 0]


def _with_subtours(
    home_tour: Int[np.ndarray, "trips"], at_work: Bool[np.ndarray, "trips"]
) -> tuple[Int[np.ndarray, "trips"], Bool[np.ndarray, "trips"]]:
    """Number the tours so that a round trip from the workplace is one, and mark its trips."""
    visits = pd.Series(at_work).groupby(home_tour)
    before = visits.cumsum().to_numpy() - at_work
    is_inner = (before > 0) & (before < visits.transform("sum").to_numpy())
    is_inner &= ~(at_work & np.roll(at_work, 1))
    key = home_tour.astype(np.int64) * (before.max(initial=0) + 1) + before * is_inner
    return np.unique(key, return_inverse=True)[1], is_inner


def files(result: SampledDays) -> dict[str, Content]:
    """Make both tables, with each tour's trips together."""
    region, codes = result.region, result.trip_codes
    activity, listed = codes.activities(region), codes.purpose == region.rules.agenda_purpose
    names = pd.Series(region.activities).str.lower()
    is_mandatory = (
        ~names.str.contains(OPTIONAL) & (names.index >= region.rules.agenda_purpose)
    ).to_numpy()[activity]
    stay = codes.activity_end - codes.by_rules(region).arrival
    home_tour = (
        np.diff([codes.person, codes.day, codes.tour], axis=1, prepend=-1).any(axis=0).cumsum() - 1
    )
    main = _first_of_each(home_tour, ~is_mandatory, ~listed, activity == HOME, -stay)[home_tour]
    at_work = is_mandatory & ~names.str.contains(STUDY).to_numpy()[activity]
    at_work &= (activity == activity[main]) & (codes.destination == codes.destination[main])
    tour, is_inner = _with_subtours(home_tour, at_work)
    parent = tour[_first_of_each(home_tour)][home_tour]

    order = np.argsort(tour, stable=True)
    codes = Trips._make(column[order] for column in codes)
    tour, is_inner, parent, is_mandatory, listed, stay, at_work = (
        own[order] for own in (tour, is_inner, parent, is_mandatory, listed, stay, at_work)
    )
    own, row = trip_table(region, codes), np.arange(len(tour))
    first, last = _first_of_each(tour), _first_of_each(tour, -row)
    primary = _first_of_each(
        tour, row == last[tour], ~at_work, ~is_mandatory, ~listed, -stay * ~at_work
    )
    outbound, out, back = row <= primary[tour], primary - first + 1, last - primary
    hour = ((region.clock.day_start + region.rules.clock.elapsed[codes.depart]) // 60).astype(int)

    who = pd.DataFrame({"person_id": own.person})
    if "household_id" in (persons := region.on_host.tables["persons"]):
        rows = pd.Index(persons.identifiers("person")).get_indexer(region.person_ids)
        household, names = persons.text("household_id", "")
        who["household_id"] = np.array(names, object)[household[rows]][codes.person]
    weight = region.persons.weight[codes.person] / result.days
    sample = pd.DataFrame({"day": codes.day, "weight": weight})
    stops_out, stops_back = (pd.Series(count - 1).astype(str) for count in (out, back))
    trips = {
        "tour_id": tour + 1,
        "primary_purpose": np.where(is_inner, "atwork", own.activity.array[primary[tour]]),
        "trip_num": np.where(outbound, row - first[tour] + 1, row - primary[tour]),
        "outbound": outbound,
        "trip_count": np.where(outbound, out[tour], back[tour]),
        "purpose": own.activity,
        "origin": own.origin,
        "destination": own.destination,
        "depart": hour,
        "trip_mode": own["mode"],
    }
    tours = {
        "tour_type": own.activity.array[primary],
        "tour_category": np.select(
            [is_inner[first], is_mandatory[primary]], ["atwork", "mandatory"], "non_mandatory"
        ),
        "parent_tour_id": pd.Series(parent[first] + 1, dtype="Int64").where(is_inner[first]),
        "origin": own.origin.array[first],
        "destination": own.destination.array[primary],
        "start": hour[first],
        "end": hour[last],
        "duration": hour[last] - hour[first],
        "tour_mode": own["mode"].array[primary],
        "stop_frequency": stops_out + "out_" + stops_back + "in",
    }

    def table(index: str, rows: np.ndarray, columns: dict) -> list[pd.DataFrame]:
        person, day = (part.iloc[rows].reset_index(drop=True) for part in (who, sample))
        numbers = pd.DataFrame({index: 1 + np.arange(len(rows))})
        return [pd.concat([numbers, person, pd.DataFrame(columns), day], axis=1)]

    return {
        "final_tours.csv": table("tour_id", first, tours),
        "final_trips.csv": table("trip_id", row, trips),
    }
