"""Arithmetic along the short leading axes of arrays that have the days last."""

import math
from functools import reduce
from itertools import accumulate

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

# On a CPU, written-out sums over a leading axis are several times faster than XLA's reductions.
MAX_UNROLLED, PARTS = 16, 8


def total(array: Array, axis: int = 0) -> Array:
    if (length := array.shape[axis]) <= MAX_UNROLLED:
        return reduce(jnp.add, jnp.unstack(array, axis=axis))
    *parts, rest = jnp.split(array, [length // PARTS * (nth + 1) for nth in range(PARTS)], axis)
    folded = lax.optimization_barrier(reduce(jnp.add, parts))
    return reduce(jnp.add, jnp.unstack(rest, axis=axis), total(folded, axis))


def running_total(array: Array, axis: int = 0) -> Array:
    def row_by_row(array: Array) -> Array:
        rows = jnp.moveaxis(array, axis, 0)
        sums = lax.scan(lambda upto, row: (upto + row,) * 2, jnp.zeros_like(rows[0]), rows)[1]
        return jnp.moveaxis(sums, 0, axis)

    if array.shape[axis] > MAX_UNROLLED:
        return lax.platform_dependent(array, cpu=row_by_row, default=lambda own: own.cumsum(axis))
    return jnp.stack(list(accumulate(jnp.unstack(array, axis=axis))), axis)


def each_day(table: ArrayLike, day_axes: int = 1) -> Array:
    """Add last axes to a table that all days share, so that it broadcasts against them."""
    return jnp.asarray(table)[(..., *[None] * day_axes)]


def same_zone(zones: int, day_axes: int = 1) -> Array:
    return each_day(jnp.eye(zones, dtype=bool), day_axes)


def shares(weights: Array) -> Float[Array, "origins destinations days"]:
    """Divide each origin's weights by their total, leaving 0 where that total is 0."""
    whole = total(weights, 1)[:, None]
    return weights / jnp.where(whole > 0, whole, 1)


def fold_in(keys: PRNGKeyArray, number: ArrayLike) -> PRNGKeyArray:
    return jax.vmap(jax.random.fold_in, (0, None))(keys, number)


def uniforms(keys: PRNGKeyArray, *shape: int) -> Float[Array, "*shape days"]:
    # Drawn flat: in their final shape they take three times as long to compile and twice to run.
    drawn = jax.vmap(lambda key: jax.random.uniform(key, (math.prod(shape),), jnp.float32))(keys)
    return drawn.T.reshape(*shape, len(keys))


def draw(weights: Float[Array, "options *days"], uniform: Array) -> Int[Array, "*days"]:
    """Choose in proportion to the weights. As a uniform is below 1, a weight of 0 never wins."""
    *upto, whole = accumulate(jnp.unstack(weights))
    passed = ((part <= uniform * whole).astype(jnp.int32) for part in upto)
    return sum(passed, jnp.zeros(whole.shape, jnp.int32))


def round_at_random(amount: Array, uniform: Array) -> Int[Array, "..."]:
    """Round down or up at random, so that the mean is `amount`."""
    whole = jnp.floor(amount)
    return whole.astype(jnp.int32) + (uniform < amount - whole)


def apportion(
    count: Int[Array, "origins days"],
    weights: Float[Array, "origins destinations days"],
    uniform: Float[Array, "origins days"],
) -> Int[Array, "origins destinations days"]:
    """Systematic sampling: whole parts that add up to `count`, each within 1 of its share."""
    upto = running_total(weights.astype(jnp.float32), 1)
    whole, count = upto[:, -1:], count[:, None]
    upto = round_at_random(count * (upto / jnp.where(whole > 0, whole, 1)), uniform[:, None])
    is_last = each_day(jnp.arange(upto.shape[1]) == upto.shape[1] - 1)
    upto = jnp.where(is_last, count, jnp.minimum(upto, count))
    return jnp.diff(lax.optimization_barrier(upto), axis=1, prepend=0)


def at_most(
    count: Int[Array, "origins days"],
    wanted: Int[Array, "origins destinations days"],
    uniform: Float[Array, "origins days"],
) -> Int[Array, "origins destinations days"]:
    """Thin `wanted` at random where it adds up to more than `count`, with equal chances."""
    return jnp.where((total(wanted, 1) > count)[:, None], apportion(count, wanted, uniform), wanted)
