"""Where zones lie: their centres, any shapes, and their coordinate system."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import lazy_loader
import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped

from ddcm_jax.core.errors import InputError
from ddcm_jax.io.table import Table

# Only regions with coordinates pay for these imports.
shapely, pyproj = lazy_loader.load("shapely"), lazy_loader.load("pyproj")

DEGREES = "EPSG:4326"
UNITS = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "miles": 1609.344}  # of a plane that lies anywhere
SHAPE_COLUMNS = ("geometry", "wkt")
MAX_DEGREES_WIDE = 5
DETAIL = 5_000  # a stored shape is exact to the region's width divided by this


def checked_crs(text: str) -> str:
    """A coordinate system's name, one of the `UNITS`, or else a `ValueError`."""
    if text.lower() in ("", *UNITS):
        return text.lower()
    try:
        return str(pyproj.CRS(text).to_string())
    except pyproj.exceptions.CRSError:
        raise ValueError(
            f"{text!r} is neither a coordinate system such as {DEGREES} nor one of "
            f"{', '.join(UNITS)}"
        ) from None


def _looks_like_degrees(centres: Float[np.ndarray, "zones 2"]) -> bool:
    """Few cities are laid out so small, and so far from their plane's origin."""
    width = np.ptp(centres, axis=0).max()
    is_on_earth = (np.abs(centres) <= (180, 90)).all() or (np.abs(centres) <= (90, 180)).all()
    return bool(is_on_earth and width < min(MAX_DEGREES_WIDE, np.abs(centres).max() / 4))


@dataclass(frozen=True)
class Places:
    zones: Sequence[str]
    centres: Float[np.ndarray, "zones 2"]
    shapes: Shaped[np.ndarray, "zones"] | None
    crs: str  # as `checked_crs` gives it. It is empty if it is not known.

    @classmethod
    def of(
        cls, source: str, zones: Sequence[str], centres: np.ndarray, shapes: Any, crs: str
    ) -> Places:
        places = cls(zones, centres, shapes, crs or DEGREES * _looks_like_degrees(centres))
        if places.is_in_degrees and (np.abs(centres) > (180, 90)).any():
            raise InputError(f"{source}: in {places.crs}, x is the longitude and y the latitude")
        return places

    @property
    def is_on_earth(self) -> bool:
        return self.crs not in ("", *UNITS)

    @property
    def is_in_degrees(self) -> bool:
        return self.is_on_earth and pyproj.CRS(self.crs).is_geographic

    def _moved(self, move: Any, crs: str) -> Places:
        shapes = None if self.shapes is None else shapely.transform(self.shapes, move)
        return Places(self.zones, move(self.centres), shapes, crs)

    def to(self, crs: str) -> Places:
        transformer = pyproj.Transformer.from_crs(self.crs, crs, always_xy=True)
        return self._moved(lambda points: np.column_stack(transformer.transform(*points.T)), crs)

    def in_metres(self) -> Places:
        """In their UTM zone, if they are on the earth. Unknown units are left as they are."""
        if not self.is_on_earth:
            return self._moved(lambda points: points * UNITS.get(self.crs, 1), self.crs and "m")
        longitude, latitude = np.median(self.to(DEGREES).centres, axis=0)
        return self.to(f"EPSG:{32601 + 100 * (latitude < 0) + int((longitude + 180) // 6) % 60}")

    def grouped(self, group: Int[np.ndarray, "zones"], names: Sequence[str]) -> Places:
        """Join the zones of each group. Those of group −1 are left out."""
        frame = pd.DataFrame(self.centres).assign(shape=self.shapes)[group >= 0]
        groups, shapes = frame.groupby(group[group >= 0]), None
        if self.shapes is not None:
            shapes = groups["shape"].agg(shapely.union_all).to_numpy()
        return replace(self, zones=names, centres=groups[[0, 1]].mean().to_numpy(), shapes=shapes)

    def columns(self) -> dict[str, object]:
        """As a table of zones holds them."""
        found: dict[str, object] = dict(zip("xy", self.centres.T, strict=True))
        if self.shapes is not None:
            corners = np.reshape(shapely.total_bounds(self.shapes), (2, 2))
            simple = shapely.simplify(self.shapes, np.ptp(corners, axis=0).max() / DETAIL)
            found["geometry"] = shapely.to_wkt(simple)
        return found | ({"crs": self.crs} if self.crs else {})


def centres_of(shapes: Shaped[np.ndarray, "zones"]) -> Float[np.ndarray, "zones 2"]:
    return shapely.get_coordinates(shapely.centroid(shapes))


def areas_among(shapes: Shaped[np.ndarray, "zones"]) -> Shaped[np.ndarray, "zones"] | None:
    """The shapes, repaired, unless some are only points or lines."""
    shapes = shapely.make_valid(shapely.force_2d(shapes), method="structure", keep_collapsed=False)
    return shapes if (shapely.area(shapes) > 0).all() else None


def read_places(table: Table) -> Places | None:
    """The places in a table of zones, if it has `x` and `y` or shapes."""
    shapes, column = None, next((name for name in SHAPE_COLUMNS if name in table), None)
    if column is not None:
        shapes = shapely.from_wkt(table.cells(column), on_invalid="ignore")
        wrong = ~np.isfinite(shapely.bounds(shapes)).all(axis=1)
        for row in np.flatnonzero(wrong)[:1]:
            table.fail("it is no shape in well-known text, such as POLYGON ((…))", row, column)
    if "x" in table and "y" in table:
        centres = np.column_stack([table.numbers(axis, signed=True) for axis in "xy"])
    elif shapes is not None:
        centres = centres_of(shapes)
    else:
        return None
    try:
        (crs, *others) = {checked_crs(text) for text in table.text("crs", "")[1] if text} or {""}
    except ValueError as error:
        table.fail(str(error), column="crs")
    if others:
        table.fail("all zones must have the same one", column="crs")
    shapes = None if shapes is None else areas_among(shapes)
    return Places.of(table.source, table.identifiers("zone"), centres.astype(float), shapes, crs)


def any_places(table: Table | None) -> tuple[Places | None, list[str]]:
    """For what can do without them: the places, or else a sentence on what is wrong with them."""
    try:
        return None if table is None else read_places(table), []
    except InputError as error:
        return None, [f"There are no maps. {str(error).rpartition('/')[2]}"]


def required_places(table: Table | None) -> Places:
    if table is None or (places := read_places(table)) is None:
        raise InputError("export: the zones need numbers for x and y in every row, or a geometry")
    return places
