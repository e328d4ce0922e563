"""Leaving a zone: the sum over modes and destinations, as one matrix product for each channel.

The matrix has a row for each origin and a column for each (travel steps, destination). It leaves
out trips within a zone, because those alone differ between leaving home and leaving elsewhere.
A mode fills one of a destination's columns, so where trips are long a processor lists them instead.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray, gather, row_of, take_rows, with_rows
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log
from ddcm_jax.day.exact.tables import Tables

BLOCK = 8  # destinations whose arrivals stay in the fastest cache while every origin reads them
MIN_SKIPPED_PRODUCT = 2**19  # multiplications; a smaller one costs less than a branch
LISTING_COST = 3  # of a listed trip, in entries of the matrix


class TripList(NamedTuple):
    """The matrix without its zeros: each trip's weight, and its column."""

    weight: Float[Array, "blocks zones block"]
    column: Int[Array, "blocks zones block"]


class LogMatrix(NamedTuple):
    """A trip matrix with scaled rows, and what it takes to redo a row in log space."""

    scaled: Float[Array, "zones lags*zones"]
    row_peak: Float[Array, "zones 1"]
    utility: Float[Array, "zones modes zones"]
    travel_steps: Float[Array, "zones modes zones"]  # floats, so that adjoints of it can be summed


class NestedTrips(NamedTuple):
    """The trips of the ways that are in nests, which no matrix can sum."""

    utility: Float[Array, "zones legs ways zones"]
    lag: Float[Array, "zones legs ways zones"]


class PeriodTrips(NamedTuple):
    between: list[Float[Array, "zones lags*zones"] | LogMatrix | TripList]  # by channel
    within: Float[Array, "lags channels zones"]
    nested: NestedTrips | None = None


class TripWeights(NamedTuple):
    weight: Float[Array, "periods ways *pairs"]
    minutes: Float[AnyArray, "periods modes *pairs"]  # None on the grid


