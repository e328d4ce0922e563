"""Bar charts and timelines as SVG. A plotting library would take longer than the simulation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

TEMPLATES = Environment(
    loader=PackageLoader("ddcm_jax.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
WIDTH, RIGHT, TOP, PLOT_HEIGHT = 560, 534, 40, 220
CHARACTER_WIDTH = 6.8


@dataclass
class Drawing:
    title: str
    height: float = 0
    boxes: list[tuple[float, float, float, float, str, str]] = field(default_factory=list)
    lines: list[tuple[float, float, float, float]] = field(default_factory=list)
    curves: list[tuple[list[tuple[float, float]], str]] = field(default_factory=list)
    texts: list[tuple[float, float, str, str]] = field(default_factory=list)

    def legend(self, colours: Mapping[str, str], top: float) -> None:
        x, y = 12.0, top
        for name, colour in colours.items():
            label = shortened(name)
            width = 28 + CHARACTER_WIDTH * len(label)
            if x + width > WIDTH:
                x, y = 12.0, y + 18
            self.boxes.append((x, y, 11, 11, colour, name))
            self.texts.append((x + 15, y + 10, "start", label))
            x += width
        self.height = y + 22

    def svg(self) -> Markup:
        return Markup(TEMPLATES.get_template("chart.svg").render(width=WIDTH, **vars(self)))


def shortened(label: str, most: int = 18) -> str:
    return label if len(label) <= most else label[: most - 1] + "…"


def round_step(span: float, count: int) -> float:
    """1, 2 or 5 times a power of ten, so that `count` steps cover `span`."""
    rough = span / count if span > 0 else 1
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * (1 - 1e-6))


def stacked_bars(
    title: str,
    edges: Sequence[str],
    series: Mapping[str, Float[np.ndarray, "bins"]],
    colours: Mapping[str, str],
    unit: str = "",
) -> Markup:
    """One bar between each pair of labelled edges. A single series is a histogram."""
    drawing, left, bottom = Drawing(title), 56, TOP + PLOT_HEIGHT
    highest = float(np.sum(list(series.values()), axis=0).max())
    tick = round_step(highest, 5)
    ticks = max(math.ceil(highest / tick - 1e-6), 1)
    scale, width = PLOT_HEIGHT / (ticks * tick), (RIGHT - left) / (len(edges) - 1)
    for value in tick * np.arange(ticks + 1):
        y = bottom - value * scale
        drawing.lines.append((left, y, RIGHT, y))
        drawing.texts.append((left - 6, y + 4, "end", f"{value:g}{unit}"))
    for edge in range(0, len(edges), math.ceil(len(edges) / 9)):
        drawing.lines.append((left + edge * width, bottom, left + edge * width, bottom + 5))
        drawing.texts.append((left + edge * width, bottom + 18, "middle", edges[edge]))
    below = np.zeros(len(edges) - 1)
    for name, values in series.items():
        below += values
        for bar in np.flatnonzero(values > 0).tolist():
            tip = f"{name}, {edges[bar]} to {edges[bar + 1]}: {values[bar]:.3g}{unit}"
            box = (
                left + bar * width + 0.5,
                bottom - below[bar] * scale,
                width - 1,
                values[bar] * scale,
            )
            drawing.boxes.append((*box, colours[name], tip))
    drawing.legend({name: colours[name] for name in series if len(series) > 1}, bottom + 30)
    return drawing.svg()


def share_bars(title: str, percent: Mapping[str, float], colour: str) -> Markup:
    drawing, left = Drawing(title), 132
    pitch = float(np.clip(PLOT_HEIGHT / len(percent), 18, 44))
    scale = (RIGHT - left - 40) / (max(percent.values()) or 1)
    for row, (name, share) in enumerate(sorted(percent.items(), key=lambda item: -item[1])):
        y = TOP + row * pitch
        drawing.boxes.append((left, y + 3, share * scale, pitch - 6, colour, name))
        drawing.texts.append((left - 6, y + pitch / 2 + 4, "end", shortened(name)))
        drawing.texts.append(
            (left + share * scale + 6, y + pitch / 2 + 4, "start", f"{share:.1f}%")
        )
    drawing.height = TOP + len(percent) * pitch + 12
    return drawing.svg()


def timelines(
    title: str,
    edges: Sequence[str],
    rows: Mapping[str, Sequence[tuple[float, float, str, str]]],
    colours: Mapping[str, str],
) -> Markup:
    """Each row's spells as (from, to, name, tooltip), in fractions of the day."""
    drawing, left = Drawing(title), 92
    pitch, width = min(PLOT_HEIGHT / max(len(rows), 1), 40), RIGHT - left
    bottom = TOP + len(rows) * pitch
    for edge in range(0, len(edges), 3):
        x = left + width * edge / (len(edges) - 1)
        drawing.lines.append((x, TOP, x, bottom + 5))
        drawing.texts.append((x, bottom + 18, "middle", edges[edge]))
    for row, (label, spells) in enumerate(rows.items()):
        y = TOP + row * pitch
        drawing.texts.append((left - 6, y + pitch / 2 + 4, "end", shortened(label, 12)))
        for begin, end, name, tip in spells:
            box = (left + begin * width, y + 3, (end - begin) * width, pitch - 6)
            drawing.boxes.append((*box, colours[name], tip))
    shown = {name for spells in rows.values() for _, _, name, _ in spells}
    drawing.legend({name: colours[name] for name in colours if name in shown}, bottom + 30)
    return drawing.svg()
