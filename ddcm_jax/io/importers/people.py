"""An import's persons, with their households' columns."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import name_key
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.reading import Source, has_code, joined
from ddcm_jax.io.region import COLUMNS
from ddcm_jax.io.strays import WEIGHT_WORDS
from ddcm_jax.io.table import Table, misspelling_of

MAX_AGE, MAX_VEHICLES = 120, 50
OWN_COLUMNS = (*COLUMNS["persons"][0], *COLUMNS["persons"][1], "household_id", "diary_days")
type Holder = tuple[Table, Int[np.ndarray, "persons"]]  # a table, and each person's row in it


class People:
    """`keys` are the columns of a household's key in each table, and then of a person's."""

    def __init__(
        self,
        source: Source,
        persons: Table,
        households: Table | None,
        keys: Sequence[Sequence[str]],
        key: Callable[[str], str],
    ) -> None:
        self.source, self.key, (theirs, ours, own) = source, key, keys
        self.key_columns = {*theirs, *ours, *own}
        persons, self.ids = source.distinct(persons, own, key)
        self.holders: list[Holder] = [(persons, np.arange(len(persons)))]
        self.household_ids = joined(persons, ours, key)
        self.share: float | np.ndarray = 1.0  # of a person's weight, that one of their days has
        if households is not None:
            households, homes = source.distinct(households, theirs, key)
            household = source.rows_of(persons, ours, homes, "household", key)
            self.holders.append((households, household))
            self.keep(household >= 0)

    def keep(self, wanted: Bool[np.ndarray, "persons"] | Int[np.ndarray, "kept"]) -> None:
        self.ids, self.household_ids = self.ids[wanted], self.household_ids[wanted]
        self.holders = [(table, rows[wanted]) for table, rows in self.holders]

    def note(
        self, wrong: Bool[np.ndarray, "persons"], setting: Setting, reason: str, fix: str = ""
    ) -> None:
        """Count the records that hold a setting's column for some persons."""
        table, column, rows = self.holder(setting)
        self.source.problems.note(
            table, np.isin(np.arange(len(table)), rows[wrong]), column, reason, fix
        )

    def has(self, setting: Setting) -> bool:
        return any(setting.among(table.frame.columns) for table, _ in self.holders)

    def holder(self, setting: Setting) -> tuple[Table, str, Int[np.ndarray, "persons"]]:
        """Return the table that has a setting's column, that column, and each person's row."""
        for table, rows in self.holders:
            if column := setting.among(table.frame.columns):
                return table, column, rows
        files = " nor ".join(table.source for table, _ in self.holders)
        raise InputError(
            f"{'neither' if len(self.holders) > 1 else 'no line of'} {files} has a column "
            f"{' or '.join(setting.texts()) or 'for it'}. Change {setting}"
        )

    def numbers(
        self, setting: Setting, low: float = -np.inf, high: float = np.inf
    ) -> Float[np.ndarray, "persons"]:
        table, column, rows = self.holder(setting)
        return self.source.numbers(table, column, low, high)[rows]

    def ages(self, setting: Setting) -> Float[np.ndarray, "persons"]:
        return self.numbers(setting, 0, MAX_AGE)

    def fits(self, when: Setting) -> Bool[np.ndarray, "persons"]:
        """Who has one of the listed codes in each of some columns."""
        fits = np.ones(len(self.ids), bool)
        for name, codes in when.items():
            table, column, rows = self.holder(Setting(when.source, when.path, name))
            fits &= has_code(table, column, codes)[rows]
        return fits

    def weights(self, setting: Setting) -> Float[np.ndarray, "persons"]:
        weight = self.numbers(setting, 0)
        self.note(np.isnan(weight), setting, "is no weight, so it counts as 0", f"Change {setting}")
        return np.nan_to_num(weight)

    def ownership(self, mapping: Setting, age: Setting) -> dict[str, Int[np.ndarray, "persons"]]:
        """An unknown count of vehicles is the usual one, and an unknown age an adult's."""
        used = [mode["vehicle"].text() for _, mode in mapping["modes"].items() if mode["vehicle"]]
        for vehicle, rule in mapping["vehicles"].items():
            if rule.own and vehicle not in used:
                rule.fail(f"no mode uses this vehicle.{suggestion(vehicle, used)}")
        columns = {}
        for vehicle in dict.fromkeys(used):
            rule = mapping["vehicles"][vehicle].only("column", "when", "from_age")
            owns = self.fits(rule["when"])
            if rule["column"]:
                count = self.numbers(rule["column"], 0, MAX_VEHICLES)
                owns &= np.where(
                    np.isnan(count), (count > 0).sum() >= (count == 0).sum(), count > 0
                )
            if rule["from_age"]:
                owns &= ~(self.ages(age) < rule["from_age"].number())
            columns[f"has_{name_key(vehicle)}"] = owns.astype(np.int8)
        return columns

    def carried(self, named: Setting, known: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The `named` columns, the `known` ones, and the other numeric ones under their own names.

        Text stays behind, since it may be a name or an address.
        """
        found = dict(known)
        for name, own in named.items():
            if name_key(name) in OWN_COLUMNS:
                own.fail("the import writes this column itself, so choose another name")
            is_condition = isinstance(own.value, dict)
            found[name_key(name)] = (
                self.fits(own).astype(np.int8) if is_condition else self.numbers(own)
            )
        for table, rows in self.holders:
            for column in table.frame.columns.difference(
                [*found, *self.key_columns, *OWN_COLUMNS], sort=False
            ):
                if re.search(f"{WEIGHT_WORDS}|^has_", column) or any(
                    misspelling_of(own, [column]) for own in OWN_COLUMNS
                ):
                    continue
                values = self.source.plain_numbers(table, column)
                if np.isnan(values).all() or (
                    np.isnan(values).any()
                    and (np.isnan(values) & ~self.source.is_missing(table, column)).any()
                ):
                    continue
                found[column] = values[rows]
        return {name: pd.to_numeric(own, downcast="integer") for name, own in found.items()}
