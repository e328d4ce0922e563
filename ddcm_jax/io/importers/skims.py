"""Make the `skims` table from OMX matrices, with summary figures for each mode."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import DAY_MINUTES, format_time
from ddcm_jax.io.importers.inputs import ZoneRows
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.omx import Matrices
from ddcm_jax.io.importers.reading import input_files
from ddcm_jax.io.skims import MAX_SKIM_CELLS

PARTS = ("minutes", "wait", "cost")
LONGEST_MINUTES = 120
SENTINEL = -99  # a cost this low marks a missing value


class ImportedSkims(NamedTuple):
    table: pd.DataFrame
    begins: Float[np.ndarray, "periods"]
    # The least minutes by a mode that needs no vehicle, if one exists. Infinite without a trip.
    fastest: Float[np.ndarray, "periods zones zones"]
    figures: pd.DataFrame  # by mode
    zones_left_out: int
    notes: list[str]


class _Sum(NamedTuple):
    factors: dict[str, float]  # of matrices
    fixed: Float[np.ndarray, "#zones #zones"]  # its constant, and the columns of the land use
    minimum: float


def _sums(setting: Setting, matrices: Matrices, land_use: ZoneRows, period: str) -> Iterator[_Sum]:
    """Read a sum, or a list of them. An `optional` one leaves out what the files lack."""
    for own in setting.each():
        factors = {name: part.number() for name, part in own.items() if name != "optional"}
        fixed = np.full((1, 1), factors.pop("constant", 0), np.float32)
        minimum = factors.pop("minimum", -np.inf)
        for name in list(factors):
            end, _, column = name.partition(".")
            is_zonal = end in ("origin", "destination") and bool(column)
            is_there = (
                name_key(column) in land_use.table if is_zonal else matrices.has(name, period)
            )
            if not is_there and own["optional"].flag(False):
                matrices.notes[
                    f"The files have no {column or name}, so {setting.path} lacks it."
                ] = None
                del factors[name]
            elif is_zonal:
                if not is_there:
                    setting.fail(f"{land_use.table.source} has no column {column}")
                values = factors.pop(name) * np.nan_to_num(land_use.mean(name_key(column), 0))
                fixed = fixed + np.expand_dims(values.astype(np.float32), int(end == "origin"))
        yield _Sum(factors, fixed, minimum)


class _Mode:
    def __init__(self, matrices: Matrices, land_use: ZoneRows, settings: Setting) -> None:
        self.land_use = land_use
        self.settings = settings.only(
            *PARTS, "vehicle", "codes", "longest_minutes", "fill_diagonal"
        )
        self.matrices, self.read = matrices, lru_cache(4)(matrices.read)
        self.path = next(
            (
                name
                for own in settings["minutes"].each()
                for name, _ in own.items()
                if name not in ("constant", "minimum", "optional")
            ),
            "",
        )
        if not self.path:
            settings["minutes"].fail("it needs a matrix, whose positive cells are the paths")

    def trips(self, period: str) -> tuple[dict[str, Float[np.ndarray, "zones zones"]], int, int]:
        """Return a period's skims, and the counts of too-long trips and of filled diagonals."""
        path = self.read(*self.matrices.find(self.path, period, self.settings["minutes"]))
        zone, exists = np.arange(len(path)), path > 0
        nearest = np.where(exists & (zone[:, None] != zone), path, np.inf).argmin(axis=1)
        filled = zone[~exists[zone, zone] & exists[zone, nearest]]
        filled = filled if self.settings["fill_diagonal"].flag(True) else filled[:0]
        exists[filled, filled] = True

        def matrix(part: str, name: str) -> Float[np.ndarray, "zones zones"]:
            file, stored = self.matrices.find(name, period, self.settings[part])
            values = self.read(file, stored).copy()
            values[filled, filled] = values[filled, nearest[filled]] / 2
            missing = exists & ~(values > SENTINEL if part == "cost" else values >= 0)
            if missing.any() and part == "cost":
                ends = " to ".join(self.matrices.zones[end] for end in np.argwhere(missing)[0])
                self.settings[part].fail(f"{stored} has no value from {ends}, which has a path")
            exists[missing] = False
            return values

        parts = {part: np.zeros(path.shape, np.float32) for part in PARTS}
        for part in PARTS:
            for own in _sums(self.settings[part], self.matrices, self.land_use, period):
                terms = (factor * matrix(part, name) for name, factor in own.factors.items())
                parts[part] += np.maximum(sum(terms, own.fixed), own.minimum)
        parts["minutes"] += parts["wait"]
        if (exists & ((parts["wait"] < 0) | (parts["minutes"] < parts["wait"]))).any():
            self.settings.fail("its minutes or its wait come out negative")
        longest = self.settings["longest_minutes"].positive(LONGEST_MINUTES)
        too_long = exists & (parts["minutes"] > longest)
        parts["minutes"][~exists | too_long] = np.nan
        return parts, int(too_long.sum()), len(filled)


