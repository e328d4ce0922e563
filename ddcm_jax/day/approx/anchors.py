"""What the zones offer on the way between a person's *anchors*: home and their agenda items.

These are inputs of the network. Each costs time in proportion to the zones.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.day.approx.arrays import logsum
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.rules import Rules

# Finite, because −∞ gives NaN derivatives.
IMPOSSIBLE = -1e9
# Only the mask rules states out, so a route missing from the inputs gets this utility.
UNLIKELY = -30.0
WAITING = -2.0
HOME_TO_ITEM, ITEM_TO_ITEM, ITEM_TO_HOME = range(3)


class Links(NamedTuple):
    """The trips between two places, with the modes of each vehicle class taken together."""

    utility: Float[Array, "*ends periods classes zones"]  # their logsum
    fastest: Int[Array, "*ends periods classes zones"]  # in steps
    mean_steps: Float[Array, "*ends periods classes zones"]
    fast_share: Float[Array, "*ends periods classes zones"]  # of the modes that are the fastest


class Anchors(NamedTuple):
    onward: Links  # from each zone to each item, and last to home
    attraction: Float[Array, "zones"]  # the logsum of starting a free activity there
    direct: Links  # by layer and way, without the axis of zones
    via: Links  # the same, by two trips with a free activity between them
    outing: Float[Array, "periods classes"]  # from home to a free activity and back


def _links(model: SafeModel, row: Array, outward: bool, anchor: Int[Array, ""]) -> Links:
    day, rules = model.day, model.day.rules
    ends = (anchor, slice(None)) if outward else (slice(None), anchor)
    travel = rules.travel_steps[:, :, *ends].astype(jnp.int32)
    trip = day.utilities.trip[day.persons.segment[row], :, :, *ends]
    trip = jnp.where((travel > 0) & (trip > IMPOSSIBLE), trip, IMPOSSIBLE)
    longest, none = max(rules.longest_trip), jnp.full_like(trip[:, 0], IMPOSSIBLE)

    def of_class(vehicle_class: int) -> Links:
        modes = np.array(rules.modes_of(vehicle_class), int)
        utility, steps = trip[:, modes], travel[:, modes]
        total, exists = logsum([none, *utility.swapaxes(0, 1)]), utility > IMPOSSIBLE
        share = jnp.exp(utility - total[:, None])
        fastest = jnp.min(steps, axis=1, where=exists, initial=longest)
        mean = jnp.where(exists.any(axis=1), (share * steps).sum(axis=1), longest)
        fast_share = share.sum(axis=1, where=steps == fastest[:, None])
        return Links(total, fastest, mean, jnp.where(exists.any(axis=1), fast_share, 1))

    return jax.tree.map(lambda *parts: jnp.stack(parts, 1), *map(of_class, range(rules.classes)))


def _or_after_waiting(rules: Rules, links: Links) -> Links:
    """Fill a link that is missing in one period from a later period, with a penalty for waiting."""
    periods, step = links.utility.shape[-3], np.arange(rules.clock.steps)
    in_period = rules.period == np.arange(periods)[:, None]
    first = jnp.min(jnp.where(in_period, step, step[-1]), axis=1)
    last = jnp.max(jnp.where(in_period, step, 0), axis=1)
    best = links
    for period in range(periods):
        other = jax.tree.map(lambda part, at=period: part[..., at : at + 1, :, :], links)
        other = other._replace(utility=other.utility + WAITING)
        better = (links.utility < IMPOSSIBLE / 2) & (other.utility > best.utility)
        best = jax.tree.map(
            partial(jnp.where, better & (first < last[period])[:, None, None]), other, best
        )
    return best._replace(utility=known_or_unlikely(best.utility))


def anchors_of(model: SafeModel, row: Int[Array, ""]) -> Anchors:
    rules, person = model.day.rules, model.day.persons.take(row)
    zones = jnp.append(person.agenda.zone, person.home)
    onward, outward = (jax.vmap(partial(_links, model, row, out))(zones) for out in (False, True))
    starts = model.entries.shared[person.segment, :, 1:].max(axis=0)
    attraction = logsum([jnp.full(rules.zones, IMPOSSIBLE), *starts])

    def via_a_stop(origin: np.ndarray, target: np.ndarray) -> Links:
        utility = outward.utility[origin] + attraction + onward.utility[target]
        steps = outward.mean_steps[origin] + 1 + onward.mean_steps[target]
        mean = (jax.nn.softmax(utility) * steps).sum(axis=-1)
        total = jax.nn.logsumexp(utility, axis=-1)
        return Links(total, jnp.round(mean).astype(jnp.int32), mean, jnp.ones_like(mean))

    item = np.arange(len(zones))
    home, previous = np.full_like(item, item[-1]), np.maximum(item - 1, 0)
    origin, target = np.stack([home, previous, previous], 1), np.stack([item, item, home], 1)
    return Anchors(
        _or_after_waiting(rules, onward),
        attraction,
        jax.tree.map(lambda part: part[target, :, :, zones[origin]], onward),
        via_a_stop(origin, target),
        via_a_stop(home[0], home[0]).utility,
    )


def known_or_unlikely(utility: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(utility > IMPOSSIBLE / 2, utility, UNLIKELY)
