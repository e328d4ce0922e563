"""Train a fleet's dispatcher, and measure it against the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from ddcm_jax.api.dispatching import (
    DAYS,
    POLICIES,
    Dispatch,
    check_evaluation,
    dispatch,
    is_solvable,
)
from ddcm_jax.core.settings import checked_seeds
from ddcm_jax.engine.fingerprint import describe_fleet
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.runtime.progress import training_bar
from ddcm_jax.training.checkpoint import Checkpoint
from ddcm_jax.training.driver import Run
from ddcm_jax.training.fleet import train_fleet
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.fleet import FleetLearner

COMPARED = [
    "policy",
    "fulfilment",
    "fulfilment_std_error",
    "pickup_wait_minutes",
    "empty_minutes_per_match",
    "reward_per_day",
]


@dataclass(frozen=True, repr=False)
class DispatcherTraining:
    """`policies` sets the dispatcher beside the baselines, on the same days."""

    checkpoint: Checkpoint
    curves: pd.DataFrame
    metrics: dict[str, Any]
    evaluation: Dispatch
    policies: pd.DataFrame


@overload
def train_dispatcher(
    fleet: Fleet, learner: str = ..., *, seed: int = ..., **options: Any
) -> DispatcherTraining: ...
@overload
def train_dispatcher(
    fleet: Fleet, learner: str = ..., *, seed: Sequence[int], **options: Any
) -> list[DispatcherTraining]: ...
def train_dispatcher(
    fleet: Fleet,
    learner: str = "ppo_zone",
    *,
    episodes: int | None = None,
    iterations: int | None = None,
    seconds: float | None = None,
    days: int = DAYS,
    seed: int | Sequence[int] = 0,
    upper_bound: bool = True,
    baselines: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
    **settings: object,
) -> DispatcherTraining | list[DispatcherTraining]:
    """Train until the first of the given budgets is spent, and then evaluate on fresh `days`.

    Several seeds give a list, and are trained side by side.
    """
    chosen, seeds = learner_settings(learner, settings, FleetLearner), checked_seeds(seed)
    budget = chosen.budget(episodes, iterations, seconds)
    algorithm = chosen.algorithm(fleet, len(seeds))
    check_evaluation(days, batch_size)
    with training_bar(*budget, progress) as bar:
        runs = train_fleet(fleet, algorithm, budget, seeds, bar.update)
    names = [name for name in POLICIES if baselines and (name != "fluid" or is_solvable(fleet, 0))]

    def evaluated(own_seed: int, run: Run) -> DispatcherTraining:
        checkpoint = Checkpoint(learner, run.weights, describe_fleet(fleet))
        play = partial(dispatch, days=days, seed=own_seed, batch_size=batch_size, progress=progress)
        evaluation = play(fleet, checkpoint, upper_bound=upper_bound)
        compared = [evaluation, *(play(fleet, name, upper_bound=False) for name in names)]
        policies = pd.DataFrame([own.metrics for own in compared], columns=COMPARED)
        matches, requests, reward = np.hstack([point.figures for point in run.curve])
        curves = pd.DataFrame(run.columns(chosen.round_episodes)).assign(
            fulfilment=matches / np.where(requests > 0, requests, np.nan), reward_per_day=reward
        )
        metrics = {"learner": learner, **evaluation.metrics, **run.metrics(chosen.round_episodes)}
        return DispatcherTraining(checkpoint, curves, metrics, evaluation, policies)

    trainings = [*map(evaluated, seeds, runs, strict=True)]
    return trainings if np.ndim(seed) else trainings[0]
