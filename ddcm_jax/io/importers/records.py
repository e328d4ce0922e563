"""Read files of trip records in batches, keeping a few small numbers of each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Float, Int

from ddcm_jax.core.errors import InputError, damage_reported
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.io.csv_file import csv_batches, find_header
from ddcm_jax.io.files import decimal_mark, reading
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.table import Table, tidy

TIMES, ZONES = ("pickup_time", "dropoff_time"), ("pickup_zone", "dropoff_zone")
BATCH_ROWS = 2**19
NULLS = ("NULL", "null", "NaN", "\\N")  # but NA may be a zone
RAGGED = "with too many cells"
MAX_UNREADABLE = 0.01  # of a batch. More means another format, not a few bad records.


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


class RecordReader:
    def __init__(self, mapping: Setting) -> None:
        keys = ("columns", "longest_minutes", "unknown_zones", "time_format", "time_zone")
        self.mapping = mapping.only(*keys)
        self.columns = mapping["columns"].only(*TIMES, *ZONES, "fare")
        self.time_zone = mapping["time_zone"].text("")
        if self.time_zone and self.time_zone not in available_timezones():
            mapping["time_zone"].fail(f"{self.time_zone!r} is no zone such as America/New_York")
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
        names = {key: self.columns[key].column_of(str(path), header) for key in (*TIMES, *ZONES)}
        if fare := self.columns["fare"].optional_column(str(path), header):
            names["fare"] = fare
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
            yield _frame(batch, names, chosen), header.separator

    def _times(self, table: Table, key: str) -> pd.Series:
        times, pattern = table.frame[key], self.mapping["time_format"].text("ISO8601")
        if times.dtype.kind != "M":
            text = times.astype("string").str.strip().fillna("")
            offset = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?(?:\d\d)?)$")
            has_offsets = bool(offset.any())
            try:
                times = pd.to_datetime(text, format=pattern, errors="coerce", utc=has_offsets)
            except ValueError as error:
                self.mapping["time_format"].fail(str(error))
            if has_offsets:
                lacking = (~offset & times.notna()).to_numpy()
                table.forbid(lacking, key, "'{}' lacks the others' offset")
            unread = (times.isna() & (text != "")).to_numpy()
            if unread.sum() > MAX_UNREADABLE * len(unread):
                advice = 'For another form, give the mapping a time_format: "%m/%d/%Y %H:%M"'
                cause = f"'{{}}' is no date and time such as 2027-01-31 17:30. {advice}"
                table.forbid(unread, key, cause)
        if times.dt.tz is not None and not self.time_zone and str(times.dt.tz) in ("UTC", "+00:00"):
            cause = "its times are in UTC or have offsets, so the mapping needs a time_zone"
            table.fail(cause, column=key)
        return times.dt.tz_convert(self.time_zone) if times.dt.tz and self.time_zone else times

    def _zones(self, table: Table, key: str) -> Int[np.ndarray, "records"]:
        codes, cells = table.text(key, "")
        keys, zones = map(identifier_key, cells), self.zones
        known = [-1 if k in self.unknown else zones.setdefault(k, len(zones)) for k in keys]
        return np.array(known, np.int32)[codes]

    def _usable(self, path: Path, frame: pd.DataFrame, separator: str) -> Records:
        if "fare" in frame and frame.fare.dtype.kind == "O":
            fare = frame.fare.astype("string").str.strip(" $€£")
            frame = frame.assign(fare=fare.mask(fare.isin([*NULLS, "NA", "N/A"]), ""))
        mark: str | None = "."
        if separator != ",":
            mark = decimal_mark(frame.filter(["fare"]).astype("category"), separator)
        table = Table(str(path), frame, "record", mark)
        pickup, dropoff = (self._times(table, key) for key in TIMES)
        if (pickup.dt.tz is None) != (dropoff.dt.tz is None):
            table.fail("only one of its two times has a time zone")
        minutes = ((dropoff - pickup).dt.total_seconds() / 60).to_numpy(np.float32, na_value=np.nan)
        origin, destination = (self._zones(table, key) for key in ZONES)
        fare = table.numbers("fare", np.nan, signed=True)
        longest = self.mapping["longest_minutes"].positive(180)
        kept = np.ones(len(table), bool)
        for reason, wrong in {
            "without both times": np.isnan(minutes),
            "without both zones": (origin < 0) | (destination < 0),
            "that end no later than they begin": minutes <= 0,
            f"of over {longest:g} minutes": minutes > longest,
            "with a negative fare": fare < 0,
        }.items():
            self.dropped[reason] += int((kept & wrong).sum())
            kept &= ~wrong
        local = pickup.dt.tz_localize(None).to_numpy()[kept]
        date, minute = np.divmod(local.astype("datetime64[m]").astype(np.int64), DAY_MINUTES)
        date, minute = date.astype(np.int32), minute.astype(np.int16)
        fare = fare[kept].astype(np.float32)
        return Records(date, minute, origin[kept], destination[kept], minutes[kept], fare)
