"""Read files of trip records in batches, keeping a few small numbers of each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float, Int

from ddcm_jax.core.cells import parse_number
from ddcm_jax.core.errors import InputError, damage_reported
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.io.csv_file import csv_batches, find_header, unquoted
from ddcm_jax.io.files import decimal_mark, reading
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.timestamps import MAX_UNREADABLE, Timestamps
from ddcm_jax.io.table import Table, tidy

TIMES, ZONES = ("pickup_time", "dropoff_time"), ("pickup_zone", "dropoff_zone")
BATCH_ROWS = 2**19
NULLS = ("NULL", "null", "NaN", "\\N")  # but NA may be a zone
MISSING_FARES = (-1, -9, -99, -999, -9999)
GOLDEN = 0.618034  # whose multiples spread evenly
RAGGED = "with too many cells"
DURATIONS = {"seconds": 1 / 60, "minutes": 1.0}
DATES = ("pickup_date", "dropoff_date")


class Records(NamedTuple):
    date: Int[np.ndarray, "records"]  # days from 1970
    minute: Int[np.ndarray, "records"]  # of the pick-up, from midnight
    origin: Int[np.ndarray, "records"]
    destination: Int[np.ndarray, "records"]
    minutes: Float[np.ndarray, "records"]
    fare: Float[np.ndarray, "records"]  # NaN if there is none


def _frame(
    batch: pa.RecordBatch | pa.Table, names: list[str], chosen: dict[str, int]
) -> pd.DataFrame:
    return pd.DataFrame({key: batch[names[at]].to_pandas() for key, at in chosen.items()})


def _bare(cell: str) -> str:
    return tidy(cell).strip(' "$€£¥\xa0')


def _amounts(table: Table, column: str) -> Float[np.ndarray, "records"]:
    """Numbers, with NaN for the few cells that are none."""
    if table.frame[column].dtype.kind in "fiub":
        values = table.frame[column].to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(values), values, np.nan)
    codes, cells = table.text(column, "")
    values, cells = np.full(len(cells), np.nan), [*map(_bare, cells)]
    for code, cell in enumerate(cells):
        is_grouped = table.decimal_mark == "." and re.fullmatch(
            r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", cell
        )
        with suppress(ValueError):
            values[code] = parse_number(
                cell.replace(",", "") if is_grouped else cell, table.decimal_mark
            )
    unread = (np.isnan(values) & ~np.isin(cells, ["", *NULLS, "NA", "N/A"]))[codes]
    if unread.sum() > max(MAX_UNREADABLE * len(table), len(table) > 1):
        table.forbid(unread, column, "'{}' is not a number such as 1234.5")
    return values[codes]


class RecordReader:
    def __init__(self, mapping: Setting) -> None:
        keys = (
            "columns",
            "longest_minutes",
            "unknown_zones",
            "time_format",
            "time_zone",
            "stored_zone",
            "zones",
        )
        self.mapping = mapping.only(*keys)
        self.columns = mapping["columns"].only(*TIMES, *ZONES, *DATES, *DURATIONS, "fare")
        self.times = Timestamps(mapping)
        self.rounded, self.timed_by_column = Counter[int](), False  # records, by their rounding
        self.unknown = {"", *NULLS, *map(identifier_key, mapping["unknown_zones"].texts())}
        self.zones: dict[str, int] = {}
        self.dropped: Counter[str] = Counter()

    def read(self, files: Sequence[Path]) -> Records:
        parts = [Records._make(np.zeros(0, np.int16) for _ in Records._fields)]
        for path in files:
            with reading(path):
                done, before = 0, self.dropped[RAGGED]
                for frame, separator in self._batches(path):
                    frame.index = pd.RangeIndex(done + 1, (done := done + len(frame)) + 1)
                    parts += [self._usable(path, frame, separator)] if len(frame) else []
            if (ragged := self.dropped[RAGGED] - before) > max(1, MAX_UNREADABLE * done):
                raise InputError(f"{path}: {ragged:,} lines have more cells than its header")
        return Records._make(np.concatenate(column) for column in zip(*parts, strict=True))

    def _chosen(self, path: Path, header: list[str]) -> dict[str, int]:
        """The position of each column that is read."""
        names: dict[str, str] = {}
        for key in (*DURATIONS, *DATES, "fare", *TIMES, *ZONES):
            is_needed = key in (*TIMES, *ZONES) and not (
                key == TIMES[1] and names.keys() & DURATIONS
            )
            find = self.columns[key].column_of if is_needed else self.columns[key].optional_column
            if name := find(str(path), header):
                names[key] = name
        return {key: header.index(name) for key, name in names.items()}

    def _batches(self, path: Path) -> Iterator[tuple[pd.DataFrame, str]]:
        if path.suffix.lower() == ".parquet":
            with damage_reported(path, "a Parquet file"):
                yield from self._parquet_batches(path)
        else:
            yield from self._csv_batches(path)

    def _parquet_batches(self, path: Path) -> Iterator[tuple[pd.DataFrame, str]]:
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(path, page_checksum_verification=True)
        names, rows = file.schema_arrow.names, 0
        chosen = self._chosen(path, [name_key(tidy(name)) for name in names])
        for batch in file.iter_batches(BATCH_ROWS, columns=[names[at] for at in chosen.values()]):
            batch.validate(full=True)
            rows += len(batch)
            yield _frame(batch, names, chosen), ","
        if rows != file.metadata.num_rows:
            raise ValueError("its pages hold another number of rows than its footer says")

    def _csv_batches(self, path: Path) -> Iterator[tuple[pd.DataFrame, str]]:
        wanted = [name_key(name) for _, own in self.columns.items() for name in own.texts()]
        header = find_header(path, wanted)
        chosen, names = self._chosen(path, header.names), [*map(str, range(len(header.names)))]
        columns = sorted(set(chosen.values()))
        for batch in csv_batches(path, header, columns, lambda _: self.dropped.update([RAGGED])):
            batch = pa.table({name: unquoted(batch[name]) for name in map(str, columns)})
            yield _frame(batch, names, chosen), header.separator

    def _zones(self, table: Table, key: str) -> Int[np.ndarray, "records"]:
        codes, cells = table.text(key, "")
        keys, zones = map(identifier_key, cells), self.zones
        known = [
            -1 if k in self.unknown or re.fullmatch(r"-\d+", k) else zones.setdefault(k, len(zones))
            for k in keys
        ]
        return np.array(known, np.int32)[codes]

    def _usable(self, path: Path, frame: pd.DataFrame, separator: str) -> Records:
        amounts, mark = frame.filter(["fare", *DURATIONS]), "."
        if separator != ",":
            mark = (
                decimal_mark(
                    amounts.astype("string").map(_bare, "ignore").astype("category"), separator
                )
                or ""
            )
        table = Table(str(path), frame, "record", mark or None)
        pickup, minutes = self.times.read(table)
        # Where times are rounded, the trips that seem to take none offset those that seem long.
        may_be_zero = bool(self.times.rounding) and (minutes == 0).mean() > MAX_UNREADABLE
        is_timed = np.full(len(table), may_be_zero)
        for key in DURATIONS.keys() & set(table.frame.columns):
            if self.times.rounding or self.columns[key].own or TIMES[1] not in table:
                given = DURATIONS[key] * _amounts(table, key)
                minutes = np.where(given >= 0, given, minutes).astype(np.float32)
                self.timed_by_column = True
                is_timed &= ~(given >= 0)
        origin, destination = (self._zones(table, key) for key in ZONES)
        fare = _amounts(table, "fare") if "fare" in table else np.full(len(table), np.nan)
        fare = np.where(np.isin(fare, MISSING_FARES), np.nan, fare)
        if may_be_zero:
            self.rounded[self.times.rounding] += len(table)
            spread = np.arange(len(table)) * GOLDEN % 1 * self.times.rounding
            pickup += pd.to_timedelta(spread.astype(int), "min")
        longest = self.mapping["longest_minutes"].positive(180)
        kept = np.ones(len(table), bool)
        for reason, wrong in {
            "without both times": np.isnan(minutes),
            "without both zones": (origin < 0) | (destination < 0),
            "that end no later than they begin": (minutes < 0) | ((minutes == 0) & ~is_timed),
            f"of over {longest:g} minutes": minutes > longest,
            "with a negative fare": fare < 0,
        }.items():
            self.dropped[reason] += int((kept & wrong).sum())
            kept &= ~wrong
        local = pickup.to_numpy()[kept]
        date, minute = np.divmod(local.astype("datetime64[m]").astype(np.int64), DAY_MINUTES)
        date, minute = date.astype(np.int32), minute.astype(np.int16)
        fare = fare[kept].astype(np.float32)
        return Records(date, minute, origin[kept], destination[kept], minutes[kept], fare)
