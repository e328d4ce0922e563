"""Fitted value iteration with the logsum backup, for a value function linear in its weights.

Each step adds a round of episodes to a batch of states, and then repeats

    target(s) = log Σ_a exp(reward + discount · V̂(s′))      weights = least squares on the batch

The targets ignore which action was taken, so states from any earlier policy serve.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ddcm_jax.core.environment import Lookahead, ValueFn
from ddcm_jax.rl.rollout import Progress, blank_start, draw_round, logit_policy, push


@sequential_vmap
def _inverse(gram: Float[Array, "weights weights"]) -> Float[Array, "weights weights"]:
    """One at a time: on a CPU, batched LAPACK calls from several threads can block one another."""
    return cho_solve(cho_factor(gram), jnp.eye(len(gram), dtype=gram.dtype))


class FQIState(PyTreeNode):
    weights: Any
    batch: tuple[Any, Any, Array]  # states, observations, and which are active
    rounds: Int[Array, ""]


class FittedIteration(PyTreeNode):
    env: Lookahead = field(pytree_node=False)
    value: ValueFn = field(pytree_node=False)
    horizon: int = field(pytree_node=False)
    episodes: int = field(pytree_node=False, default=10)  # of each instance in a round
    buffer_rounds: int = field(pytree_node=False, default=5)
    epochs: int = field(pytree_node=False, default=10)  # backups of the batch in a step
    ridge: float = 1e-2  # holds each fit near the last, where the batch says little

    def init(self, weights: Any, params: Any, instances: Any) -> FQIState:
        """`instances` has a first axis, and must be the same in each step."""
        weights = jax.tree.map(lambda part: jnp.asarray(part, jnp.result_type(part)), weights)
        sizes = (self.buffer_rounds, self.episodes, self.horizon)
        state, seen = blank_start(self.env, params, instances, *sizes)
        return FQIState(weights, (state, seen.observation, seen.done), jnp.zeros((), jnp.int32))

    def step(
        self, key: PRNGKeyArray, state: FQIState, params: Any, instances: Any
    ) -> tuple[FQIState, Progress]:
        drawn, estimates = draw_round(
            key, self.env, self.value, state.weights, params, instances, self.episodes, self.horizon
        )
        progress = Progress.of(drawn, drawn.choice.logsum - estimates)
        batch = push(state.batch, (drawn.state, drawn.observation, drawn.active), state.rounds)
        # States of one instance lie together, so that they share its value function's work.
        states, observations, active = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)
        states, observations = jax.tree.map(
            lambda x: x.reshape(len(x), -1, *x.shape[4:]), (states, observations)
        )
        flat, unravel = ravel_pytree(state.weights)
        active = active.ravel()

        def values(flat: Array) -> Float[Array, "states"]:
            def of_instance(instance: Any, observations: Any) -> Array:
                return jax.vmap(self.value(unravel(flat), params, instance))(observations)

            return jnp.where(active, jax.vmap(of_instance)(instances, observations).ravel(), 0)

        def targets(flat: Array) -> Float[Array, "states"]:
            def of_instance(instance: Any, states: Any) -> Array:
                value = self.value(unravel(flat), params, instance)
                policy = logit_policy(self.env, value, params, instance)
                return lax.map(lambda s: policy(key, s).logsum, states, batch_size=self.horizon)

            return jnp.where(active, jax.vmap(of_instance)(instances, states).ravel(), 0)

        features = jax.jacfwd(values)(flat)
        gram = jnp.matmul(features.T, features, precision="highest") / active.sum()
        inverse = _inverse(gram + self.ridge * jnp.eye(len(flat)))

        def backup(flat: Array, _: None) -> tuple[Array, None]:
            pull = (targets(flat) - values(flat)) @ features / active.sum()
            return flat + jnp.matmul(inverse, pull, precision="highest"), None

        flat, _ = lax.scan(backup, flat, length=self.epochs)
        return FQIState(unravel(flat), batch, state.rounds + 1), progress
