"""Read the `diaries` table, and find out which days were surveyed."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.cells import parse_time
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.diary import Reported
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region
from ddcm_jax.io.folder import TableSource, read_tables, table_files
from ddcm_jax.io.table import Table

REQUIRED = ("person", "depart", "origin", "destination", "mode", "activity", "on_agenda")
COLUMNS = {"diaries": (REQUIRED, ("day",))}
MAX_DIARY_DAYS = 1_000
MAX_ABSENT_SHARE = 0.01


class Survey(NamedTuple):
    """A *diary* is one person's day. In `trips`, −1 stands for a name that the region lacks."""

    table: Table
    diaries: pd.DataFrame  # `person` as a row of the region, and `day`
    trips: Reported
    activity: Int[np.ndarray, "trips"]
    row: Int[np.ndarray, "trips"]  # in `table`
    arrival: Float[np.ndarray, "trips"]  # in minutes, by the skims or else as reported, or NaN
    begins_away: Bool[np.ndarray, "trips"]  # a day's first trip, if it says that it does


def _diaries_table(region: Region, source: TableSource | None) -> Table:
    source, owner = region.on_host.diaries if source is None else source, "the region"
    if isinstance(source, Path) and source.is_dir():
        source, owner = table_files(source, COLUMNS).get("diaries"), str(source)
    return read_tables({"diaries": source}, owner, COLUMNS)["diaries"]


def _diary_days(persons: Table) -> Int[np.ndarray, "persons"]:
    if "diary_days" not in persons:
        persons.require([], ["diary_days"])
        persons.fail(
            "estimation needs the column 'diary_days': how many days each person was surveyed. "
            "A surveyed day without trips is a day at home"
        )
    days = persons.numbers("diary_days", 0)
    wrong = (days % 1 > 0) | (days > MAX_DIARY_DAYS)
    persons.forbid(wrong, "diary_days", f"{{}} is not a whole number up to {MAX_DIARY_DAYS:,}")
    return days.astype(np.int32)


def _arrivals(region: Region, trips: Reported, reported: list[str]) -> Float[np.ndarray, "trips"]:
    rules, clock = region.rules, region.rules.clock
    step = (
        np.rint(np.nan_to_num(trips.minute) / clock.step_minutes)
        .astype(int)
        .clip(max=clock.steps - 1)
    )
    trip = rules.trip(step, trips.mode, trips.origin, trips.destination)
    known = trip.exists & (np.min([trips.mode, trips.origin, trips.destination], axis=0) >= 0)
    arrival = np.where(known, trips.minute + (trip.arrival - step) * clock.step_minutes, np.nan)
    for row in np.flatnonzero(np.isnan(arrival)):
        with suppress(ValueError):  # without a time, no run begins there
            arrival[row] = clock.since_start(parse_time(reported[row]))
    return np.where(arrival < trips.minute, np.nan, arrival)


def read_survey(region: Region, source: TableSource | None = None) -> Survey:
    """Read the diaries of the region's persons from `source`, or else from its own table."""
    table, persons = _diaries_table(region, source), region.on_host.tables["persons"]
    everyone, surveyed = persons.identifiers("person"), _diary_days(persons)
    whose = table.lookup("person", everyone, "person", identifier_key)
    codes, cells = table.text("day", "")
    labels, same = np.unique([identifier_key(label) for label in cells], return_inverse=True)
    nth, blank = same[codes], (labels == "")[same[codes]]
    if "day" in table:  # a blank can only mean the person's one day
        table.forbid(blank & (surveyed[whose] > 1), "day", "it is empty")
        only_day = np.zeros(len(everyone), int)
        np.maximum.at(only_day, whose, nth)
        nth = np.where(blank, only_day[whose], nth)
    keys, diary = np.unique(whose.astype(np.int64) * len(labels) + nth, return_inverse=True)
    owner, day = np.divmod(keys, max(len(labels), 1))
    reported = np.bincount(owner, minlength=len(everyone))
    cause = f"'{{}}' has trips on more days than their diary_days in {persons.source}"
    table.forbid(((reported > surveyed) & (surveyed > 0))[whose], "person", cause)
    if "day" not in table:
        several = "'{}' was surveyed on several days, so the table needs the column 'day'"
        table.forbid(surveyed[whose] > 1, "person", several)

    kept = pd.Index(everyone).get_indexer(region.person_ids)
    row_of = np.full(len(everyone), -1)
    row_of[kept] = np.arange(len(kept))
    row_of[surveyed == 0] = -1
    at_home = np.repeat(np.arange(len(everyone)), np.maximum(surveyed - reported, 0))
    person = row_of[np.append(owner, at_home)]
    diaries = pd.DataFrame({"person": person, "day": np.append(labels[day], [""] * len(at_home))})
    diary = np.where(person >= 0, np.cumsum(person >= 0) - 1, -1)[diary]
    diaries = diaries[person >= 0].reset_index(drop=True)
    if len(diaries) == 0:
        raise InputError(f"{persons.source}: nobody has diary_days above 0")

    due = (row_of >= 0) & (region.persons.agenda.length[row_of] > 0)
    if (absent := due & (reported == 0)).sum() > MAX_ABSENT_SHARE * due.sum():
        table.fail(
            f"it has no trips for {absent.sum():,} of the {due.sum():,} surveyed persons with an "
            f"agenda, such as {everyone[absent.argmax()]!r}. Set diary_days to 0 for those whom it "
            "does not cover, or they would count as staying at home"
        )

    minute = region.clock.since_start(table.times("depart", np.nan))
    # A trip without a time stays after the one in the row before it.
    in_order = pd.Series(minute).groupby(diary).ffill().fillna(-1)
    row = np.lexsort((in_order, diary))[np.count_nonzero(diary < 0) :]
    origin, destination = (
        table.lookup(end, region.zones, "zone", identifier_key, "", strict=False)[row]
        for end in ("origin", "destination")
    )
    mode, activity = (
        table.lookup(column, names, column, blank="", strict=False)[row]
        for column, names in (("mode", region.modes), ("activity", region.activities))
    )
    listed, diary = table.flags("on_agenda", False)[row], diary[row]
    next_item = region.rules.agenda_purpose
    purpose = np.where(listed, next_item, np.where(activity < next_item, activity, -1))
    trips = Reported(
        diary,
        row_of[whose[row]],
        minute[row],
        origin,
        destination,
        mode,
        purpose,
        0 * diary,
        diary < 0,
    )
    arrival = _arrivals(region, trips, np.array(table.cells("arrive", ""), object)[row].tolist())
    before = np.array(
        [*map(name_key, table.cells("from_activity", region.activities[HOME]))], object
    )
    away = trips.is_first & np.isin(before[row], [*map(name_key, region.activities[1:])])
    return Survey(table, diaries, trips, activity, row, arrival, away)
