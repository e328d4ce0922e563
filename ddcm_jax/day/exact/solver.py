"""Solve a chunk of persons from one segment: every batch of its plan, last layers first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import take_rows, with_rows
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.sweep import Batch, Future, StepValues, StepWeights, sweep
from ddcm_jax.day.exact.weights import ItemArrival, ItemUtilities, Weights, arrive_for_item
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Rules

# A float32 logsum is trusted when its estimated rounding error is within these.
ABSOLUTE_TOLERANCE = 2e-4
RELATIVE_TOLERANCE = 1e-5


class Chunk(NamedTuple):
    """All that the kernels need to know of some persons, apart from their segment's utilities."""

    rules: Rules
    discount: Float[ArrayLike, ""]
    persons: Persons
    items: ItemUtilities
    plan: Plan


class Solution(NamedTuple):
    values: StepValues
    start: Float[Array, "batches lanes"]  # V at home at the batch's first step
    offset: Float[Array, "batches lanes"]  # the sum of the layer's items' offsets
    magnitude: Float[Array, "batches lanes"]


def empty_values(arithmetic: Arithmetic, rules: Rules, rows: int, lanes: int) -> StepValues:
    """Allocate a solution's steps. One chunk after another can be solved into it."""
    by_zone, by_lane = (rows, rules.classes, rules.zones, lanes), (rows, lanes)
    shapes = (by_zone, by_zone, by_lane, by_lane)
    return StepValues(*(lax.empty(shape, arithmetic.dtype) for shape in shapes))


def locate(
    plan: Plan, slot: Int[Array, "*slots"], step: Int[Array, "*slots"]
) -> tuple[Int[Array, "*slots"], Int[Array, "*slots"], Bool[Array, "*slots"]]:
    """The row and lane that hold a layer's step, and whether its batch covers that step."""
    batch, lane = jnp.divmod(slot, plan.lanes)
    first, last = plan.first_step[batch], plan.last_step[batch]
    row = plan.row_of_step_zero[batch] + jnp.clip(step, first, last)
    return row, lane, (step >= first) & (step <= last)


class BatchLinks(NamedTuple):
    """A batch, and where its lanes find their agenda items and the layers that follow them."""

    batch: Batch
    item: tuple[Int[Array, "lanes"], Int[Array, "lanes"]]
    next_slot: Int[Array, "lanes"]
    leave_item: tuple[Array, ...]  # an index into `StepValues.leave`, giving [steps classes lanes]
    covered: Bool[Array, "steps 1 lanes"]


def link_batch(chunk: Chunk, index: Int[Array, ""]) -> BatchLinks:
    plan, persons, rules = chunk.plan, chunk.persons, chunk.rules
    person, item = plan.person[index], plan.item[index]
    final = item == persons.agenda.length[person]
    zone, next_slot = persons.agenda.zone[person, item], plan.slot[person, item + 1]
    row, lane, covered = locate(plan, next_slot, jnp.arange(rules.clock.steps)[:, None, None])
    steps = (plan.first_step[index], plan.last_step[index])
    return BatchLinks(
        Batch(*steps, persons.home[person], persons.owns[person].T, zone, final),
        (person, item),
        next_slot,
        (row, jnp.arange(rules.classes)[:, None], zone, lane),
        covered & ~final,
    )


def batch_weights(
    arithmetic: Arithmetic,
    chunk: Chunk,
    links: BatchLinks,
    weights: Weights,
    items: ItemUtilities,
    leave_item: Float[Array, "steps classes lanes"],
) -> tuple[StepWeights, ItemArrival]:
    """Gather a batch's weights. `items` holds one item for each lane."""
    item, home = chunk.persons.agenda.item(*links.item), links.batch.home
    step = jnp.arange(chunk.rules.clock.steps)[:, None]
    final = links.batch.final
    # A final layer reads padding in place of an item, and a user's function may leave NaN there.
    items = jax.tree.map(lambda part: jnp.where(final, 0, part.T).T, items)
    arrival = arrive_for_item(
        arithmetic,
        chunk.rules,
        chunk.discount,
        weights.scaling,
        items,
        chunk.rules.may_start_item(item, step),
        item.min_steps,
        jnp.where(links.covered, leave_item, arithmetic.zero),
    )
    at_home = (weights.home_entry[:, home], weights.home_stay[:, :, home])
    return StepWeights(weights.travel, weights.free, *at_home, arrival.value), arrival


def solve_chunk(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, buffer: StepValues
) -> Solution:
    def solve_batch(index: Array, solution: Solution) -> Solution:
        links = link_batch(chunk, index)
        items = take_rows(chunk.items, links.item)
        leave_item = solution.values.leave[links.leave_item]
        by_step, arrival = batch_weights(arithmetic, chunk, links, weights, items, leave_item)
        row_zero = chunk.plan.row_of_step_zero[index]

        def keep(kept: StepValues, step: Array, _: Future, values: StepValues) -> StepValues:
            return with_rows(kept, row_zero + step, values)

        earliest, values = sweep(
            arithmetic,
            chunk.rules,
            chunk.discount,
            links.batch,
            weights.trip,
            by_step,
            keep,
            solution.values,
        )

        def accumulate(by_slot: Array, added: Array) -> Array:
            so_far = by_slot.ravel()[links.next_slot] + added
            return by_slot.at[index].set(jnp.where(links.batch.final, 0, so_far))

        return Solution(
            values,
            solution.start.at[index].set(earliest.home[0]),
            accumulate(solution.offset, arrival.offset),
            accumulate(solution.magnitude, arrival.magnitude),
        )

    zeros = jnp.zeros(chunk.plan.person.shape, arithmetic.dtype)
    return lax.fori_loop(0, chunk.plan.batches, solve_batch, Solution(buffer, zeros, zeros, zeros))


def logsums(
    arithmetic: Arithmetic, chunk: Chunk, weights: Weights, solution: Solution
) -> tuple[Float[Array, "persons"], Bool[Array, "persons"]]:
    """Each person's V(start), and whether this arithmetic can vouch for it."""
    slot = chunk.plan.slot[:, 0]
    scaled = arithmetic.lower(solution.start.ravel()[slot])
    logsum = scaled + (weights.scaling.charge.sum() + solution.offset.ravel()[slot])
    magnitude = weights.scaling.magnitude + solution.magnitude.ravel()[slot] + jnp.abs(logsum)
    error = arithmetic.rounding(chunk.rules.clock.steps) * magnitude
    precise = error <= ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * jnp.abs(logsum)
    return logsum, jnp.isfinite(logsum) & (scaled >= arithmetic.lowest_trusted) & precise
