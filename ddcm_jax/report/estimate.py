"""An estimation's report lists the parameters, and compares observed with expected trips."""

import numpy as np
from markupsafe import Markup

from ddcm_jax.api.estimation.estimate import Estimate
from ddcm_jax.day.rules import HOME
from ddcm_jax.report.charts import BLUE, PALETTE, grouped_bars, histogram
from ddcm_jax.report.layout import TextTable, page, text_table

COLOURS = {"observed": PALETTE[0], "expected": BLUE}
PARAMETER_STYLES = {"parameter": "", "segment": "", "value": ".4g", "std_error": ".3g"}
PARAMETER_STYLES |= {"t_statistic": ".1f", "robust_std_error": ".3g", "robust_t_statistic": ".1f"}
PARAMETER_NOTE = "A segment's row is added to the row without one."
SKIPPED_NOTE = "skipped_diaries.csv lists each one."
TIME_NOTE = (
    "In the skims' money per hour: the utility of a minute over that of a unit of cost. "
    "The error is 0 where both are fixed."
)


def _charts(result: Estimate) -> list[Markup]:
    fit = {by: own.set_index("name")[[*COLOURS]] for by, own in result.fit.groupby("by")}
    visits, home = fit["purpose"], result.region.activities[HOME]
    durations = (60 * fit["hours_at"] / visits.where(visits > 1e-6)).drop(home)
    charts = [
        grouped_bars("Trips per 100 days, by purpose", 100 * visits, COLOURS),
        grouped_bars("Trips per 100 days, by mode", 100 * fit["mode"], COLOURS),
        grouped_bars("Departures per 100 days, by hour", 100 * fit["hour"], COLOURS, upright=True),
    ]
    if len(durations):
        charts.append(grouped_bars("Mean minutes of a visit", durations, COLOURS))
    if len(moved := result.moved.minutes.to_numpy()):
        title, moved = "Moved departures, by minutes later (+) or earlier (−)", np.append(moved, 0)
        charts.append(histogram(title, moved, 1.0 * (moved != 0), moved.min()))
    return charts


def estimate_page(name: str, result: Estimate) -> str:
    metrics, table = result.metrics, result.parameters
    trips = result.fit[result.fit.by == "mode"][[*COLOURS]].sum()
    figures = {
        "log-likelihood": f"{metrics['log_likelihood']:,.2f}",
        "converged": "yes" if metrics["converged"] else "no",
        "diaries used": f"{metrics['diaries_used']:,}",
        "skipped": f"{metrics['diaries_skipped']:,}",
        "AIC": f"{metrics['aic']:,.1f}",
        "BIC": f"{metrics['bic']:,.1f}",
        "trips a day, observed / expected": f"{trips.observed:.2f} / {trips.expected:.2f}",
    }
    note = (
        f"Fitting the diaries to the rules moved {metrics['trips_moved']:,} of "
        f"{metrics['trips_used']:,} departures, by at most {metrics['largest_move_minutes']:g} "
        "minutes. Expected values are exact, for the persons and days that were used."
    )
    reasons = result.skipped.reason.value_counts()
    styles = {"segment": "", "mode": "", "value_of_time": ".2f", "std_error": ".2f"}
    table = table.assign(note=table.note.mask(table.fixed == 1, "fixed"))
    rows = [(f"{count:,}", reason) for reason, count in reasons.items()]
    tables = [
        text_table("Values of time", TIME_NOTE, result.values_of_time, styles),
        text_table("Parameters", PARAMETER_NOTE, table, PARAMETER_STYLES | {"note": ""}),
        TextTable("Skipped diaries", SKIPPED_NOTE, ("diaries", "reason"), rows),
    ]
    tables = [own for own in tables if own.rows]
    return page(f"Estimates: {name}", figures, note, [_charts(result)], tables, result.warnings)
