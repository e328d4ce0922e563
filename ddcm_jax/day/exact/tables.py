"""The rules as weights on the solver's steps. Only here do the grid and continuous time differ.

On the grid every weight is 0 or 1. In continuous time the steps' middles are the nodes of a
quadrature rule for the integral over departure times:

- A trip arrives between two nodes, and is split between them linearly.
- A start or an end weighs 1 at nodes well inside its limits. The three nodes next to a limit have
  Gregory's end correction, which makes the sum exact for a quadratic integrand.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.clock import GRID_MINUTES, Clock
from ddcm_jax.day.persons import Item
from ddcm_jax.day.rules import HOME, Rules, Spans
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import duration_term, length_utility

CORRECTED_NODES = 3
LENGTH_POINTS = 32  # at which a length curve is read among those nodes
# Added to their weights and the next one's, for an integral that fades out between the last two.
TAPER = np.array([0, 0, -1 / 12, 1 / 12 - 1], np.float32)
MAX_END_WEIGHT = 2.0
MAX_FAR_LAGS = 12  # which are kept apart if more unused ones than that lie before them


def edge_weight(node: AnyArray, limit: AnyArray, first: AnyArray) -> Float[AnyArray, "*nodes"]:
    """The weights of nodes, from `first` on, for an integral from `limit` on. All are in steps."""
    xp, offset, nth = (node + limit).__array_namespace__(), limit - first, node - first
    mass, moment = -offset - 1 / 2, 1 / 12 - offset**2 / 2
    # The cap keeps the second node's weight positive when `limit` is far before `first`.
    third = xp.minimum(-(offset**3) / 3 - moment, moment + 3 / 4) / 2
    second = moment - 2 * third
    corrections = (nth == 0) * (mass - second - third) + (nth == 1) * second + (nth == 2) * third
    return (nth >= 0) + corrections


def span_weight(step: AnyArray, begin: AnyArray, end: AnyArray) -> Float[AnyArray, "*steps"]:
    """The weight of a step's middle in an integral from `begin` to `end`, which are in steps."""
    xp = begin.__array_namespace__()
    after = edge_weight(step, begin - 1 / 2, xp.floor(begin))
    before = edge_weight(-step, 1 / 2 - end, 1 - xp.ceil(end))
    overlap = xp.clip(xp.minimum(step + 1, end) - xp.maximum(step, begin), 0, 1)
    return xp.where((end - begin >= CORRECTED_NODES) & (overlap > 0), after + before - 1, overlap)


class Leg(NamedTuple):
    """A share of the trips that leave in one step, which all arrive in the same step."""

    part: int  # which of the step's periods they belong to
    share: Float[Array, "*trips"] | None  # None for all
    lag: Int[Array, "*trips"]  # 1 for the earliest step that any trip can reach, and 0 for no trip


class Lags(NamedTuple):
    """The values of `Leg.lag` in one class. A freak trip adds only its own."""

    near: int  # all from 1 to this, which covers the trips within a zone
    far: tuple[int, ...]

    @classmethod
    def of(cls, used: Int[np.ndarray, "lags"], same_zone: int) -> Lags:
        """From the lags that are `used`, in order."""
        used = np.union1d(used, np.arange(1, same_zone + 1)).tolist()
        for count in range(max(len(used) - MAX_FAR_LAGS, 1), len(used)):
            if used[count] - used[count - 1] > MAX_FAR_LAGS:
                return cls(used[count - 1], tuple(used[count:]))
        return cls(used[-1], ())

    @property
    def each(self) -> Int[np.ndarray, "lags"]:
        return np.array([*range(1, self.near + 1), *self.far])

    def position(self, lag: Int[Array, "*trips"]) -> Int[Array, "*trips"]:
        """Where a lag stands in `each`, counted from 1. No trip stays 0."""
        if not self.far:
            return lag
        return sum(((lag >= own).astype(lag.dtype) for own in self.far), lag.clip(max=self.near))


