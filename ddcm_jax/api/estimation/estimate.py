"""Estimate a region's parameters from its diaries, and get tables back."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.api.estimation.diagnosis import (
    fit_table,
    parameter_notes,
    values_of_time,
    wrong_signs,
)
from ddcm_jax.api.estimation.inference import Inference, infer
from ddcm_jax.api.estimation.information import (
    Information,
    observed_information,
    simulated_information,
)
from ddcm_jax.api.estimation.likelihood import MAX_MOVE_MINUTES, Likelihood, is_concave
from ddcm_jax.api.estimation.search import Position, maximise
from ddcm_jax.api.simulation import time_metrics
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import checked, one_of, whole_number
from ddcm_jax.day.types import EVERYONE, Region
from ddcm_jax.day.utility_checks import check_utility
from ddcm_jax.io.estimates import covariance_table, search_space
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.journal import work_seconds
from ddcm_jax.runtime.progress import progress_bar

ITERATIONS = 500
CONVERGED_WITHIN = 0.02  # the distance from the maximum, in standard errors
ATTEMPTS = 3
METHODS = ("auto", "exact", "simulated", "none")  # for standard errors
MAX_EXACT_PARAMETERS = 12  # up to which a gradient for each costs less than simulating does
# The days that are drawn for a step of the search, and at least for the standard errors.
SEARCH_DAYS, ERROR_DAYS, DAYS_PER_DIARY = 6_000, 60_000, 32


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


def _simulates(region: Region, method: str) -> bool:
    """Whether simulated days are to give the information matrix, at least during the search."""
    if method == "simulated" and not is_concave(region):
        raise InputError(
            "estimate.standard_errors: simulated days give them only with the built-in utility "
            "and a discount of 1; use exact"
        )
    is_large = int(np.count_nonzero(~search_space(region).fixed)) > MAX_EXACT_PARAMETERS
    return method == "simulated" or (is_large and is_concave(region))


def _from_zeros(likelihood: Likelihood) -> Float[np.ndarray, "free"]:
    """Zeros, but with a cost for each trip if the free parameters can give one.

    At zeros everyone would travel all day, which is slow to compute and far from any survey.
    """
    region, features, diaries = likelihood.region, likelihood.features, likelihood.diaries
    trips = np.diff(diaries.first_visit) - diaries.days
    size = np.linalg.norm(features, axis=0).clip(1e-9)
    each_trip = np.linalg.lstsq(features / size, trips, rcond=1e-5)[0] / size
    can = is_concave(region) and np.allclose(features @ each_trip, trips, atol=1e-2)
    cost = 1 + math.log(len(region.zones) * len(region.modes) * len(region.activities))
    return (0.0 - can * cost * each_trip).clip(likelihood.lower, likelihood.upper)


def _search(
    likelihood: Likelihood,
    start: Float[np.ndarray, "free"],
    iterations: int,
    simulates: bool,
    method: str,
) -> tuple[Position, Inference]:
    observed, days = observed_information(likelihood), likelihood.diaries.days

    def refresh(at: Position, distance: float) -> Float[np.ndarray, "free free"]:
        # Far away, the mean of the curvatures here and at the top neither overshoots nor crawls.
        share = np.clip(distance**2 / days.sum(), 0.02, 0.5)
        each = max(SEARCH_DAYS // len(days), 2)
        drawn = simulated_information(likelihood, at.values, each, at.iterations).matrix
        return (1 - share) * drawn + share * observed

    at = Position(start, likelihood.at(start), observed, 0)
    for _ in range(ATTEMPTS):
        at = maximise(likelihood, at, iterations, refresh if simulates else None)
        given = Information(at.information, at.information) if method == "none" else None
        if method == "simulated":
            each = max(ERROR_DAYS // len(days), round(DAYS_PER_DIARY * days.mean()))
            given = simulated_information(likelihood, at.values, each, 0)
        inference = infer(likelihood, at.values, at.point, given)
        if inference.distance < CONVERGED_WITHIN or at.iterations >= iterations:
            break
        at = at._replace(information=inference.information)
    return at, inference


def estimate(
    region: Region,
    diaries: TableSource | None = None,
    *,
    from_zeros: bool = False,
    iterations: int = ITERATIONS,
    standard_errors: str = "auto",
    max_move_minutes: float = MAX_MOVE_MINUTES,
    batch_size: int | None = None,
    progress: bool = False,
) -> Estimate:
    """Estimate a region's free parameters by full-information maximum likelihood.

    Args:
        region: The region, whose parameter table gives the starting values and the bounds.
        diaries: The observed trips, as a file or a frame. None uses the region's own.
        from_zeros: Whether to start the free parameters at 0 instead.
        iterations: The limit on the iterations of the search.
        standard_errors: "exact", "simulated", "none", or "auto" for the faster of the first two.
        max_move_minutes: How far a departure may be moved to make a diary fit the rules.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The estimates and their diagnostics.
    """
    iterations = whole_number("estimate.iterations", iterations, 0, 10**6)
    started = work_seconds()
    method = checked("estimate.standard_errors", standard_errors, str, one_of("method", *METHODS))
    simulates = _simulates(region, method)
    if method == "auto":
        method = "simulated" if simulates else "exact"
    with progress_bar(None, progress, desc="estimating", unit=" gradients") as bar:
        searched = (
            region if simulates and method != "exact" else region.replace(precision="float64")
        )
        likelihood = Likelihood(
            searched, diaries, max_move_minutes=max_move_minutes, batch_size=batch_size
        )

        def report(log_likelihood: float) -> None:
            bar.set_postfix_str(f"log-likelihood {log_likelihood:,.2f}", refresh=False)
            bar.update()

        likelihood.report = report
        start = _from_zeros(likelihood) if from_zeros else likelihood.start
        (values, _, _, spent), inference = _search(likelihood, start, iterations, simulates, method)
    converged = inference.distance < CONVERGED_WITHIN

    check_utility(likelihood.region_at(values))  # a fault may show only away from the start
    # With unequal weights the inverse Hessian is not the estimate's covariance.
    weighted = np.ptp(likelihood.region.persons.weight) > 1e-9
    covariance = inference.robust_covariance if weighted else inference.covariance
    inside = ~inference.at_bound & (method != "none")
    known = inference.identified & inside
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
        "standard_errors": method,
        "iterations": spent,
        "gradients": likelihood.evaluations,
        "seconds": work_seconds() - started - likelihood.compile_seconds,
        "compile_seconds": likelihood.compile_seconds,
        **time_metrics(region.clock),
        "device": device_name(),
    }
    if method == "none":
        covariance = np.full_like(covariance, np.nan)
    table, skipped = table.astype({"fixed": int}), screening.skipped()
    matrix = covariance_table([*names[inside]], values[inside], covariance[np.ix_(inside, inside)])
    time_values = values_of_time(likelihood, values, covariance)
    return Estimate(region, table, matrix, time_values, fit, skipped, moved, warnings, metrics)
