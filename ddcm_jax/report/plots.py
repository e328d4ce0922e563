"""Curves, intervals and heat maps as SVG."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from markupsafe import Markup

from ddcm_jax.report.charts import (
    CHARACTER_WIDTH,
    PLOT_HEIGHT,
    RIGHT,
    TOP,
    Drawing,
    round_step,
    shortened,
)

LEFT, BOTTOM = 56, TOP + PLOT_HEIGHT


def _powers(values: np.ndarray) -> np.ndarray:
    low = math.floor(math.log10(values.min()))
    return np.arange(low, max(math.ceil(math.log10(values.max())), low + 1) + 1)


def round_ticks(values: np.ndarray, count: int) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    tick = round_step(high - low or abs(low), count)
    first = math.floor(low / tick)
    return tick * np.arange(first, max(math.ceil(high / tick), first + 1) + 1)


def _curve(
    title: str,
    x_name: str,
    points: tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points"]],
    heights: Float[np.ndarray, "points"],
    labels: Sequence[float],
    colour: str,
) -> Drawing:
    """Over a logarithmic axis. `heights` count in `labels`, which are evenly spaced."""
    drawing, (x, y) = Drawing(title, BOTTOM + 46), points
    across = _powers(x)
    for power, place in zip(across, np.linspace(LEFT, RIGHT, len(across)), strict=True):
        drawing.lines.append((place, TOP, place, BOTTOM + 5))
        drawing.texts.append((place, BOTTOM + 18, "middle", f"{10**power:,}"))
    for label, place in zip(labels, np.linspace(BOTTOM, TOP, len(labels)), strict=True):
        drawing.lines.append((LEFT, place, RIGHT, place))
        drawing.texts.append((LEFT - 6, place + 4, "end", f"{label:g}"))
    xs = np.interp(np.log10(x), across[[0, -1]], [LEFT, RIGHT])
    ys = np.interp(heights, [0, len(labels) - 1], [BOTTOM, TOP])
    drawing.curves.append((list(zip(xs, ys, strict=True)), colour))
    for at_x, at_y, own_x, own_y in zip(xs, ys, x, y, strict=True):
        drawing.boxes.append((at_x - 2.5, at_y - 2.5, 5, 5, colour, f"{own_x:,}: {own_y:.3g}"))
    drawing.texts.append(((LEFT + RIGHT) / 2, BOTTOM + 36, "middle", x_name))
    return drawing


def log_curve(
    title: str,
    x_name: str,
    x: Float[np.ndarray, "points"],
    y: Float[np.ndarray, "points"],
    colour: str,
) -> Markup:
    """Both axes are logarithmic, so points at or below 0 are left out."""
    x, y = x[y > 0], y[y > 0]
    if len(y) == 0:
        return Drawing(title, TOP).svg()
    up = _powers(y)
    return _curve(title, x_name, (x, y), np.log10(y) - up[0], list(10.0**up), colour).svg()


def curve_and_levels(
    title: str,
    x_name: str,
    name: str,
    x: Float[np.ndarray, "points"],
    y: Float[np.ndarray, "points"],
    levels: Mapping[str, float],
    colours: Mapping[str, str],
) -> Markup:
    up = round_ticks(np.append(y, list(levels.values())), 6)
    drawing = _curve(title, x_name, (x, y), (y - up[0]) / (up[1] - up[0]), list(up), colours[name])
    for other, level in levels.items():
        height = float(np.interp(level, up[[0, -1]], [BOTTOM, TOP]))
        drawing.curves.append(([(LEFT, height), (RIGHT, height)], colours[other]))
    drawing.legend({key: colours[key] for key in (name, *levels)}, drawing.height)
    return drawing.svg()


def heat_map(
    title: str,
    x_name: str,
    edges: Float[np.ndarray, "columns+1"],
    rows: Sequence[str],
    values: Float[np.ndarray, "rows columns"],
    colour: str,
) -> Markup:
    drawing, left, pitch = Drawing(title), 92, max(PLOT_HEIGHT / len(rows), 13)
    bottom, highest = TOP + pitch * len(rows), float(values.max()) or 1
    xs = np.interp(edges, edges[[0, -1]], [left, RIGHT])

    def shade(value: float) -> str:
        return f"{colour}{round(255 * math.sqrt(value / highest)):02x}"

    for row, (name, own) in enumerate(zip(rows, values, strict=True)):
        y = TOP + row * pitch
        drawing.lines.append((left, y + pitch, RIGHT, y + pitch))
        drawing.texts.append((left - 6, y + pitch / 2 + 4, "end", shortened(name, 12)))
        for at in np.flatnonzero(own > 0).tolist():
            tip = f"{name}, {edges[at]} to {edges[at + 1]}: {own[at]:.3g}"
            drawing.boxes.append((xs[at], y, xs[at + 1] - xs[at], pitch, shade(own[at]), tip))
    for at in range(0, len(edges), math.ceil((len(edges) - 1) / 8 / 2) * 2):
        drawing.lines.append((xs[at], bottom, xs[at], bottom + 5))
        drawing.texts.append((xs[at], bottom + 18, "middle", str(edges[at])))
    drawing.texts.append(((left + RIGHT) / 2, bottom + 36, "middle", x_name))
    keys = highest * np.array([1 / 16, 1 / 4, 9 / 16, 1])
    drawing.legend({f"{value:.3g}": shade(value) for value in keys}, bottom + 46)
    return drawing.svg()


def intervals(
    title: str, rows: Sequence[tuple[str, str, float, float, float]], colours: Mapping[str, str]
) -> Markup:
    """Each row is a label, a series, a mean, and the ends of its interval, which may be NaN."""
    drawing, pitch, right = Drawing(title), 20, RIGHT - 50
    labels = [shortened(label, 36) for label, *_ in rows]
    left = 24 + CHARACTER_WIDTH * max(map(len, labels))
    ticks = round_ticks(np.array([row[2:] for row in rows]), 4)
    bottom = TOP + pitch * len(rows)
    for value, place in zip(ticks, np.linspace(left, right, len(ticks)), strict=True):
        drawing.lines.append((place, TOP, place, bottom + 5))
        drawing.texts.append((place, bottom + 18, "middle", f"{value:g}"))
    for row, (label, series, mean, low, high) in enumerate(rows):
        y = TOP + pitch * (row + 0.5)
        middle, begin, end = np.interp([mean, low, high], ticks[[0, -1]], [left, right])
        if np.isfinite(begin):
            drawing.curves.append(([(begin, y), (end, y)], colours[series]))
        drawing.boxes.append((middle - 4, y - 4, 8, 8, colours[series], f"{label}: {mean:.4g}"))
        drawing.texts.append((left - 10, y + 4, "end", labels[row]))
        drawing.texts.append((right + 8, y + 4, "start", f"{float(f'{mean:.3g}'):g}"))
    drawing.legend(colours if len(colours) > 1 else {}, bottom + 30)
    return drawing.svg()
