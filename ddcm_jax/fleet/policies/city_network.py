"""A dispatcher's network that is tied to no zones, times or money.

It measures time in a fleet's mean trips, and money in its mean rewards. Zones hear of each other
through the trips between them. It starts from a plan for the mean demand, and learns how to depart
from it when the day's cars and requests do.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.fleet.arrays import each_day, same_zone, shares, total
from ddcm_jax.fleet.dynamics import period_at
from ddcm_jax.fleet.mean_plan import MeanPlan, mean_plan, planned_cars, step_minutes
from ddcm_jax.fleet.policies.network import Logits, balance, free_by, in_time
from ddcm_jax.fleet.types import Fleet, FleetState

TRIPS_AHEAD = np.array([0, 0.3, 0.7, 1.2, 2, 3.5, 7], np.float32)
ROUNDS = 3  # of messages between zones


class Outlook(NamedTuple):
    """Sums over each zone's mean requests before each minute, and the plan for those requests."""

    leaving: Float[Array, "horizon+1 zones"]
    arriving: Float[Array, "horizon+1 zones"]  # by the minute of the request
    earning: Float[Array, "horizon+1 zones"]  # in mean rewards
    driving: Float[Array, "horizon+1 zones"]  # in mean trips
    inbound_minutes: Int[Array, "zones"]  # of the mean trip that ends in each
    trip_minutes: Float[Array, ""]
    reward: Float[Array, ""]
    plan: MeanPlan
    planned_free_by: Float[Array, "horizon slots zones"]  # the cars within so many minutes to go

    @classmethod
    def of(cls, fleet: Fleet) -> Outlook:
        def sums(table: Array, axis: int = 2) -> Array:
            return jnp.pad(jnp.asarray(table).sum(axis)[fleet.period], ((1, 0), (0, 0))).cumsum(
                axis=0
            )

        leaving, earning, driving = (
            sums(fleet.rate * own) for own in (1, fleet.reward, fleet.minutes)
        )
        reward, minutes = (own[-1].sum() / leaving[-1].sum() for own in (earning, driving))
        arriving = sums(fleet.rate, 1)
        inbound = sums(fleet.rate * fleet.minutes, 1)[-1] / arriving[-1].clip(min=1e-9)
        inbound = jnp.rint(inbound).astype(jnp.int32)
        means = (leaving, arriving, earning / reward, driving / minutes, inbound, minutes, reward)
        plan = mean_plan(fleet)
        return cls(*means, plan, planned_cars(fleet, plan).cumsum(axis=1).clip(min=0))


def _squashed(x: Array) -> Array:
    return jnp.log1p(x.clip(0, 20))


