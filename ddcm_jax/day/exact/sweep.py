"""The Bellman equation of the recursive logit, solved backward for one batch of layers.

No state's actions are ever listed. With ⊕ for a log-sum and ⊗ for adding utilities:

leave(t, zone)  = ⊕ over mode and destination of trip ⊗ arrive(t + travel steps, destination)
arrive(t, zone) = ⊕ over purposes of entry ⊗ V(t + minimum, τ = 0)^γ
V(t, τ)         = leave(t, zone) ⊕ stay ⊗ V(t + 1, τ + 1)^γ
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import row_of, take_rows, with_row
from ddcm_jax.day.exact.arithmetic import Arithmetic, stay_or_leave, total
from ddcm_jax.day.exact.free import (
    FreeValues,
    FreeWeights,
    arrive_for_free_activities,
    no_free_values,
)
from ddcm_jax.day.exact.leave import (
    PeriodTrips,
    for_each_period,
    leave_for_other_zones,
    period_trips,
)
from ddcm_jax.day.rules import HOME, Rules


class Batch(NamedTuple):
    """Whose layers are in the lanes, and the steps to cover."""

    first_step: Int[Array, ""]
    last_step: Int[Array, ""]
    home: Int[Array, "lanes"]
    owns: Bool[Array, "classes lanes"]
    item_zone: Int[Array, "lanes"]
    final: Bool[Array, "lanes"]


class StepWeights(NamedTuple):
    """All that changes from step to step. `backward_step` takes one step's slice."""

    travel: Float[Array, "*steps lags"]
    free: FreeWeights
    home_entry: Float[Array, "*steps lanes"]
    home_stay: Float[Array, "*steps extra lanes"]
    item_arrival: Float[Array, "*steps classes lanes"]


class Future(NamedTuple):
    """What a step needs of later ones. The arrivals are rings indexed by step."""

    next_arrive: Float[Array, "classes zones lanes"]
    arrive: Float[Array, "lags classes zones lanes"]
    arrive_away_in_home_zone: Float[Array, "lags classes lanes"]
    free: FreeValues
    home: Float[Array, "extra lanes"]


class StepValues(NamedTuple):
    """What is kept of each step: enough to sample days and to solve the layers before."""

    leave: Float[Array, "*rows classes zones lanes"]
    arrive_away: Float[Array, "*rows classes zones lanes"]  # for any purpose but home
    leave_home: Float[Array, "*rows lanes"]
    arrive_home: Float[Array, "*rows lanes"]


class Seeds(NamedTuple):
    """The derivatives of some result by the parts of a solution that it reads."""

    start: Float[Array, "*batches lanes"]
    leave: Float[Array, "rows classes zones lanes"]
    leave_home: Float[Array, "rows lanes"]  # only discounted likelihoods read these


def end_of_day(arithmetic: Arithmetic, rules: Rules, final: Bool[Array, "lanes"]) -> Future:
    lags, lanes = max(rules.longest_trip), len(final)
    home = jnp.where(final, arithmetic.end, arithmetic.zero).astype(arithmetic.dtype)
    return Future(
        jnp.full((rules.classes, rules.zones, lanes), arithmetic.zero, home.dtype),
        jnp.full((lags, rules.classes, rules.zones, lanes), arithmetic.zero, home.dtype),
        jnp.full((lags, rules.classes, lanes), arithmetic.zero, home.dtype),
        no_free_values(arithmetic, rules, lanes),
        jnp.broadcast_to(home, (rules.max_extra + 1, lanes)),
    )


def step_at_home(
    arithmetic: Arithmetic,
    rules: Rules,
    discount: ArrayLike,
    later: Float[Array, "extra lanes"],
    stay: Float[Array, "extra lanes"],
    leave: Float[Array, "lanes"],
) -> Float[Array, "extra lanes"]:
    """The values at home, from those one step later."""
    end_weight = rules.end_weight(HOME, np.arange(len(later))[:, None])
    return stay_or_leave(arithmetic, later, stay, leave, discount, end_weight)


