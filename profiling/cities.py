"""Regions for the benchmarks."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

import ddcm_jax as ddcm
from ddcm_jax.io.synthetic import PRESETS

NEW_CITY_PERSONS = 2_000


def distinct_rows(region: ddcm.Region) -> np.ndarray:
    """Of persons who differ in segment, home, vehicles or agenda, so no copy counts twice."""
    persons = region.persons
    traits = [persons.segment, persons.home, persons.owns, *jax.tree.leaves(persons.agenda)]
    return np.flatnonzero(~pd.DataFrame(np.column_stack(traits)).duplicated())


def distinct_persons(name: str, seed: int, **model: object) -> ddcm.Region:
    """`name` is bundled, a folder, or the number of zones of a new city."""
    source = ddcm.synthetic_city(int(name), NEW_CITY_PERSONS, seed=seed) if name.isdigit() else name
    region = ddcm.load_region(source, **model)
    return region.take_persons(distinct_rows(region))


def write_tables(folder: Path, tables: dict[str, pd.DataFrame]) -> None:
    folder.mkdir()
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet")


def write_surveyed_city(folder: Path, zones: int, persons: int, seed: int) -> None:
    """With a simulated diary for everyone."""
    modes = ("car", "walk", "bike", "bus", "ride_hail")
    tables = ddcm.synthetic_city(zones, persons, modes=modes, seed=seed)
    days = ddcm.simulate(ddcm.load_region(tables))
    tables["persons"]["diary_days"] = (days.persons.status == "ok").astype(int)
    write_tables(folder, tables | {"diaries": days.trips})


def write_distinct_city144(folders: dict[Path, int]) -> None:
    """Each folder gets the first so many distinct persons."""
    tables = ddcm.synthetic_city(**PRESETS["city144"] | {"persons": 2 * max(folders.values())})
    rows = distinct_rows(ddcm.load_region(tables))
    for folder, count in folders.items():
        assert len(rows) >= count
        persons, agenda = tables["persons"].iloc[rows[:count]], tables["agenda"]
        agenda = agenda[agenda.person.isin(persons.person)].astype({"person": str})
        write_tables(folder, tables | {"persons": persons, "agenda": agenda})
