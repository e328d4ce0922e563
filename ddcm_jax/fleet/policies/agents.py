"""Learned dispatchers, and the batches that PPO trains them on."""

from typing import Any

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jaxtyping import Array, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.sharding import sharded
from ddcm_jax.fleet.arrays import (
    apportion,
    at_most,
    fold_in,
    round_at_random,
    same_zone,
    shares,
    total,
    uniforms,
)
from ddcm_jax.fleet.dynamics import first_minute
from ddcm_jax.fleet.policies.acting import car_by_car, follow_plan, ration
from ddcm_jax.fleet.policies.network import Forecast, Logits, Network
from ddcm_jax.fleet.policies.shadow_prices import ActionValues, ExtraCar, action_values
from ddcm_jax.fleet.rollout import Dispatcher, Minute, Totals, play_days
from ddcm_jax.fleet.types import Actions, Fleet, FleetState
from ddcm_jax.rl.ppo import Advantages, Batch

type ZoneSituation = tuple[Array, Array]  # the requests on offer, and the idle cars
# For one sampled car of each zone: where requests wait, if it is idle, its weight, and the routes.
type CarSituation = tuple[Array, Array, Array, Array]


class NetworkDispatcher[Situation](Dispatcher):
    """A dispatcher that runs its network once a minute."""

    weights: PyTree

    def start(self, fleet: Fleet, state: FleetState) -> Forecast:
        return Forecast.of(fleet)

    def logits(self, fleet: Fleet, forecast: Forecast, state: FleetState) -> Logits:
        network = Network(width=self.weights["zones"].shape[1])
        logits: Any = network.apply({"params": self.weights}, fleet, forecast, state)
        return logits

    def review(self, minute: Minute) -> tuple[ExtraCar, Situation]:
        """Return what an extra car would have done in a minute, and the decisions' situations."""
        raise NotImplementedError

    def options(self, logits: Logits, situation: Situation) -> Array:
        """The log-probabilities of all the options, in the shape that `advantages` gives."""
        raise NotImplementedError

    def advantages(
        self, values: ActionValues, situation: Situation, chance: Array
    ) -> tuple[Array, Array]:
        """The advantage of each option, and how many decisions each situation stands for."""
        raise NotImplementedError


class ZoneDispatcher(NetworkDispatcher[ZoneSituation]):
    """One agent for each zone: it accepts requests by destination, and spreads its spare cars."""

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: Forecast
    ) -> tuple[Actions, tuple]:
        zones, logits = len(fleet.zones), self.logits(fleet, memory, state)
        uniform, route = uniforms(keys, zones + 3, zones), jax.nn.softmax(logits.move, axis=1)
        idle, elsewhere = state.available[0], ~same_zone(zones)
        # Cars leave before the matching, so that riders can wait for those still on their way in.
        # The first to leave take any riders who go their way.
        empty = elsewhere * apportion(idle, route, uniform[0])
        sent = at_most(idle, empty + (empty > 0) * state.waiting, uniform[1])
        rest = state.replace(
            available=state.available.at[0].add(-total(sent, 1)),
            waiting=jnp.maximum(state.waiting - sent, 0),
        )
        accepted = round_at_random(rest.waiting * jax.nn.sigmoid(logits.accept), uniform[3:])
        served, spare = ration(rest, accepted, uniform[2])
        actions = follow_plan(rest, served, ~elsewhere * spare[:, None]).at[0].add(sent)
        return actions, (logits, elsewhere * route, rest, accepted, served)

    def review(self, minute: Minute) -> tuple[ExtraCar, ZoneSituation]:
        _, leaves, rest, accepted, served = minute.note
        cars, holds = total(rest.available), same_zone(len(served)).astype(jnp.float32)
        # With exactly enough cars, one more gains nothing and one fewer loses a request.
        short = (1 + jnp.sign(total(accepted, 1) - cars)) / 2
        takes = short[:, None] * shares(accepted)
        extra_car = ExtraCar(leaves, rest.available, served, takes, holds)
        return extra_car, (rest.waiting * (cars > 0)[:, None], minute.before.available[0])

    def options(self, logits: Logits, situation: ZoneSituation) -> Array:
        accept = jax.nn.log_sigmoid(logits.accept)
        return jnp.stack([accept, accept - logits.accept, jax.nn.log_softmax(logits.move, axis=1)])

    def advantages(
        self, values: ActionValues, situation: ZoneSituation, chance: Array
    ) -> tuple[Array, Array]:
        asked, idle = situation
        gain = values.match - values.spared[:, None]
        move = jnp.where(same_zone(len(gain)), values.stays[:, None], values.move)
        move -= total(chance[2] * move, 1)[:, None]
        advantage = jnp.stack([chance[1] * gain, -chance[0] * gain, move])
        return advantage, jnp.stack(jnp.broadcast_arrays(asked, asked, idle[:, None]))


