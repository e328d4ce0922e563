"""This host's devices, and how much work suits each."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from ddcm_jax.runtime.hosts import from_every_host

MAX_THREADS = 16
BYTES_PER_THREAD = 2**29


class Limits(NamedTuple):
    """How much work one device takes at a time."""

    memory: int  # bytes for all the solutions in progress
    threads: int
    lanes: int
    persons: int  # in a chunk
    jobs: int  # days in one call of the sampler


def own_devices() -> list[jax.Device]:
    """List this host's devices, or only the one chosen with `jax.default_device`."""
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def device_name() -> str:
    count, kind = device_count(), own_devices()[0].device_kind
    return kind if count == 1 else f"{count} × {kind}"


def device_count() -> int:
    """Count the devices in use on all hosts."""
    return jax.device_count() if jax.process_count() > 1 else len(own_devices())


def on_device(device: jax.Device) -> AbstractContextManager:
    # JAX traces a function anew under each default device, even the only one.
    return nullcontext() if own_devices() == [device] else jax.default_device(device)


def device_limits() -> Limits:
    return _agreed_limits(own_devices()[0].platform)


@cache
def _agreed_limits(platform: str) -> Limits:
    """Take the smallest limits of any host, since all must cut the work into the same chunks."""
    devices = jax.local_devices(backend=platform)
    own = _limits(devices[0], len(devices))
    return Limits._make(np.min(from_every_host(own), axis=0).tolist())


def _limits(device: jax.Device, count: int) -> Limits:
    if device.platform == "cpu":
        threads = -(-min(os.process_cpu_count() or 1, MAX_THREADS) // count)
        return Limits(
            max(threads, 2) * BYTES_PER_THREAD, threads, lanes=64, persons=2048, jobs=2048
        )
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**33) // 3
    # A second thread plans the next chunk while the device works.
    return Limits(memory, 2, lanes=4096, persons=2**16, jobs=2**17)
