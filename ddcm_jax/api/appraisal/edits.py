"""Make a scenario by editing a region's skims, sizes or opening hours."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import cast

import numpy as np
import pandas as pd
import yaml
from jaxtyping import Bool
from pandas.api.types import is_list_like

from ddcm_jax.core.cells import parse_time
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.core.settings import ClockTime, Finite, Settings, checked
from ddcm_jax.day.clock import DAY_MINUTES, format_time
from ddcm_jax.day.rules import travel_steps_of
from ddcm_jax.day.types import Region
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.network import read_rules, with_sites
from ddcm_jax.io.skims import Skims
from ddcm_jax.io.table import tidy

type Names = object  # one name or a list of them


@dataclass(kw_only=True)
class Amount(Settings):
    scale: Finite | None = None
    shift: Finite | None = None
    value: Finite | None = None

    def __post_init__(self) -> None:
        if (self.value is None) == (self.scale is None and self.shift is None):
            raise ValueError("give either a value, or a scale, a shift or both")

    def applied(self, place: str, old: np.ndarray, cells: np.ndarray, signed: bool) -> np.ndarray:
        """Return a copy of `old` in which the chosen `cells` are changed."""
        if not cells.any():
            raise InputError(f"{place}change: it applies to no trip or zone of this region")
        scaled = old * (1 if self.scale is None else self.scale) + (self.shift or 0)
        new = np.where(cells, scaled if self.value is None else self.value, old)
        if not signed and new.min() < 0:
            raise InputError(f"{place}change: it would make a value negative: {new.min():g}")
        return new


@dataclass
class SkimEdit(Amount):
    mode: Names
    period: Names = None
    origin: Names = None
    destination: Names = None
    into: Names = None


@dataclass
class SizeEdit(Amount):
    activity: Names
    zone: Names = None


@dataclass
class HoursEdit(Settings):
    activity: Names
    opens: ClockTime | None = None
    closes: ClockTime | None = None

    def __post_init__(self) -> None:
        if not (self.opens or self.closes):
            raise ValueError("give opens, closes or both")


def _may_read_as(name: str, value: object) -> bool:
    """Whether YAML or the command line makes this value of a name, as it makes 4.1 of 4.10."""
    with suppress(ValueError):
        if not isinstance(value, bool) and float(name) == value:
            return True
    with suppress(ValueError, yaml.YAMLError):
        read = yaml.safe_load(name)
        return read == value and isinstance(read, bool) == isinstance(value, bool)
    return False


def _chosen(place: str, given: Names, known: Sequence[str], kind: str) -> Bool[np.ndarray, "known"]:
    """Mark the `known` names that are given, or all of them if `given` is None."""
    match = identifier_key if kind == "zone" else name_key
    keys, chosen = [match(name) for name in known], np.full(len(known), given is None)
    padded = kind == "zone" and any(len(own) > 1 and own[0] == "0" for own in keys)
    for name in cast(list, given) if is_list_like(given) else [given] * (given is not None):
        if padded and not isinstance(name, str):
            raise InputError(f"{place}: some zones begin with 0, so put {name} in quotes")
        if kind != "period" and not isinstance(name, str):
            meant = [own for own in known if _may_read_as(own, name)]
            if len(meant) > 1:
                raise InputError(
                    f"{place}: {name} may be {' or '.join(meant)}, so put it in quotes"
                )
            name = meant[0] if meant else name
        if kind == "period":
            name = format_time(parse_time(checked(place, name, ClockTime)) % DAY_MINUTES)
        if (own := match(tidy(name))) not in keys:
            hint = f" They begin at {', '.join(known)}." if kind == "period" else ""
            hint = hint or suggestion(own, known)
            raise InputError(f"{place}: unknown {kind} {str(name)!r}.{hint}")
        chosen[keys.index(own)] = True
    return chosen


def edit_region(region: Region, change: str, **settings: object) -> Region:
    """Make a scenario by changing a region's skims, sizes or opening hours.

    Args:
        region: The region to start from, which is left as it is.
        change: "minutes", "cost" or another column of the skims, "size" or "hours".
        **settings: Where the edit applies: `mode`, `period`, `origin`, `destination` and `into`
            for skims, `activity` and `zone` for sizes, and `activity` for hours. Hours take
            `opens` or `closes`, and the others `value`, or else `scale`, `shift` or both.

    Returns:
        The edited region.
    """
    return apply_edit(region, "", {"change": change, **settings})


def apply_edit(region: Region, place: str, settings: Mapping[str, object]) -> Region:
    """Make one edit. `place` goes before the names of its settings in a message."""
    given = {key: value for key, value in settings.items() if value is not None}
    for key in settings.keys() - given.keys() & {"zone", "origin", "destination", "into"}:
        for zone in {"null", "Null", "NULL", "~"}.intersection(region.zones):
            raise InputError(
                f"{place}{key}: for the zone {zone}, use quotes; for all, leave it out"
            )
    changes = list(dict.fromkeys(["minutes", "cost", *region.skims, "size", "hours"]))
    if (change := name_key(str(given.pop("change", "")))) not in changes:
        raise InputError(f"{place}change: say what to change: one of {', '.join(changes)}")
    kinds: dict[str, type[Settings]] = {"size": SizeEdit, "hours": HoursEdit}
    edit = checked(place.rstrip("."), given, kinds.get(change, SkimEdit))

    steps, free = region.rules.travel_steps, region.activities[1 : region.rules.agenda_purpose]
    sizes = [f"size_{name_key(activity)}" for activity in free]
    if isinstance(edit, SizeEdit):
        agenda = region.persons.agenda
        chosen = () if agenda.any_zone is None else np.unique(agenda.activity[agenda.any_zone])
        sized = list(dict.fromkeys([*free, *(region.activities[own] for own in chosen)]))
        activities = _chosen(f"{place}activity", edit.activity, sized, "free activity")
        zones = _chosen(f"{place}zone", edit.zone, region.zones, "zone")
        columns = region.zone_columns
        for size in (f"size_{name_key(name)}" for name in compress(sized, activities)):
            columns = columns | {size: edit.applied(place, columns[size], zones, signed=False)}
        region = region.replace(zone_columns=columns)
    elif isinstance(edit, HoursEdit):
        activities = _chosen(f"{place}activity", edit.activity, free, "free activity")
        region = _with_hours(region, place, edit, activities)
    elif isinstance(edit, SkimEdit):
        cells = (region.rules.exists | (region.skims["minutes"] > 0)) & _chosen_trips(
            region, place, edit
        )
        old = region.skims.get(change, np.zeros(steps.shape))
        new = edit.applied(place, old, cells, signed=change not in ("minutes", "wait"))
        region = region.replace(skims=region.skims | {change: new})
        if change == "minutes":
            steps = np.where(cells, travel_steps_of(region.rules.clock, new, cells), steps)

    skims = Skims(region.periods, region.rules.period, steps, region.skims)
    hours, offers = region.on_host.tables["activities"], [region.zone_columns[s] for s in sizes]
    rules = read_rules(region.rules.clock, skims, region.rules.mode_class, hours, offers)
    return with_sites(region.replace(rules=rules))


def _chosen_trips(
    region: Region, place: str, edit: SkimEdit
) -> Bool[np.ndarray, "periods modes zones zones"]:
    origin, destination, inside = (
        _chosen(place + key, getattr(edit, key), region.zones, "zone")
        for key in ("origin", "destination", "into")
    )
    if edit.into is not None:
        origin, destination = origin & ~inside, destination & inside
    period = _chosen(f"{place}period", edit.period, region.periods, "period")
    mode = _chosen(f"{place}mode", edit.mode, region.modes, "mode")
    return period[:, None, None, None] & mode[:, None, None] & origin[:, None] & destination


def _with_hours(
    region: Region, place: str, edit: HoursEdit, chosen: Bool[np.ndarray, "free"]
) -> Region:
    table = region.on_host.tables["activities"]
    frame = pd.DataFrame({"min_minutes": table.numbers("min_minutes")})
    for end, time in {"opens": edit.opens, "closes": edit.closes}.items():
        frame[end] = np.where(chosen & bool(time), time or "", table.cells(end, ""))
    return region.with_table("activities", frame_table(f"{place}hours", frame))


def example_edits(name: str, region: Region) -> dict[str, dict[str, object]]:
    """Return an example's edits. The toll's cordon holds the fifth of zones with most size."""
    sizes = (column for key, column in region.zone_columns.items() if key.startswith("size_"))
    total = sum(sizes, np.zeros(len(region.zones)))
    centre = np.sort(np.argsort(-total, kind="stable")[: -(-len(total) // 5)])
    toll = {"change": "cost", "mode": "car", "shift": 5, "into": [region.zones[z] for z in centre]}
    bus = {"change": "minutes", "mode": "bus", "scale": 0.8}
    return {"toll": toll} if name == "cordon_toll" else {"bus": bus}


EXAMPLES = ("cordon_toll", "faster_bus")
