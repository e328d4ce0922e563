"""How the layers of a solution fit together: where each is stored, and what it reads of others."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.chunk_utility import ItemUtilities, OwnUtilities, PersonUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log
from ddcm_jax.day.exact.gaps import Gap, Target, evening
from ddcm_jax.day.exact.leave import TripWeights
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.sweep import Batch, StepValues
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.exact.weights import Scaling, Weights
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.slack import Gaps


class Chunk(PyTreeNode):
    """All that the kernels need to know of some persons, apart from their segment's utilities."""

    tables: Tables
    discount: Float[ArrayLike, ""]
    persons: Persons
    own: OwnUtilities
    plan: Plan
    gaps: Gaps | None  # None if no gap of the population is tight
    tight_mornings: bool = field(pytree_node=False)

    @property
    def items(self) -> ItemUtilities:
        return self.own.items


class Solution(NamedTuple):
    values: StepValues
    home: Float[Array, "batches lanes"]  # the value at home at the batch's first step
    start: Float[Array, "batches lanes"]  # the log of that of the day's start, as it is scaled
    offset: Float[Array, "batches lanes"]  # the sum of the layer's items' offsets
    magnitude: Float[Array, "batches lanes"]
    # In a plan that meets in the middle: the probability of each start of a first agenda item.
    meetings: Float[Array, "batches lanes steps classes"] | None
    targets: Target | None  # of the layers' items, where a tight gap is next to them


def locate(
    plan: Plan, slot: Int[Array, "*slots"], step: Int[Array, "*slots"]
) -> tuple[Int[Array, "*slots"], Int[Array, "*slots"], Bool[Array, "*slots"]]:
    """The row and lane that hold a layer's step, and whether its batch covers that step."""
    batch, lane = jnp.divmod(slot, plan.lanes)
    by_batch = take_rows((plan.first_step, plan.last_step, plan.row_of_step_zero), batch)
    # Fused with the gather that follows, these would be worked out again for every element.
    lane, (first, last, row_zero) = lax.optimization_barrier((lane, by_batch))
    row = row_zero + jnp.clip(step, first, last)
    return row, lane, (step >= first) & (step <= last)


class GapLinks(NamedTuple):
    """Where to find what some gaps depend on. A gap has the number of its layer."""

    person: Int[Array, "lanes"]
    layer: Int[Array, "lanes"]
    origin: Int[Array, "lanes"]
    destination: Int[Array, "lanes"]
    activity: Int[Array, "lanes"]  # there
    slot: tuple[Int[Array, "lanes"], Int[Array, "lanes"]]  # a batch and a lane

    @classmethod
    def of(cls, chunk: Chunk, person: Int[Array, "lanes"], layer: Int[Array, "lanes"]) -> GapLinks:
        agenda, home = chunk.persons.agenda, chunk.persons.home[person]
        layer = jnp.minimum(layer, agenda.length[person])
        origin = jnp.where(layer > 0, agenda.zone[person, layer - 1], home)
        destination = jnp.where(layer < agenda.length[person], agenda.zone[person, layer], home)
        slot = jnp.divmod(chunk.plan.slot[person, layer], chunk.plan.lanes)
        activity = jnp.where(layer < agenda.length[person], agenda.activity[person, layer], HOME)
        return cls(person, layer, origin, destination, activity, slot)

    @property
    def direct(self) -> tuple[slice | Array, ...]:
        """An index into trip weights, which gives `[periods, modes, lanes]`."""
        return slice(None), slice(None), self.origin, self.destination


