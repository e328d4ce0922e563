"""Find the parts of a survey's diaries that the model can represent."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.api.estimation.faults import (
    ARRIVAL,
    DAYS_END,
    DIARY,
    TRIP,
    Fault,
    follow_agendas,
    timed_faults,
    untimed_faults,
)
from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.diary import Reported, TripTimes, Visits, visits_of_runs
from ddcm_jax.day.types import Region
from ddcm_jax.engine.diaries import time_diaries
from ddcm_jax.io.diaries import Survey


class Screening:
    """Checks each diary against the rules. `reason` is its first fault, or empty if it has none.

    With `partial`, a diary that has a fault keeps its runs of allowed decisions.
    """

    def __init__(self, region: Region, survey: Survey, max_minutes: float, partial: bool) -> None:
        self.region = region
        self.survey = survey
        self.max_minutes = max_minutes
        self.partial = partial
        progress, rows = follow_agendas(region, survey), np.arange(len(survey.row))
        self.trips = survey.trips._replace(items_before=progress.items_before)
        self.person = survey.diaries.person.to_numpy()
        self.reason = np.full(len(self.person), "", object)
        self.detail = np.full(len(self.person), "", object)
        self._spoilt = np.full(len(rows), DAYS_END)  # the most that a fault of each trip rules out
        self._dropped, self._completes = self.person < 0, progress.items_left == 0
        for fault in untimed_faults(region, survey, progress):
            self._note(rows, fault)
        self.reason[~self._completes & (self.reason == "")] = "the agenda is not completed"
        self._is_timed = rows < 0
        self.timing = TripTimes(rows * 0.0, rows < 0, *np.zeros((3, len(rows)), int))
        self._fit_runs()

    def _note(self, among: Int[np.ndarray, "trips"], fault: Fault) -> None:
        wrong, table, diary = among[fault.wrong], self.survey.table, self.trips.diary
        self._spoilt[wrong] = np.maximum(self._spoilt[wrong], fault.spoils)
        self._completes[diary[wrong]] &= fault.spoils != DAYS_END
        self._dropped[diary[wrong]] |= fault.spoils == DIARY
        wrong = wrong[self.reason[diary[wrong]] == ""]
        diaries, first = np.unique(diary[wrong], return_index=True)
        rows, (codes, cells) = self.survey.row[wrong[first]], table.text(fault.column, "")
        self.reason[diaries] = fault.reason
        self.detail[diaries] = [
            f"{table.place(row)}, {fault.column} {cells[codes[row]]!r}" for row in rows
        ]

    def _runs(self) -> tuple[Int[np.ndarray, "members"], Reported]:
        """The trips that are in a run or open one, and the same with their runs as `diary`."""
        trips, has_time = self.trips, self.survey.arrival < DAY_MINUTES
        self._dropped |= (self.reason != "") & (not self.partial)
        known = (self._spoilt < ARRIVAL) & ~self._dropped[trips.diary]
        while True:  # an arrival without a time is known only through the trip to it
            counts = known & (self._spoilt < TRIP) & (trips.is_first | np.roll(known, 1))
            if not (lost := known & ~counts & ~has_time).any():
                break
            known &= ~lost
        goes_on = np.where(trips.is_last, self._completes[trips.diary], np.roll(counts, -1))
        opens = known & ~counts & goes_on
        rows = np.flatnonzero(counts | opens)
        runs = trips._replace(
            diary=np.cumsum(opens | (counts & trips.is_first)) - 1,
            minute=np.where(opens, self.survey.arrival, trips.minute),
            origin=trips.origin.clip(0),
            mode=trips.mode.clip(0),
            opens=opens,
        )
        return rows, take_rows(runs, rows)

    def _fit_runs(self) -> None:
        """Give each run its times. One that does not fit is cut, and its parts are tried again."""
        while True:
            rows, runs = self._runs()
            pending = np.isin(runs.diary, runs.diary[~self._is_timed[rows]])
            if not pending.any():
                break
            among, own = rows[pending], take_rows(runs, pending)
            timing = time_diaries(self.region.rules, self.region.persons, own, self.max_minutes)
            for column, part in zip(self.timing, timing, strict=True):
                column[among] = part
            self._is_timed[among] = np.isfinite(timing.squared_moves)
            for fault in timed_faults(self.region, own, timing):
                self._note(among, fault)
                self._note(among, fault._replace(wrong=fault.wrong & own.opens, spoils=ARRIVAL))
        self._rows, self._members = rows, runs
        self._at_home = self._completes & ~self._dropped
        self._at_home[self.trips.diary] = False
        self.used = self._at_home | np.isin(np.arange(len(self.person)), self.trips.diary[rows])
        self.counted = rows[~runs.opens]

    def skip(self, diaries: Bool[np.ndarray, "diaries"], reason: str) -> None:
        self.reason[diaries & self.used], self.detail[diaries & self.used] = reason, ""
        self._dropped |= diaries
        self._fit_runs()

    def rule_out(self, arrivals: Int[np.ndarray, "some"]) -> None:
        """Take out some trips' arrivals, from which no day can be completed."""
        self._spoilt[arrivals] = ARRIVAL
        self._fit_runs()

    def visits(self) -> Visits:
        rows, runs, trips = self._rows, self._members, self.trips
        diary = np.append(trips.diary[rows[runs.is_first]], np.flatnonzero(self._at_home))
        closes = runs.is_last & ~(trips.is_last & self._completes[trips.diary])[rows]
        given = (self.person[diary], runs, take_rows(self.timing, rows), closes)
        visits = visits_of_runs(self.region.rules, self.region.persons, *given)
        return visits._replace(diary=diary[visits.diary], order=np.append(rows, -1)[visits.order])

    def trip_counts(self) -> tuple[Int[np.ndarray, "diaries"], Int[np.ndarray, "diaries"]]:
        """How many trips each diary reports, and how many of them are used."""
        diary, count = self.trips.diary, len(self.person)
        return np.bincount(diary, minlength=count), np.bincount(
            diary[self.counted], minlength=count
        )

    def shares_used(self) -> Float[np.ndarray, "diaries"]:
        """About how much of a day's information each diary gives."""
        reported, counted = self.trip_counts()
        return self.used * np.where(self.reason == "", 1, (counted + 0.5) / (reported + 1))

    def _listed(self, wanted: Bool[np.ndarray, "diaries"], **columns: np.ndarray) -> pd.DataFrame:
        table = self.survey.diaries.assign(reason=self.reason, detail=self.detail, **columns)
        table = table[wanted].sort_values("person", kind="stable", ignore_index=True)
        return table.assign(person=self.region.person_ids[table.person])

    def skipped(self) -> pd.DataFrame:
        return self._listed(~self.used)

    def partly_used(self) -> pd.DataFrame:
        reported, counted = self.trip_counts()
        return self._listed(self.used & (self.reason != ""), trips=reported, trips_used=counted)

    def moves(self) -> tuple[pd.DataFrame, dict[str, float]]:
        """List the used trips whose departures were moved, and summarise the moves."""
        clock, trips, used = self.region.rules.clock, self.trips, self.counted
        minutes = self.timing.depart * clock.step_minutes - trips.minute
        moved = used[np.abs(minutes[used]) > 1 / 120]  # past rounding to a second
        reported = np.array(self.survey.table.cells("depart", ""), object)
        table = {
            "person": self.region.person_ids[trips.person[moved]],
            "day": self.survey.diaries.day.to_numpy()[trips.diary[moved]],
            "reported": reported[self.survey.row[moved]],
            "depart": np.array([*map(clock.label, self.timing.depart[moved])], str),
            "minutes": minutes[moved].round(6),
        }
        return pd.DataFrame(table), {
            "diaries_moved": len(np.unique(trips.diary[moved])),
            "trips_reported": len(trips.diary),
            "trips_used": len(used),
            "trips_moved": len(moved),
            "mean_move_minutes": float(np.abs(minutes[moved]).sum() / max(len(used), 1)),
            "largest_move_minutes": float(np.abs(minutes[moved]).max(initial=0)),
        }
