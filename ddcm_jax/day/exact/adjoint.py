"""The transpose of `sweep` in `Log` arithmetic, by differentiating it one step at a time."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import take_rows, with_rows
from ddcm_jax.day.exact.arithmetic import Log
from ddcm_jax.day.exact.leave import PeriodTrips, for_each_period, period_trips
from ddcm_jax.day.exact.sweep import (
    Batch,
    Future,
    Seeds,
    StepValues,
    StepWeights,
    backward_step,
    end_of_day,
    sweep,
)
from ddcm_jax.day.rules import Rules


def adjoint_sweep(
    arithmetic: Log,
    rules: Rules,
    batch: Batch,
    trip: Float[Array, "periods modes zones zones"],
    weights: StepWeights,
    trip_adjoint: Float[Array, "periods modes zones zones"],
    seeds: Seeds,
    discount: ArrayLike,
    row_of_step_zero: Int[Array, ""],
) -> tuple[Float[Array, "periods modes zones zones"], StepWeights]:
    """`trip_adjoint` with this batch's added to it, and the adjoint of `weights`.

    JAX cannot derive this itself, because the sweep's loops have varying lengths.
    """
    model = (rules, discount, batch)
    blank = jax.tree.map(jnp.zeros_like, end_of_day(arithmetic, rules, batch.final))

    def keep(futures: Future, step: Array, future: Future, _: StepValues) -> Future:
        return with_rows(futures, step, future)

    buffer = jax.tree.map(
        lambda part: lax.empty((rules.clock.steps, *part.shape), part.dtype), blank
    )
    _, futures = sweep(replace(arithmetic, counting=False), *model, trip, weights, keep, buffer)

    def through_period(
        period: Array, first: Array, last: Array, carry: tuple[Array, StepWeights, Future]
    ) -> tuple[Array, StepWeights, Future]:
        trips, to_trip = jax.vjp(partial(period_trips, arithmetic, rules, period), trip[period])

        def one_step(
            step: Array, carry: tuple[PeriodTrips, StepWeights, Future]
        ) -> tuple[PeriodTrips, StepWeights, Future]:
            trips_adjoint, weights_adjoint, future_adjoint = carry
            future = take_rows(futures, step)
            (_, values), back = jax.vjp(
                partial(backward_step, arithmetic, *model, step),
                trips,
                take_rows(weights, step),
                future,
            )
            values_adjoint = jax.tree.map(jnp.zeros_like, values)._replace(
                leave=seeds.leave[row_of_step_zero + step],
                leave_home=seeds.leave_home[row_of_step_zero + step],
            )
            by_trips, by_weights, future_adjoint = back((future_adjoint, values_adjoint))
            return (
                jax.tree.map(jnp.add, trips_adjoint, by_trips),
                with_rows(weights_adjoint, step, by_weights),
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
        blank._replace(home=blank.home.at[0].set(seeds.start)),
    )
    return for_each_period(
        rules.period, batch.first_step, batch.last_step, through_period, start, backward=False
    )[:2]
