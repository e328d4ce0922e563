"""Run a kernel over a population, a chunk of persons at a time, on several threads."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.day.dynamics import DayModel, day_model
from ddcm_jax.day.exact.layout import device_limits
from ddcm_jax.day.learned.safe import SafeModel, safe_model
from ddcm_jax.day.types import Region
from ddcm_jax.errors import InputError

Result = TypeVar("Result")


class Chunk(NamedTuple):
    """`model` holds the persons of `rows`, and then repeats the last to fill its size."""

    rows: Int[np.ndarray, "chunk"]
    model: SafeModel
    feasible: Bool[np.ndarray, "chunk"]

    @property
    def lanes(self) -> Int[np.ndarray, "size"]:
        """Positions in the model. A feasible person stands in for each of the others."""
        feasible = np.asarray(self.model.feasible)
        return np.where(feasible, np.arange(len(feasible)), feasible.argmax()).astype(np.int32)


@jax.jit
def _usable(model: DayModel) -> jax.Array:
    utilities, exists = model.utilities, model.rules.travel_steps > 0
    may_be_ruled_out = [jnp.where(exists, utilities.trip, 0), utilities.start, utilities.item_start]
    others = [utilities.rate, utilities.duration, utilities.item_rate, utilities.item_duration]
    checks = [(part < jnp.inf).all() for part in may_be_ruled_out]
    return jnp.stack(checks + [jnp.isfinite(part).all() for part in others]).all()


def prepare(region: Region, exact_mask: bool = False) -> SafeModel:
    model = day_model(region)
    if not _usable(model):
        raise InputError(
            "the utility function gives NaN or a value too large to compute with; "
            "only a trip or a start may be minus infinity"
        )
    return safe_model(model, exact_mask)


class Batches:
    """`seconds` leaves out `compile_seconds`. A long kernel should stop once `abandoned` is set."""

    def __init__(self, region: Region, most: int, exact_mask: bool = False) -> None:
        self.count, self.threads = len(region.persons.home), device_limits().threads
        fair_share = -(-self.count // self.threads)
        self.size = min(most, 1 << (fair_share - 1).bit_length())
        self.firsts = range(0, self.count, self.size)
        self.persons, self.exact_mask = region.persons, exact_mask
        self.shared = jax.device_put(region.replace(host=None, persons=None))
        self.abandoned = threading.Event()
        self.seconds = self.compile_seconds = 0.0

    def chunk(self, first: int) -> Chunk:
        rows = np.arange(first, min(first + self.size, self.count))
        persons = self.persons.take(rows.take(np.arange(self.size), mode="clip"))
        model = prepare(self.shared.replace(persons=persons), self.exact_mask)
        return Chunk(rows, model, np.asarray(model.feasible)[: len(rows)])

    def map(
        self, run: Callable[[Chunk], Result], compile: Callable[[Chunk], object]
    ) -> list[Result]:
        """`run` on each chunk, in order, after `compile` on the first."""
        started, x64 = time.perf_counter(), jax.config.read("jax_enable_x64")
        compile(self.chunk(0))
        self.compile_seconds += time.perf_counter() - started

        def in_thread(first: int) -> Result:
            with jax.enable_x64(x64):  # which each thread holds for itself
                return run(self.chunk(first))

        started, workers = time.perf_counter(), ThreadPoolExecutor(self.threads)
        try:
            return list(workers.map(in_thread, self.firsts))
        except BaseException:
            self.abandoned.set()
            raise
        finally:
            workers.shutdown(cancel_futures=True)
            self.seconds += time.perf_counter() - started
