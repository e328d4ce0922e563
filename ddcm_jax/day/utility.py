"""The built-in utility: named parameters in, the arrays that every kernel reads out."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.types import Parameters, Region, Term, Utilities

KNOT = re.compile(r"(?P<curve>.+\.(?:start|rate))\.h(?P<hour>\d\d)(?P<minute>[0-5]\d)")
LENGTH_KNOT = re.compile(r"(?P<activity>.+)\.length\.m(?P<minutes>0|[1-9]\d{0,3})")
SCHEDULE_VARIABLES = ("early", "late")


def stay_utility(clock: Clock, rate: ArrayLike, duration: ArrayLike, extra: ArrayLike) -> Array:
    """The utility of one step at an activity, `extra` steps beyond its minimum."""
    growth = jnp.multiply(duration, jnp.clip(extra, 0, clock.duration_cap))
    return clock.step_hours * (rate + growth * clock.step_hours)


def duration_term(clock: Clock, extra: ArrayLike) -> Array:
    """What multiplies `duration` in a stay of `extra` steps past its minimum, in hours².

    On the grid it is the sum of what `stay_utility` adds, and in continuous time its integral.
    """
    cap = (
        clock.duration_cap_minutes / clock.step_minutes if clock.continuous else clock.duration_cap
    )
    rising = jnp.clip(extra, 0, cap)
    steps = rising * (rising - (not clock.continuous)) / 2 + cap * (jnp.maximum(extra, 0) - rising)
    return steps * clock.step_hours**2


def length_utility(
    knots: Sequence[float], values: Float[Array, "*stays knots_or_more"], minutes: ArrayLike
) -> Float[Array, "*stays"]:
    """Read curves over a stay's length, which are linear between knots and flat outside them."""
    total = values[..., 0] + 0 * minutes
    for nth, (begin, end) in enumerate(pairwise(knots)):
        slope = (values[..., nth + 1] - values[..., nth]) / (end - begin)
        total += slope * jnp.clip(minutes - begin, 0, end - begin)
    return total


def neighbours(
    clock: Clock, minute: Array
) -> tuple[Int[Array, "*times 2"], Float[Array, "*times 2"]]:
    """The two steps whose middles lie around a time of day, and their shares in it."""
    position = jnp.clip(minute / clock.step_minutes - 0.5, 0, clock.steps - 1)
    earlier = jnp.minimum(position.astype(jnp.int32), clock.steps - 2)
    later = position - earlier
    return jnp.stack([earlier, earlier + 1], axis=-1), jnp.stack([1 - later, later], axis=-1)


def curve_at(
    clock: Clock, curves: Float[Array, "*rows steps"], minute: Array, *row: Array
) -> Float[Array, "*times"]:
    """Read curves that are linear between the steps' middles, and flat beyond the outer ones."""
    step, share = neighbours(clock, minute)
    around = curves[*(own[..., None] for own in row), step]
    return (share * jnp.where(share > 0, around, 0)).sum(axis=-1)


def integral_to(
    clock: Clock, rates: Float[Array, "*rows steps"], minute: Array, *row: Array
) -> Float[Array, "*times"]:
    """Integrate such curves of utility per hour, from the day's start to a time."""
    (step, share), now = neighbours(clock, minute), curve_at(clock, rates, minute, *row)
    earlier, later = (*row, step[..., 0]), share[..., 1]
    beyond = minute / clock.step_minutes - 0.5 - step[..., 0] - later
    to_middle = sums_before(rates)[earlier] + rates[earlier] / 2
    return clock.step_hours * (to_middle + later * (rates[earlier] + now) / 2 + beyond * now)


def sums_before(by_step: Float[Array, "*rows steps"]) -> Float[Array, "*rows steps+1"]:
    """Running sums from 0, as a matrix product, which is faster than `cumsum` on a CPU."""
    step = np.arange(by_step.shape[-1] + 1)
    return jnp.matmul(
        by_step, jnp.asarray(step[:-1, None] < step, by_step.dtype), precision="highest"
    )


def sum_ahead(by_step: Array, count: int) -> Array:
    """For each step, the sum over it and the next `count` − 1."""
    ahead = np.arange(len(by_step)) - np.arange(len(by_step))[:, None]
    window = jnp.asarray((ahead >= 0) & (ahead < count), by_step.dtype)
    return jnp.tensordot(window, by_step, 1, precision="highest")


def knots_by_curve(names: Iterable[str], clock: Clock) -> dict[str, list[tuple[float, str]]]:
    """Each curve's knots in time order, as (minutes into the day, parameter name)."""
    curves: dict[str, list[tuple[float, str]]] = {}
    for name in names:
        if knot := KNOT.fullmatch(name):
            elapsed = clock.since_start(60 * int(knot["hour"]) + int(knot["minute"]))
            curves.setdefault(knot["curve"], []).append((float(elapsed), name))
    return {curve: sorted(knots) for curve, knots in curves.items()}


