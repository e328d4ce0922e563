"""A comparison's report shows who gains and loses from a scenario, and how trips change."""

import numpy as np
import pandas as pd
from markupsafe import Markup
from numpy.typing import ArrayLike

from ddcm_jax.api.appraisal.compare import MIN_CHANGE, Comparison
from ddcm_jax.api.zone_results import zone_results
from ddcm_jax.io.output import Metrics
from ddcm_jax.report.charts import BLUE, PALETTE, grouped_bars, histogram
from ddcm_jax.report.layout import TextTable, page, text_table
from ddcm_jax.report.maps import BLUES, ORANGES, Maps

MAX_BARS = 16
FIGURES = {
    "logsum_change": "logsum per person",
    "money_change": "money per person and day",
    "trips_change": "trips per person and day",
}
SHARE_COLOURS = {"gain": BLUE, "lose": PALETTE[1]}


def with_error(metrics: Metrics, key: str) -> str:
    error = metrics.get(f"{key}_std_error")
    return f"{metrics[key]:+.3g}" + ("" if error is None else f" (s.e. {error:.2g})")


def _changes(title: str, table: pd.DataFrame, column: str, scale: ArrayLike) -> Markup:
    scaled = table.set_index("name").filter(like=column).mul(np.asarray(scale), axis=0)
    upright = table.by.iloc[0] == "hour"
    if len(scaled) > MAX_BARS and not upright:
        scaled = scaled.loc[scaled[column].abs().nlargest(MAX_BARS).index].sort_values(column)
        title += f": the largest {MAX_BARS}"
    return grouped_bars(title, scaled, {column: BLUE}, upright)


def _charts(result: Comparison) -> list[list[Markup]]:
    groups = dict(list(result.welfare[result.welfare.persons > 0].groupby("by")))
    in_money = result.metrics["money_change"] is not None
    column, unit = ("money_change", "money") if in_money else ("logsum_change", "logsum")
    segments, changed = groups["segment"], result.persons.logsum_change.abs() > MIN_CHANGE
    shares = 100 * segments.set_index("name")[[*SHARE_COLOURS]].div(list(segments.persons), axis=0)
    change, weight = result.persons.loc[changed, [column, "weight"]].to_numpy().T
    affected = f"Those affected, by their change in {unit}"
    welfare = [
        grouped_bars("Who gains and loses, in percent", shares, SHARE_COLOURS),
        histogram(affected, change, weight, change.min(initial=0)),
    ]
    for by in (own for own in result.welfare.by.unique() if own in groups and own != "all"):
        title = f"Mean change in {unit}, by {by.replace('_', ' ')}"
        welfare.append(_changes(title, groups[by], column, 1 / groups[by].persons))
    if len(parts := result.welfare[result.welfare.by == "purpose"]):
        title = f"Mean change in {unit}, by the purpose of the trips that earn it"
        welfare.append(_changes(title, parts, column, 1 / groups["all"].persons.iloc[0]))
    trips, scale = dict(list(result.trips.groupby("by"))), 1000 / groups["all"].persons.iloc[0]
    title = "Change in trips per 1,000 persons, by "
    groupings = ("mode", "purpose", "hour")
    travel = [_changes(title + by, trips[by], "change", scale) for by in groupings]
    travel.append(_changes("The same by destination", trips["destination"], "change", scale))
    return [welfare, travel]


def _maps(maps: Maps, result: Comparison) -> list[Markup]:
    zones = zone_results(result).zones
    unit = "logsum" if result.metrics["money_change"] is None else "money"
    return [
        maps.diverging(
            f"Winners and losers: the residents' mean change in {unit}", zones[f"{unit}_change"]
        ),
        maps.diverging("Change in the trips a day that arrive", zones.arrivals_change),
        *(
            maps.shaded(f"Residents who {verb}", 100 * zones[f"share_who_{verb}"], "%", colours)
            for verb, colours in (("gain", BLUES), ("lose", ORANGES))
            if zones[f"share_who_{verb}"].round(6).nunique() > 1
        ),
    ]


def _elasticity_tables(elasticities: pd.DataFrame) -> list[TextTable]:
    tables = []
    for variable, own in elasticities.groupby("variable", sort=False):
        modes = list(own["mode"].unique())
        by_change = own.elasticity.to_numpy().reshape(len(modes), -1)
        rows = [
            (mode, *("" if np.isnan(value) else f"{value:+.3f}" for value in values))
            for mode, values in zip(modes, by_change, strict=True)
            if np.nan_to_num(values).any()
        ]
        note = f"In the base: the percent change in each column's trips for 1% more {variable}."
        tables.append(TextTable(f"Elasticities to {variable}", note, ("of", *modes), rows))
    return [table for table in tables if table.rows]


def compare_page(
    name: str, changes: list[str], result: Comparison, elasticities: pd.DataFrame | None
) -> str:
    metrics = result.metrics
    figures = {FIGURES[k]: with_error(metrics, k) for k in FIGURES if metrics[k] is not None}
    figures |= {"become infeasible": f"{metrics['became_infeasible']:,}"}
    figures |= {"become feasible": f"{metrics['became_feasible']:,}"}
    note = " ".join(changes) + (
        " Changes are exact expectations, by the persons' weights, over those with a feasible day "
        "in both. Any whiskers are 95% intervals for the parameters' uncertainty."
    )
    styles = {"name": "", "base": ",.1f", "scenario": ",.1f", "change": "+,.2f"}
    styles |= {"change_std_error": ".2f"} if "change_std_error" in result.trips else {}
    by_mode = result.trips[result.trips.by.isin(["all", "mode"])]
    tables = [text_table("Trips a day, by mode", "", by_mode, styles)]
    tables += [] if elasticities is None else _elasticity_tables(elasticities)
    charts = [] if metrics["logsum_change"] is None else _charts(result)
    maps, warnings = Maps.of(result)
    if maps and charts:
        charts.insert(1, _maps(maps, result))
        note += maps.note
    return page(f"Comparison: {name}", figures, note, charts, tables, warnings)
