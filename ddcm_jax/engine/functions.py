"""A population's results as pure functions, which JAX differentiates through our adjoints.

Each is one `lax.scan` over the chunks that the tasks use. Its reverse pass solves each chunk again,
so nothing is kept of one chunk while the next is worked on.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.chunk_utility import ChunkUtilities, chunk_utilities
from ddcm_jax.day.diary import Diaries, Visits
from ddcm_jax.day.exact.expectation import logsum_gradient
from ddcm_jax.day.exact.likelihood import Observed, observed_utility
from ddcm_jax.day.exact.links import Chunk, Solution
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.solver import empty_values, logsums, solve_chunk
from ddcm_jax.day.exact.sweep import StepValues
from ddcm_jax.day.exact.weights import Weights, segment_weights
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.slack import Gaps, find_slack
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import Outcome, arithmetics, explain_infeasible
from ddcm_jax.engine.likelihood import ChunkDiaries
from ddcm_jax.engine.population import Population
from ddcm_jax.engine.work import Work


class Point(NamedTuple):
    """All that the results can be differentiated by."""

    parameters: PyTree
    skims: dict[str, Float[Array, "periods modes zones zones"]]
    bonus: Float[Array, "periods modes zones zones"] | None  # added to every trip's utility


class Part(NamedTuple):
    """One chunk. Stacked, they are what the loop runs over."""

    row: Int[AnyArray, "persons"]  # in the region, and past its last for padding
    persons: Persons
    plan: Plan
    gaps: Gaps | None
    visits: Visits | None
    arrivals: Visits | None
    logsum_factor: Float[AnyArray, "persons"]  # 1, or minus the number of mornings


def _stacked[Tree](parts: list[Tree]) -> Tree:
    return jax.tree.map(lambda *own: np.stack(own), *parts)


class PersonValues:
    """Each person's logsum or, with `diaries`, their log-likelihood."""

    def __init__(self, region: Region, diaries: Diaries | None, batch_size: int | None) -> None:
        self.count = len(region.persons.home)
        self.arithmetic = arithmetics(region)[0]
        slack = find_slack(region.rules, region.persons, region.clock)
        outcome = Outcome(np.zeros(0))
        explain_infeasible(region, np.flatnonzero(~slack.feasible), outcome)
        self.infeasible = np.isin(np.arange(self.count), list(outcome.reasons))
        self.little_slack = self.infeasible | slack.gaps.tight.any(axis=1)[slack.row]
        # With nobody feasible, one person still gives the loop its shapes.
        feasible = np.flatnonzero(~self.infeasible | self.infeasible.all())
        work, cut_arrivals = Work(lambda _: None), diaries and ChunkDiaries.of_arrivals(diaries)
        work.derivatives = 1
        work.always_meets = False
        work.swept = cut_arrivals.has_any if cut_arrivals else None
        self.cut = Population(self.arithmetic, region, slack, feasible, batch_size, work)
        size, cut_diaries = self.cut.layout.persons, diaries and ChunkDiaries(diaries)

        def part(rows: np.ndarray, plan: Plan) -> Part:
            row = np.pad(rows, (0, size - len(rows)), constant_values=self.count)
            visits, arrivals = (
                own.visits_of(rows, own.no_visits(size))[0] if own else None
                for own in (cut_diaries, cut_arrivals)
            )
            factor = -diaries.mornings.take(row, mode="clip") if diaries else np.ones(size)
            return Part(
                row,
                *self.cut.padded(rows, plan),
                visits,
                arrivals,
                factor.astype(self.arithmetic.dtype),
            )

        self.parts = _stacked([part(*own) for own in self.cut.chunks])
        self.by_person = jax.custom_vjp(self._by_person)
        self.by_person.defvjp(
            lambda point: (self._by_person(point), point),
            lambda point, weight: (self._gradient(point, weight),),
        )
        self.gradient = jax.custom_vjp(self._gradient)
        self.gradient.defvjp(lambda *given: (self._gradient(*given), given), self._hessian_product)

    def _utilities(self, part: Part, point: Point) -> ChunkUtilities:
        shared = self.cut.shared
        region = shared.replace(
            persons=part.persons, parameters=point.parameters, skims=shared.skims | point.skims
        )
        own = chunk_utilities(
            self.arithmetic.dtype, jax.device_put(region), part.persons.segment[0]
        )
        if point.bonus is None:
            return own
        return own._replace(
            shared=own.shared._replace(
                trip=own.shared.trip + self.cut.tables.behaviour.by_way(point.bonus, 1)
            )
        )

    def _solved(
        self, part: Part, utilities: ChunkUtilities
    ) -> tuple[Chunk, Weights, Solution, Float[Array, "persons"], Bool[Array, "persons"]]:
        arithmetic, cut = self.arithmetic, self.cut
        tables = jax.tree.map(jnp.asarray, cut.tables)
        region = cut.shared.replace(persons=part.persons)
        chunk = cut.chunk_of(region, tables, utilities.own, part.plan, part.gaps)
        weights = segment_weights(arithmetic, tables, utilities.shared)
        buffer = empty_values(arithmetic, tables, cut.layout.rows, cut.layout.lanes)
        solution = solve_chunk(arithmetic, chunk, weights, buffer)
        return chunk, weights, solution, *logsums(arithmetic, chunk, weights, solution)

    def _observed(
        self,
        part: Part,
        utilities: ChunkUtilities,
        solved: tuple[Chunk, Weights, Solution],
        weight: Array,
        differentiate: bool,
    ) -> tuple[Observed, ChunkUtilities | None, StepValues | None]:
        if part.visits is None:
            return Observed(jnp.zeros_like(weight), jnp.array(True), jnp.array(True)), None, None
        given = (solved[0], utilities.shared, *solved[1:], part.visits, part.arrivals, weight)
        return observed_utility(self.arithmetic, differentiate, *given)

    def _by_person(self, point: Point) -> Float[Array, "persons"]:
        def of_chunk(part: Part) -> Float[Array, "persons"]:
            solved = self._solved(part, own := self._utilities(part, point))
            logsum, trusted = solved[3:]
            observed = self._observed(part, own, solved[:3], logsum, False)[0]
            return jnp.where(
                trusted & observed.trusted, observed.values + part.logsum_factor * logsum, jnp.nan
            )

        values = jnp.zeros(self.count, self.arithmetic.dtype)
        values = values.at[self.parts.row].set(lax.map(of_chunk, self.parts), mode="drop")
        return jnp.where(self.infeasible, -jnp.inf, values)

    def _gradient(self, point: Point, weight: Float[Array, "persons"]) -> Point:
        """The gradient of the weighted sum of the feasible persons' values."""
        weight = jnp.append(jnp.where(self.infeasible, 0, weight), 0).astype(self.arithmetic.dtype)

        def add_chunk(sums: Point, part: Part) -> tuple[Point, None]:
            own, to_point = jax.vjp(partial(self._utilities, part), point)
            chunk, weights, solution, _, trusted = self._solved(part, own)
            wanted = weight[part.row]
            found, observed, by_leave = self._observed(
                part, own, (chunk, weights, solution), wanted, True
            )
            given = (chunk, own.shared, solution, wanted * part.logsum_factor, by_leave)
            counts = logsum_gradient(self.arithmetic, *given)[0]
            counts = counts if observed is None else jax.tree.map(jnp.add, counts, observed)
            vouched = jnp.where((trusted & found.trusted | (wanted == 0)).all(), 1, jnp.nan)
            return jax.tree.map(
                lambda a, b: a + vouched.astype(b.dtype) * b, sums, *to_point(counts)
            ), None

        return lax.scan(add_chunk, jax.tree.map(jnp.zeros_like, point), self.parts)[0]

    def _hessian_product(self, given: tuple[Point, Array], direction: Point) -> tuple[Point, Array]:
        """A Hessian is symmetric, so the gradient's reverse pass is its forward one."""
        point, weight = given
        by_point = jax.jvp(lambda own: self._gradient(own, weight), (point,), (direction,))[1]
        return by_point, jax.jvp(self._by_person, (point,), (direction,))[1].astype(weight.dtype)
