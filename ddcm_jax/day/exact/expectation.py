"""Exact expectations and gradients, without sampling.

The derivative of a logsum by a utility is the expected count of that event, and `counting` makes
that so at any γ. Hence one tangent sweep gives everybody's trips, and one adjoint sweep gives the
totals of everything.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.chunk_utility import ChunkUtilities, OwnUtilities, SegmentUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log, counting, quotient
from ddcm_jax.day.exact.candidates import CandidateLinks
from ddcm_jax.day.exact.gaps import Target
from ddcm_jax.day.exact.leave import TripWeights
from ddcm_jax.day.exact.linear_adjoint import linear_adjoint
from ddcm_jax.day.exact.links import Chunk, Solution, link_batch
from ddcm_jax.day.exact.log_adjoint import log_adjoint
from ddcm_jax.day.exact.meeting import add_meeting_seeds, morning_weights, sweep_seeds
from ddcm_jax.day.exact.solver import (
    Morning,
    Onward,
    batch_weights,
    logsums,
    solve_chunk,
    start_of_day,
)
from ddcm_jax.day.exact.sweep import Seeds, StepValues
from ddcm_jax.day.exact.weights import Weights, segment_weights

# Forward weights are as small as values are large, so they are scaled up as far as is safe.
FORWARD_SCALE = 2.0**24


class _Adjoints(NamedTuple):
    """The derivatives of the logsums, summed over the batches so far."""

    weights: Weights
    trip: TripWeights
    own: OwnUtilities
    by_values: StepValues
    targets: Target | None
    buffer: Float[Array, "steps channels zones lanes"]  # working space, for `Linear` only
    values: StepValues  # the solution's, in which forward batches are overwritten


def _added[Tree](sums: Tree, index: object, parts: Tree | None) -> Tree:
    return jax.tree.map(lambda own, part: own.at[index].add(part), sums, parts)


def solve_with_trips(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, buffer: StepValues
) -> tuple[Solution, Float[Array, "persons"], Bool[Array, "persons"], Float[Array, "persons"]]:
    """The solution, the logsums, whether they are trusted, and each person's expected trips."""

    def with_bonus_per_trip(bonus: Array) -> tuple[Array, tuple[Solution, Array]]:
        depart = arithmetic.times(weights.depart, arithmetic.lift(bonus))
        solution = solve_chunk(counting(arithmetic), chunk, weights._replace(depart=depart), buffer)
        logsum, trusted = logsums(arithmetic, chunk, weights, solution)
        return logsum, (solution, trusted)

    zero = jnp.zeros((), arithmetic.dtype)
    logsum, trips, (solution, trusted) = jax.jvp(
        with_bonus_per_trip, (zero,), (zero + 1,), has_aux=True
    )
    return solution, logsum, trusted, trips


