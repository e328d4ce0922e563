"""PPO on atomic actions as Feng, Gluzman and Dai published it.

Two fully connected networks read the whole state before every action. The critic is fitted to
Monte-Carlo returns, and an action's advantage is c + V(next) − V(s).
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.sampling import draw_index
from ddcm_jax.core.sharding import sharded, whole
from ddcm_jax.fleet.arrays import each_day, fold_in, total, uniforms
from ddcm_jax.fleet.dynamics import atomic_action, carry_out
from ddcm_jax.fleet.policies.baselines import Random
from ddcm_jax.fleet.rollout import Dispatcher, Minute, Totals, play_days
from ddcm_jax.fleet.types import Actions, Fleet, FleetState
from ddcm_jax.rl.ppo import Advantages, Batch

EMBEDDING, LAYERS, EMBEDDING_L2 = 6, (399, 44, 5), 0.005
SCALING_DAYS = 16


class Perceptron(nn.Module):
    horizon: int
    outputs: int

    @nn.compact
    def __call__(self, minute: Int[Array, ""], inputs: Float[Array, "... inputs"]) -> Array:
        clock = nn.Embed(self.horizon, EMBEDDING, embedding_init=nn.initializers.normal(0.03))
        hidden = nn.tanh(nn.Dense(LAYERS[0])(inputs) + nn.Dense(LAYERS[0], False)(clock(minute)))
        for width in LAYERS[1:]:
            hidden = nn.tanh(nn.Dense(width)(hidden))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.normal(0.03))(hidden)


def _counts(state: FleetState, slots: int) -> Float[Array, "*days inputs"]:
    """Flatten a state into the networks' inputs. Cars beyond the last slot count in that slot."""
    cars = state.busy.at[: len(state.available)].add(state.available)
    cars = jnp.pad(cars, [(0, max(slots - len(cars), 0))] + [(0, 0)] * (cars.ndim - 1))
    beyond = cars[slots - 1 :].sum(0, keepdims=True)
    parts = (cars[: slots - 1], beyond, state.resting, state.waiting)
    return jnp.moveaxis(jnp.concatenate(parts).reshape(-1, *cars.shape[2:]), 0, -1) * 1.0


def _apply(weights: PyTree, fleet: Fleet, state: FleetState, outputs: int) -> Array:
    zones, scaling = len(fleet.zones), lax.stop_gradient(weights["scaling"])
    slots = scaling.shape[1] // zones - zones - len(state.resting)
    inputs = (_counts(state, slots) - scaling[0]) / scaling[1]
    network = Perceptron(fleet.horizon, outputs)
    return jnp.asarray(network.apply({"params": weights["network"]}, state.minute, inputs))


def action_log_probs(
    weights: PyTree, fleet: Fleet, state: FleetState
) -> Float[Array, "*days pairs"]:
    zones = len(fleet.zones)
    feasible = jnp.repeat(jnp.moveaxis(total(state.available) > 0, 0, -1), zones, axis=-1)
    return nn.log_softmax(jnp.where(feasible, _apply(weights, fleet, state, zones**2), -1e9))


class PublishedDispatcher(Dispatcher):
    weights: PyTree
    logged: int = field(pytree_node=False, default=1)  # how many actions a minute's note holds

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: None
    ) -> tuple[Actions, Int[Array, "days logged"]]:
        zones, none = len(fleet.zones), atomic_action(state, -1, -1)

        def one_car(nth: Array, carry: tuple[FleetState, Array, Array]) -> tuple:
            state, actions, log = carry
            chances = jnp.exp(action_log_probs(self.weights, fleet, state))
            pair = jax.vmap(draw_index)(chances, uniforms(fold_in(keys, nth)))
            action = atomic_action(state, *jnp.divmod(pair, zones))
            to_go = total(total(total(action, 2), 1) * each_day(np.arange(len(action))))
            log = log.at[:, nth].set(to_go * zones**2 + pair, mode="drop")
            return carry_out(fleet, state, action)[0], actions + action, log

        log = jnp.zeros((len(keys), self.logged), jnp.int32)
        most = total(total(state.available)).max()
        return lax.fori_loop(0, most, one_car, (state, none, log))[1:]


