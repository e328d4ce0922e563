"""Curves and intervals as SVG."""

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


def _powers(values: np.ndarray) -> np.ndarray:
    low = math.floor(math.log10(values.min()))
    return np.arange(low, max(math.ceil(math.log10(values.max())), low + 1) + 1)


def log_curve(
    title: str,
    x_name: str,
    x: Float[np.ndarray, "points"],
    y: Float[np.ndarray, "points"],
    colour: str,
) -> Markup:
    """Both axes are logarithmic, so points at or below 0 are left out."""
    drawing, left, bottom = Drawing(title), 56, TOP + PLOT_HEIGHT
    x, y = x[y > 0], y[y > 0]
    if len(y):
        across, up = _powers(x), _powers(y)
        for power, place in zip(across, np.linspace(left, RIGHT, len(across)), strict=True):
            drawing.lines.append((place, TOP, place, bottom + 5))
            drawing.texts.append((place, bottom + 18, "middle", f"{10**power:,}"))
        for power, place in zip(up, np.linspace(bottom, TOP, len(up)), strict=True):
            drawing.lines.append((left, place, RIGHT, place))
            drawing.texts.append((left - 6, place + 4, "end", f"{10.0**power:g}"))
        xs = np.interp(np.log10(x), across[[0, -1]], [left, RIGHT])
        ys = np.interp(np.log10(y), up[[0, -1]], [bottom, TOP])
        drawing.curves.append((list(zip(xs, ys, strict=True)), colour))
        for at_x, at_y, own_x, own_y in zip(xs, ys, x, y, strict=True):
            drawing.boxes.append((at_x - 2.5, at_y - 2.5, 5, 5, colour, f"{own_x:,}: {own_y:.3g}"))
    drawing.texts.append(((left + RIGHT) / 2, bottom + 36, "middle", x_name))
    drawing.height = bottom + 46
    return drawing.svg()


def intervals(
    title: str, rows: Sequence[tuple[str, str, float, float, float]], colours: Mapping[str, str]
) -> Markup:
    """Each row is a label, a series, a mean, and the ends of its interval, which may be NaN."""
    drawing, pitch, right = Drawing(title), 20, RIGHT - 40
    labels = [shortened(label, 36) for label, *_ in rows]
    left = 24 + CHARACTER_WIDTH * max(map(len, labels))
    values = np.array([row[2:] for row in rows])
    tick = round_step(np.nanmax(values) - np.nanmin(values) or abs(values[0, 0]), 4)
    first = math.floor(np.nanmin(values) / tick)
    ticks = tick * np.arange(first, max(math.ceil(np.nanmax(values) / tick), first + 1) + 1)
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
        drawing.texts.append((right + 8, y + 4, "start", f"{mean:.3g}"))
    drawing.legend(colours if len(colours) > 1 else {}, bottom + 30)
    return drawing.svg()
