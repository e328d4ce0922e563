"""Flexible agendas, in which several items may be the next, or an item's zone is chosen.

A layer's *candidates* are its own item, and each later one that only optional items come before.
"""

from functools import partial
from itertools import starmap
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import gather, row_of, take_rows
from ddcm_jax.day.chunk_utility import ItemUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, total
from ddcm_jax.day.exact.items import ItemArrival, arrive_for_item
from ddcm_jax.day.exact.links import BatchLinks, Chunk, Solution, locate
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.persons import Agenda, Item
from ddcm_jax.day.rules import HOME


def start_weights(
    tables: Tables,
    agenda: Agenda,
    first: Int[Array, ""],
    step: Int[Array, "steps"],
    zone: Int[Array, "zones"],
) -> Float[Array, "candidates steps zones"]:
    """The weights of one person's starts. A visit counts only as the first item that it fits."""
    nth, step = np.arange(tables.candidates)[:, None, None], step[:, None]
    item = agenda.item(first + nth)
    is_there = tables.rules.in_place(item, zone)
    # Behind barriers, or they would be worked out again for each zone.
    weight = lax.optimization_barrier(tables.window_weight(item, step)) * is_there
    if tables.candidates == 1:
        return weight
    activity = agenda.activity[first + nth]
    is_rival = (nth[:, None] < nth) & (activity[:, None] == activity) & is_there[:, None]
    taken = tables.window_share(item, take_rows(item, np.s_[:, None]), step)
    is_rival, taken = lax.optimization_barrier((is_rival, taken))
    weight *= lax.optimization_barrier(agenda.is_candidate((), first, nth))
    for rival in range(tables.candidates - 1):
        weight *= 1 - is_rival[rival] * taken[rival]
    return weight


class CandidateLinks(NamedTuple):
    item: tuple[Int[Array, "lanes"], Int[Array, "candidates lanes"]]
    next_slot: Int[Array, "candidates lanes"]
    leave: tuple[Array, ...]  # an index into `StepValues.leave`, in the shape of `Candidates.leave`
    covered: Array

    @classmethod
    def of(cls, chunk: Chunk, links: BatchLinks) -> CandidateLinks:
        tables, (person, first) = chunk.tables, links.item
        item = first + np.arange(tables.candidates)[:, None]
        slot, step = chunk.plan.slot[person, item + 1], jnp.arange(tables.clock.steps)
        row, lane, covered = locate(
            chunk.plan, slot[:, None, None, None], step[:, None, None, None]
        )
        zone = chunk.persons.agenda.zone[person, item][:, None, None, None]
        if tables.behaviour.chooses_zones:
            zone = np.arange(tables.rules.zones)[:, None]
        covered &= (item < chunk.persons.agenda.length[person])[:, None, None, None]
        return cls(
            (person, item),
            slot,
            (row, jnp.arange(tables.rules.classes)[:, None, None], zone, lane),
            covered,
        )


class Candidates(NamedTuple):
    """What a batch reads about them, and about the layers that follow them."""

    items: ItemUtilities
    leave: Float[Array, "candidates steps classes #zones lanes"]
    offset: Float[Array, "candidates lanes"]

    @classmethod
    def of(cls, chunk: Chunk, links: CandidateLinks, solution: Solution) -> Candidates:
        leave = gather(solution.values.leave, *links.leave)
        return cls(
            take_rows(chunk.items, links.item), leave, solution.offset.ravel()[links.next_slot]
        )


def _by_zone(
    arithmetic: Arithmetic,
    chunk: Chunk,
    weights: Weights,
    item: Item,
    utilities: ItemUtilities,
    leave: Float[Array, "steps classes #zones lanes"],
) -> tuple[Float[Array, "steps classes #zones lanes"], Float[Array, "#steps #zones lanes"], Array]:
    """One candidate's values, the utility that they lack, and the magnitude of the rest."""
    sites = weights.sites
    arrive = partial(
        arrive_for_item, arithmetic, chunk.tables, chunk.discount, weights.scaling, item
    )
    if sites is None or sites.rate is None:
        found = arrive(utilities, leave.reshape(len(leave), -1, leave.shape[-1]))
        value, offset = found.ignoring_window.reshape(leave.shape), found.offset[None]
    else:

        @jax.checkpoint
        def in_zone(own: tuple[Array, Array]) -> ItemArrival:
            rate = utilities.rate + jnp.where(item.any_zone[:, None], own[0][item.activity], 0)
            return arrive(utilities._replace(rate=rate), own[1])

        found = lax.map(in_zone, (jnp.moveaxis(sites.rate, 2, 0), jnp.moveaxis(leave, 2, 0)))
        value, offset = jnp.moveaxis(found.ignoring_window, 0, 2), found.offset
    start = (
        0
        if sites is None
        else jnp.where(item.any_zone, jnp.moveaxis(sites.start[item.activity], 0, -1), 0)
    )
    return value, offset[None] + start, found.magnitude.reshape(-1, leave.shape[-1]).max(axis=0)


