"""Make a scenario by editing a region's skims, sizes or opening hours."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool
from pandas.api.types import is_list_like

from ddcm_jax.core.cells import parse_clock_setting, parse_number
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import DAY_MINUTES, format_time
from ddcm_jax.day.types import Region
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.network import make_rules
from ddcm_jax.io.skims import Skims, travel_steps_of
from ddcm_jax.io.table import tidy

AMOUNTS = ("scale", "shift", "value")
SKIM_KEYS = ("mode", "period", "origin", "destination", "into", *AMOUNTS)
KEYS = {"size": ("activity", "zone", *AMOUNTS), "hours": ("activity", "opens", "closes")}


class _Edit:
    """One edit's settings, read with messages that name the setting."""

    def __init__(self, region: Region, place: str, settings: Mapping[str, Any]) -> None:
        self.region, self.place = region, place
        self.settings = {key: value for key, value in settings.items() if value is not None}

    def fail(self, key: str, cause: str) -> NoReturn:
        raise InputError(f"{self.place}{key}: {cause}")

    def parsed(self, key: str, parse: Callable[[str], float], value: object) -> float:
        try:
            return parse(str(value))
        except ValueError as error:
            self.fail(key, str(error))

    def chosen(self, key: str, known: Sequence[str], kind: str) -> Bool[np.ndarray, "known"]:
        """One name or a list of them. Without any, all are chosen."""
        if key not in self.settings:
            return np.ones(len(known), bool)
        given, match = self.settings[key], identifier_key if kind == "zone" else name_key
        keys, chosen = [match(name) for name in known], np.zeros(len(known), bool)
        padded = kind == "zone" and any(len(own) > 1 and own[0] == "0" for own in keys)
        names: Any = given if is_list_like(given) else [given]
        for name in names:
            if padded and not isinstance(name, str):
                self.fail(key, f"some zones begin with 0, so put {name} in quotes")
            if kind == "period":
                name = format_time(self.parsed(key, parse_clock_setting, name) % DAY_MINUTES)
            if (own := match(tidy(name))) not in keys:
                hint = f" They begin at {', '.join(known)}." if kind == "period" else ""
                self.fail(key, f"unknown {kind} {str(name)!r}.{hint or suggestion(own, known)}")
            chosen[keys.index(own)] = True
        return chosen

    def changed(self, values: np.ndarray, cells: np.ndarray, signed: bool) -> np.ndarray:
        given = [key for key in AMOUNTS if key in self.settings]
        if not given or ("value" in given and len(given) > 1):
            self.fail("value", "give either a value, or a scale, a shift or both")
        if not cells.any():
            self.fail("change", "it applies to no trip or zone of this region")
        amount = {key: self.parsed(key, parse_number, self.settings[key]) for key in given}
        new = amount.get("value", values * amount.get("scale", 1) + amount.get("shift", 0))
        new = np.where(cells, new, values)
        if not signed and new.min() < 0:
            self.fail(given[-1], f"it would make a value negative: {new.min():g}")
        return new


def edit_region(region: Region, change: str, **settings: Any) -> Region:
    """The region with one edit. `change` is a column of the skims, "size" or "hours"."""
    return apply_edit(region, "", {"change": change, **settings})


def apply_edit(region: Region, place: str, settings: Mapping[str, Any]) -> Region:
    edit = _Edit(region, place, settings)
    changes = list(dict.fromkeys(["minutes", "cost", *region.skims, *KEYS]))
    if (change := name_key(str(edit.settings.pop("change", "")))) not in changes:
        edit.fail("change", f"say what to change: one of {', '.join(changes)}")
    keys = KEYS.get(change, SKIM_KEYS)
    for key in edit.settings.keys() - set(keys):
        edit.fail(key, f"a change of {change} has no such setting.{suggestion(key, keys)}")
    if keys[0] not in edit.settings:
        edit.fail(keys[0], "it is missing; give one name or a list")

    steps, free = region.rules.travel_steps, region.activities[1 : region.rules.agenda_purpose]
    sizes = [f"size_{name_key(activity)}" for activity in free]
    if change == "size":
        zones, columns = edit.chosen("zone", region.zones, "zone"), dict(region.zone_columns)
        for size in np.array(sizes)[edit.chosen("activity", free, "free activity")].tolist():
            columns[size] = edit.changed(columns[size], zones, signed=False)
        region = region.replace(zone_columns=columns)
    elif change == "hours":
        region = _with_hours(edit, edit.chosen("activity", free, "free activity"))
    else:
        exists = (steps > 0) | (region.skims["minutes"] > 0)
        cells, old = exists & _chosen_trips(edit), region.skims.get(change, np.zeros(steps.shape))
        new = edit.changed(old, cells, signed=change not in ("minutes", "wait"))
        region = region.replace(skims=region.skims | {change: new})
        if change == "minutes":
            steps = np.where(cells, travel_steps_of(region.clock, new), steps)

    skims = Skims(region.periods, region.rules.period, steps, region.skims)
    activities, offers = (
        region.on_host.tables["activities"],
        [region.zone_columns[size] for size in sizes],
    )
    rules = make_rules(region.clock, skims, region.rules.mode_class, activities, offers)
    return region.replace(rules=rules)


def _chosen_trips(edit: _Edit) -> Bool[np.ndarray, "periods modes zones zones"]:
    region = edit.region
    origin, destination, inside = (
        edit.chosen(key, region.zones, "zone") for key in ("origin", "destination", "into")
    )
    if "into" in edit.settings:
        origin, destination = origin & ~inside, destination & inside
    period, mode = (
        edit.chosen("period", region.periods, "period"),
        edit.chosen("mode", region.modes, "mode"),
    )
    return period[:, None, None, None] & mode[:, None, None] & origin[:, None] & destination


def _with_hours(edit: _Edit, chosen: Bool[np.ndarray, "free"]) -> Region:
    host, ends = edit.region.on_host, ("opens", "closes")
    table = host.tables["activities"]
    if not any(end in edit.settings for end in ends):
        edit.fail("opens", "give opens, closes or both")
    frame = pd.DataFrame({end: table.cells(end, "") for end in ends})
    for end in edit.settings.keys() & set(ends):
        edit.parsed(end, parse_clock_setting, edit.settings[end])
        frame.loc[chosen, end] = str(edit.settings[end])
    table = frame_table(
        f"{edit.place}hours", frame.assign(min_minutes=table.numbers("min_minutes"))
    )
    return edit.region.replace(host=replace(host, tables=host.tables | {"activities": table}))


def example_edits(name: str, region: Region) -> dict[str, dict[str, Any]]:
    """The cordon holds the fifth of the zones whose sizes add up to most."""
    sizes = (column for key, column in region.zone_columns.items() if key.startswith("size_"))
    total = sum(sizes, np.zeros(len(region.zones)))
    centre = np.sort(np.argsort(-total, kind="stable")[: -(-len(total) // 5)])
    toll = {"change": "cost", "mode": "car", "shift": 5, "into": [region.zones[z] for z in centre]}
    bus = {"change": "minutes", "mode": "bus", "scale": 0.8}
    return {"toll": toll} if name == "cordon_toll" else {"bus": bus}


EXAMPLES = ("cordon_toll", "faster_bus")
