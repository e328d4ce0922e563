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
    keys = iter(jax.random.split(key, 40))

    def between(low: float, high: float, *size: int) -> Array:
        return jax.random.uniform(next(keys), size, jnp.float32, low, high)

    def log_between(low: float, high: float) -> Array:
        return jnp.exp(between(np.log(low), np.log(high)))

    def normal(*size: int) -> Array:
        return jax.random.normal(next(keys), size, jnp.float32)

    def sometimes(chance: float) -> Array:
        return between(0, 1) < chance

    place = between(0, 1, zones, 2) * jnp.stack([jnp.ones(()), between(0.25, 1)])
    distance = jnp.linalg.norm(place[:, None] - place, axis=-1) * jnp.exp(
        0.12 * normal(zones, zones)
    )
    distance = jnp.maximum(distance / distance.max(), 0.08)
    driving = distance * longest * between(0.25, 0.95)
    turnaround = between(0, 0.1 * longest + 0.5)
    minutes = (
        jnp.ceil(driving * jnp.exp(0.1 * normal(PERIODS, 1, 1)) + turnaround)
        .clip(1, longest)
        .astype(jnp.int32)
    )
    empty_minutes = (
        jnp.ceil(driving * between(0.75, 1) + turnaround).clip(1, longest).astype(jnp.int32)
    )

    # Zones that send many riders mostly receive many too, and a tide upsets that balance.
    size, tide = between(0.2, 1.6) * normal(zones), between(0.1, 1.2) * normal(2, 1, zones)
    ends = size + tide + log_between(0.05, 0.7) * jnp.cumsum(normal(2, PERIODS, zones), axis=1)
    logs = ends[0, :, :, None] + ends[1, :, None] - between(0, 6) * distance
    logs += between(0, 1) * normal(zones, zones) + between(0, 0.5) * normal(PERIODS, zones, zones)
    is_asked = (between(0, 1, zones, zones) > between(-0.5, 0.6)) & ~(
        np.eye(zones, dtype=bool) & sometimes(0.5)
    )
    rate = jnp.exp(logs - logs.max()) * is_asked + 1e-6
    rate = (rate / rate.sum(axis=(1, 2)).mean() * zones * log_between(0.5, 30)).clip(max=MAX_RATE)

    mean_driving = (rate * driving).sum() / rate.sum()
    flat = jnp.where(sometimes(0.25), 1, between(0.1, 0.8))  # the share of a fare that is fixed
    reward = (flat + (1 - flat) * driving / mean_driving) * jnp.exp(
        (flat < 1) * between(0, 0.25) * normal(PERIODS, zones, zones)
    )
    cost = ~sometimes(0.2) * log_between(0.02, 0.6) * driving / mean_driving

    busy = (rate * minutes).sum(axis=(1, 2)).mean()
    start = jax.nn.softmax(
        sometimes(0.5) * jnp.log(rate[0].sum(axis=1)) + sometimes(0.3) * normal(zones)
    )
    upto = jnp.rint(jnp.cumsum(start) * (busy * log_between(0.4, 3) + 1))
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
        jnp.where(sometimes(0.5), minutes, empty_minutes),
        jnp.broadcast_to(cost, rate.shape),
    )
