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
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, stay_or_leave
from ddcm_jax.day.exact.free import FreeWeights, free_weights
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.types import Utilities
from ddcm_jax.day.utility import stay_utility, sum_ahead


class SegmentUtilities(NamedTuple):
    """The part of `Utilities` that everyone in one segment shares."""

    trip: Float[Array, "periods modes zones zones"]
    start: Float[Array, "purposes steps zones"]
    rate: Float[Array, "purposes steps zones"]
    duration: Float[Array, "purposes"]

    @classmethod
    def of(cls, utilities: Utilities, segment: Int[ArrayLike, ""]) -> SegmentUtilities:
        return cls(*(getattr(utilities, name)[segment] for name in cls._fields))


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

    trip: Float[Array, "periods modes zones zones"]
    travel: Float[Array, "steps lags"]  # the charge for the steps that a trip takes
    free: FreeWeights
    home_entry: Float[Array, "steps zones"]
    home_stay: Float[Array, "steps extra zones"]
    scaling: Scaling


def segment_weights(arithmetic: Arithmetic, rules: Rules, utilities: SegmentUtilities) -> Weights:
    clock = rules.clock
    trip = jnp.where(rules.travel_steps > 0, utilities.trip, -jnp.inf)
    extra = np.arange(rules.max_extra + 1)[:, None, None]
    rate = utilities.rate.swapaxes(0, 1)[:, None]
    stay = stay_utility(clock, rate, utilities.duration[:, None], extra)
    start = jnp.where(rules.offered, utilities.start, -jnp.inf).swapaxes(0, 1)

    def entries(charge: Array) -> Float[Array, "steps purposes zones"]:
        first_steps = stay[:, 0] - charge[:, None, None]
        sums = [sum_ahead(first_steps[:, p], n) for p, n in enumerate(rules.min_steps)]
        return start + jnp.stack(sums, axis=1)

    somewhere = rules.offered.any(axis=1)
    best_stay = lax.stop_gradient(stay).max(axis=(1, 2, 3), where=somewhere, initial=-jnp.inf)
    charge, shift = jnp.zeros_like(best_stay), jnp.zeros_like(best_stay[0])
    if isinstance(arithmetic, Linear):
        charge, shift = _growth_bound(rules, *lax.stop_gradient((trip, entries(charge))), best_stay)
    magnitude = jnp.abs(best_stay).sum() + charge.sum() + 4 * jnp.abs(shift)

    entry = entries(charge) + shift
    stay = stay - charge[:, None, None, None]
    travel = jnp.stack([-sum_ahead(charge, lag + 1) for lag in range(max(rules.longest_trip))], 1)
    return Weights(
        trip=arithmetic.lift(trip - shift),
        travel=arithmetic.lift(travel),
        free=free_weights(arithmetic, rules, entry[:, 1:], stay[:, :, 1:]),
        home_entry=arithmetic.lift(entry[:, HOME]),
        home_stay=arithmetic.lift(stay[:, :, HOME]),
        scaling=Scaling(charge, shift, magnitude),
    )


def _growth_bound(
    rules: Rules,
    trip: Float[Array, "periods modes zones zones"],
    entry: Float[Array, "steps purposes zones"],
    best_stay: Float[Array, "steps"],
) -> tuple[Float[Array, "steps"], Float[Array, ""]]:
    """Solve a day in which one is always in the best zone and activity, to bound every real one.

    Returns each step's growth, and the log of the best summed weight of one zone pair's trips.
    """
    steps, lags = rules.clock.steps, max(rules.longest_trip)
    best_trip = jnp.nan_to_num(trip.max(), neginf=0)
    pair = sum(jnp.exp(trip[:, mode] - best_trip) for mode in range(trip.shape[1]))
    best_entry = entry.max(axis=2)
    appeal = jnp.exp(jnp.nan_to_num(entry - best_entry[:, :, None], nan=-jnp.inf)).max(axis=0)
    to_anywhere = jnp.einsum("pod,ad->poa", pair, appeal).max(axis=1)
    to_one_zone = jnp.max(pair, axis=(1, 2))
    trips_out = jnp.log(to_anywhere.at[:, HOME].set(to_one_zone)) + best_trip

    lag, minimum = np.arange(1, lags + 1)[:, None], np.array(rules.min_steps)
    best_entry = jnp.pad(best_entry, ((0, lags), (0, 0)), constant_values=-jnp.inf)

    def earlier(bound: Array, step: Array) -> tuple[Array, Array]:
        """`bound[j]` is the bound on V at `step` + 1 + j, less that at `step` + 1."""
        onward = best_entry[step + lag[:, 0]] + bound[lag + minimum - 1]
        go = jax.nn.logsumexp(trips_out[rules.period[step]] + onward.max(axis=0))
        growth = jnp.logaddexp(best_stay[step], go).clip(min=0)
        growth = jnp.ceil(growth * 1024) / 1024  # so that sums of charges are exact
        return jnp.concatenate([jnp.zeros_like(bound[:1]), bound[:-1] - growth]), growth

    end = jnp.zeros(lags + max(rules.min_steps), best_stay.dtype)
    charge = lax.scan(earlier, end, jnp.arange(steps), reverse=True)[1]
    return charge, best_trip + jnp.log(to_one_zone.max().clip(min=1))