class Tables(PyTreeNode):
    """The rules, and the weights that stand for them. Times are in the steps of `clock`."""

    clock: Clock = field(pytree_node=False)
    behaviour: Behaviour = field(pytree_node=False)
    candidates: int = field(pytree_node=False)  # the most agenda items that may be the next
    lags: tuple[Lags, ...] = field(pytree_node=False)  # by channel
    same_zone_lags: int = field(pytree_node=False)
    min_steps: tuple[int, ...] = field(pytree_node=False)  # by purpose; home has 1
    rules: Rules  # with the behaviour's classes
    period: Int[AnyArray, "steps parts"]  # a step has several if a period begins within it
    period_share: Float[AnyArray, "steps parts"]
    run: Int[AnyArray, "steps"]  # the same for neighbours with the same periods and shares
    opening: Float[AnyArray, "purposes steps"]  # the weight of a start
    # The periods in which a step's arrivals may have left, and then −1.
    recent_periods: Int[AnyArray, "steps recent"]

    @property
    def fineness(self) -> int:
        """The number of the rules' steps in one of these."""
        return self.rules.clock.steps // self.clock.steps

    @property
    def longest_lag(self) -> int:
        return max(int(own.each[-1]) for own in self.lags)

    def max_extra(self, purpose: int) -> int:
        """The τ from which every further step of a stay has the same weights.

        All free activities have the same.
        """
        kind = 2 if purpose == self.rules.agenda_purpose else min(purpose, 1)
        curved = math.ceil(self.behaviour.last_knot[kind] / self.clock.step_minutes)
        if not self.clock.continuous:
            return max(self.rules.max_extra, curved)
        at_home = self.rules.min_steps[HOME] / self.fineness
        rising = self.clock.duration_cap_minutes / self.clock.step_minutes + max(at_home - 1, 1 / 2)
        longest = max(rising, at_home + CORRECTED_NODES, self.rules.end_span / self.fineness + 1)
        return min(math.ceil(max(longest, curved)), self.clock.steps)

    @property
    def free_channels(self) -> Bool[np.ndarray, "channels sets classes"]:
        """By which channel one arrives for each set of free activities, with each class.

        All of them form one set, unless their trips or the persons' factors tell them apart.
        """
        behaviour = self.behaviour
        serves = behaviour.serves[:, 1 : self.rules.agenda_purpose]
        if (serves == serves[:, :1]).all() and not {"start", "rate"} & {*behaviour.personal_parts}:
            serves = serves.any(axis=1, keepdims=True)
        return serves[:, :, None] & self.channel_classes[:, None]

    @property
    def channel_classes(self) -> Bool[np.ndarray, "channels classes"]:
        return np.equal.outer(self.behaviour.channel_class, range(self.rules.classes))

    @property
    def departure_utility(self) -> float:
        """The log of the time that a step stands for, in the units of the density."""
        return math.log(self.clock.step_minutes / GRID_MINUTES) if self.clock.continuous else 0.0

    def legs(
        self, step: Array, minutes: Float[Array, "parts *trips"] | None, origin: Array | slice
    ) -> list[Leg]:
        """Split the trips that leave `origin` by way, given `minutes` in the step's periods."""
        legs, by_way = [], partial(self.behaviour.by_way, axis=0)
        for part in range(self.period.shape[1]):
            steps = by_way(self.rules.travel_steps[self.period[step, part], :, origin])
            if minutes is None:
                return [Leg(part, None, steps)]
            legs += self.split(part, steps, by_way(minutes[part]), self.period_share[step, part])
        return legs

    def split(
        self,
        part: int,
        steps: Int[Array, "*trips"],
        minutes: Float[Array, "*trips"],
        share: Float[AnyArray, ""] | float,
    ) -> list[Leg]:
        """The two legs of trips in continuous time, which take so many of the rules' `steps`."""
        length = minutes / self.clock.step_minutes
        whole = lax.stop_gradient(jnp.floor(length))
        return [
            Leg(part, own * share, jnp.where(steps >= 0, whole + lag, 0).astype(jnp.int16))
            for lag, own in ((1, 1 - (length - whole)), (2, length - whole))
        ]

    def item_steps(self, item_minimum: AnyArray) -> Int[AnyArray, "*items"]:
        """The first node at which an agenda item can end, counted from its start."""
        return (item_minimum + self.fineness // 2) // self.fineness

    def minimum(self, purpose: ArrayLike, item_minimum: ArrayLike = 0) -> Int[Array, "*stays"]:
        """The steps of a stay before τ starts to count. `item_minimum` is in the rules' steps."""
        shared = jnp.array([*self.min_steps, 0], jnp.int32)[purpose]
        listed = jnp.equal(purpose, self.rules.agenda_purpose)
        return jnp.where(listed, self.item_steps(item_minimum), shared)

    def end_weight(
        self, purpose: ArrayLike, extra: ArrayLike, item_minimum: ArrayLike = 0
    ) -> Float[Array, "*stays"] | None:
        """The log of the weight of leaving at τ = `extra`, or None if that is always 1."""
        rules = self.rules
        if not self.clock.continuous:
            return (
                None
                if rules.ends is None
                else jnp.asarray(rules.end_weight(purpose, extra, item_minimum))
            )
        least, steps = rules.minimum(purpose, item_minimum), self.minimum(purpose, item_minimum)
        first = jnp.maximum(self.item_steps(least), steps)
        nodes = first[..., None] + np.arange(CORRECTED_NODES)  # the only logs to take
        logs = jnp.log(edge_weight(nodes, least[..., None] / self.fineness, first[..., None]))
        weight = jnp.where((nth := steps + extra - first) < 0, -jnp.inf, 0)
        for own in range(CORRECTED_NODES):
            weight = jnp.where(nth == own, logs[..., own], weight)
        return weight + rules.end_weight(purpose, (steps + extra) * self.fineness - least, least)

    def length_weight(
        self,
        length: Float[Array, "*stays knots+1"],
        purpose: ArrayLike,
        extra: ArrayLike,
        item_minimum: ArrayLike = 0,
    ) -> Float[Array, "*stays"]:
        """What a `length` curve adds to a stay that ends at τ = `extra`.

        It may be steep where no node reads it, as may the rate on top of it. So the first nodes
        get the true mean of both between them.
        """

        def curve(values: Array, steps: Array) -> Array:
            return length_utility(self.behaviour.knots, values, steps * self.clock.step_minutes)

        def log_mean(steps: Array, weight: Array) -> Array:
            share = weight / weight.sum(axis=-1, keepdims=True)
            earned = length[..., -1:] * (steps - first) * self.clock.step_hours
            return jax.nn.logsumexp(curve(length[..., None, :], steps) + earned, axis=-1, b=share)

        steps = self.minimum(purpose, item_minimum)
        least = self.rules.minimum(purpose, item_minimum)
        if not self.clock.continuous:
            return curve(length, steps + extra)
        first = jnp.maximum(self.item_steps(least), steps)[..., None]
        nodes, limit = first + np.arange(CORRECTED_NODES + 1), least[..., None] / self.fineness
        end = first + CORRECTED_NODES
        points = limit + (end - limit) * (np.arange(LENGTH_POINTS) + 0.5) / LENGTH_POINTS
        error = log_mean(points, (end - points).clip(max=1))
        error -= log_mean(nodes, edge_weight(nodes, limit, first) + TAPER)
        return curve(length, steps + extra) + jnp.where(steps + extra < end[..., 0], error, 0)

    def stay_curve(
        self,
        duration: Float[Array, "*stays"],
        length: Float[Array, "*stays knots+1"] | None,
        *stay: ArrayLike,
    ) -> Float[Array, "*stays"]:
        """All of a stay's utility that depends on its length alone. `stay` is as below."""
        growth = duration * self.duration_term(*stay)
        return growth if length is None else growth + self.length_weight(length, *stay)

    def duration_term(
        self, purpose: ArrayLike, extra: ArrayLike, item_minimum: ArrayLike = 0
    ) -> Float[Array, "*stays"]:
        """What multiplies the `duration` parameter in a whole stay that ends at τ = `extra`."""
        least = self.rules.minimum(purpose, item_minimum) / self.fineness
        return duration_term(self.clock, self.minimum(purpose, item_minimum) - least + extra)

    def step_utility(self, rate: Float[Array, "steps *rest"]) -> Float[Array, "steps *rest"]:
        """The utility that a rate gives from each node to the next, or to the day's end."""
        if self.clock.continuous:
            rate = (rate + jnp.concatenate([rate[1:], jnp.zeros_like(rate[:1])])) / 2
        return self.clock.step_hours * rate

    def stay_utility(
        self, rate: Float[Array, "steps *rest"], curve: Float[Array, "extra+1 *rest"]
    ) -> Float[Array, "steps extra *rest"]:
        """The utility of staying for one more step, at each step and τ, from a `stay_curve`."""
        growth = jnp.diff(curve, axis=0)
        length = np.ones((self.clock.steps, *[1] * rate.ndim))
        length[-1] -= self.clock.continuous / 2
        return self.step_utility(rate)[:, None] + length * growth

    def window_weight(self, item: Item, step: Int[Array, "*steps"]) -> Float[Array, "*steps"]:
        """The weight of starting agenda items at these steps."""
        if not self.clock.continuous:
            return self.rules.may_start_item(item, step) * 1.0
        first, last = self.rules.window(item)
        return item.exists * span_weight(step, first / self.fineness, last / self.fineness)

    def window_share(self, item: Item, other: Item, step: Int[Array, "*steps"]) -> Array:
        """The share of an item's starts in these steps that lie in another item's window too."""
        if not self.clock.continuous:
            return self.rules.may_start_item(other, step) * 1.0
        (first, last), (opens, closes) = self.rules.window(item), self.rules.window(other)
        first = jnp.maximum(first, step * self.fineness)
        last = jnp.minimum(last, (step + 1) * self.fineness)
        both = jnp.minimum(last, closes) - jnp.maximum(first, opens)
        return both.clip(min=0) / (last - first).clip(min=1)

    def window_steps(self, item: Item) -> tuple[Int[AnyArray, "*items"], Int[AnyArray, "*items"]]:
        """The first and last step at which the value of starting an agenda item may be needed."""
        (first, last), margin = self.rules.window(item), int(self.clock.continuous)
        return first // self.fineness - margin, last // self.fineness + margin


def make_tables(region: Region) -> Tables:
    behaviour, clock = Behaviour.of(region), region.clock
    rules = behaviour.refined(region.rules)
    fineness, purposes = rules.clock.steps // clock.steps, np.arange(rules.agenda_purpose)
    by_step = rules.period.reshape(clock.steps, fineness)
    cells = np.arange(clock.steps)[:, None] * len(rules.travel_steps) + by_step
    counts = np.bincount(cells.ravel(), minlength=clock.steps * len(rules.travel_steps))
    share = counts.reshape(clock.steps, -1) / fineness
    period = np.argsort(-share, axis=1, kind="stable")[:, : np.count_nonzero(share, axis=1).max()]
    opening = rules.open * 1.0
    if clock.continuous:
        hours = Spans.of(rules.open)
        weights = span_weight(
            np.arange(clock.steps)[:, None], hours.first / fineness, (hours.last + 1) / fineness
        )
        opening = (purposes[:, None] == hours.row) @ weights.T
        opening[HOME] = 1

    def lags_of(travel_steps: Int[np.ndarray, "*trips"]) -> Int[np.ndarray, "lags"]:
        is_used = np.zeros(int(travel_steps.max(initial=0)) + 2, bool)
        is_used[travel_steps] = True  # a missing trip's −1 marks the spare last place
        steps = np.flatnonzero(is_used[:-1])
        if not clock.continuous:
            return np.union1d(steps[steps > 0], 1)
        # The rules' steps are rounded, so the true minutes may lie on either side.
        whole = np.append(steps + np.array([[-1], [1]]), 0).clip(min=0) // fineness
        return np.union1d(whole + 1, whole + 2)

    by_class = [rules.travel_steps[:, rules.modes_of(own)] for own in range(rules.classes)]
    same_zone = [int(lags_of(np.diagonal(own, 0, 2, 3))[-1]) for own in by_class]
    lags = tuple(map(Lags.of, map(lags_of, by_class), same_zone, strict=True))
    longest = max(int(own.each[-1]) for own in lags)
    so_far = np.cumsum(np.pad(share > 0, ((longest, 0), (0, 0))), axis=0)
    is_recent = so_far[longest:] > so_far[: clock.steps]
    recent = np.sort(np.where(is_recent, np.arange(share.shape[1]), -1))[:, ::-1]
    return Tables(
        clock=clock,
        behaviour=behaviour,
        candidates=region.persons.agenda.most_candidates,
        lags=tuple(lags[own] for own in behaviour.channel_class),
        same_zone_lags=max(same_zone),
        min_steps=(1, *(max((own + fineness // 2) // fineness, 1) for own in rules.min_steps[1:])),
        rules=rules,
        period=period.astype(np.int32),
        period_share=np.take_along_axis(share, period, axis=1),
        run=np.cumsum(np.diff(share, axis=0, prepend=0).any(axis=1), dtype=np.int32),
        opening=opening,
        recent_periods=recent[:, : is_recent.sum(axis=1).max()].astype(np.int32),
    )
