"""A table whose columns are read as checked arrays, with messages that name the place."""

import copy
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from difflib import SequenceMatcher
from functools import partial
from typing import NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.cells import FORMULA_GUARD, parse_flag, parse_number, parse_time
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import format_time
from ddcm_jax.io.codes import codes_among


def tidy(cell: object) -> str:
    """A cell as text, without the apostrophe that keeps a spreadsheet from running it."""
    if type(cell) is str and cell.isascii() and "'" not in cell:  # nearly all, of maybe millions
        return cell.strip()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(int(cell.total_seconds()), 60)
        return f"{format_time(minutes)}:{seconds:02d}"
    return FORMULA_GUARD.sub("", unicodedata.normalize("NFC", str(cell)).strip()).strip()


def misspelling_of(name: str, found: Iterable[str]) -> str | None:
    """Return the first of `found` that looks like a misspelling of the absent `name`, if any."""
    for other in found:
        alike = SequenceMatcher(None, name, other).ratio() > 0.8 or sorted(name) == sorted(other)
        if alike and other[:1] == name[:1]:
            return other
    return None


def other_name_advice(column: str, otherwise: str) -> str:
    return (
        f"it would be ignored, and there is no column {column!r}. If it is that column, rename it. "
        f"If not, add a column {column!r} {otherwise}"
    )


