"""Random synthetic cities, for training one dispatcher that serves any fleet."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ddcm_jax.fleet.types import Fleet

PERIODS, COUNTS, MAX_RATE = 4, 64, 30.0


class CityShape(NamedTuple):
    """What all the cities of one compilation share."""

    zones: int
    horizon: int
    patience: int
    longest_trip: int


def _request_tables(rate: Float[Array, "*cells"]) -> tuple[Array, Array]:
    """In single precision, which is close enough for training."""
    chance = jax.scipy.stats.poisson.pmf(np.arange(COUNTS), rate[..., None])
    upto = jnp.cumsum(chance, axis=-1)
    cdf = (upto / upto[..., -1:] * (2.0**32 - 256)).astype(jnp.uint32) + 255
    return jnp.zeros(rate.shape, jnp.int32), cdf


def random_city(key: PRNGKeyArray, shape: CityShape) -> Fleet:
    """Draw a city's geography, tides of demand, fares, costs and cars, each from a wide range."""
    zones, horizon, patience, longest = shape
    keys = iter(jax.random.split(key, 64))

    def between(low: float, high: float, *size: int) -> Array:
        return jax.random.uniform(next(keys), size, jnp.float32, low, high)

    def log_between(low: float, high: float) -> Array:
        return jnp.exp(between(np.log(low), np.log(high)))

    def normal(*size: int) -> Array:
        return jax.random.normal(next(keys), size, jnp.float32)

    def sometimes(chance: float) -> Array:
        return between(0, 1) < chance

    def whole(minutes: Array) -> Array:
        return jnp.ceil(minutes).clip(1, longest).astype(jnp.int32)

    place = between(0, 1, zones, 2) * jnp.stack([jnp.ones(()), between(0.25, 1)])
    distance = jnp.linalg.norm(place[:, None] - place, axis=-1)
    distance *= jnp.exp(0.12 * normal(zones, zones))
    distance = jnp.maximum(distance / distance.max(), between(0.05, 0.25))
    driving = distance * longest * log_between(0.2, 1)
    turnaround, congestion = between(0, 0.06 * longest + 0.5), 0.1 * normal(PERIODS, 1, 1)
    riding = driving * jnp.exp(congestion + log_between(0.03, 0.7) * normal(PERIODS, zones, zones))
    minutes = whole(riding + turnaround)
    empty_minutes = whole(driving * between(0.65, 1.2) + sometimes(0.5) * turnaround)

    # Zones that send many riders mostly receive many too, and a tide upsets that balance.
    size, tide = between(0.2, 2) * normal(zones), log_between(0.07, 1.5) * normal(2, 1, zones)
    ends = size + tide + log_between(0.03, 0.6) * jnp.cumsum(normal(2, PERIODS, zones), axis=1)
    logs = ends[0, :, :, None] + ends[1, :, None] - between(0, 5) * distance
    logs += between(0, 0.8) * normal(zones, zones) + between(0, 0.5) * normal(PERIODS, zones, zones)
    logs -= 30 * (np.eye(zones, dtype=bool) & sometimes(0.5))
    # Rates that are counted from few trips leave the quieter pairs without any.
    rate = jnp.exp(logs - logs.max())
    seen = rate / rate.mean() * log_between(0.15, 30) > between(0, 1, PERIODS, zones, zones)
    rate = rate * seen + 1e-6
    rate *= zones * log_between(0.7, 40) / rate.sum(axis=(1, 2)).mean()
    rate = rate.clip(max=MAX_RATE)

    mean_riding = (rate * riding).sum() / rate.sum()
    flat = jnp.where(sometimes(0.2), 1, between(0, 0.8))  # the share of a fare that is fixed
    reward = flat + (1 - flat) * riding / mean_riding
    reward *= jnp.exp((flat < 1) * log_between(0.03, 0.5) * normal(PERIODS, zones, zones))
    cost = ~sometimes(0.2) * between(0.1, 0.85) ** 2 * driving / mean_riding

    busy = (rate * minutes).sum(axis=(1, 2)).mean()
    start = jax.nn.softmax(
        sometimes(0.5) * jnp.log(rate[0].sum(axis=1)) + sometimes(0.3) * normal(zones)
    )
    upto = jnp.rint(jnp.cumsum(start) * (busy * jnp.exp(0.45 * normal()) + 1))
    return Fleet(
        tuple(map(str, range(zones))),
        patience,
        longest,
        "fare",
        jnp.diff(upto, prepend=0).astype(jnp.int32),
        jnp.arange(horizon, dtype=jnp.int32) * PERIODS // horizon,
        rate,
        minutes,
        reward,
        jnp.zeros((), jnp.float32),
        *_request_tables(rate),
        jnp.where(sometimes(0.3), minutes, empty_minutes),
        jnp.broadcast_to(cost, rate.shape),
    )
