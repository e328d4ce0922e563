"""The day's two training problems: weights for each person, and one network for everyone."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import field
from jaxtyping import Array, Float, Int, PyTree, UInt32

from ddcm_jax.core.arrays import AnyArray, take_rows
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import person_key, seed_key, seed_words
from ddcm_jax.core.sharding import sharded
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.types import Region
from ddcm_jax.engine.approx import persons_at_a_time
from ddcm_jax.engine.batches import Batches, MaskedChunk, prepare
from ddcm_jax.engine.fingerprint import region_identity
from ddcm_jax.engine.loop import Advance
from ddcm_jax.runtime.devices import device_limits
from ddcm_jax.runtime.journal import JournalSection
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.training.driver import (
    Budget,
    Callbacks,
    CurvePoint,
    Lanes,
    Problem,
    Report,
    Run,
    compiled_start,
    train_lanes,
    train_seeds,
)
from ddcm_jax.training.presets.day import DayAlgorithm

TRAINING_STREAM = -1  # in place of a day's number, so that no simulated day shares its key
# Training has diverged once a TD error is this many times the span of a day's utilities.
DIVERGED = 100.0
MAX_TRAINING_PERSONS = 8_192
NOBODY = "nobody in the region has a feasible day; task=simulate lists the reasons"


class PersonalValues(Problem[DayAlgorithm]):
    """Learn separate weights for each person, independently. A lane is a person's row."""

    FIGURES = ("td_error", "squared_td_error")
    model: SafeModel
    seed: UInt32[AnyArray, "2"]

    def start(self, lane: Int[Array, "1"]) -> PyTree:
        weights = cast(LinearValue, self.algorithm.value).init(self.model.day.rules)
        return self.algorithm.init(weights, self.model, lane)

    def learn(self, lane: Array, state: PyTree, number: Array) -> tuple[PyTree, list[Array]]:
        who = self.model.day.persons.identifier_hash[lane[0]]
        key = jax.random.fold_in(person_key(self.seed, who, TRAINING_STREAM), number)
        state, progress = self.algorithm.step(key, state, self.model, lane)
        return state, [progress.td_error, progress.squared_td_error]


class SharedValues(Problem[DayAlgorithm]):
    """Learn one network for each seed, from `batch` random feasible persons in each round."""

    FIGURES = PersonalValues.FIGURES
    model: SafeModel
    feasible_first: Int[AnyArray, "persons"]  # the model's rows
    batch: int = field(pytree_node=False)

    def start(self, lane: UInt32[Array, "2"]) -> PyTree:
        key = jax.random.split(seed_key(lane))[1]
        weights = cast(NeuralValue, self.algorithm.value).init(key, self.model)
        return self.algorithm.init(weights, self.model, jnp.zeros(self.batch, jnp.int32))

    def learn(self, lane: Array, state: PyTree, number: Array) -> tuple[PyTree, list[Array]]:
        key = jax.random.fold_in(jax.random.split(seed_key(lane))[0], number)
        who, days = jax.random.split(key)
        drawn = jax.random.randint(who, (self.batch,), 0, self.model.feasible.sum())
        rows = sharded(self.feasible_first[drawn])
        state, progress = self.algorithm.step(days, state, self.model, rows)
        return state, [progress.td_error, progress.squared_td_error]


@jax.jit
def _utility_span(model: SafeModel) -> Float[Array, ""]:
    """Estimate the largest absolute value that a state can have."""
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


def train_personal(
    region: Region,
    algorithm: DayAlgorithm,
    budget: Budget,
    seed: int,
    evaluated: Int[np.ndarray, "evaluated"],
    remedy: str,
    batch_size: int | None,
    advance: Advance,
    report: Report,
) -> tuple[Run, Int[np.ndarray, "feasible"]]:
    """Train each feasible person, and return their rows too. The curve holds the `evaluated`."""
    together = min(persons_at_a_time(region.rules, days=1), device_limits().lanes // 4)
    batches = Batches(region, batch_size or together)
    share = budget._replace(seconds=budget.seconds / -(-len(batches.chunks) // batches.workers))
    given = (with_structure(algorithm), share, seed, evaluated)
    journal = JournalSection(batches.identity(given))

    def problem(chunk: MaskedChunk) -> tuple[Problem, Lanes]:
        return PersonalValues(algorithm, chunk.model, seed_words(seed)), chunk.lanes[:, None]

    def run(chunk: MaskedChunk) -> tuple[np.ndarray, list[CurvePoint], PyTree] | None:
        if len(rows := chunk.rows[chunk.feasible]) == 0:
            return None
        names = region.person_ids[chunk.rows.take(chunk.lanes, mode="clip")]
        callbacks = Callbacks(
            _divergence_check(chunk.model, lambda lane: f" for person {names[lane]!r}", remedy),
            lambda rounds: advance(rounds * len(chunk.rows) / len(region.person_ids)),
            partial(take_rows, rows=chunk.feasible[np.isin(rows, evaluated)]),
            agree=float,
            report=report,
        )
        run = train_lanes(*problem(chunk), share, callbacks, journal, f"from-{chunk.rows[0]}")
        return rows, *run.of_lanes(chunk.feasible, slice(None))[:2]

    def warm_up(chunk: MaskedChunk) -> None:
        _utility_span(chunk.model)
        compiled_start(*problem(chunk))

    parts = [part for part in batches.map(run, warm_up, given, lambda _: None) if part]
    if not parts:
        raise InputError(NOBODY)
    rows, curves, weights = zip(*parts, strict=True)
    # With a budget in seconds, chunks stop at different rounds. Their last points go together.
    common, workers = min(map(len, curves)) - 1, min(batches.workers, len(parts))
    curve = []
    for points in zip(*([*own[:common], own[-1]] for own in curves), strict=True):
        rounds, seconds, figures, kept = zip(*points, strict=True)
        mean_seconds = sum(seconds) / workers
        curve.append(CurvePoint(min(rounds), mean_seconds, np.hstack(figures), _join(kept)))
    # The curve's seconds include those before the run was resumed.
    timing = replace(batches.timing, seconds=max(batches.timing.seconds, curve[-1].seconds))
    return Run(curve, _join(weights), timing), np.concatenate(rows)


def _join(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def train_shared(
    region: Region,
    algorithm: DayAlgorithm,
    batch: int,
    budget: Budget,
    seeds: Sequence[int],
    remedy: str,
    advance: Advance,
    report: Report,
) -> list[tuple[Run, Int[np.ndarray, "feasible"]]]:
    """Train a network for each seed, and return the rows of the persons whom it saw too."""
    # In the order of their hashes, so that the order of a file's rows changes nothing.
    started, rows = time.perf_counter(), region.persons.by_hash[:MAX_TRAINING_PERSONS]
    model = prepare(region := region.take_persons(rows))
    if not (feasible := np.asarray(model.feasible)).any():
        raise InputError(NOBODY)
    problem = SharedValues(algorithm, model, np.argsort(~feasible, kind="stable"), batch)
    callbacks = Callbacks(_divergence_check(model, lambda lane: "", remedy), advance, report=report)
    preparing = time.perf_counter() - started
    runs = train_seeds(problem, seeds, budget, callbacks, lambda: (region_identity(region), batch))
    runs[0].timing.compile_seconds += preparing  # all the seeds share one timing
    return [(run, rows[feasible]) for run in runs]
