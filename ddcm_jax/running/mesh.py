"""Shard a learner's batch over the devices of all hosts. XLA adds the sums between them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
from jax.sharding import AxisType, PartitionSpec

from ddcm_jax.running.devices import device_count

AXIS = "batch"


def on_all_devices() -> AbstractContextManager:
    if device_count() == 1:
        return nullcontext()
    return jax.set_mesh(jax.make_mesh((jax.device_count(),), (AXIS,), (AxisType.Auto,)))


def _has_mesh() -> bool:
    return AXIS in jax.sharding.get_abstract_mesh().axis_names


def sharded[Tree](tree: Tree) -> Tree:
    """Split along the first axis, under a mesh that has `AXIS`. Work on it follows the split."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec(AXIS)) if _has_mesh() else tree


def whole[Tree](tree: Tree) -> Tree:
    """A copy on each device, which every host can read."""
    return jax.lax.with_sharding_constraint(tree, PartitionSpec()) if _has_mesh() else tree


def put_whole(tree: Any) -> Any:
    """`jax.device_put` for values that every host holds."""
    return jax.jit(whole)(jax.device_get(tree)) if _has_mesh() else jax.device_put(tree)
