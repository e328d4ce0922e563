"""Three ways to the information matrix, which is minus the log-likelihood's Hessian."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ddcm_jax.api.estimation.likelihood import Likelihood, Point
from ddcm_jax.engine.features import drawn_features

PERSONS_PER_TRAIT = 10
STEP = 1e-5  # of a finite difference, in the utility of a day that has the feature
MAX_DAYS_AT_A_TIME = 2**18


class Information(NamedTuple):
    matrix: Float[np.ndarray, "free free"]
    score_products: Float[np.ndarray, "free free"]  # summed over households, for the sandwich


def _score_products(
    likelihood: Likelihood, scores: Float[np.ndarray, "persons free"]
) -> Float[np.ndarray, "free free"]:
    by_household = np.zeros((likelihood.household.max() + 1, scores.shape[1]))
    np.add.at(by_household, likelihood.household, scores)
    return by_household.T @ by_household


def feature_sizes(features: Float[np.ndarray, "persons free"]) -> Float[np.ndarray, "free"]:
    """The root mean square of each feature over those who have it, or else 1."""
    seen = np.count_nonzero(features, axis=0)
    return np.where(seen > 0, np.sqrt((features**2).sum(axis=0) / seen.clip(1)), 1)


def observed_information(likelihood: Likelihood) -> Float[np.ndarray, "free free"]:
    """Approximate the information matrix by the covariance of the observed days' features.

    The information is that covariance for a given person, so persons' traits are regressed out.
    Parts of diaries differ in the hours that they cover, so they count only if most are parts.
    """
    persons, days, features = (
        likelihood.region.persons,
        likelihood.diaries.days,
        likelihood.features,
    )
    agenda, counts = persons.agenda, likelihood.days_used == days
    counts |= counts.mean() < 0.5
    traits = [*persons.owns.T, *(persons.segment == own for own in np.unique(persons.segment))]
    listed = np.arange(agenda.zone.shape[1]) < agenda.length[:, None]
    for activity in np.unique(agenda.activity[listed]):
        own = listed & (agenda.activity == activity)
        traits += [(own * by).sum(axis=1) for by in (1, agenda.min_steps, agenda.first_start)]
    traits += persons.factors.values()
    given = (
        np.column_stack(traits[: counts.sum() // PERSONS_PER_TRAIT + 1]) * 1.0 * days[:, None]
    )[counts]
    rest = features[counts] - given @ np.linalg.lstsq(given, features[counts])[0]
    information = rest.T @ (persons.weight[counts, None] * rest) / counts.mean()
    squares = persons.weight @ features**2
    least = 1e-4 * np.diag(information) + 1e-6 * squares + days.sum() * (squares == 0)
    return information + np.diag(least)


def simulated_information(
    likelihood: Likelihood, values: Float[np.ndarray, "free"], days: int, seed: int
) -> Information:
    """Estimate it from at least so many `days` drawn for each person, if the model is a logit.

    A diary that is only partly used counts as that share of a day, with a score of the usual size.
    """
    region, surveyed = likelihood.region_at(values), likelihood.diaries.days
    weight, observed = region.persons.weight * surveyed, likelihood.features / surveyed[:, None]
    rounds = math.ceil(days / max(MAX_DAYS_AT_A_TIME // len(weight), 1))
    each, mean = math.ceil(days / rounds), np.zeros_like(observed)
    days = rounds * each
    is_whole, used = likelihood.days_used == surveyed, region.persons.weight * likelihood.days_used
    # A person's score is minus their mean, whose own variance would inflate the sandwich.
    weights = np.stack(
        [used, np.where(is_whole, -(weight**2) / days, region.persons.weight * used)]
    )
    squares = np.zeros((2, len(values), len(values)))

    def products(rows: Float[np.ndarray, "persons days free"]) -> Float[np.ndarray, "2 free free"]:
        """Their sums for the information, and for what the scores' products lack."""
        return np.stack(
            [np.tensordot(own[:, None, None] * rows, rows, ((0, 1), (0, 1))) for own in weights]
        )

    for own_seed in range(seed * rounds, (seed + 1) * rounds):
        changes = likelihood.cells.units()
        drawn, _, seconds = drawn_features(region, changes, each, own_seed, likelihood.batch_size)
        likelihood.compile_seconds += seconds
        drawn -= observed[:, None]
        squares += products(drawn)
        mean += drawn.sum(axis=1) / days
    information, lacking = (squares - days * products(mean[:, None])) / (days - 1)
    return Information(
        information, _score_products(likelihood, (weight * is_whole)[:, None] * mean) + lacking
    )


def exact_information(
    likelihood: Likelihood,
    values: Float[np.ndarray, "free"],
    here: Point,
    size: Float[np.ndarray, "free"],
    wanted: Bool[np.ndarray, "free"],
) -> Information:
    """Take differences of the gradient and of each person's log-likelihood, in float64."""
    hessian = np.zeros((len(values), len(values)))
    scores = np.zeros((len(here.by_person), len(values)))
    for row in np.flatnonzero(wanted):
        step = (
            STEP
            / size[row]
            * (1 if values[row] + STEP / size[row] <= likelihood.upper[row] else -1)
        )
        near = likelihood.at(values + (np.arange(len(values)) == row) * step)
        hessian[row] = (near.gradient - here.gradient) / step
        scores[:, row] = (near.by_person - here.by_person) / step
    return Information(-(hessian + hessian.T) / 2, _score_products(likelihood, scores))
