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
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.progress import training_bar
from ddcm_jax.training.checkpoint import Checkpoint
from ddcm_jax.training.driver import Run
from ddcm_jax.training.fleet import train_fleet
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.fleet import FleetLearner

COMPARED = ["policy", "fulfilment", "fulfilment_std_error", "pickup_wait_minutes"]
COMPARED += ["empty_minutes_per_match", "reward_per_day"]


@dataclass(frozen=True, repr=False)
class DispatcherTraining:
    """A trained dispatcher and its evaluation, as `train_dispatcher` returns them.

    Attributes:
        checkpoint: The learned weights, for `dispatch` or `save_checkpoint`.
        curves: The fulfilment and the reward per day during training.
        metrics: The figures that `ddcm` writes to `metrics.json`.
        evaluation: The dispatcher's results on fresh days.
        policies: The results of the dispatcher and of the baselines on those same days.
    """

    checkpoint: Checkpoint
    curves: pd.DataFrame
    metrics: Metrics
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
    """Train a dispatcher with PPO until the first given budget is spent, and evaluate it.

    Args:
        fleet: The fleet to train on.
        learner: "ppo_zone", "ppo_feng" (Feng, Gluzman and Dai, 2021) or "ppo_slides".
        episodes: A budget of simulated days. With no budget, the learner's default holds.
        iterations: A budget of iterations.
        seconds: A budget of training time.
        days: How many fresh days to evaluate on.
        seed: The random seed, or several seeds to train side by side.
        upper_bound: Whether to solve the linear program that bounds any policy's fulfilment.
        baselines: Whether to evaluate the baselines too.
        batch_size: How many days to evaluate at a time. None chooses automatically.
        progress: Whether to show progress bars.
        **settings: The learner's settings, such as `step_size`.

    Returns:
        The result, or a list with one for each seed if `seed` is a sequence.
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
