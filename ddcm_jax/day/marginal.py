"""What one more minute or unit of money on a trip does to its utility, under any utility."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.chunk_utility import utilities_of
from ddcm_jax.day.types import Region

VARIABLES = ("minutes", "wait", "cost")


def with_skims(region: Region, **columns: Array) -> Region:
    return region.replace(skims=region.skims | columns)


@jax.jit
def _slopes(region: Region) -> dict[str, Float[Array, "segments modes"]]:
    exists = region.rules.exists

    def slope(name: str) -> Array:
        def trips(added: Array) -> Array:
            column = region.skims.get(name, jnp.zeros(exists.shape)) + added
            return utilities_of(with_skims(region, **{name: column}), "float64").trip

        slopes = jnp.where(exists, jax.jvp(trips, (0.0,), (1.0,))[1], 0)
        return slopes.sum(axis=(1, 3, 4)) / exists.sum(axis=(0, 2, 3)).clip(1)

    return {name: slope(name) for name in VARIABLES}


def marginal_utilities(
    region: Region, **factors: float
) -> dict[str, Float[np.ndarray, "segments modes"]]:
    """The slopes of utility by `minutes`, `wait` and `cost`, averaged over each mode's trips.

    They are for a person with the mean of each factor that is not given, without terms by purpose.
    """
    persons = region.persons
    weight = persons.weight + (not persons.weight.any())
    means = {name: np.average(own, weights=weight) for name, own in persons.factors.items()}
    typical = {name: np.full(1, value, float) for name, value in (means | factors).items()}
    with jax.enable_x64():
        anyone = region.replace(host=None, persons=persons.take([0]).replace(factors=typical))
        return jax.device_get(_slopes(anyone))


def modes_with(region: Region, variable: str) -> Bool[np.ndarray, "modes"]:
    column = region.skims.get(variable, np.zeros((1, len(region.modes), 1, 1)))
    return np.any(column != 0, axis=(0, 2, 3))


def utility_of_money(region: Region) -> Float[np.ndarray, "persons"]:
    """The marginal utility of money, as a mean over priced modes. It is NaN unless positive."""
    priced, persons = modes_with(region, "cost"), region.persons
    counted = priced if priced.any() else region.rules.exists.any(axis=(0, 2, 3))
    zeros = dict.fromkeys(Behaviour.of(region).table_factors, 0.0)

    def slope_at(**factors: float) -> Float[np.ndarray, "persons"]:
        by_mode = marginal_utilities(region, **zeros | factors)["cost"]
        return (-by_mode @ counted / max(counted.sum(), 1))[persons.segment]

    plain = slope_at()  # and the utility is linear in each factor
    slope = plain + sum(persons.factors[own] * (slope_at(**{own: 1}) - plain) for own in zeros)
    return np.where(slope > 0, slope, np.nan)
