"""Load a region: by name, from a folder, or from data frames."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ddcm_jax.day.clock import Clock
from ddcm_jax.day.types import Identifiers, Parameters, Region, UtilityFn, name_key
from ddcm_jax.day.utility import default_utility
from ddcm_jax.errors import InputError, check_whole, suggestion
from ddcm_jax.io.files import frame_table, read_table
from ddcm_jax.io.network import SKIM_KEYS, make_rules, read_sizes, read_skims, read_vehicles
from ddcm_jax.io.parameters import read_parameters
from ddcm_jax.io.persons import read_agenda, read_persons
from ddcm_jax.io.settings import resolve_settings
from ddcm_jax.io.table import Table, misspelling_of
from ddcm_jax.io.terms import read_terms, read_zone_times
from ddcm_jax.synthetic import PRESETS, synthetic_city

BUNDLED = {"sf25": Path(__file__).parents[1] / "data" / "sf25"}
MOST_ZONES = 5_000

# Each table's required and optional columns.
COLUMNS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "zones": (("zone",), ()),
    "skims": ((*SKIM_KEYS, "minutes"), ("wait", "cost")),
    "modes": (("mode", "vehicle"), ()),
    "activities": (("activity", "opens", "closes", "min_minutes"), ()),
    "persons": (("person", "home_zone"), ("segment", "weight")),
    "parameters": (("parameter", "value"), ("segment",)),
    "agenda": (
        ("person", "activity", "zone", "earliest_start", "latest_start", "minutes"),
        ("preferred_start",),
    ),
    "terms": (("parameter", "part", "applies_to", "variable"), ()),
    "zone_times": (("zone", "activity", "period"), ()),
}
OPTIONAL_TABLES = ("agenda", "terms", "zone_times")


def load_region(
    source: str | PathLike[str] | Mapping[str, pd.DataFrame],
    *,
    persons: int | None = None,
    parameters: str | PathLike[str] | pd.DataFrame | None = None,
    utility_fn: UtilityFn = default_utility,
    **model: object,
) -> Region:
    """Read and check a region.

    Args:
        source: a bundled name, a folder, or data frames by table name.
        persons: keep this many, those with the lowest identifier hashes. A synthetic preset grows.
        parameters: a table, or its file, to use in place of the region's own.
        utility_fn: maps `(parameters, region)` to `Utilities`; JAX must be able to trace it.
        model: `step_minutes`, `day_start`, `duration_cap_minutes`, `discount` or `precision`.
    """
    if persons is not None:
        check_whole("persons", persons, 1, 2**31)
    settings = resolve_settings(model)
    sources: dict[str, Any]
    if isinstance(source, Mapping):
        sources, owner = dict(source), "the data frames"
        for name in sources.keys() - {*COLUMNS, "diaries"}:
            raise InputError(f"unknown table {name!r}.{suggestion(name, COLUMNS)}")
    elif (folder := _folder(source)) is not None:
        sources, owner = _files(folder), str(folder)
        settings = resolve_settings(model, sources.pop("region", None))
    else:
        preset = PRESETS[owner := str(source)]
        sources = synthetic_city(**{**preset, "persons": max(preset["persons"], persons or 0)})
    if parameters is not None:
        sources["parameters"] = parameters

    tables = {name: _table(name, sources.pop(name, None), owner) for name in COLUMNS}
    region = _assemble(tables, settings, utility_fn)
    return region if persons is None else region.sample_persons(persons)


def _folder(source: str | PathLike[str]) -> Path | None:
    """The folder that `source` names, or None for a synthetic preset."""
    folder = Path(source).expanduser()
    if isinstance(source, str) and source in (*BUNDLED, *PRESETS):
        if any(file.stem.lower() == "zones" for file in folder.glob("*")):
            raise InputError(
                f"region: {source!r} is both a bundled region and a folder here. "
                f"Write ./{source} for the folder, or rename it."
            )
        return BUNDLED.get(source)
    if not folder.is_dir():
        names = ", ".join([*BUNDLED, *PRESETS])
        raise InputError(f"region: {str(source)!r} is neither a folder nor one of {names}")
    return folder


def _files(folder: Path) -> dict[str, Any]:
    files = sorted(folder.glob("*"))
    found = {}
    for name in (*COLUMNS, "region"):
        suffixes = (".yaml", ".yml") if name == "region" else (".csv", ".parquet")
        strangers = {
            f.stem.lower(): f
            for f in files
            if f.is_file() and (name != "region" or f.suffix in suffixes)
        }
        matches = [f for f in files if f.stem.lower() == name and f.suffix.lower() in suffixes]
        if len(matches) > 1:
            raise InputError(f"{folder}: it has both {matches[0].name} and {matches[1].name}")
        if matches:
            found[name] = matches[0]
        elif near := misspelling_of(name, strangers):
            raise InputError(
                f"{strangers[near]}: to be read, it must be {name}{suffixes[0]} or "
                f"{name}{suffixes[1]}; if it is something else, rename it"
            )
    return found


def _table(name: str, source: Any, owner: str) -> Table:
    required, optional = COLUMNS[name]
    if source is None and name not in OPTIONAL_TABLES:
        raise InputError(f"{owner}: the table {name!r} is missing")
    if source is None:
        source = pd.DataFrame(columns=list(required))
    if isinstance(source, pd.DataFrame):
        table = frame_table(f"table {name!r}", source)
    elif isinstance(source, str | PathLike):
        table = read_table(Path(source).expanduser(), required)
    else:
        raise InputError(f"table {name!r}: it must be a data frame or a file's path")
    table.require(required, optional)
    if len(table) == 0 and name in ("zones", "skims", "modes", "persons"):
        table.fail("it has no rows")
    return table


def _assemble(tables: dict[str, Table], settings: dict[str, Any], utility_fn: UtilityFn) -> Region:
    clock = Clock(settings["step_minutes"], settings["day_start"], settings["duration_cap_minutes"])
    if len(tables["zones"]) > MOST_ZONES:
        tables["zones"].fail(f"{len(tables['zones']):,} zones are past the limit of {MOST_ZONES:,}")
    zones, modes = tables["zones"].identifiers("zone"), tables["modes"].names("mode")
    free = tables["activities"].names("activity")
    is_home = np.array([name_key(name) == "home" for name in free], bool)
    tables["activities"].forbid(is_home, "activity", "home is built in; remove this row")
    sizes = read_sizes(tables["zones"], free)
    mode_class, vehicles = read_vehicles(tables["modes"])
    identifiers = tables["persons"].identifiers("person")
    agenda, activities = read_agenda(tables["agenda"], clock, identifiers, zones, ["home", *free])
    persons, segments = read_persons(tables["persons"], identifiers, zones, vehicles, agenda)
    skims = read_skims(tables["skims"], clock, zones, modes)
    region = Region(
        zones=tuple(zones),
        modes=tuple(modes),
        activities=activities,
        segments=segments,
        periods=skims.periods,
        terms=(),
        utility_fn=utility_fn,
        precision=settings["precision"],
        identifiers=Identifiers(np.array(identifiers, object)),
        discount=settings["discount"],
        rules=make_rules(clock, skims, mode_class, tables["activities"], list(sizes.values())),
        skims=skims.columns,
        zone_columns=sizes | tables["zones"].numeric_columns(skip=["zone", *sizes]),
        zone_times=read_zone_times(tables["zone_times"], clock, zones, activities),
        persons=persons,
        parameters=Parameters((), np.zeros(0), np.zeros((0, len(segments)))),
    )
    return read_parameters(region.replace(terms=read_terms(tables, region)), tables["parameters"])
