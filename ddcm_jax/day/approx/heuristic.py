"""The parts of a value that need no learning: running sums of the utilities along the clock.

A *layer* is the part of the day in which one agenda item is the next to do. The heuristic
values each as one tour to that item, relative to a day at home. The network learns the rest.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.day.approx.anchors import (
    HOME_TO_ITEM,
    IMPOSSIBLE,
    ITEM_TO_HOME,
    ITEM_TO_ITEM,
    UNLIKELY,
    Anchors,
    known_or_unlikely,
)
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import stay_utility

MIN_SHARE = 1e-4
UNFORESEEN = -4.0  # added to the lowest heuristic value, where the heuristic finds no route


class Heuristic(NamedTuple):
    """A closed-form approximation of one person's values.

    `home`, `from_item` and `on_arrival` are relative to `tour`. Targets are the next item and home.
    """

    pending: Bool[Array, "layers"]  # an item is still to do
    clock: Float[Array, "steps"]  # the utility of being at home for the rest of the day
    tour: Float[Array, "layers"]
    class_share: Float[Array, "layers classes"]  # the log of each class's share of tours
    ways: Float[Array, "layers ways steps classes"]
    home: Float[Array, "layers steps"]
    from_item: Float[Array, "layers steps classes targets"]
    on_arrival: Float[Array, "layers steps classes targets"]


def following(by_layer: Array) -> Array:
    return jnp.concatenate([by_layer[1:], by_layer[-1:]])


def side_by_side(*columns: ArrayLike) -> Float[Array, "... columns"]:
    return jnp.stack(jnp.broadcast_arrays(*columns), axis=-1)


def _running(combine: Callable, terms: Float[Array, "layers steps classes"]) -> Array:
    """Accumulate from each step to the last, 20 times faster on a CPU than `lax.cumlogsumexp`."""
    start = jnp.full_like(terms[:, 0], IMPOSSIBLE)
    totals = lax.scan(lambda a, b: (combine(a, b),) * 2, start, terms.swapaxes(0, 1), reverse=True)
    return totals[1].swapaxes(0, 1)


def heuristic_values(model: SafeModel, row: Int[Array, ""], anchors: Anchors) -> Heuristic:
    rules, utilities, person = model.day.rules, model.day.utilities, model.day.persons.take(row)
    agenda, steps = person.agenda, rules.clock.steps
    step, layer = np.arange(steps)[:, None], np.arange(len(agenda.zone) + 1)
    pending, minimum = layer < agenda.length, agenda.min_steps[layer, None, None]

    def for_the_rest(rate: Float[Array, "... steps"]) -> Array:
        return lax.cumsum(stay_utility(rules.clock, rate, 0, 0), rate.ndim - 1, reverse=True)

    at_home = for_the_rest(utilities.rate[person.segment, HOME, :, person.home])
    last_item_rate = utilities.item_rate[row, np.maximum(layer - 1, 0)]
    at_item = (for_the_rest(last_item_rate) - at_home)[..., None]
    direct, via = jax.tree.map(lambda x: x[:, :, rules.period], (anchors.direct, anchors.via))
    ways = known_or_unlikely(jnp.logaddexp(direct.utility, via.utility))

    def after(lag: Array, by_step: Float[Array, "layers steps classes"]) -> Array:
        """What `by_step` holds `lag` steps on, less the time at home that those steps cost."""
        later = jnp.take_along_axis(by_step, step + lag, 1, fill_value=IMPOSSIBLE)
        return later + at_home.at[step + lag].get(mode="fill", fill_value=0) - at_home[:, None]

    def now_or_later(by_step: Array, staying: ArrayLike = 0) -> Array:
        return _running(jnp.logaddexp, jnp.maximum(by_step, IMPOSSIBLE) - staying) + staying

    def going_home(arrived: Array) -> Array:
        lag = direct.fastest[:, ITEM_TO_HOME]
        return now_or_later(ways[:, ITEM_TO_HOME] + after(lag, arrived), at_item)

    back = following(going_home(jnp.zeros((len(layer), steps, 1))))
    start = model.entries.item[row, :, :-1, None] + after(minimum, back)
    leave_by = following(model.deadlines.away[row])[layer, :, agenda.zone[layer]]
    start = jnp.where(step + minimum <= leave_by[:, None], start, IMPOSSIBLE)
    starts_left = now_or_later(start)

    def going_to_item(way: int, staying: ArrayLike) -> Array:
        utility, fastest, mean, fast = (part[:, way] for part in direct)
        # Near a deadline only the fastest modes are in time.
        slow = jnp.maximum(1 - fast, MIN_SHARE)
        slower = jnp.maximum(jnp.round((mean - fastest) / slow).astype(jnp.int32), 1)
        straight = utility + jnp.logaddexp(
            jnp.log(fast) + after(fastest, start), jnp.log(slow) + after(fastest + slower, start)
        )
        stopping = via.utility[:, way] + after(via.fastest[:, way], starts_left) - staying
        stopping = _running(jnp.maximum, stopping) + staying
        return jnp.maximum(now_or_later(straight, staying), stopping)

    by_class = jnp.where(person.owns, going_to_item(HOME_TO_ITEM, 0), IMPOSSIBLE)
    tours = jax.nn.logsumexp(by_class, axis=-1, keepdims=True)
    tour = jnp.where(pending, known_or_unlikely(tours[:, 0, 0]), 0)[:, None, None]

    def relative(value: Array, without_item: float) -> Float[Array, "layers steps classes"]:
        known = value > IMPOSSIBLE / 2
        worst = jnp.min(value - tour, axis=1, where=known, initial=-IMPOSSIBLE, keepdims=True)
        unknown = jnp.where(known.any(axis=1, keepdims=True), worst + UNFORESEEN, UNLIKELY)
        value = jnp.where(known, value - tour, unknown)
        return jnp.where(pending[:, None, None], value, without_item)

    home = relative(tours, 0)
    to_home = jnp.where(step < model.deadlines.home[row, :, None, None], home, UNLIKELY)
    from_item = relative(going_to_item(ITEM_TO_ITEM, at_item), IMPOSSIBLE)
    return Heuristic(
        pending,
        at_home,
        tour[:, 0, 0],
        (by_class - tour)[:, 0],
        ways,
        home[..., 0],
        side_by_side(from_item, known_or_unlikely(going_home(to_home))),
        side_by_side(relative(starts_left, IMPOSSIBLE), to_home),
    )
