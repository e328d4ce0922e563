"""Array idioms that compile well."""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int


def lookup(table: Array, *index: ArrayLike) -> Array:
    """`table[index]` for an index in range, which traces and runs faster through one flat index."""
    flat = index[0]
    for size, position in zip(table.shape[1:], index[1:], strict=True):
        flat = flat * size + position
    return table.ravel().at[flat].get(mode="clip", wrap_negative_indices=False)


def logsum(terms: list[Array]) -> Array:
    """Compute the logsum of a few arrays in one fused loop, which a reduction would not give."""
    best = jnp.maximum(reduce(jnp.maximum, terms), jnp.finfo(terms[0].dtype).min)
    return best + jnp.log(sum(jnp.exp(term - best) for term in terms))


def over[Result](function: Callable[..., Result], *axes: ArrayLike) -> Result:
    """Evaluate `function` on the grid of its arguments, by nested `vmap`."""
    for axis in reversed(range(len(axes))):
        function = jax.vmap(function, [0 if other == axis else None for other in range(len(axes))])
    return function(*map(jnp.asarray, axes))


@jax.custom_batching.custom_vmap
def batch_max(count: Int[Array, ""]) -> Int[Array, ""]:
    """Take the maximum of `count` over a `vmap`, as loops of unequal length copy their carry."""
    return count


@batch_max.def_vmap
def _(size: int, batched: list[bool], count: Array) -> tuple[Array, bool]:
    return batch_max(count.max()), False
