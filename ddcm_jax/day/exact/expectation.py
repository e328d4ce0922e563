"""Exact expectations without sampling.

The derivative of a logsum by a utility is the expected count of that event, and `Log.discounted`
makes that so at any γ. Hence one tangent sweep gives everybody's trips, and one adjoint sweep
gives the totals of everything.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ddcm_jax.day.exact.arithmetic import Arithmetic, with_row
from ddcm_jax.day.exact.leave import PeriodTrips, for_each_period, period_trips
from ddcm_jax.day.exact.solver import (
    Chunk,
    Solution,
    batch_weights,
    link_batch,
    logsums,
    solve_chunk,
)
from ddcm_jax.day.exact.sweep import (
    Batch,
    Future,
    StepValues,
    StepWeights,
    backward_step,
    end_of_day,
    sweep,
)
from ddcm_jax.day.exact.weights import ItemUtilities, SegmentUtilities, Weights, segment_weights


class Counts(NamedTuple):
    """The derivatives of the weighted sum of logsums. Those by a rate are hours spent."""

    shared: SegmentUtilities
    items: ItemUtilities


def solve_with_trips(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, room: StepValues
) -> tuple[Solution, Float[Array, "persons"], Bool[Array, "persons"], Float[Array, "persons"]]:
    """The solution, the logsums, whether they are trusted, and each person's expected trips."""

    def with_bonus_per_trip(bonus: Array) -> tuple[Array, tuple[Solution, Array]]:
        travel = arithmetic.times(weights.travel, arithmetic.lift(bonus))
        solution = solve_chunk(arithmetic, chunk, weights._replace(travel=travel), room)
        logsum, trusted = logsums(arithmetic, chunk, weights, solution)
        return logsum, (solution, trusted)

    zero = jnp.zeros((), arithmetic.dtype)
    logsum, trips, (solution, trusted) = jax.jvp(
        with_bonus_per_trip, (zero,), (zero + 1,), has_aux=True
    )
    return solution, logsum, trusted, trips


def expected_counts(
    arithmetic: Arithmetic,
    chunk: Chunk,
    utilities: SegmentUtilities,
    solution: Solution,
    person_weight: Float[Array, "persons"],
) -> Counts:
    """Push the persons' weights through their days: first layers first, forward in time."""
    plan = chunk.plan
    weights, to_utilities = jax.vjp(partial(segment_weights, arithmetic, chunk.rules), utilities)
    mass = jnp.zeros(solution.start.size, arithmetic.dtype).at[plan.slot[:, 0]].add(person_weight)
    mass = mass.reshape(solution.start.shape)
    start = jnp.where(mass > 0, solution.start, 1)
    (start_adjoint,) = jax.vjp(arithmetic.lower, start)[1](mass)

    def through_batch(
        done: Array, carry: tuple[Weights, ItemUtilities, Array]
    ) -> tuple[Weights, ItemUtilities, Array]:
        weights_adjoint, items_adjoint, leave_adjoint = carry
        index = plan.batches - 1 - done
        links = link_batch(chunk, index)
        by_step, to_inputs, _ = jax.vjp(
            partial(batch_weights, arithmetic, chunk, links),
            weights._replace(trip=jnp.zeros(())),
            jax.tree.map(lambda part: part[links.item], chunk.items),
            solution.values.leave[links.leave_item],
            has_aux=True,
        )
        trip_adjoint, by_step_adjoint = _adjoint_sweep(
            arithmetic,
            chunk,
            links.batch,
            weights.trip,
            by_step,
            weights_adjoint.trip,
            start_adjoint[index],
            leave_adjoint,
            plan.row_of_step_zero[index],
        )
        shared, items, leave_item = to_inputs(by_step_adjoint)
        return (
            jax.tree.map(jnp.add, weights_adjoint, shared)._replace(trip=trip_adjoint),
            jax.tree.map(lambda sums, part: sums.at[links.item].add(part), items_adjoint, items),
            leave_adjoint.at[links.leave_item].add(leave_item),
        )

    zeros = jax.tree.map(jnp.zeros_like, (weights, chunk.items, solution.values.leave))
    weights_adjoint, items_adjoint, _ = lax.fori_loop(0, plan.batches, through_batch, zeros)
    return Counts(to_utilities(weights_adjoint)[0], items_adjoint)


def _adjoint_sweep(
    arithmetic: Arithmetic,
    chunk: Chunk,
    batch: Batch,
    trip: Float[Array, "periods modes zones zones"],
    weights: StepWeights,
    trip_adjoint: Float[Array, "periods modes zones zones"],
    start_adjoint: Float[Array, "lanes"],
    leave_adjoint: Float[Array, "rows classes zones lanes"],
    row_of_step_zero: Array,
) -> tuple[Float[Array, "periods modes zones zones"], StepWeights]:
    """The transpose of `sweep`, which JAX cannot derive because its loops have varying lengths.

    Returns `trip_adjoint` with this batch's added to it, and the adjoint of `weights`.
    """
    rules, model = chunk.rules, (arithmetic, chunk.rules, chunk.discount, batch)
    blank = jax.tree.map(jnp.zeros_like, end_of_day(arithmetic, rules, batch.final))

    def keep(futures: Future, step: Array, future: Future, _: StepValues) -> Future:
        return jax.tree.map(lambda kept, part: with_row(kept, step, part), futures, future)

    room = jax.tree.map(lambda part: lax.empty((rules.clock.steps, *part.shape), part.dtype), blank)
    _, futures = sweep(*model, trip, weights, keep, room)

    def through_period(
        period: Array, first: Array, last: Array, carry: tuple[Array, StepWeights, Future]
    ) -> tuple[Array, StepWeights, Future]:
        trips, to_trip = jax.vjp(partial(period_trips, arithmetic, rules, period), trip[period])

        def one_step(
            step: Array, carry: tuple[PeriodTrips, StepWeights, Future]
        ) -> tuple[PeriodTrips, StepWeights, Future]:
            trips_adjoint, weights_adjoint, future_adjoint = carry
            future = jax.tree.map(lambda kept: kept[step], futures)
            (_, values), back = jax.vjp(
                partial(backward_step, *model, step), trips, weights.at(step), future
            )
            values_adjoint = jax.tree.map(jnp.zeros_like, values)._replace(
                leave=leave_adjoint[row_of_step_zero + step]
            )
            by_trips, by_weights, future_adjoint = back((future_adjoint, values_adjoint))
            return (
                jax.tree.map(jnp.add, trips_adjoint, by_trips),
                jax.tree.map(lambda sums, x: with_row(sums, step, x), weights_adjoint, by_weights),
                future_adjoint,
            )

        start = (jax.tree.map(jnp.zeros_like, trips), *carry[1:])
        trips_adjoint, weights_adjoint, future_adjoint = lax.fori_loop(
            first, last + 1, one_step, start
        )
        return carry[0].at[period].add(to_trip(trips_adjoint)[0]), weights_adjoint, future_adjoint

    start = (
        trip_adjoint,
        jax.tree.map(jnp.zeros_like, weights),
        blank._replace(home=blank.home.at[0].set(start_adjoint)),
    )
    return for_each_period(
        rules.period, batch.first_step, batch.last_step, through_period, start, backward=False
    )[:2]
