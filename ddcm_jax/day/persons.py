"""The arrays that describe a population and its agendas."""

from typing import NamedTuple

import numpy as np
from flax.struct import PyTreeNode, field
from jaxtyping import ArrayLike, Bool, Float, Int, UInt32

from ddcm_jax.core.arrays import AnyArray, take_rows


class Item(NamedTuple):
    """One or several agenda items. Past a person's last one, `exists` is false."""

    exists: Bool[AnyArray, "*items"]
    zone: Int[AnyArray, "*items"]
    first_start: Int[AnyArray, "*items"]
    last_start: Int[AnyArray, "*items"]
    min_steps: Int[AnyArray, "*items"]
    activity: Int[AnyArray, "*items"] = None  # these two only if some item's zone is chosen
    any_zone: Bool[AnyArray, "*items"] = None


class Agenda(PyTreeNode):
    """Planned activities in order. Entries from `length` on are padding."""

    length: Int[AnyArray, "persons"]
    activity: Int[AnyArray, "persons items"]
    zone: Int[AnyArray, "persons items"]
    first_start: Int[AnyArray, "persons items"]
    last_start: Int[AnyArray, "persons items"]
    min_steps: Int[AnyArray, "persons items"]
    preferred_start: Float[AnyArray, "persons items"]  # minutes into the day; NaN if none
    optional: Bool[AnyArray, "persons items"] = None  # None if no item is
    # Whether the zone is chosen. `zone` is then the nearest to home. None if no item's is.
    any_zone: Bool[AnyArray, "persons items"] = None

    def item(self, *index: ArrayLike) -> Item:
        """The items at `(person, position)`, or at `position` in one person's agenda."""
        chosen = () if self.any_zone is None else (self.activity, self.any_zone)
        columns = (self.zone, self.first_start, self.last_start, self.min_steps, *chosen)
        return Item(index[-1] < self.length[index[:-1]], *take_rows(columns, index))

    @property
    def is_flexible(self) -> Bool[np.ndarray, "persons"]:
        """Whether a person has an item that is optional, or whose zone is chosen."""
        flags = [own for own in (self.optional, self.any_zone) if own is not None]
        return np.any([self.length < 0, *(own.any(axis=1) for own in flags)], axis=0)

    @property
    def most_candidates(self) -> int:
        """The most items that a person may choose from, as the next to start."""
        if self.optional is None:
            return 1
        person, item = np.indices(self.zone.shape)
        return int(np.max(sum(self.is_candidate(person, item, nth) for nth in item[0]), initial=1))

    def required_among(self, person: AnyArray, first: AnyArray, after: AnyArray) -> AnyArray:
        """How many of the items from `first` to before `after` may not be left out."""
        xp = self.length.__array_namespace__()
        after = xp.minimum(after, self.length[person])
        if self.optional is None:
            return xp.maximum(after - first, 0)
        item = np.arange(self.zone.shape[-1])
        among = (item >= xp.asarray(first)[..., None]) & (item < after[..., None])
        return (among & ~self.optional[person]).sum(axis=-1)

    def items_left(self, person: AnyArray, first: AnyArray) -> AnyArray:
        """How many items from `first` on must still be done."""
        return self.required_among(person, first, self.length[person])

    def is_candidate(self, person: AnyArray, first: AnyArray, skipped: AnyArray) -> AnyArray:
        """Whether one may leave out so many items from `first` on, and start the next."""
        item = first + skipped
        return (item < self.length[person]) & (self.required_among(person, first, item) == 0)

    def required(self) -> Agenda:
        """The agendas without their optional items."""
        if self.optional is None:
            return self
        order, length = np.argsort(self.optional, stable=True), self.length - self.optional.sum(1)
        items = self.replace(length=None, optional=None)
        items = take_rows(items, (np.arange(len(order))[:, None], order))
        return items.replace(length=length.astype(np.int32))


class Persons(PyTreeNode):
    identifier_hash: UInt32[AnyArray, "persons 2"]
    segment: Int[AnyArray, "persons"]
    home: Int[AnyArray, "persons"]
    owns: Bool[AnyArray, "persons classes"]
    weight: Float[AnyArray, "persons"]
    columns: dict[str, Float[AnyArray, "persons"]]
    agenda: Agenda
    # What terms are multiplied by, under the text of their `person` cells.
    factors: dict[str, Float[AnyArray, "persons"]] = field(default_factory=dict)
    # The vehicles with which a diary finds a person away from home, although they own none.
    borrows: Bool[AnyArray, "persons classes"] = None

    @property
    def may_drive(self) -> Bool[AnyArray, "persons classes"]:
        return self.owns if self.borrows is None else self.owns | self.borrows

    @property
    def by_hash(self) -> Int[np.ndarray, "persons"]:
        """Rows from the lowest identifier hash to the highest."""
        high, low = self.identifier_hash.T
        return np.lexsort((low, high))

    def take(self, rows: AnyArray) -> Persons:
        return take_rows(self, rows)
