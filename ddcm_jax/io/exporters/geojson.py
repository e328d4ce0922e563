"""Results by zone and flows between zones, for a GIS."""

import json
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ddcm_jax.io.output import Content
from ddcm_jax.io.places import DEGREES, Places, shapely


def _collection(shapes: Iterable[str], table: pd.DataFrame) -> str:
    rows = json.loads(table.replace([np.inf, -np.inf], np.nan).to_json(orient="records"))
    features = [
        {"type": "Feature", "geometry": json.loads(shape), "properties": row}
        for shape, row in zip(shapes, rows, strict=True)
    ]
    return (
        json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False) + "\n"
    )


def files(places: Places, zones: pd.DataFrame, flows: pd.DataFrame | None) -> dict[str, Content]:
    """`zones` has a row for each place. The ends of `flows` are categories in the same order."""
    places = places.to(DEGREES) if places.is_on_earth else places
    shapes = (
        shapely.points(places.centres)
        if places.shapes is None
        else shapely.orient_polygons(places.shapes)
    )
    found: dict[str, Content] = {
        "zones.geojson": _collection(shapely.to_geojson(shapes), zones.reset_index())
    }
    if flows is not None:
        ends = places.centres[
            np.column_stack([flows.origin.cat.codes, flows.destination.cat.codes])
        ]
        found["flows.geojson"] = _collection(shapely.to_geojson(shapely.linestrings(ends)), flows)
    return found