def gaps_of(
    arithmetic: Arithmetic,
    chunk: Chunk,
    weights: Weights,
    links: GapLinks,
    direct: TripWeights,
    leave: Float[Array, "steps classes lanes"],
    target: Target,
    added: PersonUtilities,
) -> Gap:
    """Gather one gap for each lane, from values as the solution stores them."""
    assert chunk.gaps is not None
    tables, persons, rules = chunk.tables, chunk.persons, chunk.tables.rules
    depart, arrive = take_rows(chunk.gaps, (links.person, links.layer))
    home = weights.at_home(persons.home[links.person], added)
    at_last = jax.vmap(partial(evening, tables))(home, arrive)
    is_last = (links.layer == persons.agenda.length[links.person])[:, None, None]
    owned = persons.owns[links.person][:, None, np.array(rules.mode_class)]
    leave = true_logs(arithmetic, weights.scaling, leave)
    weight, lanes = direct.weight, len(links.person)
    if tables.behaviour.channels > rules.classes:
        way = jnp.asarray(tables.behaviour.way_of)[:, links.activity]
        weight = jnp.take_along_axis(weight, way[None], axis=1)
    direct = direct._replace(weight=arithmetic.finite_log(weight))
    away, from_home = map(jnp.exp, weights.mode_bonus(tables, added))
    return Gap(
        depart,
        arrive,
        jnp.where(links.layer[:, None, None] == 0, owned * from_home, away).astype(leave.dtype),
        None if weights.scale is None else jnp.tile(weights.scale, (lanes, 1)),
        jax.tree.map(lambda part: jnp.moveaxis(part, -1, 0), direct),
        jnp.broadcast_to(arithmetic.finite_log(weights.depart), leave.shape[:2]),
        leave,
        jax.tree.map(
            lambda own, stored: jnp.where(is_last, own + weights.scaling.shift, stored),
            at_last,
            target,
        ),
    )


def true_logs(
    arithmetic: Arithmetic, scaling: Scaling, values: Float[Array, "steps classes lanes"]
) -> Float[Array, "lanes steps classes"]:
    """The logs of stored values without their charge, but still without the layer's offset."""
    logs = (
        arithmetic.finite_log(values)
        + (scaling.remaining_charge[:-1] - arithmetic.log_end)[:, None, None]
    )
    return jnp.moveaxis(logs, -1, 0)


class BatchLinks(NamedTuple):
    """A batch, and where its lanes find their agenda items and the layers that follow them."""

    batch: Batch
    item: tuple[Int[Array, "lanes"], Int[Array, "lanes"]]
    next_slot: Int[Array, "lanes"]
    leave_item: tuple[Array, ...]  # an index into `StepValues.leave`, giving [steps classes lanes]
    covered: Bool[Array, "steps 1 lanes"]
    own_rows: Int[Array, "steps"]
    gap_before: GapLinks
    gap_after: GapLinks

    def with_offset(self, chunk: Chunk, offset: Float[Array, "lanes"]) -> BatchLinks:
        """Let the day end wherever only optional items are left, on the scale of each layer."""
        if not chunk.tables.behaviour.is_flexible:
            return self
        may_end = chunk.tables.rules.completes(HOME, chunk.persons.agenda.items_left(*self.item))
        ending = jnp.where(may_end, -lax.stop_gradient(offset), Log.zero)
        return self._replace(batch=self.batch._replace(ending=ending))


def link_batch(chunk: Chunk, index: Int[Array, ""]) -> BatchLinks:
    plan, persons, step = chunk.plan, chunk.persons, jnp.arange(chunk.tables.clock.steps)
    person, item = plan.person[index], plan.item[index]
    final = item == persons.agenda.length[person]
    zone, next_slot = persons.agenda.zone[person, item], plan.slot[person, item + 1]
    row, lane, covered = locate(plan, next_slot, step[:, None, None])
    steps = (plan.first_step[index], plan.last_step[index])
    return BatchLinks(
        Batch(
            *steps,
            persons.home[person],
            persons.owns[person].T,
            zone,
            final,
            persons.may_drive[person].T,
        ),
        (person, item),
        next_slot,
        (row, jnp.arange(chunk.tables.rules.classes)[:, None], zone, lane),
        covered & ~final,
        plan.row_of_step_zero[index] + step.clip(*steps),
        GapLinks.of(chunk, person, item),
        GapLinks.of(chunk, person, item + 1),
    )
