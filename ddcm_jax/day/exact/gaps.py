"""Tight gaps in continuous time, where an agenda leaves less slack than a few steps.

There the steps blur two deadlines into each other, and nearly all weight is on direct trips. So
the blurred direct trips are taken out of the sweep's values, and put back with their true times.
The nodes for that span only the gap's slack, so they are as fine as it is small.

Each function takes one gap. Values are logs, without the charge, and `Log.zero` is impossible.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.chunk_utility import ItemUtilities
from ddcm_jax.day.clock import DAY_MINUTES, Clock
from ddcm_jax.day.exact.arithmetic import Linear, Log
from ddcm_jax.day.exact.leave import TripWeights
from ddcm_jax.day.exact.nests import nest_bonus
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.slack import NODES
from ddcm_jax.day.utility import curve_at, duration_term, integral_to, length_utility, neighbours


class Target(NamedTuple):
    """The values of arriving at the end of a gap: at an agenda item, or at home for good."""

    by_step: Float[Array, "*lanes steps classes"]  # as the sweep has them
    by_node: Float[Array, "*lanes nodes classes"]


class Gap(NamedTuple):
    depart: Int[Array, "2"]  # the first and last second
    arrive: Int[Array, "2"]
    usable: Float[Array, "classes modes"]  # the weight of each mode after each class
    scale: Float[Array, "nests"] | None
    trip: TripWeights  # of the direct trips, as logs
    departure: Float[Array, "steps"]  # the utility of leaving in each step
    leave: Float[Array, "steps classes"]  # as the sweep has it
    target: Target


class Crossing(NamedTuple):
    """The weights of leaving at each node, relative to exp(`scale`)."""

    direct: Float[Array, "nodes classes modes"]
    indirect: Float[Array, "nodes 2 classes"]  # through each of the two steps around the node
    blurred: Float[Array, "nodes 2 modes"]  # the sweep's direct trips in those steps
    scale: Float[Array, ""]

    @property
    def total(self) -> Float[Array, "nodes classes"]:
        return self.direct.sum(axis=2) + self.indirect.sum(axis=1)


def nodes(span: Int[Array, "2"]) -> tuple[Float[Array, "nodes"], Float[Array, ""]]:
    """Cut a span of seconds into equal parts, and give their middles and width in minutes."""
    width = jnp.maximum(span[1] - span[0], 1) / (60 * NODES)
    return span[0] / 60 + (np.arange(NODES) + 0.5) * width, width


def _peak(logs: Array) -> Float[Array, ""]:
    peak = lax.stop_gradient(logs.max())
    return jnp.where(peak > Log.zero / 2, peak, 0)


def _finite_log(weight: Array) -> Array:
    return Linear(str(weight.dtype)).finite_log(weight)


def _by_class(tables: Tables, gap: Gap, trips: Float[Array, "*nodes modes"]) -> Array:
    """What direct trips add to the value of leaving, as `[*nodes, classes, modes]`."""
    weights = trips[..., None, :] * gap.usable
    if gap.scale is None:
        return weights
    return weights * jnp.exp(
        nest_bonus(tables.behaviour.nests, gap.scale, _finite_log(weights).T).T
    )


def cross(tables: Tables, gap: Gap) -> Crossing:
    clock, mode_class = tables.clock, np.array(tables.rules.mode_class)
    (minute, width), (_, target_width) = nodes(gap.depart), nodes(gap.arrive)
    step, share = neighbours(clock, minute)
    period = tables.rules.period[(60 * minute).astype(jnp.int32)]
    trip = gap.trip.weight[period] + curve_at(clock, gap.departure, minute)[:, None]
    by_node, leave = gap.target.by_node.T[mode_class], gap.leave[step]
    target_scale = _peak(by_node)
    scale = _peak(jnp.append(leave, trip.max() + by_node.max()))

    # Departures are spread over their node, and so are their arrivals over the target's nodes.
    begin = (gap.depart[0] - gap.arrive[0]) / 60 + np.arange(NODES)[:, None] * width
    begin = (begin + gap.trip.minutes[period])[..., None] - np.arange(NODES) * target_width
    overlap = (jnp.minimum(begin + width, target_width) - begin.clip(min=0)).clip(min=0) / width
    arrive = (overlap * jnp.exp(by_node - target_scale)).sum(axis=2)
    direct = arrive * jnp.exp((trip + target_scale - scale).clip(max=1))

    weight, minutes = take_rows(gap.trip, tables.period[step])
    length = minutes / clock.step_minutes
    whole = lax.stop_gradient(jnp.floor(length))
    arrival = (step[:, :, None, None] + whole.astype(jnp.int32))[..., None] + np.arange(2)
    onward = gap.target.by_step[arrival.clip(0, clock.steps - 1), mode_class[:, None]]
    logs = (weight + gap.departure[step][..., None, None])[..., None] + onward - scale
    shares = jnp.stack([1 - (length - whole), length - whole], axis=-1)
    shares *= tables.period_share[step][..., None, None] * (arrival < clock.steps)
    blurred = (shares * jnp.exp(logs.clip(max=30))).sum(axis=(2, 4))
    indirect = jnp.exp(leave - scale) - _by_class(tables, gap, blurred).sum(axis=3)
    indirect = share[..., None] * jnp.where(indirect < 0, 0, indirect)
    return Crossing(_by_class(tables, gap, direct), indirect, blurred, scale)


def stay_to_nodes(
    tables: Tables,
    utilities: ItemUtilities,
    start: Float[Array, "*starts 1"],
    minimum: Float[Array, ""],
    depart: Int[Array, "2"],
) -> Float[Array, "*starts nodes"]:
    """The log weights of staying from `start` to each node of `depart`. Times are in minutes."""
    clock, (end, width) = tables.clock, nodes(depart)
    stayed = integral_to(clock, utilities.rate, end) - integral_to(clock, utilities.rate, start)
    extra = end - start - minimum
    stayed += utilities.duration * duration_term(clock, extra / clock.step_minutes)
    if utilities.length is not None:
        stayed += length_utility(tables.behaviour.knots, utilities.length, end - start)
    return stayed + _finite_log(jnp.clip(extra + width / 2, 0, width) / clock.step_minutes)


def leave_through(
    tables: Tables, gap: Gap, stay: Float[Array, "starts nodes"]
) -> Float[Array, "starts classes"]:
    """The values of stays that end in a tight gap."""
    crossing, peak = cross(tables, gap), _peak(stay)
    weights = jnp.matmul(jnp.exp(stay - peak), crossing.total, precision="highest")
    return _finite_log(weights) + peak + crossing.scale


def item_before(
    tables: Tables,
    gap: Gap,
    utilities: ItemUtilities,
    minimum: Int[Array, ""],
    starts: Int[Array, "2"],
) -> Target:
    """The values of starting the agenda item that a tight gap follows."""
    clock, (minute, width) = tables.clock, nodes(starts)
    stay = stay_to_nodes(tables, utilities, minute[:, None], minimum / 60, gap.depart)
    extra = (60 * (nodes(gap.depart)[0] - minute[:, None])).astype(jnp.int32) - minimum
    stay += tables.rules.end_weight(tables.rules.agenda_purpose, extra, minimum)
    start = curve_at(clock, utilities.start.clip(min=Log.zero), minute)
    by_node = leave_through(tables, gap, stay) + start[:, None]
    (step, share), peak = neighbours(clock, minute), _peak(by_node)
    spread = ((step == np.arange(clock.steps)[:, None, None]) * share).sum(axis=2)
    by_step = jnp.matmul(spread, jnp.exp(by_node - peak), precision="highest")
    return Target(_finite_log(by_step * width / clock.step_minutes) + peak, by_node)


def interpolated(
    clock: Clock, by_step: Float[Array, "steps classes"], span: Int[Array, "2"]
) -> Float[Array, "nodes classes"]:
    """Smooth values at the nodes of a span, from those at the steps."""
    step, share = neighbours(clock, nodes(span)[0])
    peak = _peak(by_step[step])
    return _finite_log((share[..., None] * jnp.exp(by_step[step] - peak)).sum(axis=1)) + peak


def evening(tables: Tables, home: ItemUtilities, arrive: Int[Array, "2"]) -> Target:
    """The values of coming home and staying there until the day ends."""
    clock, rules = tables.clock, tables.rules
    whole_day = clock.step_hours * home.rate.sum()

    def value(minute: Array) -> Array:
        extra = (DAY_MINUTES - minute - rules.min_steps[HOME] / 60) / clock.step_minutes
        stay = whole_day - integral_to(clock, home.rate, minute)
        stay += home.duration * duration_term(clock, extra)
        start = curve_at(clock, home.start.clip(min=Log.zero), minute)
        return jnp.repeat((start + stay)[:, None], rules.classes, axis=1)

    return Target(value(jnp.asarray(clock.elapsed)), value(nodes(arrive)[0]))
