"""Helpers for pytrees of arrays, mostly to index them along their first axis."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

# A loaded region or fleet holds NumPy arrays, and the same fields hold JAX arrays in a kernel.
type AnyArray = Any


@dataclass(frozen=True)
class Aside:
    """A static field that no kernel reads, so that another value in it compiles nothing anew."""

    value: Any = field(default=None, compare=False, repr=False)


def take_rows[Tree](
    tree: Tree, rows: ArrayLike | slice | tuple[ArrayLike | slice | None, ...]
) -> Tree:
    """Index every array of a pytree in the same way."""
    return jax.tree.map(lambda part: part[rows], tree)


def gather(array: Array, *index: ArrayLike) -> Array:
    """`array[index]` for indices that are not negative, which compiles to less."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def strongly_typed[Tree](tree: Tree) -> Tree:
    """Drop weak types from a learner's first state, which would make its second step recompile."""
    return jax.tree.map(lambda part: jnp.asarray(part, jnp.result_type(part)), tree)


def row_of[Tree](rows: Tree, index: ArrayLike) -> Tree:
    """Take one row of every array of a pytree, at a traced index that is not negative."""
    take = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda part: take(part, index), rows)


def with_row(rows: Array, index: ArrayLike, row: Array) -> Array:
    """`rows.at[index].set(row)` for an index known to be in range, which compiles to less."""
    return jax.lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)


def with_rows[Tree](rows: Tree, index: ArrayLike, row: Tree) -> Tree:
    return jax.tree.map(lambda part, own: with_row(part, index, own), rows, row)
