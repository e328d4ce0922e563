"""The adjoint of `sweep` in `Log` arithmetic, by differentiating it one step at a time."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Int

from ddcm_jax.core.arrays import row_of, take_rows, with_rows
from ddcm_jax.day.exact.arithmetic import Log
from ddcm_jax.day.exact.leave import (
    PeriodTrips,
    TripWeights,
    add_to_periods,
    for_each_run,
    of_periods,
    period_trips,
)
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
from ddcm_jax.day.exact.tables import Tables


def log_adjoint(
    arithmetic: Log,
    tables: Tables,
    batch: Batch,
    trip: TripWeights,
    weights: StepWeights,
    trip_adjoint: TripWeights,
    seeds: Seeds,
    discount: ArrayLike,
    row_of_step_zero: Int[Array, ""],
) -> tuple[TripWeights, StepWeights]:
    """`trip_adjoint` with this batch's added to it, and the adjoint of `weights`.

    JAX cannot derive this itself, because the sweep's loops have varying lengths.
    """
    model = (tables, discount, batch)
    blank = jax.tree.map(jnp.zeros_like, end_of_day(arithmetic, tables, batch))

    def keep(futures: Future, step: Array, future: Future, _: StepValues) -> Future:
        return with_rows(futures, step, future)

    buffer = jax.tree.map(
        lambda part: lax.empty((tables.clock.steps, *part.shape), part.dtype), blank
    )
    _, futures = sweep(
        replace(arithmetic, counting=False), *model, trip, partial(row_of, weights), keep, buffer
    )

    def through_run(
        first: Array, last: Array, carry: tuple[TripWeights, StepWeights, Future]
    ) -> tuple[TripWeights, StepWeights, Future]:
        own = of_periods(tables, first, trip)
        trips, to_trip = jax.vjp(partial(period_trips, arithmetic, tables, first), own)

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
            seeded = take_rows(seeds.values, row_of_step_zero + step)
            values_adjoint = StepValues._make(
                jax.tree.map(jnp.zeros_like, own) if seed is None else seed
                for seed, own in zip(seeded, values, strict=True)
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
        return (
            add_to_periods(tables, first, carry[0], *to_trip(trips_adjoint)),
            weights_adjoint,
            future_adjoint,
        )

    start = (
        trip_adjoint,
        jax.tree.map(jnp.zeros_like, weights),
        blank._replace(home=blank.home.at[0].set(seeds.start)),
    )
    return for_each_run(
        tables.run, batch.first_step, batch.last_step, through_run, start, backward=False
    )[:2]
