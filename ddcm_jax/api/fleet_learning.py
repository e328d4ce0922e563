"""Train a fleet's dispatcher, and measure it against the baselines."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray, UInt32

from ddcm_jax.api.dispatching import (
    DAYS,
    POLICIES,
    Dispatch,
    check_evaluation,
    dispatch,
    is_solvable,
)
from ddcm_jax.core.errors import InputError, check_seeds
from ddcm_jax.core.sharding import whole
from ddcm_jax.dispatch_checkpoint import DispatcherCheckpoint, describe_fleet
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.rl.ppo import PPOState
from ddcm_jax.runtime.journal import JournalSection
from ddcm_jax.runtime.mesh import on_all_devices, put_whole
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.runtime.progress import training_bar
from ddcm_jax.training.driver import CurvePoint, Watch, follow, scan_rounds
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.fleet import FleetLearner
from ddcm_jax.training.seeds import by_seed, each_seed, seed_rows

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


def _keys(key: PRNGKeyArray) -> PRNGKeyArray:
    """For the days, and for the first weights."""
    return jax.random.split(jax.random.fold_in(key, np.uint32(TRAINING_STREAM)))


@jax.jit
def _start(fleet: Fleet, seeds: UInt32[Array, "*seeds 2"], algorithm: Any) -> PPOState:
    def start(key: PRNGKeyArray) -> PPOState:
        return algorithm.init(*algorithm.agent.untrained(_keys(key)[1], fleet))

    return whole(each_seed(start, seeds))


@partial(jax.jit, donate_argnums=3)
def _train(
    fleet: Fleet,
    seeds: UInt32[Array, "*seeds 2"],
    algorithm: Any,
    state: PPOState,
    first: Array,
    count: Array,
) -> tuple[PPOState, Array]:
    def one_round(state: PPOState, number: Array) -> tuple[PPOState, Any]:
        def learn(key: PRNGKeyArray, state: PPOState) -> tuple[PPOState, Any]:
            state, days = algorithm.step(jax.random.fold_in(_keys(key)[0], number), state, fleet)
            return state, [part.mean() for part in (days.matches, days.requests, days.reward)]

        return each_seed(learn, seeds, state)

    return scan_rounds(one_round, state, (3, seeds.size // 2), first, count)


def _check(figures: np.ndarray, rounds: int) -> None:
    if not np.isfinite(figures).all():
        raise InputError(f"training diverged by iteration {rounds}. Lower learner.step_size")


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
    **settings: Any,
) -> DispatcherTraining | list[DispatcherTraining]:
    """Train until the first of the given budgets is spent, and then evaluate on fresh `days`.

    Several seeds give a list, and are trained side by side.
    """
    chosen, seeds = learner_settings(learner, settings, FleetLearner), check_seeds(seed)
    budget = chosen.budget(episodes, iterations, seconds)
    algorithm, words = chosen.algorithm(fleet, len(seeds)), seed_rows(seeds)
    check_evaluation(days, seeds[0], batch_size)
    notes = JournalSection(lambda: (with_structure((fleet, algorithm)), budget, words))
    with on_all_devices(), training_bar(budget, progress) as bar:
        started, resident, zero = time.perf_counter(), put_whole(fleet), np.int32(0)
        scan = partial(_train, resident, words)
        state, _ = jax.block_until_ready(
            scan(algorithm, _start(resident, words, algorithm), zero, zero)
        )
        compile_seconds = time.perf_counter() - started
        watch = Watch(_check, lambda _: None, bar.update, notes)
        learned = by_seed(*follow(scan, algorithm, state, budget, watch), len(seeds))

    names = [name for name in POLICIES if baselines and (name != "fluid" or is_solvable(fleet, 0))]
    trainings = []
    for own, (marks, weights) in zip(seeds, learned, strict=True):
        checkpoint = DispatcherCheckpoint(learner, weights, describe_fleet(fleet))
        evaluate = partial(
            dispatch, fleet, days=days, seed=own, batch_size=batch_size, progress=progress
        )
        compared = [evaluate(checkpoint, upper_bound=upper_bound)]
        compared += [evaluate(name, upper_bound=False) for name in names]
        trainings.append(_training(chosen, checkpoint, marks, compared, compile_seconds))
    return trainings if np.ndim(seed) else trainings[0]


def _training(
    chosen: FleetLearner,
    checkpoint: DispatcherCheckpoint,
    marks: list[CurvePoint],
    compared: list[Dispatch],
    compile_seconds: float,
) -> DispatcherTraining:
    evaluation = compared[0]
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
        "learner": chosen.name,
        **evaluation.metrics,
        "episodes": learned,
        "iterations": marks[-1].rounds,
        "train_seconds": marks[-1].seconds,
        "compile_seconds": compile_seconds,
        "episodes_per_second": learned / marks[-1].seconds,
    }
    policies = pd.DataFrame([own.metrics for own in compared], columns=COMPARED)
    return DispatcherTraining(checkpoint, pd.DataFrame(curves), metrics, evaluation, policies)
