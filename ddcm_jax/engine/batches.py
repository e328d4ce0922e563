"""Cut a population into chunks of one size, each with the mask that the learners need."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.approx.safe import SafeModel, safe_model
from ddcm_jax.day.dynamics import DayModel, day_model
from ddcm_jax.day.types import Region
from ddcm_jax.engine.fingerprint import region_identity
from ddcm_jax.engine.loop import (
    Advance,
    Compiler,
    Timing,
    padded_rows,
    power_of_two_above,
    resident,
    run_chunks,
    split_rows,
)
from ddcm_jax.runtime.devices import device_count, device_limits


class MaskedChunk(NamedTuple):
    """Some persons of a region. `model` holds them, and then repeats the last to fill its size."""

    rows: Int[np.ndarray, "chunk"]
    model: SafeModel
    feasible: Int[np.ndarray, "feasible"]  # positions in `rows`

    @property
    def lanes(self) -> Int[np.ndarray, "size"]:
        """The positions in the model to run, with a feasible person in place of each other one."""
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
    """A region's persons in chunks of at most `max_size`, and the time that work on them took."""

    def __init__(self, region: Region, max_size: int, exact_mask: bool = False) -> None:
        self.region, self.exact_mask, self.timing = region, exact_mask, Timing()
        count, self.workers = len(region.persons.home), device_limits().threads * device_count()
        self.size = min(max_size, power_of_two_above(-(-count // self.workers)))
        self.chunks = split_rows(count, self.size)
        self._shared = resident(region.replace(host=None, persons=None))

    def load(self, rows: Int[np.ndarray, "chunk"]) -> MaskedChunk:
        persons = self.region.persons.take(padded_rows(rows, self.size))
        model = prepare(self._shared().replace(persons=persons), self.exact_mask)
        return MaskedChunk(rows, model, np.flatnonzero(np.asarray(model.feasible)[: len(rows)]))

    def identity(self, given: PyTree) -> Callable[[], PyTree]:
        """Identify a piece of work for the journal. `given` holds its inputs besides the region."""
        return lambda: (region_identity(self.region), self.size, self.exact_mask, given)

    def map[Result](
        self,
        run: Callable[[MaskedChunk], Result],
        warm_up: Callable[[MaskedChunk], object],
        given: PyTree,
        advance: Advance,
    ) -> list[Result]:
        """Apply `run` to every chunk, after `warm_up` has compiled its kernels on the first."""
        results: list[Result] = []

        def build(compile: Compiler) -> Callable[[np.ndarray], Result]:
            compile.warm_up(lambda: warm_up(self.load(self.chunks[0])))
            return lambda rows: run(self.load(rows))

        def use(rows: np.ndarray, result: Result) -> None:
            results.append(result)
            advance(len(rows))

        run_chunks(self.chunks, build, use, self.timing, identity=self.identity(given))
        return results