def with_candidates(
    arithmetic: Arithmetic,
    chunk: Chunk,
    links: BatchLinks,
    weights: Weights,
    candidates: Candidates,
    own: ItemArrival,
) -> ItemArrival:
    """Add the candidates to a layer's `own` item. `value` is then by channel and by zone."""
    tables, agenda, (person, first) = chunk.tables, chunk.persons.agenda, links.item
    index, zone = CandidateLinks.of(chunk, links), jnp.arange(tables.rules.zones)
    items, serves = agenda.item(*index.item), jnp.asarray(tables.behaviour.serves)
    # Padding may hold NaN.
    utilities = jax.tree.map(lambda part: jnp.where(items.exists.T, part.T, 0).T, candidates.items)
    of_lane = partial(start_weights, tables, step=jnp.arange(tables.clock.steps), zone=zone)
    weight = jax.vmap(of_lane, out_axes=-1)(take_rows(agenda, person), first)
    is_fixed = items.exists[0] if items.any_zone is None else items.exists[0] & ~items.any_zone[0]
    is_own = (np.arange(tables.candidates)[:, None, None, None] == 0) & is_fixed
    weight = lax.optimization_barrier(jnp.where(is_own, 0, weight).astype(own.value.dtype))

    def worked_out(nth: Array) -> tuple[Array, Array, Array]:
        item, utility, covered, leave = row_of(
            (items, utilities, index.covered, candidates.leave), nth
        )
        return _by_zone(
            arithmetic, chunk, weights, item, utility, jnp.where(covered, leave, arithmetic.zero)
        )

    def if_needed(nth: Array) -> tuple[Array, Array, Array]:
        """Most batches have few items left, so most candidates are nobody's."""
        shapes = jax.eval_shape(worked_out, nth)
        return lax.cond(
            weight[nth].any(), worked_out, lambda _: (*map(jnp.zeros_like, shapes),), nth
        )

    value, utility, magnitude = lax.map(if_needed, jnp.arange(tables.candidates))
    onward = lax.stop_gradient(candidates.offset)
    utility = jnp.where(weight > 0, utility + onward[:, None, None] + jnp.log(weight), -jnp.inf)

    # The layer's offset is that of its best way on, so that no weight is above 1.
    fixed = jnp.where(is_fixed, own.offset + onward[0], -jnp.inf)
    offset = jnp.maximum(fixed, lax.stop_gradient(utility).max(axis=(0, 1, 2)))
    may_end = tables.rules.completes(HOME, agenda.items_left(person, first))
    offset = jnp.nan_to_num(jnp.where(may_end, offset.clip(min=0), offset), neginf=0)
    in_own_zone = jnp.where(zone[:, None] == links.batch.item_zone, fixed - offset, -jnp.inf)
    factors = lax.optimization_barrier(
        (arithmetic.lift(in_own_zone), arithmetic.lift(utility - offset))
    )
    terms = [(own.value[:, :, None], factors[0], 0)]
    terms += [(value[nth], factors[1][nth], nth) for nth in range(len(value))]
    is_served = serves[:, agenda.activity[index.item]]

    def by_channel(channel: int, own_class: int) -> Float[Array, "steps zones lanes"]:
        served = [
            jnp.where(
                is_served[channel, nth],
                arithmetic.times(values[:, own_class], factor),
                arithmetic.zero,
            )
            for values, factor, nth in terms
        ]
        return lax.optimization_barrier(total(arithmetic, served))

    found = jnp.stack([*starmap(by_channel, enumerate(tables.behaviour.channel_class))], axis=1)
    magnitude = jnp.maximum(own.magnitude, magnitude.max(axis=0))
    return own._replace(value=found, offset=offset - onward[0], magnitude=magnitude)
