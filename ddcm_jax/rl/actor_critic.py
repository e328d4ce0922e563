"""PPO's batches for any environment: whole episodes, with a TD(λ) critic."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ddcm_jax.core.environment import Choice, Environment, ValueFn
from ddcm_jax.core.sampling import draw_index
from ddcm_jax.core.sharding import sharded
from ddcm_jax.rl.ppo import Advantages, Batch
from ddcm_jax.rl.returns import td_errors, traced_errors
from ddcm_jax.rl.rollout import Episode, Progress, run_episode


class Distribution(Protocol):
    def sample(self, key: PRNGKeyArray) -> Any: ...

    def log_prob(self, action: Any) -> Float[Array, ""]: ...


class Categorical(NamedTuple):
    logits: Float[Array, "actions"]  # −∞ for an action that may not be taken

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        return draw_index(jax.nn.softmax(self.logits), jax.random.uniform(key))

    def log_prob(self, action: Int[Array, ""]) -> Float[Array, ""]:
        return jax.nn.log_softmax(self.logits)[action]


class ActorCritic(PyTreeNode):
    """`policy(weights, params, instance)(state)` is a `Distribution`. A row is one instance.

    The reward is the environment's less `temperature` × log π, which pays for entropy.
    """

    env: Environment = field(pytree_node=False)
    policy: Callable[[Any, Any, Any], Callable[[Any], Distribution]] = field(pytree_node=False)
    value: ValueFn = field(pytree_node=False)
    horizon: int = field(pytree_node=False)
    episodes: int = field(pytree_node=False, default=16)  # of each instance in a batch
    trace_decay: float = 0.8
    temperature: float = 0.0

    def collect(
        self, key: PRNGKeyArray, weights: Any, critic: Any, params: Any, instances: Any
    ) -> Batch:
        def of_instance(keys: PRNGKeyArray, instance: Any) -> Episode:
            policy = self.policy(weights, params, instance)

            def choose(key: PRNGKeyArray, state: Any) -> Choice:
                action = (distribution := policy(state)).sample(key)
                return Choice(action, distribution.log_prob(action), jnp.zeros(()))

            play = jax.vmap(run_episode, (0, None, None, None, None, None))
            return play(keys, self.env, choose, params, instance, self.horizon)

        keys = jax.random.split(key, (len(jax.tree.leaves(instances)[0]), self.episodes))
        drawn = jax.vmap(of_instance)(keys, instances)
        reward = jnp.where(drawn.active, drawn.reward - self.temperature * drawn.choice.log_prob, 0)
        everyone = jnp.arange(len(keys))

        def along(function: Callable, steps: Any) -> Callable[[Any, Array], Array]:
            def of_row(weights: Any, row: Array) -> Array:
                instance, own = jax.tree.map(lambda part: part[row], (instances, steps))
                found = jax.vmap(jax.vmap(function(weights, params, instance)))(own)
                return jnp.where(drawn.active[row], found, 0)

            return lambda weights, rows: jax.vmap(of_row, (None, 0))(weights, sharded(rows))

        def log_prob(*of: Any) -> Callable[[Any], Array]:
            policy = self.policy(*of)
            return lambda step: policy(step[0]).log_prob(step[1])

        values = jax.jit(along(self.value, drawn.observation))
        before = values(critic, everyone)
        error = jnp.vectorize(td_errors, signature="(t),(t),(t)->(t)")(
            reward, drawn.discount, before
        )
        traced = jnp.vectorize(traced_errors, signature="(t),(t),()->(t)")
        advantage = traced(error, drawn.discount, self.trace_decay)
        judged = Advantages(drawn.choice.log_prob, advantage, drawn.active * 1.0)
        return Batch(
            len(keys),
            along(log_prob, (drawn.state, drawn.choice.action)),
            lambda _: lambda rows: jax.tree.map(lambda part: part[rows], judged),
            lambda critic, rows: (before + advantage)[rows] - values(critic, rows),
            Progress.of(drawn, error),
        )

    def penalty(self, weights: Any) -> float:
        return 0.0
