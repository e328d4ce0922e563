"""Give a job its devices, before JAX first looks for any: one GPU of several, or several hosts."""

import itertools
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import jax
from filelock import FileLock, Timeout

from ddcm_jax.cli.config import TLS_FILES, Config, Hosts
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import whole_number

MAX_HOSTS = 65_536
JOIN_SECONDS = 300


def choose_devices(config: Config, sweep: Path) -> None:
    if config.gpus is not None:
        # Otherwise the first job on a GPU would take nearly all of its memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_cuda_visible_devices", str(worker_number(sweep)[0] % config.gpus))
    if config.hosts != Hosts() and not jax.distributed.is_initialized():
        _join(config.hosts)


@cache
def worker_number(sweep: Path) -> tuple[int, FileLock]:
    """Lock the lowest free worker number, once for each process, as a worker cannot change GPU."""
    for number in itertools.count():
        lock = FileLock(sweep / ".workers" / str(number), timeout=0)
        try:
            lock.acquire()
        except Timeout:
            continue
        break
    return number, lock


def _detected(hosts: Hosts) -> tuple[str | None, int | None, int | None, Sequence[int] | None]:
    """The address, count, index and local number as JAX finds them, which is not public."""
    from jax._src.clusters import ClusterEnv

    given = hosts.coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    detect = ClusterEnv.auto_detect_unset_distributed_params
    return detect(given, hosts.count, hosts.index, None, None, JOIN_SECONDS)


def own_gpus(local_number: int, environment: Mapping[str, str]) -> list[int] | None:
    """Share a node's GPUs between its processes, where JAX would give each one. None is all."""
    per_node = environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") or environment.get(
        "SLURM_STEP_TASKS_PER_NODE", ""
    )
    counts = [
        int(count)
        for count, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", per_node)
        for _ in range(int(nodes or 1))
    ]
    processes = counts[int(environment.get("SLURM_NODEID", 0)) % len(counts)] if counts else 0
    visible = len([own for own in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if own])
    if (
        processes == 1
        or visible == 1
        or {"SLURM_GPUS_PER_TASK", "JAX_LOCAL_DEVICE_IDS"} & {*environment}
    ):
        return None
    if not 0 < processes <= visible:
        return [local_number]
    return [*range(local_number * visible // processes, (local_number + 1) * visible // processes)]


def _check_tls(hosts: Hosts) -> None:
    """Check the TLS files now, since JAX would wait for minutes on one that it cannot use."""
    files = {name: getattr(hosts, name) for name in TLS_FILES}
    if not any(files.values()) and not hosts.peer_uri_prefix:
        return
    for name, file in files.items():
        if not file:
            raise InputError(f"hosts.{name}: mutual TLS needs all of {', '.join(TLS_FILES)}")
        if not Path(file).is_file():
            raise InputError(f"hosts.{name}: there is no file {file!r}")
    try:
        context = ssl.create_default_context(cafile=hosts.authority)
        context.load_cert_chain(files["certificate"], hosts.key, password="")
    except ssl.SSLError as error:
        raise InputError(
            f"hosts: {', '.join(files.values())} are not a PEM certificate, its key without a "
            f"password, and an authority: {error.reason or error}"
        ) from None


def _join(hosts: Hosts) -> None:
    _check_tls(hosts)
    try:
        given = (hosts.coordinator, hosts.count, hosts.index, None)
        address, count, index, local = _detected(hosts) if hosts.detect else given
        if not re.fullmatch(r".+:\d+", address or ""):
            found = "found no cluster, so " * hosts.detect
            raise InputError(f"hosts.coordinator: {found}give the first host's ADDRESS:PORT")
        if not hosts.detect:
            whole_number("hosts.count", hosts.count, 1, MAX_HOSTS)
            whole_number("hosts.index", hosts.index, 0, (hosts.count or 1) - 1)
        jax.distributed.initialize(
            address,
            count,
            index,
            local_device_ids=own_gpus(local[0], os.environ) if local else None,
            cluster_detection_method="deactivate",
            initialization_timeout=JOIN_SECONDS,
            coordinator_bind_address=address,  # by default, JAX listens on every interface
            mtls_cert_file=hosts.certificate,
            mtls_key_file=hosts.key,
            mtls_ca_file=hosts.authority,
            mtls_peer_uri_prefix=hosts.peer_uri_prefix,
        )
    except InputError:
        raise
    except (ValueError, RuntimeError) as error:
        raise InputError(f"hosts: they could not be joined: {str(error).splitlines()[0]}") from None
