"""Trips and tours under ActivitySim's column names."""

import numpy as np
import pandas as pd

from ddcm_jax.day.trips import SampledDays
from ddcm_jax.io.output import Content
from ddcm_jax.io.results import trip_table


def files(result: SampledDays) -> dict[str, Content]:
    """Make both tables. A tour's primary stop is its longest on the agenda, or else its longest."""
    region, codes = result.region, result.trip_codes
    own = trip_table(region, codes)
    begins = np.diff([codes.person, codes.day, codes.tour], axis=1, prepend=-1).any(axis=0)
    tour, row, first = np.cumsum(begins) - 1, np.arange(len(own)), np.flatnonzero(begins)
    last = np.flatnonzero(np.roll(begins, -1))
    stay = codes.activity_end - codes.by_rules(region).arrival
    primary = np.lexsort((-stay, -own.on_agenda.to_numpy(), row == last[tour], tour))[first]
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
        "primary_purpose": own.activity.array[primary[tour]],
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
        "tour_category": np.where(own.on_agenda.array[primary], "mandatory", "non_mandatory"),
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
