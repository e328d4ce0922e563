"""A profiler trace that ends once the kernels have run for a while.

On a processor every operation of every step is an event, so a whole run would not fit in memory.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from threading import Lock, Timer

import jax


class _Trace:
    def __init__(self, folder: Path, seconds: float) -> None:
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        jax.profiler.start_trace(folder, profiler_options=options)
        self.seconds_left, self.running, self.lock = seconds, True, Lock()

    def stop(self) -> None:
        with self.lock:
            if self.running:
                self.running = False
                jax.profiler.stop_trace()


_TRACE: ContextVar[_Trace | None] = ContextVar("trace", default=None)


@contextmanager
def traced(folder: Path, kernel_seconds: float) -> Iterator[None]:
    token = _TRACE.set(trace := _Trace(folder, kernel_seconds))
    try:
        yield
    finally:
        _TRACE.reset(token)
        trace.stop()


@contextmanager
def kernels_running() -> Iterator[None]:
    if (trace := _TRACE.get()) is None:
        yield
        return
    started, timer = time.perf_counter(), Timer(trace.seconds_left, trace.stop)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        trace.seconds_left -= time.perf_counter() - started