class ItemArrival(NamedTuple):
    value: Float[Array, "steps classes lanes"]
    offset: Float[Array, "lanes"]  # the utility taken out of `value` to keep it in range
    magnitude: Float[Array, "lanes"]


def arrive_for_item(
    arithmetic: Arithmetic,
    rules: Rules,
    discount: ArrayLike,
    scaling: Scaling,
    item: ItemUtilities,
    may_start: Bool[Array, "steps lanes"],
    min_steps: Int[Array, "lanes"],
    leave: Float[Array, "steps classes lanes"],
) -> ItemArrival:
    """The value of starting each lane's agenda item, given the value of leaving it afterwards."""
    clock = rules.clock
    step = jnp.arange(clock.steps)[:, None]
    ready = jnp.minimum(step + min_steps, clock.steps - 1)
    may_start &= step + min_steps < clock.steps
    extra = np.arange(rules.max_extra + 1)[:, None]
    end_weight = rules.end_weight(rules.agenda_purpose, extra[:, None], min_steps)
    stay = stay_utility(clock, item.rate.T[:, None], item.duration, extra)
    stay -= scaling.charge[:, None, None]

    # Only steps that a minimum duration can cover enter the running sum, to keep it precise.
    first = jnp.min(jnp.where(may_start, step, clock.steps), axis=0)
    last = jnp.max(jnp.where(may_start, ready, 0), axis=0)
    covered = jnp.where((step >= first) & (step < last), stay[:, 0], 0)
    before = jnp.cumsum(covered, axis=0) - covered
    start = item.start.T + scaling.shift
    entry = start + jnp.take_along_axis(before, ready, axis=0) - before
    entry = jnp.where(may_start, entry, -jnp.inf)
    best = jnp.nan_to_num(lax.stop_gradient(entry).max(axis=0), neginf=0)
    magnitude = jnp.abs(covered).sum(axis=0) + jnp.abs(best)

    def visit(entry: Array, leave: Array) -> Array:
        def earlier(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            values = stay_or_leave(arithmetic, later, *now, discount, end_weight)
            return values, values[0]

        end = jnp.full((len(extra), *leave.shape[1:]), arithmetic.zero, leave.dtype)
        _, stays = lax.scan(earlier, end, (arithmetic.lift(stay)[:, :, None], leave), reverse=True)
        onward = arithmetic.discounted(jnp.take_along_axis(stays, ready[:, None], axis=0), discount)
        return arithmetic.times(arithmetic.lift(entry)[:, None], onward)

    if not isinstance(arithmetic, Linear):
        return ItemArrival(visit(entry, leave), jnp.zeros_like(best), magnitude)
    # A day holds each item once, so dividing by the most that the item can magnify a value changes
    # no choice. A further class, whose every departure weighs 1, measures that.
    both = visit(entry - best, jnp.concatenate([leave, jnp.ones_like(leave[:, :1])], axis=1))
    gain = lax.stop_gradient(both[:, -1]).sum(axis=0).clip(min=1)
    lags = max(rules.longest_trip)
    offset = best + jnp.log(gain) + math.log(lags)
    return ItemArrival(both[:, :-1] / (gain * lags), offset, magnitude)
