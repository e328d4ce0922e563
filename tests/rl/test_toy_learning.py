"""The learners on an environment of the tests' own, through public imports only."""

from dataclasses import dataclass
from functools import cache

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ddcm_jax import FittedIteration, Options, TDLambda, TimeStep, logit_policy, run_episode

STONES = 6
COSTS = np.random.default_rng(0).normal(-1, 1, (STONES, 2)).astype(np.float32)


@dataclass(frozen=True)
class River:
    """Cross by hops of one stone or two. The last stone allows only one."""

    def reset(self, key, params, instance):
        return instance, self.seen(instance, 0.0, params)

    def step(self, key, state, action, params):
        options = self.lookahead(state, params)
        after = options.observation[action]
        return after, self.seen(after, options.reward[action], params)

    def lookahead(self, state, params):
        hop = jnp.arange(2)
        reward = jnp.where(state + hop < STONES, jnp.asarray(COSTS)[state], -jnp.inf)
        reward = jnp.where(state < STONES, reward, 0)
        after = jnp.minimum(state + hop + 1, STONES)
        return Options(hop, reward, params * (after < STONES), after)

    def seen(self, state, reward, discount):
        done = state >= STONES
        return TimeStep(state, None, jnp.float32(reward), discount * ~done, done)


def table(weights, params, instance):
    return lambda stone: jax.nn.one_hot(stone, STONES) @ weights


@cache
def logsum(stone, discount):
    hops = [hop for hop in (0, 1) if stone + hop < STONES]
    worths = [COSTS[stone, hop] + discount * logsum(stone + hop + 1, discount) for hop in hops]
    return np.logaddexp.reduce(worths) if hops else 0.0


def learn(learner, discount, rounds):
    starts, discount = jnp.arange(STONES), jnp.float32(discount)
    state = learner.init(jnp.zeros(STONES), discount, starts)
    keys = jax.random.split(jax.random.key(0), rounds)
    state, progress = jax.lax.scan(
        lambda s, key: learner.step(key, s, discount, starts), state, keys
    )
    return state.weights, progress


@pytest.mark.parametrize("discount", [1.0, 0.7])
@pytest.mark.parametrize(
    ("learner", "rounds", "tolerance"),
    [
        (TDLambda(River(), table, STONES), 200, 1e-3),
        (TDLambda(River(), table, STONES, "realised", episodes=100, step_scale=10.0), 600, 0.04),
        (FittedIteration(River(), table, STONES), 3, 1e-4),
    ],
    ids=["expected", "realised", "fitted"],
)
def test_it_learns_the_logsum(learner, rounds, tolerance, discount):
    weights, _ = jax.jit(learn, static_argnums=2)(learner, discount, rounds)
    exact = [logsum(stone, discount) for stone in range(STONES)]
    np.testing.assert_allclose(weights, exact, atol=tolerance)


def test_the_realised_error_adds_the_variance_of_one_gumbel_draw():
    learner = TDLambda(River(), table, STONES, "realised", episodes=100)
    _, progress = jax.jit(learn, static_argnums=2)(learner, 1.0, 100)
    assert progress.squared_td_error[50:].mean() == pytest.approx(np.pi**2 / 6, rel=0.03)


def test_a_sweep_over_numbers_is_one_vmap():
    learner = TDLambda(River(), table, STONES)
    weights = jax.vmap(lambda decay: learn(learner.replace(trace_decay=decay), 1.0, 200)[0])(
        jnp.array([0.0, 0.5, 1.0])
    )
    np.testing.assert_allclose(weights[:, 0], logsum(0, 1.0), atol=1e-3)


def test_the_trace_passes_a_share_of_the_next_update_back():
    """From the last stone but one, an episode has one step or two."""
    plain = {"epochs": 1, "buffer_rounds": 1}
    learner, starts, one = TDLambda(River(), table, STONES, **plain), jnp.array([4]), jnp.float32(1)

    def updated(decay):
        state = learner.init(jnp.zeros(STONES), one, starts)
        return (
            learner.replace(trace_decay=decay)
            .step(jax.random.key(0), state, one, starts)[0]
            .weights
        )

    without, half = np.asarray(jax.jit(jax.vmap(updated))(jnp.array([0, 0.5])))
    assert without[5] != 0
    assert half[4] - without[4] == pytest.approx(without[5] / 2, rel=1e-4)


def test_a_step_traces_once():
    chex.clear_trace_counter()
    learner, starts, discount = TDLambda(River(), table, STONES), jnp.arange(2), jnp.float32(1)
    step = jax.jit(chex.assert_max_traces(learner.step, 1))
    state = learner.init(np.zeros(STONES), discount, starts)
    for seed in range(3):
        state, _ = step(jax.random.key(seed), state, discount, starts)
    assert state.rounds == 3


def test_the_policy_of_the_exact_values_earns_the_logsum_in_every_episode():
    weights, discount = jnp.array([logsum(stone, 1.0) for stone in range(STONES)]), jnp.float32(1)
    policy = logit_policy(River(), table(weights, discount, 0), discount, 0)
    keys = jax.random.split(jax.random.key(0), 20)
    episodes = jax.vmap(lambda k: run_episode(k, River(), policy, discount, jnp.int32(0), STONES))(
        keys
    )
    assert len(np.unique(episodes.state, axis=0)) > 2
    np.testing.assert_allclose(episodes.soft_reward.sum(axis=1), logsum(0, 1.0), atol=1e-5)
