"""The network's inputs for one person, each scaled to about 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.day.approx.anchors import Anchors
from ddcm_jax.day.approx.features import bumps
from ddcm_jax.day.approx.heuristic import Heuristic, following, side_by_side
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.rules import HOME

CLOCK_BUMPS = 24
HOURS_AHEAD, HOURS_PAST = np.array([0.3, 1.0, 3.0, 9.0]), np.array([0.3, 1.0])
TYPICAL_TRIP = -4.0


class Inputs(NamedTuple):
    person: Float[Array, "classes features"]
    agenda: Float[Array, "layers 1 1 features"]
    clock: list[Float[Array, "..."]]  # they broadcast to (layers, steps, classes, features)
    attraction: Float[Array, "zones 1"]
    onward: Float[
        Array, "layers classes zones features"
    ]  # feature 0 is the fastest modes' log share


def _squashed(utility: Array) -> Array:
    return 3 * jnp.tanh(utility / 10)


def network_inputs(
    model: SafeModel, row: Int[Array, ""], anchors: Anchors, heuristic: Heuristic
) -> Inputs:
    """Build a person's inputs. They ignore an agenda's padding, and so the other persons."""
    rules, utilities, person = model.day.rules, model.day.utilities, model.day.persons.take(row)
    agenda, steps, hours = person.agenda, rules.clock.steps, rules.clock.step_hours
    step, layer, pending = np.arange(steps), np.arange(len(agenda.zone) + 1), heuristic.pending
    previous = np.maximum(layer - 1, 0)
    opens = jnp.where(pending, agenda.first_start[layer], steps)
    closes = jnp.where(pending, agenda.last_start[layer], steps)
    minimum = jnp.where(pending, agenda.min_steps[layer], 0)

    def and_next(part: Array) -> Array:
        later = jnp.where(pending.reshape(-1, *[1] * (part.ndim - 1)), following(part), 0)
        return jnp.concatenate([part, later], axis=-1)

    def nearness(*times: Array) -> Float[Array, "layers steps classes features"]:
        ahead = (side_by_side(*times)[:, None] - step[:, None, None])[..., None] * hours
        before, after = jnp.maximum(ahead, 0) / HOURS_AHEAD, jnp.maximum(-ahead, 0) / HOURS_PAST
        near = 2 * jnp.exp(-jnp.concatenate([before, after], axis=-1)) - 1
        return near.reshape(*near.shape[:3], -1)

    item_rate = utilities.item_rate[row].mean(axis=-1) / 2
    about_item = pending[:, None] * side_by_side(
        1,
        minimum * hours / 6,
        (closes - opens) * hours / 3,
        2 * opens / steps - 1,
        (following(opens) - opens - minimum) * hours / 6,
        jnp.clip((following(closes) - opens - minimum) * hours, 0, 3) / 1.5,
        item_rate[layer],
        layer == agenda.length - 1,
    )
    about_layer = jnp.column_stack([about_item, layer == 0, item_rate[previous] * (layer > 0)])

    exists = side_by_side(pending, pending & (layer > 0), layer > 0)[:, :, None, None, None]
    travel = anchors.direct.mean_steps[:, :, rules.period] * hours
    ways = exists * side_by_side(_squashed(heuristic.ways - TYPICAL_TRIP), travel)
    ways = jnp.moveaxis(ways, 1, -1).reshape(len(layer), steps, rules.classes, -1)
    class_share = _squashed(2 * heuristic.class_share) * pending[:, None]
    about_class = and_next(jnp.dstack([ways.mean(axis=1), class_share]))

    leave_by = model.deadlines.away[row, layer, :, agenda.zone[previous]]
    leave_by = jnp.where(layer[:, None] > 0, leave_by, steps)
    next_by = jnp.where(pending[:, None], following(leave_by) - minimum[:, None], steps)
    next_opens = jnp.where(pending, following(opens) - minimum, steps)
    to_item = heuristic.on_arrival[..., 0]
    item_first = heuristic.from_item[..., 0] - heuristic.from_item[..., 1]
    item_first *= (layer > 0)[:, None, None]

    is_open = (model.entries.shared[person.segment, :-1, 1:] > -jnp.inf).any(axis=-1)
    home_rate = utilities.rate[person.segment, HOME, :, person.home]
    traits = jnp.append(person.owns, jax.nn.one_hot(person.segment, len(utilities.rate)))
    onward = anchors.onward
    about_person = [np.eye(rules.classes), person.owns, jnp.tile(traits, (rules.classes, 1))]
    about_agenda = [and_next(about_layer), about_class.reshape(len(layer), -1)]
    outing = anchors.outing[rules.period] - 2.5 * TYPICAL_TRIP
    values = side_by_side(heuristic.home[..., None], to_item - to_item[:, :1], item_first, outing)
    return Inputs(
        jnp.column_stack(about_person),
        jnp.column_stack(about_agenda)[:, None, None],
        [
            jnp.column_stack([bumps(step / steps, CLOCK_BUMPS), is_open, home_rate / 2])[:, None],
            about_class[:, None],
            nearness(model.deadlines.home[row, :, None], opens[:, None], next_opens[:, None]),
            jnp.concatenate([ways, nearness(leave_by, next_by), _squashed(values)], axis=-1),
        ],
        _squashed(anchors.attraction - anchors.attraction.max())[:, None],
        side_by_side(
            _squashed(jnp.log(onward.fast_share)).mean(axis=1),
            _squashed(onward.utility).mean(axis=1),
            2 * hours * (onward.mean_steps - onward.fastest).mean(axis=1),
            hours * onward.fastest.mean(axis=1),
            (layer == layer[-1])[:, None, None],
        ),
    )
