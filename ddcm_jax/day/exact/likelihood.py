"""The log-likelihood of observed days, and its gradient by the parameters.

Over a day, Σ (u + γV′ − V) is its utility, less the logsum, plus (γ − 1) V for each state after the
first. At γ = 1 the gradient by a utility is therefore its observed count less its expected one.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.day.diary import Diaries, Visits
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log, discount_loss
from ddcm_jax.day.exact.expectation import Counts, chunk_utilities, logsum_gradient
from ddcm_jax.day.exact.solver import Chunk, locate
from ddcm_jax.day.exact.totals import overflowed, padded_like
from ddcm_jax.day.exact.work import Compile, Inputs, Solved, Work
from ddcm_jax.day.types import HOME, Parameters, Region, Rules
from ddcm_jax.day.utility import stay_utility

MOST_VISITS = 2**16  # in a chunk


def _stays(rules: Rules, utilities: Counts, visits: Visits) -> Float[Array, "visits steps"]:
    """The utility of each step at a visit's activity, had it lasted that long."""
    (shared, items), listed = utilities, visits.purpose == rules.agenda_purpose
    item = (visits.person, visits.items_started - 1)
    rate = shared.rate.swapaxes(1, 2)[visits.purpose, visits.zone]
    rate = jnp.where(listed[:, None], items.rate[item], rate)
    duration = jnp.where(listed, items.duration[item], shared.duration[visits.purpose])
    extra = jnp.arange(rules.clock.steps) - visits.ready[:, None]
    return stay_utility(
        rules.clock, rate, duration[:, None], extra.clip(0, rules.clock.duration_cap)
    )


def visit_utilities(rules: Rules, utilities: Counts, visits: Visits) -> Float[Array, "visits"]:
    """Of the trip there, the start and the stay."""
    (shared, items), step = utilities, jnp.arange(rules.clock.steps)
    start = jnp.where(
        visits.purpose == rules.agenda_purpose,
        items.start[visits.person, visits.items_started - 1, visits.arrive],
        shared.start[visits.purpose, visits.arrive, visits.zone],
    )
    trip = shared.trip[rules.period[visits.depart], visits.mode, visits.origin, visits.zone]
    there = (step >= visits.arrive[:, None]) & (step < visits.end[:, None])
    stayed = jnp.where(there, _stays(rules, utilities, visits), 0).sum(axis=1)
    return stayed + jnp.where(visits.arrive > 0, trip + start, 0)


def _visit_losses(
    arithmetic: Log, chunk: Chunk, utilities: Counts, visits: Visits, leaving: tuple[Array, Array]
) -> Float[Array, "visits"]:
    rules, step = chunk.rules, jnp.arange(chunk.rules.clock.steps + 1)
    own: Any = jax.tree.map(lambda part: part[:, None], visits)
    row, lane, covered = locate(chunk.plan, chunk.plan.slot[own.person, own.items_started], step)
    away = leaving[0][row, jnp.asarray(rules.mode_class)[own.mode], own.zone, lane]
    leave = jnp.where(own.purpose == HOME, leaving[1][row, lane], away)
    complete = (own.purpose == HOME) & (
        own.items_started == chunk.persons.agenda.length[own.person]
    )
    leave = jnp.where(complete & (step == step[-1]), 0, jnp.where(covered, leave, arithmetic.zero))
    stay = jnp.pad(_stays(rules, utilities, visits), ((0, 0), (0, 1)))
    met = (step >= jnp.maximum(own.ready, 1)) & (step <= own.end)
    return jnp.where(met, discount_loss(arithmetic, chunk.discount, stay, leave), 0).sum(axis=1)


def _by_person(values: Float[Array, "visits"], visits: Visits, persons: int) -> Array:
    """Spare visits belong to the person after the last."""
    return jax.ops.segment_sum(values, visits.person, persons)


@partial(jax.jit, static_argnums=0)
def _observed(
    arithmetic: Arithmetic,
    chunk: Chunk,
    shared: Any,
    leaving: tuple[Array, Array] | None,
    visits: Visits,
    weight: Float[Array, "persons"],
) -> tuple[Float[Array, "persons"], Counts, tuple[Array, Array] | None]:
    """All but the logsums of each person's log-likelihood, and its weighted derivatives."""

    def observed(utilities: Counts, leaving: Any) -> Array:
        values = visit_utilities(chunk.rules, utilities, visits)
        if isinstance(arithmetic, Log):
            values += _visit_losses(arithmetic, chunk, utilities, visits, leaving)
        return _by_person(values, visits, len(weight))

    values, back = jax.vjp(observed, Counts(shared, chunk.items), leaving)
    by_utilities, by_leave = back(weight)
    return values, by_utilities, by_leave


@partial(jax.jit, static_argnums=0)
def _by_parameters(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], observed: Counts, rest: Counts
) -> tuple[Parameters, Array]:
    """The gradient, and a sum that is finite if the counts are."""

    def utilities(parameters: Parameters) -> Counts:
        return chunk_utilities(dtype, region.replace(parameters=parameters), segment)

    counts = jax.tree.map(jnp.add, observed, rest)
    check = sum(part.sum() for part in (*counts.shared, counts.items.duration))
    return jax.vjp(utilities, region.parameters)[1](counts)[0], jnp.asarray(check)


