"""Which part of an agenda cannot be met, and why: a Boolean sweep forward in time.

Staying is always allowed, so it is enough to know the first step at which a person can be ready to
leave each zone with each vehicle class.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from ddcm_jax.day.clock import format_time
from ddcm_jax.day.exact.leave import for_each_period, trip_matrix
from ddcm_jax.day.types import Persons, Region, Rules

NEVER = 30_000


class Reach(NamedTuple):
    """For each agenda item, and then for home: the first step at which one can be there."""

    arrival: Int[Array, "items+1 persons"]
    arrival_in_window: Int[Array, "items+1 persons"]


class _Progress(NamedTuple):
    ready: Int[Array, "classes zones persons"]
    arrival: Int[Array, "persons"]
    in_window: Int[Array, "classes persons"]


@jax.jit
def earliest_arrivals(rules: Rules, persons: Persons) -> Reach:
    steps, agenda, column = rules.clock.steps, persons.agenda, jnp.arange(len(persons.home))
    zone = jnp.arange(rules.zones)[:, None]
    home_modes = (zone == persons.home) & persons.owns.T[:, None]
    lags = max(rules.longest_trip)
    free_end = jnp.arange(steps)[:, None] + jnp.asarray(rules.min_steps)[:, None, None]
    free_end = jnp.where(rules.offered, free_end, NEVER)[1:].min(axis=0, initial=NEVER)
    free_end = jnp.pad(free_end, ((0, lags + 1), (0, 0)), constant_values=NEVER).astype(jnp.int32)

    def layer(item: Array, carry: tuple[Array, Reach]) -> tuple[Array, Reach]:
        ready, reach = carry
        final = item >= agenda.length
        target = jnp.where(final, persons.home, agenda.zone[column, item])
        opens = jnp.where(final, 0, agenda.first_start[column, item])
        closes = jnp.where(final, steps - 1, agenda.last_start[column, item])

        def through_period(period: Array, first: Array, last: Array, at: _Progress) -> _Progress:
            matrices = []
            for vehicle_class, longest in enumerate(rules.longest_trip):
                travel = [rules.travel_steps[period, m].T for m in rules.modes_of(vehicle_class)]
                matrix = trip_matrix([np.float32(1)] * len(travel), travel, longest, rules.zones)
                matrices.append(matrix.reshape(rules.zones, longest, rules.zones))

            def depart(step: Array, at: _Progress) -> _Progress:
                here = (at.ready <= step).astype(jnp.float32)
                lands: Bool[Array, "classes zones lags persons"] = jnp.stack(
                    [
                        jnp.pad(matrix @ origins > 0, ((0, 0), (0, lags - matrix.shape[1]), (0, 0)))
                        for matrix, origins in zip(matrices, here, strict=True)
                    ]
                )
                arrival = step + 1 + jnp.arange(lags, dtype=jnp.int32)
                ready = jnp.where(lands, free_end[arrival].T[:, :, None], NEVER).min(axis=2)

                def times_at(zones: Array) -> Int[Array, "classes lags persons"]:
                    landed = jnp.moveaxis(lands[:, zones, :, column], 0, -1)
                    return jnp.where(landed, arrival[:, None], NEVER)

                from_home = jnp.where(
                    home_modes, times_at(persons.home).min(axis=(0, 1)) + 1, NEVER
                )
                there = times_at(target)
                in_window = jnp.where((there >= opens) & (there <= closes), there, NEVER)
                found = _Progress(
                    jnp.minimum(ready, from_home), there.min(axis=(0, 1)), in_window.min(axis=1)
                )
                return jax.tree.map(jnp.minimum, at, found)

            return lax.fori_loop(first, last + 1, depart, at)

        never = jnp.full_like(ready[:, 0], NEVER)
        start, last = _Progress(ready, never[0], never), jnp.int32(steps - 1)
        at = for_each_period(rules.period, ready.min(), last, through_period, start, backward=False)
        done = jnp.minimum(at.in_window + agenda.min_steps[column, item], NEVER)
        reach = Reach(
            reach.arrival.at[item].set(at.arrival),
            reach.arrival_in_window.at[item].set(at.in_window.min(axis=0)),
        )
        return jnp.where((zone == target) & ~final, done[:, None], NEVER), reach

    never = jnp.full((agenda.zone.shape[1] + 1, len(column)), NEVER, jnp.int32)
    start = (jnp.where(home_modes, 0, NEVER).astype(jnp.int32), Reach(never, never))
    return lax.fori_loop(0, agenda.length.max() + 1, layer, start)[1]


def explain(region: Region, person: int, arrival: np.ndarray, in_window: np.ndarray) -> str:
    """Why a person has no feasible day, from their columns of `Reach`; empty if they have one."""
    clock, agenda = region.clock, jax.tree.map(lambda part: part[person], region.persons.agenda)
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
