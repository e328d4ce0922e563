"""What one more minute or unit of money on a trip does to its utility, under any utility."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import utilities_of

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


def marginal_utilities(region: Region) -> dict[str, Float[np.ndarray, "segments modes"]]:
    """The slopes of utility by `minutes`, `wait` and `cost`, averaged over each mode's trips."""
    with jax.enable_x64():
        anyone = region.replace(host=None, persons=region.persons.take([0]))
        return jax.device_get(_slopes(anyone))


def modes_with(region: Region, variable: str) -> Bool[np.ndarray, "modes"]:
    column = region.skims.get(variable, np.zeros((1, len(region.modes), 1, 1)))
    return np.any(column != 0, axis=(0, 2, 3))


def utility_of_money(region: Region) -> Float[np.ndarray, "segments"]:
    """The marginal utility of money, as a mean over priced modes. It is NaN unless positive."""
    priced = modes_with(region, "cost")
    counted = priced if priced.any() else region.rules.exists.any(axis=(0, 2, 3))
    slope = -marginal_utilities(region)["cost"] @ counted / max(counted.sum(), 1)
    return np.where(slope > 0, slope, np.nan)
