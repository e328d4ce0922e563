"""PPO's batches for any environment: whole episodes, with GAE and a TD(λ) critic."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.environment import Choice, Environment, ValueFn
from ddcm_jax.core.sampling import draw_index
from ddcm_jax.core.sharding import sharded
from ddcm_jax.rl.ppo import Advantages, Batch
from ddcm_jax.rl.returns import td_errors, traced_errors
from ddcm_jax.rl.rollout import Episode, Progress, run_episode


class Distribution[Action](Protocol):
    def sample(self, key: PRNGKeyArray) -> Action: ...

    def log_prob(self, action: Action) -> Float[Array, ""]: ...


# Called with (weights, params, instance), like a `ValueFn`.
type PolicyFn[Params, State, Action] = Callable[
    [PyTree, Params, PyTree], Callable[[State], Distribution[Action]]
]


class Categorical(NamedTuple):
    """A distribution over numbered actions, for the policy of an `ActorCritic`.

    Attributes:
        logits: Each action's unnormalised log-probability, or −∞ if it is not allowed.
    """

    logits: Float[Array, "actions"]

    def sample(self, key: PRNGKeyArray) -> Int[Array, ""]:
        """Draw an action's number with the random `key`."""
        return draw_index(jax.nn.softmax(self.logits), jax.random.uniform(key))

    def log_prob(self, action: Int[Array, ""]) -> Float[Array, ""]:
        """Return the log-probability of the action numbered `action`."""
        return jax.nn.log_softmax(self.logits)[action]


class ActorCritic[Params, State, Action, Obs](PyTreeNode):
    """A PPO agent for any environment, which estimates advantages by GAE.

    Attributes:
        env: The environment.
        policy: `policy(weights, params, instance)(state)` is a distribution such as `Categorical`.
        value: `value(critic, params, instance)` is the function V̂ of an observation.
        horizon: The largest number of decisions in an episode.
        episodes: The episodes of each instance in a batch.
        trace_decay: λ, for GAE and for the critic's targets.
        temperature: The weight of the entropy bonus, −log π, that is added to each reward.
    """

    env: Environment[Params, State, Action, Obs] = field(pytree_node=False)
    policy: PolicyFn[Params, State, Action] = field(pytree_node=False)
    value: ValueFn[Params, Obs] = field(pytree_node=False)
    horizon: int = field(pytree_node=False)
    episodes: int = field(pytree_node=False, default=16)
    trace_decay: float = 0.8
    temperature: float = 0.0

    def collect(
        self, key: PRNGKeyArray, weights: PyTree, critic: PyTree, params: Params, instances: PyTree
    ) -> Batch[Progress]:
        """Draw episodes from the policy, and estimate their advantages.

        Args:
            key: A random key.
            weights: The policy's weights.
            critic: The critic's weights.
            params: The environment's data.
            instances: The instances to draw episodes for, along a first axis.

        Returns:
            A batch for `PPO`, with one row for each instance.
        """

        def of_instance(keys: PRNGKeyArray, instance: PyTree) -> Episode:
            policy = self.policy(weights, params, instance)

            def choose(key: PRNGKeyArray, state: State) -> Choice:
                action = (distribution := policy(state)).sample(key)
                return Choice(action, distribution.log_prob(action), jnp.zeros(()))

            play = jax.vmap(run_episode, (0, None, None, None, None, None))
            return play(keys, self.env, choose, params, instance, self.horizon)

        keys = jax.random.split(key, (len(jax.tree.leaves(instances)[0]), self.episodes))
        drawn = jax.vmap(of_instance)(keys, instances)
        reward = jnp.where(drawn.active, drawn.reward - self.temperature * drawn.choice.log_prob, 0)
        everyone = jnp.arange(len(keys))

        def along(function: Callable, steps: PyTree) -> Callable[[PyTree, Array], Array]:
            def of_row(weights: PyTree, row: Array) -> Array:
                instance, own = take_rows((instances, steps), row)
                found = jax.vmap(jax.vmap(function(weights, params, instance)))(own)
                return jnp.where(drawn.active[row], found, 0)

            return lambda weights, rows: jax.vmap(of_row, (None, 0))(weights, sharded(rows))

        def log_prob(weights: PyTree, params: Params, instance: PyTree) -> Callable[[tuple], Array]:
            policy = self.policy(weights, params, instance)
            return lambda step: policy(step[0]).log_prob(step[1])

        values = jax.jit(along(self.value, drawn.observation))
        before = values(critic, everyone)
        errors = jnp.vectorize(td_errors, signature="(t),(t),(t)->(t)")
        error = errors(reward, drawn.discount, before)
        gae = jnp.vectorize(traced_errors, signature="(t),(t),()->(t)")
        advantage = gae(error, drawn.discount, self.trace_decay)
        estimates = Advantages(drawn.choice.log_prob, advantage, drawn.active * 1.0)
        return Batch(
            len(keys),
            along(log_prob, (drawn.state, drawn.choice.action)),
            lambda _: lambda rows: take_rows(estimates, rows),
            lambda critic, rows: (before + advantage)[rows] - values(critic, rows),
            Progress.of(drawn, error),
        )

    def penalty(self, weights: PyTree) -> float:
        return 0.0
