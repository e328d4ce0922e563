"""Read another program's tables as a mapping says, and count the cells that make no sense."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from ddcm_jax.core.cells import FLAGS, parse_number
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.io.codes import codes_among
from ddcm_jax.io.files import read_table
from ddcm_jax.io.folder import matching_files
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.problems import Problems
from ddcm_jax.io.table import Table

ANY_COLUMN = "all"
NO_VALUE = ("", "na", "n/a", "nan", "null", "none", ".", "#n/a", "\\n")


def input_files(folder: Path, patterns: Setting, *suffixes: str) -> list[Path]:
    for pattern in patterns.texts() if patterns.own else []:
        if not matching_files(folder, [pattern], suffixes):
            patterns.fail(f"{folder} has no file {pattern}")
    return matching_files(folder, patterns.texts(), suffixes)


def column_in(table: Table, setting: Setting) -> str:
    return setting.column_of(table.source, table.frame.columns)


def code_key(cell: str) -> str:
    """Normalise a survey's code, which a spreadsheet may have saved as 01, 1, 1.0 or 1,0."""
    cell = unicodedata.normalize("NFKC", cell)
    number = re.fullmatch(r"(-?)0*(\d+)(?:[.,](\d*?)0*)?", cell)
    return f"{number[1]}{number[2]}.{number[3] or ''}".rstrip(".") if number else name_key(cell)


def has_code(table: Table, column: str, codes: Setting) -> Bool[np.ndarray, "rows"]:
    """A yes matches 1 and true too, and a no their opposites."""
    texts = codes.texts()
    meant = {FLAGS[own.lower()] for own in texts if own.lower() in ("true", "false", "yes", "no")}
    texts += [word for word, flag in FLAGS.items() if flag in meant]
    return table.lookup(column, texts, "", code_key, blank="", strict=False) >= 0


def joined(
    table: Table, columns: Sequence[str], key: Callable[[str], str] = identifier_key
) -> Shaped[np.ndarray, "rows"]:
    """Each row's key of several columns, which is empty if any of them is."""
    parts = []
    for column in columns:
        codes, cells = table.text(column, "")
        texts = [key(cell).replace("-", "--") if len(columns) > 1 else key(cell) for cell in cells]
        parts.append(np.array(texts, object)[codes])
    whole = parts[0]
    for part in parts[1:]:
        whole = np.where((whole == "") | (part == ""), "", whole + "-" + part)
    return whole


class Source:
    """A folder of tables, with the mapping's codes for no answer."""

    def __init__(self, folder: Path, mapping: Setting) -> None:
        self.folder, self.mapping, self.problems = folder, mapping, Problems()
        self.unmatched = {name_key(name) for name, _ in mapping["missing"].items()} - {ANY_COLUMN}

    def optional(self, pattern: Setting, identifiers: Iterable[str]) -> Table | None:
        """The table that a setting names, if there is one. `identifiers` stay text."""
        files = input_files(self.folder, pattern, ".csv", ".parquet")
        if len(files) > 1:
            pattern.fail(f"it matches both {files[0]} and {files[1]}; name one")
        if not files:
            return None
        names, ragged = [name_key(name) for name in identifiers], list[int]()
        table = read_table(files[0], names, names, ragged.append)
        lines = Table(table.source, pd.DataFrame({"the line": "…"}, ragged), "line")
        self.problems.note(
            lines,
            np.ones(len(ragged), bool),
            "the_line",
            "has more cells than the header, so it is left out",
        )
        if len(ragged) > max(1, len(table) / 100):
            lines.fail(f"it has more cells than the header, as have {len(ragged) - 1:,} more", 0)
        self.unmatched -= {*table.frame.columns}
        return table

    def table(self, pattern: Setting, identifiers: Iterable[str]) -> Table:
        if (table := self.optional(pattern, identifiers)) is None:
            names = " or ".join(pattern.texts())
            pattern.fail(
                f"{self.folder} has no CSV or Parquet file {names}" if names else "it is missing"
            )
        if len(table) == 0:
            table.fail("it has no rows")
        return table

    def check_missing(self) -> None:
        for name in sorted(self.unmatched):
            self.mapping["missing"].fail(f"no table has a column {name}")

    def is_missing(self, table: Table, column: str) -> Bool[np.ndarray, "rows"]:
        """Find the blanks, and the codes that the mapping lists for this column or for all."""
        found = table.lookup(column, NO_VALUE, "", blank="", strict=False) >= 0
        for name, codes in self.mapping["missing"].items():
            if name_key(name) in (column, ANY_COLUMN):
                found |= has_code(table, column, codes)
        return found

    def parsed(
        self, table: Table, column: str, parse: Callable[[str], float]
    ) -> Float[np.ndarray, "rows"]:
        """Parse a column, with NaN for whatever is missing or cannot be parsed."""
        codes, cells = table.text(column, "")
        values = np.full(len(cells), np.nan)
        for code, cell in enumerate(cells):
            with suppress(ValueError):
                values[code] = parse(cell)
        return np.where(self.is_missing(table, column), np.nan, values[codes])

    def plain_numbers(self, table: Table, column: str) -> Float[np.ndarray, "rows"]:
        if table.frame[column].dtype.kind in "fiub" and not self.mapping["missing"]:
            values = table.frame[column].to_numpy(float, na_value=np.nan)
            return np.where(np.isfinite(values), values, np.nan)
        mark = "." if table.frame[column].dtype.kind in "fiub" else table.decimal_mark

        def parse(cell: str) -> float:
            return FLAGS[cell.lower()] if cell.lower() in FLAGS else parse_number(cell, mark)

        return self.parsed(table, column, parse)

    def numbers(
        self, table: Table, column: str, low: float = -np.inf, high: float = np.inf
    ) -> Float[np.ndarray, "rows"]:
        """Read numbers, with NaN for those that are missing, out of range or look like codes."""
        values, note = self.plain_numbers(table, column), partial(self.problems.note, table)
        if np.isnan(values).any():
            wrong = np.isnan(values) & ~self.is_missing(table, column)
            note(
                wrong,
                column,
                "is not a number, so it counts as missing",
                "Save it as 1234.5, or list it under missing",
            )
        wrong = np.isin(values, codes_among(values)) | (values < low) | (values > high)
        note(wrong, column, "looks like a code or a slip, so it counts as missing")
        return np.where(wrong, np.nan, values)

    def distinct(
        self, table: Table, columns: Sequence[str], key: Callable[[str], str] = identifier_key
    ) -> tuple[Table, pd.Index]:
        """The rows that have a key of their own, and those keys."""
        keys = pd.Index(joined(table, columns, key), object)
        note = partial(self.problems.note, table)
        note(keys == "", columns[-1], "is empty, so the record is left out", "Name another column")
        repeated = keys.duplicated() & (keys != "")
        note(
            repeated,
            columns[-1],
            "repeats an earlier key, so the record is left out",
            "Name all the columns that tell the records apart",
        )
        return table.rows(kept := (keys != "") & ~repeated), keys[kept]

    def rows_of(
        self,
        table: Table,
        columns: Sequence[str],
        known: pd.Index,
        kind: str,
        key: Callable[[str], str] = identifier_key,
    ) -> Int[np.ndarray, "rows"]:
        """Find each row's key among the `known`, or else −1."""
        rows = known.get_indexer(joined(table, columns, key))
        self.problems.note(
            table,
            rows < 0,
            columns[-1],
            f"is no known {kind}, so the record is left out",
            "Check the files and columns that the mapping names",
        )
        return rows
