"""The values of one traveller's options under the exact policy, read from a solution.

The sampler draws from them, and the likelihood differentiates them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import gather, take_rows
from ddcm_jax.day.chunk_utility import SegmentUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log, discount_loss, regrouped, total
from ddcm_jax.day.exact.candidates import start_weights
from ddcm_jax.day.exact.links import Chunk, Solution, locate
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import duration_term, sums_before


class Policy(NamedTuple):
    arithmetic: Arithmetic
    chunk: Chunk
    utilities: SegmentUtilities
    weights: Weights
    solution: Solution
    earned: Float[Array, "zones purposes steps+1"]  # from the rates, between step 0 and each step

    @classmethod
    def of(
        cls,
        arithmetic: Arithmetic,
        chunk: Chunk,
        utilities: SegmentUtilities,
        weights: Weights,
        solution: Solution,
    ) -> Policy:
        by_step = chunk.tables.step_utility(jnp.moveaxis(utilities.rate, 1, 0))
        return cls(arithmetic, chunk, utilities, weights, solution, sums_before(by_step.T))


class Traveller(NamedTuple):
    """Someone who has just arrived in a zone, or is about to leave it."""

    person: Int[Array, ""]
    step: Int[Array, ""]  # of the solver
    time: Int[Array, ""]  # in the steps of the rules. The solver's step is only near it.
    zone: Int[Array, ""]
    way: Int[Array, ""]  # of the last trip, as is the next
    period: Int[Array, ""]
    from_home: Bool[Array, ""]
    item: Int[Array, ""]  # the number of items started or left out
    visit: Int[Array, ""]
    bound: Int[Array, ""]  # on arrival: 1 or `MET` to start the next item, −1 not to, else 0


class Stays(NamedTuple):
    """The options on arrival. Rows are home, the free activities and the agenda's candidates.

    Columns are the steps at which a stay may end, and the last stands for the day's end.
    """

    start: Float[Array, "rows"]  # −∞ where it is not allowed
    value: Float[Array, "rows steps+1"]  # of the stay, and of all that follows it
    # The parts of that, for a stay which begins between the nodes.
    earned: Float[Array, "rows steps+1"]
    duration: Float[Array, "rows"]
    length: Float[Array, "rows knots+1"] | None
    least: Int[Array, "rows"]  # in the steps of the rules
    leave: Float[Array, "rows steps+1"]


def fetch(chunk: Chunk, kept: Array, *index: Array) -> Array:
    """`kept[index]`, in a branch that is always taken. Fused with it, a log would not vectorise."""
    nothing = jnp.zeros(jnp.broadcast_shapes(*(part.shape for part in index)), kept.dtype)
    return lax.cond(chunk.plan.batches > 0, lambda: gather(kept, *index), lambda: nothing)


def class_of(chunk: Chunk, at: Traveller) -> Int[Array, ""]:
    return jnp.asarray(chunk.tables.behaviour.way_class)[at.way]


def _leaving(policy: Policy, at: Traveller) -> Float[Array, "rows steps+1"]:
    arithmetic, chunk, _, weights, solution, _ = policy
    rules, step = chunk.tables.rules, jnp.arange(chunk.tables.clock.steps + 1)

    def of_layer(item: Array, kept: Array, *place: Array) -> Float[Array, "steps+1"]:
        slot = chunk.plan.slot[at.person, item]
        row, lane, covered = locate(chunk.plan, slot, jnp.maximum(step, at.step - 3))
        value = arithmetic.lower(fetch(chunk, kept, row, *place, lane))
        value += solution.offset.ravel()[slot]
        return jnp.where(covered, value + weights.scaling.remaining_charge, -jnp.inf)

    items_left = chunk.persons.agenda.items_left(at.person, at.item)
    complete = (step == step[-1]) & rules.completes(HOME, items_left) & (at.bound >= 0)
    leave = jnp.where(complete, 0, of_layer(at.item, solution.values.leave_home))
    row = np.arange(rules.agenda_purpose + chunk.tables.candidates)[:, None]
    for nth in range(chunk.tables.candidates + 1):
        away = of_layer(at.item + nth, solution.values.leave, class_of(chunk, at), at.zone)
        leave = jnp.where(row >= (rules.agenda_purpose + nth - 1 if nth else HOME + 1), away, leave)
    return leave


def stays(policy: Policy, at: Traveller) -> Stays:
    arithmetic, chunk, utilities, _, _, earned = policy
    tables, rules, clock = chunk.tables, chunk.tables.rules, chunk.tables.clock
    person, step = chunk.persons.take(at.person), jnp.arange(clock.steps + 1)
    listed, shared = at.item + np.arange(tables.candidates), np.arange(rules.agenda_purpose)
    purposes = np.append(shared, [rules.agenda_purpose] * tables.candidates)
    morning, items = at.visit == 0, take_rows(chunk.items, (at.person, listed))
    activity, added = person.agenda.activity[listed], take_rows(chunk.own.added, at.person)

    start = utilities.start[:, at.step, at.zone]
    item_start = items.start[:, at.step]
    earned = earned[at.zone]
    if added.start is not None:
        start += added.start
    if added.rate is not None:
        earned += added.rate[:, None] * sums_before(
            tables.step_utility(jnp.ones(clock.steps, earned.dtype))
        )
    if (sites := utilities.sites) is not None:
        is_chosen = person.agenda.any_zone[listed]
        item_start += jnp.where(is_chosen, sites.start[activity, at.step, at.zone], 0)
        if sites.rate is not None:
            there = jnp.where(is_chosen[:, None], sites.rate[activity, :, at.zone], 0)
            items = items._replace(rate=items.rate + there)

    window = start_weights(tables, person.agenda, at.item, at.step[None], at.zone[None])[:, 0, 0]
    opening = tables.opening[:, at.step] * rules.present[:, at.zone]
    opening = opening.at[HOME].set(rules.may_go_home(person.home, at.zone, at.from_home))
    opening = jnp.append(opening, window * (at.bound >= 0))
    if (behaviour := tables.behaviour).channels > behaviour.classes:
        opening *= jnp.asarray(behaviour.serves[behaviour.way_channel])[
            at.way, jnp.append(shared, activity)
        ]
    start = jnp.where(opening > 0, jnp.append(start, item_start) + jnp.log(opening), -jnp.inf)
    start = jnp.where(morning, jnp.where(purposes == HOME, 0, -jnp.inf), start)

    leave = _leaving(policy, at)
    earned = jnp.vstack([earned, sums_before(tables.step_utility(items.rate.T).T)])
    duration = jnp.append(utilities.duration, items.duration)
    minimum = jnp.append(0 * shared, person.agenda.min_steps[listed]).astype(jnp.int32)[:, None]
    steps = jnp.where(morning, 0, tables.minimum(purposes[:, None], minimum))
    least = jnp.where(morning, 0, rules.minimum(purposes[:, None], minimum))
    # In continuous time, the day begins half a step before the first node and ends as far after.
    node = jnp.minimum(step, clock.steps - clock.continuous / 2)
    extra = node - at.step + morning * clock.continuous / 2 - least / tables.fineness
    stayed = earned - earned[:, at.step, None] + duration[:, None] * duration_term(clock, extra)
    leave_soon, stay, length = leave, (purposes[:, None], step - at.step - steps, minimum), None
    if (ends := tables.end_weight(*stay)) is not None:
        leave_soon += jnp.where((step == clock.steps) | (morning & clock.continuous), 0, ends)
    if utilities.length is not None and items.length is not None:
        length = jnp.where(morning, 0, jnp.vstack([utilities.length, items.length]))
        leave_soon += jnp.where(
            step == clock.steps, 0, tables.length_weight(length[:, None], *stay)
        )
    may_leave = step >= at.step + steps
    if isinstance(arithmetic, Log) and not clock.continuous and not behaviour.features:
        loss = discount_loss(
            arithmetic, chunk.discount, jnp.diff(stayed, append=0), arithmetic.lift(leave_soon)
        )
        stayed += jnp.cumsum(jnp.where(may_leave, loss, 0), axis=1)
    value = jnp.where(may_leave, stayed + leave_soon, -jnp.inf)
    return Stays(start, value, earned, duration, length, least[:, 0], leave)


class Departures(NamedTuple):
    """The options on leaving."""

    value: Float[Array, "legs ways zones"]  # without `bonus` and the nests' part
    bonus: Float[Array, "modes"] | None  # the person's own, and that of repeating a mode
    arrival: Int[Array, "legs ways zones"]
    period: Int[Array, "legs"]

    def by_mode(self, chunk: Chunk) -> Float[Array, "modes zones"]:
        """The logs of the weights that nests are made of."""
        assert self.bonus is not None
        logs, behaviour = Log(str(self.value.dtype)), chunk.tables.behaviour
        is_of = behaviour.way_mode == np.arange(len(self.bonus))[:, None]
        by_way = total(logs, list(logs.lift(self.value)))
        return regrouped(logs, is_of, by_way) + logs.lift(self.bonus)[:, None]


def departures(policy: Policy, at: Traveller) -> Departures:
    arithmetic, chunk, utilities, weights, solution, _ = policy
    tables, rules, values = chunk.tables, chunk.tables.rules, solution.values
    person = chunk.persons.take(at.person)
    zone = jnp.arange(rules.zones)
    behaviour = tables.behaviour
    period, remaining = tables.period[at.step], weights.scaling.remaining_charge
    minutes = None if utilities.minutes is None else utilities.minutes[period, :, at.zone]
    usable = rules.usable_modes(person.owns, at.from_home, jnp.asarray(behaviour.way_mode)[at.way])
    slot, channel = chunk.plan.slot[at.person, at.item], behaviour.way_channel[:, None]

    legs = tables.legs(at.step, minutes, at.zone)
    lag = jnp.stack([leg.lag for leg in legs])
    arrival = at.step + tables.clock.shortest_trip - 1 + lag
    row, lane, covered = locate(chunk.plan, slot, arrival)
    arrive = fetch(chunk, values.arrive_away, row, jnp.asarray(channel), zone, lane)
    or_home = arithmetic.plus(arrive, values.arrive_home[row[..., person.home], lane][..., None])
    to_home = rules.may_go_home(person.home, zone, at.from_home) & behaviour.serves[channel, HOME]
    arrive = jnp.where(to_home, or_home, arrive)
    arrive = jnp.stack(
        [arithmetic.scaled(own, leg.share) for own, leg in zip(arrive, legs, strict=True)]
    )
    period = period[np.array([leg.part for leg in legs])]
    value = (
        utilities.trip[period, :, at.zone]
        + arithmetic.lower(arrive)
        + gather(remaining, arrival.clip(0, len(remaining) - 1))
    )
    value = jnp.where(behaviour.by_way(usable, 0)[:, None] & (lag > 0) & covered, value, -jnp.inf)
    bonus = None
    if behaviour.mixes:
        away, from_home = weights.mode_bonus(tables, take_rows(chunk.own.added, at.person))
        bonus = jnp.where(
            at.from_home, jnp.asarray(from_home)[0], jnp.asarray(away)[class_of(chunk, at)]
        ).astype(value.dtype)
    return Departures(value, bonus, arrival, period)
