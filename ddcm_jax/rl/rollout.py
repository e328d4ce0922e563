"""The logit policy of a value function, and episodes that follow a policy."""

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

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


class Episode[State, Action, Obs](PyTreeNode):
    """One row for each decision, in time order. Rows after the end are not `active`."""

    state: State
    observation: Obs
    choice: Choice[Action]
    reward: Float[Array, "horizon"]
    discount: Float[Array, "horizon"]
    active: Bool[Array, "horizon"]

    @property
    def soft_reward(self) -> Float[Array, "horizon"]:
        """The reward plus −log π, which is the expected Gumbel error of the chosen action."""
        return jnp.where(self.active, self.reward - self.choice.log_prob, 0)


class Progress(PyTreeNode):
    """Statistics of the episodes that a learner's step drew, before it learned from them."""

    soft_return: Float[Array, ""]  # the mean over episodes of Σ reward − log π
    td_error: Float[Array, ""]  # the mean over decisions
    squared_td_error: Float[Array, ""]

    @classmethod
    def of(cls, episodes: Episode, error: Float[Array, "*episodes horizon"]) -> Progress:
        means = (jnp.mean(power, where=episodes.active) for power in (error, error**2))
        return cls(episodes.soft_reward.sum(axis=-1).mean(), *means)


def logit_policy[Params, State, Action, Obs](
    env: Lookahead[Params, State, Action, Obs], value: Value[Obs], params: Params, instance: PyTree
) -> Policy[State, Action]:
    """Make the recursive logit policy of a value function.

    P(a | s) ∝ exp(reward + discount · value(next observation)).

    Args:
        env: An environment whose transitions are known.
        value: The value of one observation.
        params: The environment's data.
        instance: What the episode is run for, such as a person's row.

    Returns:
        A function of a key and a state, whose result has an `action`, `log_prob` and `logsum`.
    """
    if factored := getattr(env, "logit_policy", None):
        return factored(value, params, instance)

    def choose(key: PRNGKeyArray, state: State) -> Choice[Action]:
        options = env.lookahead(state, params)
        later = jnp.where(options.discount > 0, jax.vmap(value)(options.observation), 0)
        logits = options.reward + options.discount * later
        logits = jnp.where(options.reward > -jnp.inf, logits, -jnp.inf)
        _, index, logsum = draw_pair(logits[None], jax.random.uniform(key, (2,)))
        action = jax.tree.map(lambda part: part[index], options.action)
        return Choice(action, logits[index] - logsum, logsum)

    return choose


def run_episode[Params, State, Action, Obs](
    key: PRNGKeyArray,
    env: Environment[Params, State, Action, Obs],
    policy: Policy[State, Action],
    params: Params,
    instance: PyTree,
    horizon: int,
) -> Episode[State, Action, Obs]:
    """Follow a policy through one episode.

    Args:
        key: A random key.
        env: The environment.
        policy: A function of a key and a state, such as `logit_policy` makes.
        params: The environment's data.
        instance: What the episode is run for, such as a person's row.
        horizon: The number of decisions, which must be enough to finish.

    Returns:
        Each decision's `state`, `observation`, `choice`, `reward` and `discount`, in time order.
        Those after the episode's end are not `active`.
    """

    def decide(carry: tuple[State, TimeStep], keys: PRNGKeyArray) -> tuple[tuple, Episode]:
        state, seen = carry
        choice = policy(keys[0], state)
        after, outcome = env.step(keys[1], state, choice.action, params)
        row = Episode(state, seen.observation, choice, outcome.reward, outcome.discount, ~seen.done)
        return (after, outcome.replace(mask=None)), row

    keys = jax.random.split(key, (horizon + 1, 2))
    state, seen = env.reset(keys[0, 0], params, instance)
    return lax.scan(decide, (state, seen.replace(mask=None)), keys[1:])[1]


def draw_round[Params, State, Action, Obs](
    key: PRNGKeyArray,
    env: Lookahead[Params, State, Action, Obs],
    value_fn: ValueFn[Params, Obs],
    weights: PyTree,
    params: Params,
    instances: PyTree,
    episodes: int,
    horizon: int,
) -> tuple[Episode[State, Action, Obs], Float[Array, "instances episodes horizon"]]:
    """Episodes of each instance under the logit policy, and the values of their observations."""

    def of_instance(keys: PRNGKeyArray, instance: PyTree) -> tuple[Episode, Array]:
        value = value_fn(weights, params, instance)
        policy = logit_policy(env, value, params, instance)
        drawn = jax.vmap(lambda key: run_episode(key, env, policy, params, instance, horizon))(keys)
        return drawn, jax.vmap(jax.vmap(value))(drawn.observation)

    keys = jax.random.split(key, (len(jax.tree.leaves(instances)[0]), episodes))
    return jax.vmap(of_instance)(keys, instances)


def blank_start[Params, State, Action, Obs](
    env: Environment[Params, State, Action, Obs],
    params: Params,
    instances: PyTree,
    rounds: int,
    episodes: int,
    horizon: int,
) -> tuple[State, TimeStep[Obs]]:
    """Zeros in the shape of a state and a time step, for each decision that a buffer holds."""
    reset = jax.vmap(env.reset, (None, None, 0))
    state, seen = jax.eval_shape(reset, jax.random.key(0), params, instances)
    return jax.tree.map(
        lambda x: jnp.zeros((rounds, len(x), episodes, horizon, *x.shape[1:]), x.dtype),
        (state, seen.replace(mask=None)),
    )


def push[Tree](buffer: Tree, drawn: Tree, earlier_rounds: Int[Array, ""]) -> Tree:
    """Replace a replay buffer's oldest round. The first round fills every slot."""

    def replace(old: Array, new: Array) -> Array:
        slot = jnp.arange(len(old)) == earlier_rounds % len(old)
        return jnp.where((slot | (earlier_rounds == 0)).reshape(-1, *[1] * new.ndim), new, old)

    return jax.tree.map(replace, buffer, drawn)
