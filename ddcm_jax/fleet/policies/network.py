"""The dispatchers' network. All zones share its layers, and it reads supply against demand."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ddcm_jax.fleet.arrays import each_day, running_total, same_zone, total
from ddcm_jax.fleet.dynamics import period_at
from ddcm_jax.fleet.types import Fleet, FleetState

MINUTES_AHEAD = np.array([0, 5, 12, 25, 50, 100], np.int32)
MINUTES_SOON = np.array([1, 2, 3], np.int32)  # for fleets whose "minutes" are long steps
KNOT_MINUTES, DAY_PARTS, TRIP_INPUTS = 20, 10, 5
ACCEPT_PRIOR, MOVE_PRIOR = 3.0, -2.5


class Logits(NamedTuple):
    accept: Float[Array, "origins destinations days"]
    move: Float[Array, "origins destinations days"]  # of an idle car; 0 for holding


class Forecast(NamedTuple):
    """The cumulative mean requests that leave and reach each zone before each minute."""

    leaving: Float[Array, "horizon+1 zones"]
    arriving: Float[Array, "horizon+1 zones"]
    reward: Float[Array, ""]  # of the mean match, which is the unit of money

    @classmethod
    def of(cls, fleet: Fleet) -> Forecast:
        rates = (jnp.asarray(fleet.rate).sum(axis)[fleet.period] for axis in (2, 1))
        leaving, arriving = (jnp.pad(rate, ((1, 0), (0, 0))).cumsum(axis=0) for rate in rates)
        return cls(leaving, arriving, jnp.where(fleet.mean_reward > 0, fleet.mean_reward, 1))


def balance(supply: Array, demand: Array) -> list[Array]:
    """Compare supply with demand as a ratio, and in squashed standard deviations of demand."""
    surplus = (supply - demand) * jax.lax.rsqrt(demand + 1) / 3
    return [(supply - demand) / (supply + demand + 2) * 2, 2 * surplus / (1 + jnp.abs(surplus))]


def free_by(state: FleetState) -> Float[Array, "slots zones days"]:
    """The cars with at most so many minutes to go."""
    cars = state.busy.at[: len(state.available)].add(state.available)
    return running_total(cars.astype(jnp.float32))


def in_time(
    fleet: Fleet, cars: Float[Array, "slots zones days"], ahead: Array | np.ndarray
) -> Float[Array, "some zones days"]:
    """Of the cars from `free_by`, those that can take a rider who asks so many minutes ahead."""
    return cars[(ahead + fleet.patience).clip(max=fleet.slots - 1), np.arange(len(fleet.zones))]


def detail_shapes(zones: int, width: int) -> dict[str, tuple[int, ...]]:
    """The weights of the inputs that matter most to short days with fares."""
    return {
        "day_parts": (DAY_PARTS + 1, zones, width),
        "soon": (2 * len(MINUTES_SOON), width),
        "trips": (TRIP_INPUTS, max(width // 2, 1)),
    }


def _between(
    knots: Float[Array, "knots *rest"], time: Array, spacing: int
) -> Float[Array, "*rest"]:
    knot, part = jnp.divmod(time, spacing)
    return knots[knot] + part / spacing * (knots[knot + 1] - knots[knot])


def _about_trips(
    fleet: Fleet, now: Array, unit: Array
) -> Float[Array, "origins destinations inputs"]:
    """What a trip earns, what it costs empty, and whether either leaves time for another."""
    period, left = period_at(fleet, now), fleet.horizon + fleet.patience - now
    minutes, reward = (jnp.asarray(own)[period] for own in (fleet.minutes, fleet.reward))
    empty_minutes, cost = fleet.empty_trips(period)
    inputs = [
        2 * jnp.log1p((reward / unit).clip(min=0)) - 1.4,
        2 * jnp.log1p((cost / unit).clip(min=0)),
    ]
    inputs += [jnp.log(empty_minutes / minutes), minutes < left, empty_minutes < left]
    return jnp.stack(inputs, -1).astype(jnp.float32)


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, fleet: Fleet, forecast: Forecast, state: FleetState) -> Logits:
        zones, now, period = len(fleet.zones), state.minute, period_at(fleet, state.minute)
        rate, minutes = (jnp.asarray(table)[period] for table in (fleet.rate, fleet.minutes))
        cars = free_by(state)
        waiting = state.waiting.astype(jnp.float32)
        asked = total(waiting, 1)

        def supply_and_demand(ahead: Array | np.ndarray) -> tuple[Array, Array, Array]:
            """Each zone's supply and demand, and the riders bound there, within `ahead` minutes."""
            until = (jnp.minimum(now + ahead + 1, fleet.horizon), np.arange(zones))
            leaving, arriving = (each_day(sums[until] - sums[now + 1]) for sums in forecast[:2])
            return in_time(fleet, cars, ahead), leaving + asked, arriving

        supply, demand, bound_there = supply_and_demand(np.repeat(MINUTES_AHEAD[:, None], zones, 1))
        spare = jnp.maximum(cars[0] - asked, 0)
        about_zone = jnp.concatenate(
            [
                *balance(supply, demand),
                balance(bound_there[2::2], demand[2::2] - asked)[0],
                jnp.log1p(jnp.stack([spare, supply[0], demand[2]])) / 2 - 1,
            ]
        )
        soon = balance(*supply_and_demand(np.repeat(MINUTES_SOON[:, None], zones, 1))[:2])
        knots = self.param(
            "clock",
            nn.initializers.normal(0.1),
            (fleet.horizon // KNOT_MINUTES + 2, zones, self.width),
        )
        added = {
            name: self.param(name, nn.initializers.normal(0.2), shape)
            for name, shape in detail_shapes(zones, self.width).items()
        }
        clock = _between(knots, now, KNOT_MINUTES)
        clock += _between(added["day_parts"], now * DAY_PARTS, fleet.horizon)
        clock += self.param("zones", nn.initializers.normal(0.3), (zones, self.width))
        clock += nn.Dense(self.width)(
            jnp.exp((now - fleet.horizon) / MINUTES_AHEAD[1:].astype(np.float32))
        )
        hidden = nn.Dense(self.width)(jnp.moveaxis(about_zone, 0, -1)) + clock[:, None]
        hidden = nn.relu(hidden + jnp.moveaxis(jnp.concatenate(soon), 0, -1) @ added["soon"])
        hidden = nn.relu(nn.Dense(self.width)(hidden) + nn.Dense(self.width)(total(hidden) / zones))

        narrow, to_self = max(self.width // 2, 1), same_zone(zones)
        about_pair = [minutes / 30, jnp.log(minutes / 15), jnp.log1p(rate), to_self[..., 0]]
        pair = nn.Dense(narrow)(jnp.stack(about_pair, -1).astype(jnp.float32))
        pair += self.param("pairs", nn.initializers.zeros, (zones, zones, narrow))
        pair += _about_trips(fleet, now, forecast.reward) @ added["trips"]
        on_arrival = jnp.stack(balance(*supply_and_demand(minutes)[:2]), -1)
        ends = nn.Dense(narrow)(hidden)[:, None] + nn.Dense(narrow)(hidden)
        pair = nn.relu(pair[:, :, None] + ends + nn.Dense(narrow)(on_arrival))
        out = 3 * nn.Dense(2, kernel_init=nn.initializers.zeros)(pair)
        move = out[..., 1] + MOVE_PRIOR - np.log(zones).astype(np.float32)
        return Logits(out[..., 0] + ACCEPT_PRIOR, jnp.where(to_self, 0, move))
