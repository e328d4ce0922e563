"""How expected trips respond to the skims: forward differentiation of the adjoint sweep."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.day.exact.arithmetic import Arithmetic, counting
from ddcm_jax.day.exact.expectation import Counts, chunk_utilities, logsum_gradient
from ddcm_jax.day.exact.solver import Chunk, solve_chunk
from ddcm_jax.day.exact.sweep import StepValues
from ddcm_jax.day.exact.totals import overflowed, padded_like
from ddcm_jax.day.exact.weights import segment_weights
from ddcm_jax.day.exact.work import Compile, Inputs, Solved, Work
from ddcm_jax.day.marginal import modes_with, with_skims
from ddcm_jax.day.types import Region

VARIABLES = ("minutes", "cost")


@partial(jax.jit, static_argnums=0)
def _respond(
    arithmetic: Arithmetic,
    region: Region,
    segment: Int[ArrayLike, ""],
    chunk: Chunk,
    room: StepValues,
    weight: Float[Array, "persons"],
    pull: Float[Array, "3 modes"],
) -> tuple[Float[Array, "3 modes"], Float[Array, "3 modes"]]:
    """The counts that each lever earns, and their derivative along a `pull` of the levers.

    Each mode has three: a bonus for its trips, and factors on its minutes and its cost.
    """

    def utilities(levers: Array) -> Counts:
        bonus, *factors = levers[:, :, None, None]
        scaled = {
            name: region.skims[name] * (1 + factor)
            for name, factor in zip(VARIABLES, factors, strict=True)
            if name in region.skims
        }
        own = chunk_utilities(arithmetic.dtype, with_skims(region, **scaled), segment)
        return own._replace(shared=own.shared._replace(trip=own.shared.trip + bonus))

    def counts(own: Counts) -> Counts:
        persons = chunk._replace(items=own.items)
        weights = segment_weights(arithmetic, chunk.rules, own.shared)
        solution = solve_chunk(arithmetic, persons, weights, room)
        return logsum_gradient(counting(arithmetic), persons, own.shared, solution, weight)

    at_rest = jnp.zeros_like(pull)
    to_levers = jax.vjp(utilities, at_rest)[1]
    found, slope = jax.jvp(lambda levers: counts(utilities(levers)), (at_rest,), (pull,))
    return to_levers(found)[0], to_levers(slope)[0]


class Responding(Work):
    """Trips by mode, and their derivatives by the logarithm of each mode's minutes and cost."""

    derivatives = 2

    def __init__(self, region: Region, advance: Callable[[int], object]) -> None:
        super().__init__(advance)
        self.weight, modes = region.persons.weight, len(region.modes)
        self.trips, self.slopes = np.zeros(modes), np.zeros((3, modes, 3, modes))
        # At γ = 1 these are second derivatives of the logsum. Symmetry then halves the work.
        self.symmetric = region.discount == 1
        pulled = np.zeros((3, modes), bool)
        pulled[0] = self.symmetric
        pulled[1:] = [modes_with(region, name) & (not self.symmetric) for name in VARIABLES]
        self.pulls = [np.eye(pulled.size)[at].reshape(3, modes) for at in np.flatnonzero(pulled)]

    def _arguments(self, inputs: Inputs, room: Any, weight: np.ndarray, pull: np.ndarray) -> tuple:
        weight = padded_like(inputs, weight)
        return inputs.region, inputs.segment, inputs.chunk, room, weight, pull.astype(weight.dtype)

    def compile(self, compile: Compile, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        given = self._arguments(shapes, shapes.room, np.zeros(0), self.slopes[0, 0])
        self.respond = compile(_respond, arithmetic, *given)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        if not trusted.any():
            return Solved(solution.values, logsum, trusted)
        given = partial(self._arguments, inputs, solution.values, self.weight[rows] * trusted)
        pulls = (pull for pull in self.pulls if not self.abandoned.is_set())
        found = [jax.device_get(self.respond(*given(pull))) for pull in pulls]
        if overflowed(found):
            return Solved(solution.values, logsum, np.zeros_like(trusted))
        return Solved(solution.values, logsum, trusted, found)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        for pull, (counts, slope) in zip(self.pulls, found, strict=True):
            self.trips += counts[0] / len(self.pulls)
            self.slopes += np.multiply.outer(pull, slope)

    def by_variable(self) -> Float[np.ndarray, "variables changed_modes modes"]:
        return (
            np.moveaxis(self.slopes[0, :, 1:], 0, -1) if self.symmetric else self.slopes[1:, :, 0]
        )
