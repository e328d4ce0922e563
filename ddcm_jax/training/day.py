"""Drive a learner over a region's persons, each with their own weights or all with one set."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import person_key, seed_words
from ddcm_jax.core.sharding import sharded, whole
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.types import Region
from ddcm_jax.engine.approx import persons_at_a_time
from ddcm_jax.engine.batches import Batches, Chunk, prepare
from ddcm_jax.engine.fingerprint import region_identity
from ddcm_jax.rl.rollout import Progress
from ddcm_jax.runtime.devices import device_limits
from ddcm_jax.runtime.journal import JournalSection
from ddcm_jax.runtime.mesh import on_all_devices, put_whole
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.training.driver import Budget, CurvePoint, Watch, follow, scan_rounds
from ddcm_jax.training.seeds import by_seed, each_seed, seed_rows

TRAINING_STREAM = -1  # in place of a day's number, so that no simulated day shares its key
# No TD error is this many times the span of a day's utilities unless the weights are running away.
DIVERGED = 100.0
MAX_TRAINING_PERSONS = 8_192
NOBODY = "nobody in the region has a feasible day; task=simulate lists the reasons"


class Run(NamedTuple):
    marks: list[CurvePoint]  # with the personal weights of the `watched` rows only
    weights: Any
    trained: Int[np.ndarray, "feasible"]
    seconds: float
    compile_seconds: float


def _with_errors(state: Any, progress: Progress) -> tuple[Any, tuple[Array, Array]]:
    return state, (progress.td_error, progress.squared_td_error)


@jax.jit
def _start_each(algorithm: Any, model: SafeModel, lanes: Int[Array, "lanes"]) -> Any:
    weights = algorithm.value.init(model.day.rules)
    return jax.vmap(lambda row: algorithm.init(weights, model, row[None]))(lanes)


@partial(jax.jit, donate_argnums=4)
def _train_each(
    model: SafeModel,
    lanes: Int[Array, "lanes"],
    seed: UInt32[Array, "2"],
    algorithm: Any,
    state: Any,
    first: Array,
    count: Array,
) -> tuple[Any, Array]:
    hashes = model.day.persons.identifier_hash[lanes]
    keys = jax.vmap(lambda words: person_key(seed, words, TRAINING_STREAM))(hashes)

    def of_person(key: PRNGKeyArray, row: Array, state: Any, number: Array) -> tuple[Any, Any]:
        return _with_errors(
            *algorithm.step(jax.random.fold_in(key, number), state, model, row[None])
        )

    everyone = partial(jax.vmap(of_person, (0, 0, 0, None)), keys, lanes)
    return scan_rounds(everyone, state, (2, len(lanes)), first, count)


@partial(jax.jit, static_argnums=3)
def _start_shared(
    algorithm: Any, model: SafeModel, seeds: UInt32[Array, "*seeds 2"], batch: int
) -> Any:
    def start(key: PRNGKeyArray) -> Any:
        weights = algorithm.value.init(jax.random.split(key)[1], model)
        return algorithm.init(weights, model, jnp.zeros(batch, jnp.int32))

    return whole(each_seed(start, seeds))


@partial(jax.jit, static_argnums=2, donate_argnums=4)
def _train_shared(
    model: SafeModel,
    seeds: UInt32[Array, "*seeds 2"],
    batch: int,
    algorithm: Any,
    state: Any,
    first: Array,
    count: Array,
) -> tuple[Any, Array]:
    feasible_first = jnp.argsort(~model.feasible).astype(jnp.int32)

    def one_round(state: Any, number: Array) -> tuple[Any, Any]:
        def learn(key: PRNGKeyArray, state: Any) -> tuple[Any, Any]:
            who, days = jax.random.split(jax.random.fold_in(jax.random.split(key)[0], number))
            rows = feasible_first[jax.random.randint(who, (batch,), 0, model.feasible.sum())]
            return _with_errors(*algorithm.step(days, state, model, sharded(rows)))

        return each_seed(learn, seeds, state)

    return scan_rounds(one_round, state, (2, seeds.size // 2), first, count)


@jax.jit
def _utility_span(model: SafeModel) -> Float[Array, ""]:
    """Roughly the most that a state's value can be from 0."""
    utilities, hours = model.day.utilities, 24
    rates = (jnp.abs(part).max() for part in (utilities.rate, utilities.item_rate))
    starts = (jnp.abs(part).max(where=part > -jnp.inf, initial=0) for part in model.entries)
    return hours * (1 + jnp.maximum(*rates)) + sum(starts)


