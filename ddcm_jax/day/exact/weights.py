"""Turn utilities into the weights that the sweep multiplies.

For `Linear` arithmetic each step of the day is first charged an upper bound on how fast the summed
weight of all days can grow in it. Every day pays the same, so no choice changes. No weight can then
grow, so nothing overflows, and whatever underflows is never magnified.

The bound lets the keenest person make the best trip in every step, which real days are far from. In
float32 that part of it is capped. A day that does grow faster overflows, and is solved again.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.chunk_utility import ItemUtilities, PersonUtilities, SegmentUtilities, Sites
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear
from ddcm_jax.day.exact.free import FreeWeights, free_weights
from ddcm_jax.day.exact.leave import TripWeights
from ddcm_jax.day.exact.tables import MAX_END_WEIGHT, Tables
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.utility import sum_ahead

# Nobody goes from home to home. The bound uses that by counting a value at home as up to this much
# less than elsewhere, so a weight may grow by this factor, but only once.
MAX_HOME_DISCOUNT = 20.0
# The cap on a day's charge beyond that for the best long stay, if no step's is above the second.
MAX_TRAVEL_CHARGE, MILD_GROWTH = 40.0, 4.0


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
    home_end: Float[Array, "extra 1"] | None  # of leaving again, if home has a length curve
    transfer: Float[Array, "classes classes"] | None  # not lifted, as are the rest
    scale: Float[Array, "nests"] | None
    sites: Sites | None

    def at_home(self, zone: Int[Array, "*lanes"], added: PersonUtilities) -> ItemUtilities:
        """The utilities of some persons' first and last stay."""
        home = take_rows(self.home, zone)
        for part in ("start", "rate"):
            if (own := getattr(added, part)) is not None:
                home = home._replace(**{part: getattr(home, part) + own[..., HOME, None]})
        return home

    def mode_bonus(
        self, tables: Tables, added: PersonUtilities
    ) -> tuple[Float[ArrayLike, "*lanes classes modes"], Float[ArrayLike, "*lanes 1 modes"]]:
        """What a trip gains by the class that one came by, and what it gains from home."""
        mode_class = np.array(tables.rules.mode_class)
        own = (
            np.zeros((1, len(mode_class)))
            if added.trip is None
            else added.trip[..., None, mode_class]
        )
        transfer = transfer_utility(tables.rules, None) if self.transfer is None else self.transfer
        return transfer[:, mode_class] + own, own

    def without(self, *fields: str) -> Weights:
        """Leave out some fields, so that a derivative has no zeros to make for them."""
        return Weights._make((self._asdict() | dict.fromkeys(fields)).values())


def transfer_utility(rules: Rules, repeat: Array | None) -> Float[Array, "classes classes"]:
    """The vehicle rule and the `repeat` parameters, by the class come by and the class left by."""
    return jnp.where(np.array(rules.transfers), 0 if repeat is None else jnp.diag(repeat), -jnp.inf)


