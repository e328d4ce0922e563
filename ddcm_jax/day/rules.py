"""The rules of a day, as tables. This is the only place where a rule is written.

The solver, the sampler, the step function, the learners' mask, the search for a feasible day and
the check of diaries all read these tables, so a rule that `make_rules` adds to one holds in all.

| rule | table | read through |
| --- | --- | --- |
| Which trips exist, and when they arrive | `period`, `travel_steps` | `trip` |
| Which modes may follow which | `mode_class`, `transfers` | `usable_modes`, `after_transfers` |
| Where and when a purpose may start | `open`, `present`, `sites` | `startable`, `window` |
| How long a stay may last | `min_steps`, `ends` | `minimum`, `end_weight`, `may_end` |
| How the day must end | | `completes` |

In continuous time a step is one second, and `day.exact.tables` turns these tables into the weights
of the solver's longer steps.

Purposes are numbered from home, through the free activities, to the next agenda item. A mode's
*class* is its vehicle, and class 0 needs none.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.persons import Item

HOME = 0
# In continuous time: the shortest stay at home between tours, and the narrowest agenda window.
HOME_MINUTES = WINDOW_MINUTES = 15


class Trip(NamedTuple):
    """What the rules say about one or several trips."""

    entry: tuple[AnyArray, ...]  # the index of its period, mode, origin and destination
    arrival: Int[AnyArray, "*trips"]
    exists: Bool[AnyArray, "*trips"]


class Rules(PyTreeNode):
    """What anybody may do, and how long it takes. All times are in steps."""

    clock: Clock = field(pytree_node=False)
    mode_class: tuple[int, ...] = field(pytree_node=False)
    # Away from home: whether one who came by a class (the row) may leave by a class (the column).
    # Nobody can take up a vehicle there, so only the diagonal and class 0's column may be true.
    transfers: tuple[tuple[bool, ...], ...] = field(pytree_node=False)
    longest_trip: tuple[int, ...] = field(pytree_node=False)  # by class, on the grid only
    min_steps: tuple[int, ...] = field(pytree_node=False)  # by purpose
    period: Int[AnyArray, "steps"]
    travel_steps: Int[AnyArray, "periods modes zones zones"]  # see `exists`
    open: Bool[AnyArray, "purposes steps"]
    present: Bool[AnyArray, "purposes zones"]
    # The log of the weight, at most 1, of leaving after a stay of each length. The last length
    # stands for all longer ones. None allows any length from the minimum on, and costs nothing.
    ends: Float[AnyArray, "purposes+1 lengths"] | None
    sites: Bool[AnyArray, "activities zones"] = None  # of agenda items whose zone is chosen

    @property
    def classes(self) -> int:
        return len(self.transfers)

    @property
    def zones(self) -> int:
        return self.present.shape[-1]

    @property
    def exists(self) -> Bool[AnyArray, "periods modes zones zones"]:
        return self.travel_steps >= self.clock.shortest_trip

    @property
    def offered(self) -> Bool[AnyArray, "purposes steps zones"]:
        return self.open[:, :, None] & self.present[:, None]

    @property
    def ever_offered(self) -> Bool[AnyArray, "purposes zones"]:
        return self.open.any(axis=1)[:, None] & self.present

    @property
    def agenda_purpose(self) -> int:
        """The number of the purpose "the next agenda item"."""
        return len(self.min_steps)

    def trip(self, step: AnyArray, mode: AnyArray, origin: AnyArray, destination: AnyArray) -> Trip:
        """The trips that leave at `step`. A slice for `mode` or a zone selects several."""
        entry = (self.period[step], mode, origin, destination)
        travel = self.travel_steps[entry]
        return Trip(entry, step + travel, travel >= self.clock.shortest_trip)

    def trips_from(self, step: AnyArray, origin: AnyArray) -> Trip:
        """The trips that leave one zone at one step, by mode and destination."""
        return self.trip(step, slice(None), origin, slice(None))

    def modes_of(self, vehicle_class: int) -> list[int]:
        return [mode for mode, own in enumerate(self.mode_class) if own == vehicle_class]

    @property
    def modes_after(self) -> Bool[np.ndarray, "classes modes"]:
        """The modes by which one may leave a place other than home, by the class that led there."""
        return np.array(self.transfers)[:, self.mode_class]

    def usable_modes(
        self,
        owns: Bool[AnyArray, "*persons classes"],
        at_home: Bool[AnyArray, "*persons"],
        last_mode: Int[AnyArray, "*persons"],
    ) -> Bool[AnyArray, "*persons modes"]:
        """The modes that one owns, when at home, and else those that may follow the last."""
        xp, mode_class = owns.__array_namespace__(), np.array(self.mode_class)
        onward = xp.asarray(self.modes_after[mode_class])[last_mode]
        return xp.where(xp.asarray(at_home)[..., None], owns[..., mode_class], onward)

    def after_transfers(self, plus: Callable[[Array, Array], Array], by_class: Array) -> Array:
        """Sum values by the class left by into values by the class that one came by."""
        table = np.array(self.transfers)
        if (table == np.eye(self.classes)).all():
            return by_class
        return jnp.stack([reduce(plus, by_class[np.flatnonzero(row)]) for row in table])

    def may_go_home(self, home: AnyArray, zone: AnyArray, from_home: AnyArray) -> AnyArray:
        """Whether a trip to `zone` may end at home."""
        return (zone == home) & ~from_home

    def window(self, item: Item) -> tuple[AnyArray, AnyArray]:
        """The first and last step at which an agenda item may start."""
        first, last = item.first_start, item.last_start
        if self.clock.continuous:
            xp, width = first.__array_namespace__(), int(self.clock.to_steps(WINDOW_MINUTES))
            first = xp.maximum(xp.minimum(first, last - width), 0)
        return first, last

    def in_place(self, item: Item, zone: Int[AnyArray, "*trips"]) -> AnyArray:
        """Whether an agenda item may be done in this zone."""
        if item.any_zone is None:
            return zone == item.zone
        return (zone == item.zone) & ~item.any_zone | self.sites[
            item.activity, zone
        ] & item.any_zone

    def may_start_item(self, item: Item, arrival: Int[AnyArray, "*trips"]) -> AnyArray:
        """Whether an agenda item may start on arriving in its zone at this step."""
        first, last = self.window(item)
        return item.exists & (arrival >= first) & (arrival <= last)

    def startable(
        self,
        home: Int[Array, ""],
        item: Item,
        from_home: Bool[Array, ""],
        zone: Int[Array, "*trips"],
        arrival: Int[Array, "*trips"],
    ) -> Bool[Array, "*trips purposes+1"]:
        """The purposes that one person, whose next agenda item is `item`, may start on arrival."""
        to_home = self.may_go_home(home, zone, from_home)
        free = self.open[1:].T[arrival] & self.present[1:].T[zone]
        to_item = self.in_place(item, zone) & self.may_start_item(item, arrival)
        allowed = jnp.concatenate([to_home[..., None], free, to_item[..., None]], axis=-1)
        minimum = self.minimum(np.arange(self.agenda_purpose + 1), item.min_steps)
        # The last stay at home has no minimum, but must begin before the day ends.
        return allowed & (arrival[..., None] + minimum.at[HOME].set(1) <= self.clock.steps)

    def minimum(self, purpose: ArrayLike, item_minimum: ArrayLike) -> Int[Array, "*stays"]:
        """The shortest stay at a purpose, given that of the agenda item which it may stand for."""
        shared = jnp.array([*self.min_steps, 0], jnp.int32)[purpose]
        return jnp.where(jnp.equal(purpose, self.agenda_purpose), item_minimum, shared)

    @property
    def end_span(self) -> int:
        """The number of steps past its minimum after which a stay's `end_weight` is constant."""
        return 0 if self.ends is None else self.ends.shape[1] - 1

    @property
    def max_extra(self) -> int:
        """The largest τ, or steps past a stay's minimum, that the utility or a rule tells apart."""
        return max(self.clock.duration_cap, self.end_span)

    def end_weight(
        self, purpose: ArrayLike, extra: ArrayLike, item_minimum: ArrayLike = 0
    ) -> Float[ArrayLike, "*stays"]:
        """The log of the weight of leaving a purpose `extra` steps past its minimum."""
        if self.ends is None:
            return 0.0
        length = jnp.clip(self.minimum(purpose, item_minimum) + extra, 0, self.end_span)
        return jnp.asarray(self.ends)[purpose, length]

    def may_end(
        self, purpose: ArrayLike, length: ArrayLike, item_minimum: ArrayLike = 0
    ) -> Bool[Array, "*stays"]:
        """Whether one may leave a purpose after a stay of this many steps."""
        extra = length - self.minimum(purpose, item_minimum)
        return jnp.greater(self.end_weight(purpose, extra, item_minimum), -jnp.inf) & (extra >= 0)

    def completes(self, purpose: AnyArray, items_left: AnyArray) -> AnyArray:
        """Whether a day may end at this purpose, with this many required items not yet started."""
        return (purpose == HOME) & (items_left == 0)


