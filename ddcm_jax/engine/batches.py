"""Run a kernel over a population, a chunk of persons at a time."""

import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.approx.safe import SafeModel, safe_model
from ddcm_jax.day.dynamics import DayModel, day_model
from ddcm_jax.day.types import Region
from ddcm_jax.engine.fingerprint import region_identity
from ddcm_jax.engine.loop import deal, devices_for
from ddcm_jax.runtime.devices import device_count, device_limits, on_device, own_devices
from ddcm_jax.runtime.journal import JournalSection, work_seconds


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
        self.region, self.exact_mask, self.count = region, exact_mask, len(region.persons.home)
        self.workers = device_limits().threads * device_count()
        fair_share = -(-self.count // self.workers)
        self.size = min(most, 1 << (fair_share - 1).bit_length())
        self.firsts = range(0, self.count, self.size)
        shared = region.replace(host=None, persons=None)
        self._resident = cache(lambda device: jax.device_put(shared))
        self.abandoned = threading.Event()
        self.seconds = self.compile_seconds = 0.0

    def rows(self, first: int) -> Int[np.ndarray, "chunk"]:
        return np.arange(first, min(first + self.size, self.count))

    def chunk(self, first: int) -> Chunk:
        rows = self.rows(first)
        persons = self.region.persons.take(rows.take(np.arange(self.size), mode="clip"))
        model = prepare(self._resident(own_devices()[0]).replace(persons=persons), self.exact_mask)
        return Chunk(rows, model, np.asarray(model.feasible)[: len(rows)])

    def notes(self, given: Any) -> JournalSection:
        """`given` is all else that the work's results depend on."""
        return JournalSection(
            lambda: (region_identity(self.region), self.size, self.exact_mask, given)
        )

    def map(
        self,
        run: Callable[[Chunk], Any],
        compile: Callable[[Chunk], object],
        notes: JournalSection,
        advance: Callable[[int], object] = lambda _: None,
    ) -> list[Any]:
        """What `run` gives for each chunk, as `deal` passes it on, after `compile` on the first."""
        started, results = time.perf_counter(), []
        for device in devices_for(len(self.firsts)):
            with on_device(device):
                compile(self.chunk(0))
        self.compile_seconds += time.perf_counter() - started

        def use(first: int, result: Any) -> None:
            results.append(result)
            advance(len(self.rows(first)))

        started, threads = work_seconds(), device_limits().threads
        deal(
            self.firsts,
            lambda first: run(self.chunk(first)),
            use,
            threads=threads,
            notes=notes,
            abandoned=self.abandoned,
        )
        self.seconds += work_seconds() - started
        return results
