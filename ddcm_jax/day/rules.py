"""The rules of a day, as tables. This is the only place where a rule is written.

The solver, the sampler, the step function, the learners' mask, the feasibility sweep and the check
of diaries all read these tables, so a rule that `make_rules` adds to one of them holds in all.

| rule | table | read through |
| --- | --- | --- |
| Which trips exist, and when they arrive | `period`, `travel_steps` | `trip` |
| Which modes may follow which | `mode_class`, `transfers` | `usable_modes`, `after_transfers` |
| Where and when a purpose may start | `offered`, and the agenda | `startable` |
| How long a stay may last | `min_steps`, `ends` | `minimum`, `end_weight`, `may_end` |
| How the day must end | | `completes` |

Purposes are numbered from home, through the free activities, to the next agenda item. A mode's
*class* is its vehicle, and class 0 needs none.
"""

from collections.abc import Callable, Sequence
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
    longest_trip: tuple[int, ...] = field(pytree_node=False)  # by class
    longest_same_zone_trip: int = field(pytree_node=False)
    min_steps: tuple[int, ...] = field(pytree_node=False)  # by purpose
    period: Int[AnyArray, "steps"]
    travel_steps: Int[AnyArray, "periods modes zones zones"]  # 0 where there is no such trip
    offered: Bool[AnyArray, "purposes steps zones"]
    # The log of the weight, at most 1, of leaving after a stay of each length. The last length
    # stands for all longer ones. None allows any length from the minimum on, and costs nothing.
    ends: Float[AnyArray, "purposes+1 lengths"] | None

    @property
    def classes(self) -> int:
        return len(self.longest_trip)

    @property
    def zones(self) -> int:
        return self.offered.shape[-1]

    @property
    def agenda_purpose(self) -> int:
        """The number of the purpose "the next agenda item"."""
        return len(self.min_steps)

    def trip(self, step: AnyArray, mode: AnyArray, origin: AnyArray, destination: AnyArray) -> Trip:
        """The trips that leave at `step`. A slice for `mode` or a zone selects several."""
        entry = (self.period[step], mode, origin, destination)
        travel = self.travel_steps[entry]
        return Trip(entry, step + travel, travel > 0)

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

    def after_transfers(
        self, plus: Callable[[Array, Array], Array], by_class: Array, *, forward: bool = False
    ) -> Array:
        """Sum values by the class left by into values by the class that one came by.

        With `forward`, it sums the other way round, as a sweep forward in time needs.
        """
        table = np.array(self.transfers).T if forward else np.array(self.transfers)
        if (table == np.eye(self.classes)).all():
            return by_class
        return jnp.stack([reduce(plus, by_class[np.flatnonzero(row)]) for row in table])

    def may_go_home(self, home: AnyArray, zone: AnyArray, from_home: AnyArray) -> AnyArray:
        """Whether a trip to `zone` may end at home."""
        return (zone == home) & ~from_home

    def may_start_item(self, item: Item, arrival: Int[AnyArray, "*trips"]) -> AnyArray:
        """Whether an agenda item may start on arriving in its zone at this step."""
        return item.exists & (arrival >= item.first_start) & (arrival <= item.last_start)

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
        free = jnp.moveaxis(self.offered[1:], 0, -1)[arrival, zone]
        to_item = (zone == item.zone) & self.may_start_item(item, arrival)
        allowed = jnp.concatenate([to_home[..., None], free, to_item[..., None]], axis=-1)
        minimum = self.minimum(np.arange(self.agenda_purpose + 1), item.min_steps)
        return allowed & (arrival[..., None] + minimum <= self.clock.steps)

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
        """Whether a day may end at this purpose, with this many agenda items not yet started."""
        return (purpose == HOME) & (items_left == 0)


def travel_steps_of(
    clock: Clock, minutes: Float[np.ndarray, "*trips"]
) -> Int[np.ndarray, "*trips"]:
    """The steps that trips take, and 0 for one so long that no activity could follow it."""
    steps = clock.to_steps(minutes)
    steps[steps >= clock.steps] = 0
    return steps


def make_rules(
    clock: Clock,
    period: Int[np.ndarray, "steps"],
    travel_steps: Int[np.ndarray, "periods modes zones zones"],
    mode_class: tuple[int, ...],
    hours: Float[np.ndarray, "free 2"],
    min_minutes: Float[np.ndarray, "free"],
    sizes: Sequence[Float[np.ndarray, "zones"]],
) -> Rules:
    """Fill the tables. `hours` holds each free activity's opening and closing time."""
    offered = np.ones((1 + len(sizes), clock.steps, travel_steps.shape[-1]), bool)
    for purpose, ((opens, closes), size) in enumerate(zip(hours, sizes, strict=True), start=1):
        offered[purpose] = clock.open_steps(opens, closes)[:, None] & (size > 0)
    classes = np.arange(max(mode_class) + 1)
    longest = travel_steps.max(axis=(0, 2, 3)) * (classes[:, None] == mode_class)
    return Rules(
        clock=clock,
        mode_class=mode_class,
        transfers=tuple(map(tuple, (classes[:, None] == classes).tolist())),
        longest_trip=tuple(longest.max(axis=1, initial=1).tolist()),
        longest_same_zone_trip=int(np.diagonal(travel_steps, 0, 2, 3).max(initial=1)),
        min_steps=(1, *clock.to_steps(min_minutes).tolist()),
        period=period,
        travel_steps=travel_steps,
        offered=offered,
        ends=None,
    )
