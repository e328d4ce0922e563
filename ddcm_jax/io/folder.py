"""Find a folder's tables, and read them."""

from collections.abc import Collection, Iterable, Mapping
from os import PathLike
from pathlib import Path

import pandas as pd

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.io.files import frame_table, read_table
from ddcm_jax.io.provenance import ANY_SUFFIX, note_input
from ddcm_jax.io.table import Table, misspelling_of

DATA = Path(__file__).parents[1] / "data"
type TableSource = str | PathLike[str] | pd.DataFrame
# Each table's required and optional columns.
type Columns = Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]]


def find_folder[Bundled](
    setting: str, source: str | PathLike[str], bundled: Mapping[str, Bundled], main_table: str
) -> Path | Bundled:
    """The folder that `source` names, or else what `bundled` has under that name."""
    folder = Path(source).expanduser()
    if isinstance(source, str) and source in bundled:
        if any(file.stem.lower() == main_table for file in folder.glob("*")):
            raise InputError(
                f"{setting}: {source!r} is both a bundled {setting} and a folder here. "
                f"Write ./{source} for the folder, or rename it."
            )
        return bundled[source]
    if not folder.is_dir():
        names = ", ".join(bundled)
        raise InputError(f"{setting}: {str(source)!r} is neither a folder nor one of {names}")
    return folder


def table_files(folder: Path, tables: Iterable[str], settings: str = "") -> dict[str, Path]:
    """The file of each table that has one, and the YAML file named `settings`."""
    files = sorted(folder.glob("*"))
    found = {}
    for name in filter(None, (*tables, settings)):
        note_input(folder / (name + ANY_SUFFIX))  # a table that is added later would be read
        suffixes = (".yaml", ".yml") if name == settings else (".csv", ".parquet")
        candidates = (f for f in files if name != settings or f.suffix in suffixes)
        strangers = {f.stem.lower(): f for f in candidates if f.is_file()}
        matches = [f for f in files if f.stem.lower() == name and f.suffix.lower() in suffixes]
        if len(matches) > 1:
            raise InputError(f"{folder}: it has both {matches[0].name} and {matches[1].name}")
        if matches:
            found[name] = matches[0]
        elif near := misspelling_of(name, strangers):
            raise InputError(
                f"{strangers[near]}: to be read, it must be {name}{suffixes[0]} or "
                f"{name}{suffixes[1]}; if it is something else, rename it"
            )
    return found


def matching_files(
    folder: Path, patterns: Iterable[str], suffixes: Collection[str] = ()
) -> list[Path]:
    """List the files that the patterns name. Wildcards match only files with `suffixes`."""
    found = []
    for pattern in patterns:
        if (file := folder / Path(pattern).expanduser()).is_file():
            found.append(file)
            continue
        if Path(pattern).is_absolute():
            files = Path(file.anchor).glob(pattern.removeprefix(file.anchor))
        else:
            files = folder.glob(pattern)
        found += sorted(f for f in files if not suffixes or f.suffix.lower() in suffixes)
    for file in found:
        note_input(file.parent)
        note_input(file)
    return list(dict.fromkeys(found))


def read_tables(
    sources: dict[str, TableSource | None],
    owner: str,
    columns: Columns,
    optional: Collection[str] = (),
) -> dict[str, Table]:
    """Read and check tables, removing each from `sources` so that its memory can be freed."""
    for name in sources.keys() - columns.keys():
        raise InputError(f"unknown table {name!r}.{suggestion(name, columns)}")

    def read(name: str, source: object) -> Table:
        if source is None and name not in optional:
            raise InputError(f"{owner}: the table {name!r} is missing")
        if source is None:
            source = pd.DataFrame(columns=list(columns[name][0]))
        if isinstance(source, pd.DataFrame):
            table = frame_table(f"table {name!r}", source)
        elif isinstance(source, str | PathLike):
            table = read_table(Path(source).expanduser(), columns[name][0])
        else:
            raise InputError(f"table {name!r}: it must be a data frame or a file's path")
        table.require(*columns[name])
        return table

    return {name: read(name, sources.pop(name, None)) for name in columns}
