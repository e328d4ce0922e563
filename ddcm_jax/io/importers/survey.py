"""Diaries, and the agendas that they imply, from a survey's tours and trips."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import DAY_MINUTES, Clock, format_time
from ddcm_jax.io.importers.agendas import AGENDA_COLUMNS
from ddcm_jax.io.importers.diaries import EARLY, OTHER, OUTSIDE, renamed
from ddcm_jax.io.importers.inputs import LandUse, ModelPeople
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.reading import joined
from ddcm_jax.io.table import Table

TOUR_COLUMNS = ("tour_id", "start", "end")
TRIP_COLUMNS = ("person_id", "tour_id", "outbound", "purpose", "depart", "trip_mode")
IDENTIFIERS = ("person_id", "tour_id", "parent_tour_id", "origin", "destination")
# An agenda is looser than the day that was seen, or that day would be no choice.
TRIP_MINUTES, WINDOW_MINUTES, SHARE_OF_STAY = 15, 60, 0.7


class ImportedSurvey(NamedTuple):
    diaries: pd.DataFrame
    agenda: pd.DataFrame
    surveyed: Bool[np.ndarray, "persons"]


def _lists(names: Setting, known: Iterable[str]) -> dict[str, Setting]:
    """The lists of codes for the region's names. The user's own override inherited ones."""
    lists = sorted(names.items(), key=lambda item: bool(item[1].own))
    keys = {*map(name_key, known), OTHER}
    return {name: listed for name, listed in lists if name_key(name) in keys}


def _minutes(
    people: ModelPeople, table: Table, column: str, clock: Clock
) -> Float[np.ndarray, "rows"]:
    """Count from the day's start to the beginning of each row's period, which may lie before it."""
    survey = people.source.mapping["survey"]
    zero, length = survey["period_zero"].time("00:00"), survey["period_minutes"].positive()
    minutes = zero + length * people.source.plain_numbers(table, column) - clock.day_start
    wrong = ~((minutes >= zero - clock.day_start) & (minutes < DAY_MINUTES))
    people.source.problems.note(
        table, wrong, column, "is no period of the day, so it counts as missing", f"Check {survey}"
    )
    return np.where(wrong, np.nan, minutes)


def _ordered_trips(
    trips: Table, people: ModelPeople, clock: Clock
) -> tuple[pd.DataFrame, Int[np.ndarray, "incomplete"]]:
    """Order each person's trips, with a tour from work between its parent's two halves.

    It also lists the persons who lack the trips of a tour, or the tour of a trip.
    """
    source, files = people.source, people.source.mapping["files"]
    tours = source.table(files["survey_tours"], [*IDENTIFIERS, *people.text])
    tours.require(TOUR_COLUMNS, ["parent_tour_id"])
    tours, names = source.distinct(tours, ["tour_id"])
    start, end = (_minutes(people, tours, column, clock) for column in ("start", "end"))
    # A tour that lies wholly before the day's start is in the night at its end.
    is_early = (start < 0) & (end >= 0)
    start, end = (own + DAY_MINUTES * ((own < 0) & ~is_early) for own in (start, end))
    rank = np.argsort(np.lexsort((end, start)))
    parent = names.get_indexer(joined(tours, ["parent_tour_id"]))
    tour, person = source.rows_of(trips, ["tour_id"], names, "tour"), people.rows_in(trips)
    root, outbound = np.where(parent[tour] < 0, tour, parent[tour]), trips.flags("outbound", True)
    number = next((column for column in ("trip_num", "trip_id") if column in trips), None)
    order = {"root": rank[root], "half": np.where(root != tour, 1, np.where(outbound, 0, 2))}
    order |= {"own": rank[tour], "inbound": ~outbound}
    depart = _minutes(people, trips, "depart", clock)
    source.problems.note(trips, (depart < 0) & is_early[root], "depart", EARLY)
    depart += DAY_MINUTES * ((depart < 0) & ~is_early[root])
    order["depart"] = depart
    order["number"] = source.plain_numbers(trips, number) if number else np.zeros(len(trips))
    frame = pd.DataFrame(order).assign(tour=tour, row=np.arange(len(trips)), person=person)
    frame, incomplete = frame[(tour >= 0) & (person >= 0)], [person[tour < 0]]
    lacks_trips = ~np.isin(np.arange(len(names)), frame.tour)
    source.problems.note(
        tours, lacks_trips, "tour_id", "has no trips, so its person's day is left out"
    )
    if lacks_trips.any():
        tours.require([] if people.columns["person"].among(tours.frame.columns) else ["person_id"])
        incomplete.append(people.rows_in(tours)[lacks_trips])

    if (
        joint := source.optional(files["survey_participants"], [*IDENTIFIERS, *people.text])
    ) is not None:
        joint.require(["tour_id", "person_id"])
        members = pd.DataFrame(
            {
                "tour": source.rows_of(joint, ["tour_id"], names, "tour"),
                "person": people.rows_in(joint),
            }
        )
        members = members.query("person >= 0").drop_duplicates()
        incomplete.append(members.person[~members.tour.isin(frame.tour)])
        along = frame.drop(columns="person").merge(members)
        listed = pd.MultiIndex.from_frame(frame[["tour", "person"]])
        is_listed = pd.MultiIndex.from_frame(along[["tour", "person"]]).isin(listed)
        frame = pd.concat([frame, along[~is_listed]])
    # Within half a tour, the numbers give the order where a time is missing.
    is_timed = frame.depart.notna().groupby([frame.tour, frame.inbound]).transform("all")
    frame = frame.assign(time=frame.depart, depart=frame.depart.where(is_timed.to_numpy(), 0))
    lacking = np.concatenate(incomplete)
    return frame.sort_values(["person", *order, "row"], ignore_index=True), lacking[lacking >= 0]


def import_survey(people: ModelPeople, land_use: LandUse, clock: Clock) -> ImportedSurvey | None:
    source, mapping = people.source, people.source.mapping
    if (
        trips := source.optional(mapping["files"]["survey_trips"], [*IDENTIFIERS, *people.text])
    ) is None:
        return None
    survey = mapping["survey"]
    survey.only("period_minutes", "period_zero", "agenda", "activities", "modes")
    if len(trips) == 0:
        trips.fail("it has no rows")
    trips.require([*TRIP_COLUMNS, "origin", "destination"])
    frame, incomplete = _ordered_trips(trips, people, clock)
    frame = frame[~frame.person.isin(incomplete)].reset_index(drop=True)
    person, row = frame.person.to_numpy(), frame.row.to_numpy()

    # A person's trips in one period are spread evenly over it.
    period = frame.time.where(frame.time >= 0).groupby(person).cummax()
    together = period.groupby([person, period], dropna=False)
    share = (together.cumcount() + 0.5) / together.transform("size")
    depart = period + share * survey["period_minutes"].positive()
    depart = depart.clip(upper=DAY_MINUTES - 1).round()
    times = np.array(
        [format_time(clock.day_start + at) for at in range(DAY_MINUTES)] + [""], object
    )
    purposes = ["home", *dict(mapping["activities"].items()), *survey["agenda"].texts()]
    ends = {end: land_use.zone_in(trips, end) for end in ("origin", "destination")}
    for end, zone in ends.items():
        source.problems.note(
            trips,
            zone < 0,
            end,
            "is no known zone, so it counts as outside",
            "It must be a zone of the land use",
        )
    zones, modes = np.array([*land_use.zones, OUTSIDE], object), dict(mapping["modes"].items())
    activity = renamed(
        source, trips, "purpose", survey["activities"], _lists(survey["activities"], purposes)
    )[row]
    on_agenda = [*map(name_key, survey["agenda"].texts())]
    listed = pd.Series(activity).map(name_key).isin(on_agenda).to_numpy() & (
        ends["destination"][row] >= 0
    )
    diaries = pd.DataFrame({"person": np.array(people.ids, object)[person]}).assign(
        depart=times[depart.fillna(-1).astype(int)],
        **{end: zones[zone[row]] for end, zone in ends.items()},
        mode=renamed(source, trips, "trip_mode", survey["modes"], _lists(survey["modes"], modes))[
            row
        ],
        activity=activity,
        on_agenda=listed.astype(np.int8),
    )
    start = depart + TRIP_MINUTES
    stay = depart.groupby(person).shift(-1).sub(start).fillna(0)
    earliest = (start - WINDOW_MINUTES).fillna(0).clip(0, DAY_MINUTES - 1)
    latest = (start + WINDOW_MINUTES).fillna(DAY_MINUTES).clip(0, DAY_MINUTES - 1)
    agenda = diaries.assign(
        zone=diaries.destination,
        earliest_start=times[earliest.astype(int)],
        latest_start=times[latest.astype(int)],
        minutes=(SHARE_OF_STAY * stay // clock.step_minutes).clip(lower=1) * clock.step_minutes,
    )
    # Without a list of the survey's persons, everyone was surveyed.
    surveyed = np.full(len(people.ids), people.sampled is None)
    if people.sampled is not None:
        surveyed[np.setdiff1d(people.rows_in(people.sampled), -1)] = True
    surveyed[person], surveyed[incomplete] = True, False
    return ImportedSurvey(diaries, agenda.loc[listed, AGENDA_COLUMNS], surveyed)
