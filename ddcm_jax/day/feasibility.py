"""Which part of an agenda cannot be met, and why.

A Boolean sweep runs forward in time through each layer of the day, and marks where a person can be.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray, take_rows, with_rows
from ddcm_jax.day.clock import format_time
from ddcm_jax.day.exact.leave import for_each_period, trip_matrix
from ddcm_jax.day.persons import Item, Persons
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.types import Region

NEVER = 30_000


class EarliestArrivals(NamedTuple):
    """For each agenda item, and then for home: the first step at which one can be there."""

    at_all: Int[AnyArray, "items+1 *persons"]
    in_window: Int[AnyArray, "items+1 *persons"]


class _Possible(NamedTuple):
    """What can happen from the present step on. The first axis counts steps from now."""

    arrive: Bool[Array, "lags classes zones persons"]
    arrive_home: Bool[Array, "lags persons"]
    leave: Bool[Array, "lengths classes zones persons"]  # the last row holds for all later steps
    leave_home: Bool[Array, "lengths persons"]


type _Carry = tuple[_Possible, Bool[Array, "steps+lags classes persons"]]


def _trip_exists(rules: Rules, period: Array) -> list[Float[Array, "lags destinations origins"]]:
    """For each class, a matrix that is positive where some mode makes the trip in so many steps."""
    zones, matrices = rules.zones, []
    for vehicle_class, longest in enumerate(rules.longest_trip):
        travel = [rules.travel_steps[period, mode] for mode in rules.modes_of(vehicle_class)]
        matrix = trip_matrix([np.float32(1)] * len(travel), travel, longest, zones)
        matrices.append(jnp.moveaxis(matrix.reshape(zones, -1, zones), 0, -1))
    return matrices


def _sweep_layer(
    rules: Rules,
    persons: Persons,
    leave_morning: Bool[Array, "steps"],
    leave_item: Bool[Array, "steps classes persons"],
    item_zone: Int[Array, "persons"],
    next_item: Item,
) -> Bool[Array, "steps+lags classes persons"]:
    """The steps of arrival in the next item's zone, or else at home, by class."""
    steps, lags, column = rules.clock.steps, max(rules.longest_trip), np.arange(len(persons.home))
    zone, length = (
        np.arange(rules.zones)[:, None],
        np.arange(max(rules.min_steps) + rules.end_span + 1),
    )
    may_end = rules.may_end(np.arange(rules.agenda_purpose)[:, None], length)
    free_ends = (rules.offered[1:, :, None] & may_end[1:, None, :, None]).any(axis=0)
    from_home = (zone == persons.home) & persons.owns.T[:, None]

    def through_period(period: Array, first: Array, last: Array, carry: _Carry) -> _Carry:
        matrices = _trip_exists(rules, period)
        homeward = [matrix[:, persons.home] for matrix in matrices]

        def arrivals(pattern: str, by_class: list[Array], origins: Array) -> Array:
            parts = map(partial(jnp.einsum, pattern), by_class, origins * 1.0, strict=True)
            padded = (jnp.zeros((lags, *p.shape[1:])).at[: len(p)].set(p) for p in parts)
            return jnp.stack(list(padded), axis=1) > 0

        def one_step(step: Array, carry: _Carry) -> _Carry:
            now, found = carry
            leave = now.leave | (now.arrive[0] & free_ends[step][:, None, :, None])
            leave_home = now.leave_home | (now.arrive_home[0] & may_end[HOME, :, None])
            away = leave[0] | ((zone == item_zone) & leave_item[step][:, None])
            away = rules.after_transfers(jnp.logical_or, away, forward=True)
            anywhere = away | (from_home & (leave_home[0] | leave_morning[step]))
            arrive = arrivals("ldo,op->ldp", matrices, anywhere)
            arrive_home = arrivals("lpo,op->lp", homeward, away)
            there = jnp.where(next_item.exists, arrive[:, :, next_item.zone, column], arrive_home)
            later = _Possible(
                arrive.at[:-1].max(now.arrive[1:]),
                arrive_home.any(axis=1).at[:-1].max(now.arrive_home[1:]),
                *(jnp.concatenate([rows[1:], rows[-1:]]) for rows in (leave, leave_home)),
            )
            return later, found.at[step + 1 + np.arange(lags)].max(there)

        return lax.fori_loop(first, last + 1, one_step, carry)

    shapes = [
        (rows, *rest) for rows in (lags, len(length)) for rest in (from_home.shape, column.shape)
    ]
    nothing = _Possible._make(jnp.zeros(shape, bool) for shape in shapes)
    start = (nothing, jnp.zeros((steps + lags, *leave_item.shape[1:]), bool))
    first = jnp.argmax(leave_morning | leave_item.any(axis=(1, 2))).astype(jnp.int32)
    last = jnp.int32(steps - 1)
    return for_each_period(rules.period, first, last, through_period, start, backward=False)[1]


