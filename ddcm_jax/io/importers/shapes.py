"""Zones from a lookup table, or from a GeoJSON or GeoPackage file."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.errors import damage_reported, suggestion
from ddcm_jax.core.names import identifier_key
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.reading import Source, code_key, column_in, input_files, joined
from ddcm_jax.io.places import Places, areas_among, centres_of, checked_crs, shapely
from ddcm_jax.io.table import Table

# GDAL is told the format, since it would otherwise follow a file that only points to others.
DRIVERS = {".geojson": "GeoJSON", ".json": "GeoJSON", ".gpkg": "GPKG"}
STRAY_WIDTHS = 50  # a point so many typical distances from the middle was not geocoded


class ZoneFile(NamedTuple):
    table: Table
    zone_of_row: Int[np.ndarray, "rows"]
    places: Places


def _features(path: Path, layer: Setting) -> tuple[Table, np.ndarray, str]:
    import pyogrio

    name, kind = f"{DRIVERS[path.suffix.lower()]}:{path.absolute()}", f"a {path.suffix} file"
    with damage_reported(path, kind), warnings.catch_warnings(action="ignore"):
        layers = [own for own, shape in pyogrio.list_layers(name) if shape]
        if (chosen := layer.text(layers[0] if len(layers) == 1 else "")) not in layers:
            layer.fail(f"say which layer of {path} has the zones.{suggestion(chosen, layers)}")
        about, numbers, shapes, columns = pyogrio.raw.read(name, layer=chosen, return_fids=True)
        frame = pd.DataFrame({"fid": numbers} | dict(zip(about["fields"], columns, strict=True)))
        return frame_table(str(path), frame), shapely.from_wkb(shapes), about["crs"] or ""


def _is_stray(centres: Float[np.ndarray, "rows 2"]) -> np.ndarray:
    known = np.isfinite(centres).all(axis=1)
    if known.sum() < 4:
        return ~known
    far = np.hypot(*(centres - np.median(centres[known], axis=0)).T)
    return ~known | (far > STRAY_WIDTHS * (np.quantile(far[known], 0.75, method="lower") or np.inf))


def read_zone_file(source: Source, settings: Setting) -> ZoneFile:
    """A zone may have several rows, which are joined. It needs one that says where it lies."""
    settings.only("file", "layer", "zone", "place", "x", "y", "crs")
    files, shapes, crs = input_files(source.folder, settings["file"]), None, ""
    if len(files) == 1 and files[0].suffix.lower() in DRIVERS:
        table, shapes, crs = _features(files[0], settings["layer"])
        centres, column = np.full((len(table), 2), np.nan), column_in(table, settings["zone"])
        known = np.isfinite(shapely.bounds(shapes)).all(axis=1)
        centres[known] = centres_of(shapes[known])
    else:
        if files and files[0].suffix.lower() in (".shp", ".zip", ".gdb", ".kml", ".xlsx"):
            settings["file"].fail(f"save {files[0].name} as GeoPackage, GeoJSON or CSV")
        table = source.table(settings["file"], settings["zone"].texts() + settings["place"].texts())
        column = column_in(table, settings["zone"])
        centres = np.column_stack(
            [source.numbers(table, column_in(table, settings[axis])) for axis in "xy"]
        )
    try:
        crs = checked_crs(settings["crs"].text(crs))
    except ValueError as error:
        settings["crs"].fail(str(error))
    names, stray = joined(table, [column]), _is_stray(centres)
    source.problems.note(
        table, names == "", column, "is empty, so the record is left out", "Name another column"
    )
    source.problems.note(
        table, stray, column, "has no usable position, so that is left out", "Check the coordinates"
    )
    placed = ~stray & (names != "")
    zones = pd.Index(sorted(set(names[placed]), key=lambda name: name.zfill(20)), object)
    zone_of_row = zones.get_indexer(names)
    areas = None if shapes is None else areas_among(shapes[placed])
    rows = Places.of(table.source, [], centres[placed], areas, crs)
    places = rows.grouped(zone_of_row[placed], [*zones])
    return ZoneFile(table.rows(zone_of_row >= 0), zone_of_row[zone_of_row >= 0], places)


def places_for(
    source: Source, zones: list[str], group: Int[np.ndarray, "zones"], names: list[str]
) -> Places:
    """Where some groups of zones lie, by the mapping's `zones`."""
    settings = source.mapping["zones"]
    places, own = read_zone_file(source, settings).places, np.full(len(zones) + 1, -1)
    own[:-1] = group
    keys = pd.Index([code_key(identifier_key(zone)) for zone in zones])
    theirs = own[keys.get_indexer_for([code_key(zone) for zone in places.zones])]
    for lacking in np.setdiff1d(np.arange(len(names)), theirs)[:1]:
        settings["file"].fail(f"it does not say where zone {names[lacking]!r} lies")
    return places.grouped(theirs, names)
