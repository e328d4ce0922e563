"""Lay persons out as batches of layers, on the host.

A *layer* is one person's values while one agenda item is the next to do. The final layer, with the
agenda done, is shared by everyone with the same home, vehicles and factors. A *batch* holds layers
side by side in *lanes*, and covers only the steps at which one can be reached and completed.

A plan may *meet in the middle*. Those who share a final layer then share one sweep forward from the
day's start too, and their first layers need no sweep: such a batch covers no step.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.persons import Persons


class Plan(NamedTuple):
    """Batches in solving order. A *slot* is batch × lanes + lane."""

    batches: Int[AnyArray, ""]
    person: Int[AnyArray, "batches lanes"]
    item: Int[AnyArray, "batches lanes"]
    first_step: Int[AnyArray, "batches"]
    last_step: Int[AnyArray, "batches"]
    row_of_step_zero: Int[AnyArray, "batches"]  # the solution keeps step t in this row + t
    slot: Int[AnyArray, "persons items+1"]
    forward_batches: Int[AnyArray, ""]  # which come first
    forward_slot: Int[AnyArray, "persons"] | None  # −1 for those whose first layer is swept

    @property
    def lanes(self) -> int:
        return self.person.shape[1]

    @property
    def rows(self) -> int:
        return int((self.row_of_step_zero + self.last_step).max()) + 1

    def padded(self, persons: int, batches: int) -> Plan:
        """The same plan in arrays of a given size, so that many plans share one compilation."""

        def pad(array: np.ndarray, size: int) -> np.ndarray:
            return array.take(np.arange(size), axis=0, mode="clip").astype(np.int32)

        by_batch = (pad(array, batches) for array in self[1:6])
        forward_slot = None if self.forward_slot is None else pad(self.forward_slot, persons)
        rest = (pad(self.slot, persons), np.int32(self.forward_batches), forward_slot)
        return Plan._make((np.int32(self.batches), *by_batch, *rest))


def layer_windows(
    persons: Persons, tables: Tables
) -> tuple[Int[np.ndarray, "persons items+1"], Int[np.ndarray, "persons items+1"]]:
    """The first and last step that matter to each layer."""
    agenda, clock = persons.agenda, tables.clock
    count, items = agenda.zone.shape
    listed = agenda.item(np.arange(count)[:, None], np.arange(items))
    opens, closes = tables.window_steps(listed)
    # Tight gaps read the steps around their true times, which rounded stays may fall short of.
    stay, travel = tables.item_steps(listed.min_steps) - clock.continuous, clock.shortest_trip
    first = np.zeros((count, items + 1), np.int32)
    last = np.full((count, items + 1), clock.steps - 1, np.int32)
    optional = np.zeros_like(listed.exists) if agenda.optional is None else agenda.optional
    ready = first[:, 0]
    for item in range(items):
        start = np.maximum(ready + travel, opens[:, item])
        first[:, item + 1] = np.clip(start + stay[:, item], 0, clock.steps - 1)
        ready = np.where(optional[:, item], ready, first[:, item + 1])
    for item in reversed(range(items)):
        latest = last[:, item + 1] - travel - stay[:, item] + clock.continuous
        latest = np.minimum(latest, closes[:, item]).clip(max=clock.steps - 1)
        latest = np.where(optional[:, item], np.maximum(latest, last[:, item + 1]), latest)
        last[:, item] = np.where(item < agenda.length, latest, clock.steps - 1)
    return first, np.maximum(first, last)


def sharing_order(
    persons: Persons, tables: Tables, kind: Int[np.ndarray, "persons"]
) -> tuple[Int[np.ndarray, "persons"], Int[np.ndarray, "persons"]]:
    """Rows sorted by kind, vehicles, factors and home, and for each the number of its group."""
    factors = [persons.factors[name] for name in tables.behaviour.personal_factors]
    keys = np.stack([persons.home, *factors, *persons.owns.T, *persons.may_drive.T, kind])
    order = np.lexsort(keys)
    changes = (np.diff(keys[:, order], axis=1) != 0).any(axis=0)
    return order, np.concatenate([[0], np.cumsum(changes)])


def plan_layers(
    persons: Persons,
    tables: Tables,
    tight: Bool[np.ndarray, "persons items+1"],
    lanes: int,
    meets: Bool[np.ndarray, "persons"] | None,
) -> Plan:
    """Plan persons of one kind. Layers next to `tight` gaps cost more, so they go together."""
    length, (first, last) = persons.agenda.length, layer_windows(persons, tables)
    slot, forward_slot = np.zeros_like(first), np.full_like(length, -1)
    order, group = sharing_order(persons, tables, persons.segment)
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    met = (False if meets is None else meets) & (length > 0) & ~tight[:, 0]
    batches: list[list[np.ndarray]] = []

    def add(*columns: np.ndarray, by: tuple[np.ndarray, ...] = ()) -> Int[np.ndarray, "layers"]:
        """Batch layers, given their person, item, first and last step. It returns their slots."""
        by_time = np.lexsort((columns[2] + columns[3], *by))
        used = sum(own[0].size for own in batches)
        # Spare lanes repeat the last layer.
        filled = by_time[np.arange(-(-len(by_time) // lanes) * lanes).clip(max=len(by_time) - 1)]
        batches.append([column[filled].reshape(-1, lanes) for column in columns])
        return used + np.argsort(by_time)

    one, until = order[starts], np.maximum.reduceat(np.where(met, last[:, 0], -1)[order], starts)
    slots, wanted = np.full(len(one), -1), until >= 0
    slots[wanted] = add(one[wanted], length[one[wanted]], 0 * until[wanted], until[wanted])
    forward_slot[order] = np.where(met[order], slots[group], -1)

    begin = np.minimum.reduceat(first[order, length[order]], starts)
    slot[order, length[order]] = add(
        one, length[one], begin, last[one, length[one]], by=(length[one] > 0,)
    )[group]
    for remaining in range(1, length.max() + 1):
        person = np.flatnonzero(length >= remaining + met)
        item = length[person] - remaining
        by = (tight[person, item] | tight[person, item + 1], item > 0)
        slot[person, item] = add(person, item, first[person, item], last[person, item], by=by)
    person = np.flatnonzero(met)
    by = (persons.agenda.zone[person, 0], tight[person, 1])  # so that lanes read the same memory
    slot[person, 0] = add(person, 0 * person, 0 * person + 1, 0 * person, by=by)

    person, item, begin, end = (np.concatenate(column) for column in zip(*batches, strict=True))
    begin, end = begin.min(axis=1), end.max(axis=1)
    row_zero = np.cumsum(end - begin + 1) - 1 - end
    return Plan(
        len(person),
        person,
        item,
        begin,
        end,
        row_zero,
        slot,
        len(batches[0][0]),
        None if meets is None else forward_slot,
    )
