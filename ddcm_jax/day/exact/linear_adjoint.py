"""The adjoint of `sweep` in `Linear` arithmetic.

A forward weight times the value after an event is the derivative by that event's weight. The
values are read from the solution. Differentiating `backward_step` gives the same, but slowly.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import row_of, with_row, with_rows
from ddcm_jax.day.exact.arithmetic import Linear, quotient
from ddcm_jax.day.exact.forward import (
    Departures,
    Past,
    by_last_step,
    by_set,
    forward_step,
    home_indicator,
    padded,
    start_of_sweep,
    transposed_trips,
)
from ddcm_jax.day.exact.free import FreeWeights
from ddcm_jax.day.exact.leave import (
    PeriodTrips,
    TripWeights,
    add_to_periods,
    class_product,
    for_each_run,
    of_periods,
)
from ddcm_jax.day.exact.sweep import (
    Batch,
    Seeds,
    StepValues,
    StepWeights,
    end_of_day,
    home_step,
    mixed,
)
from ddcm_jax.day.exact.tables import Tables


class _Present(NamedTuple):
    """A step's values. They are fetched a step early, as sums that read the carry vectorise."""

    leave: Float[Array, "classes zones lanes"]
    arrive: list[Float[Array, "lags zones lanes"]]  # by channel, in the steps that trips can reach


def _over_lanes(product: Float[Array, "*rows lanes"]) -> Float[Array, "*rows"]:
    """As a matrix product, which is several times faster than a reduction on a CPU."""
    ones = jnp.ones(product.shape[-1], product.dtype)
    sums = jnp.matmul(product.reshape(-1, len(ones)), ones, precision="highest")
    return sums.reshape(product.shape[:-1])


def _over_classes(forward: Array, value: Array) -> Float[Array, "*rows zones lanes"]:
    classes = range(forward.shape[-3])
    return reduce(jnp.add, (forward[..., c, :, :] * value[..., c, :, :] for c in classes))


def _inner_product(
    forward: Array, value: Array, lanes: int = 1
) -> Float[Array, "*rows zones #lanes"]:
    """Multiply forward weights by values, and sum over classes, and over lanes down to so many."""
    product = _over_classes(forward, value)
    return product if lanes > 1 else _over_lanes(product)[..., None]


