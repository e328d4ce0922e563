"""Work on pairs of zones. In a large fleet, few pairs have a request or a trip in a minute."""

import math
from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from ddcm_jax.core.arrays import AnyArray

MIN_PAIRS_PER_DAY, BLOCK, WORD = 3_000, 256, 32
type Pairs = tuple[Int[AnyArray, "*pairs"], Int[AnyArray, "*pairs"]] | tuple[slice, slice]
ALL_PAIRS: Pairs = (slice(None), slice(None))


def at_origins(by_zone: Int[Array, "rows zones *days"], pairs: Pairs) -> Array:
    """Each pair's origin's values, in a shape that broadcasts against those of the pairs."""
    return by_zone[:, :, None] if pairs is ALL_PAIRS else by_zone[:, pairs[0]]


def _is_sparse(is_used: Array) -> bool:
    return len(is_used) ** 2 >= MIN_PAIRS_PER_DAY * math.prod(is_used.shape[2:])


def for_used_pairs[Result](
    is_used: Bool[Array, "origins destinations *days"],
    add: Callable[[Result, Pairs, Bool[Array, "*pairs"] | bool], Result],
    result: Result,
) -> Result:
    """Call `add` on blocks of pairs that cover those in use, or on all pairs if that is faster.

    Its last argument is false for the padding of a block.
    """
    zones, days = len(is_used), is_used.shape[2:]
    if not _is_sparse(is_used):
        return add(result, ALL_PAIRS, True)
    # One bit for each pair, so that the running count is short.
    flags = lax.optimization_barrier(is_used.reshape(zones**2, -1).any(axis=1))
    flags = jnp.pad(flags, (0, -len(flags) % WORD)).reshape(WORD, -1).astype(jnp.uint32)
    words = reduce(jnp.bitwise_or, (own << bit for bit, own in enumerate(jnp.unstack(flags))))
    upto = lax.population_count(words).astype(jnp.int32).cumsum(dtype=jnp.int32)

    def one_block(block: Array, result: Result) -> Result:
        nth = block * BLOCK + np.arange(BLOCK, dtype=np.int32)
        word = jnp.searchsorted(upto, nth, side="right", method="scan_unrolled")
        word = word.clip(max=len(words) - 1)
        from_each_bit = lax.population_count(words[word] >> np.c_[1:WORD].astype(np.uint32))
        bit = (from_each_bit.astype(jnp.int32) >= upto[word] - nth).sum(axis=0, dtype=jnp.int32)
        pair = (bit * len(words) + word).clip(max=zones**2 - 1)
        return add(result, jnp.divmod(pair, zones), (nth < upto[-1]).reshape(-1, *[1] * len(days)))

    return lax.fori_loop(jnp.int32(0), -(-upto[-1] // BLOCK), one_block, result)


def on_used_pairs(
    is_used: Bool[Array, "origins destinations *days"],
    counts: Callable[[Pairs], Int[Array, "rows *pairs_and_days"]],
) -> Int[Array, "rows origins destinations *days"]:
    """`counts(ALL_PAIRS)`, given that it is 0 for the pairs that are not in use."""
    if not _is_sparse(is_used):
        return counts(ALL_PAIRS)

    def add(result: Array, pairs: Pairs, is_real: Array | bool) -> Array:
        return result.at[:, *pairs].add(is_real * counts(pairs))

    return for_used_pairs(is_used, add, jnp.zeros_like(jax.eval_shape(lambda: counts(ALL_PAIRS))))
