"""Every report is a page of headline figures, charts and tables, laid out by one template."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ddcm_jax.io.output import Metrics

TEMPLATES = Environment(
    loader=PackageLoader("ddcm_jax.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class TextTable(NamedTuple):
    title: str
    note: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def text_table(title: str, note: str, table: pd.DataFrame, styles: Mapping[str, str]) -> TextTable:
    """Format the columns that `styles` names and the table has, and leave missing values blank."""
    styles = {name: style for name, style in styles.items() if name in table}
    rows = [
        ["" if pd.isna(row[name]) else format(row[name], style) for name, style in styles.items()]
        for row in table.to_dict("records")
    ]
    return TextTable(title, note, [name.replace("_", " ") for name in styles], rows)


def headline_figures(metrics: Metrics, styles: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    """Format each metric that has a value, under the label and in the style given for its key."""
    known = (key for key in styles if metrics.get(key) is not None)
    return {styles[key][0]: format(metrics[key], styles[key][1]) for key in known}


def page(
    title: str,
    figures: Mapping[str, str],
    note: str,
    sections: Sequence[Sequence[Markup]],
    tables: Sequence[TextTable],
    warnings: Sequence[str] = (),
) -> str:
    return TEMPLATES.get_template("page.html").render(
        title=title, figures=figures, note=note, sections=sections, tables=tables, warnings=warnings
    )
