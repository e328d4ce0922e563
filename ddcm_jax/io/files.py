"""Read a CSV or Parquet file into a `Table`."""

import csv
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ddcm_jax.core.errors import InputError, damage_reported
from ddcm_jax.core.names import name_key
from ddcm_jax.io.provenance import note_input
from ddcm_jax.io.table import Table, tidy

LINES_SEARCHED_FOR_HEADER = 50
# These stay text, so that 007 and NA survive.
TEXT_COLUMNS = frozenset(
    [
        "zone",
        "origin",
        "destination",
        "home_zone",
        "person",
        "mode",
        "vehicle",
        "activity",
        "segment",
        "period",
        "day",
        "group",
        "household_id",
        "parameter",
        "part",
        "applies_to",
        "variable",
        "opens",
        "closes",
        "earliest_start",
        "latest_start",
        "preferred_start",
    ]
)


def read_table(path: Path, required: Sequence[str], text: Collection[str] = ()) -> Table:
    """`required` columns tell a CSV file's header from a title above it. `text` ones stay text."""
    with reading(path):
        if path.suffix.lower() == ".parquet":
            with damage_reported(path, "a Parquet file"):
                return frame_table(str(path), _read_parquet(path))
        return _read_csv(path, required, TEXT_COLUMNS.union(text))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        note_input(path)
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (OSError, csv.Error, pd.errors.ParserError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).split("C error: ")[-1].strip()
        raise InputError(f"{path}: cannot be read: {cause}") from None


def frame_table(source: str, frame: pd.DataFrame) -> Table:
    """A data frame as a `Table`, with rows counted from 1. A named index counts as columns."""
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    return Table(source, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq  # only regions with Parquet files pay for the import

    text = [name for name in pq.read_schema(path).names if name_key(name) in TEXT_COLUMNS]
    table = pq.read_table(path, read_dictionary=text, page_checksum_verification=True)
    table.validate(full=True)
    return table.to_pandas(split_blocks=True, self_destruct=True)


def find_header(path: Path, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above it, the separator and the names."""
    with path.open(encoding="utf-8-sig") as file:
        candidates = [
            (skipped, separator, [name_key(tidy(name)) for name in cells])
            for skipped, line in enumerate(islice(file, LINES_SEARCHED_FOR_HEADER))
            for separator in ",;\t"
            for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
            if line.strip()
        ]
    if not candidates:
        raise InputError(f"{path}: it is empty; it needs the columns {', '.join(required)}")
    return max(candidates, key=lambda c: len(set(required) & set(c[2])))


def _read_csv(path: Path, required: Sequence[str], names: Collection[str]) -> Table:
    skipped, separator, header = find_header(path, required)
    text = [i for i, name in enumerate(header) if name in names or separator != ","]
    with path.open(encoding="utf-8-sig") as file:
        for _ in range(skipped + 1):
            file.readline()
        # One spare column catches a row with too many cells, as an unquoted decimal comma makes.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                frame = pd.read_csv(
                    file,
                    sep=separator,
                    names=range(len(header) + 1),
                    index_col=False,
                    dtype=dict.fromkeys(text, object),
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
            except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
                found = re.search(r"in line (\d+), saw", str(error))
                if not found and isinstance(error, pd.errors.ParserError):
                    raise
                line = skipped + 1 + (int(found[1]) if found else 1)
                raise _too_many_cells(path, line, len(header)) from None
    frame.index = pd.RangeIndex(skipped + 2, skipped + 2 + len(frame))
    if (line := frame.pop(len(header)).first_valid_index()) is not None:
        raise _too_many_cells(path, line, len(header))
    for column in text:  # only now, because the parser's own categories turn 007 into 7
        frame[column] = frame[column].astype("category")
    frame.columns = header
    return Table(str(path), frame, "line", decimal_mark(frame, separator))


def _too_many_cells(path: Path, line: int, columns: int) -> InputError:
    return InputError(f"{path}, line {line}: it has more cells than the header's {columns}")


def decimal_mark(frame: pd.DataFrame, separator: str) -> str | None:
    """The mark of some number in which it cannot be a thousands separator."""
    if separator == ",":
        return "."
    decimal = re.compile(r"\s*[-+−]?(?![1-9]\d{0,2}[.,]\d{3}\s*$)\d*([.,])\d+([eE][-+]?\d+)?\s*")
    marks = {
        number[1]
        for name, column in frame.items()
        if name not in TEXT_COLUMNS
        for cell in column.cat.categories
        if (number := decimal.fullmatch(cell))
    }
    # Semicolons come from places that write a thousand as 1.000.
    return "," if "," in marks else "." if marks or separator != ";" else None
