"""How accurate continuous time is at each resolution, and how the grid's answers differ."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ddcm_jax as ddcm
from profiling.measure import Row, report
from tests.regions import STORED_VALUES, read_tables, reference_sf25

# By resolution: the limits on the mean and the largest error of logsums, and on that of mean trips.
TOLERANCES = {10: (0.02, 0.1, 0.005), 1: (0.01, 0.01, 0.001)}
MAX_WELFARE_SPREAD = 0.02
CHART_STEPS, CHART_PERSONS = (5, 10, 15, 20, 30), 200


def _cases(folders: list[Path]) -> Iterator[tuple[str, dict[str, pd.DataFrame], Path]]:
    tables = reference_sf25()
    short = tables | {"activities": tables["activities"].assign(min_minutes=1)}
    yield "`sf25`", tables, STORED_VALUES / "sf25_expected_continuous.csv"
    yield "`sf25` with stays of a minute", short, STORED_VALUES / "sf25_expected_short_stays.csv"
    for folder in folders:
        yield f"`{folder.name}`", read_tables(folder), folder / "expected_continuous.csv"


def accuracy_rows(folders: list[Path]) -> Iterator[Row]:
    for label, tables, file in _cases(folders):
        wanted = pd.read_csv(file, dtype={"person": str})
        for resolution, limits in TOLERANCES.items():
            region = ddcm.load_region(tables, resolution_minutes=resolution)
            rows = pd.Index(region.person_ids).get_indexer(wanted.person)
            found = ddcm.expect(region.take_persons(rows)).persons
            error = np.abs(found.logsum - wanted.logsum).to_numpy()
            errors = (error.mean(), error.max(), abs(found.trips.mean() / wanted.trips.mean() - 1))
            row = {
                "region": label,
                "persons": str(len(rows)),
                "resolution": str(resolution),
                "mean error of logsums": f"{errors[0]:.4f}",
                "largest": f"{errors[1]:.4f}",
                "error of mean trips": f"{errors[2]:.3%}",
            }
            yield (
                row,
                [f"{label} at {resolution}: too inaccurate"]
                * (not np.less_equal(errors, limits).all()),
            )


def answers(**model: object) -> tuple[float, float]:
    """Trips a day on sf25, and the mean logsum gained by walking 5% faster."""
    base = ddcm.load_region("sf25", persons=CHART_PERSONS, **model)
    result = ddcm.compare(base, ddcm.edit_region(base, "minutes", mode="walk", scale=0.95))
    trips = result.trips.query("by == 'all'").base.item() / result.welfare.persons[0]
    return trips, result.metrics["logsum_change"]


def welfare_rows(chart: Path | None) -> Iterator[Row]:
    steps = CHART_STEPS if chart else CHART_STEPS[:3]
    found = {
        name: np.array([answers(**{setting: step}) for step in steps])
        for name, setting in {"continuous": "resolution_minutes", "grid": "step_minutes"}.items()
    }
    for name, own in found.items():
        spread = np.ptp(own[:3, 1]) / own[:3, 1].min()
        row = {"gain from faster walking": name}
        row |= {
            f"{step} minutes": f"{gain:.4f}" for step, gain in zip(steps, own[:, 1], strict=True)
        }
        missed = name == "continuous" and spread > MAX_WELFARE_SPREAD
        yield row | {"spread from 5 to 15": f"{spread:.1%}"}, ["the gain varies"] * bool(missed)
    if chart:
        figure = Figure((8, 3.2), layout="constrained")
        titles = ("Trips a day", "Logsum gained by walking 5% faster")
        for column, axes in enumerate(figure.subplots(1, 2)):
            for (name, own), colour in zip(found.items(), ("#0072b2", "#e69f00"), strict=True):
                axes.plot(steps, own[:, column], "o-", color=colour, label=name)
            axes.set(title=titles[column], xlabel="resolution or step, minutes", xticks=steps)
            axes.set_ylim(bottom=0)
            axes.spines[["top", "right"]].set_visible(False)
        figure.axes[0].legend(frameon=False)
        figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="with an expected_continuous.csv")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the answers in")
    options = parser.parse_args()
    report(accuracy_rows(options.folders), welfare_rows(options.chart))
