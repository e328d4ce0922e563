"""Train a fleet's dispatcher, and measure it against the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from ddcm_jax.api.dispatching import (
    MAX_STEP_MINUTES,
    Dispatch,
    check_evaluation,
    dispatch,
    fluid_step,
    told_of,
)
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import checked_seeds
from ddcm_jax.engine.fingerprint import describe_fleet
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.io.fleet import BUNDLED, load_fleet
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.progress import training_bar
from ddcm_jax.training.checkpoint import Checkpoint
from ddcm_jax.training.driver import Callback, Run, reporting
from ddcm_jax.training.fleet import AnyCity, Dispatching, train_fleet
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.fleet import FleetLearner, PpoCity

BASELINES = ("random", "greedy", "lookahead", "fluid")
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


def _problem(
    learner: FleetLearner, fleet: Fleet, seeds: int, start: Checkpoint | None
) -> Dispatching:
    if start is not None:
        start.dispatcher_for(fleet)
        if start.learner != learner.name:
            raise InputError(f"{start.source}: to start from it, train learner={start.learner}")
    given = (learner.algorithm(fleet, seeds), fleet, start and start.weights)
    if isinstance(learner, PpoCity) and learner.cities:
        return AnyCity(*given, tuple(map(load_fleet, BUNDLED.values())), learner.cities)
    return Dispatching(*given)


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
    start: Checkpoint | None = None,
    days: int | None = None,
    seed: int | Sequence[int] = 0,
    forecast: Fleet | None = None,
    replay: bool = False,
    upper_bound: bool = True,
    hindsight: bool = False,
    baselines: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
    **settings: object,
) -> DispatcherTraining | list[DispatcherTraining]:
    """Train a dispatcher with PPO until the first given budget is spent, and evaluate it.

    Args:
        fleet: The fleet to train on.
        learner: "ppo_zone", "ppo_city", "ppo_atomic", "ppo_feng" (Feng, Gluzman and Dai, 2021),
            "ppo_feng_cpu" or "ppo_slides".
        episodes: A budget of simulated days. With no budget, the learner's default holds.
        iterations: A budget of iterations.
        seconds: A budget of training time.
        start: A checkpoint of the same learner, whose policy the training starts from.
        days: How many fresh days to evaluate on, as for `dispatch`.
        seed: The random seed, or several seeds to train side by side.
        forecast: A fleet whose request rates are trained on, and told in the evaluation.
        replay: Whether to evaluate on the days of the `requests` table.
        upper_bound: Whether to bound any policy's fulfilment and reward on the mean demand.
        hindsight: Whether to bound each evaluated day's reward too.
        baselines: Whether to evaluate the baselines too.
        batch_size: How many days to evaluate at a time. None chooses automatically.
        progress: Whether to show progress bars.
        callback: Called every few seconds with a dict of the `seed`, `iterations`, `episodes`,
            `seconds`, and a training day's mean `matches`, `requests` and `reward`.
        **settings: The learner's settings, such as `step_size`.

    Returns:
        The result, or a list with one for each seed if `seed` is a sequence.
    """
    chosen, seeds = learner_settings(learner, settings, FleetLearner), checked_seeds(seed)
    chosen = chosen.sized_for(fleet, len(seeds))
    budget = chosen.budget(episodes, iterations, seconds)
    problem = _problem(chosen, told_of(fleet, forecast), len(seeds), start)
    days = check_evaluation(fleet, days, replay, hindsight, batch_size)
    with training_bar(*budget, progress) as bar:
        runs = train_fleet(
            problem, budget, seeds, bar.update, reporting(callback, seeds, chosen.round_episodes)
        )
    names = [
        name
        for name in BASELINES
        if baselines and (name != "fluid" or fluid_step(fleet) <= MAX_STEP_MINUTES)
    ]

    def evaluated(own_seed: int, run: Run) -> DispatcherTraining:
        checkpoint = Checkpoint(learner, run.weights, describe_fleet(fleet))
        play = partial(
            dispatch,
            days=days,
            seed=own_seed,
            forecast=forecast,
            replay=replay,
            batch_size=batch_size,
            progress=progress,
        )
        evaluation = play(fleet, checkpoint, upper_bound=upper_bound, hindsight=hindsight)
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
