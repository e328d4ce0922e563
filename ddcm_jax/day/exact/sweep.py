"""The Bellman equation of the recursive logit, solved backward for one batch of layers.

No state's actions are ever listed. With ⊕ for a log-sum and ⊗ for adding utilities:

leave(t, zone)  = ⊕ over mode and destination of trip ⊗ arrive(t + travel steps, destination)
arrive(t, zone) = ⊕ over purposes of entry ⊗ V(t + minimum, τ = 0)^γ
V(t, τ)         = leave(t, zone) ⊕ stay ⊗ V(t + 1, τ + 1)^γ
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import row_of, with_row
from ddcm_jax.day.exact.arithmetic import MAX_SPELLED_OUT, Arithmetic, lifted, stay_or_leave, total
from ddcm_jax.day.exact.free import (
    FreeValues,
    FreeWeights,
    arrive_for_free_activities,
    no_free_values,
)
from ddcm_jax.day.exact.leave import (
    PeriodTrips,
    TripWeights,
    for_each_run,
    leave_for_other_zones,
    of_periods,
    period_trips,
)
from ddcm_jax.day.exact.tables import Lags, Tables
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.rules import HOME


class Batch(NamedTuple):
    """Whose layers are in the lanes, and the steps to cover."""

    first_step: Int[Array, ""]
    last_step: Int[Array, ""]
    home: Int[Array, "lanes"]
    owns: Bool[Array, "classes lanes"]
    item_zone: Int[Array, "lanes"]
    final: Bool[Array, "lanes"]

    @property
    def is_met(self) -> Bool[Array, ""]:
        """Whether it holds first layers that meet a sweep forward, and so covers no step."""
        return self.first_step > self.last_step

    def needs(self, vehicle_class: int) -> Bool[ArrayLike, ""]:
        return vehicle_class == 0 or self.owns[vehicle_class].any()


class StepWeights(NamedTuple):
    """All that changes from step to step. `backward_step` takes one step's slice."""

    depart: Float[Array, "*steps"]
    travel: Float[Array, "*steps lags"]
    free: FreeWeights
    home_entry: Float[Array, "*steps lanes"]
    home_stay: Float[Array, "*steps extra lanes"]
    item_arrival: Float[Array, "*steps classes *zones lanes"]  # without zones, in the item's own

    @classmethod
    def of(cls, weights: Weights, batch: Batch, item_arrival: Array) -> StepWeights:
        at_home = (weights.home_entry[:, batch.home], weights.home_stay[:, :, batch.home])
        return cls(weights.depart, weights.travel, weights.free, *at_home, item_arrival)


class Future(NamedTuple):
    """What a step needs of later ones. The arrivals are rings indexed by step."""

    next_leave: Float[Array, "classes zones lanes"]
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
    leave_home: Float[Array, "rows lanes"]
    has_leave: Bool[Array, ""]  # a forward batch keeps something else in those rows


def end_of_day(arithmetic: Arithmetic, tables: Tables, final: Bool[Array, "lanes"]) -> Future:
    rules, lanes = tables.rules, len(final)
    rows = tables.longest_lag + tables.clock.shortest_trip
    home = jnp.where(final, arithmetic.end, arithmetic.zero).astype(arithmetic.dtype)
    return Future(
        jnp.full((rules.classes, rules.zones, lanes), arithmetic.zero, home.dtype),
        jnp.full((rows, rules.classes, rules.zones, lanes), arithmetic.zero, home.dtype),
        jnp.full((rows, rules.classes, lanes), arithmetic.zero, home.dtype),
        no_free_values(arithmetic, tables, lanes),
        jnp.broadcast_to(home, (tables.max_extra + 1, lanes)),
    )


def home_ends(arithmetic: Arithmetic, tables: Tables) -> Float[Array, "extra 1"] | None:
    return lifted(arithmetic, tables.end_weight(HOME, np.arange(tables.max_extra + 1)[:, None]))


