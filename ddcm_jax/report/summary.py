"""A sweep's report shows each metric's mean over seeds, for every combination of settings."""

import math
from itertools import cycle

from markupsafe import Markup

from ddcm_jax.api.sweeps import Summary
from ddcm_jax.report.charts import BLUE, PALETTE, intervals
from ddcm_jax.report.layout import TextTable, page


def _with_interval(value: float, low: float, high: float) -> str:
    shown = "" if math.isnan(value) else f"{value:.4g}"
    return shown if math.isnan(low) else f"{shown} ({low:.4g} to {high:.4g})"


def summary_chart(summary: Summary, metric: str) -> Markup:
    """Chart one metric. Rows are coloured by the baseline's setting, or else the first setting."""
    settings, groups = summary.settings, summary.groups[summary.groups.metric == metric]
    coloured = summary.baseline.lstrip("+").partition("=")[0] if summary.baseline else None
    rows = []
    for _, group in groups.iterrows():
        values = [group[setting] for setting in settings]
        series = group[coloured or settings[0]] if len(settings) > 1 else ""
        label = ", ".join(value.rpartition("/")[2] or value or "–" for value in values)
        rows.append((label or "all", series, group["mean"], group["low"], group["high"]))
    colours = dict(zip(dict.fromkeys(row[1] for row in rows), cycle([BLUE, *PALETTE])))
    by = f" by {', '.join(name.removeprefix('learner.') for name in settings)}" if settings else ""
    return intervals(metric + by, rows, colours)


def summary_page(name: str, summary: Summary) -> str:
    settings, groups = summary.settings, summary.groups
    varied = groups.groupby("metric", sort=False)["mean"].nunique() > 1
    metrics = list(dict.fromkeys([summary.metric, *varied.index[varied]]))
    rows = [
        (*row[: len(settings)], str(row[-5]), _with_interval(*row[-4:-1]))
        for row in groups[groups.metric == summary.metric].to_numpy()
    ]
    tables = [TextTable("Groups", "", (*settings, "seeds", summary.metric), rows)]
    if (differences := summary.differences) is not None:
        rows = [
            (*row[:-10], *(_with_interval(*part) for part in row[-9:].reshape(3, 3)))
            for metric in metrics
            for row in differences[differences.metric == metric].to_numpy()
        ]
        headers = (*settings, "metric", "difference", "ratio", "ratio of standard deviations")
        tables.append(TextTable(f"Against {summary.baseline}", "Paired by seed.", headers, rows))
    if summary.unfinished:
        rows = list(summary.unfinished.items())
        tables.append(TextTable("Runs without results", "", ("run", "cause"), rows))
    figures = {"runs": f"{len(summary.runs):,}", "without results": f"{len(summary.unfinished):,}"}
    note = "Means over seeds, with 95% confidence intervals."
    charts = [summary_chart(summary, metric) for metric in metrics]
    return page(f"Sweep: {name}", figures, note, [charts], tables)
