"""Take diaries through the solver, for their log-likelihood and its gradient."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from ddcm_jax.day.diary import Diaries, Visits
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log
from ddcm_jax.day.exact.likelihood import observed_features, observed_utility, parameter_gradient
from ddcm_jax.day.exact.links import Solution
from ddcm_jax.day.types import Parameters, Region
from ddcm_jax.engine.expectations import adjoint, overflowed, padded_like
from ddcm_jax.engine.loop import Advance, Compiler
from ddcm_jax.engine.work import Inputs, Solved, Work

MAX_VISITS = 2**16  # in a chunk


class ChunkDiaries:
    """Cuts diaries into arrays of one size for the chunks of their persons."""

    def __init__(self, diaries: Diaries) -> None:
        self.diaries = diaries

    def no_visits(self, persons: int) -> Visits:
        """An array of padding visits, long enough for any chunk of so many persons."""
        most = np.sort(np.diff(self.diaries.first_visit))[-persons:].sum()
        grain = 1 << max(int(most).bit_length() - 2, 10)
        zeros = np.zeros(-(-most // grain) * grain, np.int32)
        return Visits._make(zeros for _ in Visits._fields)._replace(person=zeros + persons)

    def visits_of(self, rows: Int[np.ndarray, "chunk"], spare: Visits) -> tuple[Visits, np.ndarray]:
        """A chunk's visits, with `person` counted within it, and their rows among all visits."""
        first, after = self.diaries.first_visit[rows], self.diaries.first_visit[rows + 1]
        person = np.repeat(np.arange(len(rows), dtype=np.int32), after - first)
        taken = np.arange(len(person)) + (after - np.cumsum(after - first))[person]
        own = Visits._make(part[taken] for part in self.diaries.visits)._replace(person=person)
        return jax.tree.map(
            lambda part, rest: np.append(part, rest[len(part) :]), own, spare
        ), taken


class _WithDiaries(Work, ChunkDiaries):
    derivatives = 1

    def __init__(self, diaries: Diaries) -> None:
        super().__init__(lambda _: None)
        self.diaries = self.given = diaries
        self.max_persons = max(MAX_VISITS // int(np.diff(diaries.first_visit).max()), 1)


class Observing(_WithDiaries):
    """Without solving: each visit's utility, and each day's slope along some `changes`."""

    def __init__(self, diaries: Diaries, changes: Parameters) -> None:
        super().__init__(diaries)
        self.changes, self.given = changes, (diaries, changes)
        self.utility = np.zeros(len(diaries.visits.person))
        self.features = np.zeros((diaries.days.sum(), len(changes.base)))
        self.day = np.cumsum(diaries.visits.trips == 0) - 1

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        self.spare = self.no_visits(len(shapes.chunk.persons.home))
        given = (shapes.region, shapes.segment, self.spare, self.changes)
        self.observe = compile(observed_features, arithmetic.dtype, *given)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        visits, taken = self.visits_of(rows, self.spare)
        found = self.observe(inputs.region, inputs.segment, visits, self.changes)
        utility, features = jax.device_get(found)
        mornings = np.flatnonzero(visits.trips[: len(taken)] == 0)
        by_day = np.add.reduceat(features[:, : len(taken)], mornings, axis=1, dtype=float)
        found = (taken, utility[: len(taken)], self.day[taken[mornings]], by_day.T)
        return Solved(inputs.buffer, np.zeros(len(rows)), np.ones(len(rows), bool), found)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        taken, self.utility[taken], day, self.features[day] = found


class Scoring(_WithDiaries):
    """Each person's log-likelihood, and the gradient of their weighted sum."""

    def __init__(self, region: Region, diaries: Diaries) -> None:
        super().__init__(diaries)
        self.weight = region.persons.weight
        self.log_likelihood = np.full(len(self.weight), -np.inf)
        self.gradient = jax.tree.map(np.zeros_like, region.parameters)

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        self.spare = self.no_visits(len(shapes.chunk.persons.home))
        self.discounts = isinstance(arithmetic, Log) and not shapes.region.clock.continuous
        solution, weight = self.solve.shapes[0], padded_like(shapes, np.zeros(0))
        given, leaving = (shapes.chunk, shapes.utilities), self._leaving(solution)
        self.differentiate = compile(adjoint, arithmetic, *given, solution, weight, leaving)
        self.observe = compile(observed_utility, arithmetic, *given, leaving, self.spare, weight)
        counts = (self.observe.shapes[1], self.differentiate.shapes[0])
        self.chain = compile(
            parameter_gradient, arithmetic.dtype, shapes.region, shapes.segment, *counts
        )

    def _leaving(self, solution: Solution) -> tuple[Array, Array] | None:
        return (solution.values.leave, solution.values.leave_home) if self.discounts else None

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        if not trusted.any():
            return Solved(solution.values, logsum, trusted)
        given, days = (inputs.chunk, inputs.utilities), self.diaries.days[rows]
        visits, weight = self.visits_of(rows, self.spare)[0], self.weight[rows] * trusted
        observed, counts, by_leave = self.observe(
            *given, self._leaving(solution), visits, padded_like(inputs, weight)
        )
        by_logsum = padded_like(inputs, -weight * days)
        rest, solution = self.differentiate(*given, solution, by_logsum, by_leave)
        gradient, check = jax.device_get(self.chain(inputs.region, inputs.segment, counts, rest))
        if overflowed(check):
            return Solved(solution.values, logsum, np.zeros_like(trusted))
        own = np.asarray(observed, float)[: len(rows)] - days * logsum.astype(float)
        return Solved(solution.values, logsum, trusted, (own[trusted], *jax.tree.leaves(gradient)))

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        self.log_likelihood[rows] = found[0]
        for total, part in zip(jax.tree.leaves(self.gradient), found[1:], strict=True):
            total += part


class LogsumSlopes(Work):
    """The gradient by the parameters of each segment's weighted sum of logsums."""

    derivatives = 1

    def __init__(self, region: Region, advance: Advance) -> None:
        super().__init__(advance)
        self.persons = region.persons
        self.by_segment = [jax.tree.map(np.zeros_like, region.parameters) for _ in region.segments]

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        given = (
            shapes.chunk,
            shapes.utilities,
            self.solve.shapes[0],
            padded_like(shapes, np.zeros(0)),
        )
        self.count = compile(adjoint, arithmetic, *given, None)
        self.chain = compile(
            parameter_gradient,
            arithmetic.dtype,
            shapes.region,
            shapes.segment,
            self.count.shapes[0],
        )

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        weight = padded_like(inputs, self.persons.weight[rows] * trusted)
        counts, solution = self.count(inputs.chunk, inputs.utilities, solution, weight, None)
        gradient, check = jax.device_get(self.chain(inputs.region, inputs.segment, counts))
        if overflowed(check) or not trusted.any():
            return Solved(solution.values, logsum, np.zeros_like(trusted))
        return Solved(solution.values, logsum, trusted, jax.tree.leaves(gradient))

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        totals = jax.tree.leaves(self.by_segment[self.persons.segment[rows[0]]])
        for total, part in zip(totals, found, strict=True):
            total += part
