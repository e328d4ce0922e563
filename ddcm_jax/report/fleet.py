"""A fleet's report shows lost requests and idle cars, and the dispatcher's training if any."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import pandas as pd
from markupsafe import Markup

from ddcm_jax.api.dispatching import Dispatch
from ddcm_jax.api.fleet_learning import DispatcherTraining
from ddcm_jax.api.zone_results import zone_results
from ddcm_jax.report.charts import BLACK, BLUE, PALETTE, heat_map, learning_curve
from ddcm_jax.report.layout import headline_figures, page, text_table
from ddcm_jax.report.maps import BLUES, ORANGES, Maps

MAX_COLUMNS = 48
FIGURES = {
    "fulfilment": ("fulfilment", ".2%"),
    "fulfilment_std_error": ("standard error", ".2%"),
    "upper_bound": ("upper bound", ".2%"),
    "pickup_wait_minutes": ("minutes to pick-up", ".2f"),
    "empty_minutes_per_match": ("empty minutes per match", ".2f"),
    "reward_per_day": ("reward per day", ",.0f"),
    "reward_bound": ("its bound", ",.0f"),
    "hindsight_reward": ("its bound in hindsight", ",.0f"),
    "cars": ("cars", ","),
    "train_seconds": ("seconds of training", ".1f"),
}


def _by_zone_and_time(result: Dispatch, column: str, title: str, colour: str) -> Markup:
    fleet = result.fleet
    width = next(w for w in (1, 2, 5, 10, 15, 30, 60, 120, 240) if w * MAX_COLUMNS >= fleet.horizon)
    edges = np.append(np.arange(0, fleet.horizon, width), fleet.horizon)
    values = result.zones[column].to_numpy().reshape(fleet.horizon, -1)
    means = np.add.reduceat(values, edges[:-1]) / np.diff(edges)[:, None]
    return heat_map(title, edges.tolist(), pd.DataFrame(means.T, fleet.zones), colour)


def _maps(maps: Maps, result: Dispatch) -> Iterator[list[Markup]]:
    zones = zone_results(result).zones
    for name, colours in (("lost_requests", ORANGES), ("idle_cars", BLUES)):
        parts = zones.filter(like=f"{name}_")
        titles = (
            own.replace(name, f"{name}, minutes").replace("_", " ").capitalize() for own in parts
        )
        yield [
            maps.shaded(title, parts[own], "", colours, parts)
            for title, own in zip(titles, parts, strict=True)
        ]


def _learning_curves(training: DispatcherTraining) -> list[Markup]:
    """Chart the whole training run, and then its end, where the policies differ only slightly."""
    curves, others = training.curves.dropna(), training.policies[1:].dropna(subset="fulfilment")
    if curves.empty:
        return []
    levels = dict(zip(others.policy, zip(100 * others.fulfilment, cycle(PALETTE)), strict=True))
    if (bound := training.metrics["upper_bound"]) is not None:
        levels["upper bound"] = (100 * float(bound), BLACK)
    percent = 100 * curves.set_index("episodes").fulfilment.rename(training.metrics["learner"])
    late = percent[percent.index >= percent.index[-1] / 20]
    near = {policy: line for policy, line in levels.items() if line[0] > percent.iloc[-1] - 10}
    title, unit = "Fulfilment while training, in percent", "days of training"
    return [
        learning_curve(title, unit, percent, levels, "linear"),
        learning_curve("The same, closer", unit, late, near, "linear"),
    ]


def fleet_page(name: str, result: Dispatch, training: DispatcherTraining | None) -> str:
    metrics = (training or result).metrics
    figures = headline_figures(metrics, FIGURES)
    by_time = [
        _by_zone_and_time(result, "lost_requests", "Lost requests per minute, by zone", PALETTE[1]),
        _by_zone_and_time(result, "idle_cars", "Idle cars, by zone", BLUE),
    ]
    curves, tables = [], []
    if training:
        curves, keys = _learning_curves(training), training.policies.columns[1:]
        policies = training.policies.rename(columns={key: FIGURES[key][0] for key in keys})
        styles = {"policy": ""} | dict(FIGURES[key] for key in keys)
        tables = [text_table("Policies", "All on the same days.", policies, styles)]
    days = "recorded days" if result.fleet.recorded else "days"
    note = f"Means over {metrics['days']:,} {days}, with seed {metrics['seed']}."
    maps, warnings = Maps.of(result)
    sections = [curves, by_time, *(_maps(maps, result) if maps else [])]
    note += maps.note if maps else ""
    return page(
        f"Dispatch: {metrics['policy']} on {name}", figures, note, sections, tables, warnings
    )