def logsum_gradient(
    arithmetic: Arithmetic,
    chunk: Chunk,
    utilities: SegmentUtilities,
    solution: Solution,
    person_weight: Float[Array, "persons"],
    by_values: StepValues | None = None,
) -> tuple[ChunkUtilities, Solution]:
    """Push the persons' weights through their days: first layers first, forward in time.

    It gives the derivatives of the weighted sum of logsums. Those by a rate are hours spent.
    `by_values` adds derivatives by the solution's values, which come times `FORWARD_SCALE`.
    The solution is used up, and comes back only so that its memory can serve again.
    """
    plan, values, tables = chunk.plan, solution.values, chunk.tables
    weights, to_utilities = jax.vjp(partial(segment_weights, arithmetic, tables), utilities)
    # Each batch adds to only a few trips' adjoints, so the others stay out of its derivative.
    small = weights.without("trip")
    scale, buffer = jnp.ones((), arithmetic.dtype), jnp.zeros(0)
    if isinstance(arithmetic, Linear):
        buffer = lax.empty((tables.clock.steps, *values.arrive_away.shape[1:]), arithmetic.dtype)
        largest = jnp.where(person_weight.any(), jnp.abs(person_weight).max(), 1)
        scale = FORWARD_SCALE / (largest if by_values is None else largest.clip(min=1))
    by_start = jnp.zeros(solution.start.size, arithmetic.dtype)
    by_start = by_start.at[plan.slot[:, 0]].add(scale * person_weight).reshape(plan.person.shape)

    meeting = (
        arithmetic if isinstance(arithmetic, Linear) and solution.meetings is not None else None
    )

    def through_batch(done: Array, sums: _Adjoints) -> _Adjoints:
        index = plan.batches - 1 - done
        links = link_batch(chunk, index).with_offset(chunk, solution.offset[index])
        batch, values, leave = links.batch, sums.values, sums.by_values.leave
        row_zero = plan.row_of_step_zero[index]
        is_forward = index < plan.forward_batches
        if meeting:  # before anything reads the values, or they would all be copied
            batch = batch._replace(final=batch.final & ~is_forward)
            forward = batch._replace(last_step=jnp.where(is_forward, batch.last_step, -1))
            values = sweep_seeds(meeting, chunk, forward, row_zero, weights, values, leave)
        solved = solution._replace(values=values)
        onward = Onward.of(chunk, links, weights, solved)
        gather = partial(batch_weights, arithmetic, chunk, links)
        (by_step, _), to_onward = jax.vjp(lambda *own: gather(*own)[0], small, onward)

        def starts(weights: Weights, morning: Morning) -> Float[Array, ""]:
            # A forward batch now holds derivatives, which may be negative and have no log.
            plain = morning._replace(leave_home=jnp.where(is_forward, 0, morning.leave_home))
            own = start_of_day(arithmetic, chunk, links, weights, plain)
            total = (own * jnp.where(batch.is_met, 0, by_start[index])).sum()
            if meeting:
                covered = jnp.arange(tables.clock.steps)[:, None] <= forward.last_step
                leaving = jnp.where(covered, morning.leave_home, 0)
                total += (morning_weights(meeting, tables.clock, weights, batch) * leaving).sum()
            return total

        morning = Morning.of(chunk, links, weights, solved, index)
        at_start, morning = jax.grad(starts, (0, 1))(small, morning)
        trip, targets = sums.trip, sums.targets
        if chunk.tight_mornings:
            trip = _added(trip, links.gap_before.direct, morning.direct)
            targets = _added(targets, index, morning.target)
        leave_home = sums.by_values.leave_home.at[links.own_rows].add(morning.leave_home)

        by_values = sums.by_values._replace(leave_home=leave_home)
        seeds, buffer = Seeds(morning.home, by_values, ~is_forward), sums.buffer
        given = (tables, batch, weights.trip, by_step, trip, seeds)
        if isinstance(arithmetic, Log):
            trip, adjoint = log_adjoint(arithmetic, *given, chunk.discount, row_zero)
        else:
            trip, adjoint, buffer = linear_adjoint(arithmetic, *given, values, row_zero, buffer)
        if meeting:
            assert solution.meetings is not None
            met = jnp.where(batch.is_met, jnp.moveaxis(solution.meetings[index], 0, -1), 0)
            met *= by_start[index]
            by_arrival = adjoint.item_arrival + quotient(met, by_step.item_arrival)
            adjoint = adjoint._replace(item_arrival=by_arrival)
        shared, onward = to_onward((adjoint, take_rows(targets, index)))
        leave = leave.at[links.leave_item].add(onward.leave_item)
        items = _added(sums.own.items, links.item, onward.items)
        added = _added(
            sums.own.added, links.item[0], jax.tree.map(jnp.add, onward.added, morning.added)
        )
        if onward.candidates is not None:
            candidates = CandidateLinks.of(chunk, links)
            leave = leave.at[candidates.leave].add(onward.candidates.leave)
            items = _added(items, candidates.item, onward.candidates.items)
        if meeting:
            leave = add_meeting_seeds(chunk, links.item[0], values, met, leave)
        if chunk.gaps is not None:
            trip = _added(trip, links.gap_after.direct, onward.direct)
            targets = _added(targets, links.gap_after.slot, onward.target)
        return _Adjoints(
            jax.tree.map(lambda *parts: sum(parts), sums.weights, at_start, shared),
            trip,
            sums.own._replace(items=items, added=added),
            by_values._replace(leave=leave),
            targets,
            buffer,
            values,
        )

    zeros = partial(jax.tree.map, jnp.zeros_like)
    if by_values is None:
        by_values = zeros(values.leaving_only())
    else:
        by_values = jax.tree.map(lambda part: part * (scale / FORWARD_SCALE), by_values)
    start = _Adjoints(
        zeros(small),
        zeros(weights.trip),
        zeros(chunk.own)._replace(skips=None if chunk.own.skips is None else scale * person_weight),
        by_values,
        zeros(solution.targets),
        buffer,
        values,
    )
    sums = lax.fori_loop(0, plan.batches, through_batch, start)
    counts = ChunkUtilities(to_utilities(sums.weights._replace(trip=sums.trip))[0], sums.own)
    return jax.tree.map(lambda part: part / scale, counts), solution._replace(values=sums.values)
