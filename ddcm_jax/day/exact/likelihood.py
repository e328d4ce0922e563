"""The log-likelihood of observed days, and its gradient by the parameters.

Over a day, Σ (u + γV′ − V) is its utility, less the logsum, plus (γ − 1) V for each state after the
first. At γ = 1 the gradient by a utility is therefore its observed count less its expected one.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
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
from ddcm_jax.day.utility import curve_at, duration_term, integral_to, stay_utility, sums_before


def _activities(
    rules: Rules, utilities: Counts, visits: Visits
) -> tuple[ItemUtilities, Int[Array, "visits"]]:
    """A table of each purpose in each zone and of each agenda item, and each visit's row in it."""
    shared, items = utilities
    free = ItemUtilities(
        shared.start.swapaxes(1, 2),
        shared.rate.swapaxes(1, 2),
        shared.duration[:, None].repeat(rules.zones, 1),
    )
    table = jax.tree.map(
        lambda *parts: jnp.concatenate([lax.collapse(p, 0, 2) for p in parts]), free, items
    )
    item = free.duration.size + visits.person * items.duration.shape[1] + visits.items_started - 1
    return table, jnp.where(
        visits.purpose == rules.agenda_purpose, item, visits.purpose * rules.zones + visits.zone
    )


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
    table, row = _activities(rules, utilities, visits)
    times = jnp.stack([visits.arrive, visits.end])
    if clock.continuous:
        start = curve_at(clock, table.start, times[0] / 60, row)
        earned = integral_to(clock, table.rate, times / 60, row)
    else:
        start = table.start[row, times[0]]
        earned = clock.step_hours * sums_before(table.rate)[row, times]
    extra = (visits.end - visits.ready) * (clock.steps / rules.clock.steps)
    stayed = earned[1] - earned[0] + table.duration[row] * duration_term(clock, extra)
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
    stay = jnp.pad(
        _stays(rules, take_rows(*_activities(rules, utilities, visits)), visits), ((0, 0), (0, 1))
    )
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
    dtype: str, region: Region, segment: Int[ArrayLike, ""], *parts: Counts
) -> tuple[Parameters, Array]:
    """The gradient that some counts add up to, and a sum that is finite if the counts are."""

    def utilities(parameters: Parameters) -> Counts:
        return chunk_utilities(dtype, region.replace(parameters=parameters), segment)

    counts = jax.tree.map(lambda *own: sum(own), *parts)
    check = sum(part.sum() for part in (*counts.shared[:4], counts.items.duration))
    return jax.vjp(utilities, region.parameters)[1](counts)[0], jnp.asarray(check)


@partial(jax.jit, static_argnums=0)
def observed_features(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], visits: Visits, changes: Parameters
) -> tuple[Float[Array, "visits"], Float[Array, "changes visits"]]:
    """Each visit's utility, and its slope along each of some `changes` of the parameters."""

    def observed(parameters: Parameters) -> Array:
        utilities = chunk_utilities(dtype, region.replace(parameters=parameters), segment)
        return visit_utilities(region.rules, region.clock, utilities, visits)

    values, slope = jax.linearize(observed, region.parameters)
    return values, lax.map(slope, changes)
