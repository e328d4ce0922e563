"""Covariances, convergence and identification, from the log-likelihood's Hessian."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ddcm_jax.api.estimation.information import Information, exact_information, feature_sizes
from ddcm_jax.api.estimation.likelihood import Likelihood, Point, is_linear, is_logit

# Parameters are scaled so that 1 changes the utility of a day that has the feature by about 1.
MIN_INFORMATION = 1e-3  # a standard error of 30
MIN_LOADING = 1e-4


class Inference(NamedTuple):
    log_likelihood: float
    information: Float[np.ndarray, "free free"]  # positive definite
    covariance: Float[np.ndarray, "free free"]  # 0 for a parameter at a bound
    robust_covariance: Float[np.ndarray, "free free"]
    at_bound: Bool[np.ndarray, "free"]
    unobserved: Bool[np.ndarray, "free"]  # no diary's utility depends on it
    entangled: Bool[np.ndarray, "free free"]  # the pair shares a flat direction
    flat_directions: int
    distance: float  # to the maximum, in standard errors; infinite at a saddle

    @property
    def identified(self) -> Bool[np.ndarray, "free"]:
        return ~self.unobserved & ~np.diag(self.entangled)


def infer(
    likelihood: Likelihood,
    values: Float[np.ndarray, "free"],
    here: Point,
    given: Information | None,
) -> Inference:
    """Infer from the information matrix, which is worked out exactly if it is not `given`."""
    features = (
        likelihood.features if is_linear(likelihood.region) else likelihood.features_at(values)
    )
    features = features / likelihood.diaries.days[:, None]
    size, unobserved = feature_sizes(features), ~features.any(axis=0)
    at_bound = (values <= likelihood.lower) & (here.gradient <= 0)
    at_bound |= (values >= likelihood.upper) & (here.gradient >= 0)
    inside, scale = np.flatnonzero(~at_bound), np.outer(size, size)
    information, scores = (
        part / scale
        for part in given or exact_information(likelihood, values, here, size, ~at_bound)
    )

    curvature, own_axes = np.linalg.eigh(information[np.ix_(inside, inside)])
    axes = np.eye(len(values))[:, inside] @ own_axes
    least = MIN_INFORMATION + 1e-7 * likelihood.diaries.days.sum()  # the second is for rounding
    flat = curvature < least
    inverse = axes[:, ~flat] / curvature[~flat] @ axes[:, ~flat].T
    # A flat direction gets a huge variance, so that whatever depends on it does too.
    unknown = axes[:, flat] @ axes[:, flat].T
    slope = here.gradient / size
    if is_linear(likelihood.region) and not is_logit(likelihood.region):
        unobserved &= np.diag(unknown) > MIN_LOADING  # scales and memberships enter no utility
    return Inference(
        here.log_likelihood,
        information=(axes * curvature.clip(least) @ axes.T + np.diag(at_bound * len(features)))
        * scale,
        covariance=(inverse + unknown / least) / scale,
        robust_covariance=(inverse @ scores @ inverse + unknown / least) / scale,
        at_bound=at_bound,
        unobserved=unobserved & ~at_bound,
        entangled=np.abs(unknown) > MIN_LOADING,
        flat_directions=int(flat.sum()),
        distance=np.inf if (curvature < -least).any() else float(np.sqrt(slope @ inverse @ slope)),
    )
