"""Bars that stand side by side and may be negative, as SVG."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from markupsafe import Markup

from ddcm_jax.report.charts import PLOT_HEIGHT, RIGHT, TOP, Drawing, shortened
from ddcm_jax.report.plots import round_ticks

Series = Mapping[str, Float[np.ndarray, "groups"]]
WHISKER_COLOUR = "#22272e"


def grouped_bars(
    title: str,
    labels: Sequence[str],
    series: Series,
    colours: Mapping[str, str],
    *,
    upright: bool = False,
    errors: Series | None = None,
) -> Markup:
    """`errors` are drawn as 95% intervals. `upright` suits groups with an order, such as hours."""
    drawing, left = Drawing(title), 56 if upright else 132
    bottom = TOP + (PLOT_HEIGHT if upright else max(PLOT_HEIGHT, 14 * len(series) * len(labels)))
    reach = {name: 1.96 * errors[name] if errors else 0 * own for name, own in series.items()}
    ends = [own + sign * reach[name] for name, own in series.items() for sign in (-1, 1)]
    ticks = round_ticks(np.concatenate([[0], *ends]), 5)

    def point(group: float, value: float) -> tuple[float, float]:
        along, across = group / len(labels), (value - ticks[0]) / (ticks[-1] - ticks[0])
        x, y = (along, 1 - across) if upright else (across, along)
        return left + x * (RIGHT - left), TOP + y * (bottom - TOP)

    for tick in ticks:
        (x, y), end = point(0, tick), point(len(labels), tick)
        drawing.lines.append((x, y, *end))
        x, y, anchor = (x - 6, y + 4, "end") if upright else (x, bottom + 18, "middle")
        drawing.texts.append((x, y, anchor, f"{tick:g}"))
    for group, label in enumerate(labels):
        x, y = point(group + 0.5, ticks[0])
        if not upright:
            drawing.texts.append((x - 6, y + 4, "end", shortened(label)))
        elif group % math.ceil(len(labels) / 9) == 0:
            drawing.texts.append((x, bottom + 18, "middle", label))
        for nth, (name, values) in enumerate(series.items()):
            if np.isnan(value := values[group]):
                continue
            begin, width = group + 0.12 + 0.76 * nth / len(series), 0.76 / len(series)
            corners = np.sort([point(begin, 0), point(begin + width, value)], axis=0)
            (x, y), (wide, high) = corners[0], corners[1] - corners[0]
            drawing.boxes.append((x, y, wide, high, colours[name], f"{label}, {name}: {value:.4g}"))
            if errors:
                whisker = [
                    point(begin + width / 2, value + s * reach[name][group]) for s in (-1, 1)
                ]
                (x, y), (right, low) = np.sort(whisker, axis=0) + np.array([[-0.7], [0.7]])
                drawing.boxes.append((x, y, right - x, low - y, WHISKER_COLOUR, "95% interval"))
    drawing.legend({name: colours[name] for name in series if len(series) > 1}, bottom + 30)
    return drawing.svg()
