"""Take a population through the kernel for elasticities."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.response import VARIABLES, trip_response
from ddcm_jax.day.marginal import modes_with
from ddcm_jax.day.types import Region
from ddcm_jax.engine.expectations import overflowed, padded_like
from ddcm_jax.engine.loop import Advance, Compiler, is_abandoned
from ddcm_jax.engine.work import Inputs, Solved, Work
from ddcm_jax.runtime.kernel_store import stored_jit

_trip_response = stored_jit(trip_response)


class Responding(Work):
    """Trips by mode, and their derivatives by the logarithm of each mode's minutes and cost."""

    derivatives = 2

    def __init__(self, region: Region, advance: Advance) -> None:
        super().__init__(advance)
        self.weight, modes = region.persons.weight, len(region.modes)
        self.trips, self.slopes = np.zeros(modes), np.zeros((3, modes, 3, modes))
        # At γ = 1 these are second derivatives of the logsum. Symmetry then halves the work.
        self.symmetric = region.discount == 1
        perturbed = np.zeros((3, modes), bool)
        perturbed[0] = self.symmetric
        perturbed[1:] = [modes_with(region, name) & (not self.symmetric) for name in VARIABLES]
        self.directions = [
            np.eye(perturbed.size)[at].reshape(3, modes) for at in np.flatnonzero(perturbed)
        ]

    def _arguments(
        self, inputs: Inputs, buffer: Any, weight: np.ndarray, direction: np.ndarray
    ) -> tuple:
        weight = padded_like(inputs, weight)
        return (
            inputs.region,
            inputs.segment,
            inputs.chunk,
            buffer,
            weight,
            direction.astype(weight.dtype),
        )

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        given = self._arguments(shapes, shapes.buffer, np.zeros(0), self.slopes[0, 0])
        self.respond = compile(_trip_response, arithmetic, *given)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        if not trusted.any():
            return Solved(solution.values, logsum, trusted)
        given = partial(
            self._arguments, inputs, solution.values, self.weight[rows] * self.share[rows] * trusted
        )
        directions = (direction for direction in self.directions if not is_abandoned())
        found = [jax.device_get(self.respond(*given(direction))) for direction in directions]
        if overflowed(found):
            return Solved(solution.values, logsum, np.zeros_like(trusted))
        return Solved(solution.values, logsum, trusted, found)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        for direction, (counts, slope) in zip(self.directions, found, strict=True):
            self.trips += counts[0] / len(self.directions)
            self.slopes += np.multiply.outer(direction, slope)

    def by_variable(self) -> Float[np.ndarray, "variables changed_modes modes"]:
        return (
            np.moveaxis(self.slopes[0, :, 1:], 0, -1) if self.symmetric else self.slopes[1:, :, 0]
        )
