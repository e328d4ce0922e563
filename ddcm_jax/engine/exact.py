"""Drive the kernels over a whole population: arithmetic by arithmetic, chunk by chunk."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.chunk_utility import OwnUtilities, SegmentUtilities, chunk_utilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.solver import empty_values
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.exact.weights import Weights, segment_weights
from ddcm_jax.day.feasibility import EarliestArrivals, earliest_arrivals, explain
from ddcm_jax.day.latent import class_regions
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Spans
from ddcm_jax.day.slack import Slack, find_slack
from ddcm_jax.day.types import Region
from ddcm_jax.engine.fingerprint import region_identity
from ddcm_jax.engine.loop import (
    Compiler,
    Timing,
    padded_rows,
    resident,
    run_chunks,
    split_rows,
)
from ddcm_jax.engine.population import Population
from ddcm_jax.engine.work import Inputs, Work
from ddcm_jax.runtime.devices import own_devices
from ddcm_jax.runtime.journal import work_seconds

FEASIBILITY_PERSONS = 32  # in a chunk
MAX_SAVED_BYTES = 2**30
NO_STAYS_FIT = "no day that the utility allows keeps to the limits on the length of its stays"
RULED_OUT = "every day that the rules allow has a utility of minus infinity"


@partial(jax.jit, static_argnums=0)
def _segment(
    arithmetic: Arithmetic, region: Region, tables: Tables, segment: Int[Array, ""]
) -> tuple[SegmentUtilities, Weights]:
    utilities = chunk_utilities(arithmetic.dtype, region, segment).shared
    return utilities, segment_weights(arithmetic, tables, utilities)


@partial(jax.jit, static_argnums=0)
def _own(dtype: str, region: Region) -> OwnUtilities:
    return chunk_utilities(dtype, region, region.persons.segment[0]).own


_buffer = jax.jit(empty_values, static_argnums=(0, 2, 3))


@dataclass
class Outcome:
    logsum: Float[np.ndarray, "persons"]  # −∞ without a feasible day
    reasons: dict[int, str] = field(default_factory=dict)  # by row, for the infeasible
    widened: int = 0  # persons whom float32 could not vouch for
    timing: Timing = field(default_factory=Timing)
    # What each latent class adds to `logsum`: its own, times the person's share in it.
    by_class: list[Float[np.ndarray, "persons"]] = field(default_factory=list)


def arithmetics(region: Region) -> list[Arithmetic]:
    """From the fastest to the one that holds for any utilities."""
    dtypes = list(dict.fromkeys([region.precision, "float64"]))
    if region.discount == 1 and not Behaviour.of(region).nests:
        lists = own_devices()[0].platform == "cpu"
        return [*(Linear(dtype, lists) for dtype in dtypes), Log("float64")]
    return [*map(Log, dtypes)]


def solve_population(region: Region, work: Work, batch_size: int | None) -> Outcome:
    started = work_seconds()
    outcome = Outcome(np.full(len(region.persons.home), -np.inf))
    slack = find_slack(region.rules, region.persons, region.clock)
    explain_infeasible(region, np.flatnonzero(~slack.feasible), outcome)
    work.advance(len(outcome.reasons))
    pending = np.delete(np.arange(len(outcome.logsum)), list(outcome.reasons))
    shares = work.class_shares(region)
    for number, (own, share) in enumerate(zip(class_regions(region), shares, strict=True)):
        work.enter_class(number, share)
        _solve_class(own, slack, pending, work, batch_size, outcome)
        outcome.by_class.append(np.where(np.isfinite(outcome.logsum), outcome.logsum, 0) * share)
    outcome.logsum = np.sum(outcome.by_class, axis=0)
    outcome.logsum[list(outcome.reasons)] = -np.inf
    # Planning the chunks counts too.
    outcome.timing.seconds = work_seconds() - started - outcome.timing.compile_seconds
    return outcome


def _solve_class(
    region: Region,
    slack: Slack,
    pending: Int[np.ndarray, "pending"],
    work: Work,
    batch_size: int | None,
    outcome: Outcome,
) -> None:
    for arithmetic in arithmetics(region):
        if len(pending) == 0:
            break
        with jax.enable_x64(arithmetic.dtype == "float64"):
            pending = _solve_in(arithmetic, region, slack, pending, work, batch_size, outcome)
        if arithmetic.dtype == "float32":
            outcome.widened = max(outcome.widened, len(pending))
    for row in pending.tolist():
        if outcome.logsum[row] != -np.inf:
            raise InputError(
                f"person {region.person_ids[row]!r}: the utility function gives NaN or a value "
                "too large to compute with; only a trip or a start may be minus infinity"
            )
        outcome.reasons[row] = RULED_OUT if region.rules.ends is None else NO_STAYS_FIT


def _solve_in(
    arithmetic: Arithmetic,
    region: Region,
    slack: Slack,
    pending: Int[np.ndarray, "pending"],
    work: Work,
    batch_size: int | None,
    outcome: Outcome,
) -> Int[np.ndarray, "untrusted"]:
    """Take the `pending` persons through the work, and return those whom it cannot vouch for."""
    everyone, untrusted = region.persons, []
    cut = Population(arithmetic, region, slack, pending, batch_size, work)
    tables, layout, chunks, shared = cut.tables, cut.layout, cut.chunks, cut.shared
    here, thread = resident((shared, tables.replace(rules=None))), threading.local()

    def build(compile: Compiler) -> Callable[[tuple[np.ndarray, Plan]], PyTree]:
        (persons, plan, gaps), zero = cut.padded(*chunks[0]), np.zeros((), np.int32)
        part = shared.replace(persons=persons)
        is_own = tables.behaviour.reads_persons  # or else all chunks of a segment share weights
        segment = compile(_segment, arithmetic, part if is_own else shared, tables, zero)
        own = compile(_own, arithmetic.dtype, part)
        buffer = compile(_buffer, arithmetic, tables, layout.rows, layout.lanes)
        chunk = cut.chunk_of(part, tables, own.shapes, plan, gaps)
        work.compile(compile, arithmetic, Inputs(chunk, buffer.shapes, part, zero, *segment.shapes))

        def on_device() -> tuple[Region, Tables]:
            region, tables = here()
            return region, tables.replace(rules=tables.behaviour.refined(region.rules))

        @lru_cache(layout.threads * len(compile.devices))
        def of_segment(device: object, index: int) -> tuple[SegmentUtilities, Weights]:
            return segment(*on_device(), index)

        def run(chunk: tuple[np.ndarray, Plan]) -> PyTree:
            index = everyone.segment[chunk[0][0]]
            persons, plan, gaps = jax.device_put(cut.padded(*chunk))
            part, tables = on_device()
            part = part.replace(persons=persons)
            own_buffer = getattr(thread, "buffer", None) or buffer(tables)
            given = (cut.chunk_of(part, tables, own(part), plan, gaps), own_buffer, part, index)
            weights = (
                segment(part, tables, index) if is_own else of_segment(own_devices()[0], index)
            )
            inputs = Inputs(*given, *weights)
            thread.buffer, *result = work.run(chunk[0], inputs)
            return result

        return run

    def use(chunk: tuple[np.ndarray, Plan], result: PyTree) -> None:
        rows, (logsum, trusted, found) = chunk[0], result
        outcome.logsum[rows] = logsum
        untrusted.append(rows[~trusted])
        work.advance(
            int(trusted.sum()) / classes
            if (classes := len(region.latent_classes))
            else int(trusted.sum())
        )
        if found is not None:
            work.add(rows[trusted], found)

    def identity() -> PyTree:
        rows = [own for own, _ in chunks]
        return (
            region_identity(region),
            type(work).__name__,
            work.given,
            repr(arithmetic),
            rows,
            work.share,
        )

    saved = identity if len(chunks) * work.bytes_per_chunk <= MAX_SAVED_BYTES else None
    run_chunks(chunks, build, use, outcome.timing, identity=saved, threads=layout.threads)
    return np.sort(np.concatenate(untrusted))


def explain_infeasible(region: Region, rows: Int[np.ndarray, "doubtful"], outcome: Outcome) -> None:
    """Add a reason to the outcome for each of these persons whom the rules leave no day."""
    if len(rows) == 0:
        return
    given = (region.rules, Spans.of_periods(region.rules), Spans.of(region.rules.open))
    here, persons = resident(given), region.persons.replace(columns={}, factors={})
    persons = persons.replace(agenda=persons.agenda.required())

    def some(chunk: np.ndarray) -> Persons:
        return persons.take(padded_rows(rows[chunk], FEASIBILITY_PERSONS))

    def build(compile: Compiler) -> Callable[[np.ndarray], EarliestArrivals]:
        search = compile(earliest_arrivals, *given, some(np.arange(1)))
        return lambda chunk: jax.device_get(search(*here(), some(chunk)))

    def use(chunk: np.ndarray, arrivals: EarliestArrivals) -> None:
        for nth, row in enumerate(rows[chunk].tolist()):
            if reason := explain(
                region, row, EarliestArrivals._make(part[nth] for part in arrivals)
            ):
                outcome.reasons[row] = reason

    with jax.enable_x64(False):
        run_chunks(split_rows(len(rows), FEASIBILITY_PERSONS), build, use, outcome.timing)