def for_each_run[Carry](
    run: Int[Array, "steps"],
    first: Int[Array, ""],
    last: Int[Array, ""],
    body: Callable[[Array, Array, Carry], Carry],
    carry: Carry,
    *,
    backward: bool,
) -> Carry:
    """Call `body(from, to, carry)` on each run of steps in first…last that share skims."""
    step = jnp.arange(len(run), dtype=jnp.int32)

    def through_run(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        now, carry = state
        other = run != run[now]
        if backward:
            begin = jnp.max(step + 1, where=other & (step < now), initial=0).clip(min=first)
            return begin - 1, body(begin, now, carry)
        end = jnp.min(step - 1, where=other & (step > now), initial=len(run)).clip(max=last)
        return end + 1, body(now, end, carry)

    start = (jnp.asarray(last if backward else first, jnp.int32), carry)
    return lax.while_loop(lambda s: (first <= s[0]) & (s[0] <= last), through_run, start)[1]


def trip_matrix(
    weights: Float[Array, "legs zones zones"], steps: Int[Array, "legs zones zones"], lags: int
) -> Float[Array, "zones lags*zones"]:
    """Sum some weights into the column of their travel steps and destination."""
    lag, zones = jnp.arange(1, lags + 1, dtype=jnp.int16)[:, None], weights.shape[-1]
    matrix = jnp.zeros((zones, lags, zones), weights.dtype)
    for weight, own in zip(weights[:, :, None], steps[:, :, None], strict=True):
        matrix += jnp.where(own == lag, weight, 0)
    return matrix.reshape(zones, lags * zones)


def of_periods(tables: Tables, step: Int[Array, ""], trip: TripWeights) -> TripWeights:
    """Take the periods of one step."""
    parts = [row_of(trip, period) for period in tables.period[step]]
    return jax.tree.map(lambda *own: jnp.stack(own), *parts)


def add_to_periods(
    tables: Tables, step: Int[Array, ""], sums: TripWeights, added: TripWeights
) -> TripWeights:
    """The transpose of `of_periods`."""
    for part, period in enumerate(tables.period[step]):
        own = jax.tree.map(jnp.add, row_of(sums, period), take_rows(added, part))
        sums = with_rows(sums, period, own)
    return sums


def period_trips(
    arithmetic: Arithmetic, tables: Tables, step: Int[Array, ""], trip: TripWeights
) -> PeriodTrips:
    """Build a step's matrices from the `trip` weights of its periods.

    Rebuilding them for each batch costs no more than copying them would, and saves memory.
    """
    rules, zone = tables.rules, jnp.arange(tables.rules.zones)
    legs = tables.legs(step, trip.minutes, slice(None))
    weight = jnp.stack([arithmetic.scaled(trip.weight[leg.part], leg.share) for leg in legs])
    # Fused with a matrix, these would be worked out again for each of its lags.
    weight, lag = lax.optimization_barrier((weight, jnp.stack([leg.lag for leg in legs])))
    near = np.arange(1, tables.same_zone_lags + 1)[:, None, None]
    behaviour, nested = tables.behaviour, None
    channel = np.where(behaviour.is_nested, -1, behaviour.way_channel)
    if behaviour.nests:
        parts = (jnp.where(lag > 0, weight, arithmetic.zero), lag.astype(np.float32))
        nested = NestedTrips._make(jnp.moveaxis(own[:, behaviour.is_nested], 2, 0) for own in parts)
    is_of = (channel[:, None] == np.arange(behaviour.channels))[:, None, :, None]
    same_weight, same_lag = (jnp.diagonal(own, 0, 2, 3)[:, :, None, None] for own in (weight, lag))
    within = jnp.where(is_of & (same_lag == near), same_weight, arithmetic.zero)

    def between(own_channel: int) -> Array | LogMatrix | TripList:
        used, modes = tables.lags[own_channel], np.flatnonzero(channel == own_channel).tolist()
        if not modes:
            return jnp.zeros((rules.zones, len(used.each) * rules.zones), weight.dtype)
        weights, steps = (
            jnp.concatenate([own[:, mode] for mode in modes]) for own in (weight, lag)
        )
        steps, lags = jnp.where(zone[:, None] == zone, 0, used.position(steps)), len(used.each)
        if isinstance(arithmetic, Log):
            return _log_matrix(arithmetic, weights, steps, lags)
        if arithmetic.lists and LISTING_COST * len(steps) <= lags:
            return _trip_list(weights, steps)
        return trip_matrix(weights, steps, lags)

    matrices = [*map(between, range(behaviour.channels))]
    return PeriodTrips(matrices, arithmetic.sum(within, (0, 1)), nested)


def _trip_list(
    weights: Float[Array, "legs zones zones"], steps: Int[Array, "legs zones zones"]
) -> TripList:
    zones = steps.shape[-1]

    def in_blocks(by_leg: Array) -> Array:
        padded = jnp.pad(by_leg, ((0, 0), (0, 0), (0, -zones % BLOCK)))
        by_destination = padded.reshape(len(by_leg), zones, -1, BLOCK).transpose(2, 0, 1, 3)
        return by_destination.reshape(-1, zones, BLOCK)

    columns = (steps.astype(jnp.int32) - 1).clip(0) * zones + jnp.arange(zones, dtype=jnp.int32)
    return TripList(in_blocks(jnp.where(steps > 0, weights, 0)), in_blocks(columns))


def _list_product(
    trips: TripList, arrive: Float[Array, "columns lanes"], needed: Bool[ArrayLike, ""]
) -> Float[Array, "zones lanes"]:
    def add_block(index: Array, leave: Array) -> Array:
        weight, column = row_of(trips, index)
        for nth in range(BLOCK):  # spelled out, it fuses into one vectorised loop
            leave += weight[:, nth, None] * gather(arrive, column[:, nth])
        return leave

    blocks, zones, _ = trips.weight.shape
    nothing = jnp.zeros((zones, arrive.shape[1]), arrive.dtype)
    return lax.fori_loop(jnp.int32(0), jnp.int32(blocks) * needed, add_block, nothing)


def class_product(
    arithmetic: Linear, left: Array, right: Array, needed: Bool[ArrayLike, ""]
) -> Array:
    """One class's matrix product. A processor skips it unless it is `needed`, and gives zeros."""
    product = partial(jnp.matmul, left, right, precision="highest")
    if needed is True or not arithmetic.lists or left.size * right.shape[1] < MIN_SKIPPED_PRODUCT:
        return product()
    return lax.cond(needed, product, lambda: jnp.zeros((len(left), right.shape[1]), left.dtype))


def leave_for_other_zones(
    arithmetic: Arithmetic,
    matrix: Array | LogMatrix | TripList,
    arrive: Float[Array, "lags zones lanes"],
    needed: Bool[ArrayLike, ""] = True,
) -> Float[Array, "zones lanes"]:
    """Where no lane has the vehicle it is not `needed`, and the result may be 0."""
    if isinstance(matrix, TripList):
        return _list_product(matrix, arrive.reshape(-1, arrive.shape[-1]), needed)
    if isinstance(arithmetic, Linear):
        assert not isinstance(matrix, LogMatrix)
        return class_product(arithmetic, matrix, arrive.reshape(-1, arrive.shape[-1]), needed)
    if not isinstance(matrix, LogMatrix):  # a channel without modes
        return jnp.full_like(arrive[0], arithmetic.zero)
    return _log_product(arithmetic, matrix, arrive)


def _range(arithmetic: Log) -> tuple[float, float]:
    """A factor's scale and its floor before scaling. No product of two factors leaves the range."""
    scale = 2.0**50
    return scale, 2 * math.sqrt(np.finfo(arithmetic.dtype).tiny) / scale


def _factor(arithmetic: Log, value: Array, peak: Array) -> Array:
    """A scaled exp(value − peak) that is 0 only where the value is impossible."""
    scale, floor = _range(arithmetic)
    return jnp.where(arithmetic.possible(value), jnp.exp(value - peak).clip(min=floor) * scale, 0)


def _log_matrix(
    arithmetic: Log,
    utility: Float[Array, "modes zones zones"],
    steps: Int[Array, "modes zones zones"],
    lags: int,
) -> LogMatrix:
    utility = jnp.where(steps > 0, utility, arithmetic.zero)
    row_peak = lax.stop_gradient(utility.max(axis=(0, 2)))[:, None]
    weights = _factor(arithmetic, utility, row_peak)
    scaled = trip_matrix(lax.optimization_barrier(weights), steps, lags)
    return LogMatrix(
        scaled, row_peak, utility.swapaxes(0, 1), steps.swapaxes(0, 1).astype(np.float32)
    )


def _log_product(
    arithmetic: Log, matrix: LogMatrix, arrive: Float[Array, "lags zones lanes"]
) -> Float[Array, "zones lanes"]:
    """Multiply in exp space, then redo in log space each row where the floors may have told."""
    scale, floor = _range(arithmetic)
    flat = arrive.reshape(-1, arrive.shape[-1])
    peak = lax.stop_gradient(flat.max(axis=0))
    product = jnp.matmul(matrix.scaled, _factor(arithmetic, flat, peak), precision="highest")
    accurate = ~(product < floor * scale**2 * len(flat) / np.finfo(arithmetic.dtype).eps)
    value = jnp.log(jnp.where(accurate, product / scale**2, 1)) + matrix.row_peak + peak
    value = jnp.where(accurate, value, arithmetic.zero)
    doubtful = jnp.any((product > 0) & ~accurate, axis=1)

    def exact_row(value: Array, utility: Array, steps: Array) -> Array:
        onward = arrive[jnp.maximum(steps.astype(jnp.int32) - 1, 0), jnp.arange(steps.shape[1])]
        return jax.nn.logsumexp(utility[:, :, None] + onward, axis=(0, 1))

    @jax.checkpoint
    def row(inputs: tuple[Array, ...]) -> Array:
        return lax.cond(inputs[0], exact_row, lambda value, *_: value, *inputs[1:])

    rows = (doubtful, value, matrix.utility, matrix.travel_steps)
    return lax.cond(doubtful.any(), lambda: lax.map(row, rows), lambda: value)
