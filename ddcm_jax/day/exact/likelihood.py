"""The log-likelihood of observed days, and its gradient by the parameters.

Over a run of decisions from s to s′, Σ (u + γV′ − V) is its utility, plus V(s′), less V(s), plus
(γ − 1) V for each state after the first. Nests add (1 − μ) log P(mode | nest) for each trip. For
whole days in a plain logit, the gradient by a utility is its observed count less its expected one.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.chunk_utility import (
    ChunkUtilities,
    ItemUtilities,
    SegmentUtilities,
    chunk_utilities,
)
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.diary import Visits
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log, discount_loss
from ddcm_jax.day.exact.expectation import FORWARD_SCALE
from ddcm_jax.day.exact.links import Chunk, Solution, locate
from ddcm_jax.day.exact.nests import nest_bonus
from ddcm_jax.day.exact.policy import Policy, Traveller, departures, stays
from ddcm_jax.day.exact.solver import lowest_trusted
from ddcm_jax.day.exact.sweep import StepValues
from ddcm_jax.day.exact.weights import Weights, transfer_utility
from ddcm_jax.day.persons import Agenda
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.types import Parameters, Region
from ddcm_jax.day.utility import (
    curve_at,
    duration_term,
    integral_to,
    length_utility,
    neighbours,
    stay_utility,
    sums_before,
)


def _activities(
    rules: Rules, utilities: ChunkUtilities, visits: Visits
) -> tuple[ItemUtilities, Int[Array, "visits"]]:
    """A table of each purpose in each zone and of each agenda item, and each visit's row in it."""
    shared, items = utilities.shared, utilities.own.items
    everywhere = jax.tree.map(
        lambda part: part[:, None].repeat(rules.zones, 1), (shared.duration, shared.length)
    )
    free = ItemUtilities(shared.start.swapaxes(1, 2), shared.rate.swapaxes(1, 2), *everywhere)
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


def _before(visits: Visits) -> Visits:
    return Visits._make(jnp.roll(part, 1) for part in visits)


def visit_utilities(
    rules: Rules,
    clock: Clock,
    behaviour: Behaviour,
    agenda: Agenda,
    utilities: ChunkUtilities,
    visits: Visits,
) -> Float[Array, "visits"]:
    """The utility of each visit: the trip there, the start and the stay."""
    (shared, (_, added, skips)), (table, row) = utilities, _activities(rules, utilities, visits)
    times, item = jnp.stack([visits.arrive, visits.end]), (visits.person, visits.items_started - 1)
    minutes = (times[1] - times[0]) * rules.clock.step_minutes
    listed = visits.purpose == rules.agenda_purpose
    activity = jnp.where(listed, agenda.activity[item], visits.purpose)

    def on_arrival(curves: Float[Array, "*rows steps"], *row: Array) -> Array:
        return (
            curve_at(clock, curves, times[0] / 60, *row)
            if clock.continuous
            else curves[*row, times[0]]
        )

    def over_stay(rates: Float[Array, "*rows steps"], *row: Array) -> Array:
        if clock.continuous:
            return jnp.diff(integral_to(clock, rates, times / 60, *row), axis=0)[0]
        return clock.step_hours * jnp.diff(sums_before(rates)[*row, times], axis=0)[0]

    period, _, *pair = rules.trip(visits.depart, visits.mode, visits.origin, visits.zone).entry
    way = jnp.asarray(behaviour.way_of)[visits.mode, activity]
    arrival = shared.trip[period, way, *pair] + on_arrival(table.start, row)
    extra = (visits.end - visits.ready) * (clock.steps / rules.clock.steps)
    stayed = over_stay(table.rate, row) + table.duration[row] * duration_term(clock, extra)
    stayed += _end_weight(rules, visits, visits.end)

    own_class, before = jnp.asarray(behaviour.mode_class)[visits.mode], _before(visits)
    if added.trip is not None:
        arrival += added.trip[visits.person, own_class]
    if added.start is not None:
        arrival += jnp.where(listed, 0, added.start[visits.person, visits.purpose])
    if added.rate is not None:
        stayed += jnp.where(listed, 0, added.rate[visits.person, visits.purpose] * minutes / 60)
    if shared.repeat is not None:
        transfer = transfer_utility(behaviour.refined(rules), shared.repeat)
        arrival += jnp.where(before.purpose == HOME, 0, transfer[jnp.roll(own_class, 1), own_class])
    if shared.sites is not None:
        is_chosen, site = listed & agenda.any_zone[item], (activity, visits.zone)
        arrival += jnp.where(is_chosen, on_arrival(shared.sites.start.swapaxes(1, 2), *site), 0)
        if shared.sites.rate is not None:
            stayed += jnp.where(is_chosen, over_stay(shared.sites.rate.swapaxes(1, 2), *site), 0)
    if table.length is not None:
        has_curve = ~visits.is_morning & (visits.end < rules.clock.steps)
        stayed += jnp.where(
            has_curve, length_utility(behaviour.knots, table.length[row], minutes), 0
        )
    if skips is not None:
        stayed += jnp.where(visits.is_morning, skips[visits.person], 0)
    return jnp.where(visits.trips > 0, arrival, 0) + jnp.where(visits.edge > 0, 0, stayed)


