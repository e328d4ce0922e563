"""How expected trips respond to the skims: forward differentiation of the adjoint sweep."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.day.chunk_utility import ChunkUtilities, chunk_utilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, counting
from ddcm_jax.day.exact.expectation import logsum_gradient
from ddcm_jax.day.exact.links import Chunk
from ddcm_jax.day.exact.solver import solve_chunk
from ddcm_jax.day.exact.sweep import StepValues
from ddcm_jax.day.exact.weights import segment_weights
from ddcm_jax.day.marginal import with_skims
from ddcm_jax.day.types import Region

VARIABLES = ("minutes", "cost")


def trip_response(
    arithmetic: Arithmetic,
    region: Region,
    segment: Int[ArrayLike, ""],
    chunk: Chunk,
    buffer: StepValues,
    weight: Float[Array, "persons"],
    direction: Float[Array, "3 modes"],
) -> tuple[Float[Array, "3 modes"], Float[Array, "3 modes"]]:
    """The gradient of the logsums by a perturbation, and its derivative along a `direction`.

    Each mode is perturbed in three ways: a bonus for its trips, and factors on its minutes
    and on its cost.
    """

    def utilities(perturbation: Array) -> ChunkUtilities:
        bonus, *factors = perturbation[:, :, None, None]
        scaled = {
            name: region.skims[name] * (1 + factor)
            for name, factor in zip(VARIABLES, factors, strict=True)
            if name in region.skims
        }
        own = chunk_utilities(arithmetic.dtype, with_skims(region, **scaled), segment)
        return own._replace(
            shared=own.shared._replace(
                trip=own.shared.trip + chunk.tables.behaviour.by_way(bonus, 0)
            )
        )

    def counts(own: ChunkUtilities) -> ChunkUtilities:
        persons = chunk.replace(own=own.own)
        weights = segment_weights(arithmetic, chunk.tables, own.shared)
        solution = solve_chunk(arithmetic, persons, weights, buffer)
        return logsum_gradient(counting(arithmetic), persons, own.shared, solution, weight)[0]

    at_rest = jnp.zeros_like(direction)
    to_perturbation = jax.vjp(utilities, at_rest)[1]
    found, slope = jax.jvp(
        lambda perturbation: counts(utilities(perturbation)), (at_rest,), (direction,)
    )
    return to_perturbation(found)[0], to_perturbation(slope)[0]
