"""The utilities that the exact solver reads: a utility function's, plus the optional behaviours'.

The region's persons are a chunk's. They share a segment and their `Behaviour.table_factors`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.names import name_key
from ddcm_jax.day.behaviour import Behaviour, changes_tables, is_personal, length_knots
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region, Term, Utilities
from ddcm_jax.day.utility import (
    activity_part,
    activity_variable,
    each,
    schedule_delay,
    trip_variable,
)

MIN_SCALE, MAX_COST = 0.01, 1_000.0


class ItemUtilities(NamedTuple):
    start: Float[Array, "*items steps"]
    rate: Float[Array, "*items steps"]
    duration: Float[Array, "*items"]
    length: Float[Array, "*items knots+1"] | None = None  # as `_with_rate` gives it


class PersonUtilities(NamedTuple):
    """What a person adds to the shared utilities. A part is None if no term gives one."""

    trip: Float[Array, "*persons classes"] | None
    start: Float[Array, "*persons purposes"] | None
    rate: Float[Array, "*persons purposes"] | None


class Sites(NamedTuple):
    """What each zone adds to an agenda item whose zone is chosen."""

    start: Float[Array, "activities steps zones"]
    rate: Float[Array, "activities steps zones"] | None  # None if it is the same in all zones


class SegmentUtilities(NamedTuple):
    """What all the persons of a chunk share."""

    trip: Float[Array, "periods ways zones zones"]
    start: Float[Array, "purposes steps zones"]
    rate: Float[Array, "purposes steps zones"]
    duration: Float[Array, "purposes"]
    # These two are here so that derivatives by them can be taken.
    depart: Float[Array, "steps"]  # of leaving in each step, which is 0
    minutes: Float[Array, "periods modes zones zones"] | None  # of trips, in continuous time
    length: Float[Array, "purposes knots+1"] | None
    repeat: Float[Array, "classes"] | None
    scale: Float[Array, "nests"] | None
    sites: Sites | None
    most: PersonUtilities  # of any of the persons, for a bound


class OwnUtilities(NamedTuple):
    """Each person's. Every optional item's `skip` is earned at dawn, and lost at its start."""

    items: ItemUtilities
    added: PersonUtilities
    skips: Float[Array, "persons"] | None


class ChunkUtilities(NamedTuple):
    shared: SegmentUtilities
    own: OwnUtilities


def behaviour_names(region: Region) -> set[str]:
    """The names of the behaviours' parameters, apart from the knots of lengths."""
    agenda, names = region.persons.agenda, {t.parameter for t in region.terms if not t.is_plain}
    for flag, suffix in ((agenda.optional, "skip"), (agenda.any_zone, "size")):
        owners = () if flag is None else np.unique(agenda.activity[flag])
        names |= {f"{name_key(region.activities[own])}.{suffix}" for own in owners}
    names |= {f"{name_key(mode)}.repeat" for mode in region.modes}
    return names | {f"{name_key(nest.name)}.scale" for nest in region.nests}


def _coefficient(region: Region, term: Term) -> Float[Array, "segments"]:
    factor = region.persons.factors[term.person][0] if term.person else 1
    return region.parameters[term.parameter] * factor


def _on_trips(
    region: Region, terms: Iterable[Term]
) -> Float[ArrayLike, "segments periods modes zones zones"]:
    total = jnp.zeros(())
    for term in terms:
        by_mode = _coefficient(region, term)[:, None] * np.equal(region.modes, term.applies_to)
        total += by_mode[:, None, :, None, None] * trip_variable(region, term.variable)
    return total


def _on_activities(region: Region, part: str) -> Float[Array, "segments activities steps zones"]:
    sizes = (len(region.segments), len(region.activities), region.clock.steps, len(region.zones))
    total = jnp.zeros(sizes)
    for term in filter(changes_tables, region.terms):
        if term.part == part:
            own = _coefficient(region, term)[:, None] * np.equal(region.activities, term.applies_to)
            total += own[:, :, None, None] * activity_variable(region, term.variable)
    return total


def _by_person(region: Region, part: str, owners: Sequence[str]) -> Float[Array, "persons owners"]:
    persons = region.persons
    total = jnp.zeros((len(persons.home), len(owners)))
    for term in filter(is_personal, region.terms):
        if (term.part, term.variable) == (part, "1"):
            own = region.parameters[term.parameter][persons.segment] * persons.factors[term.person]
            total += own[:, None] * np.equal(owners, term.applies_to)
    return total


def utilities_of(region: Region, dtype: str) -> Utilities:
    """The utility function's result, with those terms by person that its fields can hold."""
    utilities, persons = region.utility_fn(region.parameters, region), region.persons
    terms = [term for term in region.terms if term.person and not term.purpose]
    if on_trips := [term for term in filter(changes_tables, terms) if term.part == "trip"]:
        utilities = utilities.replace(trip=utilities.trip + _on_trips(region, on_trips))
    for part in sorted({term.part for term in terms} & {"start", "rate"}):
        shared, agenda = _on_activities(region, part), persons.agenda
        own = jnp.take_along_axis(_by_person(region, part, region.activities), agenda.activity, 1)
        listed = shared[persons.segment[:, None], agenda.activity, :, agenda.zone] + own[..., None]
        for term in terms if part == "start" else ():
            factor = persons.factors[term.person][:, None, None]
            listed += factor * schedule_delay(region.parameters, region, [term])
        added = {part: shared[:, : region.rules.agenda_purpose], f"item_{part}": listed}
        utilities = utilities.replace(**{k: getattr(utilities, k) + v for k, v in added.items()})
    return jax.tree.map(lambda part: jnp.asarray(part, dtype), utilities)


