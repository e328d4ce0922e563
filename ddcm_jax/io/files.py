"""Read a CSV or Parquet file into a `Table`."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import pandas as pd
import pyarrow as pa

from ddcm_jax.core.errors import InputError, damage_reported
from ddcm_jax.core.names import name_key
from ddcm_jax.io.csv_file import as_numbers_or_text, as_text, csv_batches, find_header
from ddcm_jax.io.provenance import note_input
from ddcm_jax.io.table import Table

# These stay text, so that 007 and NA survive.
TEXT_COLUMNS = frozenset(
    """zone origin destination home_zone person mode vehicle activity segment period day group
    household_id parameter part applies_to variable opens closes earliest_start latest_start
    preferred_start crs""".split()  # noqa: SIM905
)


def read_table(
    path: Path,
    required: Sequence[str],
    text: Collection[str] = (),
    too_long: Callable[[int], object] | None = None,
) -> Table:
    """Read a file. The `required` columns identify a CSV header, and `text` columns stay text.

    A line with too many cells is an error, unless `too_long` takes its number.
    """
    with reading(path):
        if path.suffix.lower() == ".parquet":
            with damage_reported(path, "a Parquet file"):
                return frame_table(str(path), _read_parquet(path))
        return _read_csv(path, required, TEXT_COLUMNS.union(text), too_long)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        note_input(path)
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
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


def _read_csv(
    path: Path,
    required: Sequence[str],
    text: Collection[str],
    too_long: Callable[[int], object] | None,
) -> Table:
    header = find_header(path, required)

    def refuse(line: int) -> NoReturn:
        width = len(header.names)
        raise InputError(f"{path}, line {line}: it has more cells than the header's {width}")

    batches = csv_batches(path, header, range(len(header.names)), too_long or refuse)
    *columns, lines = pa.concat_tables(batches).columns
    frame = pd.DataFrame(index=range(len(lines)))
    for position, name in enumerate(header.names):
        convert = as_text if name in text or header.separator != "," else as_numbers_or_text
        frame[position] = convert(columns.pop(0)).to_pandas()
    frame = frame.set_axis(lines.to_numpy()).sort_index().set_axis(header.names, axis=1)
    return Table(str(path), frame, "line", decimal_mark(frame, header.separator))


def decimal_mark(frame: pd.DataFrame, separator: str) -> str | None:
    """Infer the decimal mark from a number in which it cannot be a thousands separator."""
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
