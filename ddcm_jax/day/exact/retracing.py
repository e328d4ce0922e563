"""Draw the part of a day before its first agenda item, backward through the forward weights.

These mirror `choices`: given an arrival, draw the trip that led to it, and then the stay before.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import gather, take_rows
from ddcm_jax.core.sampling import draw_index, draw_pair
from ddcm_jax.day.exact.arithmetic import Log
from ddcm_jax.day.exact.choices import STUCK, around, real_end_of
from ddcm_jax.day.exact.links import locate
from ddcm_jax.day.exact.meeting import morning_utility
from ddcm_jax.day.exact.policy import Policy, fetch
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import duration_term


class Arrival(NamedTuple):
    person: Int[Array, ""]
    step: Int[Array, ""]  # of the solver
    time: Int[Array, ""]  # in seconds
    zone: Int[Array, ""]
    classes: Bool[Array, "classes"]  # by which it may have been
    at_home: Bool[Array, ""]
    later_trips: Int[Array, ""]  # that have been drawn


class Departure(NamedTuple):
    step: Int[Array, ""]
    time: Int[Array, ""]
    zone: Int[Array, ""]
    mode: Int[Array, ""]
    period: Int[Array, ""]
    from_home: Bool[Array, ""]
    possible: Bool[Array, ""]


def _rows(policy: Policy, person: Array, step: Array) -> tuple[Array, Array, Array]:
    assert policy.chunk.plan.forward_slot is not None
    return locate(policy.chunk.plan, policy.chunk.plan.forward_slot[person], step)


def first_item(policy: Policy, person: Int[Array, ""], uniforms: Float[Array, "3"]) -> Arrival:
    """Draw when, and by which class, a person arrives for their first agenda item."""
    chunk, tables = policy.chunk, policy.chunk.tables
    assert policy.solution.meetings is not None
    chance = policy.solution.meetings[jnp.divmod(chunk.plan.slot[person, 0], chunk.plan.lanes)]
    step = draw_index(chance.sum(axis=1), uniforms[0])
    classes = np.arange(tables.rules.classes) == draw_index(chance[step], uniforms[1])
    item = chunk.persons.agenda.item(person, 0)
    time = (around(step, uniforms[2]) * tables.fineness).astype(jnp.int32)
    first, last = tables.rules.window(item)
    time = jnp.clip(2 * jnp.clip(time, first, last) - time, first, last)  # reflected at the window
    return Arrival(person, step, time, item.zone, classes, jnp.array(False), jnp.int32(0))


def trip_before(policy: Policy, at: Arrival, uniforms: Float[Array, "2"]) -> Departure:
    _, chunk, _, weights, solution, _ = policy
    tables, rules, person = chunk.tables, chunk.tables.rules, chunk.persons.take(at.person)
    periods, mode_class = tables.recent_periods[at.step], np.array(rules.mode_class)[:, None]
    # Home is one more origin, after the zones.
    origin = jnp.append(jnp.arange(rules.zones), person.home)
    is_home = np.arange(rules.zones + 1) == rules.zones

    def into_zone(table: Array) -> Float[Array, "recent modes origins"]:
        own = table[periods, :, :, at.zone]
        return jnp.concatenate([own, own[:, :, person.home, None]], axis=2)

    trip = jnp.where(at.classes[mode_class], into_zone(weights.trip.weight), 0)
    trip = jnp.where(is_home & (at.at_home | ~person.owns[mode_class]), 0, trip)
    legs = tables.split(0, into_zone(rules.travel_steps), into_zone(weights.trip.minutes), 1)
    lag = jnp.stack([leg.lag for leg in legs]).astype(jnp.int32).clip(min=1) - 1

    # All that depends only on the step of departure and the period, for each lag.
    back = np.arange(tables.longest_lag)
    step = at.step - back
    row, lane, covered = _rows(policy, at.person, step)
    share = (tables.period_share[step] * (tables.period[step] == periods[:, None, None])).sum(
        axis=2
    )
    by_lag = jnp.where(covered, share * weights.depart[step] * weights.travel[step, back], 0)
    leave = fetch(
        chunk, solution.values.leave, gather(row, lag), jnp.asarray(mode_class), origin, lane
    )
    leave = jnp.where(is_home, solution.values.leave_home[row, lane][lag[..., -1:]], leave)
    shares = jnp.stack([jnp.asarray(leg.share) for leg in legs])
    chance = leave * gather(by_lag, np.arange(len(periods))[:, None, None], lag) * shares * trip

    sums = chance.sum(axis=-1)
    leg, recent, mode = jnp.unravel_index(draw_index(sums.ravel(), uniforms[0]), sums.shape)
    chosen = draw_index(chance[leg, recent, mode], uniforms[1])
    time = at.time - rules.travel_steps[periods[recent], mode, origin[chosen], at.zone]
    left = at.step - lag[leg, recent, mode, chosen]
    return Departure(
        left, time, origin[chosen], mode, periods[recent], chosen == rules.zones, sums.sum() > 0
    )


def stay_before(
    policy: Policy, later: Arrival, left: Departure, uniforms: Float[Array, "4"]
) -> tuple[Int[Array, ""], Arrival, Bool[Array, ""]]:
    """Draw the purpose that a trip left and the arrival there, and say if that was the morning."""
    arithmetic, chunk, utilities, weights, solution, earned = policy
    tables, rules, clock = chunk.tables, chunk.tables.rules, chunk.tables.clock
    step, purposes = jnp.arange(clock.steps), np.arange(rules.agenda_purpose)[:, None]
    classes = jnp.asarray(rules.modes_after)[:, left.mode] | left.from_home
    row, lane, covered = _rows(policy, later.person, jnp.minimum(step, left.step + 1))
    away = fetch(
        chunk, solution.values.arrive_away, row, jnp.arange(rules.classes)[:, None], left.zone, lane
    )
    arrived = jnp.where(
        left.from_home,
        solution.values.arrive_home[row, lane],
        jnp.where(classes[:, None], away, 0).sum(axis=0),
    )
    remaining = weights.scaling.remaining_charge
    arrived = (
        arithmetic.lower(jnp.where(covered, arrived, 0))
        + remaining[0]
        - remaining[:-1]
        + weights.scaling.shift
    )

    opening = tables.opening * (
        rules.present[:, left.zone, None] & ((purposes == HOME) == left.from_home)
    )
    start = jnp.where(opening > 0, utilities.start[:, :, left.zone] + jnp.log(opening), -jnp.inf)
    own = earned[left.zone]
    begun = arrived + start + own[:, left.step, None] - own[:, :-1]
    least = np.array(rules.min_steps)[:, None] / tables.fineness
    duration, extra = utilities.duration[:, None], left.step - step - tables.minimum(purposes)
    ends = tables.end_weight(purposes, extra)
    assert ends is not None
    logits = jnp.where(
        extra >= 0,
        begun + duration * duration_term(clock, left.step - step - least) + ends,
        -jnp.inf,
    )
    morning = morning_utility(clock, take_rows(weights.home, left.zone))[left.step]
    logits = jnp.pad(logits, ((0, 0), (0, 1)), constant_values=-jnp.inf)
    purpose, drawn, logsum = draw_pair(
        logits.at[HOME, -1].set(jnp.where(left.from_home, morning, -jnp.inf)), uniforms[:2]
    )

    # The start is drawn again between the nodes, as an end is with time reversed.
    latest = left.time / tables.fineness - 0.5 - jnp.asarray(least)[purpose, 0]
    smooth = begun[purpose] + duration[purpose] * duration_term(clock, latest - step)
    last = clock.steps - 1
    node, time = real_end_of(smooth[::-1], last - latest, (last - drawn).clip(min=0), uniforms[2:])
    time = ((clock.steps - time) * tables.fineness).astype(jnp.int32)
    arrival = Arrival(
        later.person, last - node, time, left.zone, classes, left.from_home, later.later_trips + 1
    )
    return (
        jnp.where(left.possible & (logsum > Log.zero / 2), purpose, STUCK),
        arrival,
        drawn == clock.steps,
    )