class CityNetwork(nn.Module):
    width: int

    @nn.compact
    def __call__(self, fleet: Fleet, outlook: Outlook, state: FleetState) -> Logits:
        zones, now, period = len(fleet.zones), state.minute, period_at(fleet, state.minute)
        rate, minutes, reward = (
            jnp.asarray(own)[period] for own in (fleet.rate, fleet.minutes, fleet.reward)
        )
        (empty_minutes, empty_cost), trip = fleet.empty_trips(period), outlook.trip_minutes
        reward = (each_day(reward) if state.fares is None else state.fares) / outlook.reward
        cars = free_by(state)
        waiting = state.waiting.astype(jnp.float32)
        zone = np.arange(zones)
        left = fleet.horizon - 1 - now
        asked = total(waiting, 1)

        def within(sums: Array, ahead: Array) -> Array:
            until = jnp.minimum(now + ahead.clip(min=0) + 1, fleet.horizon)
            return each_day(sums[until, zone] - sums[now + 1])

        def cars_within(ahead: Array) -> tuple[Array, Array]:
            """The cars that are in time, and as many by the plan."""
            planned = each_day(outlook.planned_free_by[now])
            return in_time(fleet, cars, ahead), in_time(fleet, planned, ahead)

        def supply_and_demand(ahead: Array) -> tuple[Array, Array]:
            """Cars count if they come in time, as do those that earlier riders will bring."""
            brought = within(outlook.arriving, ahead - outlook.inbound_minutes + 1)
            return cars_within(ahead)[0] + brought, within(outlook.leaving, ahead) + asked

        def price(ahead: Array | int) -> Array:
            return each_day(outlook.plan.prices.at[now + ahead, zone].get(mode="clip"))

        matches, empty_trips, accepted = (
            each_day(own[now // step_minutes(fleet)]) for own in outlook.plan[:3]
        )
        wanted, sent = total(waiting * accepted, 1), total(empty_trips, 1)
        # The log odds of an idle car's moves that make the planned trips.
        staying = jnp.maximum(cars[0] - sent, 0) + 0.3
        planned_odds = jnp.log(empty_trips + 0.1 / zones) - jnp.log(staying)[:, None]

        ahead = jnp.ceil(TRIPS_AHEAD * trip).astype(jnp.int32)[:, None].repeat(zones, 1)
        supply, demand = supply_and_demand(ahead)
        soon = [
            within(own, ahead[3::2]) for own in (outlook.leaving, outlook.earning, outlook.driving)
        ]
        about_zone = [
            *balance(supply, demand),
            balance(cars_within(ahead[1:5])[0], demand[1:5])[0],
            *balance(*cars_within(ahead[:5])),
            jnp.stack([*balance(wanted, total(matches, 1)), *balance(cars[0], wanted + sent)]),
            _squashed(4 * sent / (cars[0] + 1))[None],
            2 * jnp.tanh(price(ahead[:4:3]) - price(ahead[:4:3]).mean(axis=1, keepdims=True)),
            2 * jnp.tanh(2 * (price(0) - price(ahead[1:5:2]))),
            balance(total(supply, 1)[:, None], total(demand, 1)[:, None])[0],
            *(_squashed((own + 0.1) / (soon[0] + 0.1)) * 2 - 1.4 for own in soon[1:]),
            jnp.log1p(jnp.stack([jnp.maximum(cars[0] - asked, 0), supply[0], asked, demand[3]])) / 2
            - 1,
            jnp.stack(balance(cars[0], asked)),
            _squashed(zones * demand[3:4] / (total(demand[3]) + 1)) - 0.7,
            _squashed((total(waiting * reward, 1) + 0.1) / (asked + 0.1))[None] * 2 - 1.4,
            each_day(jnp.exp(-left / trip / TRIPS_AHEAD[1:]), 2),
            each_day(
                jnp.stack(
                    [
                        _squashed(fleet.patience / trip),
                        2 / (1 + trip),
                        _squashed(3 * empty_cost.mean() / outlook.reward),
                    ]
                ),
                2,
            ),
        ]
        about_zone = [jnp.broadcast_to(own, (len(own), *asked.shape)) for own in about_zone]
        hidden = nn.relu(nn.Dense(self.width)(jnp.moveaxis(jnp.concatenate(about_zone), 0, -1)))
        near = jnp.exp(-3 * (empty_minutes - empty_minutes.min()) / trip) * ~same_zone(zones, 0)
        links = jnp.stack([shares(own) for own in (near, rate, rate.T, jnp.ones_like(near))])
        for _ in range(ROUNDS):
            heard = jnp.einsum("koz,zdw->odkw", links, nn.Dense(self.width // 2)(hidden))
            hidden += nn.relu(
                nn.Dense(self.width)(jnp.concatenate([hidden, heard.reshape(*asked.shape, -1)], -1))
            )

        def head(
            minutes: Array, earned: Array, prior: Array, *more: Array
        ) -> Float[Array, "origins destinations days"]:
            """A logit for each pair, from a trip's time and gain, and the balance at its end."""
            narrow, spare = max(self.width // 2, 1), (left - minutes + fleet.patience) / trip
            fixed = [
                _squashed(minutes / trip),
                spare >= 0,
                jnp.exp(-spare.clip(min=0)),
                same_zone(zones, 0),
            ]
            gain = earned + price(minutes) - price(1)[:, None]
            by_day = jnp.broadcast_arrays(
                *balance(*supply_and_demand(minutes)),
                *balance(*supply_and_demand(minutes + ahead[3])),
                *balance(*cars_within(minutes)),
                *balance(*cars_within(minutes + ahead[2])),
                2 * jnp.tanh(gain),
                jnp.tanh(6 * gain),
                prior / 4,
                *more,
            )
            pair = nn.Dense(narrow)(jnp.stack(fixed, -1).astype(jnp.float32))[:, :, None]
            pair += (
                nn.Dense(narrow)(hidden)[:, None]
                + nn.Dense(narrow)(hidden)
                + nn.Dense(narrow)(jnp.stack(by_day, -1))
            )
            out = nn.Dense(2, kernel_init=nn.initializers.zeros)(nn.relu(pair))
            return 8 * out[..., 0] + (1 + out[..., 1]) * prior

        fare = 2 * _squashed(reward)
        others = fare - total(shares(waiting) * fare, 1)[:, None]
        by_minute = _squashed(reward * each_day(trip / minutes)) * 2 - 1.4
        accept = head(minutes, reward, 8 * accepted - 4, fare - 1.4, others, by_minute)
        nearest = jnp.where(same_zone(zones, 0), fleet.slots, empty_minutes).min(axis=0)
        move = head(
            empty_minutes,
            each_day(-empty_cost / outlook.reward),
            planned_odds,
            each_day(_squashed(4 * empty_cost / outlook.reward)),
            each_day(jnp.log(empty_minutes / nearest).clip(-1, 3)),
        )
        return Logits(accept, jnp.where(same_zone(zones), 0, move))