class PublishedAgent(PyTreeNode):
    """The published PPO agent. A row is one decision, whose state is rebuilt from a log."""

    days: int = field(pytree_node=False)
    cars: int = field(pytree_node=False)
    every: int = field(pytree_node=False, default=1)  # learn from one decision in this many

    def untrained(self, key: PRNGKeyArray, fleet: Fleet) -> tuple[PyTree, PyTree]:
        """A policy and a critic, with their inputs standardised on days of random actions."""
        keys = jax.random.split(key, SCALING_DAYS + 2)

        def record(minute: Minute) -> Array:
            return jnp.stack([_counts(s, fleet.slots) for s in (minute.before, minute.after)])

        _, seen = play_days(keys[2:], fleet, Random(), record)
        scaling = jnp.stack([seen.mean((0, 1, 2)), jnp.maximum(seen.std((0, 1, 2)), 1)])

        def network(key: PRNGKeyArray, outputs: int) -> dict[str, PyTree]:
            weights = Perceptron(fleet.horizon, outputs).init(key, jnp.int32(0), scaling[0])
            return {"network": weights["params"], "scaling": scaling}

        return network(keys[0], len(fleet.zones) ** 2), network(keys[1], 1)

    def collect(
        self, key: PRNGKeyArray, weights: PyTree, critic: PyTree, params: Fleet, instances: None
    ) -> Batch[Totals]:
        fleet, zones = params, len(params.zones)
        totals, (states, logs, rewards) = play_days(
            sharded(jax.random.split(key, self.days)),
            fleet,
            PublishedDispatcher(weights, self.cars),
            lambda minute: (minute.before, minute.note, minute.outcome.reward),
        )
        states, logs, rewards = whole((states, logs, rewards))  # a row may be of any day
        # The unit is the reward of a mean day's requests, so the critic's targets are about 0 to 1.
        unit = fleet.daily_requests * fleet.mean_reward
        to_come = lax.cumsum(rewards, reverse=True)
        decisions = states.available.sum((1, 2)).T.ravel()
        ends = jnp.cumsum(decisions)

        def decision(number: Array) -> tuple[FleetState, Array, Array, Array]:
            """Rebuild a decision's state, action, remaining return and day from its number."""
            at = jnp.searchsorted(ends, number, side="right")
            (day, minute), nth = jnp.divmod(at, fleet.horizon), number - ends[at] + decisions[at]
            state = jax.tree.map(lambda x: x[minute, ..., day] if x.ndim > 1 else minute, states)
            log, size = logs[minute, day], state.available.size * zones
            earlier = jnp.bincount(jnp.where(np.arange(self.cars) < nth, log, size), length=size)
            state, outcome = carry_out(fleet, state, earlier.reshape(-1, zones, zones))
            return state, log[nth] % zones**2, (to_come[minute, day] - outcome.reward) / unit, day

        def log_prob(weights: PyTree, row: Array) -> Array:
            state, pair, *_ = decision(row * self.every)
            return action_log_probs(weights, fleet, state)[pair]

        def value_error(critic: PyTree, number: Array) -> Array:
            state, _, to_come, _ = decision(number)
            return to_come - _apply(critic, fleet, state, 1)[0]

        def advantages(critic: PyTree, row: Array) -> Advantages:
            # The reward is the fall in the return, so c + V(next) − V(s) is the fall in V's error.
            number = row * self.every
            goes_on = decision(number + 1)[3] == decision(number)[3]
            later = jnp.where(goes_on, value_error(critic, number + 1), 0)
            advantage = unit * (value_error(critic, number) - later)
            return Advantages(log_prob(weights, row), advantage, jnp.ones(()))

        return Batch(
            (ends[-1] + self.every - 1) // self.every,
            lambda weights, rows: jax.vmap(partial(log_prob, weights))(sharded(rows)),
            lambda critic: lambda rows: jax.vmap(partial(advantages, critic))(sharded(rows)),
            lambda critic, rows: jax.vmap(partial(value_error, critic))(sharded(rows) * self.every),
            totals,
        )

    def penalty(self, weights: PyTree) -> Array:
        return EMBEDDING_L2 * jnp.sum(weights["network"]["Embed_0"]["embedding"] ** 2)
