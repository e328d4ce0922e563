"""Drive the kernels over a whole population: arithmetic by arithmetic, chunk by chunk."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.solver import Chunk, empty_values
from ddcm_jax.day.exact.weights import ItemUtilities, SegmentUtilities, Weights, segment_weights
from ddcm_jax.day.feasibility import earliest_arrivals, explain
from ddcm_jax.day.types import Persons, Region
from ddcm_jax.day.utility import utilities_of
from ddcm_jax.engine.fingerprint import region_identity
from ddcm_jax.engine.layout import lay_out
from ddcm_jax.engine.loop import Kernel, deal, devices_for
from ddcm_jax.engine.work import Inputs, Work
from ddcm_jax.runtime.devices import own_devices
from ddcm_jax.runtime.journal import JournalSection, work_seconds

REACH_COLUMNS = 32
MAX_SAVED_BYTES = 2**30
RULED_OUT = "every day that the rules allow has a utility of minus infinity"


@partial(jax.jit, static_argnums=0)
def _segment(
    arithmetic: Arithmetic, region: Region, segment: Int[Array, ""]
) -> tuple[SegmentUtilities, Weights]:
    utilities = SegmentUtilities.of(utilities_of(region, arithmetic.dtype), segment)
    return utilities, segment_weights(arithmetic, region.rules, utilities)


@partial(jax.jit, static_argnums=0)
def _items(dtype: str, region: Region) -> ItemUtilities:
    return ItemUtilities.of(utilities_of(region, dtype))


_buffer = jax.jit(empty_values, static_argnums=(0, 2, 3))


@dataclass
class Outcome:
    logsum: Float[np.ndarray, "persons"]  # −∞ without a feasible day
    reasons: dict[int, str] = field(default_factory=dict)  # by row, for the infeasible
    widened: int = 0  # persons whom float32 could not vouch for
    seconds: float = 0.0  # without compilation
    compile_seconds: float = 0.0


def arithmetics(discount: float, precision: str) -> list[Arithmetic]:
    """From the fastest to the one that holds for any utilities."""
    dtypes = list(dict.fromkeys([precision, "float64"]))
    if discount == 1:
        lists = own_devices()[0].platform == "cpu"
        return [*(Linear(dtype, lists) for dtype in dtypes), Log("float64")]
    return [*map(Log, dtypes)]


def solve_population(region: Region, work: Work, batch_size: int | None) -> Outcome:
    started = work_seconds()
    pending = np.arange(len(region.persons.home))
    outcome = Outcome(np.full(len(pending), -np.inf))
    ladder = arithmetics(region.discount, region.precision)
    for arithmetic in ladder:
        if len(pending) == 0:
            break
        with jax.enable_x64(arithmetic.dtype == "float64"):
            pending = _solve_in(arithmetic, region, pending, work, batch_size, outcome)
        if arithmetic is ladder[0]:
            explain_infeasible(region, pending[~np.isfinite(outcome.logsum[pending])], outcome)
            work.advance(len(outcome.reasons))
            pending = np.setdiff1d(pending, list(outcome.reasons))
            outcome.widened = len(pending) if arithmetic.dtype == "float32" else 0
    for row in pending.tolist():
        if outcome.logsum[row] != -np.inf:
            raise InputError(
                f"person {region.person_ids[row]!r}: the utility function gives NaN or a value "
                "too large to compute with; only a trip or a start may be minus infinity"
            )
        outcome.reasons[row] = RULED_OUT
    outcome.logsum[list(outcome.reasons)] = -np.inf
    outcome.seconds = work_seconds() - started - outcome.compile_seconds
    return outcome


def _solve_in(
    arithmetic: Arithmetic,
    region: Region,
    pending: Int[np.ndarray, "pending"],
    work: Work,
    batch_size: int | None,
    outcome: Outcome,
) -> Int[np.ndarray, "untrusted"]:
    everyone = region.persons
    limits = (batch_size, work.derivatives, work.max_persons)
    layout = lay_out(arithmetic, region.rules, everyone.take(pending), *limits)
    shared = region.replace(host=None, persons=everyone.take([0]))
    shared = shared.replace(discount=np.dtype(arithmetic.dtype).type(region.discount))
    resident = cache(lambda device: jax.device_put(shared))

    def padded(rows: np.ndarray, plan: Plan) -> tuple[Persons, Plan]:
        persons = everyone.take(rows.take(np.arange(layout.persons), mode="clip"))
        return persons, plan.padded(layout.persons, layout.batches)

    def chunk_of(part: Region, items: ItemUtilities, plan: Plan) -> Chunk:
        return Chunk(part.rules, part.discount, part.persons.replace(columns={}), items, plan)

    chunks = [(pending[rows], plan) for rows, plan in layout.chunks]
    started, devices = time.perf_counter(), devices_for(len(chunks))
    with ThreadPoolExecutor() as compilers:
        compile, zero = partial(Kernel, compilers, devices), cast(Any, np.int32(0))
        persons, plan = padded(*chunks[0])
        part = shared.replace(persons=persons)
        segment = compile(_segment, arithmetic, shared, zero)
        items = compile(_items, arithmetic.dtype, part)
        buffer = compile(_buffer, arithmetic, shared.rules, layout.rows, layout.lanes)
        shapes = Inputs(
            chunk_of(part, items.shapes, plan), buffer.shapes, part, zero, *segment.shapes
        )
        work.compile(compile, arithmetic, shapes)
    outcome.compile_seconds += time.perf_counter() - started
    work.advance(0)

    @lru_cache(layout.threads * len(devices))
    def segment_inputs(device: Any, index: int) -> tuple[SegmentUtilities, Weights]:
        return segment(resident(device), index)

    thread, untrusted = threading.local(), []

    def run(chunk: tuple[np.ndarray, Plan]) -> tuple[Any, ...]:
        device, index = own_devices()[0], everyone.segment[chunk[0][0]]
        persons, plan = jax.device_put(padded(*chunk))
        part = resident(device).replace(persons=persons)
        own_buffer = getattr(thread, "buffer", None) or buffer(part.rules)
        given = (chunk_of(part, items(part), plan), own_buffer, part, index)
        thread.buffer, *result = work.run(chunk[0], Inputs(*given, *segment_inputs(device, index)))
        return tuple(result)

    def use(chunk: tuple[np.ndarray, Plan], result: Any) -> None:
        rows, (logsum, trusted, found) = chunk[0], result
        outcome.logsum[rows] = logsum
        untrusted.append(rows[~trusted])
        work.advance(int(trusted.sum()))
        if found is not None:
            work.add(rows[trusted], found)

    def identity() -> Any:
        cut = [rows for rows, _ in chunks]
        return region_identity(region), type(work).__name__, work.given, repr(arithmetic), cut

    notes = JournalSection(
        identity if len(chunks) * work.bytes_per_chunk <= MAX_SAVED_BYTES else None
    )
    deal(chunks, run, use, threads=layout.threads, notes=notes, abandoned=work.abandoned)
    return np.sort(np.concatenate(untrusted))


def explain_infeasible(region: Region, rows: Int[np.ndarray, "doubtful"], outcome: Outcome) -> None:
    if len(rows) == 0:
        return
    persons = region.persons.replace(columns={})
    with jax.enable_x64(False):
        rules = jax.device_put(region.rules)
        for offset in range(0, len(rows), REACH_COLUMNS):
            block = persons.take(rows.take(offset + np.arange(REACH_COLUMNS), mode="clip"))
            if offset == 0:
                started = time.perf_counter()
                kernel = earliest_arrivals.lower(rules, block).compile()
                outcome.compile_seconds += time.perf_counter() - started
            arrival, in_window = jax.device_get(kernel(rules, block))
            for column, row in enumerate(rows[offset : offset + REACH_COLUMNS]):
                if reason := explain(region, row, arrival[:, column], in_window[:, column]):
                    outcome.reasons[row] = reason
