"""Observed days, and the rule that lays their trips on the grid of steps.

Each departure moves to the beginning of a step. Of all the ways to do so that make a day which the
model allows, the rule takes the one with the least sum of squared moves.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.dynamics import min_steps, startable
from ddcm_jax.day.types import Persons, Rules

TRIPS_AT_A_TIME = 4096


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

    def take(self, rows: AnyArray) -> Reported:
        return Reported._make(column[rows] for column in self)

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
        """With the persons counted among those who have visits, and the rows of those."""
        rows, person = np.unique(visits.person, return_inverse=True)
        order = np.lexsort((visits.arrive, visits.diary, person))
        visits = Visits._make(p[order].astype(np.int32) for p in visits._replace(person=person))
        first_visit = np.searchsorted(visits.person, np.arange(len(rows) + 1))
        return cls(visits, first_visit, np.bincount(visits.person[visits.arrive == 0])), rows


class Timing(NamedTuple):
    """On the grid. A trip whose diary does not fit is at the step nearest to its report."""

    fits: Bool[np.ndarray, "trips"]
    possible: Bool[np.ndarray, "trips"]  # on its own, at some step within the limit
    depart: Int[np.ndarray, "trips"]
    arrive: Int[np.ndarray, "trips"]
    ready: Int[np.ndarray, "trips"]


@jax.jit
def _departures(
    rules: Rules, persons: Persons, trips: Reported
) -> tuple[Bool[Array, "trips steps"], Int[Array, "trips steps"], Int[Array, "trips"]]:
    """Whether each trip may leave at each step, when it would arrive, and its minimum stay."""

    def of_trip(person: Persons, trip: Reported) -> tuple[Array, Array, Array]:
        travel = rules.travel_steps[rules.period, trip.mode, trip.origin, trip.destination]
        arrive = jnp.arange(rules.clock.steps) + travel
        zone = jnp.full_like(arrive, trip.destination)
        may = startable(rules, person, trip.items_before, jnp.array(False), zone, arrive)
        minimum = min_steps(rules, person, trip.items_before)[trip.purpose]
        return may[:, trip.purpose] & (travel > 0), arrive, minimum

    return jax.vmap(of_trip)(persons, trips)


def lay_on_grid(rules: Rules, persons: Persons, trips: Reported, max_minutes: float) -> Timing:
    """No departure moves by more than `max_minutes`, unless to the nearest step."""
    firsts, parts, done = np.flatnonzero(trips.is_first), [], 0
    borders, resident = np.append(firsts, len(trips.diary)), jax.device_put(rules)
    while done < len(trips.diary):
        end = borders[np.searchsorted(borders, done + TRIPS_AT_A_TIME, side="right") - 1]
        block = trips.take(np.minimum(done + np.arange(TRIPS_AT_A_TIME), end - 1))
        found = _departures(resident, persons.replace(columns={}).take(block.person), block)
        may, arrive, minimum = (np.asarray(part)[: end - done] for part in found)
        own = trips.take(slice(done, end))
        parts.append(_least_moves(rules, own, may, arrive, minimum, max_minutes))
        done = end
    nothing = Timing(*np.zeros((2, 0), bool), *np.zeros((3, 0), int))
    return Timing._make(np.concatenate(column) for column in zip(nothing, *parts, strict=True))


def _least_moves(
    rules: Rules,
    trips: Reported,
    may: Bool[np.ndarray, "trips steps"],
    arrive: Int[np.ndarray, "trips steps"],
    minimum: Int[np.ndarray, "trips"],
    max_minutes: float,
) -> Timing:
    """Dynamic programming over the trips of all the diaries at once."""
    steps, row, is_last = rules.clock.steps, np.arange(len(may)), trips.is_last
    move = np.abs(rules.clock.elapsed - trips.minute[:, None])
    allowed = may & (move <= np.maximum(move.min(axis=1, keepdims=True), max_minutes))
    ready = np.minimum(arrive + minimum[:, None], steps)
    first = np.maximum.accumulate(np.where(trips.is_first, row, 0))
    by_position = [np.flatnonzero(row - first == nth) for nth in range((row - first).max() + 1)]

    # The cost of the rest of the diary if a trip leaves at a step, and if it leaves then or later.
    cost, least = np.where(allowed, move**2, np.inf), np.full((len(may) + 1, steps + 1), np.inf)
    for own in reversed(by_position):
        cost[own] += np.where(is_last[own, None], 0, least[own[:, None] + 1, ready[own]])
        least[own, :steps] = np.minimum.accumulate(cost[own, ::-1], axis=1)[:, ::-1]

    depart = np.zeros(len(may), int)
    for nth, own in enumerate(by_position):
        earliest = ready[own - 1, depart[own - 1]] if nth else 0 * own
        depart[own] = np.where(np.arange(steps) >= earliest[:, None], cost[own], np.inf).argmin(1)
    fits = np.isfinite(least[first, 0])
    depart = np.where(fits, depart, move.argmin(axis=1))
    return Timing(fits, allowed.any(axis=1), depart, arrive[row, depart], ready[row, depart])


def visits_of_days(
    rules: Rules,
    persons: Persons,
    person_of_diary: Int[np.ndarray, "diaries"],
    used: Bool[np.ndarray, "diaries"],
    trips: Reported,
    timing: Timing,
) -> Visits:
    """Those of the `used` diaries, in no order. A diary without trips is a day at home."""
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