class AtomicDispatcher(NetworkDispatcher[CarSituation]):
    """Each car in turn picks a destination, given the requests that earlier cars have left."""

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: Forecast
    ) -> tuple[Actions, tuple]:
        logits, cars = self.logits(fleet, memory, state), total(state.available)
        accept, route = jnp.exp(_clipped(logits.accept)), jax.nn.softmax(logits.move, axis=1)
        # One car of each zone is kept to learn from: more often an early one, which has requests.
        spread = jnp.log1p(cars)
        watched = jnp.expm1(uniforms(fold_in(keys, 2**31), len(cars)) * spread).astype(jnp.int32)
        stands_for = spread / jnp.log1p(1 / (watched + 1))

        def weights(waiting: Array, idle: Array) -> Array:
            return jnp.where(waiting > 0, accept, jnp.where(idle, route, 1 / len(cars)))

        actions, seen = car_by_car(keys, state, weights, watched)
        situation = (seen > 0, watched < state.available[0], stands_for, route)
        return actions, (logits, accept, route, situation)

    def review(self, minute: Minute) -> tuple[ExtraCar, CarSituation]:
        (_, accept, route, situation), available = minute.note, minute.before.available
        served, left = total(minute.outcome.matched), accept * (minute.after.waiting > 0)
        takes = left / (1 + total(left, 1))[:, None]
        all_needed = (total(served, 1) == total(available)) & (total(available) > 0)
        takes = jnp.where(all_needed[:, None], (takes + shares(served)) / 2, takes)
        return ExtraCar(jnp.zeros((1, 1, 1)), available, served, takes, route), situation

    def options(self, logits: Logits, situation: CarSituation) -> Array:
        (asked, idle, *_), route = situation, jax.nn.log_softmax(logits.move, axis=1)
        unasked = jnp.where(idle[:, None], route, -jnp.log(len(route)))
        return jax.nn.log_softmax(jnp.where(asked, _clipped(logits.accept), unasked), axis=1)

    def advantages(
        self, values: ActionValues, situation: CarSituation, chance: Array
    ) -> tuple[Array, Array]:
        asked, idle, stands_for, route = situation
        move = idle[:, None] * (values.move - total(route * values.move, 1)[:, None])
        gain = jnp.where(asked, values.match - values.unmatched[:, None], move)
        return gain - total(chance * gain, 1)[:, None], stands_for[:, None]


def _clipped(logits: Array) -> Array:
    return jnp.clip(logits, -30, 30)


class ShadowPriceAgent(PyTreeNode):
    """A PPO agent that takes its advantages from shadow prices, and so needs no critic.

    A row is one minute of all the days. It holds every option, weighted by its probability.
    """

    kind: type[NetworkDispatcher] = field(pytree_node=False)
    width: int = field(pytree_node=False)
    days: int = field(pytree_node=False)

    def untrained(self, key: PRNGKeyArray, fleet: Fleet) -> tuple[PyTree, None]:
        """Make a policy's initial weights, and None in place of a critic's."""
        state = first_minute(key[None], fleet)
        return Network(self.width).init(key, fleet, Forecast.of(fleet), state)["params"], None

    def collect(
        self, key: PRNGKeyArray, weights: PyTree, critic: None, params: Fleet, instances: None
    ) -> Batch[Totals]:
        old, forecast = self.kind(weights), Forecast.of(params)

        def record(minute: Minute) -> tuple:
            return minute.before, minute.note[0], *old.review(minute)

        totals, (states, logits, extra_cars, situations) = play_days(
            sharded(jax.random.split(key, self.days)), params, old, record
        )
        # The unit is a mean match's reward, so that one set of settings suits any fares.
        unscaled = action_values(params, extra_cars)
        all_values = jax.tree.map(lambda x: x / params.mean_reward, unscaled)

        def log_prob(weights: PyTree, minute: Array) -> Array:
            state, situation = take_rows((states, situations), minute)
            new = old.replace(weights=weights).logits(params, forecast, state)
            return old.options(new, situation)

        def advantages(minute: Array) -> Advantages:
            own, values, situation = take_rows((logits, all_values, situations), minute)
            log_prob = old.options(own, situation)
            advantage, count = old.advantages(values, situation, jnp.exp(log_prob))
            return Advantages(log_prob, advantage, count * jnp.exp(log_prob) / self.days)

        rows = jax.vmap(log_prob, (None, 0))
        return Batch(params.horizon, rows, lambda _: jax.vmap(advantages), None, totals)

    def penalty(self, weights: PyTree) -> float:
        return 0.0
