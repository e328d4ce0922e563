"""The report of a fleet's days, and of the training that came before them."""

from itertools import cycle

import numpy as np
import pandas as pd
from markupsafe import Markup

from ddcm_jax.api.dispatching import Dispatch
from ddcm_jax.api.fleet_learning import DispatcherTraining
from ddcm_jax.report.page import BAR_COLOUR, PALETTE, TRAVEL_COLOUR, TextTable, page
from ddcm_jax.report.plots import curve_and_levels, heat_map

MAX_COLUMNS = 48
FIGURES = {
    "fulfilment": ("fulfilment", ".2%"),
    "fulfilment_std_error": ("standard error", ".2%"),
    "upper_bound": ("upper bound", ".2%"),
    "pickup_wait_minutes": ("minutes to pick-up", ".2f"),
    "empty_minutes_per_match": ("empty minutes per match", ".2f"),
    "reward_per_day": ("reward per day", ",.0f"),
    "cars": ("cars", ","),
    "train_seconds": ("seconds of training", ".1f"),
}


def _by_zone_and_time(result: Dispatch, column: str, title: str, colour: str) -> Markup:
    fleet = result.fleet
    width = next(w for w in (1, 2, 5, 10, 15, 30, 60, 120, 240) if w * MAX_COLUMNS >= fleet.horizon)
    edges = np.append(np.arange(0, fleet.horizon, width), fleet.horizon)
    values = result.zones[column].to_numpy().reshape(fleet.horizon, -1)
    means = np.add.reduceat(values, edges[:-1]) / np.diff(edges)[:, None]
    return heat_map(title, "minute", edges, fleet.zones, means.T, colour)


def _learning_curves(training: DispatcherTraining) -> list[Markup]:
    """The whole maximise, and then its end, where the differences are too small for the first."""
    curves, others = training.curves.dropna(), training.policies[1:].dropna(subset="fulfilment")
    levels = dict(zip(others.policy, 100 * others.fulfilment, strict=True))
    colours = dict(zip(levels, cycle(PALETTE))) | {"upper bound": TRAVEL_COLOUR}
    if training.metrics["upper_bound"] is not None:
        levels["upper bound"] = 100 * training.metrics["upper_bound"]
    colours[name := training.metrics["learner"]] = BAR_COLOUR
    days, percent = curves.episodes.to_numpy(), 100 * curves.fulfilment.to_numpy()
    if len(days) == 0:
        return []
    late, near = days >= days[-1] / 20, {k: v for k, v in levels.items() if v > percent[-1] - 10}
    title, unit = "Fulfilment while training, in percent", "days of training"
    return [
        curve_and_levels(title, unit, name, days, percent, levels, colours),
        curve_and_levels("The same, closer", unit, name, days[late], percent[late], near, colours),
    ]


def _cell(value: float | None, key: str) -> str:
    return "" if pd.isna(value) else format(value, FIGURES[key][1])


def fleet_page(name: str, result: Dispatch, training: DispatcherTraining | None) -> str:
    metrics = (training or result).metrics
    figures = {
        label: _cell(metrics[key], key)
        for key, (label, _) in FIGURES.items()
        if metrics.get(key) is not None
    }
    maps = [
        _by_zone_and_time(result, "lost_requests", "Lost requests per minute, by zone", PALETTE[1]),
        _by_zone_and_time(result, "idle_cars", "Idle cars, by zone", BAR_COLOUR),
    ]
    curves, tables = [], []
    if training:
        curves, keys = _learning_curves(training), list(training.policies.columns[1:])
        rows = [
            (policy, *map(_cell, values, keys, strict=True))
            for policy, *values in training.policies.itertuples(index=False)
        ]
        headers = ("policy", *(FIGURES[key][0] for key in keys))
        tables = [TextTable("Policies", "All on the same days.", headers, rows)]
    note = f"Means over {metrics['days']:,} days, drawn with seed {metrics['seed']}."
    return page(f"Dispatch: {metrics['policy']} on {name}", figures, note, [curves, maps], tables)
