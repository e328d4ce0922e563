"""TD(λ) for the logsum value of an environment with known transitions.

Each step draws a *round* of episodes from the logit policy of the current weights, adds it to a
buffer, and replays the buffer from its oldest round to its newest, with one update for each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import strongly_typed
from ddcm_jax.core.environment import Lookahead, ValueFn
from ddcm_jax.rl.returns import harmonic_step_size, td_errors, traced_errors
from ddcm_jax.rl.rollout import Progress, blank_start, draw_round, push

REWARDS = ("expected", "realised", "utility")


class Round[Obs](NamedTuple):
    instance: PyTree
    observation: Obs
    reward: Float[Array, "instances episodes horizon"]
    discount: Float[Array, "instances episodes horizon"]
    active: Bool[Array, "instances episodes horizon"]


class TDState(PyTreeNode):
    weights: PyTree
    optimizer_state: optax.OptState
    buffer: Round  # with a first axis of rounds
    rounds: Int[Array, ""]


class TDLambda[Params, State, Action, Obs](PyTreeNode):
    """TD(λ) with a replay buffer, which learns the logsum value of an environment.

    The float settings are pytree leaves, so a sweep over them can be vmapped or compiled once.

    Attributes:
        env: An environment whose transitions are known.
        value: `value(weights, params, instance)` is the function V̂ of an observation.
        horizon: The largest number of decisions in an episode.
        reward: What the choice's Gumbel error adds to the environment's reward. "expected" adds
            its mean given the choice, −log π, so that δ is the logsum less V̂(s). "realised" also
            adds the zero-mean draw by which the best option differs from the logsum. "utility"
            adds nothing, which drops the value of choice and does not learn the logsum.
        episodes: The episodes of each instance in a round.
        buffer_rounds: The rounds that the replay buffer holds.
        epochs: The passes over the buffer in a step.
        optimizer: Transforms each gradient before the step size scales it.
        trace_decay: λ, from 0 for one-step updates to 1 for Monte Carlo returns.
        step_size: α₀ in the step size of round n, which is α₀ (a / (a + n − 1))^b.
        step_scale: a in that schedule.
        step_power: b in that schedule.
    """

    env: Lookahead[Params, State, Action, Obs] = field(pytree_node=False)
    value: ValueFn[Params, Obs] = field(pytree_node=False)
    horizon: int = field(pytree_node=False)
    reward: str = field(pytree_node=False, default="expected")
    episodes: int = field(pytree_node=False, default=10)
    buffer_rounds: int = field(pytree_node=False, default=10)
    epochs: int = field(pytree_node=False, default=3)
    optimizer: optax.GradientTransformation = field(pytree_node=False, default=optax.identity())
    trace_decay: float = 0.8
    step_size: float = 0.5
    step_scale: float = 30.0
    step_power: float = 1.0

    def init(self, weights: PyTree, params: Params, instances: PyTree) -> TDState:
        """Make the learner's first state.

        Args:
            weights: The value function's initial weights.
            params: The environment's data.
            instances: Instances along a first axis, in the shape that each step will get.

        Returns:
            The state, whose `weights` are the current ones.
        """
        if self.reward not in REWARDS:
            raise ValueError(f"reward must be one of {REWARDS}, not {self.reward!r}")
        weights, rounds = strongly_typed(weights), self.buffer_rounds
        _, seen = blank_start(self.env, params, instances, rounds, self.episodes, self.horizon)
        repeated = jax.tree.map(lambda part: jnp.stack([part] * rounds), instances)
        buffer = Round(repeated, seen.observation, seen.reward, seen.discount, seen.done)
        return TDState(weights, self.optimizer.init(weights), buffer, jnp.zeros((), jnp.int32))

    def step(
        self, key: PRNGKeyArray, state: TDState, params: Params, instances: PyTree
    ) -> tuple[TDState, Progress]:
        """Draw a round of episodes, and update the weights on the replay buffer.

        Args:
            key: A random key.
            state: The state from `init` or the previous step.
            params: The environment's data.
            instances: The instances to draw episodes for, along a first axis.

        Returns:
            The new state, and the round's mean `soft_return`, `td_error` and `squared_td_error`.
        """
        drawn, progress = self._draw(key, state.weights, params, instances)
        buffer, rounds = push(state.buffer, drawn, state.rounds), state.rounds + 1
        size = harmonic_step_size(rounds, self.step_size, self.step_scale, self.step_power)

        def update(carry: tuple[PyTree, optax.OptState], age: Array) -> tuple[tuple, None]:
            weights, optimizer_state = carry
            batch = jax.tree.map(lambda part: part[(rounds + age) % self.buffer_rounds], buffer)
            gradient = jax.grad(self._loss)(weights, params, batch)
            change, optimizer_state = self.optimizer.update(gradient, optimizer_state, weights)
            return (optax.tree.add_scale(weights, -size, change), optimizer_state), None

        order = jnp.arange(self.epochs * self.buffer_rounds, dtype=jnp.int32)
        start = (state.weights, state.optimizer_state)
        (weights, optimizer_state), _ = lax.scan(update, start, order)
        return TDState(weights, optimizer_state, buffer, rounds), progress

    def _draw(
        self, key: PRNGKeyArray, weights: PyTree, params: Params, instances: PyTree
    ) -> tuple[Round, Progress]:
        noise_key, key = jax.random.split(key)
        episodes, values = draw_round(
            key, self.env, self.value, weights, params, instances, self.episodes, self.horizon
        )
        reward = episodes.reward if self.reward == "utility" else episodes.soft_reward
        if self.reward == "realised":
            reward += jax.random.gumbel(noise_key, reward.shape, reward.dtype) - np.euler_gamma
        drawn = Round(instances, episodes.observation, reward, episodes.discount, episodes.active)
        return drawn, Progress.of(episodes, _errors(drawn, values))

    def _loss(self, weights: PyTree, params: Params, batch: Round) -> Float[Array, ""]:
        """A surrogate loss whose gradient is the TD(λ) update −Σ δ_t e_t, averaged over steps."""

        def of_instance(instance: PyTree, observations: Obs) -> Float[Array, "episodes horizon"]:
            return jax.vmap(jax.vmap(self.value(weights, params, instance)))(observations)

        values = jax.vmap(of_instance)(batch.instance, batch.observation)
        errors = _errors(batch, lax.stop_gradient(values))
        gae = jax.vmap(jax.vmap(traced_errors, (0, 0, None)), (0, 0, None))
        advantage = gae(errors, batch.discount, self.trace_decay)
        return -jnp.where(batch.active, advantage * values, 0).mean()


def _errors(batch: Round, values: Float[Array, "instances episodes horizon"]) -> Array:
    values = jnp.where(batch.active, values, 0)
    errors = jax.vmap(jax.vmap(td_errors))(batch.reward, batch.discount, values)
    return jnp.where(batch.active, errors, 0)