class Spans(NamedTuple):
    """The runs of steps in which a row of a table is true."""

    row: Int[AnyArray, "spans"]
    first: Int[AnyArray, "spans"]
    last: Int[AnyArray, "spans"]

    @classmethod
    def of(cls, table: Bool[np.ndarray, "rows steps"]) -> Spans:
        padded = np.pad(table, ((0, 0), (1, 1)))
        row, edge = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), table.shape[1] + 1)
        return cls(*(part.astype(np.int32) for part in (row[::2], edge[::2], edge[1::2] - 1)))

    @classmethod
    def of_periods(cls, rules: Rules) -> Spans:
        first = np.flatnonzero(np.diff(rules.period, prepend=-1)).astype(np.int32)
        return cls(
            rules.period[first], first, np.append(first[1:], np.int32(len(rules.period))) - 1
        )


def travel_steps_of(
    clock: Clock, minutes: Float[np.ndarray, "*trips"], exists: Bool[np.ndarray, "*trips"]
) -> Int[np.ndarray, "*trips"]:
    """The steps that trips take. One so long that no activity could follow it does not exist."""
    steps = clock.to_steps(minutes)
    steps[~exists | (steps >= clock.steps)] = clock.shortest_trip - 1
    return steps


def stay_steps_of(clock: Clock, minutes: ArrayLike) -> Int[np.ndarray, "*stays"]:
    """The steps of minimum durations."""
    return clock.to_steps(minutes).clip(min=1)


def make_rules(
    clock: Clock,
    period: Int[np.ndarray, "steps"],
    travel_steps: Int[np.ndarray, "periods modes zones zones"],
    mode_class: tuple[int, ...],
    is_open: Bool[np.ndarray, "free steps"],
    is_present: Bool[np.ndarray, "free zones"],
    min_minutes: Float[np.ndarray, "free"],
) -> Rules:
    """Fill the tables, and add home to those of the free activities."""
    classes = np.arange(max(mode_class) + 1)
    longest = travel_steps.max(axis=(0, 2, 3)) * (classes[:, None] == mode_class)
    at_home = HOME_MINUTES if clock.continuous else 0
    return Rules(
        clock=clock,
        mode_class=mode_class,
        transfers=tuple(map(tuple, (classes[:, None] == classes).tolist())),
        longest_trip=() if clock.continuous else tuple(longest.max(axis=1, initial=1).tolist()),
        min_steps=tuple(stay_steps_of(clock, np.append(at_home, min_minutes)).tolist()),
        period=period,
        travel_steps=travel_steps,
        open=np.vstack([np.ones(clock.steps, bool), *is_open]),
        present=np.vstack([np.ones(travel_steps.shape[-1], bool), *is_present]),
        ends=None,
    )
