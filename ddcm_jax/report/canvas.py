"""Charts share a style and margins. matplotlib is slow to import, so the first chart imports it."""

import io
import logging
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from jaxtyping import Float
from markupsafe import Markup

type Spans = Float[np.ndarray, "boxes 2"]

WIDTH, PLOT_HEIGHT, LINE_HEIGHT = 560, 220, 18  # in points, which are the SVG's units
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans"],  # bundled, and wide enough for a substitute to fit
    "font.size": 11,
    "axes.autolimit_mode": "round_numbers",
    "axes.axisbelow": True,
    "axes.titley": 1,  # a fixed position saves measuring every tick label
    **dict.fromkeys(["legend.handlelength", "legend.columnspacing"], 1),
    "grid.color": "#d5d9df",
    **dict.fromkeys(["axes.xmargin", "axes.ymargin", "xtick.major.size", "ytick.major.size"], 0),
    **dict.fromkeys(["xtick.major.pad", "ytick.major.pad"], 7),
    **dict.fromkeys(["axes.formatter.useoffset", "legend.frameon"], False),
}
SVG_START = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
    'viewBox="0 0 {0} {1:g}" role="img" aria-label="{2}"><title>{2}</title>'
)


def _text_width(text: str) -> float:
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0]


def _shortened(label: str, width: float) -> str:
    """Cut out the middle of a label that is too wide, since similar names differ at either end."""
    shown = whole = " ".join(label.split())
    while (excess := _text_width(shown) / width) > 1:
        half = max(int((len(shown) - 2) / excess) // 2, 1)
        shown = f"{whole[:half]}…{whole[-half:]}"
    return shown


class Canvas:
    """A canvas holds one chart's axes. It sets their margins itself, as layout engines are slow."""

    def __init__(self, title: str) -> None:
        from matplotlib.figure import Figure

        self.title, self.figure = title, Figure(dpi=72)
        self.axes = self.figure.add_axes((0, 0, 1, 1), frameon=False)
        self.axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        self.left, self.right, self.plot_height = 64.0, 30.0, float(PLOT_HEIGHT)

    def add_boxes(self, x: Spans, y: Spans, fills: Sequence[str], tooltips: Sequence[str]) -> None:
        """Draw rectangles as one collection, which is much faster than a patch for each."""
        from matplotlib.collections import PolyCollection

        corners = list(np.stack([x[:, [0, 1, 1, 0]], y[:, [0, 0, 1, 1]]], axis=-1))
        boxes = PolyCollection(corners, facecolors=fills, urls=tooltips or None, clip_on=False)
        self.axes.add_collection(boxes)

    def label_rows(self, labels: Sequence[str], row_height: float, width: float = 130) -> None:
        """Name the rows at y = 0, 1, ... from the top, and size the chart to hold them."""
        shown = [_shortened(label, width) for label in labels]
        self.axes.set(yticks=range(len(shown)), yticklabels=shown, ylim=(len(shown) - 0.5, -0.5))
        self.left = max(32, 18 + max(map(_text_width, shown)))
        self.plot_height = len(shown) * max(row_height, min(PLOT_HEIGHT / len(shown), 44))

    def label_columns(self, labels: Sequence[str], margin: float = 0) -> None:
        """Name at most nine of the positions x = 0, 1, ..."""
        step = math.ceil(len(labels) / 9)
        self.axes.set_xticks(range(0, len(labels), step), labels[::step])
        self.axes.set_xlim(-margin, len(labels) - 1 + margin)

    def svg(self, legend: Mapping[str, str]) -> Markup:
        """Finish the chart. The legend maps names to colours, and shows if it has two or more."""
        from matplotlib.patches import Patch

        figure, heading, file = self.figure, textwrap.wrap(self.title, 60), io.StringIO()
        bottom = 4 + LINE_HEIGHT * (3 if self.axes.get_xlabel() else 2)
        if len(legend) > 1:
            labels = [_shortened(name, 220) for name in legend]
            columns = int((WIDTH - 12) // (max(map(_text_width, labels)) + 32))
            keys = [Patch(facecolor=colour) for colour in legend.values()]
            figure.legend(keys, labels, loc="lower left", ncols=columns)
            bottom += LINE_HEIGHT * math.ceil(len(labels) / columns)
        height = bottom + self.plot_height + 24 + LINE_HEIGHT * len(heading)
        figure.set_size_inches(WIDTH / 72, height / 72)
        plot = np.array([[self.left, bottom], [WIDTH - self.left - self.right, self.plot_height]])
        self.axes.set_position(tuple((plot / [WIDTH, height]).flat))
        figure.text(0.02, 1 - 8 / height, "\n".join(heading), size=14, weight="bold", va="top")
        figure.savefig(file, format="svg")
        body = file.getvalue().partition("</defs>")[2].strip()  # after the date and a global style
        body = re.sub(r'<g id="[^"]*"', "<g", body)  # these ids would repeat in every chart
        # matplotlib writes no tooltips, so they pass through it as the URLs of links.
        body = re.sub(r"<a xlink:href=(.)(.*?)\1[^>]*>", r"<g><title>\2</title>", body)
        return SVG_START.format(WIDTH, height, self.title) + Markup(body.replace("</a>", "</g>"))


@contextmanager
def open_canvas(title: str) -> Iterator[Canvas]:
    """Apply the style while one chart is drawn. Its title salts its ids, so it must be unique."""
    font_log = logging.getLogger("matplotlib.font_manager")
    level = font_log.level
    font_log.setLevel(logging.ERROR)  # the first import announces that it builds a font cache
    try:
        from matplotlib import style

        with style.context(["default", STYLE, {"svg.hashsalt": title}]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
            yield Canvas(title)
    finally:
        font_log.setLevel(level)
