"""Drive a learner over a region's persons, one jitted scan at a time, within a budget."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from ddcm_jax.day.exact.layout import device_limits
from ddcm_jax.day.learned.batches import Batches, Chunk, prepare
from ddcm_jax.day.learned.days import persons_at_a_time
from ddcm_jax.day.learned.safe import SafeModel
from ddcm_jax.day.types import Region
from ddcm_jax.errors import InputError
from ddcm_jax.learn.rollout import Progress
from ddcm_jax.sampling import person_key, seed_key, seed_words

SCAN_ROUNDS = 50
SCAN_SECONDS = 2.0
MARK_GROWTH = 1.2
TRAINING_STREAM = -1  # in place of a day's number, so that no simulated day shares its key
# No TD error is this many times the span of a day's utilities unless the weights are running away.
DIVERGED = 100.0
MOST_TRAINING_PERSONS = 8_192
NOBODY = "nobody in the region has a feasible day; task=simulate lists the reasons"


class Budget(NamedTuple):
    rounds: float  # infinite if only the seconds count
    seconds: float


class Mark(NamedTuple):
    """A point of the learning curve."""

    rounds: int
    seconds: float
    td_error_variance: Float[np.ndarray, "persons"]  # since the last mark
    weights: Any


class Run(NamedTuple):
    marks: list[Mark]  # with the personal weights of the `watched` rows only
    weights: Any
    trained: Int[np.ndarray, "feasible"]
    seconds: float
    compile_seconds: float


def _scan(
    one_round: Callable[[Any, Array], tuple[Any, Progress]],
    state: Any,
    lanes: int,
    first: Array,
    count: Array,
) -> tuple[Any, Float[Array, "2 lanes"]]:
    """`count` rounds, and the sums of their errors. Any count shares one compilation."""

    def learn(state: Any, number: Array) -> tuple[Any, Array]:
        state, progress = one_round(state, number)
        errors = jnp.stack([progress.td_error, progress.squared_td_error]).reshape(2, lanes)
        return state, errors.astype(jnp.float32)

    def maybe(state: Any, nth: Array) -> tuple[Any, Array]:
        idle = jnp.zeros((2, lanes), jnp.float32)
        return lax.cond(nth < count, learn, lambda state, _: (state, idle), state, first + nth)

    state, errors = lax.scan(maybe, state, jnp.arange(SCAN_ROUNDS, dtype=jnp.int32))
    return state, errors.sum(axis=0)


@jax.jit
def _start_each(algorithm: Any, model: SafeModel, lanes: Int[Array, "lanes"]) -> Any:
    weights = algorithm.value.init(model.day.rules)
    return jax.vmap(lambda row: algorithm.init(weights, model, row[None]))(lanes)


@partial(jax.jit, donate_argnums=4)
def _train_each(
    algorithm: Any,
    model: SafeModel,
    lanes: Int[Array, "lanes"],
    seed: UInt32[Array, "2"],
    state: Any,
    first: Array,
    count: Array,
) -> tuple[Any, Array]:
    hashes = model.day.persons.identifier_hash[lanes]
    keys = jax.vmap(lambda words: person_key(seed, words, TRAINING_STREAM))(hashes)

    def of_person(key: PRNGKeyArray, row: Array, state: Any, number: Array) -> tuple[Any, Progress]:
        return algorithm.step(jax.random.fold_in(key, number), state, model, row[None])

    everyone = partial(jax.vmap(of_person, (0, 0, 0, None)), keys, lanes)
    return _scan(everyone, state, len(lanes), first, count)


@partial(jax.jit, static_argnums=3)
def _start_shared(algorithm: Any, model: SafeModel, key: PRNGKeyArray, batch: int) -> Any:
    return algorithm.init(algorithm.value.init(key, model), model, jnp.zeros(batch, jnp.int32))


@partial(jax.jit, donate_argnums=3)
def _train_shared(
    algorithm: Any, model: SafeModel, key: PRNGKeyArray, state: Any, first: Array, count: Array
) -> tuple[Any, Array]:
    batch = state.buffer.instance.shape[1:]
    feasible_first = jnp.argsort(~model.feasible).astype(jnp.int32)

    def one_round(state: Any, number: Array) -> tuple[Any, Progress]:
        who, days = jax.random.split(jax.random.fold_in(key, number))
        rows = feasible_first[jax.random.randint(who, batch, 0, model.feasible.sum())]
        return algorithm.step(days, state, model, rows)

    return _scan(one_round, state, 1, first, count)


@jax.jit
def _utility_span(model: SafeModel) -> Float[Array, ""]:
    """Roughly the most that a state's value can be from 0."""
    utilities, hours = model.day.utilities, 24
    rates = (jnp.abs(part).max() for part in (utilities.rate, utilities.item_rate))
    starts = (jnp.abs(part).max(where=part > -jnp.inf, initial=0) for part in model.entries)
    return hours * (1 + jnp.maximum(*rates)) + sum(starts)