def _home_values(
    earlier_values: Callable[[Array, Array, Array], Float[Array, "extra lanes"]],
    batch: Batch,
    end: Float[Array, "extra lanes"],
    stay: Float[Array, "steps extra lanes"],
    leave_home: Callable[[Array], Float[Array, "lanes"]],
) -> Float[Array, "steps extra lanes"]:
    """Recompute the values at home, which the solution omits. Row t holds those of step t + 1."""

    def earlier(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (later, record), step = carry, batch.last_step - done
        now = earlier_values(later, row_of(stay, step), leave_home(step))
        return now, with_row(record, step, later)

    count = batch.last_step - batch.first_step + 1
    return lax.fori_loop(jnp.int32(0), count, earlier, (end, jnp.zeros_like(stay)))[1]


def _free_adjoint(
    weights: FreeWeights, later: Past, leave: Float[Array, "classes zones lanes"]
) -> FreeWeights:
    """In place of the adjoint of `stay`, it has how many leave after the longest lag or later."""
    if weights.by_lag is None:
        return weights
    staying = _inner_product(later.past_cap, leave, weights.stay.shape[-1])[None]
    product = _over_classes(later.started, leave)
    if weights.by_lane is None:
        return FreeWeights(0 * weights.entry, staying, _over_lanes(product))
    product, contract = lax.optimization_barrier(product), partial(jnp.einsum, precision="highest")
    by_lag = contract("kszl,ksl->ksz", product, weights.by_lane)
    by_lane = contract("kszl,ksz->ksl", product, weights.by_lag)
    return FreeWeights(0 * weights.entry, staying, by_lag, by_lane)


def _long_stays(
    batch: Batch,
    weights: FreeWeights,
    adjoint: FreeWeights,
    started: Callable[[Array], Float[Array, "sets classes zones lanes"]],
    leave: Callable[[Array], Float[Array, "classes zones lanes"]],
) -> FreeWeights:
    """Complete the adjoint. Whoever has reached the longest lag, and has not left, stays on."""
    if weights.by_lag is None:
        return adjoint
    longest, last = weights.by_lag.shape[1] + 1, batch.last_step

    def earlier(done: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (value, leaving, began, record), step = carry, last - done
        value = leaving + row_of(weights.stay, step + 1)[0, :, None] * value
        value = lax.optimization_barrier(value)
        record = with_row(record, step, _inner_product(began, value, record.shape[-1]))
        return value, leave(step - 1), started(step - 1 - longest), record

    none = jnp.zeros((weights.entry.shape[1], *leave(last).shape), weights.entry.dtype)
    start = (none, leave(last), started(last - longest), adjoint.entry)
    entry = lax.fori_loop(jnp.int32(0), last - batch.first_step + 1 - longest, earlier, start)[3]
    later = np.triu(np.ones((len(entry),) * 2, entry.dtype))
    staying = jnp.tensordot(
        later, adjoint.stay[:, 0] - entry * weights.entry, 1, precision="highest"
    )
    return adjoint._replace(entry=entry, stay=quotient(staying[:, None], weights.stay))


def _trips_adjoint(
    arithmetic: Linear,
    tables: Tables,
    batch: Batch,
    travel: Float[Array, "lags"],
    at_home: Float[Array, "zones lanes"],
    leave: Departures,
    arrive: list[Float[Array, "lags zones lanes"]],
    next_door: Float[Array, "near channels lanes"],
) -> PeriodTrips:
    """`next_door` is the value of arriving in the home zone for any purpose but home."""
    classes = tables.behaviour.channel_class
    from_home, between, within = jnp.stack([leave.from_home[own] for own in classes]), [], []
    for own, rows in enumerate(arrive):
        (_, zones, lanes), near = rows.shape, min(len(next_door), len(rows))
        leaving = leave.onward[classes[own]] + at_home * from_home[own]
        met = class_product(
            arithmetic, rows.reshape(-1, lanes), leaving.T, batch.needs(tables, own)
        )
        between.append(travel[tables.lags[own].each - 1].repeat(zones)[:, None] * met)
        within.append(padded(_over_lanes(leave.onward[classes[own]] * rows[:near]), len(next_door)))
    nearby = jnp.matmul(from_home * next_door, at_home.T, precision="highest")
    return PeriodTrips(
        [*between], travel[: len(next_door), None, None] * (jnp.stack(within, axis=1) + nearby)
    )


class _Carry(NamedTuple):
    adjoint: StepWeights
    past: Past
    present: _Present
    started: Float[Array, "steps channels zones lanes"]


def linear_adjoint(
    arithmetic: Linear,
    tables: Tables,
    batch: Batch,
    trip: TripWeights,
    weights: StepWeights,
    trip_adjoint: TripWeights,
    seeds: Seeds,
    values: StepValues,
    row_of_step_zero: Int[Array, ""],
    buffer: Float[Array, "steps channels zones lanes"],
) -> tuple[TripWeights, StepWeights, Array]:
    """`trip_adjoint` with this batch's added to it, the adjoint of `weights`, and the `buffer`."""
    rules, shortest = tables.rules, tables.clock.shortest_trip
    first, last, lane = batch.first_step, batch.last_step, jnp.arange(len(batch.home))
    at_home = home_indicator(tables, batch, arithmetic.dtype)
    free, to_free = jax.vjp(by_last_step, weights.free)
    weights = weights._replace(free=free)
    end = end_of_day(arithmetic, tables, batch)
    home_now = partial(home_step, arithmetic, tables, 1)

    def kept(step: Array) -> StepValues:
        return row_of(values, row_of_step_zero + step)

    home_later = _home_values(
        partial(home_now, end=row_of(weights.home_end, 0)),
        batch,
        end.home,
        weights.home_stay,
        lambda step: kept(step).leave_home,
    )

    def arrive(step: Array, channel: int) -> Float[Array, "zones lanes"]:
        value = kept(step).arrive_away[channel]
        if channel < rules.classes:
            value += at_home * kept(step).arrive_home
        return jnp.where(step <= last, value, 0)

    def fetch(step: Array, before: list[Array]) -> _Present:
        arrivals = []
        for own, (rows, (near, far)) in enumerate(zip(before, tables.lags, strict=True)):
            fresh = [arrive(step + shortest + lag - 1, own)[None] for lag in (near, *far)]
            arrivals.append(jnp.concatenate([rows[1:near], *fresh]))
        return _Present(kept(step).leave, arrivals)

    def one_step(
        trips: PeriodTrips, step: Array, both: tuple[PeriodTrips, _Carry]
    ) -> tuple[PeriodTrips, _Carry]:
        trips_adjoint, (adjoint, past, present, buffer) = both
        own, row = row_of(weights, step), row_of_step_zero + step
        seeded = (
            jnp.where(seeds.has_leave, row_of(seeds.values.leave, row), 0),
            row_of(seeds.values.leave_home, row),
        )
        later, leave = forward_step(arithmetic, tables, batch, step, trips, own, past, *seeded)

        home, leave_home = row_of(home_later, step), kept(step).leave_home
        departures = (
            _inner_product(leave.away, present.leave).sum() + (leave.home * leave_home).sum()
        )
        by_home = jax.vjp(home_now, home, own.home_stay, leave_home, own.home_end)[1](past.home)
        by_mixing, arrived = None, later.last_started
        if (unmixed := kept(step).unmixed) is not None:
            mix = partial(mixed, arithmetic, tables, batch)
            by_mixing = jax.vjp(mix, own.mixing, *unmixed)[1]((leave.away, leave.home))[0]
        by_weights = StepWeights(
            departures / own.depart,
            jnp.zeros_like(own.travel),
            _free_adjoint(own.free, later, present.leave),
            leave.arrive_home * home[0],
            by_home[1],
            arrived if own.item_arrival.ndim == arrived.ndim else arrived[:, batch.item_zone, lane],
            by_home[3],
            by_mixing,
            None,
        )
        soon = (shortest + np.arange(len(trips.within)))[:, None, None]
        next_door = values.arrive_away[
            row + soon, np.arange(len(arrived))[:, None], batch.home, lane
        ]
        next_door = jnp.where(step + soon <= last, next_door, 0)
        given = (own.travel * own.depart, at_home, leave, present.arrive, next_door)
        by_trips = _trips_adjoint(arithmetic, tables, batch, *given)
        carry = _Carry(
            with_rows(adjoint, step, by_weights),
            later,
            fetch(step + 1, present.arrive),
            with_row(buffer, step, later.last_started),
        )
        return jax.tree.map(jnp.add, trips_adjoint, by_trips), carry

    def through_run(
        begin: Array, until: Array, both: tuple[TripWeights, _Carry]
    ) -> tuple[TripWeights, _Carry]:
        transposed = partial(transposed_trips, arithmetic, tables, begin)
        trips, to_trip = jax.vjp(transposed, of_periods(tables, begin, trip))
        start = (jax.tree.map(jnp.zeros_like, trips), both[1])
        by_trips, carry = lax.fori_loop(begin, until + 1, partial(one_step, trips), start)
        return add_to_periods(tables, begin, both[0], *to_trip(by_trips)), carry

    before = [
        jax.vmap(partial(arrive, channel=own))(first + shortest - 2 + lags.each)
        for own, lags in enumerate(tables.lags)
    ]
    past = start_of_sweep(arithmetic, tables, batch, seeds.start)
    carry = _Carry(jax.tree.map(jnp.zeros_like, weights), past, fetch(first, before), buffer)
    trip_adjoint, (adjoint, *_, buffer) = for_each_run(
        tables.run, first, last, through_run, (trip_adjoint, carry), backward=False
    )

    def started(step: Array) -> Array:
        return by_set(arithmetic, tables, row_of(buffer, step))

    by_free = _long_stays(batch, free, adjoint.free, started, lambda step: kept(step).leave)
    return trip_adjoint, adjoint._replace(free=to_free(by_free)[0]), buffer
