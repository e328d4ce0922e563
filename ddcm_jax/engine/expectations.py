"""Add up the expectations of each solved chunk."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.chunk_utility import (
    ChunkUtilities,
    ItemUtilities,
    OwnUtilities,
    PersonUtilities,
    SegmentUtilities,
    Sites,
)
from ddcm_jax.day.exact.arithmetic import Arithmetic, counting
from ddcm_jax.day.exact.expectation import logsum_gradient, solve_with_trips
from ddcm_jax.day.types import Region
from ddcm_jax.engine.loop import Advance, Compiler
from ddcm_jax.engine.work import Inputs, Solved, Work
from ddcm_jax.runtime.kernel_store import in_results, stored_jit

adjoint = stored_jit(logsum_gradient, donate_argnums=3)
_solve_with_trips = stored_jit(solve_with_trips, donate_argnums=3)
in_results(ChunkUtilities, SegmentUtilities, Sites, OwnUtilities, ItemUtilities, PersonUtilities)


def padded_like(inputs: Inputs, values: Float[np.ndarray, "chunk"]) -> Float[np.ndarray, "persons"]:
    """Zeros for the chunk's spare persons, and the arithmetic's type."""
    spare = len(inputs.chunk.persons.home) - len(values)
    return np.pad(values, (0, spare)).astype(inputs.chunk.items.rate.dtype)


def overflowed(totals: Any) -> bool:
    """One person's overflow spoils a chunk's totals, so then everyone must go round again."""
    return not all(np.isfinite(part).all() for part in jax.tree.leaves(totals))


class Expecting(Work):
    """Totals over persons by their weights and, if asked, each person's expected trips."""

    derivatives = 1

    def __init__(self, region: Region, advance: Advance, *, each_person: bool = False) -> None:
        super().__init__(advance)
        self.region, self.each_person = region, each_person
        self.given = each_person
        self.trips, self.behaviour = np.zeros(len(region.persons.home)), Behaviour.of(region)
        self.flows = np.zeros(region.rules.travel_steps.shape)
        self.bytes_per_chunk = self.behaviour.by_way(self.flows, 1).nbytes
        by_activity = (len(region.activities), region.clock.steps)
        self.starts, self.hours = np.zeros(by_activity), np.zeros(by_activity)
        self.departures = np.zeros(region.clock.steps)

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        chunk = shapes.chunk
        if self.each_person:
            self.solve = compile(
                _solve_with_trips, arithmetic, chunk, shapes.weights, shapes.buffer
            )
        else:
            super().compile(compile, arithmetic, shapes)
        given = (chunk, shapes.utilities, self.solve.shapes[0], padded_like(shapes, np.zeros(0)))
        self.count = compile(adjoint, counting(arithmetic), *given, None)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted, *trips = self.solved(rows, inputs)
        if not trusted.any():
            return Solved(solution.values, logsum, trusted)
        weight = padded_like(inputs, self.region.persons.weight[rows] * self.share[rows] * trusted)
        counts, solution = self.count(inputs.chunk, inputs.utilities, solution, weight, None)
        shared, items = jax.device_get((counts.shared, counts.own.items))
        items = jax.tree.map(lambda part: part[np.flatnonzero(trusted)], items)
        if overflowed((shared, items)):
            return Solved(solution.values, logsum, np.zeros_like(trusted))
        activity = self.region.persons.agenda.activity[rows[trusted]].ravel()
        is_of = activity == np.arange(len(self.starts))[:, None]

        def by_activity(free: np.ndarray, listed: np.ndarray) -> np.ndarray:
            sums = is_of @ listed.reshape(len(activity), -1).astype(float)
            sums[: len(free)] += free.sum(axis=2)
            return sums

        sums = (by_activity(shared.start, items.start), by_activity(shared.rate, items.rate))
        own_trips = trips[0][trusted] if trips else np.nan
        return Solved(
            solution.values, logsum, trusted, (own_trips, shared.trip, shared.depart, *sums)
        )

    def by_mode(self, by_way: Float[np.ndarray, "periods ways zones zones"]) -> np.ndarray:
        modes, way_mode = len(self.region.modes), self.behaviour.way_mode
        flows = by_way[:, :modes].astype(float)
        for way in range(modes, len(way_mode)):
            flows[:, way_mode[way]] += by_way[:, way]
        return flows

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        self.trips[rows] += self.share[rows] * found[0]
        self.flows += self.by_mode(found[1])
        for total, part in zip((self.departures, self.starts, self.hours), found[2:], strict=True):
            total += part


class ExpectingByGroup(Expecting):
    """Also the flows of each group of persons, by way."""

    def __init__(self, region: Region, advance: Advance, groups: tuple[np.ndarray, ...]) -> None:
        super().__init__(region, advance, each_person=True)
        self.groups, self.by_group = groups, dict[tuple[int, ...], np.ndarray]()

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        super().add(rows, found)
        group = tuple(int(own[rows[0]]) for own in self.groups)
        self.by_group[group] = self.by_group.get(group, 0) + found[1]
