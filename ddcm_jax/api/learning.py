"""Learn a region's values, and measure them against the exact model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast, overload

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int

from ddcm_jax.api.simulation import check_run, time_metrics
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Seed, checked, checked_seeds, whole_number
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.day.regrid import on_grid
from ddcm_jax.day.types import Region
from ddcm_jax.engine.approx import Values
from ddcm_jax.engine.fingerprint import describe_region, person_digests
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.progress import training_bar
from ddcm_jax.training.checkpoint import Checkpoint
from ddcm_jax.training.day import train_personal, train_shared
from ddcm_jax.training.driver import Callback, Run, reporting
from ddcm_jax.training.evaluation import Evaluation, ExactBenchmark
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.day import DayLearner, Fqi, Shared, environment_for

MAX_PERSONAL_WEIGHTS = 500_000_000
MAX_FQI_NUMBERS = 500_000_000
GOOD_SCORE = 0.9


@dataclass(frozen=True, repr=False)
class Training:
    """A learned value function and its accuracy, as `train` returns them.

    Attributes:
        checkpoint: The learned weights, for `simulate`, `evaluate` or `save_checkpoint`.
        curves: The variance of the TD error, and any sampled scores, during training.
        metrics: The figures that `ddcm` writes to `metrics.json`.
        evaluation: The comparison with the exact model, or None if nobody was evaluated.
    """

    checkpoint: Checkpoint
    curves: pd.DataFrame
    metrics: Metrics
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
    callback: Callback | None = None,
    **settings: object,
) -> Training | list[Training]:
    """Learn the day model's values until the first given budget is spent, and evaluate them.

    Args:
        region: The region to train on.
        learner: "td", "td_post", "fqi", "neural" or "ppo_day".
        episodes: A budget of simulated days. With no budget, the learner's default holds.
        iterations: A budget of iterations.
        seconds: A budget of training time.
        evaluated_persons: How many persons, by lowest identifier hash, to compare with the exact
            model. A network holds them out of its training, up to half of all persons.
        seed: The random seed, or several. Networks for several seeds are trained side by side.
        batch_size: How many persons a linear learner trains at a time. None chooses automatically.
        progress: Whether to show progress bars.
        callback: Called every few seconds with a dict of the `seed`, `iterations`, `episodes`,
            `seconds`, `td_error` and `squared_td_error`. Each batch of persons counts from 0.
        **settings: The learner's settings, such as `trace_decay`.

    Returns:
        The result, or a list with one for each seed if `seed` is a sequence.
    """
    region, chosen = on_grid(region), learner_settings(learner, settings, DayLearner)
    budget, count = chosen.budget(episodes, iterations, seconds), len(region.persons.home)
    evaluated_persons = whole_number("evaluate.persons", evaluated_persons, 0, 2**31)
    seeds = checked_seeds(seed)
    check_run(region, batch_size)
    algorithm = chosen.algorithm(int(region.persons.agenda.length.max()), region.clock.steps)
    value_fn = cast(LinearValue | NeuralValue, algorithm.value)
    remedy = "Raise learner.ridge" if isinstance(chosen, Fqi) else "Lower learner.step_size"
    by_hash, made_for = region.persons.by_hash, describe_region(region)
    report = partial(reporting, callback, round_episodes=chosen.round_episodes)

    with training_bar(*budget, progress) as bar:
        if isinstance(chosen, Shared):
            evaluated = np.sort(by_hash[: min(evaluated_persons, count // 2)])
            others, batch = region.take_persons(by_hash[len(evaluated) :]), chosen.batch_persons
            runs = train_shared(
                others, algorithm, batch, budget, seeds, remedy, bar.update, report(seeds)
            )
        else:
            _check_size(region, chosen, cast(LinearValue, value_fn))
            evaluated = np.sort(by_hash[:evaluated_persons])
            # Persons are already trained side by side, so the seeds run one after another.
            rest = (evaluated, remedy, batch_size, lambda rounds: bar.update(rounds / len(seeds)))
            runs = [
                train_personal(region, algorithm, budget, own, *rest, report([own]))
                for own in seeds
            ]
            evaluated = evaluated[np.isin(evaluated, runs[0][1])]
    personal = not isinstance(chosen, Shared)
    benchmark = None
    if len(evaluated):
        benchmark = ExactBenchmark.of(region.take_persons(evaluated), progress)

    def measured(own_seed: int, run: Run, trained: Int[np.ndarray, "feasible"]) -> Training:
        checkpoint = Checkpoint(learner, run.weights, made_for, value_fn)
        if personal:
            weights = jax.tree.map(partial(_spread, trained, count), run.weights)
            persons = (region.person_ids, person_digests(region))
            checkpoint = Checkpoint(learner, weights, made_for, value_fn, *persons)
        variance = [np.mean(point.figures[1] - point.figures[0] ** 2) for point in run.curve]
        curves = pd.DataFrame(run.columns(chosen.round_episodes)).assign(td_error_variance=variance)
        evaluation = benchmark.evaluate(checkpoint, own_seed) if benchmark else None
        if benchmark:
            values = partial(Values, environment_for(value_fn), value_fn, personal)
            points = [values(point.weights) for point in run.curve]
            curves = curves.join(benchmark.sampled_scores(points, own_seed))
        late = curves[curves.iterations > 0.8 * curves.iterations.max()]
        metrics = {
            "learner": learner,
            **(evaluation.metrics if evaluation else dict.fromkeys(Evaluation.KEYS)),
            "episodes_to_score_90": _episodes_to_good_score(curves),
            "td_error_variance": float(late.td_error_variance.mean()),
            "persons": count,
            "trained_persons": len(trained),
            "seed": own_seed,
            **time_metrics(region.clock),
            **run.metrics(chosen.round_episodes, len(trained) if personal else 1),
            "device": device_name(),
        }
        return Training(checkpoint, curves, metrics, evaluation)

    trainings = [measured(own, *run) for own, run in zip(seeds, runs, strict=True)]
    return trainings if np.ndim(seed) else trainings[0]


def _check_size(region: Region, learner: DayLearner, value_fn: LinearValue) -> None:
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
    """Give every person a row of weights, which is 0 for those who have no feasible day."""
    everyone = np.zeros((count, *weights.shape[1:]), weights.dtype)
    everyone[rows] = weights
    return everyone


def _episodes_to_good_score(curves: pd.DataFrame) -> float | None:
    """Interpolate the episodes at which the score, 0 at the start, first reaches `GOOD_SCORE`."""
    score, episodes = np.append(0, curves.get("score", [])), np.append(0, curves.episodes)
    for first in np.flatnonzero(score >= GOOD_SCORE)[:1]:
        pair = slice(first - 1, first + 1)
        return float(np.interp(GOOD_SCORE, score[pair], episodes[pair]))
    return None


def evaluate(
    region: Region, checkpoint: Checkpoint, *, seed: int = 0, progress: bool = False
) -> Evaluation:
    """Compare a checkpoint's days with the exact model's, for all of a region's persons.

    Args:
        region: The region, which must match the one that the checkpoint was trained for.
        checkpoint: The learned values.
        seed: The random seed.
        progress: Whether to show a progress bar.

    Returns:
        The errors by person and by mode, and their summary.
    """
    region, seed = on_grid(region), checked("seed", seed, Seed)
    check_run(region, None)
    checkpoint.values_for(region)  # so that a mismatch is refused before anything is solved
    if (benchmark := ExactBenchmark.of(region, progress)) is None:
        raise InputError("nobody in the region has a feasible day")
    return benchmark.evaluate(checkpoint, seed)
