"""Maximise the likelihood with L-BFGS-B, preconditioned by the information matrix."""

import numpy as np
import scipy  # which imports its parts when they are first used
from jaxtyping import Bool, Float

from ddcm_jax.api.estimation.likelihood import Likelihood
from ddcm_jax.day.utility import default_utility

SLOPE_TOLERANCE = 1e-3  # per standard error, roughly
PERSONS_PER_TRAIT = 10


def approximate_information(likelihood: Likelihood) -> Float[np.ndarray, "free free"]:
    """Approximate the information matrix by the covariance of the observed days' features.

    The information is that covariance for a given person, so persons' traits are regressed out.
    """
    persons = likelihood.region.persons
    days = likelihood.diaries.days
    features = likelihood.features
    agenda = persons.agenda
    traits = [*persons.owns.T, *(persons.segment == own for own in np.unique(persons.segment))]
    listed = np.arange(agenda.zone.shape[1]) < agenda.length[:, None]
    for activity in np.unique(agenda.activity[listed]):
        own = listed & (agenda.activity == activity)
        traits += [(own * by).sum(axis=1) for by in (1, agenda.min_steps, agenda.first_start)]
    given = np.column_stack(traits[: len(days) // PERSONS_PER_TRAIT + 1]) * days[:, None] * 1.0
    rest = features - given @ np.linalg.lstsq(given, features)[0]
    information = rest.T @ (persons.weight[:, None] * rest)
    squares = persons.weight @ features**2
    least = 1e-4 * np.diag(information) + 1e-6 * squares + days.sum() * (squares == 0)
    return information + np.diag(least)


def _axes(
    information: Float[np.ndarray, "free free"], bounded: Bool[np.ndarray, "free"]
) -> Float[np.ndarray, "free free"]:
    """Return search axes one standard error long. Only its own axis moves a bounded parameter."""
    loose, held = np.flatnonzero(~bounded), np.flatnonzero(bounded)
    root = scipy.linalg.cholesky(information[np.ix_(loose, loose)])
    axes = np.diag(bounded.astype(float))
    axes[np.ix_(loose, loose)] = scipy.linalg.solve_triangular(root, np.eye(len(loose)))
    cross = np.ix_(loose, held)
    axes[cross] = -scipy.linalg.cho_solve((root, False), information[cross])
    return axes / np.sqrt(np.einsum("ik,ij,jk->k", axes, information, axes))


def _maximise_within(
    likelihood: Likelihood,
    start: Float[np.ndarray, "free"],
    information: Float[np.ndarray, "free free"],
    bounded: Bool[np.ndarray, "free"],
    iterations: int,
) -> tuple[Float[np.ndarray, "free"], int]:
    axes = _axes(information, bounded)
    lower = np.where(bounded, likelihood.lower, -np.inf)
    upper = np.where(bounded, likelihood.upper, np.inf)
    ends = [(end - start) / np.diag(axes) for end in (lower, upper)]

    def values(position: np.ndarray) -> np.ndarray:
        at_ends = [position <= ends[0], position >= ends[1]]
        return np.select(at_ends, [lower, upper], start + axes @ position)

    def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        log_likelihood, gradient = likelihood(values(position))
        return -log_likelihood, -axes.T @ gradient

    options = {"maxcor": 100, "maxiter": iterations, "gtol": SLOPE_TOLERANCE, "ftol": 1e-14}
    bounds = np.column_stack(ends)
    found = scipy.optimize.minimize(
        loss, 0 * start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return values(found.x), found.get("nit", 0)


def maximise(
    likelihood: Likelihood,
    values: Float[np.ndarray, "free"],
    information: Float[np.ndarray, "free free"],
    iterations: int,
) -> tuple[Float[np.ndarray, "free"], int]:
    """Return the values that maximise the likelihood, and the number of iterations spent.

    A bound slows the search, so it is enforced only once it is broken. With a user's utility
    function, which may be undefined beyond a bound, all bounds hold from the start.
    """
    lower, upper, spent = likelihood.lower, likelihood.upper, 0
    bounded = (values <= lower) | (values >= upper)
    if likelihood.region.utility_fn is not default_utility:
        bounded = np.isfinite(lower) | np.isfinite(upper)
    while spent < iterations and len(values):
        remaining = iterations - spent
        values, more = _maximise_within(likelihood, values, information, bounded, remaining)
        broken = (values < lower) | (values > upper)
        values, bounded, spent = values.clip(lower, upper), bounded | broken, spent + more
        if not broken.any():
            break
    return values, spent
