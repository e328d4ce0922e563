"""PPO on atomic actions as Feng, Gluzman and Dai published it.

Two fully connected networks read the whole state before every action. The critic is fitted to
Monte-Carlo returns, and an action's advantage is c + V(next) − V(s).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.sharding import sharded, whole
from ddcm_jax.fleet.arrays import draw, each_day, fold_in, running_total, total, uniforms
from ddcm_jax.fleet.dynamics import carry_out, effect_of
from ddcm_jax.fleet.policies.baselines import Random
from ddcm_jax.fleet.policies.perceptron import Decision, Perceptron, counts, new_weights, pooling
from ddcm_jax.fleet.rollout import Dispatcher, Minute, Totals, play_days
from ddcm_jax.fleet.types import Actions, Fleet, FleetState
from ddcm_jax.rl.ppo import Advantages, Batch

SCALING_DAYS, SPREADS = 16, 3  # inputs are divided by so many standard deviations
CARS_AT_A_TIME = 16  # whose random numbers are drawn in one call


def _decoded(code: Int[Array, "*decisions"], zones: int) -> Decision:
    return Decision(*jnp.divmod(code // 2, zones**2), code % 2 == 1)


class PublishedDispatcher(Dispatcher):
    """A minute's note logs its first decisions, as (minutes to go, pair, whether it is a match)."""

    weights: PyTree
    logged: int = field(pytree_node=False, default=1)

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: None
    ) -> tuple[Actions, Int[Array, "logged days"]]:
        network, zones = Perceptron(self.weights, fleet), len(fleet.zones)
        day, zone = np.arange(len(keys)), each_day(np.arange(zones))
        upto = running_total(state.available)
        every_decision = _decoded(jnp.arange(len(upto) * zones**2 * 2, dtype=jnp.int32), zones)
        changes = network.change(state.minute, every_decision)

        def one_car(carry: tuple[Array, ...], uniform: Array) -> tuple[tuple[Array, ...], Array]:
            hidden, acted, waiting = carry
            is_asked = waiting.reshape(zones**2, -1) > 0
            logits = lax.optimization_barrier(
                network.logits(hidden, (acted < upto[-1]).T, is_asked.T).T
            )
            chances = jnp.exp(logits - lax.optimization_barrier(logits.max(axis=0)))
            chances = lax.optimization_barrier(chances).reshape(waiting.shape)
            by_origin = total(chances, 1)
            origin = lax.optimization_barrier(draw(by_origin, uniform))
            is_origin = zone == origin
            # What is left of the uniform within the origin's share draws the destination.
            rest = uniform * total(by_origin) - total((zone < origin) * by_origin)
            rest = (rest / total(is_origin * by_origin)).clip(0, 1 - 2.0**-23)
            destination = lax.optimization_barrier(draw(total(is_origin[:, None] * chances), rest))
            is_pair = is_origin[:, None] & (zone == destination)
            to_go = total((upto[:, origin, day] <= acted[origin, day]).astype(jnp.int32))
            code = ((to_go * zones + origin) * zones + destination) * 2 + (
                waiting[origin, destination, day] > 0
            )
            code = lax.optimization_barrier(code)
            return (
                hidden + changes.at[code].get(mode="clip"),
                acted + is_origin,
                waiting - is_pair,
            ), code

        def some_cars(block: Array, carry: tuple) -> tuple:
            nth = block * CARS_AT_A_TIME + np.arange(CARS_AT_A_TIME, dtype=np.int32)
            within, codes = lax.scan(
                one_car, carry[0], jax.vmap(lambda n: uniforms(fold_in(keys, n)))(nth)
            )
            # A day whose cars have all acted gives codes past the last number of minutes to go.
            actions = carry[1].at[codes // 2, day].add(1, mode="drop")
            return within, actions, carry[2].at[nth].set(codes, mode="drop")

        hidden = network.first_layer(state.minute, counts(state, network.slots))
        start = (
            (hidden, jnp.zeros_like(upto[0]), state.waiting),
            jnp.zeros((len(state.available) * zones**2, len(keys)), jnp.int32),
            jnp.zeros((self.logged, len(keys)), jnp.int32),
        )
        _, actions, log = lax.fori_loop(
            0, -(-total(upto[-1]).max() // CARS_AT_A_TIME), some_cars, start
        )
        return actions.reshape(-1, zones, zones, len(keys)), log


class _Run(NamedTuple):
    """Some consecutive decisions of one minute, and the state before them."""

    day: Int[Array, ""]
    state: FleetState
    decisions: Decision
    is_real: Bool[Array, "run"]
    is_last: Bool[Array, "run"]  # of its minute
    reward: Float[Array, "run"]
    to_come: Float[Array, "run"]  # the return, with each decision's own reward


def _before_each(
    change: Float[Array, "run width"], extra: int = 0
) -> Float[Array, "run+extra width"]:
    step = np.arange(len(change) + extra)
    change = lax.optimization_barrier(change)  # fused with the product's transpose, it is slow
    return jnp.matmul(
        (step[:, None] > step[: len(change)]).astype(np.float32), change, precision="highest"
    )


class PublishedAgent(PyTreeNode):
    """The published PPO agent. A row is a run of decisions, whose states are rebuilt from a log."""

    days: int = field(pytree_node=False)
    cars: int = field(pytree_node=False)
    run: int = field(pytree_node=False, default=1)  # the decisions in a row
    every: int = field(pytree_node=False, default=1)  # learn from one row in this many
    layers: tuple[int, ...] = field(pytree_node=False, default=(399, 44, 5))
    compact: bool = field(pytree_node=False, default=False)  # pooled inputs, and a shortcut

    def untrained(self, key: PRNGKeyArray, fleet: Fleet) -> tuple[PyTree, PyTree]:
        """A policy and a critic, with their inputs standardised on days of random actions."""
        keys, pairs = jax.random.split(key, SCALING_DAYS + 2), len(fleet.zones) ** 2
        shared = {"pooling": jnp.asarray(pooling(fleet))} if self.compact else {}

        def record(minute: Minute) -> Array:
            seen = jnp.stack([counts(s, fleet.slots) for s in (minute.before, minute.after)])
            return seen @ shared["pooling"] if shared else seen

        _, seen = play_days(keys[2:], fleet, Random(), record)
        spread = SPREADS * jnp.maximum(seen.std((0, 1, 2)), 1 / SPREADS)
        shared["scaling"] = jnp.stack([seen.mean((0, 1, 2)), spread])
        policy, critic = (
            {"network": new_weights(own, fleet, len(spread), self.layers, outputs), **shared}
            for own, outputs in ((keys[0], pairs), (keys[1], 1))
        )
        return policy | (
            {"shortcut": jnp.zeros(pairs, jnp.float32)} if self.compact else {}
        ), critic

    def collect(
        self, key: PRNGKeyArray, weights: PyTree, critic: PyTree, params: Fleet, instances: None
    ) -> Batch[Totals]:
        fleet, zones = params, len(params.zones)
        totals, (states, logs, rewards) = play_days(
            sharded(jax.random.split(key, self.days)),
            fleet,
            PublishedDispatcher(weights, self.cars),
            lambda minute: (minute.before, minute.note.T, minute.outcome.reward),
        )
        states, logs, rewards = whole((states, logs, rewards))  # a row may be of any day
        # The critic gives a return's distance from its minute's mean, in standard deviations.
        to_come = lax.cumsum(rewards, reverse=True)
        usual = jnp.append(to_come.mean(axis=1), 0)
        unit = jnp.sqrt(to_come.var(axis=1).mean()) + fleet.mean_reward
        decisions = states.available.sum((1, 2)).T.ravel()
        ends = jnp.cumsum(runs := -(-decisions // self.run))
        offset = jax.random.randint(jax.random.fold_in(key, 1), (), 0, self.every)

        by_day = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 1) if x.ndim > 1 else x, states)
        by_day = lax.optimization_barrier(by_day)  # so that a row's state lies together in memory

        def state_at(minute: Array, day: Array) -> FleetState:
            return jax.tree.map(lambda x: x[minute, day] if x.ndim > 1 else minute, by_day)

        def run_of(row: Array) -> _Run:
            number = jnp.minimum(row * self.every + offset, ends[-1] - 1)
            # Without a loop, XLA can rebuild a row once for its advantages and its probabilities.
            at = jnp.searchsorted(ends, number, side="right", method="scan_unrolled")
            day, minute = jnp.divmod(at, fleet.horizon)
            first = (number - ends[at] + runs[at]) * self.run
            state, log, nth = state_at(minute, day), logs[minute, day], first + np.arange(self.run)
            size = state.available.size * zones
            earlier = jnp.bincount(
                jnp.where(np.arange(self.cars) < first, log // 2, size), length=size
            )
            state, outcome = carry_out(fleet, state, earlier.reshape(-1, zones, zones))
            is_real = nth < decisions[at]
            own = _decoded(jnp.where(is_real, log[nth], 0), zones)
            reward = (
                is_real
                * effect_of(fleet, minute, own.to_go, *jnp.divmod(own.pair, zones), own.is_match)[2]
            )
            left = to_come[minute, day] - outcome.reward - _before_each(reward[:, None])[:, 0]
            return _Run(day, state, own, is_real, nth == decisions[at] - 1, reward, left)

        def first_layers(
            network: Perceptron, run: _Run, extra: int = 0
        ) -> Float[Array, "run width"]:
            first = network.first_layer(run.state.minute, counts(run.state, network.slots))
            return first + _before_each(network.change(run.state.minute, run.decisions), extra)

        def log_prob(weights: PyTree, run: _Run) -> Float[Array, "run"]:
            network = Perceptron(weights, fleet)
            chosen = jax.nn.one_hot(run.decisions.pair, zones**2)
            taken = _before_each(chosen)
            has_car = total(run.state.available) > taken.reshape(-1, zones, zones).sum(axis=2)
            logits = network.logits(
                first_layers(network, run), has_car, run.state.waiting.ravel() > taken
            )
            return (chosen * jax.nn.log_softmax(logits)).sum(axis=1)

        def value(network: Perceptron, hidden: Array, minute: Array) -> Array:
            return usual[minute] + unit * network.outputs(hidden)[..., 0]

        def value_error(critic: PyTree, run: _Run) -> Float[Array, "run"]:
            network = Perceptron(critic, fleet)
            return (
                run.is_real
                * (run.to_come - value(network, first_layers(network, run), run.state.minute))
                / unit
            )

        def advantages(critic: PyTree, run: _Run) -> Advantages:
            network = Perceptron(critic, fleet)
            values = value(network, first_layers(network, run, 1), minute := run.state.minute)
            following = state_at((minute + 1).clip(max=fleet.horizon - 1), run.day)
            hidden = network.first_layer(following.minute, counts(following, network.slots))
            later = jnp.where(minute + 1 < fleet.horizon, value(network, hidden, minute + 1), 0)
            advantage = run.reward + jnp.where(run.is_last, later, values[1:]) - values[:-1]
            return Advantages(
                log_prob(weights, run), advantage / fleet.mean_reward, run.is_real * 1.0
            )

        def of_rows(function: Callable, weights: PyTree, rows: Array) -> PyTree:
            return jax.vmap(partial(function, weights))(jax.vmap(run_of)(sharded(rows)))

        return Batch(
            (ends[-1] + self.every - 1) // self.every,
            partial(of_rows, log_prob),
            lambda critic: partial(of_rows, advantages, critic),
            partial(of_rows, value_error),
            totals,
        )

    def penalty(self, weights: PyTree) -> float:
        return 0.0
