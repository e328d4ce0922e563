"""The one reader of CSV files, for small tables and for millions of trip records."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.io.table import tidy

LINES_SEARCHED_FOR_HEADER = 50
BATCH_BYTES = 2**24
LINE = "line"


class Header(NamedTuple):
    lines_above: int
    separator: str
    names: list[str]


def find_header(path: Path, required: Sequence[str]) -> Header:
    """Find the line with most of the `required` columns, since a title may stand above it."""
    with path.open(encoding="utf-8-sig") as file:
        candidates = [
            Header(skipped, separator, [name_key(tidy(name)) for name in cells])
            for skipped, line in enumerate(islice(file, LINES_SEARCHED_FOR_HEADER))
            for separator in ",;\t"
            for cells in csv.reader(
                [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
            )
            if line.strip()
        ]
    if not candidates:
        raise InputError(f"{path}: it is empty; it needs the columns {', '.join(required)}")
    return max(candidates, key=lambda header: len(set(required) & set(header.names)))


def csv_batches(
    path: Path, header: Header, columns: Sequence[int], too_long: Callable[[int], object]
) -> Iterator[pa.Table]:
    """Read some columns as text, named by their positions, and each row's `LINE`.

    Short lines are padded with blanks, and come in the last batch. `too_long` is told the number
    of each line that has too many cells, as an unquoted decimal comma makes.
    """
    names, width = [str(column) for column in columns], len(header.names)
    schema, irregular = pa.schema([(name, pa.string()) for name in names]), dict[int, str]()

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        irregular[row.number] = row.text
        return "skip"

    options = (
        pyarrow.csv.ReadOptions(
            use_threads=False,  # or a row's number is not known
            block_size=BATCH_BYTES,
            skip_rows=header.lines_above,
            column_names=[*map(str, range(width))],
            encoding="utf-8-sig",
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=schema, include_columns=names, null_values=[""], strings_can_be_null=True
        ),
    )
    first, last_cell = header.lines_above + 1, ""
    for batch in pyarrow.csv.open_csv(pa.OSFile(str(path)), *options):
        lines, aside = first + np.arange(len(batch)), np.array(list(irregular), int)
        first += len(batch)
        lines += np.searchsorted(aside - np.arange(len(aside)), lines, side="right")
        table = pa.Table.from_batches([batch]).append_column(LINE, [lines])
        last_cell = (batch[-1][-1].as_py() or "") if len(batch) else last_cell
        yield table.filter(lines > header.lines_above + 1)
    if re.search("[\r\n]", last_cell) and not path.read_bytes().rstrip().endswith(b'"'):
        raise csv.Error("a quotation mark is opened and never closed")

    rows = []
    for line, text in irregular.items():
        reader = csv.reader([text], delimiter=header.separator, skipinitialspace=True, strict=True)
        cells = next(reader)
        if any(cell.strip() for cell in cells[width:]):
            too_long(line)
        elif line > header.lines_above + 1:
            cells += [""] * width
            rows.append({LINE: line} | {str(column): cells[column] or None for column in columns})
    yield pa.Table.from_pylist(rows, schema.append(pa.field(LINE, pa.int64())))


def unquoted(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip the quotes that a leading space has left on."""
    if pc.any(pc.match_substring(column, ' "')).as_py():
        return pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1")
    return column


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return unquoted(column).dictionary_encode()


def as_numbers_or_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column to numbers or flags if every cell is a finite one, and else to text."""
    trimmed = pc.ascii_trim_whitespace(column)
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            values = trimmed.cast(kind)
            if kind == pa.bool_() or pc.all(pc.is_finite(values), min_count=0).as_py():
                return values
    return as_text(column)
