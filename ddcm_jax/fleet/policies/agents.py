"""Learned dispatchers, and the batches that PPO trains them on."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax.struct import PyTreeNode, field
from jaxtyping import Array, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.sharding import sharded
from ddcm_jax.fleet.arrays import (
    fold_in,
    same_zone,
    shares,
    total,
    uniforms,
)
from ddcm_jax.fleet.dynamics import first_minute
from ddcm_jax.fleet.policies.acting import ZonePlan, car_by_car, planned
from ddcm_jax.fleet.policies.city_network import CityNetwork, Outlook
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

    network: ClassVar[type[Network | CityNetwork]] = Network
    outlook: ClassVar[type[Forecast | Outlook]] = Forecast

    def start(self, fleet: Fleet, state: FleetState | None) -> Forecast | Outlook:
        return self.outlook.of(fleet)

    def logits(self, fleet: Fleet, forecast: Forecast | Outlook, state: FleetState) -> Logits:
        network = self.network(width=len(self.weights["Dense_0"]["bias"]))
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
        logits = self.logits(fleet, memory, state)
        plan = ZonePlan(jax.nn.sigmoid(logits.accept), jax.nn.softmax(logits.move, axis=1))
        actions, stages = planned(keys, state, plan)
        return actions, (logits, ~same_zone(len(fleet.zones)) * plan.move, *stages)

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


class CityDispatcher(ZoneDispatcher):
    """The same agents, with a network that serves any fleet."""

    network, outlook = CityNetwork, Outlook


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
    per_request: bool = field(
        pytree_node=False, default=False
    )  # so that a large city counts no more

    def untrained(self, key: PRNGKeyArray, fleet: Fleet) -> tuple[PyTree, None]:
        """Make a policy's initial weights, and None in place of a critic's."""
        state = first_minute(key[None], fleet)
        return self.kind.network(self.width).init(key, fleet, self.kind.outlook.of(fleet), state)[
            "params"
        ], None

    def _experience(
        self, key: PRNGKeyArray, weights: PyTree, fleet: Fleet
    ) -> tuple[Totals, PyTree, PyTree]:
        """The days' totals, the forecast, and what each minute's row is made of."""
        old = self.kind(weights)

        def record(minute: Minute) -> tuple:
            return minute.before, minute.note[0], *old.review(minute)

        keys = sharded(jax.random.split(key, self.days))
        totals, (states, logits, extra_cars, situations) = play_days(keys, fleet, old, record)
        # The unit is a mean match's reward, so that one set of settings suits any fares.
        values = jax.tree.map(lambda x: x / fleet.mean_reward, action_values(fleet, extra_cars))
        return totals, old.start(fleet, None), (states, situations, logits, values)

    def collect(
        self, key: PRNGKeyArray, weights: PyTree, critic: None, params: Fleet, instances: None
    ) -> Batch[Totals]:
        """`params` may hold several cities along a first axis."""
        old, cities = self.kind(weights), params.cars.shape[:-1]
        horizon = params.period.shape[-1]
        if cities:
            totals, forecasts, by_minute = jax.vmap(self._experience, (0, None, 0))(
                jax.random.split(key, cities), weights, params
            )
        else:
            totals, forecasts, by_minute = self._experience(key, weights, params)

        def place(row: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
            return ((row // horizon,), jnp.divmod(row, horizon)) if cities else ((), (row,))

        def log_prob(weights: PyTree, row: Array) -> Array:
            city, minute = place(row)
            state, situation = take_rows(by_minute[:2], minute)
            return old.options(
                old.replace(weights=weights).logits(*take_rows((params, forecasts), city), state),
                situation,
            )

        def advantages(row: Array) -> Advantages:
            city, minute = place(row)
            situation, own, values = take_rows(by_minute[1:], minute)
            log_prob = old.options(own, situation)
            advantage, count = old.advantages(values, situation, jnp.exp(log_prob))
            size = (totals.requests[city].mean() + 1) / horizon if self.per_request else 1
            return Advantages(log_prob, advantage, count * jnp.exp(log_prob) / self.days / size)

        rows = jax.vmap(log_prob, (None, 0))
        return Batch(
            horizon * math.prod(cities), rows, lambda _: jax.vmap(advantages), None, totals
        )

    def penalty(self, weights: PyTree) -> float:
        return 0.0
