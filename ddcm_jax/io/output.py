"""Write a run's files all together, or not at all."""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

# Text, bytes, a table in pieces, or a function that writes to a path. None removes a file that an
# earlier run may have left.
type Content = str | bytes | Iterable[pd.DataFrame] | Callable[[Path], None] | None
STAGING = ".incomplete-"


def metrics_json(metrics: Mapping[str, Any], **inputs: str | None) -> str:
    return json.dumps({**inputs, **metrics}, indent=2) + "\n"


def publish(folder: Path, files: Mapping[str, Content]) -> None:
    """Move the files into place once all are written. The last one marks the run as complete.

    Hidden records go first, so that a kill leaves no file that they do not account for.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
        staged = {name: Path(staging, str(number)) for number, name in enumerate(files)}
        for name, content in files.items():
            try:
                _write(staged[name], name, content)
            except OSError as error:
                cause = f"it cannot be written: {error.strerror or error}"
                raise OSError(error.errno, cause, str(folder / name)) from error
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


def _write_csv(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    with path.open("wb") as file:
        for number, piece in enumerate(pieces):
            table = pa.Table.from_pandas(piece, preserve_index=False)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=number == 0))


def _write_parquet(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    from pyarrow.parquet import ParquetWriter  # only those who ask for it pay for the import

    tables = (pa.Table.from_pandas(piece, preserve_index=False) for piece in pieces)
    first = next(tables)
    with ParquetWriter(path, first.schema) as file:
        for table in chain([first], tables):
            file.write_table(table)