def _visit_losses(
    arithmetic: Log, chunk: Chunk, utilities: ChunkUtilities, visits: Visits, values: StepValues
) -> Float[Array, "visits"]:
    rules, step = chunk.tables.rules, jnp.arange(chunk.tables.clock.steps + 1)
    own = Visits._make(part[:, None] for part in visits)
    row, lane, covered = locate(chunk.plan, chunk.plan.slot[own.person, own.items_started], step)
    away = values.leave[row, jnp.asarray(rules.mode_class)[own.mode], own.zone, lane]
    leave = jnp.where(own.purpose == HOME, values.leave_home[row, lane], away)
    leave += arithmetic.lift(_end_weight(rules, own, step))
    items_left = chunk.persons.agenda.items_left(own.person, own.items_started)
    complete = rules.completes(own.purpose, items_left)
    leave = jnp.where(complete & (step == step[-1]), 0, jnp.where(covered, leave, arithmetic.zero))
    stay = jnp.pad(
        _stays(rules, take_rows(*_activities(rules, utilities, visits)), visits), ((0, 0), (0, 1))
    )
    met = (step >= jnp.maximum(own.ready, 1)) & (step <= own.end)
    return jnp.where(met, discount_loss(arithmetic, chunk.discount, stay, leave), 0).sum(axis=1)


def _nodes(clock: Clock, time: Int[Array, ""]) -> tuple[Int[Array, "nodes"], Float[Array, "nodes"]]:
    """The solver's steps around a time of the rules, and the logs of their shares in it."""
    if not clock.continuous:
        return time[None], jnp.zeros(1)
    step, share = neighbours(clock, time / 60)
    return step, jnp.log(share).clip(min=Log.zero)


def _traveller(visit: Visits, step: Array, item: Array) -> Traveller:
    zero, at_home = 0 * step, visit.purpose == HOME
    return Traveller(
        visit.person, step, zero, visit.zone, visit.mode, zero, at_home, item, zero + 1, zero
    )


def _nest_part(policy: Policy, before: Visits, visit: Visits) -> Float[Array, ""]:
    assert policy.utilities.scale is not None
    chunk, (steps, shares) = policy.chunk, _nodes(policy.chunk.tables.clock, visit.depart)

    def by_mode(step: Array) -> Float[Array, "modes"]:
        options = departures(policy, _traveller(before, step, before.items_started))
        return options._replace(value=options.value[..., visit.zone, None]).by_mode(chunk)[:, 0]

    logs = jax.nn.logsumexp(jax.vmap(by_mode)(steps) + shares[:, None], axis=0)
    bonus = nest_bonus(chunk.tables.behaviour.nests, policy.utilities.scale, logs)[visit.mode]
    return jnp.where((visit.trips > 0) & (logs[visit.mode] > Log.zero / 2), bonus, 0)


def _arrival_value(policy: Policy, visit: Visits) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """V just after a visit has started, and the same as the solution scales it."""
    chunk, (steps, shares) = policy.chunk, _nodes(policy.chunk.tables.clock, visit.arrive)
    item = visit.items_started - (visit.purpose == chunk.tables.rules.agenda_purpose)

    def by_end(step: Array) -> Float[Array, "steps+1"]:
        return stays(policy, _traveller(visit, step, item)).value[visit.purpose].clip(min=Log.zero)

    value = jax.nn.logsumexp(jax.vmap(by_end)(steps) + shares[:, None])
    offset = policy.solution.offset.ravel()[chunk.plan.slot[visit.person, visit.items_started]]
    return value, value - offset - policy.weights.scaling.remaining_charge[steps[0]]


class Observed(NamedTuple):
    """All but the logsums of each person's log-likelihood."""

    values: Float[Array, "persons"]
    trusted: Bool[Array, "persons"]
    possible: Bool[Array, "arrivals"]  # whether their values are finite


def reads_values(arithmetic: Arithmetic, chunk: Chunk, arrivals: Visits | None) -> bool:
    tables = chunk.tables
    return arrivals is not None or bool(tables.behaviour.nests) or _discounts(arithmetic, chunk)


