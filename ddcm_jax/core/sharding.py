"""Say how an array is spread over a mesh of devices. Without a mesh, these do nothing."""

import jax
from jax.sharding import PartitionSpec

AXIS = "batch"


def has_mesh() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().axis_names


def sharded[Tree](tree: Tree) -> Tree:
    """Split along the first axis, under a mesh that has `AXIS`. Work on it follows the split."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(AXIS)) if has_mesh() else tree


def whole[Tree](tree: Tree) -> Tree:
    """A copy on each device, which every host can read."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if has_mesh() else tree
