"""Arriving for a free activity: the sum over activities and over how long to stay.

In `Log` arithmetic this carries V for every (activity, τ). In `Linear` arithmetic the value of
arriving is a weighted sum of the values of leaving later, and the weights add up over activities in
advance. That leaves one row per step of lag, and one per activity for the stays past the cap on τ.
Activities that `Tables.free_channels` tells apart form *sets*, and only a set's weights add up.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import row_of, with_row
from ddcm_jax.day.chunk_utility import PersonUtilities
from ddcm_jax.day.exact.arithmetic import (
    Arithmetic,
    Linear,
    Log,
    lifted,
    regrouped,
    stay_or_leave,
    total,
    weighted_sum,
)
from ddcm_jax.day.exact.tables import Tables


class FreeWeights(NamedTuple):
    entry: Float[Array, "steps free zones #lanes"]  # Linear: of staying on to the longest lag
    # Log: of the next step. Linear: at the cap, in the step before the longest lag.
    stay: Float[Array, "steps extra free zones #lanes"]
    by_lag: Float[Array, "steps lags sets zones"] | None  # Linear only, in the order of `recent`
    by_lane: Float[Array, "steps lags sets lanes"] | None = None  # a factor on `by_lag`

    @property
    def of_lags(self) -> list[Float[Array, "lags sets 1 #zones #lanes"]]:
        """The factors of the weights of one step's lags. Their product would not stay in cache."""
        assert self.by_lag is not None
        shared = self.by_lag[:, :, None, :, None]
        return [shared] if self.by_lane is None else [shared, self.by_lane[:, :, None, None]]


class FreeValues(NamedTuple):
    stays: Float[Array, "extra free classes zones lanes"]  # Linear: at the longest lag
    # A ring indexed by step. Linear: the values of leaving. Log: each activity's values at τ = 0.
    recent: Float[Array, "lags *free classes zones lanes"]


def _longest_lag(tables: Tables) -> int:
    return max(max(tables.min_steps) + tables.max_extra(1), 2)


def _ring_order(tables: Tables) -> Int[np.ndarray, "steps lags"]:
    """For each step, the lag less one that each row of `recent` stands for."""
    lags = _longest_lag(tables) - 1
    return (np.arange(lags) - np.arange(tables.clock.steps)[:, None] - 1) % lags


def free_weights(
    arithmetic: Arithmetic,
    tables: Tables,
    entry: Float[Array, "steps free zones"],
    stay: Float[Array, "steps extra free zones"],
) -> FreeWeights:
    """From the utilities of starting, minimum duration included, and of each further step."""
    steps, free = entry.shape[:2]
    if isinstance(arithmetic, Log) or free == 0:
        entry, stay = entry[..., None], jnp.roll(stay, -1, 0)[..., None]
        return FreeWeights(arithmetic.lift(entry), arithmetic.lift(stay), None)
    longest, step = _longest_lag(tables), np.arange(steps)[:, None]
    lag, sets = np.arange(1, longest + 1), tables.free_channels.shape[1]

    def add_activity(by_lag: Array, own: tuple[Array, ...]) -> tuple[Array, Array]:
        purpose, entry, stay = own
        extra = lag - tables.minimum(purpose)
        # Past the day's end this only multiplies impossible values, so any step will do.
        along = stay[np.minimum(step + lag, steps - 1), extra.clip(0, tables.max_extra(1))]
        along = jnp.where(extra[:, None] >= 0, along, 0)
        before = jnp.asarray(lag < lag[:, None], along.dtype)
        utility = entry[:, None] + jnp.matmul(before, along, precision="highest")
        if (ends := tables.end_weight(purpose, extra)) is not None:
            utility += ends[:, None]
        weight = arithmetic.lift(jnp.where(extra[:, None] >= 0, utility, -jnp.inf))
        return by_lag.at[:, :, (purpose - 1) % sets].add(weight[:, :-1]), weight[:, -1]

    each = (1 + jnp.arange(free), entry.swapaxes(0, 1), jnp.moveaxis(stay, 2, 0))
    nothing = jnp.zeros((steps, longest - 1, sets, entry.shape[2]), entry.dtype)
    by_lag, staying_on = lax.scan(add_activity, nothing, each)
    at_cap = arithmetic.lift(stay[np.minimum(step.ravel() + longest - 1, steps - 1), -1:])
    in_ring_order = by_lag[step, _ring_order(tables)]
    return FreeWeights(staying_on.swapaxes(0, 1)[..., None], at_cap[..., None], in_ring_order)


