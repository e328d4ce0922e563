"""Load a region: by name, from a folder, or from data frames."""

from collections.abc import Mapping
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa

from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import whole_number
from ddcm_jax.day.types import HostData, Parameters, Region, UtilityFn
from ddcm_jax.day.utility import default_utility
from ddcm_jax.io.folder import DATA, Columns, TableSource, find_folder, read_tables, table_files
from ddcm_jax.io.network import (
    forbid_total_row,
    read_nests,
    read_rules,
    read_sizes,
    read_vehicles,
    with_sites,
)
from ddcm_jax.io.parameters import replace_parameters
from ddcm_jax.io.persons import read_agenda, read_persons, read_site_sizes
from ddcm_jax.io.settings import DaySettings, resolve_settings
from ddcm_jax.io.skims import SKIM_KEYS, read_skims
from ddcm_jax.io.strays import stray_columns
from ddcm_jax.io.synthetic import PRESETS, synthetic_city
from ddcm_jax.io.table import Table
from ddcm_jax.io.terms import read_zone_times, with_terms

BUNDLED = {"sf25": DATA / "sf25"} | dict.fromkeys(PRESETS)
MAX_ZONES = 5_000

COLUMNS: Columns = {
    "zones": (("zone",), ()),
    "skims": ((*SKIM_KEYS, "minutes"), ("wait", "cost")),
    "modes": (("mode", "vehicle"), ("nest",)),
    "activities": (("activity", "opens", "closes", "min_minutes"), ()),
    "persons": (("person", "home_zone"), ("segment", "weight")),
    "parameters": (("parameter", "value"), ("segment", "class")),
    "agenda": (
        ("person", "activity", "zone", "earliest_start", "latest_start", "minutes"),
        ("preferred_start", "optional"),
    ),
    "terms": (("parameter", "part", "applies_to", "variable"), ("person", "purpose")),
    "zone_times": (("zone", "activity", "period"), ()),
}
OPTIONAL_TABLES = ("agenda", "terms", "zone_times")


def load_region(
    source: str | PathLike[str] | Mapping[str, pd.DataFrame],
    *,
    persons: int | None = None,
    parameters: TableSource | None = None,
    utility_fn: UtilityFn = default_utility,
    **model: object,
) -> Region:
    """Read and check a region.

    Args:
        source: A bundled name, a folder, or data frames by table name. Among those, "region"
            may hold one row of settings, as `region.yaml` does.
        persons: How many persons to keep, by lowest identifier hash, with weights scaled to the
            whole region's. A synthetic preset grows to this number. None keeps everyone.
        parameters: A table, or its file, to use in place of the region's own.
        utility_fn: A function from `(parameters, region)` to `Utilities`, which JAX can trace.
        **model: `step_minutes`, `resolution_minutes`, `day_start`, `duration_cap_minutes`,
            `discount` or `precision`.

    Returns:
        The region, in continuous time unless `step_minutes` or a discount selects the grid.
    """
    if persons is not None:
        persons = whole_number("persons", persons, 1, 2**31)
    settings = resolve_settings(model)
    sources: dict[str, TableSource | None]
    if isinstance(source, Mapping):
        sources, owner = dict(source), "the data frames"
        settings = resolve_settings(model, sources.pop("region", None))
    elif (folder := find_folder("region", source, BUNDLED, "zones")) is not None:
        files, owner = table_files(folder, COLUMNS, "region"), str(folder)
        settings = resolve_settings(model, files.pop("region", None))
        sources = {**files, "diaries": folder}
    else:
        preset = PRESETS[owner := str(source)]
        sources = synthetic_city(**{**preset, "persons": max(preset["persons"], persons or 0)})
    if parameters is not None:
        sources["parameters"] = parameters

    diaries = sources.pop("diaries", None)
    tables = read_tables(sources, owner, COLUMNS, OPTIONAL_TABLES)
    for name in ("zones", "skims", "modes", "persons"):
        if len(tables[name]) == 0:
            tables[name].fail("it has no rows")
    region = _assemble(tables, diaries, settings, utility_fn)
    del tables
    pa.default_memory_pool().release_unused()  # or it stays with the process during the solve
    return region if persons is None else region.sample_persons(persons)


def _assemble(
    tables: dict[str, Table],
    diaries: TableSource | None,
    settings: DaySettings,
    utility_fn: UtilityFn,
) -> Region:
    shortest_stay = tables["activities"].numbers("min_minutes").min(initial=np.inf)
    solver_clock = settings.clock(shortest_stay)
    clock = solver_clock.for_rules
    if len(tables["zones"]) > MAX_ZONES:
        tables["zones"].fail(f"{len(tables['zones']):,} zones are past the limit of {MAX_ZONES:,}")
    zones, modes = tables["zones"].identifiers("zone"), tables["modes"].names("mode")
    free = tables["activities"].names("activity")
    is_home = np.array([name_key(name) == "home" for name in free], bool)
    tables["activities"].forbid(is_home, "activity", "home is built in; remove this row")
    sizes = read_sizes(tables["zones"], free)
    mode_class, vehicles = read_vehicles(tables["modes"])
    identifiers = tables["persons"].identifiers("person")
    agenda, activities = read_agenda(tables["agenda"], clock, identifiers, zones, ["home", *free])
    unowned = [mode for mode, own in zip(modes, mode_class, strict=True) if own == 0]
    people = tables["persons"]
    persons, segments = read_persons(people, identifiers, zones, vehicles, unowned, agenda)
    skims = read_skims(tables["skims"], clock, zones, modes, mode_class)
    forbid_total_row(tables["zones"], clock, skims, list(sizes.values()))
    kept = {name: tables[name] for name in ("activities", "persons", "zones")}
    site_sizes = read_site_sizes(tables["agenda"], tables["zones"])
    zone_times = read_zone_times(tables["zone_times"], zones, activities)
    region = Region(
        zones=tuple(zones),
        modes=tuple(modes),
        vehicles=vehicles,
        activities=activities,
        segments=segments,
        periods=skims.periods,
        terms=(),
        utility_fn=utility_fn,
        clock=solver_clock,
        precision=settings.precision,
        host=HostData(
            np.array(identifiers, object), (), kept, diaries, stray_columns(tables), zone_times
        ),
        discount=settings.discount,
        rules=read_rules(clock, skims, mode_class, tables["activities"], list(sizes.values())),
        skims=skims.columns,
        zone_columns=sizes | site_sizes | tables["zones"].numeric_columns(skip=["zone", *sizes]),
        zone_times=zone_times.on(solver_clock),
        persons=persons,
        parameters=Parameters((), np.zeros(0), np.zeros((0, len(segments)))),
        nests=read_nests(tables["modes"], mode_class),
    )
    return replace_parameters(with_terms(tables, with_sites(region)), tables["parameters"])
