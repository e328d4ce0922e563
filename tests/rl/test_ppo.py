"""PPO on a toy environment, through public imports only."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ddcm_jax import PPO, ActorCritic, Categorical
from ddcm_jax.rl.ppo import clipped_surrogate
from tests.rl.test_toy_learning import COSTS, STONES, River, logsum, table

STARTS, ONE = jnp.arange(STONES), jnp.float32(1)


def hops(weights, params, instance):
    return lambda stone: Categorical(
        jnp.where(jnp.arange(2) + (stone == STONES - 1) < 2, weights[stone], -jnp.inf)
    )


@jax.jit
def learn(ppo, rounds):
    def step(number, state):
        return ppo.step(jax.random.key(number), state, ONE, STARTS)[0]

    return jax.lax.fori_loop(0, rounds, step, ppo.init(jnp.zeros((STONES, 2)), jnp.zeros(STONES)))


def river_ppo(temperature, **settings):
    agent = ActorCritic(River(), hops, table, STONES, episodes=64, temperature=temperature)
    return PPO(
        agent, 4, 8, **{"step_size": 0.02, "value_step_size": 0.02, "iterations": 400.0} | settings
    )


def test_with_log_probability_in_the_reward_it_finds_the_logit_policy():
    state = learn(river_ppo(1.0), 400)
    values = np.array([logsum(stone, 1.0) for stone in range(STONES + 1)])
    first_hop = np.exp(COSTS[:, 0] + values[1:] - values[:-1])
    np.testing.assert_allclose(jax.nn.softmax(state.weights)[:-1, 0], first_hop[:-1], atol=0.02)
    np.testing.assert_allclose(state.critic, values[:-1], atol=0.05)


def test_without_it_it_finds_the_cheapest_way():
    best = [0.0] * (STONES + 1)
    for stone in reversed(range(STONES)):
        best[stone] = max(
            COSTS[stone, h] + best[stone + h + 1] for h in (0, 1) if stone + h < STONES
        )
    np.testing.assert_allclose(learn(river_ppo(0.0), 400).critic, best[:-1], atol=0.05)


@pytest.mark.parametrize(("kl_limit", "passes"), [(1e-9, 1), (1e9, 8)])
def test_the_passes_stop_once_the_policy_has_moved_too_far(kl_limit, passes):
    state = learn(river_ppo(1.0, kl_limit=kl_limit), 1)
    assert state.optimizer_state.count == 2 * passes
    assert state.critic_optimizer_state.count == 2 * 3


def test_the_surrogate_stops_rewarding_a_move_past_the_clip_but_not_punishing_one():
    found = clipped_surrogate(np.log([[0.5], [1.1], [2]]), np.array([1, -1]), 0.2)
    np.testing.assert_allclose(found, [[0.5, -0.8], [1.1, -1.1], [1.2, -2]], rtol=1e-6)


def test_an_advantage_is_its_reward_and_a_share_of_the_next_advantage():
    @jax.jit
    def advantages(decay):
        agent = ActorCritic(River(), hops, table, STONES, trace_decay=decay)
        weights = jnp.zeros((STONES, 2))
        batch = agent.collect(jax.random.key(0), weights, jnp.zeros(STONES), ONE, STARTS)
        return batch.advantages(None)(STARTS).advantage

    reward, found = advantages(0.0), advantages(0.5)
    assert np.isin(reward[reward != 0], COSTS).all()
    np.testing.assert_allclose(found[..., :-1], reward[..., :-1] + found[..., 1:] / 2, atol=1e-6)
