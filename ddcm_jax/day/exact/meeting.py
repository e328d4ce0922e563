"""Meet in the middle: a day's weight is a product, so the sum over days factors at an agenda item.

exp(V) = Σ over the first item's start and class of (forward weight there) × (value of starting it)

Everyone with the same utilities, home and vehicles shares the forward weights. They are kept in the
solution like a layer's values, and scaled alike, with the classes of `leave` as one leaves.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import row_of, take_rows, with_rows
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.exact.arithmetic import Linear
from ddcm_jax.day.exact.forward import (
    Past,
    by_last_step,
    forward_step,
    start_of_sweep,
    transposed_trips,
)
from ddcm_jax.day.exact.leave import PeriodTrips, for_each_run, of_periods
from ddcm_jax.day.exact.links import Chunk, link_batch, locate
from ddcm_jax.day.exact.sweep import StepValues, StepWeights
from ddcm_jax.day.exact.weights import ItemUtilities, Weights
from ddcm_jax.day.utility import duration_term

type _Carry = tuple[Past, StepValues]


def morning_utility(clock: Clock, home: ItemUtilities) -> Float[Array, "*lanes steps+1"]:
    """The utility of staying at home from the day's start to each node, and to the day's end."""
    total = jnp.cumsum(home.rate, axis=-1)
    hours = clock.step_hours * jnp.concatenate([total - home.rate / 2, total[..., -1:]], axis=-1)
    steps = np.append(np.arange(clock.steps) + 0.5, clock.steps)
    return hours + home.duration[..., None] * duration_term(clock, steps)


def sweep_forward(
    arithmetic: Linear, chunk: Chunk, weights: Weights, buffer: StepValues
) -> StepValues:
    """Fill the rows of the plan's forward batches."""
    tables = chunk.tables
    free = by_last_step(weights.free)
    remaining = weights.scaling.remaining_charge

    def of_batch(index: Array, kept: StepValues) -> StepValues:
        batch, row_zero = link_batch(chunk, index).batch, chunk.plan.row_of_step_zero[index]
        at_home = (weights.home_entry[:, batch.home], weights.home_stay[:, :, batch.home])
        morning = (
            morning_utility(tables.clock, take_rows(weights.home, batch.home))
            + remaining
            - remaining[0]
        )
        morning = jnp.exp(morning[:, :-1].T + arithmetic.log_end)
        by_step = StepWeights(weights.depart, weights.travel, free, *at_home, morning)
        past = start_of_sweep(arithmetic, tables, batch, jnp.zeros_like(morning[0]))

        def one_step(trips: PeriodTrips, step: Array, carry: _Carry) -> _Carry:
            given = (
                batch,
                step,
                trips,
                row_of(by_step, step),
                carry[0],
                past.oldest,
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


def meet(
    arithmetic: Linear,
    chunk: Chunk,
    person: Int[Array, "lanes"],
    values: StepValues,
    item_arrival: Float[Array, "steps classes lanes"],
) -> tuple[Float[Array, "lanes"], Float[Array, "lanes steps classes"]]:
    """The scaled log of the day's value, and the probability of each start of the first item."""
    assert chunk.plan.forward_slot is not None
    steps, classes, _ = item_arrival.shape
    row, lane, covered = locate(
        chunk.plan, chunk.plan.forward_slot[person], jnp.arange(steps)[:, None, None]
    )
    before = values.arrive_away[
        row, np.arange(classes)[:, None], chunk.persons.agenda.zone[person, 0], lane
    ]
    # Both start from `end`, so their plain product could overflow.
    larger, smaller = jnp.maximum(before, item_arrival), jnp.minimum(before, item_arrival)
    weight = jnp.where(covered, larger / arithmetic.end * smaller, 0)
    total = weight.sum(axis=(0, 1))
    return arithmetic.finite_log(total) - arithmetic.log_end, jnp.moveaxis(weight / total, -1, 0)
