"""Deal independent chunks of work to the devices of all hosts, and take the results in order.

Each chunk's loops have lengths of their own. In one sharded call, every device would wait for the
slowest chunk; here a device takes the next as soon as it is free.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import cycle
from typing import Any

import jax

from ddcm_jax.runtime.devices import on_device, own_devices
from ddcm_jax.runtime.hosts import from_every_host
from ddcm_jax.runtime.journal import JournalSection
from ddcm_jax.runtime.tracing import kernels_running


def devices_for(jobs: int) -> list[Any]:
    """Those that `deal` may use."""
    return own_devices()[: -(-jobs // jax.process_count())]


class Kernel:
    """A jitted function that compiles for some devices in the background. Call it within `deal`."""

    def __init__(
        self, compilers: Executor, devices: list[Any], jitted: Any, *arguments: Any
    ) -> None:
        self.executables, traced = {}, jitted.trace(*arguments)
        for device in devices:
            with on_device(device):
                self.executables[device] = compilers.submit(traced.lower().compile)
        self.shapes = jax.tree.map(
            lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype, weak_type=part.weak_type),
            traced.out_info,
        )

    def __call__(self, *traced_arguments: Any) -> Any:
        return self.executables[own_devices()[0]].result()(*traced_arguments)


@kernels_running()
def deal[Job](
    jobs: Sequence[Job],
    run: Callable[[Job], Any],
    use: Callable[[Job, Any], object],
    *,
    threads: int,
    notes: JournalSection,
    abandoned: threading.Event,
) -> None:
    """Call `use(job, run(job))` for each job in turn, on every host.

    `run` is called from `threads` threads for each device. It has no lasting effect but its result,
    which `pack` must accept, and should give up once `abandoned` is set.
    """
    devices, x64 = devices_for(len(jobs)), jax.config.read("jax_enable_x64")
    in_turn, thread = cycle(devices), threading.local()

    def start_thread() -> None:
        thread.device = next(in_turn)

    def in_thread(job: Job) -> Any:
        with jax.enable_x64(x64), on_device(thread.device):  # each thread has settings of its own
            return run(job)

    to_do = [number for number in range(len(jobs)) if not notes.has(number)]
    own = to_do[jax.process_index() :: jax.process_count()]
    workers = ThreadPoolExecutor(threads * len(devices), initializer=start_thread)
    try:
        futures = deque(workers.submit(in_thread, jobs[number]) for number in own)
        arrived, then = deque[Any](), time.perf_counter()
        for number, job in enumerate(jobs):
            if recalled := notes.recall(number):
                assert notes.journal
                notes.journal.recalled_seconds += recalled[1]
                use(job, recalled[0])
                continue
            if not arrived:
                arrived += from_every_host(futures.popleft().result() if futures else None)
            result, now = arrived.popleft(), time.perf_counter()
            notes.keep(number, [result, now - then])
            use(job, result)
            then = now
    except BaseException:
        abandoned.set()
        raise
    finally:
        workers.shutdown(cancel_futures=True)
