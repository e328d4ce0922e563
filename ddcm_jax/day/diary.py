"""Observed days, and the rule that lays their trips on the grid of steps.

Each departure moves to the beginning of a step. Of all the ways to do so that make a day which the
model allows, the rule takes the one with the least sum of squared moves.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import HOME, Rules


class Reported(NamedTuple):
    """Trips in order of diary and time, as positions on the region's axes."""

    diary: Int[AnyArray, "trips"]
    person: Int[AnyArray, "trips"]
    minute: Float[AnyArray, "trips"]  # of the departure, from the day's start
    origin: Int[AnyArray, "trips"]
    destination: Int[AnyArray, "trips"]
    mode: Int[AnyArray, "trips"]
    purpose: Int[AnyArray, "trips"]
    items_before: Int[AnyArray, "trips"]

    @property
    def is_first(self) -> Bool[np.ndarray, "trips"]:
        return np.diff(self.diary, prepend=-1) != 0

    @property
    def is_last(self) -> Bool[np.ndarray, "trips"]:
        return np.diff(self.diary, append=-1) != 0


class Visits(NamedTuple):
    """An activity and the trip to it, in steps. A day's first is at home, and arrives at 0."""

    person: Int[AnyArray, "visits"]
    diary: Int[AnyArray, "visits"]
    depart: Int[AnyArray, "visits"]
    origin: Int[AnyArray, "visits"]
    mode: Int[AnyArray, "visits"]
    zone: Int[AnyArray, "visits"]
    purpose: Int[AnyArray, "visits"]
    items_started: Int[AnyArray, "visits"]  # with this one
    arrive: Int[AnyArray, "visits"]
    ready: Int[AnyArray, "visits"]  # when its minimum duration ends
    end: Int[AnyArray, "visits"]


class Diaries(NamedTuple):
    """Days that the model allows, in order of person."""

    visits: Visits
    first_visit: Int[np.ndarray, "persons+1"]
    days: Int[np.ndarray, "persons"]

    @classmethod
    def of(cls, visits: Visits) -> tuple[Diaries, Int[np.ndarray, "persons"]]:
        """Renumber the persons who have visits from 0, and return their old rows too."""
        rows, person = np.unique(visits.person, return_inverse=True)
        order = np.lexsort((visits.arrive, visits.diary, person))
        visits = Visits._make(p[order].astype(np.int32) for p in visits._replace(person=person))
        first_visit = np.searchsorted(visits.person, np.arange(len(rows) + 1))
        return cls(visits, first_visit, np.bincount(visits.person[visits.arrive == 0])), rows


class GridTimes(NamedTuple):
    """The steps of reported trips. A trip whose diary does not fit is at the step nearest to its report."""

    fits: Bool[np.ndarray, "trips"]
    possible: Bool[np.ndarray, "trips"]  # on its own, at some step within the limit
    depart: Int[np.ndarray, "trips"]
    arrive: Int[np.ndarray, "trips"]
    ready: Int[np.ndarray, "trips"]


class DepartureOptions(NamedTuple):
    """What the rules say about each reported trip on its own, for each step of departure."""

    allowed: Bool[AnyArray, "trips steps"]
    arrive: Int[AnyArray, "trips steps"]
    minimum: Int[AnyArray, "trips"]  # of the stay that follows
    may_end: Bool[AnyArray, "trips extra"]  # that stay, by its steps past the minimum
    may_end_morning: Bool[AnyArray, "trips steps"]  # if this is the day's first trip


