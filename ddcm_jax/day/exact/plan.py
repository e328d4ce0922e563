"""Lay persons out as batches of layers, on the host.

A *layer* is one person's values while one agenda item is the next to do. The final layer, with the
agenda done, is shared by everyone with the same home and vehicles. A *batch* holds layers side by
side in *lanes*, and covers only the steps at which one of them can be reached and completed.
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

        by_batch = (pad(array, batches) for array in self[1:-1])
        return Plan._make((np.int32(self.batches), *by_batch, pad(self.slot, persons)))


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
    for item in range(items):
        start = np.maximum(first[:, item] + travel, opens[:, item])
        first[:, item + 1] = np.clip(start + stay[:, item], 0, clock.steps - 1)
    for item in reversed(range(items)):
        latest = last[:, item + 1] - travel - stay[:, item] + clock.continuous
        latest = np.minimum(latest, closes[:, item]).clip(max=clock.steps - 1)
        last[:, item] = np.where(item < agenda.length, latest, clock.steps - 1)
    return first, np.maximum(first, last)


def sharing_order(
    persons: Persons,
) -> tuple[Int[np.ndarray, "persons"], Int[np.ndarray, "persons"]]:
    """Rows sorted by segment, vehicles and home, and for each of them the number of its group."""
    keys = np.stack([persons.home, *persons.owns.T, persons.segment])
    order = np.lexsort(keys)
    changes = (np.diff(keys[:, order], axis=1) != 0).any(axis=0)
    return order, np.concatenate([[0], np.cumsum(changes)])


def plan_layers(
    persons: Persons, tables: Tables, tight: Bool[np.ndarray, "persons items+1"], lanes: int
) -> Plan:
    """Plan persons of one segment. Layers next to `tight` gaps cost more, so they go together."""
    length = persons.agenda.length
    first, last = layer_windows(persons, tables)
    slot = np.zeros_like(first)
    order, group = sharing_order(persons)
    group_starts = np.flatnonzero(np.diff(group, prepend=-1))

    batches: list[list[np.ndarray]] = []
    used = 0
    for remaining in range(length.max() + 1):
        person = order[group_starts] if remaining == 0 else np.flatnonzero(length >= remaining)
        item = length[person] - remaining
        begin, end = first[person, item], last[person, item]
        refined = np.zeros(len(person), bool)
        if remaining > 0:
            refined = tight[person, item] | tight[person, item + 1]
        else:
            begin = np.minimum.reduceat(first[order, length[order]], group_starts)
        by_time = np.lexsort((begin + end, refined, item > 0))
        position = used + np.argsort(by_time)
        if remaining == 0:
            slot[order, length[order]] = position[group]
        else:
            slot[person, item] = position
        # Spare lanes repeat the last layer.
        filled = by_time.take(np.arange(-(-len(person) // lanes) * lanes), mode="clip")
        batches.append([column[filled].reshape(-1, lanes) for column in (person, item, begin, end)])
        used += len(filled)

    person, item, begin, end = (np.concatenate(column) for column in zip(*batches, strict=True))
    begin, end = begin.min(axis=1), end.max(axis=1)
    rows_through = np.cumsum(end - begin + 1)
    return Plan(len(person), person, item, begin, end, rows_through - 1 - end, slot)
