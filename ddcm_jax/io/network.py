"""The `zones`, `modes` and `activities` tables as the rules of a day."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import DAY_MINUTES, Clock
from ddcm_jax.day.rules import Rules, make_rules
from ddcm_jax.day.types import Nest, Region
from ddcm_jax.io.skims import Skims
from ddcm_jax.io.table import Table

TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|average|mean)\b|all( zones)?$", re.IGNORECASE)


def read_vehicles(modes: Table) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Return each mode's vehicle class, and the names of the classes after 0 (no vehicle)."""
    mode_class, classes = modes.categories("vehicle", known=[""], blank="")
    return tuple(mode_class.tolist()), classes[1:]


def read_nests(modes: Table, mode_class: Sequence[int]) -> tuple[Nest, ...]:
    nest, names = modes.categories("nest", known=[""], blank="")
    first = np.array(mode_class)[(nest == nest[:, None]).argmax(axis=1)]
    cause = "the modes of the nest '{}' must all have the same vehicle, or none"
    modes.forbid((nest > 0) & (first != mode_class), "nest", cause)
    members = (tuple(np.flatnonzero(nest == own).tolist()) for own in range(1, len(names)))
    return tuple(map(Nest, names[1:], members, strict=True))


def with_sites(region: Region) -> Region:
    """Find where agenda items without a zone may be done, and the site nearest to each home."""
    rules, persons, agenda = region.rules, region.persons, region.persons.agenda
    if agenda.any_zone is None:
        return region
    none = np.zeros(rules.zones)
    sizes = [region.zone_columns.get(f"size_{name_key(a)}", none) for a in region.activities]
    sites = np.array(sizes) > 0
    steps = np.where(rules.exists, rules.travel_steps, rules.clock.steps).mean(axis=(0, 1))
    nearest = np.array([np.where(own, steps, np.inf).argmin(axis=1) for own in sites], np.int32)
    zone = np.where(agenda.any_zone, nearest[agenda.activity, persons.home[:, None]], agenda.zone)
    persons = persons.replace(agenda=agenda.replace(zone=zone))
    return region.replace(rules=rules.replace(sites=sites), persons=persons)


def read_sizes(zones: Table, free: Sequence[str]) -> dict[str, Float[np.ndarray, "zones"]]:
    columns = [f"size_{name_key(activity)}" for activity in free]
    zones.require(columns)
    return {column: zones.numbers(column) for column in columns}


def forbid_total_row(
    zones: Table, clock: Clock, skims: Skims, sizes: Sequence[Float[np.ndarray, "zones"]]
) -> None:
    """Refuse a zone without trips that has the name of a total, or the sum of the others' sizes."""
    suspect = np.array([bool(TOTAL.match(name)) for name in zones.cells("zone")])
    if len(zones) > 2 and np.any(sizes):
        half_total = np.sum(sizes, axis=1, keepdims=True) / 2
        suspect |= np.isclose(sizes, half_total, rtol=1e-3).all(axis=0)
    steps = skims.travel_steps
    for zone in np.flatnonzero(suspect):
        suspect[zone] = max(steps[:, :, zone].max(), steps[..., zone].max()) < clock.shortest_trip
    advice = "remove it. If it is a zone, give it a trip in the skims"
    zones.forbid(suspect, "zone", f"'{{}}' looks like a total of the other rows; {advice}")


def read_rules(
    clock: Clock,
    skims: Skims,
    mode_class: tuple[int, ...],
    activities: Table,
    sizes: Sequence[Float[np.ndarray, "zones"]],
) -> Rules:
    hours = [activities.times(column, clock.day_start) for column in ("opens", "closes")]
    cause = "00:00 to {} is ambiguous; leave both blank for all day, or open at 24:00"
    activities.forbid((hours[0] == 0) & (hours[1] > DAY_MINUTES), "closes", cause)
    is_open = np.array([*map(clock.open_steps, *hours, strict=True)])
    trips, minimums = (skims.period_of_step, skims.travel_steps), activities.numbers("min_minutes")
    return make_rules(clock, *trips, mode_class, is_open, np.array(sizes) > 0, minimums)
