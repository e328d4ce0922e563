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
from ddcm_jax.day.diary import Diaries, Visits
from ddcm_jax.day.exact.arithmetic import Log
from ddcm_jax.day.exact.expectation import Counts, chunk_utilities, logsum_gradient
from ddcm_jax.day.exact.likelihood import observed_utility
from ddcm_jax.day.exact.links import Chunk, Solution
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.solver import empty_values, logsums, solve_chunk
from ddcm_jax.day.exact.weights import segment_weights
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.slack import Gaps, find_slack
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import Outcome, arithmetics, explain_infeasible
from ddcm_jax.engine.likelihood import ChunkDiaries
from ddcm_jax.engine.population import Population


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
    logsum_factor: Float[AnyArray, "persons"]  # 1, or minus the number of diaries


def _stacked[Tree](parts: list[Tree]) -> Tree:
    return jax.tree.map(lambda *own: np.stack(own), *parts)


class PersonValues:
    """Each person's logsum or, with `diaries`, their log-likelihood."""

    def __init__(self, region: Region, diaries: Diaries | None, batch_size: int | None) -> None:
        self.count = len(region.persons.home)
        self.arithmetic = arithmetics(region.discount, region.precision)[0]
        slack = find_slack(region.rules, region.persons, region.clock)
        outcome = Outcome(np.zeros(0))
        explain_infeasible(region, np.flatnonzero(~slack.feasible), outcome)
        self.infeasible = np.isin(np.arange(self.count), list(outcome.reasons))
        self.little_slack = self.infeasible | slack.gaps.tight.any(axis=1)[slack.row]
        # With nobody feasible, one person still gives the loop its shapes.
        feasible = np.flatnonzero(~self.infeasible | self.infeasible.all())
        self.cut = Population(self.arithmetic, region, slack, feasible, batch_size, derivatives=1)
        size, cut_diaries = self.cut.layout.persons, diaries and ChunkDiaries(diaries)

        def part(rows: np.ndarray, plan: Plan) -> Part:
            row = np.pad(rows, (0, size - len(rows)), constant_values=self.count)
            visits = None
            factor = np.ones(size)
            if cut_diaries:
                visits = cut_diaries.visits_of(rows, cut_diaries.no_visits(size))[0]
                factor = -cut_diaries.diaries.days.take(row, mode="clip")
            return Part(
                row, *self.cut.padded(rows, plan), visits, factor.astype(self.arithmetic.dtype)
            )

        self.parts = _stacked([part(*own) for own in self.cut.chunks])
        self.by_person = jax.custom_vjp(self._by_person)
        self.by_person.defvjp(
            lambda point: (self._by_person(point), point),
            lambda point, weight: (self._gradient(point, weight),),
        )
        self.gradient = jax.custom_vjp(self._gradient)
        self.gradient.defvjp(lambda *given: (self._gradient(*given), given), self._hessian_product)

    def _utilities(self, part: Part, point: Point) -> Counts:
        shared = self.cut.shared
        region = shared.replace(
            persons=part.persons, parameters=point.parameters, skims=shared.skims | point.skims
        )
        own = chunk_utilities(
            self.arithmetic.dtype, jax.device_put(region), part.persons.segment[0]
        )
        if point.bonus is None:
            return own
        return own._replace(shared=own.shared._replace(trip=own.shared.trip + point.bonus))

    def _solved(
        self, part: Part, utilities: Counts
    ) -> tuple[Chunk, Solution, Float[Array, "persons"], Bool[Array, "persons"]]:
        arithmetic, cut = self.arithmetic, self.cut
        tables = jax.tree.map(jnp.asarray, cut.tables)
        region = cut.shared.replace(persons=part.persons)
        chunk = cut.chunk_of(region, tables, utilities.items, part.plan, part.gaps)
        weights = segment_weights(arithmetic, tables, utilities.shared)
        buffer = empty_values(arithmetic, tables, cut.layout.rows, cut.layout.lanes)
        solution = solve_chunk(arithmetic, chunk, weights, buffer)
        return chunk, solution, *logsums(arithmetic, chunk, weights, solution)

    def _observed(
        self, part: Part, utilities: Counts, chunk: Chunk, solution: Solution, weight: Array
    ) -> tuple[Array, Counts | None, tuple[Array, Array] | None]:
        if part.visits is None:
            return jnp.zeros_like(weight), None, None
        leaving = (
            (solution.values.leave, solution.values.leave_home)
            if isinstance(self.arithmetic, Log)
            else None
        )
        return observed_utility(
            self.arithmetic, chunk, utilities.shared, leaving, part.visits, weight
        )

    def _by_person(self, point: Point) -> Float[Array, "persons"]:
        def of_chunk(part: Part) -> Float[Array, "persons"]:
            chunk, solution, logsum, trusted = self._solved(
                part, own := self._utilities(part, point)
            )
            observed = self._observed(part, own, chunk, solution, logsum)[0]
            return jnp.where(trusted, observed + part.logsum_factor * logsum, jnp.nan)

        values = jnp.zeros(self.count, self.arithmetic.dtype)
        values = values.at[self.parts.row].set(lax.map(of_chunk, self.parts), mode="drop")
        return jnp.where(self.infeasible, -jnp.inf, values)

    def _gradient(self, point: Point, weight: Float[Array, "persons"]) -> Point:
        """The gradient of the weighted sum of the feasible persons' values."""
        weight = jnp.append(jnp.where(self.infeasible, 0, weight), 0).astype(self.arithmetic.dtype)

        def add_chunk(sums: Point, part: Part) -> tuple[Point, None]:
            own, to_point = jax.vjp(partial(self._utilities, part), point)
            chunk, solution, _, trusted = self._solved(part, own)
            wanted = weight[part.row]
            _, observed, by_leave = self._observed(part, own, chunk, solution, wanted)
            given = (chunk, own.shared, solution, wanted * part.logsum_factor, by_leave)
            counts = logsum_gradient(self.arithmetic, *given)[0]
            counts = counts if observed is None else jax.tree.map(jnp.add, counts, observed)
            vouched = jnp.where((trusted | (wanted == 0)).all(), 1, jnp.nan)
            return jax.tree.map(
                lambda a, b: a + vouched.astype(b.dtype) * b, sums, *to_point(counts)
            ), None

        return lax.scan(add_chunk, jax.tree.map(jnp.zeros_like, point), self.parts)[0]

    def _hessian_product(self, given: tuple[Point, Array], direction: Point) -> tuple[Point, Array]:
        """A Hessian is symmetric, so the gradient's reverse pass is its forward one."""
        point, weight = given
        by_point = jax.jvp(lambda own: self._gradient(own, weight), (point,), (direction,))[1]
        return by_point, jax.jvp(self._by_person, (point,), (direction,))[1].astype(weight.dtype)