def backward_step(
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    batch: Batch,
    step: Int[Array, ""],
    trips: PeriodTrips,
    weights: StepWeights,
    future: Future,
) -> tuple[Future, StepValues]:
    """Find the values of arriving in a step, and then those of leaving. A trip may need both."""
    plus, times, rules = arithmetic.plus, arithmetic.times, tables.rules
    rows, lane = len(future.arrive), jnp.arange(len(batch.home))

    away, free = arrive_for_free_activities(
        arithmetic, tables, discount, step, weights.free, future.free, future.next_leave
    )
    zone = jnp.arange(rules.zones)[:, None]
    if weights.item_arrival.shape == away.shape:
        away = plus(away, weights.item_arrival)
    else:
        away = jnp.where(zone == batch.item_zone, plus(away, weights.item_arrival[:, None]), away)
    away = lax.optimization_barrier(away)  # or each of its users works it out again
    arrive_home = times(weights.home_entry, arithmetic.discounted(future.home[0], discount))
    arrive = jnp.where(zone == batch.home, plus(away, arrive_home), away)
    slots = lax.rem(step + jnp.arange(rows, dtype=jnp.int32), jnp.int32(rows))
    ring = with_row(future.arrive, slots[0], arrive)
    home_zone_ring = with_row(future.arrive_away_in_home_zone, slots[0], away[:, batch.home, lane])
    slots, travel = slots[tables.clock.shortest_trip :], times(weights.travel, weights.depart)

    def ahead(ring: Array, lags: Lags, *vehicle_class: int) -> Array | list[Array]:
        if len(nth := lags.each - 1) > MAX_SPELLED_OUT:
            return jax.vmap(times)(travel[nth], ring[slots[nth], *vehicle_class])
        return [times(travel[n], row_of(ring, slots[n])[vehicle_class]) for n in nth.tolist()]

    by_class = [
        leave_for_other_zones(
            arithmetic, matrix, jnp.asarray(ahead(ring, lags, own)), batch.needs(own)
        )
        for own, (matrix, lags) in enumerate(zip(trips.between, tables.lags, strict=True))
    ]
    elsewhere, near = jnp.stack(by_class), Lags(len(trips.within), ())
    same_zone = map(times, trips.within[..., None], ahead(ring, near), strict=True)
    leave = rules.after_transfers(plus, total(arithmetic, [elsewhere, *same_zone]))
    nearby = map(times, trips.within[:, :, batch.home], ahead(home_zone_ring, near), strict=True)
    from_home = total(arithmetic, [elsewhere[:, batch.home, lane], *nearby])
    leave_home = total(arithmetic, list(jnp.where(batch.owns, from_home, arithmetic.zero)))
    ends = home_ends(arithmetic, tables)
    home = stay_or_leave(arithmetic, future.home, weights.home_stay, leave_home, discount, ends)
    earlier = Future(leave, ring, home_zone_ring, free, home)
    return earlier, StepValues(leave, away, leave_home, arrive_home)


def sweep[Record](
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    batch: Batch,
    trip: TripWeights,
    weights_at: Callable[[Array], StepWeights],
    keep: Callable[[Record, Array, Future, StepValues], Record],
    record: Record,
) -> tuple[Future, Record]:
    """Run from the batch's last step to its first, and `keep` what the caller wants of each."""

    def through_run(
        first: Array, last: Array, carry: tuple[Future, Record]
    ) -> tuple[Future, Record]:
        trips = period_trips(arithmetic, tables, first, of_periods(tables, first, trip))

        def one_step(done: Array, carry: tuple[Future, Record]) -> tuple[Future, Record]:
            (future, record), step = carry, last - done
            earlier, values = backward_step(
                arithmetic, tables, discount, batch, step, trips, weights_at(step), future
            )
            return earlier, keep(record, step, future, values)

        return lax.fori_loop(jnp.int32(0), last - first + 1, one_step, carry)

    start = (end_of_day(arithmetic, tables, batch.final), record)
    return for_each_run(
        tables.run, batch.first_step, batch.last_step, through_run, start, backward=True
    )
