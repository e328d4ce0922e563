"""Solve a chunk of persons from one segment: every batch of its plan, last layers first."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ddcm_jax.core.arrays import gather, row_of, take_rows, with_rows
from ddcm_jax.day.chunk_utility import ItemUtilities, PersonUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log
from ddcm_jax.day.exact.candidates import CandidateLinks, Candidates, with_candidates
from ddcm_jax.day.exact.gaps import (
    Gap,
    Target,
    interpolated,
    item_before,
    leave_through,
    stay_to_nodes,
)
from ddcm_jax.day.exact.items import ItemArrival, arrive_for_item
from ddcm_jax.day.exact.leave import TripWeights
from ddcm_jax.day.exact.links import BatchLinks, Chunk, Solution, gaps_of, link_batch, true_logs
from ddcm_jax.day.exact.meeting import meet, morning_utility, sweep_forward
from ddcm_jax.day.exact.sweep import Future, StepValues, StepWeights, sweep
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.exact.weights import MAX_HOME_DISCOUNT, Weights
from ddcm_jax.day.slack import NODES

# A float32 logsum is trusted when its estimated rounding error is within these.
ABSOLUTE_TOLERANCE = 2e-4
RELATIVE_TOLERANCE = 1e-5


def empty_values(arithmetic: Arithmetic, tables: Tables, rows: int, lanes: int) -> StepValues:
    """Allocate a solution's steps. One chunk after another can be solved into it."""
    behaviour, zones = tables.behaviour, tables.rules.zones

    def empty(*middle: int) -> Array:
        return lax.empty((rows, *middle, lanes), arithmetic.dtype)

    values = StepValues(
        empty(behaviour.classes, zones), empty(behaviour.channels, zones), empty(), empty()
    )
    if behaviour.mixes and isinstance(arithmetic, Linear):
        return values._replace(unmixed=(empty(behaviour.classes, zones), empty(behaviour.classes)))
    return values


def no_targets(dtype: str, tables: Tables, *lanes: int) -> Target:
    shapes = ((*lanes, count, tables.rules.classes) for count in (tables.clock.steps, NODES))
    return Target(*(jnp.zeros(shape, dtype) for shape in shapes))


class Onward(NamedTuple):
    """What a batch reads about its lanes' agenda items, and about what follows them."""

    items: ItemUtilities
    leave_item: Float[Array, "steps classes lanes"]
    direct: TripWeights | None  # these two only for tight gaps
    target: Target | None
    added: PersonUtilities
    candidates: Candidates | None

    @classmethod
    def of(cls, chunk: Chunk, links: BatchLinks, weights: Weights, solution: Solution) -> Onward:
        gap, candidates = links.gap_after, None
        if chunk.tables.behaviour.is_flexible:
            candidates = Candidates.of(chunk, CandidateLinks.of(chunk, links), solution)
        return cls(
            take_rows(chunk.items, links.item),
            gather(solution.values.leave, *links.leave_item),
            chunk.gaps and take_rows(weights.trip, gap.direct),
            take_rows(solution.targets, gap.slot),
            take_rows(chunk.own.added, links.item[0]),
            candidates,
        )


def batch_weights(
    arithmetic: Arithmetic, chunk: Chunk, links: BatchLinks, weights: Weights, onward: Onward
) -> tuple[tuple[StepWeights, Target | None], ItemArrival]:
    """Gather a batch's weights, and its items as the targets of tight gaps."""
    item, home, final = chunk.persons.agenda.item(*links.item), links.batch.home, links.batch.final
    onward = onward._replace(
        # A final layer reads padding in place of an item, where a user's function may leave NaN.
        items=jax.tree.map(lambda part: jnp.where(final, 0, part.T).T, onward.items),
        leave_item=jnp.where(links.covered, onward.leave_item, arithmetic.zero),
    )
    given = (chunk.tables, chunk.discount, weights.scaling, item, *onward[:2])
    arrival, target = arrive_for_item(arithmetic, *given), None
    if chunk.gaps is not None:
        person, layer = links.item
        tight = chunk.gaps.tight[person, layer + np.arange(2)[:, None]] & ~final
        refine = jax.checkpoint(partial(_refine, arithmetic, chunk, links, tight[1]))
        no_target = no_targets(arithmetic.dtype, chunk.tables, len(home))
        few = weights.without("free", "home_entry", "home_stay", "sites")
        arrival, target = lax.cond(
            tight.any(),
            refine,
            lambda *_: (arrival, no_target),
            few,
            onward._replace(candidates=None),
            arrival,
        )
    behaviour = chunk.tables.behaviour
    if onward.candidates is not None:
        arrival = with_candidates(arithmetic, chunk, links, weights, onward.candidates, arrival)
    elif behaviour.channels > behaviour.classes:
        is_served = jnp.asarray(behaviour.serves)[:, chunk.persons.agenda.activity[links.item]]
        by_channel = arrival.value[:, np.array(behaviour.channel_class)]
        arrival = arrival._replace(value=jnp.where(is_served, by_channel, arithmetic.zero))
    by_lane = (links.batch, arrival.value, onward.added)
    return (StepWeights.of(arithmetic, chunk.tables, weights, *by_lane), target), arrival