def _by_way(
    region: Region, behaviour: Behaviour, trip: Float[Array, "segments periods modes zones zones"]
) -> Float[Array, "segments periods ways zones zones"]:
    if not any(term.purpose for term in region.terms):
        return behaviour.by_way(trip, 2)
    purpose = behaviour.serves.argmax(axis=1)[behaviour.way_channel]  # one that stands for all
    with_terms = {
        own: trip
        + _on_trips(region, (t for t in region.terms if t.purpose == region.activities[own]))
        for own in set(purpose)
    }
    ways = zip(purpose, behaviour.way_mode, strict=True)
    return jnp.stack([with_terms[own][:, :, mode] for own, mode in ways], axis=2)


def _lengths(region: Region, knots: Sequence[int]) -> Float[Array, "segments activities knots"]:
    curves = []
    for own in length_knots(region):
        basis = [np.interp(knots, [*own], unit) for unit in np.eye(len(own))]
        values = region.parameters.stack([*own.values()])
        curves.append(jnp.matmul(values, np.reshape(basis, (-1, len(knots))), precision="highest"))
    return jnp.stack(curves, axis=1)


def _largest(values: Float[Array, "*rows options"]) -> Float[Array, "*rows"]:
    """The derivative of `max` is NaN if XLA works the values out twice and rounds them apart."""
    return jnp.take_along_axis(values, values.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]


def _with_rate(
    length: Float[Array, "*stays knots"] | None, gain: Float[Array, "*stays times"]
) -> Float[Array, "*stays knots+1"] | None:
    """Append the least that an hour's stay costs against one at home, for the quadrature."""
    rate = _largest(jnp.nan_to_num(gain))[..., None].clip(-MAX_COST, 0)
    return None if length is None else jnp.concatenate([length, rate], axis=-1)


def _sites(region: Region, segment: Int[ArrayLike, ""]) -> Sites:
    start, rate = (
        (activity_part(region.parameters, region, part) + _on_activities(region, part))[segment]
        for part in ("start", "rate")
    )
    varies = any(term.part == "rate" and term.variable != "1" for term in region.terms)
    return Sites(start, rate if varies else None)


def _size_utility(region: Region) -> Float[Array, "segments activities zones"]:
    none = np.ones(len(region.zones))
    size = jnp.stack(
        [region.zone_columns.get(f"size_{name_key(a)}", none) for a in region.activities]
    )
    coefficient = each(region.parameters, region.activities, "size")
    return coefficient[:, :, None] * jnp.log(jnp.where(size > 0, size, 1))


def chunk_utilities(dtype: str, region: Region, segment: Int[ArrayLike, ""]) -> ChunkUtilities:
    utilities, behaviour = utilities_of(region, dtype), Behaviour.of(region)
    parameters = region.parameters
    agenda = region.persons.agenda
    purposes = region.rules.agenda_purpose
    start, rate = utilities.item_start, utilities.item_rate
    length = _lengths(region, behaviour.knots)[segment] if behaviour.knots else None
    skips = sites = repeat = scale = None
    if behaviour.has_optional:
        skip = (
            each(parameters, region.activities, "skip")[segment, agenda.activity] * agenda.optional
        )
        start, skips = start - skip[..., None], skip.sum(axis=1)
    if behaviour.chooses_zones:
        # The function gave each such item the utilities of the zone that stands in for the choice.
        sites, chosen = _sites(region, segment), agenda.any_zone[..., None]
        start -= jnp.where(chosen, sites.start[agenda.activity, :, agenda.zone], 0)
        if sites.rate is not None:
            rate -= jnp.where(chosen, sites.rate[agenda.activity, :, agenda.zone], 0)
        sites = sites._replace(start=sites.start + _size_utility(region)[segment, :, None])
    # A class that is told apart has one mode, and in any other class every mode's value is 0.
    first_mode = np.equal.outer(range(behaviour.classes), behaviour.mode_class).argmax(axis=1)
    class_modes = [region.modes[mode] for mode in first_mode]
    if behaviour.repeats:
        repeat = each(parameters, class_modes, "repeat")[segment]
    if behaviour.nests:
        scale = each(parameters, [nest.name for nest in behaviour.nests], "scale")[segment]
        scale = jnp.where(scale < MIN_SCALE, MIN_SCALE, scale)
    owners = {"trip": class_modes} | dict.fromkeys(["start", "rate"], region.activities[:purposes])
    added = PersonUtilities._make(
        _by_person(region, part, own) if part in behaviour.personal_parts else None
        for part, own in owners.items()
    )
    trip = _by_way(region, behaviour, utilities.trip)
    best_rate = _largest(utilities.rate[segment])
    shared = SegmentUtilities(
        *take_rows((trip, utilities.start, utilities.rate, utilities.duration), segment),
        jnp.zeros(region.clock.steps),
        region.skims["minutes"] if region.clock.continuous else None,
        _with_rate(take_rows(length, slice(purposes)), best_rate - best_rate[HOME]),
        repeat,
        scale,
        sites,
        jax.tree.map(lambda part: jax.lax.stop_gradient(part).max(axis=0), added),
    )
    length = _with_rate(take_rows(length, agenda.activity), utilities.item_rate - best_rate[HOME])
    items = ItemUtilities(start, rate, utilities.item_duration, length)
    found = ChunkUtilities(shared, OwnUtilities(items, added, skips))
    return jax.tree.map(lambda part: jnp.asarray(part, dtype), found)