class Table:
    """An input table. The index of `frame` is each row's place in the source, counted in `unit`."""

    def __init__(
        self, source: str, frame: pd.DataFrame, unit: str = "row", decimal_mark: str | None = "."
    ) -> None:
        self.source, self.unit, self.decimal_mark = source, unit, decimal_mark
        self.frame = frame.set_axis([name_key(tidy(name)) for name in frame.columns], axis=1)
        self.frame = self.frame.loc[:, self.frame.columns != ""]
        if (repeated := self.frame.columns.duplicated()).any():
            self.fail(f"the column {self.frame.columns[repeated][0]!r} appears twice")
        empty = np.arange(len(self))
        for column in self.frame.columns:
            if len(empty):
                empty = empty[_blank(self.frame[column].iloc[empty])]
        if len(empty):
            self.frame = self.frame.iloc[np.delete(np.arange(len(self)), empty)]

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def only(self, wanted: Callable[[str], bool]) -> Table:
        """A copy with some of the columns."""
        part = copy.copy(self)
        part.frame = self.frame[list(filter(wanted, self.frame.columns))].copy()
        return part

    def rows(self, wanted: Bool[np.ndarray, "rows"] | Int[np.ndarray, "kept"]) -> Table:
        """A copy with some of the rows, which keep their places."""
        part = copy.copy(self)
        part.frame = self.frame.iloc[wanted]
        return part

    def place(self, row: int) -> str:
        return f"{self.unit} {self.frame.index[row]}"

    def fail(self, cause: str, row: int | None = None, column: str | None = None) -> NoReturn:
        where = [self.source]
        where += [] if row is None else [self.place(row)]
        where += [] if column is None else [f"column {column!r}"]
        raise InputError(f"{', '.join(where)}: {cause}")

    def forbid(self, wrong: Bool[np.ndarray, "rows"], column: str, cause: str) -> None:
        """Fail at the first wrong row. `{}` in the cause stands for its cell."""
        if wrong.any():
            row = int(wrong.argmax())
            self.fail(cause.replace("{}", tidy(self.frame[column].iloc[row])), row, column)

    def require(self, required: Iterable[str], optional: Sequence[str] = ()) -> None:
        required = list(required)
        others = [name for name in self.frame.columns if name not in (*required, *optional)]
        for column in required:
            if column not in self:
                found = ", ".join(self.frame.columns)
                self.fail(f"the column {column!r} is missing; the columns are: {found}")
        for column in optional:
            if column not in self and (near := misspelling_of(column, others)):
                self.fail(f"the column {near!r} looks like a misspelling of {column!r}; rename it")

    def forbid_other_name(self, column: str, words: str, otherwise: str) -> None:
        """Refuse to do without `column` if another column's name matches the pattern `words`."""
        if column not in self:
            for other in filter(re.compile(words).search, self.frame.columns):
                self.fail(other_name_advice(column, otherwise), column=other)

    def text(
        self, column: str, blank: str | None = None
    ) -> tuple[Int[np.ndarray, "rows"], list[str]]:
        """A column as codes into its distinct cells. An empty cell is `blank`, or else an error."""
        if column not in self and blank is not None:
            return np.zeros(len(self), np.int32), [blank]
        codes, cells = pd.factorize(self.frame[column], use_na_sentinel=False)
        cells = pd.Series(pd.Index(cells).astype(object), dtype=object)
        labels = [tidy(cell) for cell in cells.where(cells.notna(), "")]
        if blank is None and "" in labels:
            self.forbid(np.array([not label for label in labels])[codes], column, "it is empty")
        return codes.astype(np.int32), [label or blank or "" for label in labels]

    def cells(self, column: str, blank: str | None = None) -> list[str]:
        codes, labels = self.text(column, blank)
        return [labels[code] for code in codes.tolist()]

    def names(self, column: str, key: Callable[[str], str] = name_key) -> list[str]:
        """Read a column of names, and refuse duplicates."""
        names = self.cells(column)
        if (repeated := pd.Index(keys := [key(name) for name in names]).duplicated()).any():
            first = self.place(keys.index(keys[int(repeated.argmax())]))
            self.forbid(repeated, column, f"duplicate {column} '{{}}', first seen on {first}")
        return names

    def identifiers(self, column: str) -> list[str]:
        names = self.names(column, identifier_key)
        whole = [identifier_key(name) for name in names]
        # Beside 12.1, the identifier 12.0 was meant as written.
        fractional = any("." in name and re.fullmatch(r"\d+\.\d+", name) for name in whole)
        return names if fractional else whole

    def categories(
        self, column: str, known: Sequence[str] = (), blank: str | None = None
    ) -> tuple[Int[np.ndarray, "rows"], tuple[str, ...]]:
        """Encode a column as positions in a list of names: `known`, then the others sorted."""
        _, labels = self.text(column, blank)
        spelling = {name_key(label): label for label in reversed(labels)}
        others = sorted(set(spelling) - {name_key(name) for name in known})
        names = (*known, *(spelling[key] for key in others))
        return self.lookup(column, names, "", blank=blank), names

    def lookup(
        self,
        column: str,
        known: Sequence[str],
        kind: str,
        key: Callable[[str], str] = name_key,
        blank: str | None = None,
        strict: bool = True,
    ) -> Int[np.ndarray, "rows"]:
        """Each cell's position in `known`. Any other cell is an error if `strict`, or else −1."""
        codes, labels = self.text(column, blank)
        position_of = {key(name): position for position, name in enumerate(known)}
        positions = np.array([position_of.get(key(label), -1) for label in labels], np.int32)[codes]
        if strict and (positions < 0).any():
            row = int(positions.argmin())
            label = labels[codes[row]]
            hint = suggestion(label, known) if len(known) <= 10_000 and not label.isdigit() else ""
            self.fail(f"unknown {kind} {label!r}.{hint}", row, column)
        return positions

    def _parsed(
        self, column: str, parse: Callable[[str], float], default: float | None
    ) -> Float[np.ndarray, "rows"]:
        codes, labels = self.text(column, None if default is None else "")
        values = np.empty(len(labels))
        for code, label in enumerate(labels):
            try:
                values[code] = parse(label) if label else default
            except ValueError as error:
                self.fail(str(error), int((codes == code).argmax()), column)
        return values[codes]

    def numbers(
        self, column: str, default: float | None = None, *, signed: bool = False
    ) -> Float[np.ndarray, "rows"]:
        """Finite numbers. An absent column or a blank cell is `default`, if there is one."""
        if column in self and self.frame[column].dtype.kind in "fiub":
            dtype = np.float32 if self.frame[column].dtype == np.float32 else np.float64
            values = self.frame[column].to_numpy(dtype, na_value=np.nan)
            self.forbid(np.isinf(values), column, "'{}' is not a finite number")
            if (missing := np.isnan(values)).any():
                if default is None:
                    self.forbid(missing, column, "it is empty")
                values = np.where(missing, default or 0, values)
        else:
            parse = partial(parse_number, decimal_mark=self.decimal_mark)
            values = self._parsed(column, parse, default)
        if not signed:
            self.forbid(values < 0, column, "{} is negative")
        return values

    def forbid_codes(self, column: str, values: Float[np.ndarray, "rows"], least: float) -> None:
        """Refuse a code for no answer, which would count as a value."""
        self.forbid(
            np.isin(values, codes_among(values, least)),
            column,
            "{} looks like a code for a missing value. Leave it blank or give a real value. If it "
            "is meant, add 0.01 to it",
        )

    def take_word(self, column: str, word: str) -> Bool[np.ndarray, "rows"]:
        """Find the cells of a numeric column that hold a word, and put 0 in its place."""
        if self.frame[column].dtype.kind in "fiub":
            return np.zeros(len(self), bool)
        codes, labels = self.text(column, "")
        found = np.array([label.lower() == word for label in labels])[codes]
        self.frame = self.frame.assign(**{column: self.frame[column].astype(object).mask(found, 0)})
        return found

    def numeric_columns(self, skip: Iterable[str]) -> dict[str, Float[np.ndarray, "rows"]]:
        """Every other column that holds a number in each row."""
        found = {}
        for column in self.frame.columns.difference(list(skip)):
            try:
                found[column] = self.numbers(column, signed=True)
            except InputError:
                continue  # a column of notes; using it in a term reports the cell
        return found

    def times(self, column: str, default: float | None = None) -> Float[np.ndarray, "rows"]:
        return self._parsed(column, parse_time, default)

    def flags(self, column: str, default: bool | None = None) -> Bool[np.ndarray, "rows"]:
        return self._parsed(column, parse_flag, default) > 0

    def forbid_repeats(self, keys: Int[np.ndarray, "rows"], what: str) -> None:
        if (repeated := pd.Index(keys).duplicated()).any():
            row = int(repeated.argmax())
            first = self.place(int((keys == keys[row]).argmax()))
            self.fail(f"duplicate of {first}: the same {what}", row)


def _blank(column: pd.Series) -> Bool[np.ndarray, "rows"]:
    if column.dtype.kind in "fiub":
        return column.isna().to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank_categories = _blank(column.cat.categories.to_series())
        return np.append(blank_categories, True)[column.cat.codes]
    return (column.isna() | (column.astype(str).str.strip() == "")).to_numpy(bool)