def default_utility(parameters: Parameters, region: Region) -> Utilities:
    """Compute the built-in utility, plus the terms of the region's `terms` table.

    What `docs/behaviour.md` describes is left out, and is added to any function's result.

    Args:
        parameters: The parameter values, by which the result can be differentiated.
        region: The region, with the persons whose agenda items are wanted.

    Returns:
        The utility of every trip, start and stay.
    """
    purposes = region.rules.agenda_purpose
    persons, agenda = region.persons, region.persons.agenda
    terms = [term for term in region.terms if term.is_plain]
    constant = each(parameters, region.activities, "constant")
    start = activity_part(parameters, region, "start") + constant[:, :, None, None]
    rate = activity_part(parameters, region, "rate")
    duration = each(parameters, region.activities, "duration")
    item = (persons.segment[:, None], agenda.activity)
    return Utilities(
        trip=_trips(parameters, region, terms),
        start=start[:, :purposes] + _sizes(parameters, region)[:, :, None, :],
        rate=rate[:, :purposes],
        duration=duration[:, :purposes],
        item_start=start[*item, :, agenda.zone] + schedule_delay(parameters, region, terms),
        item_rate=rate[*item, :, agenda.zone],
        item_duration=duration[item],
    )


def each(parameters: Parameters, owners: Sequence[str], suffix: str) -> Float[Array, "segments n"]:
    return parameters.stack([f"{owner}.{suffix}" for owner in owners])


def _term_coefficients(
    parameters: Parameters, terms: Iterable[Term], part: str, owners: Sequence[str]
) -> dict[str, Float[Array, "segments owners"]]:
    """For each variable of one part of the `terms` table, its coefficient by mode or activity."""
    coefficients: dict[str, Array] = {}
    for term in terms:
        if term.part == part:
            applies = np.array([owner == term.applies_to for owner in owners])
            added = parameters[term.parameter][:, None] * applies
            coefficients[term.variable] = coefficients.get(term.variable, 0) + added
    return coefficients


def trip_variable(region: Region, name: str) -> Float[ArrayLike, "..."]:
    """A term's variable, which broadcasts to the skims. A zone's is that of the destination."""
    return {**region.zone_columns, **region.skims, "1": 1}[name]


def activity_variable(region: Region, name: str) -> Float[ArrayLike, "..."]:
    """A term's variable, which broadcasts to `[activities, steps, zones]`."""
    return {**region.zone_columns, **region.zone_times, "1": 1}[name]


def _trips(
    parameters: Parameters, region: Region, terms: Iterable[Term]
) -> Float[Array, "segments periods modes zones zones"]:
    modes, skims = region.modes, region.skims
    zone = jnp.arange(len(region.zones))
    products = [
        (each(parameters, modes, "constant"), 1),
        (each(parameters, modes, "minutes"), skims["minutes"]),
        (each(parameters, modes, "wait"), skims.get("wait", 0)),
        (parameters["cost"][:, None], skims.get("cost", 0)),
        (each(parameters, modes, "same_zone"), zone[:, None] == zone),
    ]
    for variable, coefficient in _term_coefficients(parameters, terms, "trip", modes).items():
        products.append((coefficient, trip_variable(region, variable)))
    return sum((by_mode[:, None, :, None, None] * x for by_mode, x in products), jnp.zeros(()))


def activity_part(
    parameters: Parameters, region: Region, part: str
) -> Float[Array, "segments activities steps zones"]:
    """The curves of `start` or `rate`, and the terms that hold for anybody's visit."""
    clock, activities = region.clock, region.activities
    curves = knots_by_curve(parameters.names, clock)
    names, shapes = [], []
    for row, activity in enumerate(activities):
        knots = curves.get(f"{name_key(activity)}.{part}", [])
        for (_, name), unit in zip(knots, np.eye(len(knots)), strict=True):
            shape = np.zeros((len(activities), clock.steps))
            shape[row] = np.interp(clock.elapsed, [time for time, _ in knots], unit)
            names.append(name)
            shapes.append(shape)
    basis = np.reshape(shapes, (len(names), len(activities), clock.steps))
    total = jnp.tensordot(parameters.stack(names), basis, 1, precision="highest")[..., None]

    terms = [term for term in region.terms if term.is_plain]
    for variable, by_activity in _term_coefficients(parameters, terms, part, activities).items():
        if variable not in SCHEDULE_VARIABLES:
            total = total + by_activity[:, :, None, None] * activity_variable(region, variable)
    return jnp.broadcast_to(total, (*total.shape[:-1], len(region.zones)))


def _sizes(parameters: Parameters, region: Region) -> Float[Array, "segments purposes zones"]:
    free = region.activities[1 : region.rules.agenda_purpose]
    sizes = [region.zone_columns[f"size_{name_key(activity)}"] for activity in free]
    size = jnp.stack([jnp.ones(len(region.zones)), *sizes])
    coefficient = jnp.pad(each(parameters, free, "size"), ((0, 0), (1, 0)))
    return coefficient[:, :, None] * jnp.log(jnp.where(size > 0, size, 1))


def schedule_delay(
    parameters: Parameters, region: Region, terms: Iterable[Term]
) -> Float[Array, "persons items steps"]:
    persons, agenda = region.persons, region.persons.agenda
    delay = jnp.nan_to_num(region.clock.elapsed - agenda.preferred_start[:, :, None])
    coefficients = _term_coefficients(parameters, terms, "start", region.activities)
    total = jnp.zeros(())
    for variable, sign in zip(SCHEDULE_VARIABLES, (-1, 1), strict=True):
        if variable in coefficients:
            per_minute = coefficients[variable][persons.segment[:, None], agenda.activity]
            total += per_minute[:, :, None] * jnp.maximum(sign * delay, 0)
    return total
