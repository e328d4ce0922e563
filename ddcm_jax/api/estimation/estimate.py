"""Estimate a region's parameters from its diaries, and get tables back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.api.estimation.diagnosis import (
    parameter_notes,
    steep_rates,
    values_of_time,
    wrong_signs,
)
from ddcm_jax.api.estimation.inference import Inference, infer
from ddcm_jax.api.estimation.information import (
    Information,
    feature_sizes,
    observed_information,
    simulated_information,
)
from ddcm_jax.api.estimation.likelihood import (
    MAX_MOVE_MINUTES,
    Likelihood,
    is_linear,
    is_logit,
    typical_trip_cost,
)
from ddcm_jax.api.estimation.scoring import (
    check_holdout,
    held_out,
    null_log_likelihood,
    per_diary,
    person_scores,
)
from ddcm_jax.api.estimation.search import Position, maximise
from ddcm_jax.api.estimation.validation import fit_table, validation_table
from ddcm_jax.api.simulation import check_run, time_metrics
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import Fraction, Seed, checked, one_of, whole_number
from ddcm_jax.day.types import CLASS_PREFIX, Region
from ddcm_jax.day.utility_checks import check_behaviour, check_utility
from ddcm_jax.io.diaries import read_survey
from ddcm_jax.io.estimates import covariance_table, parameter_table, search_space
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.person_columns import person_groups, with_purpose
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.journal import work_seconds
from ddcm_jax.runtime.progress import progress_bar

ITERATIONS = 500
CONVERGED_WITHIN = 0.02  # the distance from the maximum, in standard errors
ATTEMPTS, DRAWN_ITERATIONS = 3, 5
METHODS = ("auto", "exact", "simulated", "none")  # for standard errors
MAX_EXACT_PARAMETERS = 12  # up to which a gradient for each costs less than simulating does
# The days that are drawn for a step of the search, and at least for the standard errors.
SEARCH_DAYS, ERROR_DAYS, DAYS_PER_DIARY = 6_000, 60_000, 32
SEARCH_PARAMETERS = 50  # more than these need more days, or noise would steer the search
MAX_PARTIAL_SHARE = 0.15  # of the diaries, up to which simulated errors are close enough
CLASS_STARTS, START_SPREAD = 5, 0.7  # the second is in the utility of a day that has the feature
SAME_MAXIMUM = 0.1  # a difference in the log-likelihood


@dataclass(frozen=True, repr=False)
class Estimate:
    """The maximum-likelihood estimates and their diagnostics, as `estimate` returns them.

    Attributes:
        region: The region with the estimated parameters.
        parameters: The parameter table, with standard errors, t-statistics and notes.
        covariance: The covariance of the estimates that are not at a bound.
        values_of_time: The money per hour for each segment and mode, with standard errors.
        fit: The observed and the expected trips and hours, per diary.
        validation: The survey beside the model, as `validate` gives it.
        persons: Each person's log-likelihood, and their posterior share in each latent class.
        partial: The diaries of which only the allowed parts were used, each with its reason.
        skipped: The diaries that were not used, each with its reason.
        moved: The trips whose departures were moved to fit the rules.
        warnings: Sentences on non-convergence, identification, wrong signs and steep rates.
        metrics: The figures that `ddcm` writes to `metrics.json`.
    """

    region: Region
    parameters: pd.DataFrame
    covariance: pd.DataFrame
    values_of_time: pd.DataFrame
    fit: pd.DataFrame
    validation: pd.DataFrame
    persons: pd.DataFrame
    partial: pd.DataFrame
    skipped: pd.DataFrame
    moved: pd.DataFrame
    warnings: list[str]
    metrics: Metrics


def _simulates(region: Region, method: str) -> bool:
    """Whether simulated days are to give the information matrix, at least during the search."""
    if method == "simulated" and not is_logit(region):
        raise InputError(
            "estimate.standard_errors: simulated days give them only with the built-in utility, "
            "a discount of 1, and no nests or latent classes; use exact"
        )
    is_large = int(np.count_nonzero(~search_space(region).fixed)) > MAX_EXACT_PARAMETERS
    return method == "simulated" or (is_large and is_linear(region))


def _from_zeros(likelihood: Likelihood) -> Float[np.ndarray, "free"]:
    """Zeros, but with a cost for each trip if the free parameters can give one.

    At zeros everyone would travel all day, which is slow to compute and far from any survey.
    """
    region, features, diaries = likelihood.region, likelihood.features, likelihood.diaries
    trips = np.bincount(diaries.visits.person, diaries.visits.trips)
    size = np.linalg.norm(features, axis=0).clip(1e-9)
    each_trip = np.linalg.lstsq(features / size, trips, rcond=1e-5)[0] / size
    can = is_linear(region) and np.allclose(features @ each_trip, trips, atol=1e-2)
    is_scale = np.isin(likelihood.names, [f"{name_key(nest.name)}.scale" for nest in region.nests])
    values = is_scale - can * typical_trip_cost(region) * each_trip
    return values.clip(likelihood.lower, likelihood.upper)


def _starts(
    likelihood: Likelihood, first: Float[np.ndarray, "free"], count: int, seed: int
) -> Float[np.ndarray, "starts free"]:
    """The first, and others in which the classes' rows, or else all rows, are moved at random."""
    is_moved = np.array(
        [owner.startswith(CLASS_PREFIX) for _, owner in likelihood.cells.rows], bool
    )
    spread = START_SPREAD / feature_sizes(likelihood.features / likelihood.diaries.days[:, None])
    is_moved |= not is_moved.any()
    moves = (
        np.random.default_rng(seed).normal(size=(count, len(first)))
        * (np.arange(count) > 0)[:, None]
    )
    moves *= is_moved * spread / math.sqrt(max(is_moved.sum() / 4, 1))
    return (first + moves).clip(likelihood.lower, likelihood.upper)


