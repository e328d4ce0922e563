"""Estimate a region's parameters from its diaries, and get tables back."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ddcm_jax.api.estimation.diagnosis import (
    fit_table,
    parameter_notes,
    values_of_time,
    wrong_signs,
)
from ddcm_jax.api.estimation.inference import infer
from ddcm_jax.api.estimation.likelihood import MAX_MOVE_MINUTES, Likelihood
from ddcm_jax.api.estimation.search import approximate_information, maximise
from ddcm_jax.api.simulation import time_metrics
from ddcm_jax.core.settings import whole_number
from ddcm_jax.day.types import EVERYONE, Region
from ddcm_jax.day.utility_checks import check_utility
from ddcm_jax.io.estimates import covariance_table
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.journal import work_seconds
from ddcm_jax.runtime.progress import progress_bar

ITERATIONS = 500
CONVERGED_WITHIN = 0.02  # the distance from the maximum, in standard errors
ATTEMPTS = 3


@dataclass(frozen=True, repr=False)
class Estimate:
    """The maximum-likelihood estimates and their diagnostics, as `estimate` returns them.

    Attributes:
        region: The region with the estimated parameters.
        parameters: The parameter table, with standard errors, t-statistics and notes.
        covariance: The covariance of the estimates that are not at a bound.
        values_of_time: The money per hour for each segment and mode, with standard errors.
        fit: The observed and the expected trips and hours, per diary.
        skipped: The diaries that were not used, each with its reason.
        moved: The trips whose departures were moved to fit the rules.
        warnings: Sentences on non-convergence, unidentified parameters and wrong signs.
        metrics: The figures that `ddcm` writes to `metrics.json`.
    """

    region: Region
    parameters: pd.DataFrame
    covariance: pd.DataFrame
    values_of_time: pd.DataFrame
    fit: pd.DataFrame
    skipped: pd.DataFrame
    moved: pd.DataFrame
    warnings: list[str]
    metrics: Metrics


def estimate(
    region: Region,
    diaries: TableSource | None = None,
    *,
    from_zeros: bool = False,
    iterations: int = ITERATIONS,
    max_move_minutes: float = MAX_MOVE_MINUTES,
    batch_size: int | None = None,
    progress: bool = False,
) -> Estimate:
    """Estimate a region's free parameters by full-information maximum likelihood, in float64.

    Args:
        region: The region, whose parameter table gives the starting values and the bounds.
        diaries: The observed trips, as a file or a frame. None uses the region's own.
        from_zeros: Whether to start the free parameters at 0 instead.
        iterations: The limit on the iterations of L-BFGS-B.
        max_move_minutes: How far a departure may be moved to make a diary fit the rules.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The estimates and their diagnostics.
    """
    iterations = whole_number("estimate.iterations", iterations, 0, 10**6)
    started = work_seconds()
    with progress_bar(None, progress, desc="estimating", unit=" gradients") as bar:
        precise = region.replace(precision="float64")
        likelihood = Likelihood(
            precise, diaries, max_move_minutes=max_move_minutes, batch_size=batch_size
        )
        likelihood.advance = bar.update
        values = (likelihood.start * (not from_zeros)).clip(likelihood.lower, likelihood.upper)
        information, spent = approximate_information(likelihood), 0
        for _ in range(ATTEMPTS):
            values, more = maximise(likelihood, values, information, iterations - spent)
            inference, spent = infer(likelihood, values), spent + more
            information, converged = inference.information, inference.distance < CONVERGED_WITHIN
            if converged or spent >= iterations:
                break

    check_utility(likelihood.region_at(values))  # a fault may show only away from the start
    # With unequal weights the inverse Hessian is not the estimate's covariance.
    weighted = np.ptp(likelihood.region.persons.weight) > 1e-9
    covariance = inference.robust_covariance if weighted else inference.covariance
    inside, known = ~inference.at_bound, inference.identified & ~inference.at_bound
    free = pd.DataFrame({"value": values}, likelihood.space.index[~likelihood.space.fixed])
    for prefix, matrix in (("", covariance), ("robust_", inference.robust_covariance)):
        free[f"{prefix}std_error"] = np.sqrt(np.where(known, np.diag(matrix), np.nan))
        free[f"{prefix}t_statistic"] = values / free[f"{prefix}std_error"]
    free["note"] = parameter_notes(likelihood.names, inference)
    table = likelihood.space.join(free.drop(columns="value")).fillna({"note": ""})
    table.loc[free.index, "value"] = values
    table = table.assign(segment=table.segment.mask(table.segment == EVERYONE, ""))

    region = region.replace(parameters=likelihood.cells.written(values))
    region = region.with_table("parameters", frame_table("the estimates", table))
    names, warnings = np.array(likelihood.names, object), wrong_signs(region)
    if not inference.identified.all():
        warnings.insert(0, f"The data cannot identify {', '.join(names[~inference.identified])}.")
    if not converged:
        warnings.insert(0, f"The search did not converge in {spent} iterations.")
    screening, fit = likelihood.screening, fit_table(likelihood, values)
    used, counted = int(screening.used.sum()), len(values) - inference.flat_directions
    (moved, moves), visits = screening.moves(), likelihood.diaries.visits
    metrics: Metrics = {
        "log_likelihood": inference.log_likelihood,
        "converged": bool(converged),
        "diaries_used": used,
        "diaries_skipped": len(screening.used) - used,
        "diaries_at_home": int((visits.end - visits.arrive == region.rules.clock.steps).sum()),
        **moves,
        "free_parameters": len(values),
        "unidentified_parameters": int((~inference.identified).sum()),
        "aic": 2 * counted - 2 * inference.log_likelihood,
        "bic": math.log(used) * counted - 2 * inference.log_likelihood,
        "iterations": spent,
        "gradients": likelihood.evaluations,
        "seconds": work_seconds() - started - likelihood.compile_seconds,
        "compile_seconds": likelihood.compile_seconds,
        **time_metrics(region.clock),
        "device": device_name(),
    }
    table, skipped = table.astype({"fixed": int}), screening.skipped()
    matrix = covariance_table([*names[inside]], values[inside], covariance[np.ix_(inside, inside)])
    time_values = values_of_time(likelihood, values, covariance)
    return Estimate(region, table, matrix, time_values, fit, skipped, moved, warnings, metrics)
