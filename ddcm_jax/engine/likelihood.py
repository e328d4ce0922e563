"""Take diaries through the solver, for their log-likelihood and its gradient."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from ddcm_jax.day.diary import Diaries, Visits
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.likelihood import observed_features, observed_utility, parameter_gradient
from ddcm_jax.day.types import Parameters, Region
from ddcm_jax.engine.expectations import adjoint, overflowed, padded_like
from ddcm_jax.engine.loop import Advance, Compiler
from ddcm_jax.engine.work import Inputs, Solved, Work

MAX_VISITS = 2**16  # in a chunk


class ChunkDiaries:
    """Cuts diaries into arrays of one size for the chunks of their persons."""

    def __init__(self, diaries: Diaries, least_bits: int = 10) -> None:
        self.diaries, self.least_bits = diaries, least_bits

    @classmethod
    def of_arrivals(cls, diaries: Diaries) -> ChunkDiaries | None:
        arrivals = diaries.arrivals()
        return None if arrivals is None else cls(arrivals, 7)

    @property
    def has_any(self) -> np.ndarray:
        return np.diff(self.diaries.first_visit) > 0

    def no_visits(self, persons: int) -> Visits:
        """An array of padding visits, long enough for any chunk of so many persons."""
        most = np.sort(np.diff(self.diaries.first_visit))[-persons:].sum()
        grain = 1 << max(int(most).bit_length() - 2, self.least_bits)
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


class _WithDiaries(Work):
    derivatives = 1

    def __init__(
        self, diaries: Diaries, shares: Float[np.ndarray, "latent persons"] | None
    ) -> None:
        super().__init__(lambda _: None)
        self.diaries, self.cut, self.shares = diaries, ChunkDiaries(diaries), shares
        self.max_persons = max(MAX_VISITS // int(np.diff(diaries.first_visit).max()), 1)

    def class_shares(self, region: Region) -> Float[np.ndarray, "latent persons"]:
        return super().class_shares(region) if self.shares is None else self.shares


class Observing(_WithDiaries):
    """Without solving: each visit's utility, and each day's slope along some `changes`."""

    def __init__(
        self,
        diaries: Diaries,
        changes: Parameters,
        shares: Float[np.ndarray, "latent persons"] | None = None,
    ) -> None:
        super().__init__(diaries, shares)
        self.changes, self.given = changes, (diaries, changes)
        self.utility = np.zeros(len(diaries.visits.person))  # summed over latent classes
        self.features = np.zeros((diaries.days.sum(), len(changes.base)))
        self.day = np.cumsum(np.diff(diaries.visits.diary, prepend=-1) != 0) - 1

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        self.spare = self.cut.no_visits(len(shapes.chunk.persons.home))
        given = (shapes.region, shapes.segment, self.spare, self.changes.in_class(self.latent))
        self.observe = compile(observed_features, arithmetic.dtype, *given)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        visits, taken = self.cut.visits_of(rows, self.spare)
        found = self.observe(
            inputs.region, inputs.segment, visits, self.changes.in_class(self.latent)
        )
        utility, features = jax.device_get(found)
        firsts = np.flatnonzero(np.diff(self.day[taken], prepend=-1))
        by_day = np.add.reduceat(features[:, : len(taken)], firsts, axis=1, dtype=float)
        by_day *= self.share[rows[visits.person[firsts]]]
        found = (taken, utility[: len(taken)], self.day[taken[firsts]], by_day.T)
        return Solved(inputs.buffer, np.zeros(len(rows)), np.ones(len(rows), bool), found)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        taken, utility, day, features = found
        self.utility[taken] += utility
        self.features[day] += features


class Scoring(_WithDiaries):
    """Each person's log-likelihood in each latent class.

    Given their `shares` in the classes, it also finds the gradient of the weighted sum of those.
    """

    def __init__(
        self,
        region: Region,
        diaries: Diaries,
        shares: Float[np.ndarray, "latent persons"] | None = None,
    ) -> None:
        super().__init__(diaries, shares)
        self.weight, self.differentiates = region.persons.weight, shares is not None
        self.given = (diaries, self.differentiates)
        self.arrivals = ChunkDiaries.of_arrivals(diaries)
        self.swept = None if self.arrivals is None else self.arrivals.has_any
        classes = max(len(region.latent_classes), 1)
        self.log_likelihood = np.full((classes, len(self.weight)), -np.inf)
        self.gradient = np.zeros_like(region.parameters.table)
        self.dead_ends: list[int] = []  # the `order` of the arrivals that have no finite value

    def compile(self, compile: Compiler, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        size, solution = len(shapes.chunk.persons.home), self.solve.shapes[0]
        self.spare = (
            self.cut.no_visits(size),
            self.arrivals.no_visits(size) if self.arrivals else None,
        )
        given, weight = (shapes.chunk, shapes.utilities), padded_like(shapes, np.zeros(0))
        self.observe = compile(
            observed_utility,
            arithmetic,
            self.differentiates,
            *given,
            shapes.weights,
            solution,
            *self.spare,
            weight,
        )
        if self.differentiates:
            _, counts, by_values = self.observe.shapes
            self.differentiate = compile(adjoint, arithmetic, *given, solution, weight, by_values)
            chained = (shapes.region, shapes.segment, counts, self.differentiate.shapes[0])
            self.chain = compile(parameter_gradient, arithmetic.dtype, *chained)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        solution, logsum, trusted = self.solved(rows, inputs)
        if not trusted.any():
            return Solved(solution.values, logsum, trusted)
        given, mornings = (inputs.chunk, inputs.utilities), self.diaries.mornings[rows]
        visits = self.cut.visits_of(rows, self.spare[0])[0]
        arrivals = None
        if self.arrivals is not None and self.spare[1] is not None:
            arrivals = self.arrivals.visits_of(rows, self.spare[1])[0]
        while True:  # twice if some arrival's value cannot be vouched for
            weight = self.weight[rows] * self.share[rows] * trusted
            observed, counts, by_values = self.observe(
                *given, inputs.weights, solution, visits, arrivals, padded_like(inputs, weight)
            )
            observed = jax.device_get(observed)
            if observed.trusted[: len(rows)][trusted].all():
                break
            trusted = trusted & observed.trusted[: len(rows)]
        gradient = None
        if self.differentiates:
            by_logsum = padded_like(inputs, -weight * mornings)
            rest, solution = self.differentiate(*given, solution, by_logsum, by_values)
            gradient, check = jax.device_get(
                self.chain(inputs.region, inputs.segment, counts, rest)
            )
            if overflowed(check):
                return Solved(solution.values, logsum, np.zeros_like(trusted))
        own = (
            observed.values[: len(rows)].astype(float)[trusted]
            - (mornings * logsum.astype(float))[trusted]
        )
        dead = np.zeros(0, int)
        if arrivals is not None:
            dead = arrivals.order[
                ~observed.possible & np.isin(arrivals.person, np.flatnonzero(trusted))
            ]
        return Solved(solution.values, logsum, trusted, (own, dead, gradient and gradient.table))

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        self.log_likelihood[self.latent, rows], dead, gradient = found
        self.dead_ends += dead.tolist()
        if gradient is not None:
            self.gradient[:, : gradient.shape[1]] += gradient
            if gradient.shape[1] < self.gradient.shape[1]:  # a class's rows add to everyone's
                self.gradient[:, gradient.shape[1] + self.latent] += gradient[:, 0]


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
