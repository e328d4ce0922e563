"""A simulation's report shows how its persons spend the day and how they travel."""

import math
from itertools import cycle

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from markupsafe import Markup

from ddcm_jax.api.simulation import Simulation
from ddcm_jax.api.zone_results import zone_results
from ddcm_jax.day.clock import format_time
from ddcm_jax.day.rules import HOME
from ddcm_jax.io.results import TRAVEL
from ddcm_jax.report.charts import (
    BLACK,
    GREY,
    PALETTE,
    histogram,
    share_bars,
    stacked_bars,
    timelines,
)
from ddcm_jax.report.layout import TextTable, page
from ddcm_jax.report.maps import Maps

TIMELINES, MAPPED_MODES = 8, 4
LISTED_INFEASIBLE = 20


def simulation_page(name: str, result: Simulation) -> str:
    metrics = result.metrics
    figures = {"persons": f"{metrics['persons']:,}", "days each": f"{result.days:,}"}
    figures["no feasible day"] = f"{metrics['infeasible']:,}"
    charts, drawn, (maps, warnings) = [], [], Maps.of(result)
    if metrics["trips_per_person"] is not None:
        figures["trips per person and day"] = f"{metrics['trips_per_person']:.2f}"
        figures["mean logsum"] = f"{metrics['mean_logsum']:.2f}"
        charts = SimulationCharts(result).all()
        drawn = _maps(maps, result) if maps else []
    infeasible = result.persons[result.persons.status != "ok"].head(LISTED_INFEASIBLE)
    rows = list(zip(infeasible.person, infeasible.reason, strict=True))
    left_out = "The charts leave them out. person_results.csv lists them all."
    tables = [TextTable("Persons with no feasible day", left_out, ("person", "reason"), rows)]
    values = metrics["values"]
    note = (
        f"Drawn from {'the exact model' if values == 'exact' else f'values learned by {values}'} "
        f"with seed {metrics['seed']}, in {result.region.clock.description}. "
        "Means and charts use the persons' weights."
    ) + (maps.note if maps else "")
    return page(
        f"Simulated days: {name}", figures, note, [charts, drawn], tables if rows else [], warnings
    )


def _maps(maps: Maps, result: Simulation) -> list[Markup]:
    zones, flows = zone_results(result)
    assert flows is not None
    shares = zones.filter(like="share_").iloc[:, :MAPPED_MODES]
    return [
        maps.shaded("Trips a day that arrive for an activity", zones.visits),
        maps.flows("The largest flows, in trips a day both ways", flows),
        maps.shaded("Trips per resident and day", zones.trips_per_resident),
        maps.shaded(
            "Accessibility: the mean logsum of residents without an agenda", zones.mean_logsum
        ),
        *(
            maps.shaded(f"Residents' trips by {name.removeprefix('share_')}", 100 * own, "%")
            for name, own in shares.items()
        ),
    ]


class SimulationCharts:
    """These charts need at least one person of positive weight who has a feasible day."""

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
        self.colours |= {TRAVEL: BLACK, region.activities[HOME]: GREY}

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

    def _total_weight(
        self, step: Int[np.ndarray, "trips"], bins: int
    ) -> Float[np.ndarray, "activities bins"]:
        activities = len(self.region.activities)
        cell = self.activity.astype(np.int32) * bins + step
        return np.bincount(cell, self.weight, activities * bins).reshape(activities, bins)

    def percent_of_each_hour(self) -> dict[str, Float[np.ndarray, "24"]]:
        clock, trips = self.region.rules.clock, self.trips
        left, arrived, ended = (
            self._total_weight(step, clock.steps + 1).cumsum(axis=1)[:, :-1]
            for step in (trips.depart, self.arrive, trips.activity_end)
        )
        shares = dict(zip(self.region.activities[1:], (arrived - ended)[1:], strict=True))
        shares[TRAVEL] = (left - arrived).sum(axis=0)
        shares[self.region.activities[HOME]] = 1 - sum(shares.values())
        repeats = 24 // math.gcd(clock.steps, 24)
        return {
            name: np.round(100 * share.repeat(repeats).reshape(24, -1).mean(axis=1), 6)
            for name, share in shares.items()
        }

    def time_use(self) -> Markup:
        table = pd.DataFrame(self.percent_of_each_hour())
        return stacked_bars(self.prefix + "Time use by hour", self.hours, table, self.colours, "%")

    def departures(self) -> Markup:
        hour = self.region.rules.clock.hour(self.trips.depart)
        table = pd.DataFrame(100 * self._total_weight(hour, 24).T, columns=self.region.activities)
        title = self.prefix + "Departures by hour and purpose, per 100 persons"
        return stacked_bars(title, self.hours, table, self.colours)

    def trip_times(self) -> Markup:
        title = self.prefix + "Trip times, in minutes door to door"
        return histogram(title, self.minutes, self.weight, 0)

    def mode_shares(self) -> Markup:
        trips = np.bincount(self.trips.mode, self.weight, len(self.region.modes))
        percent = pd.Series(100 * trips / (trips.sum() or 1), self.region.modes)
        return share_bars("Mode shares, of trips", percent)

    def first_days(self) -> Markup:
        region, trips, clock = self.region, self.trips, self.region.rules.clock
        home, feasible = region.activities[HOME], np.flatnonzero(self.feasible)
        spells, step_hours = [], clock.step_minutes / 60
        for person in feasible[np.argsort(region.persons.identifier_hash[feasible, 0])[:TIMELINES]]:
            name = region.person_ids[person]
            spells.append((name, 0.0, 24.0, home, home))  # the later spells cover this one
            for trip in np.flatnonzero((trips.person == person) & (trips.day == 0)):
                activity = region.activities[self.activity[trip]]
                visit = f"{activity} in {region.zones[trips.destination[trip]]}"
                for begin, end, kind, description in (
                    (trips.depart[trip], self.arrive[trip], TRAVEL, region.modes[trips.mode[trip]]),
                    (self.arrive[trip], trips.activity_end[trip], activity, visit),
                ):
                    tooltip = f"{description}, {clock.label(int(begin))} to {clock.label(int(end))}"
                    spells.append((name, begin * step_hours, end * step_hours, kind, tooltip))
        table = pd.DataFrame(spells, columns=["person", "begin", "end", "kind", "tooltip"])
        title = self.prefix + "Timelines of a few persons' days"
        return timelines(title, self.hours, table, self.colours)
