"""Arriving for a free activity: the sum over activities and over how long to stay.

In `Log` arithmetic this carries V for every (activity, τ). In `Linear` arithmetic the value of
arriving is a weighted sum of the values of leaving later, and the weights add up over activities in
advance. That leaves one row per step of lag, and one per activity for the stays past the cap on τ.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import with_row
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, Log, stay_or_leave, total
from ddcm_jax.day.rules import Rules


class FreeWeights(NamedTuple):
    entry: Float[Array, "steps free zones"]  # Linear: of staying on to the longest lag
    stay: Float[Array, "steps extra free zones"]  # Linear: at the cap, the longest lag − 1 later
    by_lag: Float[Array, "steps lags zones"] | None  # Linear only, in the order of `recent`


class FreeValues(NamedTuple):
    stays: Float[Array, "extra free classes zones lanes"]
    # A ring indexed by step. Linear: the values of leaving. Log: each activity's values at τ = 0.
    recent: Float[Array, "lags *free classes zones lanes"]


def _longest_lag(arithmetic: Arithmetic, rules: Rules) -> int:
    cap = rules.max_extra if isinstance(arithmetic, Linear) else 0
    return max(rules.min_steps) + cap


def free_weights(
    arithmetic: Arithmetic,
    rules: Rules,
    entry: Float[Array, "steps free zones"],
    stay: Float[Array, "steps extra free zones"],
) -> FreeWeights:
    """From the utilities of starting, minimum duration included, and of each further step."""
    if isinstance(arithmetic, Log) or entry.shape[1] == 0:
        return FreeWeights(arithmetic.lift(entry), arithmetic.lift(stay), None)
    longest, steps = _longest_lag(arithmetic, rules), rules.clock.steps
    step, lag = np.arange(steps)[:, None, None], np.arange(longest + 1)[:, None]
    extra = lag - np.array(rules.min_steps[1:])
    along = stay[
        np.minimum(step + lag, steps - 1),
        extra.clip(0, rules.max_extra),
        np.arange(entry.shape[1]),
    ]
    along = jnp.where(extra[..., None] >= 0, along, 0)
    utility = entry[:, None] + jnp.cumsum(along, axis=1) - along
    utility += rules.end_weight(np.arange(1, rules.agenda_purpose)[:, None], extra[..., None])
    weight = arithmetic.lift(jnp.where(extra[..., None] >= 0, utility, -jnp.inf))
    by_lag = weight.sum(axis=2).at[:, longest].set(0)
    in_ring_order = by_lag[step[..., 0], (lag.T - step[..., 0]) % (longest + 1)]
    # Past the day's end this only multiplies impossible values, so any step will do.
    at_cap = arithmetic.lift(stay[np.minimum(step.ravel() + longest - 1, steps - 1), -1:])
    return FreeWeights(weight[:, longest], at_cap, in_ring_order)


def no_free_values(arithmetic: Arithmetic, rules: Rules, lanes: int) -> FreeValues:
    free, row = len(rules.min_steps) - 1, (rules.classes, rules.zones, lanes)
    lags = _longest_lag(arithmetic, rules) + 1
    shapes: tuple[tuple[int, ...], ...]
    if isinstance(arithmetic, Linear):
        shapes = (1, free, *row), (lags, *row)
    else:
        shapes = (rules.max_extra + 1, free, *row), (lags, free, *row)
    return FreeValues(*(jnp.full(shape, arithmetic.zero, arithmetic.dtype) for shape in shapes))


def arrive_for_free_activities(
    arithmetic: Arithmetic,
    rules: Rules,
    discount: ArrayLike,
    step: Int[Array, ""],
    weights: FreeWeights,
    later: FreeValues,
    leave: Float[Array, "classes zones lanes"],
) -> tuple[Float[Array, "classes zones lanes"], FreeValues]:
    """The value of arriving at `step`, given that step's `weights` and its value of leaving."""
    lags = len(later.recent)
    entry, stay = weights.entry[:, None, :, None], weights.stay[:, :, None, :, None]
    if len(entry) == 0:
        return jnp.full_like(leave, arithmetic.zero), later
    if weights.by_lag is None:
        extra, nth = np.indices((*later.stays.shape[:2], 1, 1, 1), sparse=True)[:2]
        end_weight = rules.end_weight(1 + nth, extra)
        stays = stay_or_leave(arithmetic, later.stays, stay, leave, discount, end_weight)
        recent = with_row(later.recent, step % lags, stays[0])
        terms = [
            entry[free] + arithmetic.discounted(recent[(step + minimum) % lags, free], discount)
            for free, minimum in enumerate(rules.min_steps[1:])
        ]
    else:
        recent = with_row(later.recent, step % lags, leave)
        # These are made a step before their use, because a sum that reads only the carry
        # vectorises. Slot step − 2 holds the value of leaving at the longest lag less one.
        stays = stay_or_leave(arithmetic, later.stays, stay, recent[(step - 2) % lags], discount)
        terms = [weights.by_lag[slot, :, None] * recent[slot] for slot in range(lags)]
        terms += [entry[free] * later.stays[0, free] for free in range(len(entry))]
    return total(arithmetic, terms), FreeValues(stays, recent)
