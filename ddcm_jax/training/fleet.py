"""The fleet's training problem."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import seed_key
from ddcm_jax.engine.loop import Advance
from ddcm_jax.fleet.policies.agents import ShadowPriceAgent
from ddcm_jax.fleet.policies.published import PublishedAgent
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.rl.ppo import PPO, PPOState
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.training.driver import Budget, Callbacks, Problem, Run, train_seeds

TRAINING_STREAM = 2**32 - 1  # in place of a day's number, so that no evaluation shares its days


class Dispatching(Problem[PPO]):
    """Learn one dispatcher for each seed, from a batch of new days in each round."""

    FIGURES = ("matches", "requests", "reward")
    fleet: Fleet

    def _keys(self, lane: UInt32[Array, "2"]) -> PRNGKeyArray:
        """One key for the days, and one for the first weights."""
        return jax.random.split(jax.random.fold_in(seed_key(lane), np.uint32(TRAINING_STREAM)))

    def start(self, lane: Array) -> PPOState:
        agent = cast(ShadowPriceAgent | PublishedAgent, self.algorithm.agent)
        return self.algorithm.init(*agent.untrained(self._keys(lane)[1], self.fleet))

    def learn(self, lane: Array, state: PPOState, number: Array) -> tuple[PPOState, list[Array]]:
        key = jax.random.fold_in(self._keys(lane)[0], number)
        state, days = self.algorithm.step(key, state, self.fleet)
        return state, [getattr(days, name).mean() for name in self.FIGURES]


def train_fleet(
    fleet: Fleet, algorithm: PPO, budget: Budget, seeds: Sequence[int], advance: Advance
) -> list[Run]:
    """Train a dispatcher for each seed."""

    def check(figures: Float[np.ndarray, "figures lanes"], rounds: int) -> None:
        if not np.isfinite(figures).all():
            raise InputError(f"training diverged by iteration {rounds}. Lower learner.step_size")

    callbacks = Callbacks(check, advance, keep=lambda _: None)
    identity = partial(with_structure, fleet)
    return train_seeds(Dispatching(algorithm, fleet), seeds, budget, callbacks, identity)
