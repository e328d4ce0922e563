"""An upper bound from the dual of the time-expanded LP, for fleets too large to solve it.

Let a price U(t, zone) be the worth of a car that is free there from minute t. If neither waiting
nor an empty trip raises a car's price, then no policy earns more than

    Σ cars × U(0) + Σ requests × max(0, reward + U(drop-off) − U(pick-up)), at the best pick-up.

Any such prices give a valid bound. Gradient steps on a sample of minutes make it tight.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.fleet.arrays import each_day
from ddcm_jax.fleet.dynamics import minutes_to_go, period_at
from ddcm_jax.fleet.mean_plan import mean_plan
from ddcm_jax.fleet.types import Fleet

ROUNDS, MINUTES_IN_ROUND, KNOTS = 1_500, 4, 48
STEP_SIZE, SOFTNESS = 0.02, 0.02  # in mean rewards


def _after_empty_trips(
    fleet: Fleet, prices: Array, minute: Array
) -> Float[Array, "origins destinations"]:
    """The worth of driving to each other zone, or of waiting for a minute."""
    (minutes, cost), zone = fleet.empty_trips(period_at(fleet, minute)), np.arange(len(fleet.zones))
    return jnp.where(
        zone[:, None] == zone, prices[minute + 1], prices[minute + minutes, zone] - cost
    )


def _surplus(fleet: Fleet, prices: Array, minute: Array) -> Float[Array, "origins destinations"]:
    to_go = np.arange(fleet.patience + 1)
    dropped = prices[minute + minutes_to_go(fleet, minute), np.arange(len(fleet.zones))]
    best = (dropped - each_day(prices[minute + to_go])).max(axis=0)
    return jnp.asarray(fleet.reward)[period_at(fleet, minute)] + best


def _allowed(
    fleet: Fleet, prices: Float[Array, "minutes+slots zones"]
) -> Float[Array, "minutes+slots zones"]:
    """Raise prices, from the day's end back, until no waiting or empty trip gains."""

    def earlier(done: Array, prices: Array) -> Array:
        minute = len(prices) - fleet.longest_trip - 2 - done
        return prices.at[minute].max(_after_empty_trips(fleet, prices, minute).max(axis=1))

    return lax.fori_loop(0, len(prices) - fleet.longest_trip - 1, earlier, prices)


@jax.jit
def _prices(fleet: Fleet) -> Float[Array, "minutes+slots zones"]:
    """Search among prices that are linear between knots in time."""
    unit, zones, end = fleet.mean_reward, len(fleet.zones), fleet.horizon + fleet.patience
    knots = np.linspace(0, end, min(KNOTS, end) + 1)
    basis = np.array(
        [np.interp(np.arange(end + fleet.slots), knots, own) for own in np.eye(len(knots))[:-1]],
        np.float32,
    )
    mean_minutes = (fleet.rate * fleet.minutes).sum() / fleet.rate.sum()

    def prices(own: tuple[Array, Array]) -> Array:
        """A car-minute has a price that all zones share, so that it moves as one."""
        level = jnp.cumsum(own[0][::-1])[::-1] * knots[1] / mean_minutes
        return unit * jnp.matmul(basis.T, level[:, None] + own[1], precision="highest")

    def soft(gain: Array) -> Array:
        return SOFTNESS * jax.nn.softplus(gain / unit / SOFTNESS)

    def loss(own: tuple[Array, Array], minutes: Int[Array, "some"]) -> Array:
        table, cars = prices(own), fleet.cars.sum()

        def of_minute(minute: Array) -> Array:
            served = (
                fleet.rate[period_at(fleet, minute)] * soft(_surplus(fleet, table, minute))
            ).sum()
            # `_allowed` would pass such a gain on to the cars.
            gain = _after_empty_trips(fleet, table, minute).max(axis=1) - table[minute]
            return served + cars / zones * jax.nn.relu(gain).sum() / unit

        return (
            fleet.cars @ table[0] / unit + fleet.horizon * jax.vmap(of_minute)(minutes).mean()
        ) / fleet.daily_requests

    optimizer = optax.adam(optax.cosine_decay_schedule(STEP_SIZE, ROUNDS))

    def improve(carry: tuple, nth: Array) -> tuple[tuple, None]:
        own, state = carry
        share = (np.arange(MINUTES_IN_ROUND) + nth * 0.618034 % 1) / MINUTES_IN_ROUND
        change, state = optimizer.update(
            jax.grad(loss)(own, (share * fleet.horizon).astype(jnp.int32)), state
        )
        level, local = optax.apply_updates(own, change)
        return ((level.clip(min=0), local), state), None

    start = (jnp.zeros(len(basis)), jnp.zeros((len(basis), zones)))
    return prices(lax.scan(improve, (start, optimizer.init(start)), jnp.arange(ROUNDS))[0][0])


@jax.jit
def _bound(fleet: Fleet, prices: Float[Array, "minutes+slots zones"]) -> Float[Array, ""]:
    prices = _allowed(fleet, prices.clip(min=0))

    def of_minute(minute: Array) -> Array:
        return (
            fleet.rate[period_at(fleet, minute)] * jax.nn.relu(_surplus(fleet, prices, minute))
        ).sum()

    return fleet.cars @ prices[0] + lax.map(of_minute, jnp.arange(fleet.horizon)).sum()


def dual_bound(fleet: Fleet) -> float:
    """Bound any policy's mean reward in a day."""
    fleet = fleet.replace(request_cdf=None, fewest_requests=None, recorded=None)
    prices = np.asarray(_prices(fleet), float)
    # These are the better ones where cars are many, but in the wrong places.
    planned = np.asarray(jax.jit(mean_plan)(fleet).prices, float) * fleet.mean_reward
    planned = np.pad(planned, ((0, fleet.patience), (0, 0)))
    with jax.enable_x64():
        return min(float(_bound(fleet, own)) for own in (prices, planned, 0 * prices))