def _kilometres(matrices: Matrices, setting: Setting, period: str) -> np.ndarray:
    total = np.zeros((len(matrices.zones),) * 2, np.float32)
    for name, factor in setting.factors().items():
        total += factor * matrices.read(*matrices.find(name, period, setting))
    return np.where(total > 0, total, np.nan)


def _median(values: np.ndarray) -> float:
    sample = values[:: len(values) // 100_000 + 1]
    sample = sample[np.isfinite(sample)]
    return float(np.median(sample)) if len(sample) else np.nan


def import_skims(land_use: ZoneRows) -> ImportedSkims:
    folder, mapping = land_use.source.folder, land_use.source.mapping
    if not (files := input_files(folder, mapping["files"]["skims"])):
        mapping["files"]["skims"].fail(f"{folder} has no such file")
    with Matrices(files, land_use.zones, mapping) as matrices:
        return _from_matrices(matrices, land_use, mapping)


def _from_matrices(matrices: Matrices, land_use: ZoneRows, mapping: Setting) -> ImportedSkims:
    zones = matrices.zones
    modes = {name: own for name, own in mapping["modes"].items() if name_key(name) != "other"}
    starts = [
        (own.time() % DAY_MINUTES, name)
        for name, listed in mapping["periods"].items()
        for own in listed.each()
    ]
    if not starts or len(periods := dict(starts)) < len(starts):
        mapping["periods"].fail("give each period's name a start of its own")
    if not modes or len(periods) * len(modes) * len(zones) ** 2 > MAX_SKIM_CELLS:
        mapping["modes"].fail(
            f"{len(periods)} periods × {len(modes)} modes × {len(zones)}² zones is not from 1 to "
            f"the limit of {MAX_SKIM_CELLS:,} cells"
        )
    kilometres = _kilometres(matrices, mapping["kilometres"], starts[0][1])
    fastest = np.full((len(periods), *kilometres.shape), np.inf, np.float32)
    anyone = [name for name, own in modes.items() if not own["vehicle"]] or modes
    columns: dict[str, list[np.ndarray]] = {}
    figures = []
    for code, (name, settings) in enumerate(modes.items()):
        mode, seen = _Mode(matrices, land_use, settings), []
        for number, period in enumerate(periods.values()):
            parts, too_long, filled = mode.trips(period)
            origin, destination = np.nonzero(exists := np.isfinite(parts["minutes"]))
            piece = {"origin": origin.astype(np.int16), "destination": destination.astype(np.int16)}
            for key, value in (("mode", code), ("period", number)):
                piece[key] = np.full(len(origin), value, np.int16)
            piece |= {part: values[exists].round(3) for part, values in parts.items()}
            for key, values in piece.items():
                columns.setdefault(key, []).append(values)
            if name in anyone:
                fastest[number] = np.fmin(fastest[number], parts["minutes"])
            speed = 60 * kilometres[exists] / piece["minutes"].clip(0.01)
            medians = [_median(values) for values in (*(piece[part] for part in PARTS), speed)]
            seen.append([exists.mean(), too_long / exists.size, filled, *medians])
        statistics = ["mean", "mean", "max", *["median"] * 4]
        figures.append(pd.DataFrame(seen).agg(dict(enumerate(statistics))))
        if figures[-1][0] == 0 < figures[-1][1]:
            settings.fail("every trip is longer than longest_minutes; check the unit of minutes")

    labels = {"origin": zones, "destination": zones, "mode": list(modes)}
    labels["period"] = [*map(format_time, periods)]
    table = {}
    for key in list(columns):
        values = np.concatenate(columns.pop(key))
        table[key] = pd.Categorical.from_codes(values, labels[key]) if key in labels else values
    if len(table["minutes"]) == 0:
        mapping["modes"].fail("no mode has a path between any zones")
    headers = ["pairs", "too_long", "diagonals_filled", *PARTS, "km_per_hour"]
    by_mode = pd.DataFrame(figures, pd.Index(modes, name="mode")).set_axis(headers, axis=1)
    begins = np.array([*periods])
    return ImportedSkims(
        pd.DataFrame(table, copy=False),
        begins,
        fastest,
        by_mode,
        matrices.left_out,
        [*matrices.notes],
    )
