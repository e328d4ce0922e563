"""The arrays that describe a population and its agendas."""

from typing import NamedTuple

import numpy as np
from flax.struct import PyTreeNode
from jaxtyping import ArrayLike, Bool, Float, Int, UInt32

from ddcm_jax.core.arrays import AnyArray, take_rows


class Item(NamedTuple):
    """One or several agenda items. Past a person's last one, `exists` is false."""

    exists: Bool[AnyArray, "*items"]
    zone: Int[AnyArray, "*items"]
    first_start: Int[AnyArray, "*items"]
    last_start: Int[AnyArray, "*items"]
    min_steps: Int[AnyArray, "*items"]


class Agenda(PyTreeNode):
    """Mandatory activities in order. Entries from `length` on are padding."""

    length: Int[AnyArray, "persons"]
    activity: Int[AnyArray, "persons items"]
    zone: Int[AnyArray, "persons items"]
    first_start: Int[AnyArray, "persons items"]
    last_start: Int[AnyArray, "persons items"]
    min_steps: Int[AnyArray, "persons items"]
    preferred_start: Float[AnyArray, "persons items"]  # minutes into the day; NaN if none

    def item(self, *index: ArrayLike) -> Item:
        """The items at `(person, position)`, or at `position` in one person's agenda."""
        columns = (self.zone, self.first_start, self.last_start, self.min_steps)
        return Item(index[-1] < self.length[index[:-1]], *take_rows(columns, index))


class Persons(PyTreeNode):
    identifier_hash: UInt32[AnyArray, "persons 2"]
    segment: Int[AnyArray, "persons"]
    home: Int[AnyArray, "persons"]
    owns: Bool[AnyArray, "persons classes"]
    weight: Float[AnyArray, "persons"]
    columns: dict[str, Float[AnyArray, "persons"]]
    agenda: Agenda

    @property
    def by_hash(self) -> Int[np.ndarray, "persons"]:
        """Rows from the lowest identifier hash to the highest."""
        high, low = self.identifier_hash.T
        return np.lexsort((low, high))

    def take(self, rows: AnyArray) -> Persons:
        return take_rows(self, rows)
