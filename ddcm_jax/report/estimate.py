"""An estimation's report lists the parameters, and sets the survey beside the model."""

import numpy as np
import pandas as pd
from markupsafe import Markup

from ddcm_jax.api.estimation.estimate import Estimate
from ddcm_jax.report.charts import BLUE, PALETTE, grouped_bars, histogram
from ddcm_jax.report.layout import TextTable, headline_figures, page, text_table

COLOURS = {"survey": PALETTE[0], "model": BLUE}
FIT_FIGURES = {
    "rho_squared": ("ρ² against the null model", ".3f"),
    "log_likelihood_per_diary": ("log-likelihood per diary", ".3f"),
    "holdout_log_likelihood_per_diary": ("the same on held-out households", ".3f"),
}
MAX_GROUP_ROWS = 32
PARAMETER_STYLES = {"parameter": "", "segment": "", "class": "", "value": ".4g", "std_error": ".3g"}
PARAMETER_STYLES |= {"t_statistic": ".1f", "robust_std_error": ".3g", "robust_t_statistic": ".1f"}
PARAMETER_NOTE = "A segment's or a class's row is added to the row without one."
FAULT_NOTE = "partial_diaries.csv and skipped_diaries.csv list each one, with its first fault."
VALIDATION_NOTE = "A z beyond ±2 is more than the survey's sampling error would usually explain."
TIME_NOTE = (
    "In the skims' money per hour: the utility of a minute over that of a unit of cost. "
    "The error is 0 where both are fixed."
)


def _bars(title: str, rows: pd.DataFrame, labels: pd.Series) -> Markup:
    table = rows.set_index(labels)[["survey", "survey_std_error", "model"]]
    if title.startswith("share of"):
        title, table = title.replace("share of", "percent of"), 100 * table
    return grouped_bars(
        title[0].upper() + title[1:], table, COLOURS, upright="by hour" in title, floor=0
    )


def _group_charts(validation: pd.DataFrame) -> list[list[Markup]]:
    """For each grouping of the persons, the measures that have one value, and the mode shares."""
    sections = []
    for by, own in validation[validation.by != "all"].groupby("by", sort=False):
        modes = own[own.measure == "share of trips by mode"]
        parts = [
            (rows, rows.group) for _, rows in own[own.name == "all"].groupby("measure", sort=False)
        ]
        modes = modes.iloc[np.argsort(pd.factorize(modes.name)[0], stable=True)]
        parts.append((modes, modes.name + ", " + modes.group))
        shown = (part for part in parts if 0 < len(part[0]) <= MAX_GROUP_ROWS)
        sections.append(
            [_bars(f"{rows.measure.iloc[0]}, by {by}", rows, labels) for rows, labels in shown]
        )
    return sections


def _charts(result: Estimate) -> list[Markup]:
    everyone = result.validation.query("by == 'all' and name != 'all'")
    charts = [
        _bars(str(measure), rows, rows.name)
        for measure, rows in everyone.groupby("measure", sort=False)
    ]
    if len(moved := result.moved.minutes.to_numpy()):
        title, moved = "Moved departures, by minutes later (+) or earlier (−)", np.append(moved, 0)
        charts.append(histogram(title, moved, 1.0 * (moved != 0), moved.min()))
    return charts


def estimate_page(name: str, result: Estimate) -> str:
    metrics, table = result.metrics, result.parameters
    figures = {
        "log-likelihood": f"{metrics['log_likelihood']:,.2f}",
        "converged": "yes" if metrics["converged"] else "no",
        "diaries used": f"{metrics['diaries_used']:,}",
        "skipped": f"{metrics['diaries_skipped']:,}",
        "AIC": f"{metrics['aic']:,.1f}",
        "BIC": f"{metrics['bic']:,.1f}",
        "trips used": f"{metrics['trips_used']:,} of {metrics['trips_reported']:,}",
        **headline_figures(metrics, FIT_FIGURES),
    }
    note = (
        f"Fitting the diaries to the rules moved {metrics['trips_moved']:,} of "
        f"{metrics['trips_used']:,} departures, by at most {metrics['largest_move_minutes']:.3g} "
        "minutes. The charts set all diaries, used or not, beside simulated days. Whiskers are 95% "
        "intervals for the survey's sampling error. Trips by a mode or a purpose that has a free "
        "constant nearly match by construction, so judge the model by the rest."
    )
    table = table.assign(note=table.note.mask(table.fixed == 1, "fixed"))
    faults = pd.DataFrame(
        {"part": result.partial.reason.value_counts(), "none": result.skipped.reason.value_counts()}
    )
    faults = faults.fillna(0).astype(int).sort_values(["part", "none"], ascending=False)
    rows = [(f"{part:,}", f"{none:,}", reason) for reason, part, none in faults.itertuples()]
    totals = result.validation.query("by == 'all' and name == 'all'")
    totals = totals.assign(
        z=(totals.model - totals.survey)
        / totals.survey_std_error.where(totals.survey_std_error > 0)
    )
    of_totals = (
        {"measure": ""}
        | dict.fromkeys(["survey", "survey_std_error", "model"], ".3f")
        | {"z": "+.1f"}
    )
    of_time = {"class": "", "segment": "", "mode": "", "value_of_time": ".2f", "std_error": ".2f"}
    tables = [
        text_table("Survey and model", VALIDATION_NOTE, totals, of_totals),
        text_table("Values of time", TIME_NOTE, result.values_of_time, of_time),
        text_table("Parameters", PARAMETER_NOTE, table, PARAMETER_STYLES | {"note": ""}),
        TextTable(
            "Diaries that break a rule", FAULT_NOTE, ("partly used", "skipped", "reason"), rows
        ),
    ]
    sections = [_charts(result), *_group_charts(result.validation)]
    tables = [own for own in tables if own.rows]
    return page(f"Estimates: {name}", figures, note, sections, tables, result.warnings)
