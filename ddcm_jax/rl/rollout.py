"""The logit policy of a value function, and episodes that follow a policy."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ddcm_jax.core.environment import (
    Choice,
    Environment,
    Lookahead,
    Policy,
    TimeStep,
    Value,
    ValueFn,
)
from ddcm_jax.core.sampling import draw_pair


class Episode(PyTreeNode):
    """One row for each decision, in time order. Rows after the end are not `active`."""

    state: Any
    observation: Any
    choice: Choice
    reward: Float[Array, "horizon"]
    discount: Float[Array, "horizon"]
    active: Bool[Array, "horizon"]

    @property
    def soft_reward(self) -> Float[Array, "horizon"]:
        """The reward plus the expected Gumbel error of an action that won, which is −log π."""
        return jnp.where(self.active, self.reward - self.choice.log_prob, 0)


class Progress(PyTreeNode):
    """What a learner's step saw of the episodes that it drew, before it learned from them."""

    soft_return: Float[Array, ""]  # the mean over episodes of Σ reward − log π
    td_error: Float[Array, ""]  # the mean over decisions
    squared_td_error: Float[Array, ""]

    @classmethod
    def of(cls, episodes: Episode, error: Float[Array, "*episodes horizon"]) -> Progress:
        means = (jnp.mean(power, where=episodes.active) for power in (error, error**2))
        return cls(episodes.soft_reward.sum(axis=-1).mean(), *means)


def logit_policy(env: Lookahead, value: Value, params: Any, instance: Any) -> Policy:
    """P(a | s) ∝ exp(reward + discount · value(next observation))."""
    if factored := getattr(env, "logit_policy", None):
        return factored(value, params, instance)

    def choose(key: PRNGKeyArray, state: Any) -> Choice:
        options = env.lookahead(state, params)
        later = jnp.where(options.discount > 0, jax.vmap(value)(options.observation), 0)
        logits = options.reward + options.discount * later
        logits = jnp.where(options.reward > -jnp.inf, logits, -jnp.inf)
        _, index, logsum = draw_pair(logits[None], jax.random.uniform(key, (2,)))
        action = jax.tree.map(lambda part: part[index], options.action)
        return Choice(action, logits[index] - logsum, logsum)

    return choose


def run_episode(
    key: PRNGKeyArray, env: Environment, policy: Policy, params: Any, instance: Any, horizon: int
) -> Episode:
    """Follow `policy` for `horizon` decisions, which must be enough to finish."""

    def decide(carry: tuple[Any, TimeStep], keys: PRNGKeyArray) -> tuple[Any, Episode]:
        state, seen = carry
        choice = policy(keys[0], state)
        after, outcome = env.step(keys[1], state, choice.action, params)
        row = Episode(state, seen.observation, choice, outcome.reward, outcome.discount, ~seen.done)
        return (after, outcome.replace(mask=None)), row

    keys = jax.random.split(key, (horizon + 1, 2))
    state, seen = env.reset(keys[0, 0], params, instance)
    return lax.scan(decide, (state, seen.replace(mask=None)), keys[1:])[1]


def draw_round(
    key: PRNGKeyArray,
    env: Lookahead,
    value_fn: ValueFn,
    weights: Any,
    params: Any,
    instances: Any,
    episodes: int,
    horizon: int,
) -> tuple[Episode, Float[Array, "instances episodes horizon"]]:
    """Episodes of each instance under the logit policy, and the values of their observations."""

    def of_instance(keys: PRNGKeyArray, instance: Any) -> tuple[Episode, Array]:
        value = value_fn(weights, params, instance)
        policy = logit_policy(env, value, params, instance)
        drawn = jax.vmap(lambda key: run_episode(key, env, policy, params, instance, horizon))(keys)
        return drawn, jax.vmap(jax.vmap(value))(drawn.observation)

    keys = jax.random.split(key, (len(jax.tree.leaves(instances)[0]), episodes))
    return jax.vmap(of_instance)(keys, instances)


def blank_start(
    env: Environment, params: Any, instances: Any, rounds: int, episodes: int, horizon: int
) -> tuple[Any, TimeStep]:
    """Zeros in the shape of a state and a time step, for each decision that a buffer holds."""
    reset = jax.vmap(env.reset, (None, None, 0))
    state, seen = jax.eval_shape(reset, jax.random.key(0), params, instances)
    return jax.tree.map(
        lambda x: jnp.zeros((rounds, len(x), episodes, horizon, *x.shape[1:]), x.dtype),
        (state, seen.replace(mask=None)),
    )


def push(buffer: Any, drawn: Any, earlier_rounds: Int[Array, ""]) -> Any:
    """Replace the oldest round. The first fills the buffer, so that no slot is ever empty."""

    def replace(old: Array, new: Array) -> Array:
        slot = jnp.arange(len(old)) == earlier_rounds % len(old)
        return jnp.where((slot | (earlier_rounds == 0)).reshape(-1, *[1] * new.ndim), new, old)

    return jax.tree.map(replace, buffer, drawn)
