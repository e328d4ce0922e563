"""Turn utilities into the weights that the sweep multiplies.

For `Linear` arithmetic each step of the day is first charged an upper bound on how fast the summed
weight of all days can grow in it. Every day pays the same, so no choice changes. No weight can then
grow, so nothing overflows, and whatever underflows is never magnified.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear
from ddcm_jax.day.exact.free import FreeWeights, free_weights
from ddcm_jax.day.exact.leave import TripWeights
from ddcm_jax.day.exact.tables import MAX_END_WEIGHT, Tables
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region, Utilities
from ddcm_jax.day.utility import sum_ahead


class SegmentUtilities(NamedTuple):
    """The part of `Utilities` that everyone in one segment shares."""

    trip: Float[Array, "periods modes zones zones"]
    start: Float[Array, "purposes steps zones"]
    rate: Float[Array, "purposes steps zones"]
    duration: Float[Array, "purposes"]
    # These two are here so that derivatives by them can be taken.
    depart: Float[Array, "steps"]  # of leaving in each step, which is 0
    minutes: Float[Array, "periods modes zones zones"] | None  # of trips, in continuous time

    @classmethod
    def of(
        cls, region: Region, utilities: Utilities, segment: Int[ArrayLike, ""]
    ) -> SegmentUtilities:
        dtype, clock = utilities.trip.dtype, region.clock
        shared = (utilities.trip, utilities.start, utilities.rate, utilities.duration)
        minutes = region.skims["minutes"].astype(dtype) if clock.continuous else None
        return cls(*take_rows(shared, segment), jnp.zeros(clock.steps, dtype), minutes)


class ItemUtilities(NamedTuple):
    start: Float[Array, "*items steps"]
    rate: Float[Array, "*items steps"]
    duration: Float[Array, "*items"]

    @classmethod
    def of(cls, utilities: Utilities) -> ItemUtilities:
        return cls(utilities.item_start, utilities.item_rate, utilities.item_duration)


class Scaling(NamedTuple):
    charge: Float[Array, "steps"]
    shift: Float[Array, ""]  # moved from every trip to the start that follows it
    magnitude: Float[Array, ""]  # of the utility in a likely day, to estimate rounding errors

    @property
    def remaining_charge(self) -> Float[Array, "steps+1"]:
        return lax.cumsum(jnp.pad(self.charge, (0, 1)), reverse=True)


class Weights(NamedTuple):
    """One segment's lifted utilities."""

    trip: TripWeights
    depart: Float[Array, "steps"]
    travel: Float[Array, "steps lags"]  # the charge for the steps that a trip takes
    free: FreeWeights
    home_entry: Float[Array, "steps zones"]
    home_stay: Float[Array, "steps extra zones"]
    home: ItemUtilities  # by zone, and not lifted, for the day's first and last stay
    scaling: Scaling

    def without(self, *fields: str) -> Weights:
        """Leave out some fields, so that a derivative has no zeros to make for them."""
        return Weights._make((self._asdict() | dict.fromkeys(fields)).values())


