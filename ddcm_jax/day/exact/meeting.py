"""Meet in the middle: a day's weight is a product, so the sum over days factors at an agenda item.

exp(V) = Σ over the first item's start and class of (forward weight there) × (value of starting it)

Everyone with the same utilities, home and vehicles shares the forward weights. They are kept in the
solution like a layer's values, and scaled alike, with the classes of `leave` as one leaves.
A region with any of `Behaviour.features` does not meet.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import gather, row_of, take_rows, with_rows
from ddcm_jax.day.chunk_utility import ItemUtilities
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.exact.arithmetic import Linear, quotient
from ddcm_jax.day.exact.forward import (
    Past,
    by_last_step,
    forward_step,
    start_of_sweep,
    transposed_trips,
)
from ddcm_jax.day.exact.leave import PeriodTrips, for_each_run, of_periods
from ddcm_jax.day.exact.links import Chunk, link_batch, locate
from ddcm_jax.day.exact.sweep import Batch, Future, StepValues, StepWeights, sweep
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.utility import duration_term

type _Carry = tuple[Past, StepValues]


def morning_utility(clock: Clock, home: ItemUtilities) -> Float[Array, "*lanes steps+1"]:
    """The utility of staying at home from the day's start to each node, and to the day's end."""
    total, into = jnp.cumsum(home.rate, axis=-1), clock.continuous / 2
    before = total - (1 - into) * home.rate
    hours = clock.step_hours * jnp.concatenate([before, total[..., -1:]], axis=-1)
    steps = np.append(np.arange(clock.steps) + into, clock.steps)
    return hours + home.duration[..., None] * duration_term(clock, steps)


def morning_weights(
    arithmetic: Linear, clock: Clock, weights: Weights, batch: Batch
) -> Float[Array, "steps lanes"]:
    """The forward weights of leaving home for the first time."""
    remaining = weights.scaling.remaining_charge
    morning = morning_utility(clock, take_rows(weights.home, batch.home)) + remaining - remaining[0]
    return jnp.exp(morning[:, :-1].T + arithmetic.log_end)


def sweep_forward(
    arithmetic: Linear, chunk: Chunk, weights: Weights, buffer: StepValues
) -> StepValues:
    """Fill the rows of the plan's forward batches."""
    tables, free = chunk.tables, by_last_step(weights.free)

    def of_batch(index: Array, kept: StepValues) -> StepValues:
        batch, row_zero = link_batch(chunk, index).batch, chunk.plan.row_of_step_zero[index]
        morning = morning_weights(arithmetic, tables.clock, weights, batch)
        by_step = StepWeights.of(
            arithmetic, tables, weights._replace(free=free), batch, morning, chunk.own.added
        )
        past = start_of_sweep(arithmetic, tables, batch, jnp.zeros_like(morning[0]))

        def one_step(trips: PeriodTrips, step: Array, carry: _Carry) -> _Carry:
            given = (
                batch,
                step,
                trips,
                row_of(by_step, step),
                carry[0],
                past.last_started,
                row_of(morning, step),
            )
            later, leave = forward_step(arithmetic, tables, *given)
            values = StepValues(leave.onward, later.last_started, leave.home, leave.arrive_home)
            return later, with_rows(carry[1], row_zero + step, values)

        def through_run(first: Array, last: Array, carry: _Carry) -> _Carry:
            trips = transposed_trips(
                arithmetic, tables, first, of_periods(tables, first, weights.trip)
            )
            return lax.fori_loop(first, last + 1, partial(one_step, trips), carry)

        steps = (batch.first_step, batch.last_step)
        return for_each_run(tables.run, *steps, through_run, (past, kept), backward=False)[1]

    return lax.fori_loop(0, chunk.plan.forward_batches, of_batch, buffer)


def _at_first_item(chunk: Chunk, person: Int[Array, "lanes"]) -> tuple[tuple[Array, ...], Array]:
    """An index of `[steps, classes, lanes]` into the forward weights, and where it is valid."""
    assert chunk.plan.forward_slot is not None
    step = jnp.arange(chunk.tables.clock.steps)[:, None, None]
    row, lane, covered = locate(chunk.plan, chunk.plan.forward_slot[person], step)
    classes = jnp.arange(chunk.tables.rules.classes)[:, None]
    return (row, classes, chunk.persons.agenda.zone[person, 0], lane), covered


def meet(
    arithmetic: Linear,
    chunk: Chunk,
    person: Int[Array, "lanes"],
    values: StepValues,
    item_arrival: Float[Array, "steps classes lanes"],
) -> tuple[Float[Array, "lanes"], Float[Array, "lanes steps classes"]]:
    """The scaled log of the day's value, and the probability of each start of the first item."""
    index, covered = _at_first_item(chunk, person)
    before = gather(values.arrive_away, *index)
    # Both start from `end`, so their plain product could overflow.
    larger, smaller = jnp.maximum(before, item_arrival), jnp.minimum(before, item_arrival)
    weight = jnp.where(covered, larger / arithmetic.end * smaller, 0)
    total = weight.sum(axis=(0, 1))
    chance = jnp.moveaxis(quotient(weight, total), -1, 0)
    return arithmetic.finite_log(total) - arithmetic.log_end, chance


def add_meeting_seeds(
    chunk: Chunk,
    person: Int[Array, "lanes"],
    values: StepValues,
    starts: Float[Array, "steps classes lanes"],
    seeds: Float[Array, "rows classes zones lanes"],
) -> Float[Array, "rows classes zones lanes"]:
    """Add the derivatives by the forward weights, given the expected `starts` of first items."""
    index, _ = _at_first_item(chunk, person)
    return seeds.at[index].add(quotient(starts, gather(values.arrive_away, *index)))


def sweep_seeds(
    arithmetic: Linear,
    chunk: Chunk,
    batch: Batch,
    row_zero: Int[Array, ""],
    weights: Weights,
    values: StepValues,
    seeds: Float[Array, "rows classes zones lanes"],
) -> StepValues:
    """Turn a forward batch into one first layer that stands for all its persons' first layers.

    Its `seeds` are the values of arriving for their items.
    """
    no_item = jnp.zeros_like(weights.depart)
    by_step = StepWeights.of(arithmetic, chunk.tables, weights, batch, no_item, chunk.own.added)

    def weights_at(step: Array) -> StepWeights:
        return row_of(by_step, step)._replace(item_arrival=row_of(seeds, row_zero + step))

    def keep(kept: StepValues, step: Array, _: Future, own: StepValues) -> StepValues:
        return with_rows(kept, row_zero + step, own)

    return sweep(arithmetic, chunk.tables, 1, batch, weights.trip, weights_at, keep, values)[1]
