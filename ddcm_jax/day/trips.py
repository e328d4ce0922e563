"""The trips of sampled days, as positions on a region's axes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.day.diary import Reported, TripTimes, Visits, visits_of_runs
from ddcm_jax.day.rules import Trip
from ddcm_jax.day.types import Region


class Trips(NamedTuple):
    """Sampled trips as positions on the region's axes, in order of person, day and time.

    Times are in the steps of `region.rules.clock`: seconds, in continuous time.
    """

    person: Int[np.ndarray, "trips"]
    day: Int[np.ndarray, "trips"]
    tour: Int[np.ndarray, "trips"]
    depart: Int[np.ndarray, "trips"]
    origin: Int[np.ndarray, "trips"]
    destination: Int[np.ndarray, "trips"]
    mode: Int[np.ndarray, "trips"]
    purpose: Int[np.ndarray, "trips"]
    items_before: Int[np.ndarray, "trips"]  # that were started or left out
    activity_end: Int[np.ndarray, "trips"]

    def by_rules(self, region: Region) -> Trip:
        """Each trip's entry in the skims, and its step of arrival."""
        return region.rules.trip(self.depart, self.mode, self.origin, self.destination)

    def activities(self, region: Region) -> Int[np.ndarray, "trips"]:
        """The activity that each trip leads to, as a position in `region.activities`."""
        activity, listed = self.purpose.copy(), self.purpose == region.rules.agenda_purpose
        item = (self.person[listed], self.items_before[listed])
        activity[listed] = region.persons.agenda.activity[item]
        return activity

    def visits(self, region: Region, days: int) -> Visits:
        """The same days as diaries. Each of the region's persons must have so many."""
        rules, arrive = region.rules, self.by_rules(region).arrival
        listed = self.purpose == rules.agenda_purpose
        of_item = region.persons.agenda.min_steps[self.person, self.items_before * listed]
        ready = arrive + np.where(
            listed, of_item, np.take(rules.min_steps, self.purpose, mode="clip")
        )
        minute = self.depart * rules.clock.step_minutes
        person = np.arange(len(region.persons.home)).repeat(days)
        place = (self.origin, self.destination, self.mode, self.purpose, self.items_before)
        reported = Reported(self.person * days + self.day, self.person, minute, *place, ready < 0)
        times = TripTimes(0 * minute, ready > 0, self.depart, arrive, ready)
        return visits_of_runs(rules, region.persons, person, reported, times, ready < 0)

    @classmethod
    def joined(cls, parts: list[Trips]) -> Trips:
        """Put parts that hold whole days in order. It empties `parts`, to save memory."""
        nothing = cls._make(np.zeros(0, np.int16) for _ in cls._fields)
        columns = [np.concatenate(column) for column in zip(nothing, *parts, strict=True)]
        parts.clear()
        order = np.argsort(columns[0].astype(np.int64) << 32 | columns[1], kind="stable")
        return cls._make(columns.pop(0)[order] for _ in cls._fields)


class SampledDays(NamedTuple):
    """So many days for each of a region's persons who has a feasible day."""

    region: Region
    days: int
    feasible: Bool[np.ndarray, "persons"]
    trip_codes: Trips
