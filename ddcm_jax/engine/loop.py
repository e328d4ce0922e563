"""The one loop that takes chunks of work through compiled kernels.

It compiles for every device, hands the chunks out to the devices of all hosts, and passes the
results on in order. It also keeps them in the journal, so that a broken run can resume.

Each chunk's loops have lengths of their own. In one sharded call every device would wait for the
slowest chunk. Here a device takes the next chunk as soon as it is free.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import cycle

import jax
import numpy as np
from jax import Device
from jax.stages import Wrapped
from jaxtyping import Int, PyTree

from ddcm_jax.runtime.devices import device_limits, on_device, own_devices
from ddcm_jax.runtime.hosts import from_every_host
from ddcm_jax.runtime.journal import JournalSection, work_seconds
from ddcm_jax.runtime.tracing import kernels_running

type Advance = Callable[[float], object]  # told how much more of the work is finished
_WORKER = threading.local()


@dataclass
class Timing:
    """The time spent on some work. `seconds` leaves out `compile_seconds`."""

    seconds: float = 0.0
    compile_seconds: float = 0.0


class Kernel:
    """A jitted function that compiles in the background. Call it with its traced arguments only."""

    def __init__(
        self, threads: Executor, devices: list[Device], jitted: Wrapped, *arguments: PyTree
    ) -> None:
        self.executables, traced = {}, jitted.trace(*arguments)
        for device in devices:
            with on_device(device):
                self.executables[device] = threads.submit(traced.lower().compile)
        self.shapes = jax.tree.map(
            lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype, weak_type=part.weak_type),
            traced.out_info,
        )

    def __call__(self, *traced_arguments: PyTree) -> PyTree:
        return self.executables[own_devices()[0]].result()(*traced_arguments)


@dataclass
class Compiler:
    """Compiles for the devices that a loop will use."""

    threads: Executor
    devices: list[Device]

    def __call__(self, jitted: Wrapped, *arguments: PyTree) -> Kernel:
        return Kernel(self.threads, self.devices, jitted, *arguments)

    def warm_up(self, call: Callable[[], object]) -> None:
        """Make a call on each device, so that the jitted functions within it compile."""
        for device in self.devices:
            with on_device(device):
                call()


def split_rows(count: int, size: int) -> list[Int[np.ndarray, "chunk"]]:
    """The numbers below `count`, in chunks of at most `size`."""
    return np.split(np.arange(count), range(size, count, size))


def padded_rows(rows: Int[np.ndarray, "chunk"], size: int) -> Int[np.ndarray, "size"]:
    """Repeat the last row up to `size`, so that all chunks share one compilation."""
    return rows.take(np.arange(size), mode="clip")


def power_of_two_above(count: float) -> int:
    return 1 << max(int(count) - 1, 0).bit_length()


def power_of_two_below(count: float) -> int:
    return 1 << max(int(count), 1).bit_length() - 1


def resident[Tree](tree: Tree) -> Callable[[], Tree]:
    """A function that gives `tree` on the calling thread's device, and copies it there once."""
    on = cache(lambda device: jax.device_put(tree))
    return lambda: on(own_devices()[0])


def is_abandoned() -> bool:
    """Whether this thread's loop has met an error or Ctrl-C. A long chunk should then give up."""
    return hasattr(_WORKER, "abandoned") and _WORKER.abandoned.is_set()


def run_chunks[Chunk, Result](
    chunks: Sequence[Chunk],
    build: Callable[[Compiler], Callable[[Chunk], Result]],
    use: Callable[[Chunk, Result], object],
    timing: Timing,
    *,
    identity: Callable[[], PyTree] | None = None,
    threads: int | None = None,
) -> None:
    """Call `use(chunk, run(chunk))` for each chunk in turn, on every host.

    Args:
        chunks: The pieces of work, which must be the same on every host.
        build: Compiles the kernels, and returns `run`. That is called from several threads, and
            must have no lasting effect but its result, which `pack` must accept.
        use: Takes a result. One from another host or an earlier run has lists for its tuples.
        timing: The seconds that are spent are added to it.
        identity: Gives all that the results depend on. Without it, none is saved.
        threads: How many chunks each device works on at a time.
    """
    started, devices = time.perf_counter(), own_devices()[: -(-len(chunks) // jax.process_count())]
    with ThreadPoolExecutor() as compilers:
        run = build(Compiler(compilers, devices))
    timing.compile_seconds += time.perf_counter() - started

    started, journal, abandoned = work_seconds(), JournalSection(identity), threading.Event()
    in_turn, x64 = cycle(devices), jax.config.read("jax_enable_x64")

    def start_worker() -> None:
        _WORKER.device, _WORKER.abandoned = next(in_turn), abandoned

    def in_worker(chunk: Chunk) -> Result:
        with jax.enable_x64(x64), on_device(_WORKER.device):  # each thread has its own settings
            return run(chunk)

    to_do = [number for number in range(len(chunks)) if not journal.has(number)]
    own = to_do[jax.process_index() :: jax.process_count()]
    count = (threads or device_limits().threads) * len(devices)
    with kernels_running(), ThreadPoolExecutor(count, initializer=start_worker) as workers:
        try:
            futures = deque(workers.submit(in_worker, chunks[number]) for number in own)
            arrived, then = deque[Result](), time.perf_counter()
            for number, chunk in enumerate(chunks):
                if recalled := journal.recall(number):
                    journal.count_seconds(recalled[1])
                    use(chunk, recalled[0])
                    continue
                if not arrived:
                    arrived += from_every_host(futures.popleft().result() if futures else None)
                result, now = arrived.popleft(), time.perf_counter()
                journal.keep(number, [result, now - then])
                use(chunk, result)
                then = now
        except BaseException:
            abandoned.set()
            workers.shutdown(cancel_futures=True)
            raise
    timing.seconds += work_seconds() - started
