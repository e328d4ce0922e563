"""Observed days, and the rule that lays their trips on the steps of the rules.

Each departure moves to the beginning of a step, which is a second in continuous time. Of all the
ways to do so that make a day which the model allows, the rule takes the one with the least sum of
squared moves.

A diary that breaks a rule still has *runs* of allowed decisions. A run begins with the day or at an
arrival, and ends with the day or at an arrival. Each is laid on the steps as a diary of its own.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray, take_rows
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import HOME, Rules, Trip


class Reported(NamedTuple):
    """Trips in order of diary and time, as positions on the region's axes."""

    diary: Int[AnyArray, "trips"]
    person: Int[AnyArray, "trips"]
    minute: Float[AnyArray, "trips"]  # of the departure, from the day's start
    origin: Int[AnyArray, "trips"]
    destination: Int[AnyArray, "trips"]
    mode: Int[AnyArray, "trips"]
    purpose: Int[AnyArray, "trips"]
    items_before: Int[AnyArray, "trips"]  # that were started or left out
    # Whether only its arrival counts, as the first state of a run. `minute` is then that arrival's.
    opens: Bool[AnyArray, "trips"]

    @property
    def is_first(self) -> Bool[np.ndarray, "trips"]:
        return np.diff(self.diary, prepend=-1) != 0

    @property
    def is_last(self) -> Bool[np.ndarray, "trips"]:
        return np.diff(self.diary, append=-1) != 0


class Visits(NamedTuple):
    """An activity and the trip to it, in the steps of the rules. A day's first is at home."""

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
    trips: Int[AnyArray, "visits"]  # 0 for a run's first visit, and else 1
    edge: Int[AnyArray, "visits"]  # −1 if a run begins at this arrival, 1 if one ends at it, else 0
    order: Int[AnyArray, "visits"]  # the row of its trip, and −1 for a morning

    @property
    def is_morning(self) -> Bool[AnyArray, "visits"]:
        return (self.trips == 0) & (self.edge == 0)


class Diaries(NamedTuple):
    """Runs that the model allows, in order of person."""

    visits: Visits
    first_visit: Int[np.ndarray, "persons+1"]
    days: Int[np.ndarray, "persons"]  # that have a run
    mornings: Int[np.ndarray, "persons"]  # the runs that begin with their day

    @classmethod
    def of(cls, visits: Visits) -> tuple[Diaries, Int[np.ndarray, "persons"]]:
        """Renumber the persons who have visits from 0, and return their old rows too."""
        rows, person = np.unique(visits.person, return_inverse=True)
        order = np.lexsort((visits.order, visits.diary, person))
        visits = Visits._make(p[order].astype(np.int32) for p in visits._replace(person=person))
        first_visit = np.searchsorted(visits.person, np.arange(len(rows) + 1))
        days = np.bincount(visits.person[np.diff(visits.diary, prepend=-1) != 0])
        mornings = np.bincount(visits.person[visits.is_morning], minlength=len(rows))
        return cls(visits, first_visit, days, mornings), rows

    def arrivals(self) -> Diaries | None:
        """Only the arrivals of the diaries that have a run which is no whole day, if any has."""
        visits = self.visits
        wanted = np.isin(visits.diary, visits.diary[visits.edge != 0]) & ~visits.is_morning
        first_visit = np.searchsorted(visits.person[wanted], np.arange(len(self.first_visit)))
        own = self._replace(visits=take_rows(visits, wanted), first_visit=first_visit)
        return own if wanted.any() else None


class TripTimes(NamedTuple):
    """The steps of reported trips. Where a diary does not fit, they are the nearest ones."""

    squared_moves: Float[np.ndarray, "trips"]  # over its diary, and infinite if that does not fit
    possible: Bool[np.ndarray, "trips"]  # on its own, at some step within the limit
    depart: Int[np.ndarray, "trips"]
    arrive: Int[np.ndarray, "trips"]  # −1 if the skims have no such trip then
    ready: Int[np.ndarray, "trips"]


class DepartureOptions(NamedTuple):
    """What the rules say about each reported trip on its own, for some steps of departure."""

    depart: Int[AnyArray, "trips options"]  # consecutive steps
    allowed: Bool[AnyArray, "trips options"]
    arrive: Int[AnyArray, "trips options"]
    minimum: Int[AnyArray, "trips"]  # of the stay that follows
    may_end: Bool[AnyArray, "trips extra"]  # that stay, by its steps past the minimum
    may_end_morning: Bool[AnyArray, "trips options"]  # if this is the day's first trip


