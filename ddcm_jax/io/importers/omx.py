"""Matrices by name from some OMX files, in the order of the land use's zones."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.errors import InputError, damage_reported, suggestion
from ddcm_jax.core.names import identifier_key
from ddcm_jax.io.codes import codes_among, listed
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.omx import omx_library
from ddcm_jax.io.table import tidy

PERIOD = "<period>"
SUBSIDY = -7  # a cost from here to −1 may be meant


class Matrices(ExitStack):
    def __init__(self, files: Sequence[Path], zones: Sequence[str], mapping: Setting) -> None:
        super().__init__()
        self.zones, self.lookup = zones, mapping["lookup"]
        self.no_path = [own.number() for own in mapping["no_path"].each()]
        self.files: dict[Path, Any] = {}
        self.positions: dict[Path, Int[np.ndarray, "zones"]] = {}
        self.holders: dict[str, list[tuple[Path, str]]] = {}
        self.left_out = 0  # zones of the skims that land use lacks
        self.notes: dict[str, None] = {}  # for the summary, each once
        for path in files:
            with damage_reported(path, "an OMX file"):
                self.files[path] = self.enter_context(omx_library().open_file(path))
                names = self.files[path].list_matrices()
            for name in names:
                for key in (name, f"{path.name}/{name}"):
                    self.holders.setdefault(key.lower(), []).append((path, name))

    def _tried(self, name: str, period: str) -> list[str]:
        """NAME__PERIOD and then NAME, unless the name says where its period goes."""
        return [name.replace(PERIOD, period)] if PERIOD in name else [f"{name}__{period}", name]

    def has(self, name: str, period: str) -> bool:
        return any(own.lower() in self.holders for own in self._tried(name, period))

    def find(self, name: str, period: str, wanted_by: Setting) -> tuple[Path, str]:
        tried = self._tried(name, period)
        holders = next((self.holders[n.lower()] for n in tried if n.lower() in self.holders), [])
        if not holders:
            stored = {own for pairs in self.holders.values() for _, own in pairs}
            hint = suggestion(tried[0], stored)
            files = ", ".join(path.name for path in self.files)
            wanted_by.fail(f"there is no matrix {' or '.join(tried)} in {files}.{hint}")
        if len(holders) > 1:
            wanted_by.fail(
                f"{holders[0][1]} is in both {holders[0][0].name} and {holders[1][0].name}. Name "
                f"one file under files.skims, or write {holders[0][0].name}/{name}"
            )
        return holders[0]

    def read(self, path: Path, name: str) -> Float[np.ndarray, "zones zones"]:
        """Read a matrix, with NaN for infinity and for values that stand for no path."""
        with damage_reported(path, "an OMX file"):
            return self._read(path, name)

    def _read(self, path: Path, name: str) -> Float[np.ndarray, "zones zones"]:
        stored = self.files[path][name]
        if stored.ndim != 2 or len(set(stored.shape)) > 1 or stored.dtype.kind not in "fiub":
            raise InputError(f"{path}: {name} is not a square matrix of numbers")
        if path not in self.positions:
            self.positions[path] = self._positions(path, len(stored))
            self.left_out = max(self.left_out, len(stored) - len(self.zones))
        rows = self.positions[path]
        span = slice(rows.min(), rows.max() + 1)
        values = stored[span, span]
        if not np.array_equal(rows, np.arange(span.start, span.stop)):
            values = values[np.ix_(rows - span.start, rows - span.start)]
        missing = pd.to_numeric(np.ravel(stored.attrs.get("NA", [])).astype(str), errors="coerce")
        codes = [own for own in codes_among(values * 1.0) if not SUBSIDY < own < -1]
        if found := [own for own in codes if own > 0 and own not in (*self.no_path, *missing)]:
            self.notes[f"{listed(found)} in {name.partition('__')[0]} was read as no path."] = None
        with np.errstate(over="ignore"):
            values = values.astype("f4", copy=False)
            no_path = np.array([*self.no_path, *missing, *codes], "f4")
        values[np.isinf(values) | np.isin(values, no_path)] = np.nan
        return values

    def _positions(self, path: Path, size: int) -> Int[np.ndarray, "zones"]:
        file, choice = self.files[path], self.lookup.text("")
        names = file.list_mappings()
        if choice == "sorted":
            if size != len(self.zones):
                self.lookup.fail(f"{path} has {size} zones, and land use {len(self.zones)}")
            numbers = pd.to_numeric(np.array(self.zones), errors="coerce")
            return np.argsort(np.lexsort((self.zones, numbers)))
        if choice and names and choice not in names:
            self.lookup.fail(f"{path} has no lookup {choice!r}.{suggestion(choice, names)}")
        if not names:
            return self._by_number(path, size)
        found = {name: self._look_up(path, name, size) for name in ([choice] if choice else names)}
        whole = [name for name, rows in found.items() if rows.min() >= 0]
        if not whole:
            name = max(found, key=lambda own: (found[own] >= 0).sum())
            zone = self.zones[int(found[name].argmin())]
            raise InputError(f"{path}: its lookup {name!r} lacks the land use's zone {zone!r}")
        if any((found[name] != found[whole[0]]).any() for name in whole):
            self.lookup.fail(f"say which of {', '.join(whole)} holds the zones of {path}")
        return found[whole[0]]

    def _look_up(self, path: Path, name: str, size: int) -> Int[np.ndarray, "zones"]:
        """Find each zone's row in a lookup. It is −1 if absent, or if the lookup is unusable."""
        entries = np.ravel(self.files[path].lookup[name][()])
        texts = [
            e.decode(errors="replace") if isinstance(e, bytes) else e for e in entries.tolist()
        ]
        known = pd.Index([identifier_key(tidy(zone)) for zone in texts])
        wanted = pd.Index([identifier_key(tidy(zone)) for zone in self.zones])
        if entries.dtype.kind in "fiu":
            wanted = wanted.str.replace(r"^0+(?=\d)", "", regex=True)
        usable = known.is_unique and wanted.is_unique and len(known) == size
        return known.get_indexer(wanted) if usable else np.full(len(wanted), -1)

    def _by_number(self, path: Path, size: int) -> Int[np.ndarray, "zones"]:
        """Find each zone's row in a file that has no lookup, where zone 1 is the first row."""
        rows = np.array([int(zone) - 1 if zone.isdecimal() else -1 for zone in self.zones])
        for zone in np.array(self.zones)[(rows < 0) | (rows >= size)][:1]:
            raise InputError(
                f"{path}: it has no lookup, and zone {str(zone)!r} is not from 1 to {size}. "
                "If its rows are the land use's zones in ascending order, put 'lookup: sorted' "
                "in the mapping"
            )
        for other, file in self.files.items():
            is_sibling = file.list_mappings() and file.shape() == (size, size)
            if is_sibling and not np.array_equal(self._positions(other, size), rows):
                raise InputError(
                    f"{path}: it has no lookup, and {other.name}'s is not 1, 2, 3 and so on, "
                    "so the order of its zones is unclear. Add a lookup to it"
                )
        return rows
