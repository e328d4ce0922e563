"""Estimate surveys simulated from known parameters, and measure bias and coverage."""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

import ddcm_jax as ddcm
from ddcm_jax.io.folder import DATA
from profiling.measure import report

FALSE_ALARM = 0.01  # the chance that an unbiased estimator fails the test of bias
MIN_COVERAGE, MAX_COVERAGE = 0.93, 0.97


def _diaries(survey: ddcm.Simulation, minutes: int) -> pd.DataFrame:
    """The trips, with their departures rounded to so many minutes, as people report them."""
    unit, clock = max(60 * minutes, 1), survey.region.rules.clock
    second = np.minimum(np.rint(survey.trip_codes.depart / unit) * unit, clock.steps - unit)
    return survey.trips.assign(depart=[*map(clock.label, second)])


def rows(options: argparse.Namespace) -> Iterator[tuple[dict[str, str], list[str]]]:
    tables = {file.stem: pd.read_csv(file) for file in (DATA / "sf25").glob("*.csv")}
    tables["persons"]["diary_days"] = options.days
    region = ddcm.load_region(tables, persons=options.persons)
    surveys = (ddcm.simulate(region, days=options.days, seed=s) for s in range(options.surveys))
    found = [ddcm.estimate(region, _diaries(survey, options.rounding)) for survey in surveys]
    free = tables["parameters"].fixed == 0
    error = np.array([(own.parameters.value - tables["parameters"].value)[free] for own in found])
    bias = np.abs(stats.ttest_1samp(error, 0).statistic).max()
    max_bias = stats.t.isf(FALSE_ALARM / 2 / free.sum(), len(found) - 1)
    converged = sum(own.metrics["converged"] for own in found)
    for column in ("std_error", "robust_std_error"):
        spread = np.array([own.parameters[column][free] for own in found])
        coverage = np.mean(np.abs(error) < 1.96 * spread)
        row = {
            "intervals from": f"`{column}`",
            "converged": f"{converged} of {len(found)}",
            "95% intervals that cover": f"{coverage:.1%} of {error.size:,}",
            "spread / standard error": f"{np.median(error.std(0, ddof=1) / spread.mean(0)):.2f}",
            "largest t of a bias": f"{bias:.1f} (limit {max_bias:.1f})",
        }
        faults = ["a parameter is biased"] if bias > max_bias else []
        if not MIN_COVERAGE <= coverage <= MAX_COVERAGE or converged < len(found):
            faults.append(f"{column}: the coverage is off, or a search did not converge")
        yield row, faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"surveys": 30, "persons": 300, "days": 10, "rounding": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    report(rows(parser.parse_args()))
