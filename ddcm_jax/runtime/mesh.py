"""Shard a learner's batch over the devices of all hosts. XLA adds the sums between them."""

from contextlib import AbstractContextManager, nullcontext

import jax
from jax.sharding import AxisType

from ddcm_jax.core.sharding import AXIS, has_mesh, whole
from ddcm_jax.runtime.devices import device_count


def on_all_devices() -> AbstractContextManager:
    if device_count() == 1:
        return nullcontext()
    return jax.set_mesh(jax.make_mesh((jax.device_count(),), (AXIS,), (AxisType.Auto,)))


def put_whole[Tree](tree: Tree) -> Tree:
    """Replicate on all devices a pytree that every host already holds."""
    return jax.jit(whole)(jax.device_get(tree)) if has_mesh() else jax.device_put(tree)
