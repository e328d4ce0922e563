"""Diaries, and the agendas that they imply, from a survey's tours and trips."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.io.importers.agendas import AGENDA_COLUMNS
from ddcm_jax.io.importers.inputs import LandUse, People, column_in, read_input, required_input
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.table import Table

TOUR_COLUMNS = ("tour_id", "start", "end")
TRIP_COLUMNS = ("person_id", "tour_id", "outbound", "purpose", "depart", "trip_mode")
IDENTIFIERS = ("person_id", "tour_id", "parent_tour_id", "origin", "destination")
OTHER = "other"  # for what the region lacks. Estimation skips such diaries.
# An agenda is looser than the day that was seen, or that day would be no choice.
TRIP_MINUTES, WINDOW_MINUTES, SHARE_OF_STAY = 15, 60, 0.7


class ImportedSurvey(NamedTuple):
    diaries: pd.DataFrame
    agenda: pd.DataFrame
    surveyed: Bool[np.ndarray, "persons"]


def _renamed(table: Table, column: str, names: Setting, known: Iterable[str]) -> np.ndarray:
    """Translate a column to the region's names. The user's own lists override inherited ones."""
    lists = sorted(names.items(), key=lambda item: bool(item[1].own))
    keys = {*map(name_key, known), OTHER}
    ours = {
        name_key(theirs): name
        for name, listed in lists
        if name_key(name) in keys
        for theirs in listed.texts()
    }
    found = table.lookup(column, list(ours), "", strict=False)
    cause = f"'{{}}' is not listed under {names}, for one of {', '.join(sorted(keys))}"
    table.forbid(found < 0, column, cause)
    return np.array(list(ours.values()), object)[found]


def _minutes(table: Table, column: str, survey: Setting, clock: Clock) -> Float[np.ndarray, "rows"]:
    """Return the minutes from the day's start to the beginning of each row's period."""
    zero, length = survey["period_zero"].time("00:00"), survey["period_minutes"].positive()
    minutes = clock.since_start(zero + length * table.numbers(column))
    cause = f"period {{}} is past the day's end; check {survey}"
    table.forbid(minutes >= DAY_MINUTES, column, cause)
    return minutes


def _ordered_trips(
    folder: Path, mapping: Setting, trips: Table, people: People, clock: Clock
) -> pd.DataFrame:
    """Order each person's trips, with a tour from work between its parent's two halves."""
    tours = required_input(folder, mapping["files"]["survey_tours"], IDENTIFIERS)
    tours.require(TOUR_COLUMNS, ["parent_tour_id"])
    names, kind = tours.identifiers("tour_id"), f"tour of {tours.source}:"
    start, end = (_minutes(tours, column, mapping["survey"], clock) for column in ("start", "end"))
    rank = np.argsort(np.lexsort((end, start)))
    parent = tours.lookup("parent_tour_id", ["", "-1", *names], kind, identifier_key, "") - 2
    tour = trips.lookup("tour_id", names, kind, identifier_key)
    root, outbound = np.where(parent[tour] < 0, tour, parent[tour]), trips.flags("outbound")
    number = next((column for column in ("trip_num", "trip_id") if column in trips), None)
    order = {"root": rank[root], "half": np.where(root != tour, 1, np.where(outbound, 0, 2))}
    order |= {"own": rank[tour], "inbound": ~outbound}
    order["depart"] = _minutes(trips, "depart", mapping["survey"], clock)
    order["number"] = trips.numbers(number) if number else np.zeros(len(trips))
    frame = pd.DataFrame(order).assign(tour=tour, row=np.arange(len(trips)))
    frame["person"] = people.rows_in(trips, "person_id")

    joint = read_input(folder, mapping["files"]["survey_participants"], IDENTIFIERS)
    if joint is not None:
        joint.require(["tour_id", "person_id"])
        members = {"tour": joint.lookup("tour_id", names, kind, identifier_key)}
        members["person"] = people.rows_in(joint, "person_id")
        along = frame.drop(columns="person").merge(pd.DataFrame(members))
        listed = pd.MultiIndex.from_frame(frame[["tour", "person"]])
        is_listed = pd.MultiIndex.from_frame(along[["tour", "person"]]).isin(listed)
        frame = pd.concat([frame, along[~is_listed]])
    return frame.sort_values(["person", *order, "row"], ignore_index=True)


def import_survey(
    folder: Path, mapping: Setting, people: People, land_use: LandUse, clock: Clock
) -> ImportedSurvey | None:
    if (trips := read_input(folder, mapping["files"]["survey_trips"], IDENTIFIERS)) is None:
        return None
    survey = mapping["survey"]
    survey.only("period_minutes", "period_zero", "agenda", "activities", "modes")
    if len(trips) == 0:
        trips.fail("it has no rows")
    trips.require([*TRIP_COLUMNS, "origin", "destination"])
    frame = _ordered_trips(folder, mapping, trips, people, clock)
    person, row = frame.person.to_numpy(), frame.row.to_numpy()

    # A person's trips in one period are spread evenly over it.
    period = frame.depart.groupby(person).cummax()
    together = period.groupby([person, period])
    share = (together.cumcount() + 0.5) / together.transform("size")
    depart = period + share * survey["period_minutes"].positive()
    depart = depart.clip(upper=DAY_MINUTES - 1).round()
    times = np.array([format_time(clock.day_start + at) for at in range(DAY_MINUTES)], object)
    purposes = ["home", *dict(mapping["activities"].items()), *survey["agenda"].texts()]
    zones = np.array(land_use.zones, object)
    activity = _renamed(trips, "purpose", survey["activities"], purposes)[row]
    on_agenda = [*map(name_key, survey["agenda"].texts())]
    listed = pd.Series(activity).map(name_key).isin(on_agenda).to_numpy()
    diaries = pd.DataFrame({"person": np.array(people.ids, object)[person]}).assign(
        depart=times[depart.astype(int)],
        **{end: zones[land_use.zone_in(trips, end)[row]] for end in ("origin", "destination")},
        mode=_renamed(trips, "trip_mode", survey["modes"], dict(mapping["modes"].items()))[row],
        activity=activity,
        on_agenda=listed.astype(np.int8),
    )
    start = depart + TRIP_MINUTES
    stay = depart.groupby(person).shift(-1).fillna(start) - start
    earliest = (start - WINDOW_MINUTES).clip(0, DAY_MINUTES - 1)
    latest = (start + WINDOW_MINUTES).clip(0, DAY_MINUTES - 1)
    agenda = diaries.assign(
        zone=diaries.destination,
        earliest_start=times[earliest.astype(int)],
        latest_start=times[latest.astype(int)],
        minutes=(SHARE_OF_STAY * stay // clock.step_minutes).clip(lower=1) * clock.step_minutes,
    )
    # Without a list of the survey's persons, everyone was surveyed.
    surveyed = np.full(len(people.ids), people.sampled is None)
    if people.sampled is not None:
        column = column_in(people.sampled, people.columns["person"])
        surveyed[people.rows_in(people.sampled, column)] = True
    surveyed[person] = True
    return ImportedSurvey(diaries, agenda.loc[listed, AGENDA_COLUMNS], surveyed)