@jax.jit
def departure_options(rules: Rules, persons: Persons, trips: Reported) -> DepartureOptions:
    """Look the trips up in the rules. `persons` has a row for each trip."""
    step = jnp.arange(rules.clock.steps)

    def of_trip(person: Persons, own: Reported) -> DepartureOptions:
        trip = rules.trip(step, own.mode, own.origin, own.destination)
        item, zone = person.agenda.item(own.items_before), jnp.full_like(step, own.destination)
        starts = rules.startable(person.home, item, jnp.array(False), zone, trip.arrival)
        minimum = rules.minimum(own.purpose, item.min_steps)
        may_end = rules.may_end(own.purpose, minimum + np.arange(rules.end_span + 1), minimum)
        morning = rules.may_end(HOME, step + rules.min_steps[HOME])
        allowed = starts[:, own.purpose] & trip.exists
        return DepartureOptions(allowed, trip.arrival, minimum, may_end, morning)

    return jax.vmap(of_trip)(persons, trips)


def least_moves(
    clock: Clock, trips: Reported, options: DepartureOptions, max_minutes: float
) -> GridTimes:
    """Lay whole diaries on the grid, by dynamic programming over all their trips at once.

    No departure moves by more than `max_minutes`, unless to its nearest step.
    """
    steps, row, span = clock.steps, np.arange(len(trips.diary)), options.may_end.shape[1] - 1
    move = np.abs(clock.elapsed - trips.minute[:, None])
    near = options.allowed & (move <= np.maximum(move.min(axis=1, keepdims=True), max_minutes))
    allowed = near & (options.may_end_morning | ~trips.is_first[:, None])
    ready = np.minimum(options.arrive + options.minimum[:, None], steps)
    first = np.maximum.accumulate(np.where(trips.is_first, row, 0))
    by_position = [np.flatnonzero(row - first == nth) for nth in range((row - first).max() + 1)]

    # The cost of the rest of the diary if a trip leaves at a step, and if it leaves then or later.
    cost = np.pad(np.where(allowed, move**2, np.inf), (0, 1), constant_values=np.inf)
    least, is_last = np.full_like(cost, np.inf), trips.is_last
    for own in reversed(by_position):
        rest = np.full((len(own), steps), np.inf)
        for extra, table in enumerate([*[cost] * span, least]):
            onward = table[own[:, None] + 1, np.minimum(ready[own] + extra, steps)]
            np.minimum(rest, onward, out=rest, where=options.may_end[own, extra, None])
        cost[own, :steps] += np.where(is_last[own, None], 0, rest)
        least[own] = np.minimum.accumulate(cost[own, ::-1], axis=1)[:, ::-1]

    depart = cost[:-1, :steps].argmin(axis=1)
    for own in by_position[1:]:
        past = np.arange(steps) - ready[own - 1, depart[own - 1], None]
        may_leave = (past >= 0) & options.may_end[own[:, None] - 1, past.clip(0, span)]
        depart[own] = np.where(may_leave, cost[own, :steps], np.inf).argmin(axis=1)
    fits = np.isfinite(least[first, 0])
    depart = np.where(fits, depart, move.argmin(axis=1))
    return GridTimes(
        fits, near.any(axis=1), depart, options.arrive[row, depart], ready[row, depart]
    )


def visits_of_days(
    rules: Rules,
    persons: Persons,
    person_of_diary: Int[np.ndarray, "diaries"],
    used: Bool[np.ndarray, "diaries"],
    trips: Reported,
    timing: GridTimes,
) -> Visits:
    """The visits of the `used` diaries, in no order. A diary without trips is a day at home."""
    steps, diary = rules.clock.steps, np.arange(len(used))
    leaves_home = np.full(len(used), steps)
    leaves_home[trips.diary[trips.is_first]] = timing.depart[trips.is_first]
    mornings = Visits._make(0 * diary for _ in Visits._fields)._replace(
        person=person_of_diary, diary=diary, zone=persons.home[person_of_diary], end=leaves_home
    )
    later = Visits(
        *(trips.person, trips.diary, timing.depart, trips.origin, trips.mode, trips.destination),
        trips.purpose,
        trips.items_before + (trips.purpose == rules.agenda_purpose),
        timing.arrive,
        timing.ready,
        np.where(trips.is_last, steps, np.roll(timing.depart, -1)),
    )
    return jax.tree.map(lambda a, b: np.append(a[used], b[used[trips.diary]]), mornings, later)
