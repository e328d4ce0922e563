"""How much time an agenda leaves to spare, found from direct trips on the host.

A day has a *gap* before each agenda item, and one before the last arrival at home. Its slack is
the time from the earliest to the latest departure from the place before it. Gaps with little slack
are *tight*, and the continuous solver treats them more finely.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Rules, Spans

NEVER = 10**6  # steps
TIGHT_STEPS = 8  # of the solver: a gap with no more slack than this is tight
NODES = 32  # at which a tight gap's departures and arrivals are evaluated
PERSONS_AT_A_TIME = 2**14


class Gaps(NamedTuple):
    """The first and last second that matter on each side of each gap."""

    depart: Int[AnyArray, "persons items+1 2"]  # both 0 unless the gap is tight
    arrive: Int[AnyArray, "persons items+1 2"]

    @property
    def tight(self) -> Bool[AnyArray, "persons items+1"]:
        return self.depart[..., 1] > self.depart[..., 0]


class Slack(NamedTuple):
    """What is known of a population before it is solved."""

    feasible: Bool[np.ndarray, "persons"]  # by direct trips. The others need a search.
    gaps: Gaps  # a first row without tight gaps, and then one for each person who has any
    row: Int[np.ndarray, "persons"]  # in `gaps`


class _Leg(NamedTuple):
    """One gap of the persons who have it."""

    who: Int[np.ndarray, "some"]
    origin: Int[np.ndarray, "some"]
    destination: Int[np.ndarray, "some"]
    first: Int[np.ndarray, "some"]  # of the window for arriving
    last: Int[np.ndarray, "some"]
    stay: Int[np.ndarray, "some"]


def _legs(rules: Rules, persons: Persons) -> list[_Leg]:
    agenda, legs = persons.agenda, []
    zone, items = persons.home.copy(), agenda.zone.shape[1]
    for nth in range(agenda.length.max() + 1):
        who = np.flatnonzero(agenda.length >= max(nth, 1))
        item = agenda.item(who, min(nth, items - 1))
        listed, (first, last) = nth < agenda.length[who], rules.window(item)
        destination = np.where(listed, item.zone, persons.home[who])
        window = (first * listed, np.where(listed, last, rules.clock.steps - 1))
        legs.append(_Leg(who, zone[who], destination, *window, item.min_steps * listed))
        zone[who] = destination
    return legs


def _direct_trips(
    rules: Rules,
    periods: Spans,
    leg: _Leg,
    usable: Bool[np.ndarray, "modes some"],
    modes: list[int],
) -> Int[np.ndarray, "spans modes some"]:
    """The steps that a leg takes, or `NEVER`."""
    pair = leg.origin.astype(np.intp) * rules.zones + leg.destination
    rows = [[rules.travel_steps[p, mode].take(pair) for mode in modes] for p in periods.row]
    steps = np.array(rows, np.int32)
    return np.where((steps >= rules.clock.shortest_trip) & usable, steps, NEVER)


def _bounds(
    rules: Rules,
    persons: Persons,
    legs: list[_Leg],
    modes: list[int],
    detour: Callable[[_Leg], AnyArray],
    margin: int,
) -> Gaps:
    """The earliest and latest times of each gap by these modes, if trips were `margin` longer."""
    periods, owned = Spans.of_periods(rules), persons.owns.T[np.array(rules.mode_class)[modes]]
    begin, end = periods.first[:, None, None], periods.last[:, None, None]
    depart, arrive = np.zeros((2, len(persons.home), persons.agenda.zone.shape[1] + 1, 2), np.int32)
    ready, due = np.zeros_like(persons.home, np.int32), np.full(len(persons.home), NEVER, np.int32)
    trips = [_direct_trips(rules, periods, leg, owned[:, leg.who], modes) + margin for leg in legs]
    detours = [*map(detour, legs)]
    for nth, (leg, travel, other) in enumerate(zip(legs, trips, detours, strict=True)):
        now = ready[leg.who]
        leave = np.maximum(np.maximum(now, begin), leg.first - travel)
        arrival = np.where(leave <= end, leave + travel, NEVER).min(axis=(0, 1))
        arrival = np.minimum(arrival, np.maximum(now + other, leg.first)).clip(max=NEVER)
        depart[leg.who, nth, 0], arrive[leg.who, nth, 0] = now, arrival
        ready[leg.who] = arrival + leg.stay
    for nth, (leg, travel, other) in [*enumerate(zip(legs, trips, detours, strict=True))][::-1]:
        arrival = np.minimum(due[leg.who] - leg.stay, leg.last)
        leave = np.minimum(arrival - travel, end)
        leave = np.where(leave >= begin, leave, -NEVER).max(axis=(0, 1))
        due[leg.who] = np.maximum(leave, arrival - other)
        depart[leg.who, nth, 1], arrive[leg.who, nth, 1] = due[leg.who], arrival
    return Gaps(depart, arrive)


def _detour_bound(rules: Rules, persons: Persons) -> Callable[[_Leg], Int[np.ndarray, "some"]]:
    """A function that gives the least time in which a leg could be made with stops on the way."""
    owners, kind = np.unique(persons.owns, axis=0, return_inverse=True)
    fastest = np.where(rules.exists, rules.travel_steps, NEVER).min(axis=0)
    stop = min(rules.min_steps)
    graphs = [
        fastest[owns[[*rules.mode_class]]].min(axis=0, initial=NEVER) + stop for owns in owners
    ]

    def bound(leg: _Leg) -> Int[np.ndarray, "some"]:
        least = np.zeros(len(leg.who), np.int32)
        for number, graph in enumerate(graphs):
            own = np.flatnonzero(kind[leg.who] == number)
            origins, row = np.unique(leg.origin[own], return_inverse=True)
            to_stop = scipy.sparse.csgraph.dijkstra(graph, indices=origins)
            to_stop[np.arange(len(origins)), origins] = 0
            # The way to the last stop holds at least one trip, even if that stop is at the origin.
            to_stop = np.maximum(to_stop, graph[origins].min(axis=1, keepdims=True))
            least[own] = (to_stop[row] + graph.T[leg.destination[own]]).min(axis=1) - stop
        return least

    return bound


def find_slack(rules: Rules, persons: Persons, clock: Clock) -> Slack:
    """Find who is surely feasible and, for a solver with a continuous `clock`, the tight gaps."""
    count, step_seconds = len(persons.home), round(60 * clock.step_minutes)
    is_flexible = persons.agenda.is_flexible  # which leaves no fixed gaps to refine
    persons = persons.replace(columns={}, agenda=persons.agenda.required())
    spare = np.full((count, persons.agenda.zone.shape[1] + 1), -NEVER, np.int32)
    exists = np.arange(spare.shape[1]) <= persons.agenda.length[:, None]
    exists &= persons.agenda.length[:, None] > 0
    feasible = persons.agenda.length == 0
    for first in range(0, count, PERSONS_AT_A_TIME):
        rows = slice(first, first + PERSONS_AT_A_TIME)
        some = persons.take(rows)
        legs = _legs(rules, some)
        for modes in filter(None, map(rules.modes_of, range(rules.classes))):
            depart, arrive = _bounds(rules, some, legs, modes, lambda leg: NEVER, 0)
            # In continuous time, days without any slack have no probability.
            fits = np.diff(arrive)[..., 0] >= clock.continuous
            feasible[rows] |= fits.all(axis=1, where=exists[rows])
            np.maximum(spare[rows], np.diff(depart)[..., 0], out=spare[rows])

    if rules.sites is not None:  # an edit may have left an activity without any site
        feasible &= ~(persons.agenda.any_zone & ~rules.sites.any(1)[persons.agenda.activity]).any(1)
    tight = (
        exists & (spare <= TIGHT_STEPS * step_seconds) & ~is_flexible[:, None] & clock.continuous
    )
    who = np.flatnonzero(tight.any(axis=1))
    gaps = Gaps(*np.zeros((2, 0, spare.shape[1], 2), np.int32))
    if len(who):
        some, modes = persons.take(who), [*range(len(rules.mode_class))]
        # These bounds must hold for every day, and for trips before they were rounded to seconds.
        gaps = _bounds(rules, some, _legs(rules, some), modes, _detour_bound(rules, some), -1)
        is_finer = np.diff(gaps.depart)[..., 0] <= NODES * step_seconds / 2
        gaps.depart[~(tight[who] & is_finer)] = 0
    row = np.zeros(count, np.int32)
    row[who] = 1 + np.arange(len(who))
    return Slack(feasible, Gaps._make(np.pad(part, ((1, 0), (0, 0), (0, 0))) for part in gaps), row)
