"""Maps as SVG. A page holds each zone's outline once, and every map refers to it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy  # which imports its parts when they are first used
from jaxtyping import Float, Shaped
from markupsafe import Markup

from ddcm_jax.api.zone_results import Spatial, zones_table
from ddcm_jax.io.places import Places, any_places, shapely
from ddcm_jax.report.layout import TEMPLATES

SIZE, MARGIN = 2_000, 12  # in the SVG's units
BLUES = ("#e4eef7", "#b3d0e8", "#74aad4", "#337fb8", "#0a4a80")
ORANGES = ("#fdebd9", "#fbc995", "#f39c4f", "#d5650c", "#8f3a00")
NO_VALUE, NO_CHANGE = "#d2cdc4", "#f6f5f2"
DRAWN_FLOWS = 80


def _cells(centres: Float[np.ndarray, "zones 2"]) -> Shaped[np.ndarray, "zones"]:
    """Give each centre the land that is nearest to it, as far as its neighbours lie."""
    turn = 2.4 * np.arange(len(centres))  # so that zones with the same centre part
    centres = (
        centres + 1e-4 * (np.ptp(centres, axis=0).max() or 1) * np.c_[np.cos(turn), np.sin(turn)]
    )
    points = shapely.points(centres)
    if len(centres) == 1:
        return shapely.buffer(points, 1)
    gaps = scipy.spatial.KDTree(centres).query(centres, [min(len(centres), 4)])[0][:, 0]
    reach = shapely.buffer(
        points, 0.75 * gaps.clip(np.median(gaps), 2.5 * np.median(gaps)), quad_segs=4
    )
    cells = shapely.voronoi_polygons(
        shapely.multipoints(points),
        extend_to=shapely.box(*shapely.total_bounds(reach)),
        ordered=True,
    )
    return shapely.intersection(shapely.make_valid(shapely.get_parts(cells)), reach)


def _breaks(values: Float[np.ndarray, "some"], classes: int) -> Float[np.ndarray, "edges"]:
    """The ends of classes that hold about as many values each."""
    edges = (
        np.unique(np.quantile(values, np.linspace(0, 1, classes + 1)))
        if len(values)
        else np.zeros(1)
    )
    return edges if len(edges) > 1 else edges.repeat(2)


def _number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def _ranges(edges: Float[np.ndarray, "edges"], unit: str) -> list[str]:
    distinct = (
        n for n in (2, 3, 4, 5) if len({_number(own, n) for own in edges}) == len(set(edges))
    )
    digits = next(distinct, 6)
    return [
        f"{_number(low, digits)} to {_number(high, digits)}{unit}" for low, high in pairwise(edges)
    ]


class Maps:
    """The maps of one page. The first to be drawn carries the outlines."""

    def __init__(self, places: Places) -> None:
        places = places.in_metres()
        shapes = _cells(places.centres) if places.shapes is None else places.shapes
        low, high = np.reshape(shapely.total_bounds(shapes), (2, 2))
        scale = (SIZE - 2 * MARGIN) / (high - low).max()

        def on_page(points: np.ndarray) -> np.ndarray:
            return (points - (low[0], high[1])) * (scale, -scale) + MARGIN

        self.zones, self.centres = places.zones, on_page(places.centres).round().astype(int)
        self.box = ((high - low) * scale + 2 * MARGIN).round().astype(int)
        parts, zone = shapely.get_parts(
            shapely.simplify(shapely.transform(shapes, on_page), 1), return_index=True
        )
        rings, part = shapely.get_rings(parts, return_index=True)
        self.outlines = [""] * len(shapes)
        for ring, own in zip(rings, zone[part], strict=True):
            corners = shapely.get_coordinates(ring)[:-1].round().astype(int)
            self.outlines[own] += f"M{' '.join(map(str, corners.flat))}Z"
        self.note = " Zones are drawn as the land around their centres." * (places.shapes is None)

    @classmethod
    def of(cls, result: Spatial) -> tuple[Maps | None, list[str]]:
        """The maps if the zones have places, and any warning."""
        places, warnings = any_places(zones_table(result))
        return cls(places) if places else None, warnings

    def _drawn(
        self,
        title: str,
        cells: Sequence[tuple[str, str]],
        legend: dict[str, str],
        lines: Sequence[tuple] = (),
    ) -> Markup:
        outlines, self.outlines = self.outlines, []
        edge = round(min(20 / len(cells) ** 0.4, 4), 1)
        drawn = TEMPLATES.get_template("map.html").render(
            title=title,
            box=self.box,
            outlines=outlines,
            cells=cells,
            legend=legend,
            lines=lines,
            edge=edge,
        )
        return Markup(drawn)

    def shaded(
        self,
        title: str,
        values: pd.Series,
        unit: str = "",
        colours: Sequence[str] = BLUES,
        among: pd.DataFrame | None = None,
    ) -> Markup:
        """Shade zones by their values. Maps that are `among` the same values share classes."""
        pool = (values if among is None else among).to_numpy(float).ravel()
        is_sparse = np.nanmin(pool, initial=1) == 0
        edges = _breaks(pool[np.isfinite(pool) & ((pool != 0) | ~is_sparse)], len(colours))
        shown = np.array(colours)[
            np.linspace(len(colours) - 1, 0, len(edges) - 1).round().astype(int)[::-1]
        ]
        fills = np.where(
            is_sparse & (values == 0),
            NO_CHANGE,
            shown[np.searchsorted(edges[1:-1], values.fillna(0))],
        )
        legend = ({NO_CHANGE: f"0{unit}"} if is_sparse else {}) | (
            dict(zip(shown, _ranges(edges, unit), strict=True)) if edges.any() else {}
        )
        return self._filled(title, values, unit, fills, legend)

    def diverging(self, title: str, values: pd.Series) -> Markup:
        """Gains are blue and losses orange, on one scale."""
        size = values.abs().fillna(0).to_numpy()
        changed = size > 1e-6 * size.max() + 1e-9
        edges = _breaks(size[changed], 3)
        level, labels = np.searchsorted(edges[1:-1], size), _ranges(edges, "")
        gains, losses = (np.array(own)[[1, 2, 4][4 - len(edges) :]] for own in (BLUES, ORANGES))
        fills = np.select([~changed, values > 0], [NO_CHANGE, gains[level]], losses[level])
        legend = {
            **dict(zip(losses[::-1], [f"down {own}" for own in labels[::-1]], strict=True)),
            NO_CHANGE: "no change",
        }
        legend |= dict(zip(gains, [f"up {own}" for own in labels], strict=True))
        return self._filled(
            title,
            values,
            "",
            fills,
            {key: own for key, own in legend.items() if key in fills[values.notna()]},
        )

    def _filled(
        self, title: str, values: pd.Series, unit: str, fills: np.ndarray, legend: dict[str, str]
    ) -> Markup:
        cells = [
            (NO_VALUE, f"{zone}: no value")
            if np.isnan(value)
            else (fill, f"{zone}: {_number(value, 4)}{unit}")
            for zone, value, fill in zip(self.zones, values, fills, strict=True)
        ]
        return self._drawn(
            title, cells, legend | ({NO_VALUE: "no value"} if values.isna().any() else {})
        )

    def flows(self, title: str, flows: pd.DataFrame) -> Markup:
        flows, lines = flows[:DRAWN_FLOWS], []
        for origin, destination, own in zip(
            flows.origin.cat.codes, flows.destination.cat.codes, flows.itertuples(), strict=True
        ):
            width = round(2 + 20 * own.trips / flows.trips.max(), 1)
            lines.append(
                (
                    *self.centres[origin],
                    *self.centres[destination],
                    width,
                    f"{own.origin} and {own.destination}: {_number(own.trips)}",
                )
            )
        legend = (
            {
                BLUES[
                    -1
                ]: f"{_ranges(np.array([flows.trips.min(), flows.trips.max()]), '')[0]}, by width"
            }
            if len(flows)
            else {}
        )
        return self._drawn(title, [("#e3e6ea", zone) for zone in self.zones], legend, lines[::-1])
