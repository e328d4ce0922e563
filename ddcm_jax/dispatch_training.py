"""Train a fleet's dispatcher, and measure it against the baselines."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from ddcm_jax.dispatch_checkpoint import DispatcherCheckpoint, describe_fleet
from ddcm_jax.dispatching import DAYS, POLICIES, Dispatch, check_evaluation, dispatch, is_solvable
from ddcm_jax.errors import InputError
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.learn.budget import follow, scan_rounds
from ddcm_jax.learn.ppo import PPOState
from ddcm_jax.learners import learner_settings
from ddcm_jax.learners.fleet import FleetLearner
from ddcm_jax.progress import training_bar
from ddcm_jax.sampling import seed_key, seed_words

TRAINING_STREAM = 2**32 - 1  # in place of a day's number, so that no evaluation shares its days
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

    checkpoint: DispatcherCheckpoint
    curves: pd.DataFrame
    metrics: dict[str, Any]
    evaluation: Dispatch
    policies: pd.DataFrame


@jax.jit
def _start(fleet: Fleet, key: PRNGKeyArray, algorithm: Any) -> PPOState:
    return algorithm.init(*algorithm.agent.untrained(key, fleet))


@partial(jax.jit, donate_argnums=3)
def _train(
    fleet: Fleet, key: PRNGKeyArray, algorithm: Any, state: PPOState, first: Array, count: Array
) -> tuple[PPOState, Array]:
    def one_round(state: PPOState, number: Array) -> tuple[PPOState, Any]:
        state, days = algorithm.step(jax.random.fold_in(key, number), state, fleet)
        return state, [part.mean() for part in (days.matches, days.requests, days.reward)]

    return scan_rounds(one_round, state, (3, 1), first, count)


def _check(figures: np.ndarray, rounds: int) -> None:
    if not np.isfinite(figures).all():
        raise InputError(f"training diverged by iteration {rounds}. Lower learner.step_size")


def train_dispatcher(
    fleet: Fleet,
    learner: str = "ppo_zone",
    *,
    episodes: int | None = None,
    iterations: int | None = None,
    seconds: float | None = None,
    days: int = DAYS,
    seed: int = 0,
    upper_bound: bool = True,
    baselines: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> DispatcherTraining:
    """Train until the first of the given budgets is spent, and then evaluate on fresh `days`."""
    chosen = learner_settings(learner, settings, FleetLearner)
    budget, algorithm = chosen.budget(episodes, iterations, seconds), chosen.algorithm(fleet)
    check_evaluation(days, seed, batch_size)
    started, resident = time.perf_counter(), jax.device_put(fleet)
    keys = jax.random.split(jax.random.fold_in(seed_key(seed_words(seed)), TRAINING_STREAM))
    scan, zero = partial(_train, resident, keys[0]), np.int32(0)
    state, _ = jax.block_until_ready(
        scan(algorithm, _start(resident, keys[1], algorithm), zero, zero)
    )
    compile_seconds = time.perf_counter() - started
    with training_bar(budget, progress) as bar:
        marks, weights = follow(scan, algorithm, state, budget, _check, lambda _: None, bar.update)

    checkpoint = DispatcherCheckpoint(learner, weights, describe_fleet(fleet))
    evaluate = partial(
        dispatch, fleet, days=days, seed=seed, batch_size=batch_size, progress=progress
    )
    evaluation = evaluate(checkpoint, upper_bound=upper_bound)
    names = [name for name in POLICIES if baselines and (name != "fluid" or is_solvable(fleet, 0))]
    compared = [evaluation, *(evaluate(name, upper_bound=False) for name in names)]

    rounds = np.array([mark.rounds for mark in marks])
    matches, requests, reward = np.hstack([mark.figures for mark in marks])
    curves = {
        "iterations": rounds,
        "episodes": rounds * chosen.batch_days,
        "seconds": [mark.seconds for mark in marks],
        "fulfilment": matches / np.where(requests > 0, requests, np.nan),
        "reward_per_day": reward,
    }
    learned = marks[-1].rounds * chosen.batch_days
    metrics = {
        "learner": learner,
        **evaluation.metrics,
        "episodes": learned,
        "iterations": marks[-1].rounds,
        "train_seconds": marks[-1].seconds,
        "compile_seconds": compile_seconds,
        "episodes_per_second": learned / marks[-1].seconds,
    }
    policies = pd.DataFrame([own.metrics for own in compared], columns=COMPARED)
    return DispatcherTraining(checkpoint, pd.DataFrame(curves), metrics, evaluation, policies)