@partial(jax.jit, static_argnums=0)
def _features(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], visits: Visits, changes: Parameters
) -> tuple[Float[Array, "visits"], Float[Array, "changes persons"]]:
    def observed(parameters: Parameters) -> Array:
        utilities = chunk_utilities(dtype, region.replace(parameters=parameters), segment)
        return visit_utilities(region.rules, utilities, visits)

    values, slope = jax.linearize(observed, region.parameters)
    persons = len(region.persons.home)
    return values, jax.lax.map(lambda change: _by_person(slope(change), visits, persons), changes)


class _WithDiaries(Work):
    derivatives = 1

    def __init__(self, diaries: Diaries) -> None:
        super().__init__(lambda _: None)
        self.diaries = self.given = diaries
        self.most_persons = max(MOST_VISITS // int(np.diff(diaries.first_visit).max()), 1)

    def no_visits(self, shapes: Inputs) -> Visits:
        """As many spare ones as any chunk needs."""
        persons = len(shapes.chunk.persons.home)
        most = np.sort(np.diff(self.diaries.first_visit))[-persons:].sum()
        grain = 1 << max(int(most).bit_length() - 2, 10)
        zeros = np.zeros(-(-most // grain) * grain, np.int32)
        return Visits._make(zeros for _ in Visits._fields)._replace(person=zeros + persons)

    def visits_of(self, rows: Int[np.ndarray, "chunk"], spare: Visits) -> tuple[Visits, np.ndarray]:
        """Their visits, with `person` counted within the chunk, and where they came from."""
        first, after = self.diaries.first_visit[rows], self.diaries.first_visit[rows + 1]
        person = np.repeat(np.arange(len(rows), dtype=np.int32), after - first)
        taken = np.arange(len(person)) + (after - np.cumsum(after - first))[person]
        own = Visits._make(part[taken] for part in self.diaries.visits)._replace(person=person)
        return jax.tree.map(
            lambda part, rest: np.append(part, rest[len(part) :]), own, spare
        ), taken


class Observing(_WithDiaries):
    """Without solving: each visit's utility, and each person's slope along some `changes`."""

    def __init__(self, diaries: Diaries, changes: Parameters) -> None:
        super().__init__(diaries)
        self.changes, self.given = changes, (diaries, changes)
        self.utility = np.zeros(len(diaries.visits.person))
        self.features = np.zeros((len(diaries.days), len(changes.base)))

    def compile(self, compile: Compile, arithmetic: Arithmetic, shapes: Inputs) -> None:
        self.spare = self.no_visits(shapes)
        given = (shapes.region, shapes.segment, self.spare, self.changes)
        self.observe = compile(_features, arithmetic.dtype, *given)

    def run(self, rows: Int[np.ndarray, "chunk"], inputs: Inputs) -> Solved:
        visits, taken = self.visits_of(rows, self.spare)
        found = self.observe(inputs.region, inputs.segment, visits, self.changes)
        utility, features = jax.device_get(found)
        found = (taken, utility[: len(taken)], features.T[: len(rows)])
        return Solved(inputs.room, np.zeros(len(rows)), np.ones(len(rows), bool), found)

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        taken, self.utility[taken], self.features[rows] = found


class Scoring(_WithDiaries):
    """Each person's log-likelihood, and the gradient of their weighted sum."""

    def __init__(self, region: Region, diaries: Diaries) -> None:
        super().__init__(diaries)
        self.weight = region.persons.weight
        self.log_likelihood = np.full(len(self.weight), -np.inf)
        self.gradient = jax.tree.map(np.zeros_like, region.parameters)

    def compile(self, compile: Compile, arithmetic: Arithmetic, shapes: Inputs) -> None:
        super().compile(compile, arithmetic, shapes)
        self.spare, self.discounts = self.no_visits(shapes), isinstance(arithmetic, Log)
        solution, weight = self.solve.shapes[0], padded_like(shapes, np.zeros(0))
        given, leaving = (shapes.chunk, shapes.utilities), self._leaving(solution)
        self.differentiate = compile(logsum_gradient, arithmetic, *given, solution, weight, leaving)
        self.observe = compile(_observed, arithmetic, *given, leaving, self.spare, weight)
        counts = (self.observe.shapes[1], self.differentiate.shapes)
        self.chain = compile(
            _by_parameters, arithmetic.dtype, shapes.region, shapes.segment, *counts
        )

    def _leaving(self, solution: Any) -> tuple[Array, Array] | None:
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
        rest = self.differentiate(*given, solution, padded_like(inputs, -weight * days), by_leave)
        gradient, check = jax.device_get(self.chain(inputs.region, inputs.segment, counts, rest))
        if overflowed(check):
            return Solved(solution.values, logsum, np.zeros_like(trusted))
        own = np.asarray(observed, float)[: len(rows)] - days * logsum.astype(float)
        return Solved(solution.values, logsum, trusted, (own[trusted], *jax.tree.leaves(gradient)))

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        self.log_likelihood[rows] = found[0]
        for total, part in zip(jax.tree.leaves(self.gradient), found[1:], strict=True):
            total += part
