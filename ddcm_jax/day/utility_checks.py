"""Checks that a region's utility function and parameters can give right results.

The solver calls the function on one batch of persons at a time, and shares a segment's trips and
free activities between all of its persons. JAX's trace of the function shows what each part reads.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.day.behaviour import Behaviour, features_of
from ddcm_jax.day.chunk_utility import MIN_SCALE
from ddcm_jax.day.types import CLASS_PREFIX, EVERYONE, Region, Utilities
from ddcm_jax.day.utility import default_utility

SHARED_PARTS = ("trip", "start", "rate", "duration")
ITEM_PARTS = ("item_start", "item_rate", "item_duration")
PROBED_PERSONS = 64


@partial(jax.jit, static_argnums=0)
def _parts(names: tuple[str, ...], region: Region) -> list[jax.Array]:
    utilities = region.utility_fn(region.parameters, region)
    return [getattr(utilities, name) for name in names]


def _inputs_read(region: Region, parts: tuple[str, ...]) -> Region:
    """The region with, in place of each array, whether these parts of its utility depend on it."""
    region = region.replace(host=None)
    jaxpr = _parts.trace(parts, region).jaxpr.jaxpr
    return jax.tree.unflatten(jax.tree.structure(region), dce_jaxpr(jaxpr, True)[1])


def columns_read(region: Region) -> set[str]:
    """The columns of the skims and the persons that the utility depends on."""
    read = _inputs_read(region, SHARED_PARTS + ITEM_PARTS)
    return {name for own in (read.skims, read.persons.columns) for name in own if own[name]}


def check_shared_parts(region: Region) -> None:
    """Refuse a function whose parts for a whole segment read the persons."""
    if region.utility_fn is default_utility:
        return
    if any(jax.tree.leaves(_inputs_read(region, SHARED_PARTS).persons)):
        part, path = next(
            (part, jax.tree_util.keystr(path))
            for part in SHARED_PARTS
            for path, read in jax.tree.leaves_with_path(_inputs_read(region, (part,)).persons)
            if read
        )
        raise InputError(
            f"utility_fn: `{part}` reads region.persons{path}, but a whole segment shares it. Put "
            "persons who differ into segments, or let only the `item_` fields read them"
        )


@jax.jit
def _probe(region: Region) -> tuple[jax.Array, list[jax.Array]]:
    utilities = region.utility_fn(region.parameters, region)
    shared = (getattr(utilities, name) for name in SHARED_PARTS)
    sums = [jnp.abs(part).sum(where=jnp.isfinite(part)) for part in shared]
    return jnp.stack(sums), [getattr(utilities, name) for name in ITEM_PARTS]


def _check_batches(region: Region) -> None:
    """Refuse a function that gives a person other values in other company."""
    count = len(region.persons.home)
    rows = np.linspace(0, count - 1, PROBED_PERSONS).astype(int)
    few = np.arange(PROBED_PERSONS // 3)[::-1]
    advice = "It sees one batch of persons at a time, so put what it needs in their columns"
    try:
        (sums, items), (fewer_sums, fewer_items) = (
            jax.device_get(_probe(region.replace(host=None, persons=region.persons.take(own))))
            for own in (rows, rows[few])
        )
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"utility_fn: it fails on some of the persons: {cause}. {advice}"
        ) from None
    agenda = region.persons.agenda
    listed = np.arange(agenda.zone.shape[1]) < agenda.length[rows[few], None]
    pairs = [*zip(sums, fewer_sums, strict=True)]
    pairs += [(a[few][listed], b[listed]) for a, b in zip(items, fewer_items, strict=True)]
    for part, (one, other) in zip(SHARED_PARTS + ITEM_PARTS, pairs, strict=True):
        if not np.allclose(one, other, rtol=1e-4, atol=1e-4, equal_nan=True):
            raise InputError(
                f"utility_fn: `{part}` changes with the other persons, as it would with a mean "
                f"over them or an array from outside the region. {advice}"
            )


def _check_everything_has_a_parameter(region: Region) -> None:
    """A mode or free activity that costs no utility would take over the day."""
    rules, persons, rows = region.rules, region.persons, region.on_host.parameter_rows
    choices = [("mode", "trip", at, name) for at, name in enumerate(region.modes)]
    free = list(enumerate(region.activities))[1 : rules.agenda_purpose]
    choices += [("free activity", "start", at, name) for at, name in free]
    for kind, part, at, name in choices:
        terms = {
            term.parameter
            for term in region.terms
            if term.applies_to == name and (term.part == "trip") == (part == "trip")
        }
        own = f"{name_key(name)}."
        covered = {segment for row, segment in rows if row.startswith(own) or row in terms}
        if region.latent_classes and covered >= {CLASS_PREFIX + c for c in region.latent_classes}:
            continue
        for index, segment in enumerate(() if EVERYONE in covered else region.segments):
            whom = persons.segment == index
            if kind == "mode":
                owned = persons.owns[whom, rules.mode_class[at]]
                possible = (
                    owned.any() and rules.travel_steps[:, at].max() >= rules.clock.shortest_trip
                )
            else:
                possible = whom.any() and rules.ever_offered[at].any()
            if segment not in covered and possible and not _sets_itself(region, kind, index, at):
                for_whom = f" for the segment {segment!r}" if covered else ""
                raise InputError(
                    f"{region.on_host.tables['parameters'].source}: the {kind} {name!r} has no "
                    f"parameter{for_whom}, so it would take over the day. Add a row such as "
                    f"{own}constant, with the value 0 if that is meant"
                )


def _sets_itself(region: Region, kind: str, segment: int, at: int) -> bool:
    """Whether a user's function gives a mode or an activity a utility of its own."""
    if region.utility_fn is default_utility:
        return False
    region = region.replace(host=None, persons=region.persons.take([0]))

    def of_choice(utilities: Utilities) -> list[jax.Array]:
        if kind == "mode":
            return [utilities.trip[segment, :, at]]
        return [getattr(utilities, part)[segment, at] for part in SHARED_PARTS[1:]]

    own, plain = (
        of_choice(f(region.parameters, region)) for f in (region.utility_fn, default_utility)
    )
    # A parameter of the function's own that is 0, as at the start of a search, counts too.
    moved = region.parameters.replace(base=region.parameters.base + 0.5)
    own += of_choice(region.utility_fn(moved, region))
    plain += of_choice(default_utility(moved, region))
    return not all(map(np.allclose, own, plain, strict=True))


def check_behaviour(region: Region) -> None:
    if region.discount < 1 and (features := features_of(region)):
        raise InputError(f"model.discount: this region's {features[0]} need a discount of 1")
    for nest in Behaviour.of(region).nests:
        name, table = f"{name_key(nest.name)}.scale", region.parameters.table
        row = table[region.parameters.names.index(name)]
        by_segment, by_class = np.split(row[1:], [len(region.segments)])
        scales = row[0] + np.add.outer(by_segment, by_class if len(by_class) else [0])
        for scale in scales[(scales < MIN_SCALE) | (scales > 1 + 1e-9)][:1]:
            raise InputError(
                f"{region.on_host.tables['parameters'].source}: {name} comes to {scale:g}, and "
                f"must be from {MIN_SCALE} to 1"
            )


def check_utility(region: Region) -> None:
    """Check a region that is about to be run. Until then, its parameters may still be added to."""
    _check_everything_has_a_parameter(region)
    if region.utility_fn is not default_utility:
        check_shared_parts(region)
        _check_batches(region)
