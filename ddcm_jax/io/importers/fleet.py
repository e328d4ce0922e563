"""A fleet from trip records."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from textwrap import shorten

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Fraction, checked, one_of
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.io.folder import matching_files
from ddcm_jax.io.importers.demand import DemandSettings, Sums, fleet_from, group_zones
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.importers.mapping import load_mapping
from ddcm_jax.io.importers.reading import Source
from ddcm_jax.io.importers.records import RecordReader
from ddcm_jax.io.importers.shapes import places_for
from ddcm_jax.io.output import Metrics

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
FIRST_WEEKDAY = 3  # of 1970
REPLAY_SHARE = 0.2
ABSURD_FARE = 10  # times the usual fare, and the usual fare for so many minutes
STRAY_SHARE = 0.05  # of a typical date's records


def _files(source: str | PathLike[str]) -> list[Path]:
    path = Path(source).expanduser()
    folder, pattern = (path, "*") if path.is_dir() else (path.parent, path.name)
    files = [path] if path.is_file() else matching_files(folder, [pattern], (".csv", ".parquet"))
    if not files:
        raise InputError(f"source: there is no CSV or Parquet file at {str(source)!r}")
    for file in files:
        if file.suffix.lower() in (".gz", ".zip", ".bz2", ".zst"):
            raise InputError(f"{file}: it is compressed; unpack it first")
    return files


def _stray(date: Int[np.ndarray, "records"]) -> Bool[np.ndarray, "records"]:
    """Mark records on dates with very few, which a wrong clock makes and which dilute the rates."""
    records = np.bincount(date - date.min())[date - date.min()]
    return records < STRAY_SHARE * np.median(records)


def _absurd(
    fare: Float[np.ndarray, "records"], minutes: Float[np.ndarray, "records"]
) -> Bool[np.ndarray, "records"]:
    some = slice(None, None, len(fare) // 100_000 + 1)
    if not (paid := fare[some] > 0).any():
        return fare < 0
    usual, usual_minutes = np.median(fare[some][paid]), minutes[some][paid].mean() or 1
    return fare > ABSURD_FARE * usual * np.maximum(minutes / usual_minutes, 2)


def _days_by_period(
    time: Int[np.ndarray, "records"],
    dates: Int[np.ndarray, "dates"],
    edges: Int[np.ndarray, "periods+1"],
) -> Int[np.ndarray, "periods"]:
    """Count the dates on which the records, which may begin or end mid-day, cover each period."""
    edges = dates[:, None] * DAY_MINUTES + edges
    begins, ends = edges[:, :-1], edges[:, 1:]
    recorded = np.isin(begins // DAY_MINUTES, np.unique(time // DAY_MINUTES))
    return (recorded & (ends > time.min()) & (begins <= time.max())).sum(axis=0).clip(1)


def import_fleet(
    source: str | PathLike[str],
    mapping: str | PathLike[str] = "trips",
    *,
    weekdays: Sequence[str] = WEEKDAYS,
    cars: int | None = None,
    replay_share: float = REPLAY_SHARE,
    **demand: object,
) -> Imported:
    """Make a fleet's tables from trip records.

    Args:
        source: A CSV or Parquet file, a folder of them, or a pattern with wildcards.
        mapping: A bundled name or a YAML file, which says which columns to read.
        weekdays: The days of the week to use, such as `["mon", "tue"]`.
        cars: The fleet's size. None gives a quarter more than riders keep busy at the peak.
        replay_share: The share of the dates, the last ones, that are kept for replay and left out
            of the rates. If that is under one date, all give the rates, and all are kept.
        **demand: Any of `start`, `end`, `period_minutes`, `scale` and `groups`.

    Returns:
        The tables for `load_fleet`, with a summary.
    """
    settings = checked("demand", demand, DemandSettings)
    replay_share = checked("replay_share", replay_share, Fraction)
    reader = RecordReader(load_mapping(mapping))
    start, edges = settings.edges(0)
    wanted = [str(day).lower()[:3] for day in np.ravel(weekdays)]
    is_wanted = np.isin(WEEKDAYS, wanted)
    for day in wanted:
        checked("weekdays", day, str, one_of("day", *WEEKDAYS))
    records, dropped = reader.read(files := _files(source)), reader.dropped
    everything, kept = len(records.date) + dropped.total(), np.ones(len(records.date), bool)

    def drop(reason: str, wrong: np.ndarray) -> None:
        dropped[reason] += int((kept & wrong).sum())
        kept[wrong] = False
        if not kept.any():
            why = ", ".join(f"{count:,} {reason}" for reason, count in (+dropped).items())
            raise InputError(f"{source}: it has no usable record{': ' * bool(why)}{why}")

    drop("on stray dates", _stray(records.date) if len(kept) else kept)
    time = records.date * np.int64(DAY_MINUTES) + records.minute
    past_midnight = start + edges[-1] > DAY_MINUTES
    covered, (begun, minute) = time[kept], np.divmod(time - start, DAY_MINUTES)
    drop("outside the hours", minute >= edges[-1])
    dates = np.unique(begun[kept] if past_midnight else covered // DAY_MINUTES)
    drop("on other weekdays", ~is_wanted[(begun + FIRST_WEEKDAY) % 7])
    dates = dates[is_wanted[(dates + FIRST_WEEKDAY) % 7]]
    apart = math.floor(replay_share * len(dates) + 1e-9)
    if 0 < apart == len(dates):
        raise InputError(f"replay_share: {replay_share:g} leaves no date for the rates")
    replayed = dates[-apart:]
    days = _days_by_period(covered, dates[: len(dates) - apart], start + edges)
    names = list(reader.zones)
    used = np.union1d(np.unique(records.origin[kept]), np.unique(records.destination[kept]))
    used = np.array(sorted(used, key=lambda zone: names[zone].zfill(20)))
    group = np.full(len(names), -1, np.int32)
    periods = len(edges) - 1
    group[used], zones = group_zones([names[zone] for zone in used], settings.groups, periods)
    origin, destination = group[records.origin], group[records.destination]
    loose = shorten(", ".join(names[zone] for zone in used if group[zone] < 0), 60)
    drop(f"with a zone that is in no group ({loose})", (origin < 0) | (destination < 0))

    absurd = kept & _absurd(records.fare, records.minutes)
    records.fare[absurd] = np.nan
    held = kept & np.isin(begun, replayed)
    requests = {
        "day": pd.Categorical.from_codes(
            np.searchsorted(replayed, begun[held]), replayed.astype("M8[D]").astype(str)
        ),
        "minute": minute[held].astype(np.int16),
        "origin": pd.Categorical.from_codes(origin[held], zones),
        "destination": pd.Categorical.from_codes(destination[held], zones),
    }
    if not np.isnan(records.fare[kept]).all():
        requests["fare"] = records.fare[held]
    if apart and not (kept := kept & ~held).any():
        raise InputError(f"replay_share: {replay_share:g} leaves no record for the rates")

    shape, period = (periods, len(zones), len(zones)), minute[kept] // settings.period_minutes
    cell = np.ravel_multi_index((period, origin[kept], destination[kept]), shape)

    def summed(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cell, values, np.prod(shape)).reshape(shape) / days[:, None, None]

    fare, minutes, fares = records.fare[kept], records.minutes[kept], None
    lines = [f"{everything:,} records, of which {len(cell):,} on {days.max():,} days were used."]
    lines += [f"  {count:>11,} dropped, {reason}" for reason, count in (+dropped).items()]
    for rounding, count in reader.rounded.items():
        source_of = (
            "Their durations come from their own column"
            if reader.timed_by_column
            else "Their durations are right only on average, so map any columns.seconds"
        )
        lines.append(f"{count:,} have times that are rounded to {rounding} minutes. {source_of}.")
    if absurd.any():
        lines.append(f"{absurd.sum():,} had an absurd fare, which counts as none.")
    if (priced := ~np.isnan(fare)).any():
        per_minute = fare[priced].sum(dtype=float) / (minutes[priced].sum(dtype=float) or 1)
        fares = summed(np.where(priced, fare, per_minute * minutes))
        if unpriced := (~priced).sum():
            lines.append(f"{unpriced:,} had no fare, and got the others' mean fare per minute.")
    metrics: Metrics = {"records": everything, "records_dropped": dropped.total()}
    metrics["days"] = int(days.max())
    sums = Sums(summed(None), summed(minutes), fares)
    use = "do not count in the rates" if apart else "give the rates too, which flatters a policy"
    lines.append(f"{held.sum():,} requests on {len(replayed):,} dates can be replayed. They {use}.")
    metrics["replayed_days"] = len(replayed)
    places = None
    if reader.mapping["zones"]:
        beside = Source(files[0].parent, reader.mapping)
        places = places_for(beside, names, group, zones)
    imported = fleet_from(sums, zones, settings, 0, cars, lines, metrics, places)
    imported.tables["requests"] = pd.DataFrame(requests)
    return imported
