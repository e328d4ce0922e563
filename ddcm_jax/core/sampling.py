"""Inverse-CDF draws, which are several times faster than `jax.random.categorical`."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32


def draw_index(weights: Float[Array, "options"], uniform: Float[Array, ""]) -> Int[Array, ""]:
    """Draw an index in proportion to `weights`. Rounding never selects a weight of 0."""
    cumulative, index = jnp.cumsum(weights), jnp.arange(len(weights), dtype=jnp.int32)
    last = jnp.max(jnp.where(weights > 0, index, 0))
    return jnp.min(jnp.where((cumulative > uniform * cumulative[-1]) & (weights > 0), index, last))


def draw_pair(
    logits: Float[Array, "rows columns"], uniforms: Float[Array, "2"]
) -> tuple[Int[Array, ""], Int[Array, ""], Float[Array, ""]]:
    """Draw a row and a column from a logit over a matrix, and return its logsum too."""
    logits = lax.optimization_barrier(logits)  # or each row is compiled apart, for each use
    best = reduce(jnp.maximum, logits)
    best = lax.optimization_barrier(best.max())  # keeps XLA from a slow fusion
    best = jnp.where(best > -jnp.inf, best, 0)
    weights = jnp.exp(logits - best)
    by_row = weights.sum(axis=1)
    row = draw_index(by_row, uniforms[0])
    return row, draw_index(weights[row], uniforms[1]), best + jnp.log(by_row.sum())


def seed_words(seed: int) -> UInt32[np.ndarray, "2"]:
    return np.array(divmod(int(seed), 2**32), np.uint32)


def seed_key(seed: UInt32[ArrayLike, "2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.asarray(seed), impl="threefry2x32")


def typed_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Convert a raw key from `jax.random.PRNGKey` to a typed one. A typed key is unchanged."""
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return key if is_typed else jax.random.wrap_key_data(key)


def person_key(
    seed: UInt32[ArrayLike, "2"], identifier_hash: UInt32[Array, "2"], number: Int[ArrayLike, ""]
) -> PRNGKeyArray:
    """A key that depends on who the person is, and not on their row or their batch."""
    key = seed_key(seed)
    words = jnp.append(identifier_hash, jnp.asarray(number).astype(jnp.uint32))
    return lax.scan(lambda key, word: (jax.random.fold_in(key, word), None), key, words)[0]
