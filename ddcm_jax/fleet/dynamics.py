"""One minute: requests arrive, cars get their actions, and time passes.

The kernels take one day, or any number of days on last axes. Those days share their minute.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ddcm_jax.core.sampling import typed_key
from ddcm_jax.fleet.arrays import each_day, running_total, same_zone, total
from ddcm_jax.fleet.pairs import ALL_PAIRS, Pairs, for_used_pairs, on_used_pairs
from ddcm_jax.fleet.types import Actions, Fleet, FleetState, Outcome

FAULTS = ("a negative count", "a count that is no whole number", "more cars than are available")


def period_at(fleet: Fleet, minute: ArrayLike) -> Int[Array, "..."]:
    """Look up a minute's period. The last period goes on past the horizon."""
    return jnp.asarray(fleet.period)[jnp.minimum(minute, fleet.horizon - 1)]


def minutes_to_go(
    fleet: Fleet, minute: Array, pairs: Pairs = ALL_PAIRS
) -> Int[Array, "patience+1 *pairs"]:
    """Tabulate a car's minutes to go once it takes a trip, by its minutes to go before."""
    before = jnp.arange(fleet.patience + 1, dtype=jnp.int32)
    minutes = jax.vmap(lambda period: jnp.asarray(fleet.minutes)[period, *pairs])(
        period_at(fleet, minute + before)
    )
    return each_day(before, minutes.ndim - 1) + minutes


def draw_requests(
    key: PRNGKeyArray, fleet: Fleet, minute: ArrayLike
) -> Int[Array, "origins destinations *days"]:
    """Draw a minute's Poisson requests, with one key for each day, by bisecting their CDFs."""
    zones, period = len(fleet.zones), period_at(fleet, minute)
    draw = jax.vmap(lambda own: jax.random.bits(own, (zones * zones,), jnp.uint32), out_axes=1)
    bits = draw(key.ravel()).reshape(zones, zones, -1)
    cdf = jnp.asarray(fleet.request_cdf)

    def above_fewest(pairs: Pairs) -> Array:
        own, own_bits = cdf[period, *pairs].reshape(-1, cdf.shape[-1]), bits[pairs]
        flat = own_bits.reshape(len(own), -1)
        count, stride = jnp.zeros(flat.shape, jnp.int32), own.shape[1]
        while stride := stride // 2:
            below = jnp.take_along_axis(own, count + stride - 1, 1, mode="promise_in_bounds") < flat
            count += stride * below
        return count.reshape(1, *own_bits.shape)

    more = on_used_pairs(cdf[period, :, :, :1] < bits, above_fewest)
    fewest = each_day(jnp.asarray(fleet.fewest_requests)[period], key.ndim)
    return fewest + more.reshape(zones, zones, *key.shape)


def with_recorded(fleet: Fleet, days: Int[Array, "days"], state: FleetState) -> FleetState:
    """Put the requests of some recorded days in place of a minute's drawn ones."""
    assert fleet.recorded is not None
    recorded, zones = jax.tree.map(jnp.asarray, fleet.recorded), len(fleet.zones)
    at = days * fleet.horizon + state.minute
    row = recorded.first[at] + each_day(np.arange(recorded.most, dtype=np.int32))
    is_real = (row < recorded.first[at + 1]) & (state.minute < fleet.horizon)

    def sums(amounts: Array) -> Array:
        nothing = jnp.zeros((zones * zones, len(days)), amounts.dtype)
        return (
            nothing.at[recorded.pair[row], np.arange(len(days))]
            .add(amounts)
            .reshape(zones, zones, -1)
        )

    waiting = sums(is_real.astype(jnp.int32))
    fares = None if recorded.fare is None else sums(is_real * recorded.fare[row]) / waiting.clip(1)
    return state.replace(waiting=waiting, fares=fares)


def _begin_minute(key: PRNGKeyArray, fleet: Fleet, minute: Array, cars: Array) -> FleetState:
    available = cars[: fleet.patience + 1]
    waiting = draw_requests(typed_key(key), fleet, minute) * (minute < fleet.horizon)
    busy = cars.at[: len(available)].set(0)
    return FleetState(minute, available, jnp.zeros_like(available), busy, waiting)


def first_minute(key: PRNGKeyArray, fleet: Fleet) -> FleetState:
    """Start a day, with every car idle and the first minute's requests drawn.

    Args:
        key: A random key, or an array of keys with one for each day.
        fleet: The fleet.

    Returns:
        The state in minute 0.
    """
    key = typed_key(key)
    cars = jnp.zeros((fleet.slots, len(fleet.zones), *key.shape), jnp.int32)
    idle = each_day(fleet.cars, key.ndim)
    return _begin_minute(key, fleet, jnp.int32(0), cars.at[0].set(idle))


def tick(cars: Int[Array, "slots ..."]) -> Int[Array, "slots ..."]:
    """Every car that is not idle comes a minute nearer."""
    return jnp.concatenate([cars[:1] + cars[1:2], cars[2:], jnp.zeros_like(cars[:1])])


def next_minute(key: PRNGKeyArray, fleet: Fleet, state: FleetState) -> FleetState:
    """Advance by a minute: unmatched requests leave, cars drive on, and new requests arrive.

    Args:
        key: A random key, or an array of keys with one for each day.
        fleet: The fleet.
        state: The state after this minute's actions.

    Returns:
        The state at the start of the next minute.
    """
    cars = state.busy.at[: fleet.patience + 1].add(state.available + state.resting)
    return _begin_minute(key, fleet, state.minute + 1, tick(cars))


