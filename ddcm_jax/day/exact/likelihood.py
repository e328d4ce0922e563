"""The log-likelihood of observed days, and its gradient by the parameters.

Over a day, Σ (u + γV′ − V) is its utility, less the logsum, plus (γ − 1) V for each state after the
first. At γ = 1 the gradient by a utility is therefore its observed count less its expected one.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.diary import Visits
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log, discount_loss
from ddcm_jax.day.exact.expectation import Counts, chunk_utilities
from ddcm_jax.day.exact.links import Chunk, locate
from ddcm_jax.day.exact.weights import ItemUtilities, SegmentUtilities
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.types import Parameters, Region
from ddcm_jax.day.utility import curve_at, duration_term, integral_to, stay_utility


def _activity(rules: Rules, utilities: Counts, visits: Visits) -> ItemUtilities:
    """The utilities of each visit's activity in its zone."""
    (shared, items), listed = utilities, visits.purpose == rules.agenda_purpose
    place = (visits.purpose, slice(None), visits.zone)
    free = ItemUtilities(shared.start[place], shared.rate[place], shared.duration[visits.purpose])
    own = take_rows(items, (visits.person, visits.items_started - 1))
    return jax.tree.map(lambda a, b: jnp.where(listed, a.T, b.T).T, own, free)


def _stays(rules: Rules, activity: ItemUtilities, visits: Visits) -> Float[Array, "visits steps"]:
    """The utility of each step of the grid at a visit's activity, had it lasted that long."""
    extra = jnp.arange(rules.clock.steps) - visits.ready[:, None]
    return stay_utility(rules.clock, activity.rate, activity.duration[:, None], extra)


def _end_weight(rules: Rules, visits: Visits, step: Int[Array, "*steps"]) -> Float[Array, "..."]:
    """The rules' weight for leaving each visit at `step`. Nobody leaves at the day's end."""
    weight = rules.end_weight(visits.purpose, step - visits.ready, visits.ready - visits.arrive)
    return jnp.where(step < rules.clock.steps, weight, 0)


def visit_utilities(
    rules: Rules, clock: Clock, utilities: Counts, visits: Visits
) -> Float[Array, "visits"]:
    """The utility of each visit: the trip there, the start and the stay."""
    activity = _activity(rules, utilities, visits)
    if clock.continuous:
        times = jnp.stack([visits.arrive, visits.end], axis=1) / 60
        start = jax.vmap(partial(curve_at, clock))(activity.start, times[:, 0])
        stayed = jnp.diff(jax.vmap(partial(integral_to, clock))(activity.rate, times))[:, 0]
        extra = (visits.end - visits.ready) / (60 * clock.step_minutes)
        stayed += activity.duration * duration_term(clock, extra)
    else:
        start, step = (
            activity.start[jnp.arange(len(visits.arrive)), visits.arrive],
            jnp.arange(clock.steps),
        )
        there = (step >= visits.arrive[:, None]) & (step < visits.end[:, None])
        stayed = jnp.where(there, _stays(rules, activity, visits), 0).sum(axis=1)
    entry = rules.trip(visits.depart, visits.mode, visits.origin, visits.zone).entry
    arrival = jnp.where(visits.trips > 0, utilities.shared.trip[entry] + start, 0)
    return arrival + stayed + _end_weight(rules, visits, visits.end)


def _visit_losses(
    arithmetic: Log, chunk: Chunk, utilities: Counts, visits: Visits, leaving: tuple[Array, Array]
) -> Float[Array, "visits"]:
    rules, step = chunk.tables.rules, jnp.arange(chunk.tables.clock.steps + 1)
    own = Visits._make(part[:, None] for part in visits)
    row, lane, covered = locate(chunk.plan, chunk.plan.slot[own.person, own.items_started], step)
    away = leaving[0][row, jnp.asarray(rules.mode_class)[own.mode], own.zone, lane]
    leave = jnp.where(own.purpose == HOME, leaving[1][row, lane], away)
    leave += arithmetic.lift(_end_weight(rules, own, step))
    items_left = chunk.persons.agenda.length[own.person] - own.items_started
    complete = rules.completes(own.purpose, items_left)
    leave = jnp.where(complete & (step == step[-1]), 0, jnp.where(covered, leave, arithmetic.zero))
    stay = jnp.pad(_stays(rules, _activity(rules, utilities, visits), visits), ((0, 0), (0, 1)))
    met = (step >= jnp.maximum(own.ready, 1)) & (step <= own.end)
    return jnp.where(met, discount_loss(arithmetic, chunk.discount, stay, leave), 0).sum(axis=1)


def _by_person(values: Float[Array, "visits"], visits: Visits, persons: int) -> Array:
    """Sum over each person's visits. Padding belongs to a person after the last, and drops out."""
    return jax.ops.segment_sum(values, visits.person, persons)


@partial(jax.jit, static_argnums=0)
def observed_utility(
    arithmetic: Arithmetic,
    chunk: Chunk,
    shared: SegmentUtilities,
    leaving: tuple[Array, Array] | None,
    visits: Visits,
    weight: Float[Array, "persons"],
) -> tuple[Float[Array, "persons"], Counts, tuple[Array, Array] | None]:
    """All but the logsums of each person's log-likelihood, and its weighted derivatives."""

    def observed(utilities: Counts, leaving: tuple[Array, Array] | None) -> Array:
        values = visit_utilities(chunk.tables.rules, chunk.tables.clock, utilities, visits)
        if isinstance(arithmetic, Log) and leaving is not None:
            values += _visit_losses(arithmetic, chunk, utilities, visits, leaving)
        return _by_person(values, visits, len(weight))

    values, back = jax.vjp(observed, Counts(shared, chunk.items), leaving)
    by_utilities, by_leave = back(weight)
    return values, by_utilities, by_leave


@partial(jax.jit, static_argnums=0)
def parameter_gradient(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], observed: Counts, rest: Counts
) -> tuple[Parameters, Array]:
    """The gradient, and a sum that is finite if the counts are."""

    def utilities(parameters: Parameters) -> Counts:
        return chunk_utilities(dtype, region.replace(parameters=parameters), segment)

    counts = jax.tree.map(jnp.add, observed, rest)
    check = sum(part.sum() for part in (*counts.shared[:4], counts.items.duration))
    return jax.vjp(utilities, region.parameters)[1](counts)[0], jnp.asarray(check)


@partial(jax.jit, static_argnums=0)
def observed_features(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], visits: Visits, changes: Parameters
) -> tuple[Float[Array, "visits"], Float[Array, "changes persons"]]:
    def observed(parameters: Parameters) -> Array:
        utilities = chunk_utilities(dtype, region.replace(parameters=parameters), segment)
        return visit_utilities(region.rules, region.clock, utilities, visits)

    values, slope = jax.linearize(observed, region.parameters)
    persons = len(region.persons.home)
    return values, jax.lax.map(lambda change: _by_person(slope(change), visits, persons), changes)
