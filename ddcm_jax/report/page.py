"""The report of a simulation."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from markupsafe import Markup

from ddcm_jax.api.simulation import Simulation
from ddcm_jax.day.clock import format_time
from ddcm_jax.day.rules import HOME
from ddcm_jax.io.results import TRAVEL
from ddcm_jax.report.charts import TEMPLATES, round_step, share_bars, stacked_bars, timelines

PALETTE = [
    "#e69f00",
    "#d55e00",
    "#cc79a7",
    "#009e73",
    "#8c6bb1",
    "#56b4e9",
    "#0072b2",
    "#b5b500",
    "#8c564b",
    "#7fcdbb",
]
HOME_COLOUR, TRAVEL_COLOUR, BAR_COLOUR = "#d3dae3", "#22272e", "#0072b2"
TIMELINES = 8
LISTED_INFEASIBLE = 20


class TextTable(NamedTuple):
    title: str
    note: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def text_table(title: str, note: str, table: pd.DataFrame, styles: Mapping[str, str]) -> TextTable:
    """The columns of `table` that have a format in `styles`."""
    rows = [
        ["" if pd.isna(row[name]) else format(row[name], style) for name, style in styles.items()]
        for row in table.to_dict("records")
    ]
    return TextTable(title, note, [name.replace("_", " ") for name in styles], rows)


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


def simulation_page(name: str, result: Simulation) -> str:
    metrics = result.metrics
    figures = {"persons": f"{metrics['persons']:,}", "days each": f"{result.days:,}"}
    figures["no feasible day"] = f"{metrics['infeasible']:,}"
    charts = []
    if metrics["trips_per_person"] is not None:
        figures["trips per person and day"] = f"{metrics['trips_per_person']:.2f}"
        figures["mean logsum"] = f"{metrics['mean_logsum']:.2f}"
        charts = SimulationCharts(result).all()
    infeasible = result.persons[result.persons.status != "ok"].head(LISTED_INFEASIBLE)
    rows = list(zip(infeasible.person, infeasible.reason, strict=True))
    left_out = "The charts leave them out. person_results.csv lists them all."
    tables = [TextTable("Persons with no feasible day", left_out, ("person", "reason"), rows)]
    values = metrics["values"]
    note = (
        f"Drawn from {'the exact model' if values == 'exact' else f'values learned by {values}'} "
        f"with seed {metrics['seed']}, in steps of {metrics['step_minutes']} minutes. "
        "Means and charts use the persons' weights."
    )
    return page(f"Simulated days: {name}", figures, note, [charts], tables if rows else [])


def histogram(title: str, values: np.ndarray, weights: np.ndarray, low: float) -> Markup:
    high = float(values.max(initial=low))
    width = round_step(high - low, 32)
    edges = width * np.arange(low // width, high // width + 2)
    sums = np.histogram(values.clip(edges[0], edges[-1]), edges, weights=weights)[0]
    series = {"share": 100 * sums / (sums.sum() or 1)}
    return stacked_bars(title, [f"{edge:g}" for edge in edges], series, {"share": BAR_COLOUR}, "%")


class SimulationCharts:
    """For a simulation in which somebody of positive weight has a feasible day."""

    def __init__(self, result: Simulation, prefix: str = "") -> None:
        self.prefix = prefix
        self.region = region = result.region
        self.trips = trips = result.trip_codes
        self.logsum = result.persons.logsum.to_numpy()
        self.feasible = np.isfinite(self.logsum)
        person_days = region.persons.weight[self.feasible].sum() * result.days
        self.weight = region.persons.weight[trips.person] / person_days
        self.activity = trips.activities(region)
        entry, self.arrive, _ = trips.by_rules(region)
        self.minutes = region.skims["minutes"][entry]
        self.hours = [format_time(region.clock.day_start + 60 * hour) for hour in range(25)]
        self.colours = dict(zip(region.activities[1:], cycle(PALETTE), strict=False))
        self.colours |= {TRAVEL: TRAVEL_COLOUR, region.activities[HOME]: HOME_COLOUR}

    def all(self) -> list[Markup]:
        logsum, weight = self.logsum[self.feasible], self.region.persons.weight[self.feasible]
        return [
            self.time_use(),
            self.departures(),
            self.mode_shares(),
            self.trip_times(),
            histogram("Logsum distribution, over persons", logsum, weight, logsum.min()),
            self.first_days(),
        ]

    def _count(
        self, step: Int[np.ndarray, "trips"], bins: int
    ) -> Float[np.ndarray, "activities bins"]:
        activities = len(self.region.activities)
        cell = self.activity.astype(np.int32) * bins + step
        return np.bincount(cell, self.weight, activities * bins).reshape(activities, bins)

    def percent_of_each_hour(self) -> dict[str, Float[np.ndarray, "24"]]:
        clock, trips = self.region.clock, self.trips
        left, arrived, ended = (
            self._count(step, clock.steps + 1).cumsum(axis=1)[:, :-1]
            for step in (trips.depart, self.arrive, trips.activity_end)
        )
        shares = dict(zip(self.region.activities[1:], (arrived - ended)[1:], strict=True))
        shares[TRAVEL] = (left - arrived).sum(axis=0)
        shares[self.region.activities[HOME]] = 1 - sum(shares.values())
        return {
            name: np.round(100 * share.repeat(clock.step_minutes).reshape(24, 60).mean(axis=1), 6)
            for name, share in shares.items()
        }

    def time_use(self) -> Markup:
        series = self.percent_of_each_hour()
        return stacked_bars(self.prefix + "Time use by hour", self.hours, series, self.colours, "%")

    def departures(self) -> Markup:
        counts = 100 * self._count(self.trips.depart * self.region.clock.step_minutes // 60, 24)
        series = dict(zip(self.region.activities, counts, strict=True))
        title = self.prefix + "Departures by hour and purpose, per 100 persons"
        return stacked_bars(title, self.hours, series, self.colours)

    def trip_times(self) -> Markup:
        title = self.prefix + "Trip times, in minutes door to door"
        return histogram(title, self.minutes, self.weight, 0)

    def mode_shares(self) -> Markup:
        trips = np.bincount(self.trips.mode, self.weight, len(self.region.modes))
        percent = dict(zip(self.region.modes, 100 * trips / (trips.sum() or 1), strict=True))
        return share_bars("Mode shares, of trips", percent, BAR_COLOUR)

    def first_days(self) -> Markup:
        region, trips, steps = self.region, self.trips, self.region.clock.steps
        home, feasible = region.activities[HOME], np.flatnonzero(self.feasible)
        chosen = feasible[np.argsort(region.persons.identifier_hash[feasible, 0])[:TIMELINES]]
        rows, label = {}, region.clock.label
        for person in chosen:
            spells = [(0.0, 1.0, home, home)]
            for trip in np.flatnonzero((trips.person == person) & (trips.day == 0)):
                name, zone = region.activities[self.activity[trip]], trips.destination[trip]
                for begin, end, kind, what in (
                    (trips.depart[trip], self.arrive[trip], TRAVEL, region.modes[trips.mode[trip]]),
                    (
                        self.arrive[trip],
                        trips.activity_end[trip],
                        name,
                        f"{name} in {region.zones[zone]}",
                    ),
                ):
                    tip = f"{what}, {label(int(begin))} to {label(int(end))}"
                    spells.append((begin / steps, end / steps, kind, tip))
            rows[region.person_ids[person]] = spells
        return timelines(
            self.prefix + "Timelines of a few persons' days", self.hours, rows, self.colours
        )
