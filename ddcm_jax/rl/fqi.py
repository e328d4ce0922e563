"""Fitted value iteration with the logsum backup, for a value function linear in its weights.

Each step adds a round of episodes to a batch of states, and then repeats

    target(s) = log Σ_a exp(reward + discount · V̂(s′))      weights = least squares on the batch

The targets ignore which action was taken, so states from any earlier policy serve.
"""

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import strongly_typed
from ddcm_jax.core.environment import Lookahead, ValueFn
from ddcm_jax.rl.rollout import Progress, blank_start, draw_round, logit_policy, push


@sequential_vmap
def _inverse(gram: Float[Array, "weights weights"]) -> Float[Array, "weights weights"]:
    """Invert matrices one at a time, since batched LAPACK calls from threads can deadlock."""
    return cho_solve(cho_factor(gram), jnp.eye(len(gram), dtype=gram.dtype))


class FQIState[State, Obs](PyTreeNode):
    weights: PyTree
    batch: tuple[State, Obs, Array]  # states, observations, and which are active
    rounds: Int[Array, ""]


class FittedIteration[Params, State, Action, Obs](PyTreeNode):
    """Fitted value iteration on the logsum Bellman equation, for a linear value function.

    Attributes:
        env: An environment whose transitions are known.
        value: `value(weights, params, instance)` is the function V̂ of an observation.
        horizon: The largest number of decisions in an episode.
        episodes: The episodes of each instance in a round.
        buffer_rounds: The rounds whose states are kept and fitted.
        epochs: The Bellman backups in a step.
        ridge: The penalty that holds each fit near the previous one where data are scarce.
    """

    env: Lookahead[Params, State, Action, Obs] = field(pytree_node=False)
    value: ValueFn[Params, Obs] = field(pytree_node=False)
    horizon: int = field(pytree_node=False)
    episodes: int = field(pytree_node=False, default=10)
    buffer_rounds: int = field(pytree_node=False, default=5)
    epochs: int = field(pytree_node=False, default=10)
    ridge: float = 1e-2

    def init(self, weights: PyTree, params: Params, instances: PyTree) -> FQIState:
        """Make the learner's first state.

        Args:
            weights: The value function's initial weights.
            params: The environment's data.
            instances: Instances along a first axis. Every step must get the same ones.

        Returns:
            The state, whose `weights` are the current ones.
        """
        weights = strongly_typed(weights)
        sizes = (self.buffer_rounds, self.episodes, self.horizon)
        state, seen = blank_start(self.env, params, instances, *sizes)
        return FQIState(weights, (state, seen.observation, seen.done), jnp.zeros((), jnp.int32))

    def step(
        self, key: PRNGKeyArray, state: FQIState, params: Params, instances: PyTree
    ) -> tuple[FQIState, Progress]:
        """Draw a round of episodes, and refit the weights on all the stored states.

        Args:
            key: A random key.
            state: The state from `init` or the previous step.
            params: The environment's data.
            instances: The instances that `init` got.

        Returns:
            The new state, and the round's mean `soft_return`, `td_error` and `squared_td_error`.
        """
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
            def of_instance(instance: PyTree, observations: Obs) -> Array:
                return jax.vmap(self.value(unravel(flat), params, instance))(observations)

            return jnp.where(active, jax.vmap(of_instance)(instances, observations).ravel(), 0)

        def targets(flat: Array) -> Float[Array, "states"]:
            def of_instance(instance: PyTree, states: State) -> Array:
                value = self.value(unravel(flat), params, instance)
                policy = logit_policy(self.env, value, params, instance)
                return lax.map(lambda s: policy(key, s).logsum, states, batch_size=self.horizon)

            return jnp.where(active, jax.vmap(of_instance)(instances, states).ravel(), 0)

        features = jax.jacfwd(values)(flat)
        gram = jnp.matmul(features.T, features, precision="highest") / active.sum()
        inverse = _inverse(gram + self.ridge * jnp.eye(len(flat)))

        def backup(flat: Array, _: None) -> tuple[Array, None]:
            pull = (
                jnp.matmul(targets(flat) - values(flat), features, precision="highest")
                / active.sum()
            )
            return flat + jnp.matmul(inverse, pull, precision="highest"), None

        flat, _ = lax.scan(backup, flat, length=self.epochs)
        return FQIState(unravel(flat), batch, state.rounds + 1), progress