@partial(jax.jit, static_argnums=0)
def departure_options(
    count: int, rules: Rules, persons: Persons, trips: Reported
) -> DepartureOptions:
    """Look up `count` steps around each trip's report. `persons` has a row for each trip."""

    def of_trip(person: Persons, own: Reported) -> DepartureOptions:
        nearest = jnp.rint(own.minute / rules.clock.step_minutes).astype(jnp.int32)
        step = jnp.clip(nearest - count // 2, 0, rules.clock.steps - count) + jnp.arange(count)
        trip = rules.trip(step, own.mode, own.origin, own.destination)
        trip = Trip(trip.entry, jnp.where(own.opens, step, trip.arrival), trip.exists | own.opens)
        item = person.agenda.item(own.items_before)
        starts = rules.startable(
            person.home, item, jnp.array(False), own.destination + 0 * step, trip.arrival
        )
        minimum = rules.minimum(own.purpose, item.min_steps)
        may_end = rules.may_end(own.purpose, minimum + np.arange(rules.end_span + 1), minimum)
        morning = rules.may_end(HOME, step + rules.min_steps[HOME]) | own.opens
        allowed = starts[:, own.purpose] & trip.exists
        arrive = jnp.where(trip.exists, trip.arrival, -1)
        return DepartureOptions(step, allowed, arrive, minimum, may_end, morning)

    return jax.vmap(of_trip)(persons, trips)


def least_moves(
    clock: Clock, trips: Reported, options: DepartureOptions, max_minutes: float
) -> TripTimes:
    """Choose among the options for whole diaries, by dynamic programming over all trips at once.

    No departure moves by more than `max_minutes`, unless to its nearest step.
    """
    count, span = options.depart.shape[1], options.may_end.shape[1] - 1
    row = np.arange(len(trips.diary))
    move = np.abs(options.depart * clock.step_minutes - trips.minute[:, None])
    near = options.allowed & (move <= np.maximum(move.min(axis=1, keepdims=True), max_minutes))
    allowed = near & (options.may_end_morning | ~trips.is_first[:, None])
    ready = np.minimum(options.arrive + options.minimum[:, None], clock.steps)
    next_option = ready - np.roll(options.depart[:, :1], -1, axis=0)  # the first that may follow
    first = np.maximum.accumulate(np.where(trips.is_first, row, 0))
    by_position = [np.flatnonzero(row - first == nth) for nth in range((row - first).max() + 1)]

    # The cost of the rest of the diary if a trip leaves at a step, and if it leaves then or later.
    cost = np.pad(np.where(allowed, move**2, np.inf), (0, 1), constant_values=np.inf)
    least, is_last = np.full_like(cost, np.inf), trips.is_last
    for own in reversed(by_position):
        rest = np.full((len(own), count), np.inf)
        for extra, table in enumerate([*[cost] * span, least]):
            option = next_option[own] + extra
            onward = table[own[:, None] + 1, option.clip(0 if extra == span else -1, count)]
            np.minimum(rest, onward, out=rest, where=options.may_end[own, extra, None])
        cost[own, :count] += np.where(is_last[own, None], 0, rest)
        least[own] = np.minimum.accumulate(cost[own, ::-1], axis=1)[:, ::-1]

    chosen = cost[:-1, :count].argmin(axis=1)
    for own in by_position[1:]:
        past = np.arange(count) - next_option[own - 1, chosen[own - 1], None]
        may_leave = (past >= 0) & options.may_end[own[:, None] - 1, past.clip(0, span)]
        chosen[own] = np.where(may_leave, cost[own, :count], np.inf).argmin(axis=1)
    squares = least[first, 0]
    at = (row, np.where(np.isfinite(squares), chosen, move.argmin(axis=1)))
    return TripTimes(squares, near.any(axis=1), options.depart[at], options.arrive[at], ready[at])


def visits_of_runs(
    rules: Rules,
    persons: Persons,
    person_of_run: Int[np.ndarray, "runs"],
    trips: Reported,
    timing: TripTimes,
    closes: Bool[np.ndarray, "trips"],
) -> Visits:
    """The visits of some runs, in no order. A run without trips is a day at home.

    `trips.diary` numbers the runs, and `closes` marks the arrivals at which one ends.
    """
    steps, run = rules.clock.steps, np.arange(len(person_of_run))
    leaves_home, has_morning = np.full(len(run), steps), ~np.isin(run, trips.diary[trips.opens])
    leaves_home[trips.diary[trips.is_first]] = timing.depart[trips.is_first]
    mornings = Visits._make(0 * run for _ in Visits._fields)._replace(
        person=person_of_run,
        diary=run,
        zone=persons.home[person_of_run],
        end=leaves_home,
        order=0 * run - 1,
    )
    later = Visits(
        *(trips.person, trips.diary, timing.depart, trips.origin, trips.mode, trips.destination),
        trips.purpose,
        trips.items_before + (trips.purpose == rules.agenda_purpose),
        timing.arrive,
        timing.ready,
        np.select([closes, trips.is_last], [timing.arrive, steps], np.roll(timing.depart, -1)),
        1 - trips.opens,
        1 * closes - trips.opens,
        np.arange(len(closes)),
    )
    return jax.tree.map(lambda a, b: np.append(a[has_morning], b), mornings, later)
