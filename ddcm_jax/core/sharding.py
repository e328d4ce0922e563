"""Say how an array is spread over a mesh of devices. Without a mesh, these do nothing."""

import jax
from jax.sharding import PartitionSpec

AXIS = "batch"


def has_mesh() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().axis_names


def sharded[Tree](tree: Tree) -> Tree:
    """Shard a pytree along its first axis, which also splits the computations that use it."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(AXIS)) if has_mesh() else tree


def whole[Tree](tree: Tree) -> Tree:
    """Replicate a pytree on every device, so that every host can read it."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if has_mesh() else tree
