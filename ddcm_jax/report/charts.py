"""Each function here draws one kind of chart and returns it as an SVG element."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from markupsafe import Markup

from ddcm_jax.report.canvas import open_canvas

type Colours = Mapping[str, str]
type Levels = Mapping[str, tuple[float, str]]  # each line's height and colour

PALETTE = ["#e69f00", "#d55e00", "#cc79a7", "#009e73", "#8c6bb1"]
PALETTE += ["#56b4e9", "#0072b2", "#b5b500", "#8c564b", "#7fcdbb"]
BLUE, BLACK, GREY = "#0072b2", "#22272e", "#d3dae3"
HISTOGRAM_BINS = 32


def stacked_bars(
    title: str, edges: Sequence[str], table: pd.DataFrame, colours: Colours, unit: str = ""
) -> Markup:
    """Stack each row of the table in one bar between a pair of labelled edges."""
    with open_canvas(title) as canvas:
        for name, tops in table.cumsum(axis=1).round(4).items():
            own = table[name][table[name] > 0]
            spans = ((edges[i], edges[i + 1], value) for i, value in own.items())
            tooltips = [f"{name}, {a} to {b}: {value:.3g}{unit}" for a, b, value in spans]
            x, top = np.c_[own.index + 0.03, own.index + 0.97], tops[own.index]
            canvas.add_boxes(x, np.c_[top - own, top], [colours[name]], tooltips)
        canvas.label_columns(edges)
        canvas.axes.set_ylim(bottom=0)
        canvas.axes.yaxis.set_major_formatter("{x:g}" + unit)
        canvas.axes.grid(axis="y")
        return canvas.svg({name: colours[name] for name in table})


def histogram(
    title: str, values: Float[np.ndarray, "items"], weights: Float[np.ndarray, "items"], low: float
) -> Markup:
    """Show the percent of the weight in bins from `low` on, which are 1, 2 or 5 times 10ⁿ wide."""
    high = float(values.max(initial=low))
    least_width = (high - low) / HISTOGRAM_BINS or 1
    power = 10.0 ** math.floor(math.log10(least_width))
    width = next(power * n for n in (1, 2, 5, 10) if power * n >= least_width * (1 - 1e-6))
    edges = width * np.arange(low // width, high // width + 2)
    sums = np.histogram(values.clip(edges[0], edges[-1]), edges, weights=weights)[0]
    shares = pd.DataFrame({"share": 100 * sums / (sums.sum() or 1)})
    return stacked_bars(title, [f"{edge:g}" for edge in edges], shares, {"share": BLUE}, "%")


def share_bars(title: str, percent: pd.Series) -> Markup:
    """Draw one labelled bar for each share, with the largest at the top."""
    percent = percent.sort_values(ascending=False, kind="stable")
    with open_canvas(title) as canvas:
        bars = canvas.axes.barh(range(len(percent)), percent, color=BLUE)
        canvas.axes.bar_label(bars, fmt="{:.1f}%", padding=6)
        canvas.label_rows(percent.index, 18)
        canvas.axes.set(xticks=[], xlim=(0, 1.1 * percent.max() or 1))
        return canvas.svg({})


def grouped_bars(
    title: str, table: pd.DataFrame, colours: Colours, upright: bool = False, floor: float = -np.inf
) -> Markup:
    """Draw a bar for each column in `colours`. A column <name>_std_error adds 95% intervals.

    Those stop at the `floor`.
    """
    with open_canvas(title) as canvas:
        axes, width = canvas.axes, 0.76 / len(colours)
        for nth, (name, colour) in enumerate(colours.items()):
            own = table[name].dropna()
            middle = np.flatnonzero(table[name].notna()) - 0.38 + width * (nth + 0.5)
            across, along = np.c_[middle - width / 2, middle + width / 2], np.c_[0 * own, own]
            tooltips = [f"{label}, {name}: {value:.4g}" for label, value in own.items()]
            x, y = (across, along) if upright else (along, across)
            canvas.add_boxes(x, y, [colour], tooltips)
            if f"{name}_std_error" in table:
                margin = 1.96 * table[f"{name}_std_error"][own.index]
                draw_whiskers = axes.vlines if upright else axes.hlines
                low = (own - margin).clip(lower=floor)
                draw_whiskers(middle, low, own + margin, BLACK, urls=["95% interval"])
        if upright:
            canvas.label_columns(table.index, margin=0.5)
        else:
            canvas.label_rows(table.index, 14 * len(colours))
        axes.grid(axis="y" if upright else "x")
        return canvas.svg(colours)


def timelines(title: str, hours: Sequence[str], spells: pd.DataFrame, colours: Colours) -> Markup:
    """Draw a row for each person. A spell has a person, begin and end hours, kind and tooltip."""
    rows, persons = pd.factorize(spells.person)
    with open_canvas(title) as canvas:
        x, y = np.c_[spells.begin, spells.end], np.c_[rows - 0.4, rows + 0.4]
        canvas.add_boxes(x, y, list(spells.kind.map(colours)), list(spells.tooltip))
        canvas.label_rows(persons, 18, width=90)
        canvas.label_columns(hours)
        canvas.axes.grid(axis="x")
        return canvas.svg({kind: colours[kind] for kind in colours if kind in set(spells.kind)})


def learning_curve(title: str, unit: str, curve: pd.Series, levels: Levels, yscale: str) -> Markup:
    """Plot a curve over a logarithmic count of episodes, with a horizontal line for each level."""
    curve, legend = curve[curve > 0] if yscale == "log" else curve, {curve.name: BLUE}
    with open_canvas(title) as canvas:
        axes, tooltips = canvas.axes, [f"{x:,}: {y:.3g}" for x, y in curve.items()]
        if curve.empty:
            axes.set_axis_off()
            return canvas.svg({})
        axes.plot(curve.index, curve, color=BLUE, clip_on=False)
        axes.scatter(curve.index, curve, 16, BLUE, urls=tooltips, clip_on=False, zorder=3)
        for name, (level, colour) in levels.items():
            axes.plot([0, 1], [level] * 2, colour, transform=axes.get_yaxis_transform())
            legend[name] = colour
        axes.set(xlabel=unit, xscale="log", yscale=yscale)
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.locator_params("x", numticks=6)
        axes.minorticks_off()
        axes.grid()
        canvas.right = 44
        return canvas.svg(legend)


def heat_map(title: str, edges: Sequence[int], table: pd.DataFrame, colour: str) -> Markup:
    """Shade cells between `edges` in minutes by their square roots, so that small values show."""
    values = table.to_numpy()
    highest, (rows, columns) = float(values.max()) or 1, np.nonzero(values > 0)

    def shade(value: float) -> str:
        return f"{colour}{round(255 * math.sqrt(value / highest)):02x}"

    cells, spans = values[rows, columns], np.c_[edges[:-1], edges[1:]][columns]
    described = zip(table.index[rows], spans, cells, strict=True)
    tooltips = [f"{name}, {begin} to {end}: {value:.3g}" for name, (begin, end), value in described]
    with open_canvas(title) as canvas:
        canvas.add_boxes(spans, np.c_[rows - 0.47, rows + 0.47], [*map(shade, cells)], tooltips)
        canvas.label_rows(table.index, 14)
        ticks = edges[:: 2 * math.ceil((len(edges) - 1) / 16)]
        canvas.axes.set(xlabel="minute", xticks=ticks, xlim=(edges[0], edges[-1]))
        return canvas.svg({f"{key:.3g}": shade(key) for key in highest * np.r_[1, 4, 9, 16] / 16})


def intervals(
    title: str, rows: Sequence[tuple[str, str, float, float, float]], colours: Colours
) -> Markup:
    """Draw rows of a label, a series, a mean and the ends of its interval, which may be NaN."""
    labels, series, means, lows, highs = zip(*rows, strict=True)
    with open_canvas(title) as canvas:
        axes, positions, fills = canvas.axes, range(len(rows)), [colours[name] for name in series]
        tooltips = [f"{label}: {mean:.4g}" for label, mean in zip(labels, means, strict=True)]
        axes.hlines(positions, lows, highs, fills, linewidth=2)
        axes.scatter(means, positions, c=fills, urls=tooltips, clip_on=False, zorder=3)
        for row, mean in enumerate(means):
            rounded = f"{float(f'{mean:.3g}'):g}"
            axes.text(1.03, row, rounded, va="center", transform=axes.get_yaxis_transform())
        canvas.label_rows(labels, 20, width=230)
        canvas.right, canvas.plot_height = 80, 20 * len(rows)
        axes.locator_params("x", nbins=4)
        axes.grid(axis="x")
        return canvas.svg(colours)