def _refine(
    arithmetic: Arithmetic,
    chunk: Chunk,
    links: BatchLinks,
    tight: Bool[Array, "lanes"],
    weights: Weights,
    onward: Onward,
    plain: ItemArrival,
) -> tuple[ItemArrival, Target]:
    """Work the values of the items out again where the gap after them is `tight`."""
    assert chunk.gaps is not None
    assert onward.direct is not None
    assert onward.target is not None
    tables, scaling, starts = chunk.tables, weights.scaling, chunk.gaps.arrive[links.item]
    stored = (onward.direct, onward.leave_item, onward.target, onward.added)
    gaps = gaps_of(arithmetic, chunk, weights, links.gap_after, *stored)
    minimum = chunk.persons.agenda.min_steps[links.item]
    fine = jax.vmap(partial(item_before, tables))(gaps, onward.items, minimum, starts)
    charged = fine.by_step + scaling.shift - scaling.remaining_charge[:-1, None]
    offset = plain.offset
    if isinstance(arithmetic, Linear):
        needed = jax.nn.logsumexp(charged, axis=(1, 2)) + math.log(
            tables.longest_lag * MAX_HOME_DISCOUNT
        )
        offset = jnp.where(tight, jnp.maximum(offset, lax.stop_gradient(needed)), offset)
    is_fine, taken_out = tight[:, None, None], offset[:, None, None]
    value = arithmetic.from_log(jnp.where(is_fine, charged - taken_out + arithmetic.log_end, 0))
    value = jnp.where(tight, jnp.moveaxis(value, 0, -1), plain.value)
    smooth = true_logs(arithmetic, scaling, plain.ignoring_window)
    by_node = jax.vmap(partial(interpolated, tables.clock))(smooth, starts)
    by_node = jnp.where(is_fine, fine.by_node + scaling.shift - taken_out, by_node)
    target = Target(true_logs(arithmetic, scaling, value), by_node)
    return plain._replace(value=value, offset=offset), target


class Morning(NamedTuple):
    """What the value of the day's start depends on, in a batch that has been swept."""

    home: Float[Array, "lanes"]
    leave_home: Float[Array, "steps lanes"]
    added: PersonUtilities
    direct: TripWeights | None  # these two only for tight gaps
    target: Target | None

    @classmethod
    def of(
        cls, chunk: Chunk, links: BatchLinks, weights: Weights, solution: Solution, index: Array
    ) -> Morning:
        tight = (
            take_rows(weights.trip, links.gap_before.direct),
            take_rows(solution.targets, index),
        )
        leave_home = solution.values.leave_home[links.own_rows]
        added = take_rows(chunk.own.added, links.item[0])
        return cls(
            solution.home[index],
            leave_home,
            added,
            *(tight if chunk.tight_mornings else (None, None)),
        )


def start_of_day(
    arithmetic: Arithmetic, chunk: Chunk, links: BatchLinks, weights: Weights, morning: Morning
) -> Float[Array, "lanes"]:
    """The scaled log of the value of the day's start, for the lanes that hold a first layer."""
    tables, batch, clock = chunk.tables, links.batch, chunk.tables.clock
    if not clock.continuous and weights.home_end is None:
        return arithmetic.finite_log(morning.home) - arithmetic.log_end
    # The first stay has no minimum or length curve, and begins before any node. It is summed apart.
    home, step = weights.at_home(batch.home, morning.added), jnp.arange(clock.steps)[:, None]
    covered = (step >= batch.first_step) & (step <= batch.last_step)
    leave = jnp.where(covered, morning.leave_home, arithmetic.zero)[:, None]
    stay = morning_utility(clock, home)
    complete = batch.log_ending[:, None]
    logs = stay + jnp.hstack([true_logs(arithmetic, weights.scaling, leave)[..., 0], complete])
    value = jax.nn.logsumexp(logs, axis=1)
    if chunk.gaps is not None and morning.direct is not None and morning.target is not None:
        leave = leave.repeat(tables.rules.classes, axis=1)
        stored = (morning.direct, leave, morning.target, morning.added)
        gaps = gaps_of(arithmetic, chunk, weights, links.gap_before, *stored)

        def through(gap: Gap, own: ItemUtilities) -> Float[Array, ""]:
            stay = stay_to_nodes(tables, own, jnp.zeros((1, 1)), jnp.zeros(()), gap.depart)
            return leave_through(tables, gap, stay)[0, 0]

        # A final layer is shared, and is the first only of those who have no agenda and no gap.
        tight = chunk.gaps.tight[links.item] & ~batch.final
        value = jnp.where(tight, jax.vmap(through)(gaps, home), value)
    return value - weights.scaling.charge.sum()