def _divergence_check(
    model: SafeModel, who: Callable[[int], str], remedy: str
) -> Callable[[np.ndarray, int], None]:
    limit = DIVERGED * float(_utility_span(model))

    def check(errors: Float[np.ndarray, "2 lanes"], rounds: int) -> None:
        error = np.sqrt(errors[1])
        for lane in np.flatnonzero(~(error < limit))[:1]:
            raise InputError(
                f"training diverged{who(lane)} by iteration {rounds}: TD errors have grown to "
                f"{error[lane]:.3g}. {remedy}"
            )

    return check


def train_each(
    region: Region,
    algorithm: Any,
    budget: Budget,
    seed: int,
    watched: Int[np.ndarray, "watched"],
    remedy: str,
    batch_size: int | None,
    advance: Callable[[float], object],
) -> Run:
    """Weights for each person, which do not depend on who else is trained."""
    together = min(persons_at_a_time(region.rules, days=1), device_limits().lanes // 4)
    batches = Batches(region, batch_size or together)
    waves = -(-len(batches.firsts) // batches.workers)
    share = budget._replace(seconds=budget.seconds / waves)
    notes = batches.notes((with_structure(algorithm), share, seed, watched))

    def run(chunk: Chunk) -> tuple[np.ndarray, list[CurvePoint], Any] | None:
        kept, lanes = np.flatnonzero(chunk.feasible), chunk.lanes
        if len(kept) == 0:
            return None
        rows, identifiers = chunk.rows[kept], region.person_ids[chunk.rows.take(lanes, mode="clip")]
        watch = Watch(
            _divergence_check(
                chunk.model, lambda lane: f" for person {identifiers[lane]!r}", remedy
            ),
            partial(_take, kept[np.isin(rows, watched)]),
            lambda rounds: advance(rounds * len(chunk.rows) / batches.count),
            notes,
            f"from-{chunk.rows[0]}",
            batches.abandoned.is_set,
            agree=float,
        )
        scan = partial(_train_each, chunk.model, lanes, seed_words(seed))
        state = _start_each(algorithm, chunk.model, lanes)
        marks, weights = follow(scan, algorithm, state, share, watch)
        marks = [mark._replace(figures=mark.figures[:, kept]) for mark in marks]
        return rows, marks, _take(kept, weights)

    def compile(chunk: Chunk) -> None:
        state, zero = _start_each(algorithm, chunk.model, chunk.lanes), np.int32(0)
        _utility_span(chunk.model)
        _train_each(chunk.model, chunk.lanes, seed_words(seed), algorithm, state, zero, zero)

    parts = [part for part in batches.map(run, compile, notes) if part]
    if not parts:
        raise InputError(NOBODY)
    rows, listed, weights = zip(*parts, strict=True)
    marks = [[*map(CurvePoint._make, own)] for own in listed]
    # With a budget in seconds, chunks stop at different rounds. Their last marks go together.
    common = min(map(len, marks)) - 1
    joined = [
        CurvePoint(
            min(mark.rounds for mark in same),
            sum(mark.seconds for mark in same) / min(batches.workers, len(parts)),
            np.hstack([mark.figures for mark in same]),
            _join([mark.weights for mark in same]),
        )
        for same in zip(*(own[:common] + own[-1:] for own in marks), strict=True)
    ]
    seconds = max(batches.seconds, joined[-1].seconds)  # the second has those before a break
    return Run(joined, _join(weights), np.concatenate(rows), seconds, batches.compile_seconds)


def _take(rows: np.ndarray, tree: Any) -> Any:
    return jax.tree.map(lambda part: part[rows], tree)


def _join(trees: Any) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def train_shared(
    region: Region,
    algorithm: Any,
    batch: int,
    budget: Budget,
    seeds: Sequence[int],
    remedy: str,
    advance: Callable[[float], object],
) -> list[Run]:
    """One set of weights for each seed, from `batch` random persons in each round."""
    started, words = time.perf_counter(), seed_rows(seeds)
    # In the order of their hashes, so that the order of a file's rows changes nothing.
    rows = region.persons.by_hash[:MAX_TRAINING_PERSONS]
    model = prepare(region := region.take_persons(rows))
    if not model.feasible.any():
        raise InputError(NOBODY)
    notes = JournalSection(
        lambda: (region_identity(region), with_structure(algorithm), batch, budget, words)
    )
    watch = Watch(_divergence_check(model, lambda lane: "", remedy), lambda w: w, advance, notes)
    with on_all_devices():
        everywhere, zero = put_whole(model), np.int32(0)
        scan = partial(_train_shared, everywhere, words, batch)
        state, _ = scan(algorithm, _start_shared(algorithm, everywhere, words, batch), zero, zero)
        compile_seconds = time.perf_counter() - started
        learned = by_seed(*follow(scan, algorithm, state, budget, watch), len(seeds))
    trained = rows[np.asarray(model.feasible)]
    return [Run(*own, trained, own[0][-1].seconds, compile_seconds) for own in learned]
