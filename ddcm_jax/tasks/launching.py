"""Give a job its devices, before JAX first looks for any: one GPU of several, or several hosts."""

import os
import re
from functools import cache
from itertools import count
from pathlib import Path

import jax
from filelock import FileLock, Timeout

from ddcm_jax.config import Config, Hosts
from ddcm_jax.errors import InputError, check_whole

MOST_GPUS, MOST_HOSTS = 1_024, 65_536


def choose_devices(config: Config, sweep: Path) -> None:
    if config.gpus is not None:
        check_whole("gpus", config.gpus, 1, MOST_GPUS)
        # Otherwise the first job on a GPU would take nearly all of its memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_cuda_visible_devices", str(worker_number(sweep)[0] % config.gpus))
    if config.hosts != Hosts() and not jax.distributed.is_initialized():
        _join(config.hosts)


@cache
def worker_number(sweep: Path) -> tuple[int, FileLock]:
    """The lowest that no living worker holds. A worker runs many jobs, and cannot change GPU."""
    for number in count():
        lock = FileLock(sweep / ".workers" / str(number), timeout=0)
        try:
            lock.acquire()
        except Timeout:
            continue
        break
    return number, lock


def _join(hosts: Hosts) -> None:
    if not hosts.detect:
        if not re.fullmatch(r".+:\d+", hosts.coordinator or ""):
            raise InputError("hosts.coordinator: give the first host's ADDRESS:PORT")
        check_whole("hosts.count", hosts.count, 1, MOST_HOSTS)
        check_whole("hosts.index", hosts.index, 0, (hosts.count or 1) - 1)
    try:
        # Left to itself, JAX would listen on every network interface.
        jax.distributed.initialize(
            hosts.coordinator, hosts.count, hosts.index, coordinator_bind_address=hosts.coordinator
        )
    except (ValueError, RuntimeError) as error:
        raise InputError(f"hosts: they could not be joined: {str(error).splitlines()[0]}") from None
