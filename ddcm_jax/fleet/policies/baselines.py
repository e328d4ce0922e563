"""Dispatchers that do not learn."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.fleet.arrays import (
    apportion,
    at_most,
    each_day,
    fold_in,
    round_at_random,
    running_total,
    same_zone,
    total,
    uniforms,
)
from ddcm_jax.fleet.dynamics import set_off, tick
from ddcm_jax.fleet.policies.acting import follow_plan, ration
from ddcm_jax.fleet.rollout import Dispatcher, Minute
from ddcm_jax.fleet.types import Actions, Fleet, FleetState

RANDOM_BLOCK = 32
MAX_COMPARED = 50  # groups of cars, past which bisection finds a car's group faster


class Random(Dispatcher):
    """The policy "random", which chooses uniformly among the feasible atomic actions."""

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: None
    ) -> tuple[Actions, None]:
        # No car's draw depends on another's, so they are drawn in blocks and counted.
        zones, days = len(fleet.zones), len(keys)
        upto = running_total(state.available.reshape(-1, days))
        counts = jnp.zeros((len(upto) * zones, days), jnp.int32)
        bisect = partial(jnp.searchsorted, side="right", method="scan_unrolled")

        def some_cars(block: Array, counts: Array) -> Array:
            nth = block * RANDOM_BLOCK + np.arange(RANDOM_BLOCK, dtype=np.int32)
            if len(upto) <= MAX_COMPARED:
                group = total((upto[:, None] <= each_day(nth)).astype(jnp.int32))
            else:
                group = jax.vmap(bisect, (1, None), 1)(upto, nth)
            destination = (zones * uniforms(fold_in(keys, block), RANDOM_BLOCK)).astype(jnp.int32)
            return counts.at[group * zones + destination, np.arange(days)].add(1, mode="drop")

        counts = lax.fori_loop(0, -(-upto[-1].max() // RANDOM_BLOCK), some_cars, counts)
        return counts.reshape(-1, zones, zones, days), None


class Greedy(Dispatcher):
    """The policy "greedy", which matches requests in random order and makes no empty trips."""

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: None
    ) -> tuple[Actions, None]:
        # The nearest cars take one request each, in turn. All zones take their turns together.
        zones, cars = len(fleet.zones), running_total(state.available)
        requests = running_total(state.waiting.swapaxes(0, 1))
        matched, destination = jnp.minimum(cars[-1], requests[-1]), each_day(np.arange(zones), 2)
        origin, day = np.indices(matched.shape, sparse=True)

        def one_car(nth: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            upto, actions = carry
            request = (uniforms(fold_in(keys, nth), zones) * upto[-1]).astype(jnp.int32)
            chosen = total((upto <= request).astype(jnp.int32))
            to_go = total((cars <= nth).astype(jnp.int32))
            actions = actions.at[to_go, origin, chosen, day].add(1, mode="drop")
            return upto - (destination >= chosen), actions

        holding = jnp.minimum(state.available, (cars - matched).clip(min=0))
        start = (requests, holding[:, :, None] * same_zone(zones))
        return lax.fori_loop(jnp.int32(0), matched.max(), one_car, start)[1], None


class Fluid(Dispatcher):
    """Follow a time-expanded LP: accept its shares of requests, and make its empty trips."""

    accepted: Float[AnyArray, "minutes origins destinations"]
    empty_trips: Float[AnyArray, "minutes origins destinations"]

    def start(self, fleet: Fleet, state: FleetState) -> Array:
        """Start a count of the planned empty trips that no car has made yet."""
        return jnp.zeros(state.waiting.shape, jnp.float32)

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: Array
    ) -> tuple[Actions, Array]:
        share = each_day(self.accepted[state.minute])
        more = each_day(self.empty_trips[state.minute])
        return follow_flows(keys, state, share, memory + more)

    def remember(self, fleet: Fleet, memory: Array, minute: Minute) -> Array:
        return minute.note


class StationaryFluid(Dispatcher):
    """Accept every request, and route each car at its drop-off as a stationary LP does."""

    routes: Float[AnyArray, "minutes origins destinations"]

    def start(self, fleet: Fleet, state: FleetState) -> Array:
        """Start a count of the cars that carry a rider, by minutes to go and destination."""
        return jnp.zeros_like(state.busy)

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: Array
    ) -> tuple[Actions, None]:
        uniform = uniforms(keys, 2, len(fleet.zones))
        served, spare = ration(state, state.waiting, uniform[0])
        dropping = jnp.minimum(memory[0], spare)
        sent = apportion(dropping, each_day(self.routes[state.minute]), uniform[1])
        return follow_plan(state, served, _or_hold(sent, spare)), None

    def remember(self, fleet: Fleet, memory: Array, minute: Minute) -> Array:
        loaded = memory.at[: fleet.patience + 1].min(minute.after.resting).at[0].set(0)
        return tick(set_off(fleet, minute.before.minute, loaded, minute.outcome.matched))


def follow_flows(
    keys: PRNGKeyArray, state: FleetState, share: Array, owed: Array
) -> tuple[Actions, Array]:
    """Accept these shares of requests, make the whole empty trips `owed`, and return the rest."""
    uniform = uniforms(keys, len(owed) + 2, len(owed))
    served, spare = ration(state, round_at_random(state.waiting * share, uniform[2:]), uniform[0])
    sent = at_most(spare, jnp.floor(owed).astype(jnp.int32), uniform[1])
    return follow_plan(state, served, _or_hold(sent, spare)), owed - sent


def _or_hold(sent: Array, spare: Array) -> Array:
    return sent + same_zone(len(sent)) * (spare - total(sent, 1))[:, None]
