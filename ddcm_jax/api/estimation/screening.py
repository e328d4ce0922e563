"""Sort a survey's diaries into those that the model can represent and those that it cannot."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.diary import Reported, TripTimes, Visits, visits_of_days
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region
from ddcm_jax.engine.diaries import MAX_DIARY_TRIPS, time_diaries
from ddcm_jax.io.diaries import Survey

# The trips that break a rule, the reason, and the column whose cell says more.
Fault = tuple[Bool[np.ndarray, "trips"], str, str]


class Screening:
    """Checks each diary against the rules. `reason` is its first fault, or empty if it is used."""

    def __init__(self, region: Region, survey: Survey, max_minutes: float) -> None:
        self.region, self.survey, trips = region, survey, survey.trips
        self.person = survey.diaries.person.to_numpy()
        self.reason = np.full(len(self.person), "", object)
        self.detail = np.full(len(self.person), "", object)
        for fault in _untimed_faults(region, survey):
            self._note(np.arange(len(trips.diary)), fault)
        listed = trips.purpose == region.rules.agenda_purpose
        done = np.bincount(trips.diary[listed], minlength=len(self.person))
        self.skip(done < region.persons.agenda.length[self.person], "the agenda is not completed")

        self.timed = np.flatnonzero(self.used[trips.diary])
        self.trips = take_rows(trips, self.timed)
        self.timing = time_diaries(region.rules, region.persons, self.trips, max_minutes)
        for fault in _timed_faults(region, self.trips, self.timing):
            self._note(self.timed, fault)

    @property
    def used(self) -> Bool[np.ndarray, "diaries"]:
        return self.reason == ""

    def skip(self, diaries: Bool[np.ndarray, "diaries"], reason: str) -> None:
        self.reason[diaries & self.used] = reason

    def _note(self, among: Int[np.ndarray, "trips"], fault: Fault) -> None:
        (wrong, reason, column), table = fault, self.survey.table
        diary = self.survey.trips.diary[among]
        wrong = np.flatnonzero(wrong & self.used[diary])
        diaries, first = np.unique(diary[wrong], return_index=True)
        rows, (codes, cells) = self.survey.row[among[wrong[first]]], table.text(column, "")
        self.reason[diaries] = reason
        details = [f"{table.place(row)}, {column} {cells[codes[row]]!r}" for row in rows]
        self.detail[diaries] = details

    def visits(self) -> Visits:
        rules, persons = self.region.rules, self.region.persons
        return visits_of_days(rules, persons, self.person, self.used, self.trips, self.timing)

    def skipped(self) -> pd.DataFrame:
        table = self.survey.diaries.assign(reason=self.reason, detail=self.detail)[~self.used]
        table = table.sort_values("person", kind="stable", ignore_index=True)
        return table.assign(person=self.region.person_ids[table.person])

    def moves(self) -> tuple[pd.DataFrame, dict[str, float]]:
        """List the used trips whose departures were moved, and summarise the moves."""
        clock, trips, used = self.region.rules.clock, self.trips, self.used[self.trips.diary]
        minutes = self.timing.depart * clock.step_minutes - trips.minute
        moved = np.flatnonzero(used & (np.abs(minutes) > 1 / 120))  # past rounding to a second
        reported = np.array(self.survey.table.cells("depart"), object)
        table = {
            "person": self.region.person_ids[trips.person[moved]],
            "day": self.survey.diaries.day.to_numpy()[trips.diary[moved]],
            "reported": reported[self.survey.row[self.timed[moved]]],
            "depart": np.array([*map(clock.label, self.timing.depart[moved])], str),
            "minutes": minutes[moved].round(6),
        }
        return pd.DataFrame(table), {
            "diaries_moved": len(np.unique(trips.diary[moved])),
            "trips_used": int(used.sum()),
            "trips_moved": len(moved),
            "mean_move_minutes": float(np.abs(minutes[moved]).sum() / max(used.sum(), 1)),
            "largest_move_minutes": float(np.abs(minutes[moved]).max(initial=0)),
        }


def _untimed_faults(region: Region, survey: Survey) -> Iterator[Fault]:
    trips, activity, rules, persons = survey.trips, survey.activity, region.rules, region.persons
    yield np.isnan(trips.minute), "a trip has no time of departure", "depart"
    names = {"origin": trips.origin, "destination": trips.destination, "mode": trips.mode}
    for column, position in (names | {"activity": activity}).items():
        kind = column if column in ("mode", "activity") else "zone"
        yield position < 0, f"the region has no such {kind}", column

    def before(values: np.ndarray, at_first: np.ndarray | int) -> np.ndarray:
        return np.where(trips.is_first, at_first, np.roll(values, 1))

    home, to_home = persons.home[trips.person], trips.purpose == HOME
    strayed, from_home = trips.origin != before(trips.destination, home), before(to_home, True)
    yield trips.minute >= DAY_MINUTES, "a trip leaves after the day's end", "depart"
    yield strayed & trips.is_first, "the day does not begin in the home zone", "origin"
    yield strayed, "a trip does not begin where the one before it ended", "origin"
    ends_away = trips.is_last & ~rules.completes(trips.purpose, 0)
    yield ends_away, "the day does not end at home", "activity"
    not_home = to_home & ~rules.may_go_home(home, trips.destination, from_home)
    yield not_home & (trips.destination != home), "home is in another zone", "destination"
    yield not_home, "a trip goes from home to home", "activity"

    usable = rules.usable_modes(persons.owns[trips.person], from_home, before(trips.mode, 0))
    unusable = ~usable[np.arange(len(usable)), trips.mode]
    yield unusable & from_home, "it uses a vehicle that the person lacks", "mode"
    yield unusable, "a vehicle is left or taken up away from home", "mode"

    agenda, listed = persons.agenda, trips.purpose == rules.agenda_purpose
    item = (trips.person, np.minimum(trips.items_before, agenda.zone.shape[1] - 1))
    other = (agenda.activity[item] != activity) | (agenda.zone[item] != trips.destination)
    other |= trips.items_before >= agenda.length[trips.person]
    yield listed & other, "a trip on the agenda is not to its next item", "activity"
    not_free = activity >= rules.agenda_purpose
    yield ~listed & not_free, "an agenda activity is off the agenda", "activity"
    offered = rules.ever_offered[activity.clip(0, len(rules.present) - 1), trips.destination]
    yield ~listed & ~offered, "the zone does not offer the activity", "activity"
    too_many = np.bincount(trips.diary)[trips.diary] > min(rules.clock.steps // 2, MAX_DIARY_TRIPS)
    yield too_many, "it has more trips than the day has room for", "depart"


def _timed_faults(region: Region, trips: Reported, timing: TripTimes) -> Iterator[Fault]:
    rules, alone = region.rules, ~timing.possible
    unskimmed = timing.arrive < 0
    yield alone & unskimmed, "the skims have no such trip at that time", "mode"
    listed = trips.purpose == rules.agenda_purpose
    yield alone & listed, "an agenda item starts outside its window", "depart"
    late = (trips.purpose == HOME) | (timing.arrive >= rules.clock.steps)
    yield alone & ~late, "an activity starts outside its opening hours", "depart"
    yield alone, "a trip ends too near the day's end", "depart"
    tight = np.isinf(timing.squared_moves) & (
        trips.is_last | (timing.ready > np.roll(timing.depart, -1))
    )
    yield tight, "its trips and minimum durations do not fit between its times", "depart"
