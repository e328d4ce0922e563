"""Maximise the likelihood by Newton steps within the bounds, with BFGS updates between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # which imports its parts when they are first used
from jaxtyping import Float

from ddcm_jax.api.estimation.likelihood import Likelihood, Point

# Distances to the maximum are in standard errors.
TOLERANCE = {"float32": 1e-2, "float64": 1e-3}
NEAR = 3.0  # from here on, or from half the root of the parameters' number, BFGS does better
FRESH = 0.1  # a start that is any farther gets simulated information
MAX_UTILITY_CHANGE = 10.0  # in one step: the root mean square over the observed days
MAX_BACKTRACKS = 20
# How many times the step's own curvature a wall adds, and how much of it the next step keeps.
WALL, WALL_MEMORY = 4.0, 0.7
# A day's utility changes wildly past both so many nats and so many times the usual change.
WILD_NATS, WILD_RATIO, DAMPINGS = 2.0, 5.0, 4
type Matrix = Float[np.ndarray, "free free"]


class Position(NamedTuple):
    values: Float[np.ndarray, "free"]
    point: Point
    information: Matrix  # positive definite
    iterations: int


def _newton_values(likelihood: Likelihood, at: Position) -> Float[np.ndarray, "free"]:
    """The maximum of the quadratic approximation within the bounds."""
    scale, ends = np.sqrt(np.diag(at.information)), (likelihood.lower, likelihood.upper)
    root = np.linalg.cholesky(at.information / np.outer(scale, scale) + 1e-12 * np.eye(len(scale)))
    target = scipy.linalg.solve_triangular(root, at.point.gradient / scale, lower=True)
    lower, upper = ((end - at.values) * scale for end in ends)
    found = scipy.optimize.lsq_linear(
        root.T, target, (lower, np.maximum(upper, lower + 1e-12)), "bvls"
    )
    return np.select(
        [found.active_mask < 0, found.active_mask > 0], ends, at.values + found.x / scale
    )


def _day_changes(
    likelihood: Likelihood, step: Float[np.ndarray, "free"]
) -> tuple[Float[np.ndarray, "persons"], float]:
    """How much a step changes the utility of each observed day, and the root mean square."""
    changes = np.abs(likelihood.features @ step / likelihood.diaries.days)
    return changes, np.sqrt(np.mean(changes**2))


def _damped_values(likelihood: Likelihood, at: Position) -> Float[np.ndarray, "free"]:
    """Newton overshoots on what is rare in the model, so the days that show it add curvature."""
    for _ in range(DAMPINGS):
        changes, usual = _day_changes(
            likelihood, (goal := _newton_values(likelihood, at)) - at.values
        )
        wild = likelihood.features[changes > max(WILD_NATS, WILD_RATIO * usual)]
        if len(wild) == 0:
            break
        at = at._replace(information=at.information + wild.T @ wild / 2)
    return goal


def _updated(
    information: Matrix, moved: Float[np.ndarray, "free"], bent: Float[np.ndarray, "free"]
) -> Matrix:
    """The BFGS update, unless the likelihood hardly curved over this move."""
    expected = information @ moved
    if not bent @ moved > 1e-3 * expected @ moved:
        return information
    return (
        information
        + np.outer(bent, bent) / (bent @ moved)
        - np.outer(expected, expected) / (expected @ moved)
    )


def _climb(likelihood: Likelihood, at: Position) -> tuple[Position | None, Matrix]:
    """Step until the likelihood has risen, and update the information.

    It may plunge where some rare day becomes everyone's best. The gradient there shows that wall,
    which is returned as extra curvature, so that the next try can go along it.
    """
    (values, here, information, iterations), share = at, 0.0
    walls = np.zeros_like(information)
    for _ in range(MAX_BACKTRACKS):
        if not share:
            goal = _damped_values(likelihood, at._replace(information=information + walls))
            slope = here.gradient @ (step := goal - values)
            share = MAX_UTILITY_CHANGE / max(_day_changes(likelihood, step)[1], MAX_UTILITY_CHANGE)
        reached = (
            goal if share == 1 else (values + share * step).clip(likelihood.lower, likelihood.upper)
        )
        there = likelihood.at(reached)
        gain, bent = there.log_likelihood - here.log_likelihood, here.gradient - there.gradient
        # Near the top, the slopes tell the gain more precisely than the rounded values do.
        if (gain if slope > 1 else share * (slope - bent @ step / 2)) > 1e-4 * share * slope:
            information = _updated(information + walls, reached - values, bent)
            return Position(reached, there, information, iterations + 1), walls
        if share == 1 and slope > 1 and gain < -slope and bent @ step > 0:
            walls += WALL * slope * np.outer(bent, bent) / (bent @ step) ** 2
            share = 0
        else:
            share *= np.clip(np.nan_to_num(share * slope / (share * slope - gain) / 2), 0.1, 0.5)
    return None, walls


def maximise(
    likelihood: Likelihood,
    at: Position,
    iterations: int,
    refresh: Callable[[Position, float], Matrix] | None,
) -> Position:
    """`refresh` gives new information for a position that is so far from the maximum."""
    walls = np.zeros_like(at.information)
    while at.iterations < iterations and len(at.values):
        goal = _newton_values(likelihood, at)
        distance = np.sqrt(abs(at.point.gradient @ (goal - at.values)))
        if distance < TOLERANCE[likelihood.region.precision]:
            break
        if refresh and distance > (max(NEAR, np.sqrt(len(goal)) / 2) if at.iterations else FRESH):
            at = at._replace(information=refresh(at, distance) + walls)
        higher, met = _climb(likelihood, at)
        if higher is None:
            break
        at, walls = higher, WALL_MEMORY * walls + met
    return at