def for_lanes(
    arithmetic: Arithmetic, tables: Tables, weights: FreeWeights, added: PersonUtilities
) -> FreeWeights:
    """Multiply the shared weights by what each lane's person adds to starts and rates."""
    given = [own[:, 1:].T for own in (added.start, added.rate) if own is not None]
    if not given or not given[0].size:
        return weights
    start = 0 * given[0] if added.start is None else given[0]
    in_step = 0 * given[0] if added.rate is None else tables.clock.step_hours * given[-1]
    entered = np.c_[[*tables.min_steps[1:]]] if weights.by_lag is None else _longest_lag(tables)
    lag = 1 + _ring_order(tables)[..., None, None]
    return FreeWeights(
        arithmetic.times(weights.entry, arithmetic.lift(start + entered * in_step)[:, None]),
        arithmetic.times(weights.stay, arithmetic.lift(in_step)[:, None]),
        weights.by_lag,
        None if weights.by_lag is None else arithmetic.lift(start + lag * in_step),
    )


def no_free_values(arithmetic: Arithmetic, tables: Tables, lanes: int) -> FreeValues:
    free, row = len(tables.min_steps) - 1, (tables.rules.classes, tables.rules.zones, lanes)
    shapes: tuple[tuple[int, ...], ...]
    if isinstance(arithmetic, Linear):
        shapes = (1, free, *row), (_longest_lag(tables) - 1, *row)
    else:
        shapes = (tables.max_extra(1) + 1, free, *row), (max(tables.min_steps), free, *row)
    return FreeValues(*(jnp.full(shape, arithmetic.zero, arithmetic.dtype) for shape in shapes))


def arrive_for_free_activities(
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    step: Int[Array, ""],
    weights: FreeWeights,
    later: FreeValues,
    next_leave: Float[Array, "classes zones lanes"],
) -> tuple[Float[Array, "channels zones lanes"], FreeValues]:
    """The value of arriving at `step`, given its `weights` and the value of leaving in the next."""
    lags, (channels, sets, _) = len(later.recent), tables.free_channels.shape
    entry, stay = weights.entry[:, None], weights.stay[:, :, None]
    if len(entry) == 0:
        return jnp.full((channels, *next_leave.shape[1:]), arithmetic.zero, entry.dtype), later
    if weights.by_lag is None:
        extra, nth = np.indices((*later.stays.shape[:2], 1, 1, 1), sparse=True)[:2]
        ends = lifted(arithmetic, tables.end_weight(1 + nth, extra))
        stays = stay_or_leave(arithmetic, later.stays, stay, next_leave, discount, ends)
        recent = with_row(later.recent, (step + 1) % lags, stays[0])
        terms = []
        each = [
            entry[free] + arithmetic.discounted(recent[(step + minimum) % lags, free], discount)
            for free, minimum in enumerate(tables.min_steps[1:])
        ]
    else:
        recent = with_row(later.recent, (step + 1) % lags, next_leave)
        # These are made a step before their use, because a sum that reads only the carry
        # vectorises. This step's slot holds the value of leaving at the longest lag less one.
        stays = stay_or_leave(arithmetic, later.stays, stay, row_of(recent, step % lags), discount)
        terms = weighted_sum(*weights.of_lags, recent[:, None])
        each = [entry[free] * later.stays[0, free] for free in range(len(entry))]
    if sets > 1:  # Fused with the stacking or the reshaping, the sum would not vectorise.
        each = [lax.optimization_barrier(jnp.stack(each))]
        by_set = lax.optimization_barrier(total(arithmetic, terms + each))
    else:
        by_set = total(arithmetic, terms + each)
    by_set = by_set.reshape(-1, *next_leave.shape[1:])
    table = tables.free_channels.reshape(channels, -1)
    return regrouped(arithmetic, table, by_set), FreeValues(stays, recent)
