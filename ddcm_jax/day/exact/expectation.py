"""Exact expectations and gradients, without sampling.

The derivative of a logsum by a utility is the expected count of that event, and `counting` makes
that so at any γ. Hence one tangent sweep gives everybody's trips, and one adjoint sweep gives the
totals of everything.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.exact.adjoint import adjoint_sweep
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, counting, quotient
from ddcm_jax.day.exact.forward import forward_sweep
from ddcm_jax.day.exact.solver import (
    Chunk,
    Solution,
    batch_weights,
    link_batch,
    logsums,
    solve_chunk,
)
from ddcm_jax.day.exact.sweep import Seeds, StepValues
from ddcm_jax.day.exact.weights import ItemUtilities, SegmentUtilities, Weights, segment_weights
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import utilities_of

# Forward weights are as small as values are large, so they are scaled up as far as is safe.
FORWARD_SCALE = 2.0**24


class Counts(NamedTuple):
    """The derivatives of the weighted sum of logsums. Those by a rate are hours spent."""

    shared: SegmentUtilities
    items: ItemUtilities


def chunk_utilities(dtype: str, region: Region, segment: Int[ArrayLike, ""]) -> Counts:
    """The utilities that `Counts` are of, for a region whose persons are a chunk's."""
    utilities = utilities_of(region, dtype)
    return Counts(SegmentUtilities.of(utilities, segment), ItemUtilities.of(utilities))


@partial(jax.jit, static_argnums=0, donate_argnums=3)
def solve_with_trips(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, buffer: StepValues
) -> tuple[Solution, Float[Array, "persons"], Bool[Array, "persons"], Float[Array, "persons"]]:
    """The solution, the logsums, whether they are trusted, and each person's expected trips."""

    def with_bonus_per_trip(bonus: Array) -> tuple[Array, tuple[Solution, Array]]:
        travel = arithmetic.times(weights.travel, arithmetic.lift(bonus))
        solution = solve_chunk(counting(arithmetic), chunk, weights._replace(travel=travel), buffer)
        logsum, trusted = logsums(arithmetic, chunk, weights, solution)
        return logsum, (solution, trusted)

    zero = jnp.zeros((), arithmetic.dtype)
    logsum, trips, (solution, trusted) = jax.jvp(
        with_bonus_per_trip, (zero,), (zero + 1,), has_aux=True
    )
    return solution, logsum, trusted, trips


@partial(jax.jit, static_argnums=0)
def logsum_gradient(
    arithmetic: Arithmetic,
    chunk: Chunk,
    utilities: SegmentUtilities,
    solution: Solution,
    person_weight: Float[Array, "persons"],
    by_leave: tuple[Array, Array] | None = None,
) -> Counts:
    """Push the persons' weights through their days: first layers first, forward in time.

    `by_leave` adds derivatives by the solution's `leave` and `leave_home`, in `Log` arithmetic.
    """
    plan, values = chunk.plan, solution.values
    weights, to_utilities = jax.vjp(partial(segment_weights, arithmetic, chunk.rules), utilities)
    scale, buffer = jnp.ones((), arithmetic.dtype), None
    start_adjoint = jnp.zeros(solution.start.size, arithmetic.dtype)
    start_adjoint = start_adjoint.at[plan.slot[:, 0]].add(person_weight).reshape(plan.person.shape)
    if isinstance(arithmetic, Linear):
        buffer = lax.empty((chunk.rules.clock.steps, *values.leave.shape[1:]), arithmetic.dtype)
        scale = FORWARD_SCALE / jnp.where(person_weight.any(), jnp.abs(person_weight).max(), 1)
        start_adjoint = quotient(scale * start_adjoint, solution.start)
    by_leave = by_leave or (jnp.zeros_like(values.leave), jnp.zeros_like(values.leave_home))

    def through_batch(done: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        weights_adjoint, items_adjoint, leave_adjoint, buffer = carry
        index = plan.batches - 1 - done
        links, row_of_step_zero = link_batch(chunk, index), plan.row_of_step_zero[index]
        by_step, to_inputs, _ = jax.vjp(
            partial(batch_weights, arithmetic, chunk, links),
            weights._replace(trip=jnp.zeros(())),
            take_rows(chunk.items, links.item),
            values.leave[links.leave_item],
            has_aux=True,
        )
        seeds = Seeds(start_adjoint[index], leave_adjoint, by_leave[1])
        given = (chunk.rules, links.batch, weights.trip, by_step, weights_adjoint.trip, seeds)
        if isinstance(arithmetic, Linear):
            trip_adjoint, by_step_adjoint, buffer = forward_sweep(
                arithmetic, *given, values, row_of_step_zero, buffer
            )
        else:
            trip_adjoint, by_step_adjoint = adjoint_sweep(
                arithmetic, *given, chunk.discount, row_of_step_zero
            )
        shared, items, leave_item = to_inputs(by_step_adjoint)
        return (
            jax.tree.map(jnp.add, weights_adjoint, shared)._replace(trip=trip_adjoint),
            jax.tree.map(lambda sums, part: sums.at[links.item].add(part), items_adjoint, items),
            leave_adjoint.at[links.leave_item].add(leave_item),
            buffer,
        )

    start = (*jax.tree.map(jnp.zeros_like, (weights, chunk.items)), by_leave[0], buffer)
    weights_adjoint, items_adjoint, *_ = lax.fori_loop(0, plan.batches, through_batch, start)
    counts = Counts(to_utilities(weights_adjoint)[0], items_adjoint)
    return jax.tree.map(lambda part: part / scale, counts)