@jax.jit
def earliest_arrivals(rules: Rules, persons: Persons) -> EarliestArrivals:
    """Sweep every layer, for a few persons side by side."""
    steps, agenda, column = rules.clock.steps, persons.agenda, np.arange(len(persons.home))
    step = np.arange(steps + max(rules.longest_trip))[:, None, None]
    morning = rules.may_end(HOME, np.arange(steps) + rules.min_steps[HOME])

    def layer(nth: Array, carry: tuple[Array, EarliestArrivals]) -> tuple[Array, EarliestArrivals]:
        (leave_item, found), item = carry, agenda.item(column, nth)
        previous = agenda.zone[column, nth - 1]
        arrive = _sweep_layer(rules, persons, morning & (nth == 0), leave_item, previous, item)
        start = arrive & jnp.where(item.exists, rules.may_start_item(item, step), step < steps)
        may_end = rules.may_end(rules.agenda_purpose, step[:steps] - step[:, 0], item.min_steps)
        leave_item = jnp.einsum("esp,scp->ecp", may_end * 1.0, (start & item.exists) * 1.0) > 0
        firsts = (jnp.where(own, step, NEVER).min(axis=(0, 1)) for own in (arrive, start))
        return leave_item, with_rows(found, nth, EarliestArrivals(*firsts))

    never = jnp.full((agenda.zone.shape[1] + 1, len(column)), NEVER, jnp.int32)
    start = (jnp.zeros((steps, rules.classes, len(column)), bool), EarliestArrivals(never, never))
    return lax.fori_loop(0, agenda.length.max() + 1, layer, start)[1]


def explain(region: Region, person: int, arrivals: EarliestArrivals) -> str:
    """Why a person has no feasible day, given their `arrivals`. It is empty if they have one."""
    (arrival, in_window), clock = arrivals, region.clock
    agenda = take_rows(region.persons.agenda, person)
    day_end = format_time(clock.day_start + 24 * 60)
    origin, no_way = "home", "no trips that are open to this person lead there from"
    for item in range(agenda.length):
        first, last = clock.label(agenda.first_start[item]), clock.label(agenda.last_start[item])
        name = (
            f"agenda item {item + 1} ({region.activities[agenda.activity[item]]} in zone "
            f"{region.zones[agenda.zone[item]]}, to start between {first} and {last})"
        )
        if arrival[item] == NEVER:
            return f"{name} cannot be reached: {no_way} {origin}"
        if in_window[item] == NEVER:
            cause = f"the earliest arrival is at {clock.label(arrival[item])}, from {origin}"
            if arrival[item] < agenda.first_start[item]:
                cause = "no trip that is open to this person arrives in that window"
            return f"{name} cannot be reached in time: {cause}"
        end = in_window[item] + agenda.min_steps[item]
        if end >= clock.steps - 1:
            return (
                f"{name} ends at {clock.label(end)} at the earliest, "
                f"too late to be home before the day ends at {day_end}"
            )
        origin = f"agenda item {item + 1}, which ends at {clock.label(end)} or later"
    if agenda.length == 0 or in_window[agenda.length] < NEVER:
        return ""
    if arrival[agenda.length] == NEVER:
        return f"home cannot be reached: {no_way} {origin}"
    return (
        f"home cannot be reached before the day ends at {day_end}: the earliest arrival is at "
        f"{clock.label(arrival[agenda.length])}, from {origin}"
    )
