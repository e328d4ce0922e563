"""A region from OMX skims and ActivitySim's tables, or from a household survey."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import Seed, checked
from ddcm_jax.io.importers.agendas import AGENDA_COLUMNS, template_agendas
from ddcm_jax.io.importers.diaries import (
    activities_table,
    day_clock,
    finished,
    modes_table,
    settings_table,
)
from ddcm_jax.io.importers.household_survey import import_household_survey
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.importers.inputs import LandUse, ModelPeople, persons_table
from ddcm_jax.io.importers.mapping import Setting, load_mapping
from ddcm_jax.io.importers.reading import Source
from ddcm_jax.io.importers.skims import ImportedSkims, import_skims
from ddcm_jax.io.importers.starter import starter_parameters
from ddcm_jax.io.importers.survey import import_survey
from ddcm_jax.io.omx import omx_library

SLOWEST, FASTEST = 1.0, 130.0  # km/h, door to door
SHORTEST_WAIT, LOWEST_FARE = 0.5, 0.1
LISTED_ZONES = 10


def _checked(mapping: Setting) -> Setting:
    """Refuse unknown settings. The bundled `mtc` mapping has nearly all of the known ones."""
    shipped = load_mapping("mtc")
    mapping.only(*shipped.value, "lookup", "no_path", "missing", "persons", "zones", "day_start")[
        "files"
    ].only(*shipped["files"].value)
    mapping["columns"].only(*shipped["columns"].value, "weight")
    return mapping


def import_region(
    source: str | PathLike[str], mapping: str | PathLike[str] = "mtc", *, seed: int = 0
) -> Imported:
    """Make a region's tables from a regional model's files, or from a household survey.

    Args:
        source: The folder with the files.
        mapping: A bundled name or a YAML file, which names the files, columns and matrices.
        seed: The random seed for the workplaces and schools that are not given.

    Returns:
        The tables for `load_region`, with a summary.
    """
    seed = checked("seed", seed, Seed)
    folder, settings = Path(source).expanduser(), load_mapping(mapping)
    if not folder.is_dir():
        raise InputError(f"source: {str(source)!r} is not a folder")
    files = Source(folder, settings)
    if settings["trips"]:
        return import_household_survey(files)
    _checked(settings)
    omx_library()  # before the tables are read, which can take a while
    free, clock = dict(settings["activities"].items()), day_clock(settings)
    for own in free.values():
        own.only("opens", "closes", "min_minutes", "size")
    land_use, activities = LandUse(files), activities_table(free, 15)
    sizes = {f"size_{name_key(name)}": land_use.size(own["size"]) for name, own in free.items()}
    people = ModelPeople(files, land_use)
    persons = persons_table(people, land_use, settings)
    survey, skims = import_survey(people, land_use, clock), import_skims(land_use)

    without = np.ones(len(persons), bool) if survey is None else ~survey.surveyed
    agendas, roles = template_agendas(settings, people, land_use, skims, without, clock, seed)
    agendas = [part for part in (*agendas, *([survey.agenda] if survey else [])) if len(part)]
    if survey:
        persons = persons.assign(diary_days=survey.surveyed.astype(np.int8))
    tables = {
        "zones": pd.DataFrame({"zone": land_use.zones, **sizes, **land_use.places()}),
        "skims": skims.table,
        "modes": modes_table(dict(settings["modes"].items())),
        "activities": activities,
        "persons": persons,
        "agenda": pd.concat(agendas or [pd.DataFrame(columns=AGENDA_COLUMNS)], ignore_index=True),
    }
    tables["parameters"] = starter_parameters(tables | settings_table(settings))

    zones, skim_rows = len(land_use.zones), len(skims.table)
    lines = [f"{zones:,} zones, {len(persons):,} persons, {skim_rows:,} skim rows"]
    if len(land_use.rows) > zones:
        lines.append(f"The land use's {len(land_use.rows):,} rows were summed into those zones.")
    if left_out := skims.zones_left_out:
        lines.append(f"{left_out:,} zones of the skims are not in the land use, and were left out.")
    lines += ["", _mode_table(skims), "", *skims.notes, *_warnings(skims, tables["zones"])]
    if survey:
        tables["diaries"] = survey.diaries
        lines.append(
            f"{survey.surveyed.sum():,} persons were surveyed, with {len(survey.diaries):,} trips. "
            "Their agendas were derived from those trips."
        )
    if roles:
        lines.append("Agendas, and any zones that were not given, are synthetic:")
        lines += [f"  {role}" for role in roles]
    lines.append(
        "The parameters are borrowed from sf25, as a start. Estimate your own before you forecast."
    )
    return finished(files, tables, lines, {"skim_zones_left_out": skims.zones_left_out})


def _mode_table(skims: ImportedSkims) -> str:
    styles = {"pairs": ".0%", "too_long": ".0%", "diagonals_filled": ".0f", "cost": ".2f"}
    formatters = {name: f"{{:{styles.get(name, '.1f')}}}".format for name in skims.figures}
    table = skims.figures.to_string(formatters=formatters, na_rep="", index_names=False)
    return f"Shares of the pairs of zones, and medians door to door:\n{table}"


def _warnings(skims: ImportedSkims, zones: pd.DataFrame) -> list[str]:
    lines = []
    for mode, own in skims.figures.iterrows():
        if own.pairs == 0:
            lines.append(f"{mode} has no path between any of these zones.")
        elif own.km_per_hour < SLOWEST or own.km_per_hour > FASTEST:
            lines.append(f"{mode} goes at {own.km_per_hour:.3g} km/h. Check its units.")
        elif 0 < own.wait < SHORTEST_WAIT:
            lines.append(f"{mode} has waits of {own.wait:.2g} minutes. Check its units.")
        if own.wait > 0 and 0 < own.cost < LOWEST_FARE:
            lines.append(f"{mode} has fares of {own.cost:.2g}. Check their unit.")
    linked = np.isfinite(skims.fastest).any(axis=0) & ~np.eye(len(zones), dtype=bool)
    for axis, what in ((0, "reached"), (1, "left")):
        if len(cut_off := zones.zone[~linked.any(axis=axis)]):
            some = ", ".join(cut_off[:LISTED_ZONES]) + " …" * (len(cut_off) > LISTED_ZONES)
            lines.append(f"{len(cut_off):,} zones cannot be {what} without a vehicle: {some}")
    sizes = zones.filter(like="size_")
    lines += [f"{name} is 0 in every zone." for name in sizes if not sizes[name].any()]
    return [f"Warning: {line}" for line in lines]