def solve_chunk(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, buffer: StepValues
) -> Solution:
    meets = chunk.plan.forward_slot is not None

    def solve_batch(index: Array, solution: Solution) -> Solution:
        links = link_batch(chunk, index)
        onward = Onward.of(chunk, links, weights, solution)
        (by_step, target), arrival = batch_weights(arithmetic, chunk, links, weights, onward)
        row_zero = chunk.plan.row_of_step_zero[index]

        def keep(kept: StepValues, step: Array, _: Future, values: StepValues) -> StepValues:
            return with_rows(kept, row_zero + step, values)

        def accumulated(by_slot: Array, added: Array) -> Array:
            return jnp.where(links.batch.final, 0, by_slot.ravel()[links.next_slot] + added)

        offset = accumulated(solution.offset, arrival.offset)
        magnitude = accumulated(solution.magnitude, arrival.magnitude)
        links = links.with_offset(chunk, offset)
        model = (chunk.tables, chunk.discount, links.batch, weights.trip, partial(row_of, by_step))
        earliest, values = sweep(arithmetic, *model, keep, solution.values)
        solution = solution._replace(
            values=values,
            home=solution.home.at[index].set(earliest.home[0]),
            offset=solution.offset.at[index].set(offset),
            magnitude=solution.magnitude.at[index].set(magnitude),
            targets=with_rows(solution.targets, index, target),
        )
        morning = Morning.of(chunk, links, weights, solution, index)
        start = start_of_day(arithmetic, chunk, links, weights, morning)
        if isinstance(arithmetic, Linear) and meets:
            met, meeting = meet(arithmetic, chunk, links.item[0], values, arrival.value)
            start = jnp.where(links.batch.is_met, met, start)
            solution = solution._replace(meetings=with_rows(solution.meetings, index, meeting))
        return solution._replace(start=solution.start.at[index].set(start))

    tables, zeros = chunk.tables, jnp.zeros(chunk.plan.person.shape, arithmetic.dtype)
    targets, meetings = chunk.gaps and no_targets(arithmetic.dtype, tables, *zeros.shape), None
    if isinstance(arithmetic, Linear) and meets:
        buffer = sweep_forward(arithmetic, chunk, weights, buffer)
        meetings = no_targets(arithmetic.dtype, tables, *zeros.shape).by_step
    start = Solution(buffer, zeros, zeros, zeros, zeros, meetings, targets)
    return lax.fori_loop(chunk.plan.forward_batches, chunk.plan.batches, solve_batch, start)


def lowest_trusted(arithmetic: Arithmetic, tables: Tables) -> float:
    """The matrix of an item whose zone is chosen takes half of the range above 1."""
    return arithmetic.lowest_trusted + tables.behaviour.chooses_zones * arithmetic.log_end / 2


def logsums(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, solution: Solution
) -> tuple[Float[Array, "persons"], Bool[Array, "persons"]]:
    """Each person's V(start), and whether this arithmetic can vouch for it."""
    slot = chunk.plan.slot[:, 0]
    scaled = Log(arithmetic.dtype).lower(solution.start.ravel()[slot])
    logsum = scaled + (weights.scaling.charge.sum() + solution.offset.ravel()[slot])
    if chunk.own.skips is not None:
        logsum += chunk.own.skips
    magnitude = weights.scaling.magnitude + solution.magnitude.ravel()[slot] + jnp.abs(logsum)
    error = arithmetic.rounding(chunk.tables.clock.steps) * magnitude
    precise = error <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * jnp.abs(logsum)
    return logsum, jnp.isfinite(logsum) & (
        scaled >= lowest_trusted(arithmetic, chunk.tables)
    ) & precise