def segment_weights(arithmetic: Arithmetic, tables: Tables, utilities: SegmentUtilities) -> Weights:
    rules, clock = tables.rules, tables.clock
    trip = jnp.where(rules.exists, utilities.trip, -jnp.inf)
    depart = utilities.depart + tables.departure_utility
    rate, duration = utilities.rate.swapaxes(0, 1), utilities.duration[:, None]
    purpose = np.arange(rules.agenda_purpose)[:, None]
    stay = tables.stay_utility(rate, duration, purpose)
    offered = (tables.opening.T[:, :, None] > 0) & rules.present
    start = utilities.start.swapaxes(0, 1) + jnp.log(tables.opening.T[:, :, None])
    start = jnp.where(offered, start + duration * tables.duration_term(purpose, 0), -jnp.inf)
    first_steps = tables.step_utility(rate)

    def entries(charge: Array) -> Float[Array, "steps purposes zones"]:
        charged = first_steps - charge[:, None, None]
        sums = [sum_ahead(charged[:, own], count) for own, count in enumerate(tables.min_steps)]
        return start + jnp.stack(sums, axis=1)

    somewhere = offered.any(axis=0)
    best_stay = lax.stop_gradient(stay).max(axis=(1, 2, 3), where=somewhere, initial=-jnp.inf)
    charge, shift = jnp.zeros_like(best_stay), jnp.zeros_like(best_stay[0])
    if isinstance(arithmetic, Linear):
        margin = tables.departure_utility + clock.continuous * math.log(MAX_END_WEIGHT)
        given = lax.stop_gradient((trip, entries(charge) + margin))
        charge, shift = _growth_bound(tables, *given, best_stay)
    scaling = Scaling(charge, shift, jnp.abs(best_stay).sum() + charge.sum() + 4 * jnp.abs(shift))

    entry = entries(charge) + shift
    stay = stay - charge[:, None, None, None]
    step, remaining = np.arange(clock.steps)[:, None], scaling.remaining_charge
    arrival = np.minimum(step + clock.shortest_trip + np.arange(tables.longest_lag), clock.steps)
    return Weights(
        trip=TripWeights(arithmetic.lift(trip - shift), utilities.minutes),
        depart=arithmetic.lift(depart),
        travel=arithmetic.lift(remaining[arrival] - remaining[step]),
        free=free_weights(arithmetic, tables, entry[:, 1:], stay[:, :, 1:]),
        home_entry=arithmetic.lift(entry[:, HOME]),
        home_stay=arithmetic.lift(stay[:, :, HOME]),
        home=ItemUtilities(
            utilities.start[HOME].T, utilities.rate[HOME].T, duration[HOME].repeat(rules.zones)
        ),
        scaling=scaling,
    )


def _growth_bound(
    tables: Tables,
    trip: Float[Array, "periods modes zones zones"],
    entry: Float[Array, "steps purposes zones"],
    best_stay: Float[Array, "steps"],
) -> tuple[Float[Array, "steps"], Float[Array, ""]]:
    """Solve a day in which one is always in the best zone and activity, to bound every real one.

    Returns each step's growth, and the log of the best summed weight of one zone pair's trips.
    """
    steps, lags = tables.clock.steps, tables.longest_lag
    best_trip = jnp.nan_to_num(trip.max(), neginf=0)
    pair = sum(jnp.exp(trip[:, mode] - best_trip) for mode in range(trip.shape[1]))
    best_entry = entry.max(axis=2)
    appeal = jnp.exp(jnp.nan_to_num(entry - best_entry[:, :, None], nan=-jnp.inf)).max(axis=0)
    to_anywhere = jnp.einsum("pod,ad->poa", pair, appeal).max(axis=1)
    to_one_zone = jnp.max(pair, axis=(1, 2))
    trips_out = jnp.log(to_anywhere.at[:, HOME].set(to_one_zone)) + best_trip

    lag, minimum = tables.clock.shortest_trip + np.arange(lags)[:, None], np.array(tables.min_steps)
    best_entry = jnp.pad(best_entry, ((0, lags), (0, 0)), constant_values=-jnp.inf)

    def earlier(bound: Array, step: Array) -> tuple[Array, Array]:
        """`bound[j]` is the bound on V at `step` + 1 + j, less that at `step` + 1."""
        onward = best_entry[step + lag[:, 0]] + bound[lag + minimum - 1]
        go = jax.nn.logsumexp(trips_out[tables.period[step]].max(axis=0) + onward.max(axis=0))
        growth = jnp.logaddexp(best_stay[step], go).clip(min=0)
        growth = jnp.ceil(growth * 1024) / 1024  # so that sums of charges are exact
        return jnp.concatenate([jnp.zeros_like(bound[:1]), bound[:-1] - growth]), growth

    end = jnp.zeros(lags + max(tables.min_steps), best_stay.dtype)
    charge = lax.scan(earlier, end, jnp.arange(steps), reverse=True)[1]
    return charge, best_trip + jnp.log(to_one_zone.max().clip(min=1))
