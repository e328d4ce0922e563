"""What results depend on in a region or a fleet.

A checkpoint stores this fingerprint, so its form is part of the checkpoint format. Saved progress
is named by the same fingerprint, taken to the last bit.
"""

import json
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from jaxtyping import PyTree, Shaped

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.dynamics import plain_model
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import default_utility
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.runtime.packing import digest, with_structure

type Fingerprint = dict[str, Any]
PROBED_PERSONS = 64
OWN_UTILITY = "means of the utility function"


def _float32_digest(*arrays: AnyArray) -> str:
    """Of the numbers in single precision, so that their type in memory does not matter."""
    hashed = blake2b(digest_size=8)
    for array in arrays:
        hashed.update((np.nan_to_num(np.asarray(array, "<f4"), nan=-1.0) + 0.0).tobytes())
    return hashed.hexdigest()


def _own_utility_means(region: Region) -> list[float]:
    """A user's function has no table to compare, so what it gives for everyone stands in."""
    utilities = plain_model(region.take_persons(np.arange(1))).utilities
    parts = (utilities.trip, utilities.start, utilities.rate, utilities.duration)
    finite = (np.nan_to_num(np.ravel(part), neginf=-1.0) for part in parts)
    # Uneven weights, so that moving utility from one place to another shows too.
    return [float(np.mean(part * np.linspace(1, 2, len(part)))) for part in finite]


def describe_region(region: Region, digest: Callable[..., str] = _float32_digest) -> Fingerprint:
    """All that values depend on, but the persons. Large arrays appear as their `digest`."""
    rules, clock, parameters = region.rules, region.clock, region.parameters
    offered = (rules.open, rules.present) if clock.continuous else (rules.offered,)
    totals = np.asarray(parameters.base)[:, None] + np.asarray(parameters.by_segment)
    read = {term.variable for term in region.terms} | {"minutes", "wait", "cost"}
    builtin = region.utility_fn is default_utility

    def used(columns: Mapping[str, np.ndarray]) -> dict[str, str]:
        wanted = (name for name in columns if name in read or name[:5] == "size_" or not builtin)
        return {name: digest(columns[name]) for name in wanted}

    description = {
        "zones": [identifier_key(zone) for zone in region.zones],
        "modes": [*zip(map(name_key, region.modes), rules.mode_class, strict=True)],
        "activities": [name_key(name) for name in region.activities[: rules.agenda_purpose]],
        "segments": [name_key(name) for name in region.segments],
        "clock settings": {
            "model.step_minutes": clock.step_minutes,
            "model.day_start": clock.label(0),
            "model.duration_cap_minutes": clock.duration_cap * clock.step_minutes,
        },
        "model settings": {"model.discount": float(region.discount)},
        "skims": used(region.skims) | {"periods": digest(rules.period, rules.travel_steps)},
        "zone data": used(region.zone_columns) | used(region.zone_times),
        "opening hours or minimum durations": digest(*offered, rules.min_steps),
        "parameters": {
            name: [float(f"{value:.7g}") for value in row]
            for name, row in zip(parameters.names, totals, strict=True)
            if row.any() or ".h" in name  # a knot at 0 still bends its curve
        },
        "utility terms": {
            "terms": sorted(term[:4] if term.is_plain else term for term in region.terms),
            "utility_fn": "built in" if builtin else getattr(region.utility_fn, "__name__", "own"),
        },
    }
    if not builtin:
        description[OWN_UTILITY] = _own_utility_means(region)
    return json.loads(json.dumps(description))


def person_digests(region: Region) -> Shaped[np.ndarray, "persons"]:
    persons, agenda = region.persons, region.persons.agenda
    read = [] if region.utility_fn is default_utility else sorted(persons.columns)
    columns = [persons.columns[name] for name in read]
    fixed = np.column_stack([persons.segment, persons.home, persons.owns, *columns])
    names = np.array(
        [_float32_digest(list(name_key(name).encode()))[:5] for name in region.activities]
    )
    activity = np.array([int(name, 16) for name in names])[agenda.activity]
    times = [agenda.first_start, agenda.last_start, agenda.min_steps, agenda.preferred_start]
    items = np.stack([activity, agenda.zone, *times], axis=-1)
    return np.array(
        [
            _float32_digest(own, listed[:n])
            for own, listed, n in zip(fixed, items, agenda.length, strict=True)
        ]
    )


def check_fingerprint(source: str, then: Fingerprint, now: Fingerprint) -> None:
    """Refuse a checkpoint that was made for something else, and name the first difference."""
    for part, own in now.items():
        if part == OWN_UTILITY:
            if not np.allclose(then.get(part) or own, own, 1e-5, 1e-6):
                raise InputError(f"{source}: it was made for another utility function")
        elif then.get(part) != own:
            raise InputError(f"{source}: it was made for {_difference(part, then.get(part), own)}")


def _difference(part: str, then: Any, now: Any) -> str:
    if isinstance(then, dict):
        name = next(name for name in then | now if then.get(name) != now.get(name))
        if part in ("skims", "zone data"):
            return f"other {part}: {name!r} differs"
        return f"other {part}: {name} was {then.get(name, 0)}, and is now {now.get(name, 0)}"
    if isinstance(then, list) and len(then) != len(now):
        return f"other {part}: it had {len(then):,}, and this region has {len(now):,}"
    if isinstance(then, list):
        old, new = next(pair for pair in zip(then, now, strict=True) if pair[0] != pair[1])
        return (
            f"other {part}, or another order of them: it had {old!r} where this region has {new!r}"
        )
    return f"other {part}"


def describe_fleet(fleet: Fleet) -> Fingerprint:
    """What the shapes and the meanings of a dispatcher's weights depend on."""
    return {
        "zones": [identifier_key(zone) for zone in fleet.zones],
        "times": {"the last to_minute": fleet.horizon, "model.patience": fleet.patience},
    }


def region_identity(region: Region) -> PyTree:
    """All that any result can depend on, for the journal: the fingerprint and the persons."""
    described = json.dumps(describe_region(region, lambda *arrays: digest(arrays)))
    numbers = with_structure((region.parameters, region.persons))
    identity = [described, numbers, region.activities, region.precision, repr(region.clock)]
    identity.append(repr((region.nests, region.latent_classes, region.purposes_apart)))
    if region.utility_fn is not default_utility:  # which has no digest, so its values stand in
        rows = np.linspace(0, len(region.persons.home) - 1, PROBED_PERSONS).astype(int)
        identity.append(plain_model(region.take_persons(rows)).utilities)
    return identity
