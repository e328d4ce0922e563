"""Find a regional model's files, and read its land use and its persons."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.io.files import read_table
from ddcm_jax.io.folder import matching_files
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.region import MAX_ZONES
from ddcm_jax.io.table import Table

NO_ZONE = ("", "-1", "0")


def input_files(folder: Path, patterns: Setting, *suffixes: str) -> list[Path]:
    for pattern in patterns.texts() if patterns.own else []:
        if not matching_files(folder, [pattern], suffixes):
            patterns.fail(f"{folder} has no file {pattern}")
    return matching_files(folder, patterns.texts(), suffixes)


def read_input(folder: Path, pattern: Setting, identifiers: Iterable[str]) -> Table | None:
    """The table that a setting of `files` names, if there is one. `identifiers` stay text."""
    files = input_files(folder, pattern, ".csv", ".parquet")
    if len(files) > 1:
        pattern.fail(f"it matches both {files[0]} and {files[1]}; name one")
    names = [name_key(name) for name in identifiers]
    return read_table(files[0], names, names) if files else None


def required_input(folder: Path, pattern: Setting, identifiers: Iterable[str]) -> Table:
    if (table := read_input(folder, pattern, identifiers)) is None:
        pattern.fail(f"{folder} has no CSV or Parquet file {' or '.join(pattern.texts())}")
    if len(table) == 0:
        table.fail("it has no rows")
    return table


def column_in(table: Table, setting: Setting) -> str:
    return setting.column_of(table.source, table.frame.columns)


class LandUse:
    """The land-use table, whose rows are the skims' zones or subzones to be summed into them."""

    def __init__(self, folder: Path, mapping: Setting) -> None:
        self.columns = columns = mapping["columns"]
        wanted = [*columns["zone"].texts(), *columns["subzone"].texts()]
        self.table = table = required_input(folder, mapping["files"]["land_use"], wanted)
        self.zone_column = column_in(table, columns["zone"])
        subzone = columns["subzone"].optional_column(table.source, table.frame.columns)
        self.rows = table.identifiers(subzone or self.zone_column)
        own = [*map(identifier_key, table.cells(self.zone_column))] if subzone else self.rows
        self.zone_of_row, zones = pd.factorize(np.array(own, object))
        self.zones: list[str] = list(zones)
        if len(zones) > MAX_ZONES:
            table.fail(f"{len(zones):,} zones are past the limit of {MAX_ZONES:,}")

    def size(self, setting: Setting) -> Float[np.ndarray, "zones"]:
        if not setting:
            setting.fail("it is missing; give the land use's columns, each with a factor")
        total = np.zeros(len(self.table))
        for name, factor in setting.factors().items():
            if (column := name_key(name)) not in self.table:
                hint = suggestion(column, self.table.frame.columns)
                setting.fail(f"{self.table.source} has no column {name}.{hint}")
            total += factor * self.table.numbers(column)
        if total.min() < 0:
            setting.fail("it comes out negative")
        return np.bincount(self.zone_of_row, total)

    def coordinates(self) -> dict[str, Float[np.ndarray, "zones"]]:
        table, rows, means = self.table, self.zone_of_row, {}
        for axis in "xy":
            if column := self.columns[axis].optional_column(table.source, table.frame.columns):
                total = np.bincount(rows, table.numbers(column, signed=True))
                means[axis] = total / np.bincount(rows)
        return means

    def zone_in(self, table: Table, column: str, optional: bool = False) -> Int[np.ndarray, "rows"]:
        """Look up each row's zone, or −1. Cells name subzones unless it is the zone column."""
        known, zone = self.rows, self.zone_of_row
        if column == self.zone_column:
            known, zone = self.zones, np.arange(len(self.zones))
        none = list(NO_ZONE) if optional else []
        kind = f"zone of {self.table.source}:"
        rows = table.lookup(column, [*none, *known], kind, identifier_key, "" if optional else None)
        return np.append(np.full(len(none), -1), zone)[rows]