def backward_step(
    arithmetic: Arithmetic,
    rules: Rules,
    discount: ArrayLike,
    batch: Batch,
    step: Int[Array, ""],
    trips: PeriodTrips,
    weights: StepWeights,
    future: Future,
) -> tuple[Future, StepValues]:
    plus, times = arithmetic.plus, arithmetic.times
    lags, lane = len(future.arrive), jnp.arange(len(batch.home))

    slots = lax.rem(step + 1 + jnp.arange(lags, dtype=jnp.int32), jnp.int32(lags))
    # The next step's arrivals join the ring only now, so that it is written before it is read.
    ring = with_row(future.arrive, slots[0], future.next_arrive)

    def ahead(ring: Array, count: int) -> list[Array]:
        return [times(weights.travel[lag], row_of(ring, slots[lag])) for lag in range(count)]

    arrivals, by_class = ahead(ring, lags), []
    for own, (matrix, longest) in enumerate(zip(trips.between, rules.longest_trip, strict=True)):
        window = jnp.stack([row[own] for row in arrivals[:longest]])
        by_class.append(leave_for_other_zones(arithmetic, matrix, window, batch.owns[own].any()))
    elsewhere = jnp.stack(by_class)
    leave = total(
        arithmetic, [elsewhere, *map(times, trips.within[..., None], arrivals, strict=False)]
    )
    leave = rules.after_transfers(plus, leave)
    in_home_zone = ahead(future.arrive_away_in_home_zone, len(trips.within))
    nearby = map(times, trips.within[:, :, batch.home], in_home_zone, strict=False)
    from_home = total(arithmetic, [elsewhere[:, batch.home, lane], *nearby])
    leave_home = total(arithmetic, list(jnp.where(batch.owns, from_home, arithmetic.zero)))

    arrive_home = times(weights.home_entry, arithmetic.discounted(future.home[0], discount))
    home = step_at_home(arithmetic, rules, discount, future.home, weights.home_stay, leave_home)
    away, free = arrive_for_free_activities(
        arithmetic, rules, discount, step, weights.free, future.free, leave
    )
    zone = jnp.arange(rules.zones)[:, None]
    away = jnp.where(zone == batch.item_zone, plus(away, weights.item_arrival[:, None]), away)
    away = lax.optimization_barrier(away)  # or each of its users works it out again
    arrive = jnp.where(zone == batch.home, plus(away, arrive_home), away)
    earlier = Future(
        arrive,
        ring,
        with_row(future.arrive_away_in_home_zone, step % lags, away[:, batch.home, lane]),
        free,
        home,
    )
    return earlier, StepValues(leave, away, leave_home, arrive_home)


def sweep[Record](
    arithmetic: Arithmetic,
    rules: Rules,
    discount: ArrayLike,
    batch: Batch,
    trip: Float[Array, "periods modes zones zones"],
    weights: StepWeights,
    keep: Callable[[Record, Array, Future, StepValues], Record],
    record: Record,
) -> tuple[Future, Record]:
    """Run from the batch's last step to its first, and `keep` what the caller wants of each."""

    def through_period(
        period: Array, first: Array, last: Array, carry: tuple[Future, Record]
    ) -> tuple[Future, Record]:
        trips = period_trips(arithmetic, rules, period, trip[period])

        def one_step(done: Array, carry: tuple[Future, Record]) -> tuple[Future, Record]:
            (future, record), step = carry, last - done
            earlier, values = backward_step(
                arithmetic, rules, discount, batch, step, trips, take_rows(weights, step), future
            )
            return earlier, keep(record, step, future, values)

        return lax.fori_loop(jnp.int32(0), last - first + 1, one_step, carry)

    start = (end_of_day(arithmetic, rules, batch.final), record)
    return for_each_period(
        rules.period, batch.first_step, batch.last_step, through_period, start, backward=True
    )