def segment_weights(arithmetic: Arithmetic, tables: Tables, utilities: SegmentUtilities) -> Weights:
    rules, clock, behaviour = tables.rules, tables.clock, tables.behaviour
    trip = jnp.where(behaviour.by_way(rules.exists, 1), utilities.trip, -jnp.inf)
    depart = utilities.depart + tables.departure_utility
    rate, duration = utilities.rate.swapaxes(0, 1), utilities.duration[:, None]
    purpose, length = np.arange(rules.agenda_purpose)[:, None], utilities.length

    def curve(rows: slice, length: Array | None) -> Float[Array, "extra+1 purposes 1"]:
        extra = np.arange(tables.max_extra(rows.start) + 2)[:, None, None]
        return tables.stay_curve(
            duration[rows], take_rows(length, (rows, None)), purpose[rows], extra
        )

    # The day's last stay has no length curve, so that of home is earned on leaving.
    kinds, home_end, most_at_end = (slice(HOME, 1), slice(1, None)), None, 0
    curves = [curve(kinds[0], None), curve(kinds[1], length)]
    if length is not None and behaviour.last_knot[HOME] >= 0:
        extra = np.arange(tables.max_extra(HOME) + 1)[:, None]
        home_end = tables.length_weight(length[HOME], HOME, extra)
        ends = tables.end_weight(HOME, extra)
        most_at_end = home_end.max().clip(min=0) * (purpose == HOME)
        home_end = arithmetic.lift(home_end + (0 if ends is None else ends))
    stays = [
        tables.stay_utility(rate[:, rows], own) for rows, own in zip(kinds, curves, strict=True)
    ]
    offered = (tables.opening.T[:, :, None] > 0) & rules.present
    start = utilities.start.swapaxes(0, 1) + jnp.log(tables.opening.T[:, :, None])
    start = jnp.where(offered, start + jnp.concatenate([own[0] for own in curves]), -jnp.inf)
    first_steps = tables.step_utility(rate)

    def entries(charge: Array) -> Float[Array, "steps purposes zones"]:
        charged = first_steps - charge[:, None, None]
        sums = [sum_ahead(charged[:, own], count) for own, count in enumerate(tables.min_steps)]
        return start + jnp.stack(sums, axis=1)

    most_start, most_rate = (0 if own is None else own[:, None] for own in utilities.most[1:])
    most_in_step = most_rate * tables.step_utility(jnp.ones((clock.steps, 1, 1), rate.dtype))

    def best_of(by_kind: list[Array]) -> Float[Array, "steps"]:
        own = lax.stop_gradient(jnp.concatenate(by_kind, axis=1)) + most_in_step
        return own.max(axis=(1, 2), where=offered.any(axis=0), initial=-jnp.inf)

    best_stay = best_of([own.max(axis=1) for own in stays])
    charge, shift = jnp.zeros_like(best_stay), jnp.zeros_like(best_stay[0])
    if isinstance(arithmetic, Linear):
        margin = tables.departure_utility + clock.continuous * math.log(MAX_END_WEIGHT)
        margin += most_start + most_at_end + most_in_step * np.c_[[*tables.min_steps]]
        given = lax.stop_gradient((_best_trips(tables, utilities, trip), entries(charge) + margin))
        charge, shift = _growth_bound(tables, *given, best_stay)
        if arithmetic.dtype == "float32":
            excess = (charge - best_of([own[:, -1] for own in stays]).clip(min=0)).clip(min=0)
            spared = (1 - MAX_TRAVEL_CHARGE / excess.sum()).clip(min=0) * (
                excess.max() <= MILD_GROWTH
            )
            charge -= jnp.floor(spared * excess * 1024) / 1024
    scaling = Scaling(charge, shift, jnp.abs(best_stay).sum() + charge.sum() + 4 * jnp.abs(shift))

    entry = entries(charge) + shift
    home_stay, free_stay = (own - charge[:, None, None, None] for own in stays)
    step, remaining = np.arange(clock.steps)[:, None], scaling.remaining_charge
    arrival = np.minimum(step + clock.shortest_trip + np.arange(tables.longest_lag), clock.steps)
    return Weights(
        trip=TripWeights(arithmetic.lift(trip - shift), utilities.minutes),
        depart=arithmetic.lift(depart),
        travel=arithmetic.lift(remaining[arrival] - remaining[step]),
        free=free_weights(arithmetic, tables, entry[:, 1:], free_stay),
        home_entry=arithmetic.lift(entry[:, HOME]),
        home_stay=arithmetic.lift(home_stay[:, :, HOME]),
        home=ItemUtilities(
            utilities.start[HOME].T,
            utilities.rate[HOME].T,
            duration[HOME].repeat(rules.zones),
            None if length is None else jnp.zeros((rules.zones, length.shape[1]), length.dtype),
        ),
        scaling=scaling,
        home_end=home_end,
        transfer=transfer_utility(rules, utilities.repeat).astype(rate.dtype)
        if behaviour.mixes
        else None,
        scale=utilities.scale,
        sites=utilities.sites,
    )


def _best_trips(
    tables: Tables, utilities: SegmentUtilities, trip: Float[Array, "periods ways zones zones"]
) -> Float[Array, "periods modes zones zones"]:
    """The most that a trip is worth to anyone, for any purpose and after any other trip."""
    behaviour = tables.behaviour
    if behaviour.channels > behaviour.classes:
        trip = jnp.stack(
            [trip[:, np.unique(ways)].max(axis=1) for ways in behaviour.way_of], axis=1
        )
    for by_class in (utilities.most.trip, jax.tree.map(jax.nn.relu, utilities.repeat)):
        if by_class is not None:
            trip += by_class[np.array(behaviour.mode_class), None, None]
    return trip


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

    at_best = trips_out.max(axis=0) + best_entry.max(axis=0)
    less_at_home = jnp.nan_to_num(at_best[HOME] - at_best[1:].max(initial=-jnp.inf)) / 2
    less_at_home = less_at_home.clip(0, math.log(MAX_HOME_DISCOUNT))

    def earlier(bound: Array, step: Array) -> tuple[Array, Array]:
        """`bound[j]` is the bound on V at `step` + 1 + j, less that at `step` + 1."""
        onward = best_entry[step + lag[:, 0]] + bound[lag + minimum - 1]
        go = trips_out[tables.period[step]].max(axis=0) + onward.max(axis=0)
        away = jax.nn.logsumexp(go.at[HOME].set(-jnp.inf))
        go = jnp.maximum(away + less_at_home, jnp.logaddexp(away, go[HOME] - less_at_home))
        growth = jnp.logaddexp(best_stay[step], go).clip(min=0)
        growth = jnp.ceil(growth * 1024) / 1024  # so that sums of charges are exact
        return jnp.concatenate([jnp.zeros_like(bound[:1]), bound[:-1] - growth]), growth

    end = jnp.zeros(lags + max(tables.min_steps), best_stay.dtype)
    charge = lax.scan(earlier, end, jnp.arange(steps), reverse=True)[1]
    return charge, best_trip + jnp.log(to_one_zone.max().clip(min=1))
