"""Read a regional model's land use and its persons."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.errors import suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.people import People
from ddcm_jax.io.importers.reading import Source, column_in, joined
from ddcm_jax.io.importers.shapes import places_for
from ddcm_jax.io.region import MAX_ZONES
from ddcm_jax.io.table import Table

NO_ZONE = ("", "-1", "0")


class ZoneRows:
    """A table whose rows are zones, or smaller places that are summed into them."""

    def __init__(
        self, source: Source, table: Table, zone_of_row: Int[np.ndarray, "rows"], zones: list[str]
    ) -> None:
        self.source, self.table, self.zone_of_row, self.zones = source, table, zone_of_row, zones
        if len(zones) > MAX_ZONES:
            table.fail(f"{len(zones):,} zones are past the limit of {MAX_ZONES:,}")

    def mean(self, column: str, low: float = -np.inf) -> Float[np.ndarray, "zones"]:
        """Over the rows that have a value. It is NaN in a zone without any."""
        values = pd.Series(self.source.numbers(self.table, column, low))
        return values.groupby(self.zone_of_row).mean().to_numpy()

    def size(self, setting: Setting) -> Float[np.ndarray, "zones"]:
        if not setting:
            setting.fail("it is missing; give the land use's columns, each with a factor")
        total = np.zeros(len(self.table))
        for name, factor in setting.factors().items():
            if (column := name_key(name)) not in self.table:
                hint = suggestion(column, self.table.frame.columns)
                setting.fail(f"{self.table.source} has no column {name}.{hint}")
            total += factor * np.nan_to_num(self.source.numbers(self.table, column, 0))
        if total.min() < 0:
            setting.fail("it comes out negative")
        return np.bincount(self.zone_of_row, total)


class LandUse(ZoneRows):
    def __init__(self, source: Source) -> None:
        self.columns = columns = source.mapping["columns"]
        wanted = [*columns["zone"].texts(), *columns["subzone"].texts()]
        table = source.table(source.mapping["files"]["land_use"], wanted)
        self.zone_column = column_in(table, columns["zone"])
        subzone = columns["subzone"].optional_column(table.source, table.frame.columns)
        self.rows = table.identifiers(subzone or self.zone_column)
        own = [*map(identifier_key, table.cells(self.zone_column))] if subzone else self.rows
        zone_of_row, zones = pd.factorize(np.array(own, object))
        super().__init__(source, table, zone_of_row, list(zones))

    def places(self) -> dict[str, object]:
        if self.source.mapping["zones"]:
            return places_for(
                self.source, self.zones, np.arange(len(self.zones)), self.zones
            ).columns()
        table = self.table
        columns = {
            axis: self.columns[axis].optional_column(table.source, table.frame.columns)
            for axis in "xy"
        }
        return {axis: self.mean(column) for axis, column in columns.items() if column}

    def zone_in(self, table: Table, column: str) -> Int[np.ndarray, "rows"]:
        """Look up each row's zone, or −1. Cells name subzones unless it is the zone column."""
        known, zone = self.rows, self.zone_of_row
        if column == self.zone_column:
            known, zone = self.zones, np.arange(len(self.zones))
        return np.append(zone, -1)[
            table.lookup(column, known, "", identifier_key, "", strict=False)
        ]


class ModelPeople(People):
    """ActivitySim's persons, of whom those in `sampled` were surveyed."""

    def __init__(self, source: Source, land_use: LandUse) -> None:
        self.columns, files = source.mapping["columns"], source.mapping["files"]
        places = [role["column"] for _, role in source.mapping["roles"].items()]
        keys = [self.columns[key] for key in ("person", "household", "home")]
        self.text = [name for setting in (*keys, *places) for name in setting.texts()]
        persons, households = (
            source.table(files[name], self.text) for name in ("persons", "households")
        )
        theirs, ours = (
            [column_in(own, self.columns["household"])] for own in (households, persons)
        )
        own = [column_in(persons, self.columns["person"])]
        # Persons may be numbered within their households.
        repeats = [pd.Index(joined(persons, key)).duplicated().sum() for key in (own, ours + own)]
        self.by_household = repeats[0] > repeats[1]
        super().__init__(
            source,
            persons,
            households,
            (theirs, ours, ours * int(self.by_household) + own),
            identifier_key,
        )
        household, rows = self.holders[1]
        home = land_use.zone_in(household, column := column_in(household, self.columns["home"]))
        source.problems.note(
            household,
            home < 0,
            column,
            "is no known zone, so the household is left out",
            f"Change {self.columns['home']}",
        )
        self.home = home[rows][home[rows] >= 0]
        self.keep(home[rows] >= 0)
        self.sampled = source.optional(files["survey_persons"], self.text)

    def rows_in(self, table: Table) -> Int[np.ndarray, "rows"]:
        """The person of each row of a survey's table, or −1."""
        own = ["person_id" if "person_id" in table else column_in(table, self.columns["person"])]
        if self.by_household:
            own.insert(
                0,
                "household_id"
                if "household_id" in table
                else column_in(table, self.columns["household"]),
            )
        return self.source.rows_of(table, own, self.ids, "person")

    def given_zones(self, setting: Setting, land_use: LandUse) -> Int[np.ndarray, "persons"]:
        zone, holders = np.full(len(self.ids), -1), [(*self.holders[0], np.arange(len(self.ids)))]
        if self.sampled is not None and setting.among(self.sampled.frame.columns):
            person = self.rows_in(self.sampled)
            holders.append((self.sampled, np.flatnonzero(person >= 0), person[person >= 0]))
        else:
            setting.optional_column(holders[0][0].source, holders[0][0].frame.columns)
        for table, rows, whose in holders:
            if column := setting.among(table.frame.columns):
                given = land_use.zone_in(table, column)
                is_named = table.lookup(column, NO_ZONE, "", identifier_key, "", strict=False) < 0
                wrong = (given < 0) & is_named & ~self.source.is_missing(table, column)
                self.source.problems.note(
                    table, wrong, column, "is no known zone, so one is drawn", f"Change {setting}"
                )
                zone[whose] = np.where(zone[whose] < 0, given[rows], zone[whose])
        return zone


def persons_table(people: ModelPeople, land_use: LandUse, mapping: Setting) -> pd.DataFrame:
    columns, known = mapping["columns"], {}
    table = {"person": people.ids.to_numpy(), "household_id": people.household_ids}
    table["home_zone"] = pd.Categorical.from_codes(people.home, land_use.zones)
    if people.has(columns["age"]):
        known["age"] = people.ages(columns["age"])
    if starts := pd.Series(mapping["segments"].factors(), dtype=float).sort_values().to_dict():
        income = known["income"] = people.numbers(columns["income"])
        rank = np.searchsorted(
            list(starts.values()), pd.Series(income).fillna(pd.Series(income).median()), "right"
        )
        table["segment"] = pd.Categorical.from_codes((rank - 1).clip(0), list(starts))
    if columns["weight"]:
        table["weight"] = people.weights(columns["weight"])
    table |= people.ownership(mapping, columns["age"])
    return pd.DataFrame(
        table | people.carried(mapping["persons"].only("columns")["columns"], known)
    )
