"""The fleet's training problem."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import field
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, UInt32

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import seed_key
from ddcm_jax.engine.loop import Advance
from ddcm_jax.fleet.policies.agents import ShadowPriceAgent
from ddcm_jax.fleet.policies.published import PublishedAgent
from ddcm_jax.fleet.rollout import Totals
from ddcm_jax.fleet.synthetic import CityShape, random_city
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.rl.ppo import PPO, PPOState
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.training.driver import Budget, Callbacks, Problem, Report, Run, train_seeds

TRAINING_STREAM = 2**32 - 1  # in place of a day's number, so that no evaluation shares its days
SHAPES = (CityShape(13, 20, 0, 24), CityShape(4, 30, 4, 12), CityShape(7, 72, 5, 40))
TURNS, BUNDLED_EVERY = (0, 0, 1, 0, 0, 0, 2), 48  # the shapes of successive rounds


class Dispatching(Problem[PPO]):
    """Learn one dispatcher for each seed, from a batch of new days in each round."""

    FIGURES = ("matches", "requests", "reward")
    fleet: Fleet
    initial: PyTree  # weights to start from, or None

    def _keys(self, lane: UInt32[Array, "2"]) -> PRNGKeyArray:
        """One key for the days, and one for the first weights."""
        return jax.random.split(jax.random.fold_in(seed_key(lane), np.uint32(TRAINING_STREAM)))

    def start(self, lane: Array) -> PPOState:
        agent = cast(ShadowPriceAgent | PublishedAgent, self.algorithm.agent)
        weights, critic = agent.untrained(self._keys(lane)[1], self.fleet)
        return self.algorithm.init(weights if self.initial is None else self.initial, critic)

    def step(self, key: PRNGKeyArray, state: PPOState, number: Array) -> tuple[PPOState, Totals]:
        return self.algorithm.step(key, state, self.fleet)

    def learn(self, lane: Array, state: PPOState, number: Array) -> tuple[PPOState, list[Array]]:
        key = jax.random.fold_in(self._keys(lane)[0], number)
        state, days = self.step(key, state, number)
        return state, [getattr(days, name).mean() for name in self.FIGURES]


class AnyCity(Dispatching):
    """Learn from new synthetic cities in each round, and now and then from a bundled fleet."""

    bundled: tuple[Fleet, ...]
    cities: int = field(pytree_node=False)

    def step(self, key: PRNGKeyArray, state: PPOState, number: Array) -> tuple[PPOState, Totals]:
        def on(source: CityShape | Fleet) -> tuple[PPOState, Totals]:
            if isinstance(source, CityShape):
                keys = jax.random.split(jax.random.fold_in(key, 1), self.cities)
                source = jax.vmap(partial(random_city, shape=source))(keys)
            after, days = self.algorithm.step(key, state, source)
            return after, jax.tree.map(lambda own: own.mean(dtype=jnp.float32), days)

        turn = jnp.where(
            number % BUNDLED_EVERY,
            jnp.array(TURNS)[number % len(TURNS)],
            len(SHAPES) + number // BUNDLED_EVERY % len(self.bundled),
        )
        sources: list[CityShape | Fleet] = [*SHAPES, *self.bundled]
        return lax.switch(turn, [partial(on, own) for own in sources])


def train_fleet(
    problem: Dispatching, budget: Budget, seeds: Sequence[int], advance: Advance, report: Report
) -> list[Run]:
    """Train a dispatcher for each seed."""

    def check(figures: Float[np.ndarray, "figures lanes"], rounds: int) -> None:
        if not np.isfinite(figures).all():
            raise InputError(f"training diverged by iteration {rounds}. Lower learner.step_size")

    callbacks = Callbacks(check, advance, keep=lambda _: None, report=report)
    identity = partial(with_structure, problem.replace(algorithm=None))
    return train_seeds(problem, seeds, budget, callbacks, identity)
