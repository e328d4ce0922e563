"""The fluid LP on mean demand, solved roughly by a first-order method that can be jitted.

It is the primal-dual hybrid gradient method, with Halpern's anchor and a few restarts. A long day
is planned in steps of several minutes, and a trip's cars then arrive in two neighbouring steps.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ddcm_jax.fleet.arrays import same_zone
from ddcm_jax.fleet.dynamics import period_at, tick
from ddcm_jax.fleet.programs import EMPTY_MINUTE
from ddcm_jax.fleet.types import Fleet

MAX_STEPS, RESTARTS, ROUNDS = 40, 6, 50
PRIMAL_STEP, EMPTY_SHARE = 0.45, 2.0


class MeanPlan(NamedTuple):
    """Flows are per minute, and money is in mean rewards."""

    matches: Float[Array, "steps origins destinations"]
    empty_trips: Float[Array, "steps origins destinations"]
    accepted: Float[Array, "steps origins destinations"]  # the share of the requests
    prices: Float[Array, "horizon+slots zones"]  # of one more idle car, by minute


def step_minutes(fleet: Fleet) -> int:
    return -(-fleet.horizon // MAX_STEPS)


def mean_plan(fleet: Fleet) -> MeanPlan:
    width, zones = step_minutes(fleet), len(fleet.zones)
    step, stays = np.arange(fleet.horizon) // width, same_zone(zones, 0)
    steps, length = step[-1] + 1, np.bincount(step)[:, None, None].astype(np.float32)
    in_period = jnp.zeros((steps, len(fleet.rate)), jnp.float32).at[step, fleet.period].add(1)
    tables = (fleet.rate, fleet.rate * fleet.reward / fleet.mean_reward, fleet.minutes)
    requests, earned, loaded, empty, cost = (
        jnp.tensordot(in_period, jnp.asarray(own, jnp.float32), 1, precision="highest")
        for own in (*tables, *fleet.empty_trips(jnp.arange(len(fleet.rate))))
    )
    # The first axis tells matches from empty trips. An empty trip within a zone stands for waiting.
    cost = jnp.where(stays, 0, cost / fleet.mean_reward + EMPTY_MINUTE * empty) / length
    gain = jnp.stack([earned / requests.clip(min=1e-9), -cost]).astype(jnp.float32)
    lag = jnp.stack([loaded / length, jnp.where(stays, width, empty / length)]) / width
    whole = jnp.floor(lag + 1e-3)
    arrival = np.arange(steps)[:, None, None] + whole.astype(jnp.int32)
    shares: list[Array | int] = [1 + whole - lag, lag - whole] if width > 1 else [1]
    places = [jnp.minimum(arrival + nth, steps) * zones + np.arange(zones) for nth in (0, 1)]

    def ends(prices: Float[Array, "steps zones"], sign: int) -> Array:
        """Each trip's price at its start, plus or minus that at its end."""
        flat = _and_zero(prices).ravel()
        return prices[:, :, None] + sign * sum(
            share * flat.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for share, place in zip(shares, places, strict=False)
        )

    supply = jnp.zeros((steps, zones), jnp.float32).at[0].set(fleet.cars)

    def at_nodes(flows: Array, sign: int) -> Float[Array, "steps zones"]:
        return jax.linear_transpose(lambda prices: ends(prices, sign), supply)(flows)[0]

    # Each flow moves in proportion to its likely size.
    leaving, arriving = (requests.sum(axis).mean(axis=0) for axis in (2, 1))
    arriving, leaving = (own + 0.1 * own.mean() for own in (arriving, leaving))
    moving = EMPTY_SHARE * arriving[:, None] * leaving / leaving.sum()
    size = jnp.stack(jnp.broadcast_arrays(requests, jnp.where(stays, arriving + leaving, moving)))
    most = jnp.stack([requests, jnp.full_like(requests, jnp.inf)])
    primal_step, dual_step = PRIMAL_STEP * size / 2, 1 / PRIMAL_STEP / at_nodes(size, 1)

    def improved(flows: Array, prices: Array) -> tuple[Array, Array]:
        better = (flows + primal_step * (gain - ends(prices, -1))).clip(0, most)
        return better, prices + dual_step * (at_nodes(2 * better - flows, -1) - supply)

    def from_anchor(_: Array, anchor: tuple[Array, Array]) -> tuple[Array, Array]:
        def one_round(nth: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            pull = 1 / (nth + 2).astype(jnp.float32)
            return jax.tree.map(
                lambda first, old, new: pull * first + (1 - pull) * (2 * new - old),
                *(anchor, now, improved(*now)),
            )

        return improved(*lax.fori_loop(0, ROUNDS, one_round, anchor))

    flows, prices = lax.fori_loop(0, RESTARTS, from_anchor, (0 * size, 0 * supply))
    minutes = np.arange(fleet.horizon + fleet.slots, dtype=np.float32)
    knots = np.minimum(width * np.arange(steps + 1, dtype=np.float32), fleet.horizon)
    return MeanPlan(
        flows[0] / length,
        jnp.where(stays, 0, flows[1]) / length,
        jnp.where(requests > 0, flows[0] / requests.clip(min=1e-9), 1),
        jax.vmap(partial(jnp.interp, minutes, knots), 1, 1)(_and_zero(prices.clip(min=0))),
    )


def _and_zero(prices: Float[Array, "steps zones"]) -> Float[Array, "steps+1 zones"]:
    """A car is worth nothing after the day's end."""
    return jnp.pad(prices, ((0, 1), (0, 0)))


def planned_cars(fleet: Fleet, plan: MeanPlan) -> Float[Array, "horizon slots zones"]:
    """The cars at the start of each minute of a day that follows the plan, by minutes to go."""
    zone = np.arange(len(fleet.zones))

    def one_minute(cars: Array, minute: Array) -> tuple[Array, Array]:
        period, step = period_at(fleet, minute), minute // step_minutes(fleet)
        flows = jnp.stack([plan.matches[step], plan.empty_trips[step]])
        minutes = jnp.stack([jnp.asarray(fleet.minutes)[period], fleet.empty_trips(period)[0]])
        return tick(cars.at[minutes, zone].add(flows).at[0].add(-flows.sum(axis=(0, 2)))), cars

    idle = jnp.zeros((fleet.slots, len(zone)), jnp.float32).at[0].set(fleet.cars)
    return lax.scan(one_minute, idle, jnp.arange(fleet.horizon))[1]