def _search(
    likelihood: Likelihood,
    starts: Float[np.ndarray, "starts free"],
    iterations: int,
    simulates: bool,
    method: str,
) -> tuple[Position, Inference, int]:
    """It also counts the starts from which the best maximum was reached."""
    observed, days = observed_information(likelihood), likelihood.diaries.days

    def refresh(at: Position, distance: float) -> Float[np.ndarray, "free free"]:
        # Far away, the mean of the curvatures here and at the top neither overshoots nor crawls.
        share = np.clip(distance**2 / days.sum(), 0.02, 0.5)
        each = max(
            round(SEARCH_DAYS * max(len(observed) / SEARCH_PARAMETERS, 1) ** 1.5) // len(days), 2
        )
        drawn = simulated_information(likelihood, at.values, each, at.iterations).matrix
        lacking = np.diag(
            np.diag(observed) * (np.diag(drawn) == 0)
        )  # as for scales and memberships
        return (1 - share) * (drawn + lacking) + share * observed

    # With nests or classes, drawn days give only part of the curvature, and BFGS soon does better.
    drawn_for = iterations if is_logit(likelihood.region) else min(iterations, DRAWN_ITERATIONS)

    def climb(at: Position) -> Position:
        if simulates:
            at = maximise(likelihood, at, drawn_for, refresh)
        return (
            at
            if simulates and at.iterations < drawn_for
            else maximise(likelihood, at, iterations, None)
        )

    tops = [climb(Position(start, likelihood.at(start), observed, 0)) for start in starts]
    at = max(tops, key=lambda own: own.point.log_likelihood)
    reached = sum(own.point.log_likelihood > at.point.log_likelihood - SAME_MAXIMUM for own in tops)
    for attempt in range(ATTEMPTS):
        at = climb(at) if attempt else at
        given = Information(at.information, at.information) if method == "none" else None
        if method == "simulated":
            each = max(ERROR_DAYS // len(days), round(DAYS_PER_DIARY * days.mean()))
            given = simulated_information(likelihood, at.values, each, 0)
        inference = infer(likelihood, at.values, at.point, given)
        if inference.distance < CONVERGED_WITHIN or at.iterations >= iterations:
            break
        at = at._replace(information=inference.information)
    return at, inference, reached


def estimate(
    region: Region,
    diaries: TableSource | None = None,
    *,
    from_zeros: bool = False,
    iterations: int = ITERATIONS,
    standard_errors: str = "auto",
    max_move_minutes: float = MAX_MOVE_MINUTES,
    partial_diaries: bool = True,
    holdout: float = 0.0,
    starts: int | None = None,
    by: Sequence[str] = (),
    seed: int = 0,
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
        partial_diaries: Whether to use the allowed parts of diaries that break the rules.
        holdout: The share of households to leave out of the estimation, and to score afterwards.
        starts: How many starting points to try. None tries 5 with latent classes, and else 1.
        by: Columns of the persons, or conditions on them, by which the validation is also given.
        seed: The random seed of the holdout, the starts and the validation.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The estimates and their diagnostics.
    """
    iterations = whole_number("estimate.iterations", iterations, 0, 10**6)
    started = work_seconds()
    method = checked("estimate.standard_errors", standard_errors, str, one_of("method", *METHODS))
    holdout, seed = checked("estimate.holdout", holdout, Fraction), checked("seed", seed, Seed)
    count = CLASS_STARTS if region.latent_classes else 1
    count = count if starts is None else whole_number("estimate.starts", starts, 1, 1_000)
    check_run(region, batch_size)
    simulates, survey = _simulates(region, method), read_survey(region, diaries)
    groups = person_groups(region, with_purpose(by)[1], "by")
    is_held = held_out(region, holdout, seed)
    check_holdout(is_held[survey.diaries.person], holdout)
    likelihood_of = partial(
        Likelihood,
        diaries=diaries,
        max_move_minutes=max_move_minutes,
        partial_diaries=partial_diaries,
        batch_size=batch_size,
    )
    is_auto = method == "auto"
    if is_auto:
        method = "simulated" if simulates and is_logit(region) else "exact"
    with progress_bar(None, progress, desc="estimating", unit=" gradients") as bar:
        searched = (
            region if simulates and method != "exact" else region.replace(precision="float64")
        )
        likelihood = likelihood_of(searched.take_persons(np.flatnonzero(~is_held)))
        screening = likelihood.screening
        if is_auto and len(screening.partly_used()) > MAX_PARTIAL_SHARE * screening.used.sum():
            method, likelihood.region = "exact", likelihood.region.replace(precision="float64")

        def report(log_likelihood: float) -> None:
            bar.set_postfix_str(f"log-likelihood {log_likelihood:,.2f}", refresh=False)
            bar.update()

        likelihood.report = report
        first = _from_zeros(likelihood) if from_zeros else likelihood.start
        at, inference, reached = _search(
            likelihood, _starts(likelihood, first, count, seed), iterations, simulates, method
        )
    values, spent = at.values, at.iterations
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
    table = parameter_table(table)

    region = region.replace(parameters=likelihood.cells.written(values))
    region = region.with_table("parameters", frame_table("the estimates", table))
    names, warnings = np.array(likelihood.names, object), wrong_signs(region) + steep_rates(region)
    if not inference.identified.all():
        warnings.insert(0, f"The data cannot identify {', '.join(names[~inference.identified])}.")
    if not converged:
        warnings.insert(0, f"The search did not converge in {spent} iterations.")
    if count > 1 and reached == 1:
        warnings.append(
            f"Only one of {count} starts reached this maximum, so there may be a higher one."
        )
    scores, null = person_scores(likelihood, values, False), null_log_likelihood(likelihood)
    on_holdout: Metrics = {}
    if holdout:
        held = person_scores(
            likelihood_of(region.take_persons(np.flatnonzero(is_held))), values, True
        )
        on_holdout["holdout_log_likelihood_per_diary"] = per_diary(held, held.log_likelihood)[0]
        on_holdout["holdout_diaries"] = int(held.diaries.sum())
        scores = pd.concat([scores, held], ignore_index=True)
        groups["held_out"] = pd.Categorical.from_codes(is_held * 1, ["no", "yes"])
    try:
        check_behaviour(region)
    except InputError as error:
        raise InputError(
            f"{error}. Give its rows for segments or classes narrower bounds"
        ) from None
    fit = fit_table(region.replace(precision=likelihood.region.precision), survey, batch_size)
    validation = validation_table(region, survey, groups, None, seed, batch_size)
    used, counted = int(screening.used.sum()), len(values) - inference.flat_directions
    (moved, moves), visits = screening.moves(), likelihood.diaries.visits
    metrics: Metrics = {
        "log_likelihood": inference.log_likelihood,
        "log_likelihood_per_diary": inference.log_likelihood / used,
        "null_log_likelihood": null,
        "rho_squared": 1 - inference.log_likelihood / null if null < 0 else None,
        **on_holdout,
        "converged": bool(converged),
        "diaries_used": used,
        "diaries_partly_used": len(partly_used := screening.partly_used()),
        "diaries_skipped": len(screening.used) - used,
        "diaries_at_home": int(
            (visits.is_morning & (visits.end == region.rules.clock.steps)).sum()
        ),
        **moves,
        "free_parameters": len(values),
        "unidentified_parameters": int((~inference.identified).sum()),
        "aic": 2 * counted - 2 * inference.log_likelihood,
        "bic": math.log(used) * counted - 2 * inference.log_likelihood,
        "standard_errors": method,
        "iterations": spent,
        "starts": count,
        "starts_at_maximum": int(reached),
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
    return Estimate(
        region,
        table,
        matrix,
        time_values,
        fit,
        validation,
        scores,
        partly_used,
        skipped,
        moved,
        warnings,
        metrics,
    )