class People:
    """The persons table, with access to each person's household and survey record."""

    def __init__(self, folder: Path, mapping: Setting) -> None:
        self.columns, files = mapping["columns"], mapping["files"]
        places = [role["column"] for _, role in mapping["roles"].items()]
        keys = [self.columns[key] for key in ("person", "household", "home")]
        text = [name for setting in (*keys, *places) for name in setting.texts()]
        persons = required_input(folder, files["persons"], text)
        households = required_input(folder, files["households"], text)
        self.ids = persons.identifiers(column_in(persons, self.columns["person"]))
        homes = households.identifiers(column_in(households, self.columns["household"]))
        kind = f"household of {households.source}:"
        own = column_in(persons, self.columns["household"])
        household = persons.lookup(own, homes, kind, identifier_key)
        self.household_ids = np.array(homes, object)[household]
        self.persons, self.households = (persons, np.arange(len(persons))), (households, household)
        self.sampled = read_input(folder, files["survey_persons"], text)

    def rows_in(self, table: Table, column: str) -> Int[np.ndarray, "rows"]:
        kind = f"person of {self.persons[0].source}:"
        return table.lookup(column, self.ids, kind, identifier_key)

    def holder(self, setting: Setting) -> tuple[Table, str, Int[np.ndarray, "persons"]]:
        """Return the table that has a setting's column, that column, and each person's row."""
        for table, rows in (self.persons, self.households):
            if column := setting.among(table.frame.columns):
                return table, column, rows
        raise InputError(
            f"neither {self.persons[0].source} nor {self.households[0].source} has a column "
            f"{' or '.join(setting.texts()) or 'for it'}. Change {setting}"
        )

    def numbers(self, setting: Setting, signed: bool = True) -> Float[np.ndarray, "persons"]:
        table, column, rows = self.holder(setting)
        return table.numbers(column, signed=signed)[rows]

    def given_zones(self, setting: Setting, land_use: LandUse) -> Int[np.ndarray, "persons"]:
        zone = np.full(len(self.ids), -1)
        if self.sampled is None or not setting.among(self.sampled.frame.columns):
            setting.optional_column(self.persons[0].source, self.persons[0].frame.columns)
        for table in (self.persons[0], self.sampled):
            if table is not None and (column := setting.among(table.frame.columns)):
                rows = self.rows_in(table, column_in(table, self.columns["person"]))
                given = land_use.zone_in(table, column, optional=True)
                zone[rows] = np.where(zone[rows] < 0, given, zone[rows])
        return zone


def persons_table(people: People, land_use: LandUse, mapping: Setting) -> pd.DataFrame:
    (households, household), columns = people.households, mapping["columns"]
    home = land_use.zone_in(households, column_in(households, columns["home"]))[household]
    table = {"person": people.ids, "household_id": people.household_ids}
    frame = pd.DataFrame(table).assign(home_zone=pd.Categorical.from_codes(home, land_use.zones))
    if starts := pd.Series(mapping["segments"].factors(), dtype=float).sort_values().to_dict():
        rank = np.searchsorted(list(starts.values()), people.numbers(columns["income"]), "right")
        frame["segment"] = pd.Categorical.from_codes((rank - 1).clip(0), list(starts))
    if columns["weight"]:
        frame["weight"] = people.numbers(columns["weight"], signed=False)
    used = [mode["vehicle"].text() for _, mode in mapping["modes"].items() if mode["vehicle"]]
    for vehicle, rule in mapping["vehicles"].items():
        if rule.own and vehicle not in used:
            rule.fail(f"no mode uses this vehicle.{suggestion(vehicle, used)}")
    for vehicle in dict.fromkeys(used):
        rule = mapping["vehicles"][vehicle].only("column", "from_age")
        owns = np.ones(len(home), bool)
        if rule["column"]:
            owns &= people.numbers(rule["column"]) > 0
        if rule["from_age"]:
            owns &= people.numbers(columns["age"]) >= rule["from_age"].number()
        frame[f"has_{name_key(vehicle)}"] = owns.astype(np.int8)
    return frame