def _follow(
    scan: Callable[[Any, Any, Any], tuple[Any, Array]],
    state: Any,
    budget: Budget,
    check: Callable[[np.ndarray, int], None],
    keep: Callable[[Any], Any],
    advance: Callable[[int], object],
    abandoned: Callable[[], bool] = bool,
) -> tuple[list[Mark], Any]:
    """Scan until the budget is spent, with marks at rounds that depend on nothing else."""
    started, done, marked, sums = time.perf_counter(), 0, 0, np.zeros(())
    marks: list[Mark] = []
    count, finished = 1, False
    while not finished:
        target = min(max(marked + 1, round(marked * MARK_GROWTH)), budget.rounds)
        count = int(min(count, target - done, SCAN_ROUNDS))
        state, summed = scan(state, np.int32(done), np.int32(count))
        done, errors = done + count, np.asarray(summed)
        check(errors[1] / count, done)
        advance(count)
        sums, seconds = sums + errors, time.perf_counter() - started
        finished = done >= budget.rounds or seconds >= budget.seconds or abandoned()
        if finished or done == target:
            weights = jax.tree.map(np.array, state.weights)
            mean, square = sums / (done - marked)
            marks.append(Mark(done, seconds, square - mean**2, keep(weights)))
            marked, sums = done, np.zeros(())
        count = math.ceil(min(SCAN_SECONDS, budget.seconds - seconds) * done / seconds)
    # No later round has shown the last update's errors.
    if not all(np.isfinite(part).all() for part in jax.tree.leaves(weights)):
        check(np.full_like(errors[1], np.nan), done)
    return marks, weights


def _divergence_check(
    model: SafeModel, who: Callable[[int], str], remedy: str
) -> Callable[[np.ndarray, int], None]:
    limit = DIVERGED * float(_utility_span(model))

    def check(squared_error: Float[np.ndarray, "lanes"], rounds: int) -> None:
        error = np.sqrt(squared_error)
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
    waves = -(-len(batches.firsts) // batches.threads)
    share = budget._replace(seconds=budget.seconds / waves)

    def run(chunk: Chunk) -> tuple[np.ndarray, list[Mark], Any] | None:
        kept, lanes = np.flatnonzero(chunk.feasible), chunk.lanes
        if len(kept) == 0:
            return None
        rows, identifiers = chunk.rows[kept], region.person_ids[chunk.rows.take(lanes, mode="clip")]
        marks, weights = _follow(
            partial(_train_each, algorithm, chunk.model, lanes, seed_words(seed)),
            _start_each(algorithm, chunk.model, lanes),
            share,
            _divergence_check(
                chunk.model, lambda lane: f" for person {identifiers[lane]!r}", remedy
            ),
            partial(_take, kept[np.isin(rows, watched)]),
            lambda rounds: advance(rounds * len(chunk.rows) / batches.count),
            batches.abandoned.is_set,
        )
        marks = [mark._replace(td_error_variance=mark.td_error_variance[kept]) for mark in marks]
        return rows, marks, _take(kept, weights)

    def compile(chunk: Chunk) -> None:
        state, zero = _start_each(algorithm, chunk.model, chunk.lanes), np.int32(0)
        _utility_span(chunk.model)
        _train_each(algorithm, chunk.model, chunk.lanes, seed_words(seed), state, zero, zero)

    parts = [part for part in batches.map(run, compile) if part]
    if not parts:
        raise InputError(NOBODY)
    rows, marks, weights = zip(*parts, strict=True)
    # With a budget in seconds, chunks stop at different rounds. Their last marks go together.
    common = min(map(len, marks)) - 1
    joined = [
        Mark(
            min(mark.rounds for mark in same),
            sum(mark.seconds for mark in same) / min(batches.threads, len(parts)),
            *_join([mark[2:] for mark in same]),
        )
        for same in zip(*(own[:common] + own[-1:] for own in marks), strict=True)
    ]
    return Run(
        joined, _join(weights), np.concatenate(rows), batches.seconds, batches.compile_seconds
    )


def _take(rows: np.ndarray, tree: Any) -> Any:
    return jax.tree.map(lambda part: part[rows], tree)


def _join(trees: Any) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def train_shared(
    region: Region,
    algorithm: Any,
    batch: int,
    budget: Budget,
    seed: int,
    remedy: str,
    advance: Callable[[float], object],
) -> Run:
    """One set of weights, from `batch` random persons in each round."""
    started = time.perf_counter()
    # In the order of their hashes, so that the order of a file's rows changes nothing.
    rows = region.persons.by_hash[:MOST_TRAINING_PERSONS]
    model = prepare(region.take_persons(rows))
    if not model.feasible.any():
        raise InputError(NOBODY)
    keys = jax.random.split(seed_key(seed_words(seed)))
    scan = partial(_train_shared, algorithm, model, keys[0])
    state, _ = scan(_start_shared(algorithm, model, keys[1], batch), np.int32(0), np.int32(0))
    check = _divergence_check(model, lambda lane: "", remedy)
    compile_seconds = time.perf_counter() - started
    marks, weights = _follow(scan, state, budget, check, lambda weights: weights, advance)
    return Run(marks, weights, rows[np.asarray(model.feasible)], marks[-1].seconds, compile_seconds)