def _discounts(arithmetic: Arithmetic, chunk: Chunk) -> bool:
    tables = chunk.tables
    return isinstance(arithmetic, Log) and not (
        tables.clock.continuous or tables.behaviour.features
    )


@partial(jax.jit, static_argnums=(0, 1))
def observed_utility(
    arithmetic: Arithmetic,
    differentiate: bool,
    chunk: Chunk,
    shared: SegmentUtilities,
    weights: Weights,
    solution: Solution,
    visits: Visits,
    arrivals: Visits | None,
    weight: Float[Array, "persons"],
) -> tuple[Observed, ChunkUtilities | None, StepValues | None]:
    """Its weighted derivatives too, as `logsum_gradient` takes them.

    `arrivals` are the visits of the runs that are no whole days.
    """
    tables, count = chunk.tables, len(weight)
    smooth = replace(arithmetic, smooth=True) if isinstance(arithmetic, Linear) else arithmetic

    def observed(utilities: ChunkUtilities, values: StepValues | None) -> tuple[Array, Observed]:
        model = (tables.rules, tables.clock, tables.behaviour, chunk.persons.agenda)
        by_visit = visit_utilities(*model, utilities, visits)
        # Padding belongs to a person after the last, and drops out.
        found = Observed(jnp.zeros_like(weight), jnp.ones(count, bool), jnp.zeros(0, bool))
        if values is not None:
            own = weights
            if weights.transfer is not None:
                own = own._replace(transfer=transfer_utility(tables.rules, utilities.shared.repeat))
            solved = solution._replace(values=values)
            policy = Policy.of(
                smooth, chunk.replace(own=utilities.own), utilities.shared, own, solved
            )
            if isinstance(arithmetic, Log) and _discounts(arithmetic, chunk):
                by_visit += _visit_losses(arithmetic, chunk, utilities, visits, values)
            if tables.behaviour.nests:
                by_visit += jax.vmap(partial(_nest_part, policy))(_before(visits), visits)
            if arrivals is not None:
                value, scaled = jax.vmap(partial(_arrival_value, policy))(arrivals)
                possible = ~(value < Log.zero / 2)
                is_low = (
                    (arrivals.edge != 0)
                    & possible
                    & ~(scaled >= lowest_trusted(arithmetic, tables))
                )
                value = jnp.where(possible & (arrivals.edge != 0), arrivals.edge * value, 0)
                trusted = jax.ops.segment_sum(is_low * 1, arrivals.person, count) == 0
                found = Observed(
                    jax.ops.segment_sum(value, arrivals.person, count), trusted, possible
                )
        total = (found.values + jax.ops.segment_sum(by_visit, visits.person, count)).astype(
            weight.dtype
        )
        return total, found._replace(values=total)

    read = None
    if reads_values(arithmetic, chunk, arrivals):
        read = solution.values._replace(unmixed=None)
        read = read if tables.behaviour.nests else read.leaving_only()
    if not differentiate:
        return observed(ChunkUtilities(shared, chunk.own), read)[1], None, None
    _, back, found = jax.vjp(observed, ChunkUtilities(shared, chunk.own), read, has_aux=True)
    by_utilities, by_values = back(FORWARD_SCALE * weight)
    return found, jax.tree.map(lambda part: part / FORWARD_SCALE, by_utilities), by_values


@partial(jax.jit, static_argnums=0)
def parameter_gradient(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], *parts: ChunkUtilities
) -> tuple[Parameters, Array]:
    """The gradient that some counts add up to, and a sum that is finite if the counts are."""

    def utilities(parameters: Parameters) -> ChunkUtilities:
        return chunk_utilities(dtype, region.replace(parameters=parameters), segment)

    counts = jax.tree.map(lambda *own: sum(own), *parts)
    checked = (counts.shared[:4], counts.shared.repeat, counts.own.items.duration, counts.own.added)
    check = sum(part.sum() for part in jax.tree.leaves(checked))
    return jax.vjp(utilities, region.parameters)[1](counts)[0], jnp.asarray(check)


@partial(jax.jit, static_argnums=0)
def observed_features(
    dtype: str, region: Region, segment: Int[ArrayLike, ""], visits: Visits, changes: Parameters
) -> tuple[Float[Array, "visits"], Float[Array, "changes visits"]]:
    """Each visit's utility, and its slope along each of some `changes` of the parameters."""
    model = (region.rules, region.clock, Behaviour.of(region), region.persons.agenda)

    def observed(parameters: Parameters) -> Array:
        utilities = chunk_utilities(dtype, region.replace(parameters=parameters), segment)
        return visit_utilities(*model, utilities, visits)

    values, slope = jax.linearize(observed, region.parameters)
    return values, lax.map(slope, changes)
