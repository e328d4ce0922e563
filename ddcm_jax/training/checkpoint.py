"""Learned values, and the record of what they were learned for."""

import json
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Shaped

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.day.dynamics import day_model
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import default_utility
from ddcm_jax.engine.approx import Values
from ddcm_jax.training.presets.day import environment_for

OWN_UTILITY = "means of the utility function"


@dataclass(frozen=True, repr=False)
class Checkpoint:
    """Personal weights have a row for each of `persons`; a network's `persons` is None."""

    learner: str
    value_fn: LinearValue | NeuralValue
    weights: Any
    made_for: dict[str, Any]
    persons: Shaped[np.ndarray, "persons"] | None = None
    person_digests: Shaped[np.ndarray, "persons"] | None = None
    source: str = "checkpoint"

    def values_for(self, region: Region) -> Values:
        """The weights for this region's persons, if they were learned for it."""
        for part, now in describe_region(region).items():
            then = self.made_for.get(part)
            if part == OWN_UTILITY and then and not np.allclose(then, now, 1e-5, 1e-6):
                raise InputError(f"{self.source}: it was made for another utility function")
            if part != OWN_UTILITY and then != now:
                raise InputError(f"{self.source}: it was made for {difference(part, then, now)}")
        env = environment_for(self.value_fn)
        if self.persons is None or self.person_digests is None:
            return Values(env, self.value_fn, False, self.weights)
        known = pd.Index([identifier_key(person) for person in self.persons])
        rows = known.get_indexer([identifier_key(person) for person in region.person_ids])
        for unseen in region.person_ids[rows < 0][:1]:
            raise InputError(
                f"{self.source}: its weights are personal, and it has none for person {unseen!r} "
                f"({(rows < 0).sum():,} in all). Simulate the {len(known):,} persons that it was "
                "trained for, or train learner=neural, which serves anyone"
            )
        for changed in region.person_ids[self.person_digests[rows] != person_digests(region)][:1]:
            raise InputError(
                f"{self.source}: person {changed!r} had another home, segment, vehicles, agenda or "
                "attributes when their weights were learned"
            )
        return Values(env, self.value_fn, True, jax.tree.map(lambda w: w[rows], self.weights))


def _digest(*arrays: Any) -> str:
    """Of the numbers in single precision, so that their type in memory does not matter."""
    digest = blake2b(digest_size=8)
    for array in arrays:
        digest.update((np.nan_to_num(np.asarray(array, "<f4"), nan=-1.0) + 0.0).tobytes())
    return digest.hexdigest()


def _digests(columns: dict[str, Any]) -> dict[str, str]:
    return {name: _digest(column) for name, column in columns.items()}


def _own_utility_means(region: Region) -> list[float]:
    """A user's function has no table to compare, so what it gives for everyone stands in."""
    utilities = day_model(region.take_persons(np.arange(1))).utilities
    parts = (utilities.trip, utilities.start, utilities.rate, utilities.duration)
    finite = (np.nan_to_num(np.ravel(part), neginf=-1.0) for part in parts)
    # Uneven weights, so that moving utility from one place to another shows too.
    return [float(np.mean(part * np.linspace(1, 2, len(part)))) for part in finite]


def describe_region(region: Region) -> dict[str, Any]:
    """All that values depend on, but the persons. It is part of the checkpoint format."""
    rules, clock, parameters = region.rules, region.clock, region.parameters
    totals = np.asarray(parameters.base)[:, None] + np.asarray(parameters.by_segment)
    read = {term.variable for term in region.terms} | {"minutes", "wait", "cost"}
    builtin = region.utility_fn is default_utility

    def used(columns: dict[str, Any]) -> dict[str, str]:
        wanted = [
            name for name in columns if name in read or name.startswith("size_") or not builtin
        ]
        return _digests({name: columns[name] for name in wanted})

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
        "skims": used(region.skims) | {"periods": _digest(rules.period, rules.travel_steps)},
        "zone data": used(region.zone_columns) | used(region.zone_times),
        "opening hours or minimum durations": _digest(rules.offered, rules.min_steps),
        "parameters": {
            name: [float(f"{value:.7g}") for value in row]
            for name, row in zip(parameters.names, totals, strict=True)
            if row.any() or ".h" in name  # a knot at 0 still bends its curve
        },
        "utility terms": {
            "terms": sorted(region.terms),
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
    names = np.array([_digest(list(name_key(name).encode()))[:5] for name in region.activities])
    activity = np.array([int(name, 16) for name in names])[agenda.activity]
    times = [agenda.first_start, agenda.last_start, agenda.min_steps, agenda.preferred_start]
    items = np.stack([activity, agenda.zone, *times], axis=-1)
    return np.array(
        [
            _digest(own, listed[:n])
            for own, listed, n in zip(fixed, items, agenda.length, strict=True)
        ]
    )


def difference(part: str, then: Any, now: Any) -> str:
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