def set_off(
    fleet: Fleet, minute: Array, cars: Array, loaded: Actions, empty: Array | None = None
) -> Int[Array, "slots ..."]:
    """Add to `cars` those that take these trips, by their new minutes to go and destination."""
    zones, is_used = len(fleet.zones), total(loaded) + (0 if empty is None else empty) > 0

    def add(cars: Array, pairs: Pairs, is_real: ArrayLike) -> Array:
        minutes, trips = minutes_to_go(fleet, minute, pairs), loaded[:, *pairs]
        if empty is not None and fleet.empty_minutes is None:
            trips = trips.at[0].add(empty[pairs])
        elif empty is not None:
            empty_minutes = jnp.asarray(fleet.empty_minutes)[period_at(fleet, minute), *pairs]
            minutes = jnp.concatenate([minutes, empty_minutes[None]])
            trips = jnp.concatenate([trips, empty[pairs][None]])
        destination = jnp.arange(zones)[pairs[1]]
        return cars.at[minutes, destination].add(is_real * trips, mode="promise_in_bounds")

    return for_used_pairs(is_used, add, cars)


def atomic_action(state: FleetState, origin: ArrayLike, destination: ArrayLike) -> Actions:
    """Express one atomic action, for a zone's nearest available car, as counts.

    Args:
        state: The current state.
        origin: The zone whose available car with the fewest minutes to go acts.
        destination: The zone that the car is given.

    Returns:
        Counts for `apply_actions`, which are all 0 if the origin has no available car.
    """
    cars, zones = state.available, state.waiting.shape[0]
    zone = each_day(np.arange(zones), cars.ndim - 2)
    nearest = (cars > 0) & (running_total(cars) == cars) & (zone == origin)
    return (nearest[:, :, None] & (zone == destination)).astype(jnp.int32)


def action_faults(state: FleetState, actions: Actions) -> Bool[Array, "faults origins *days"]:
    """Flag which of the `FAULTS` each zone's actions have."""
    wrong = [actions < 0, actions != jnp.round(actions)]
    # In floats, so that huge counts cannot wrap round.
    too_many = total(actions.astype(jnp.float32), 2) > state.available
    return jnp.stack([*(own.any(axis=(0, 2)) for own in wrong), too_many.any(axis=0)])


def apply_actions(fleet: Fleet, state: FleetState, actions: Actions) -> tuple[FleetState, Outcome]:
    """Carry out any number of atomic actions within a minute.

    Args:
        fleet: The fleet.
        state: The state before the actions.
        actions: Counts of cars by minutes to go, origin and destination, and then by day.

    Returns:
        The state after the actions, and their outcome: `matched`, `emptied`, `empty_minutes` and
        `reward`. The reward is NaN if the counts are infeasible.
    """
    after, outcome = carry_out(fleet, state, jnp.asarray(actions, jnp.int32))
    impossible = action_faults(state, jnp.asarray(actions)).any(axis=(0, 1))
    return after, outcome.replace(reward=jnp.where(impossible, jnp.nan, outcome.reward))


def carry_out(fleet: Fleet, state: FleetState, actions: Actions) -> tuple[FleetState, Outcome]:
    """Apply any number of feasible atomic actions at once, without checking them.

    Cars act in the order of their minutes to go, and among equals the order changes nothing.
    """
    day_axes, period = state.waiting.ndim - 2, period_at(fleet, state.minute)

    def matches(pairs: Pairs) -> Array:
        own = actions[:, *pairs]
        return jnp.clip(state.waiting[pairs] - (running_total(own) - own), 0, own)

    matched = on_used_pairs(state.waiting > 0, matches)
    emptied = jnp.where(same_zone(len(fleet.zones), day_axes), 0, actions[0] - matched[0])
    acted, (minutes, cost) = total(actions, 2), fleet.empty_trips(period)
    after = state.replace(
        available=state.available - acted,
        resting=state.resting + acted - total(matched, 2).at[0].add(total(emptied, 1)),
        busy=set_off(fleet, state.minute, state.busy, matched, emptied),
        waiting=jnp.maximum(state.waiting - total(actions), 0),
    )
    reward = (
        each_day(jnp.asarray(fleet.reward)[period], day_axes)
        if state.fares is None
        else state.fares
    )
    net_reward = total(
        total((state.waiting - after.waiting) * reward - emptied * each_day(cost, day_axes))
    )
    return after, Outcome(
        matched, emptied, total(total(emptied * each_day(minutes, day_axes))), net_reward
    )


def effect_of(
    fleet: Fleet, minute: Array, to_go: Array, origin: Array, destination: Array, is_match: Array
) -> tuple[Bool[Array, "..."], Int[Array, "..."], Float[Array, "..."]]:
    """`carry_out` for single cars: if each sets off, its minutes to go then, and its reward."""
    period, pair = period_at(fleet, minute), (origin, destination)
    minutes, cost = fleet.empty_trips(period)
    is_empty = ~is_match & (to_go == 0) & (origin != destination)
    after = jnp.where(is_match, minutes_to_go(fleet, minute)[to_go, *pair], minutes[pair])
    reward = is_match * jnp.asarray(fleet.reward)[period, *pair] - is_empty * cost[pair]
    return is_match | is_empty, after, reward
