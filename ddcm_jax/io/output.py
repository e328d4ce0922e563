"""Write a run's files all together, or not at all."""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ddcm_jax.core.cells import FORMULA_START, PLAIN_NUMBER
from ddcm_jax.io.provenance import file_sha256

# Text, bytes, a table in pieces, or a function that writes to a path. None removes a file that an
# earlier run may have left.
type Content = str | bytes | Iterable[pd.DataFrame] | Callable[[Path], None] | None
type Metrics = dict[str, str | float | None]
STAGING = ".incomplete-"


def metrics_json(metrics: Mapping[str, object], **inputs: str | None) -> str:
    return json.dumps({**inputs, **metrics}, indent=2) + "\n"


def publish(
    folder: Path,
    files: Mapping[str, Content],
    manifest: Callable[[dict[str, str]], Mapping[str, Content]] | None = None,
) -> None:
    """Move the files into place once all are written. The last one marks the run as complete.

    Hidden records go first, so that a kill leaves no file that they do not account for.
    `manifest` makes more of those from the SHA-256 of each file that is not hidden.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        staged: dict[str, Path] = {}

        def stage(contents: Mapping[str, Content]) -> None:
            for name, content in contents.items():
                staged[name] = Path(staging, str(len(staged)))
                try:
                    _write(staged[name], name, content)
                except OSError as error:
                    cause = f"it cannot be written: {error.strerror or error}"
                    raise OSError(error.errno, cause, str(folder / name)) from error

        stage(files)
        if manifest:
            shown = [name for name in files if files[name] is not None and name[0] != "."]
            stage(records := manifest({name: file_sha256(staged[name]) for name in shown}))
            files = {**files, **records}
        for name in reversed(staged):
            if files[name] is None or (len(files) > 1 and not name.startswith(".")):
                (folder / name).unlink(missing_ok=True)
        for name in sorted(staged, key=lambda name: not name.startswith(".")):
            if files[name] is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                staged[name].replace(folder / name)


def _write(path: Path, name: str, content: Content) -> None:
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif isinstance(content, bytes):
        path.write_bytes(content)
    elif callable(content):
        content(path)
    elif content is not None:
        (_write_parquet if name.endswith(".parquet") else _write_csv)(path, content)


def _without_formulas(column: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run. Our readers take it off."""
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _without_formulas(column.dictionary))
    if column.type not in (pa.string(), pa.large_string()):
        return column
    if not pc.any(runs := pc.match_substring_regex(column, FORMULA_START)).as_py():
        return column
    runs = pc.and_not(runs, pc.match_substring_regex(column, PLAIN_NUMBER))
    return pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _write_csv(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    with path.open("wb") as file:
        for number, piece in enumerate(pieces):
            table = pa.Table.from_pandas(piece, preserve_index=False)
            names = _without_formulas(pa.array(table.column_names, pa.string())).to_pylist()
            table = pa.table([_without_formulas(c.combine_chunks()) for c in table.columns], names)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=number == 0))


def _write_parquet(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    from pyarrow.parquet import ParquetWriter  # only those who ask for it pay for the import

    tables = (pa.Table.from_pandas(piece, preserve_index=False) for piece in pieces)
    first = next(tables)
    with ParquetWriter(path, first.schema, write_page_checksum=True) as file:
        for table in chain([first], tables):
            file.write_table(table)
