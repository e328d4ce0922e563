"""What is done with each chunk of a population: the interface, and plain solving."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.day.chunk_utility import SegmentUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.gaps import Target
from ddcm_jax.day.exact.links import Chunk, Solution
from ddcm_jax.day.exact.solver import logsums, solve_chunk
from ddcm_jax.day.exact.sweep import StepValues
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.latent import class_shares
from ddcm_jax.day.types import Region
from ddcm_jax.engine.loop import Advance, Compiler
from ddcm_jax.runtime.kernel_store import in_results, stored_jit

in_results(Solution, StepValues, Target)


@partial(stored_jit, donate_argnums=3)
def _solve(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, buffer: StepValues
) -> tuple[Solution, Float[Array, "persons"], Bool[Array, "persons"]]:
    solution = solve_chunk(arithmetic, chunk, weights, buffer)
    return solution, *logsums(arithmetic, chunk, weights, solution)


class Inputs(NamedTuple):
    chunk: Chunk
    buffer: StepValues
    region: Region  # with the chunk's persons
    segment: Int[np.ndarray, ""]
    utilities: SegmentUtilities
    weights: Weights


class Solved(NamedTuple):
    values: StepValues
    logsum: Float[np.ndarray, "persons"]
    trusted: Bool[np.ndarray, "persons"]  # the others come again, or are infeasible
    found: Any = None  # for `Work.add`


class Work:
    """What to do with each chunk. This much solves it; subclasses go on to use the solution.

    `compile` is called once for each latent class and arithmetic. `run` is then called from several
    threads. Only `add` may record its findings, which may come from another host or run.
    """

    derivatives = 0  # their order
    max_persons = 2**31  # in a chunk
    given: Any = ()  # all that its results depend on, besides the region
    bytes_per_chunk = 0  # of what it finds, besides what it finds for each person
    groups: tuple[Int[np.ndarray, "persons"], ...] = ()  # those who differ in one share no chunk
    swept: Bool[np.ndarray, "persons"] | None = None  # whose first layers' values are read

    def __init__(self, advance: Advance) -> None:
        self.advance = advance
        # Drawn days must not depend on who else is there. Other work meets only where it pays.
        self.always_meets = self.derivatives == 0

    def class_shares(self, region: Region) -> Float[np.ndarray, "latent persons"]:
        """How much each person counts in each latent class."""
        return class_shares(region)

    def enter_class(self, number: int, share: Float[np.ndarray, "persons"]) -> None:
        self.latent, self.share = number, share

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        self.solve = compile(_solve, arithmetic, shapes.chunk, shapes.weights, shapes.buffer)

    def solved(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> tuple[Any, ...]:
        """The solution, and what else `solve` gives for each of the rows."""
        solution, *by_person = self.solve(inputs.chunk, inputs.weights, inputs.buffer)
        return solution, *(np.asarray(part)[: len(rows)] for part in by_person)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        return Solved(solution.values, logsum, trusted)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        """Called in the chunks' order, so that sums come out the same to the last bit."""
