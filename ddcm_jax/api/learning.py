"""Learn a region's values, and measure them against the exact model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import jax
import numpy as np
import pandas as pd

from ddcm_jax.api.simulation import check_run
from ddcm_jax.core.errors import InputError, check_seeds, check_whole
from ddcm_jax.day.types import Region
from ddcm_jax.engine.approx import Values
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.progress import training_bar
from ddcm_jax.training.checkpoint import Checkpoint, describe_region, person_digests
from ddcm_jax.training.day import Run, train_each, train_shared
from ddcm_jax.training.evaluation import Evaluation, ExactBenchmark
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.day import DayLearner, Fqi, Shared, environment_for

MAX_PERSONAL_WEIGHTS = 500_000_000
MAX_FQI_NUMBERS = 500_000_000
SCORE_TO_REACH = 0.9


@dataclass(frozen=True, repr=False)
class Training:
    """`evaluation` is None if it was switched off."""

    checkpoint: Checkpoint
    curves: pd.DataFrame
    metrics: dict[str, Any]
    evaluation: Evaluation | None


@overload
def train(region: Region, learner: str = ..., *, seed: int = ..., **options: Any) -> Training: ...
@overload
def train(
    region: Region, learner: str = ..., *, seed: Sequence[int], **options: Any
) -> list[Training]: ...
def train(
    region: Region,
    learner: str = "neural",
    *,
    episodes: int | None = None,
    iterations: int | None = None,
    seconds: float | None = None,
    evaluated_persons: int = 64,
    seed: int | Sequence[int] = 0,
    batch_size: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Training | list[Training]:
    """Train `td`, `td_post`, `fqi`, `neural` or `ppo_day`, until the first given budget is spent.

    The `evaluated_persons` with the lowest identifier hashes are then compared with the exact
    model. A network holds them out of its training, and keeps at least half of the persons for it.
    Several seeds give a list, and their networks are trained side by side.
    """
    chosen = learner_settings(learner, settings, DayLearner)
    budget, count = chosen.budget(episodes, iterations, seconds), len(region.persons.home)
    check_whole("evaluate.persons", evaluated_persons, 0, 2**31)
    seeds = check_seeds(seed)
    check_run(region, batch_size)
    algorithm = chosen.algorithm(int(region.persons.agenda.length.max()), region.clock.steps)
    value_fn: Any = algorithm.value
    remedy = "Raise learner.ridge" if isinstance(chosen, Fqi) else "Lower learner.step_size"
    by_hash, made_for = region.persons.by_hash, describe_region(region)

    with training_bar(budget, progress) as bar:
        if isinstance(chosen, Shared):
            held_out = min(evaluated_persons, count // 2)
            watched, others = np.sort(by_hash[:held_out]), region.take_persons(by_hash[held_out:])
            runs = train_shared(
                others, algorithm, chosen.batch_persons, budget, seeds, remedy, bar.update
            )
            checkpoints = [Checkpoint(learner, value_fn, run.weights, made_for) for run in runs]
        else:
            _check_size(region, chosen, value_fn)
            watched = np.sort(by_hash[:evaluated_persons])
            # The persons already fill the lanes that a vmap over seeds would.
            rest = (watched, remedy, batch_size, lambda rounds: bar.update(rounds / len(seeds)))
            runs = [train_each(region, algorithm, budget, own, *rest) for own in seeds]
            watched = watched[np.isin(watched, runs[0].trained)]
            persons = (region.person_ids, person_digests(region))
            weights = (jax.tree.map(partial(_spread, r.trained, count), r.weights) for r in runs)
            checkpoints = [Checkpoint(learner, value_fn, w, made_for, *persons) for w in weights]

    benchmark = ExactBenchmark.of(region.take_persons(watched), progress) if len(watched) else None
    trainings = [
        *map(partial(_measured, chosen, benchmark, count), seeds, runs, checkpoints, strict=True)
    ]
    return trainings if np.ndim(seed) else trainings[0]


def _measured(
    chosen: DayLearner,
    benchmark: ExactBenchmark | None,
    count: int,
    seed: int,
    run: Run,
    checkpoint: Checkpoint,
) -> Training:
    personal, curves = checkpoint.persons is not None, _curves(run, chosen)
    value_fn = checkpoint.value_fn
    evaluation = None
    if benchmark:
        evaluation = benchmark.evaluate(checkpoint, seed)
        marks = [
            Values(environment_for(value_fn), value_fn, personal, m.weights) for m in run.marks
        ]
        curves = curves.join(benchmark.sampled_scores(marks, seed))

    learned = run.marks[-1].rounds * chosen.round_episodes
    late = curves[curves.iterations > 0.8 * run.marks[-1].rounds]
    metrics = {
        "learner": chosen.name,
        **(evaluation.metrics if evaluation else dict.fromkeys(Evaluation.KEYS)),
        "episodes_to_score_90": _episodes_to_reach(curves),
        "td_error_variance": float(late.td_error_variance.mean()),
        "persons": count,
        "trained_persons": len(run.trained),
        "episodes": learned,
        "iterations": run.marks[-1].rounds,
        "seed": int(seed),
        "train_seconds": run.seconds,
        "compile_seconds": run.compile_seconds,
        "episodes_per_second": learned * (len(run.trained) if personal else 1) / run.seconds,
        "device": device_name(),
    }
    return Training(checkpoint, curves, metrics, evaluation)


def _check_size(region: Region, learner: DayLearner, value_fn: Any) -> None:
    features = sum(part.size for part in value_fn.init(region.rules).values())
    if (count := len(region.persons.home)) * features > MAX_PERSONAL_WEIGHTS:
        raise InputError(
            f"persons: {count:,} persons with {features:,} weights each are past the limit of "
            f"{MAX_PERSONAL_WEIGHTS:,} weights. Choose fewer, or learner=neural"
        )
    states = learner.buffer * region.clock.steps if isinstance(learner, Fqi) else 0
    if states * features > MAX_FQI_NUMBERS:
        raise InputError(
            f"learner.buffer: {states:,} states with {features:,} features each are past the limit "
            f"of {MAX_FQI_NUMBERS:,} numbers"
        )


def _spread(rows: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """Those with no feasible day keep weights of 0."""
    everyone = np.zeros((count, *weights.shape[1:]), weights.dtype)
    everyone[rows] = weights
    return everyone


def _curves(run: Run, learner: DayLearner) -> pd.DataFrame:
    rounds = np.array([mark.rounds for mark in run.marks])
    variance = [float(np.mean(mark.figures[1] - mark.figures[0] ** 2)) for mark in run.marks]
    return pd.DataFrame(
        {
            "iterations": rounds,
            "episodes": rounds * learner.round_episodes,
            "seconds": [mark.seconds for mark in run.marks],
            "td_error_variance": variance,
        }
    )


def _episodes_to_reach(curves: pd.DataFrame) -> float | None:
    """Where the curve first crosses the score, by linear interpolation from 0 at the start."""
    score, episodes = np.append(0, curves.get("score", [])), np.append(0, curves.episodes)
    for reached in np.flatnonzero(score >= SCORE_TO_REACH)[:1]:
        pair = slice(reached - 1, reached + 1)
        return float(np.interp(SCORE_TO_REACH, score[pair], episodes[pair]))
    return None
