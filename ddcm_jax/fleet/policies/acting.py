"""Two ways to choose a minute's atomic actions: car by car, or from each zone's plan."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ddcm_jax.fleet.arrays import (
    apportion,
    at_most,
    draw,
    each_day,
    fold_in,
    round_at_random,
    running_total,
    same_zone,
    total,
    uniforms,
)
from ddcm_jax.fleet.pairs import Pairs, at_origins, on_used_pairs
from ddcm_jax.fleet.types import Actions, FleetState

CARS_AT_A_TIME = 8  # the cars whose random numbers are drawn in one call


def car_by_car(
    keys: PRNGKeyArray,
    state: FleetState,
    weights: Callable[[Array, Array], Float[Array, "origins destinations days"]],
    watched: Int[ArrayLike, "origins days"] = -1,
) -> tuple[Actions, Int[Array, "origins destinations days"]]:
    """Each car in turn draws a destination by `weights(requests still waiting, is it idle)`.

    An action touches only its origin's cars and requests, so all zones take their turns together.
    It also gives the requests that still waited for each zone's `watched`-th car.
    """
    zones, destination = len(state.waiting), each_day(np.arange(len(state.waiting)))

    def of_class(carry: tuple[Array, Array], own: tuple[Array, ...]) -> tuple[tuple, Array]:
        to_go, cars, watched = own

        def one_car(carry: tuple[Array, ...], own: tuple[Array, Array]) -> tuple[tuple, None]:
            # A choice is booked in the next turn, or XLA would work it out for each destination.
            (left, seen, chosen), (nth, uniform) = carry, own
            left -= chosen[:, None] == destination
            passed = draw(weights(jnp.maximum(left, 0), to_go == 0).swapaxes(0, 1), uniform)
            seen = jnp.where((nth == watched)[:, None], left, seen)
            return (left, seen, jnp.where(nth < cars, passed, nobody)), None

        def some_cars(block: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            own_keys = fold_in(keys, block * len(state.available) + to_go)
            nth = block * CARS_AT_A_TIME + np.arange(CARS_AT_A_TIME, dtype=np.int32)
            return lax.scan(one_car, carry, (nth, uniforms(own_keys, CARS_AT_A_TIME, zones)))[0]

        blocks, nobody = -(-cars.max() // CARS_AT_A_TIME), jnp.full_like(cars, -1)
        left, seen, chosen = lax.fori_loop(0, blocks, some_cars, (*carry, nobody))
        left -= chosen[:, None] == destination
        return (left, seen), carry[0] - left

    nearer = running_total(state.available) - state.available
    place = jnp.where(watched < nearer + state.available, watched - nearer, -1)
    classes = (jnp.arange(len(nearer), dtype=jnp.int32), state.available, place)
    (_, seen), actions = lax.scan(of_class, (state.waiting, state.waiting), classes)
    return actions, jnp.maximum(seen, 0)


def ration(
    state: FleetState, accepted: Int[Array, "origins destinations days"], uniform: Array
) -> tuple[Int[Array, "origins destinations days"], Int[Array, "origins days"]]:
    """Pick at random the accepted requests that get a car, and count the idle cars left over."""
    served = at_most(total(state.available), accepted, uniform)
    return served, jnp.maximum(state.available[0] - total(served, 1), 0)


class ZonePlan(NamedTuple):
    """What each zone does in a minute. `plan_actions` turns it into atomic actions.

    Attributes:
        accept: The share of the requests to each destination that are offered a car, from 0 to 1.
        move: Where the idle cars go, as weights. The origin's own entry stands for staying.
    """

    accept: Float[ArrayLike, "origins destinations days"]
    move: Float[ArrayLike, "origins destinations days"]


def planned(keys: PRNGKeyArray, state: FleetState, plan: ZonePlan) -> tuple[Actions, tuple]:
    """A plan's actions, with the state after its empty trips, and the accepted and served."""
    zones = len(state.waiting)
    uniform = uniforms(keys, zones + 3, zones)
    idle = state.available[0]
    elsewhere = ~same_zone(zones)
    # Cars leave before the matching, so that riders can wait for those still on their way in.
    # The first to leave take any riders who go their way.
    empty = elsewhere * apportion(idle, jnp.asarray(plan.move), uniform[0])
    sent = at_most(idle, empty + (empty > 0) * state.waiting, uniform[1])
    rest = state.replace(
        available=state.available.at[0].add(-total(sent, 1)),
        waiting=jnp.maximum(state.waiting - sent, 0),
    )
    accepted = round_at_random(rest.waiting * plan.accept, uniform[3:])
    served, spare = ration(rest, accepted, uniform[2])
    actions = follow_plan(rest, served, ~elsewhere * spare[:, None]).at[0].add(sent)
    return actions, (rest, accepted, served)


def plan_actions(keys: PRNGKeyArray, state: FleetState, plan: ZonePlan) -> Actions:
    """Turn each zone's plan into feasible atomic actions, with shares rounded at random.

    The empty cars leave first. The nearest of the other cars then take the accepted requests.

    Args:
        keys: One random key for each day.
        state: The state at the start of a minute, with the days on its last axis.
        plan: The plan, whose arrays broadcast to those days. A zone without weights keeps its cars.

    Returns:
        Counts of cars by minutes to go, origin, destination and day.
    """
    accept, move = (jnp.broadcast_to(own, state.waiting.shape).astype(jnp.float32) for own in plan)
    move = move.clip(min=0)
    move += same_zone(len(move)) * (total(move, 1) == 0)[:, None]
    return planned(keys, state, ZonePlan(accept.clip(0, 1), move))[0]


def follow_plan(state: FleetState, served: Array, sent: Array) -> Actions:
    """The nearest cars take the `served` requests, and the idle ones left go where `sent` says.

    A car that is still on its way does nothing by naming a destination that nobody waits for.
    """
    cars, riders = running_total(state.available), running_total(served, 1)
    spare = jnp.minimum(state.available, (cars - riders[:, -1]).clip(min=0))
    quietest = jnp.argmin(state.waiting - served - sent, axis=1, keepdims=True)
    is_quietest = quietest == each_day(np.arange(len(served)))

    def actions(pairs: Pairs) -> Array:
        upto, available, left = (at_origins(own, pairs) for own in (cars, state.available, spare))
        first = jnp.maximum(upto - available, riders[pairs] - served[pairs])
        matches = jnp.maximum(jnp.minimum(upto, riders[pairs]) - first, 0)
        return matches + jnp.concatenate([sent[pairs][None], left[1:] * is_quietest[pairs]])

    return on_used_pairs((served + sent > 0) | is_quietest, actions)
