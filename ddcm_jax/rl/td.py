"""TD(λ) for the logsum value of an environment with known transitions.

Each step draws a *round* of episodes from the logit policy of the current weights, adds it to a
buffer, and replays the buffer from its oldest round to its newest, with one update for each.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ddcm_jax.core.environment import Lookahead, ValueFn
from ddcm_jax.rl.returns import harmonic_step_size, td_errors, traced_errors
from ddcm_jax.rl.rollout import Progress, blank_start, draw_round, push

REWARDS = ("expected", "realised", "utility")


class Round(NamedTuple):
    instance: Any
    observation: Any
    reward: Float[Array, "instances episodes horizon"]
    discount: Float[Array, "instances episodes horizon"]
    active: Bool[Array, "instances episodes horizon"]


class TDState(PyTreeNode):
    weights: Any
    optimizer_state: Any
    buffer: Round  # with a first axis of rounds
    rounds: Int[Array, ""]


class TDLambda(PyTreeNode):
    """The numbers are pytree leaves, so a sweep over them can be vmapped or compiled once.

    `reward` says what the choice's Gumbel error adds to the environment's reward:
    - "expected": its mean given the choice, −log π. δ is then the logsum less V̂(s).
    - "realised": that, plus the zero-mean draw by which the best option differs from the logsum.
    - "utility": nothing. This drops the value of choice, and does not learn the logsum.
    """

    env: Lookahead = field(pytree_node=False)
    value: ValueFn = field(pytree_node=False)
    horizon: int = field(pytree_node=False)
    reward: str = field(pytree_node=False, default="expected")
    episodes: int = field(pytree_node=False, default=10)  # of each instance in a round
    buffer_rounds: int = field(pytree_node=False, default=10)
    epochs: int = field(pytree_node=False, default=3)
    # It shapes each update, which the step size then scales.
    optimizer: optax.GradientTransformation = field(pytree_node=False, default=optax.identity())
    trace_decay: float = 0.8
    step_size: float = 0.5
    step_scale: float = 30.0
    step_power: float = 1.0

    def init(self, weights: Any, params: Any, instances: Any) -> TDState:
        """`instances` has a first axis, and gives the shape of those of each step."""
        if self.reward not in REWARDS:
            raise ValueError(f"reward must be one of {REWARDS}, not {self.reward!r}")
        weights = jax.tree.map(lambda part: jnp.asarray(part, jnp.result_type(part)), weights)
        rounds = self.buffer_rounds
        _, seen = blank_start(self.env, params, instances, rounds, self.episodes, self.horizon)
        repeated = jax.tree.map(lambda part: jnp.stack([part] * rounds), instances)
        buffer = Round(repeated, seen.observation, seen.reward, seen.discount, seen.done)
        return TDState(weights, self.optimizer.init(weights), buffer, jnp.zeros((), jnp.int32))

    def step(
        self, key: PRNGKeyArray, state: TDState, params: Any, instances: Any
    ) -> tuple[TDState, Progress]:
        drawn, progress = self._draw(key, state.weights, params, instances)
        buffer, rounds = push(state.buffer, drawn, state.rounds), state.rounds + 1
        size = harmonic_step_size(rounds, self.step_size, self.step_scale, self.step_power)

        def update(carry: tuple[Any, Any], age: Array) -> tuple[tuple[Any, Any], None]:
            weights, optimizer_state = carry
            batch = jax.tree.map(lambda part: part[(rounds + age) % self.buffer_rounds], buffer)
            gradient = jax.grad(self._loss)(weights, params, batch)
            change, optimizer_state = self.optimizer.update(gradient, optimizer_state, weights)
            return (optax.tree.add_scale(weights, -size, change), optimizer_state), None

        order = jnp.arange(self.epochs * self.buffer_rounds, dtype=jnp.int32)
        (weights, optimizer_state), _ = lax.scan(
            update, (state.weights, state.optimizer_state), order
        )
        return TDState(weights, optimizer_state, buffer, rounds), progress

    def _draw(
        self, key: PRNGKeyArray, weights: Any, params: Any, instances: Any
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

    def _loss(self, weights: Any, params: Any, batch: Round) -> Float[Array, ""]:
        """Its gradient is −Σ δ_t e_t, averaged over episodes and divided by the horizon."""

        def of_instance(instance: Any, observations: Any) -> Float[Array, "episodes horizon"]:
            return jax.vmap(jax.vmap(self.value(weights, params, instance)))(observations)

        values = jax.vmap(of_instance)(batch.instance, batch.observation)
        errors = _errors(batch, lax.stop_gradient(values))
        traced = jax.vmap(jax.vmap(traced_errors, (0, 0, None)), (0, 0, None))(
            errors, batch.discount, self.trace_decay
        )
        return -jnp.where(batch.active, traced * values, 0).mean()


def _errors(batch: Round, values: Float[Array, "instances episodes horizon"]) -> Array:
    values = jnp.where(batch.active, values, 0)
    errors = jax.vmap(jax.vmap(td_errors))(batch.reward, batch.discount, values)
    return jnp.where(batch.active, errors, 0)
