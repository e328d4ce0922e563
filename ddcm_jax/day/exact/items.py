"""The value of starting an agenda item, given the values of the layer that follows it."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ddcm_jax.day.chunk_utility import ItemUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear, lifted, stay_or_leave
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.exact.weights import MAX_HOME_DISCOUNT, Scaling
from ddcm_jax.day.persons import Item


class ItemArrival(NamedTuple):
    value: Float[Array, "steps classes lanes"]
    ignoring_window: Float[Array, "steps classes lanes"]  # at the steps in and next to it
    offset: Float[Array, "lanes"]  # the utility taken out of both to keep them in range
    magnitude: Float[Array, "lanes"]


def arrive_for_item(
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    scaling: Scaling,
    item: Item,
    utilities: ItemUtilities,
    leave: Float[Array, "steps classes lanes"],
) -> ItemArrival:
    """The value of starting each lane's agenda item, given the value of leaving it afterwards."""
    steps, listed = tables.clock.steps, tables.rules.agenda_purpose
    step, (opens, closes) = jnp.arange(steps)[:, None], tables.window_steps(item)
    ready = step + tables.item_steps(item.min_steps)
    may_start = item.exists & (step >= opens) & (step <= closes) & (ready < steps)
    ready = jnp.minimum(ready, steps - 1)
    extra = np.arange(tables.max_extra(listed) + 1)[:, None, None]
    each_extra = (listed, np.arange(len(extra) + 1)[:, None], item.min_steps)
    curve = tables.stay_curve(utilities.duration, utilities.length, *each_extra)
    # Behind a barrier, or they would be worked out again for each step.
    curve, end = lax.optimization_barrier((curve, tables.end_weight(listed, extra, item.min_steps)))
    ends, stay = lifted(arithmetic, end), tables.stay_utility(utilities.rate.T, curve)
    stay -= scaling.charge[:, None, None]

    # Only steps that a minimum duration can cover enter the running sum, to keep it precise.
    first = jnp.min(jnp.where(may_start, step, steps), axis=0)
    last = jnp.max(jnp.where(may_start, ready, 0), axis=0)
    by_step = tables.step_utility(utilities.rate.T) - scaling.charge[:, None]
    covered = jnp.where((step >= first) & (step < last), by_step, 0)
    before = jnp.cumsum(covered, axis=0) - covered
    entry = utilities.start.T + scaling.shift + jnp.take_along_axis(before, ready, axis=0) - before
    entry = jnp.where(may_start, entry + curve[0], -jnp.inf)
    best = jnp.nan_to_num(lax.stop_gradient(entry).max(axis=0), neginf=0)
    magnitude = jnp.abs(covered).sum(axis=0) + jnp.abs(best)

    def visit(entry: Array, leave: Array) -> Array:
        def earlier(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            values = stay_or_leave(arithmetic, later, *now, discount, ends)
            return values, values[0]

        end = jnp.full((len(extra), *leave.shape[1:]), arithmetic.zero, leave.dtype)
        _, stays = lax.scan(earlier, end, (arithmetic.lift(stay)[:, :, None], leave), reverse=True)
        onward = arithmetic.discounted(jnp.take_along_axis(stays, ready[:, None], axis=0), discount)
        return arithmetic.times(arithmetic.lift(entry)[:, None], onward)

    def by_start_and_end(entry: Array) -> Float[Array, "lanes steps steps"]:
        """The utilities that `visit` sums over."""
        earned, beyond = jnp.cumsum(by_step, axis=0) - by_step, (step - len(extra) + 1).clip(min=0)
        capped = np.minimum(np.arange(steps), len(extra) - 1)
        by_extra = curve[capped] - curve[0] + beyond * (curve[-1] - curve[-2])
        by_extra += 0 if end is None else end[capped, 0]
        entry -= jnp.take_along_axis(earned, ready, axis=0)
        entry, earned, by_extra = lax.optimization_barrier((entry.T, earned.T, by_extra.T))
        stayed = step.T - ready.T[:, :, None]
        utility = jax.vmap(lambda own, at: own[at])(by_extra, stayed.clip(min=0))
        return jnp.where(stayed >= 0, entry[:, :, None] + earned[:, None] + utility, -jnp.inf)

    if isinstance(arithmetic, Linear):
        # A day holds each item once, so dividing by the most that the item can magnify a value
        # changes no choice. A further class, whose every departure weighs 1, measures that.
        if leave.shape[1] >= steps:  # as when the zone is chosen; the visit is then a matrix
            root = math.sqrt(arithmetic.end)
            matrix = jnp.exp(by_start_and_end(entry - best) + math.log(root))
            value = jnp.einsum("lse,ecl->scl", matrix, leave / root, precision="highest")
            gain = matrix.sum(axis=(1, 2)) / root
            magnitude += jnp.abs(by_step).sum(axis=0)
        else:
            both = visit(entry - best, jnp.concatenate([leave, jnp.ones_like(leave[:, :1])], 1))
            value, gain = both[:, :-1], both[:, -1].sum(axis=0)
        gain = lax.stop_gradient(gain).clip(min=1) * tables.longest_lag * MAX_HOME_DISCOUNT
        value, offset = value / gain, best + jnp.log(gain)
    else:
        value, offset = visit(entry, leave), jnp.zeros_like(best)
    window = arithmetic.lift(jnp.log(tables.window_weight(item, step)))[:, None]
    return ItemArrival(arithmetic.times(window, value), value, offset, magnitude)
