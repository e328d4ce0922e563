"""How well an estimate fits: against a null model, and on households that were held out."""

from hashlib import blake2b

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Bool, Float

from ddcm_jax.api.estimation.likelihood import Likelihood, null_model, typical_trip_cost
from ddcm_jax.core.errors import InputError
from ddcm_jax.day.types import Region
from ddcm_jax.io.person_columns import households

NULL_COSTS = (-5, 15)  # the range of the null model's cost of a trip, around `typical_trip_cost`


def held_out(region: Region, share: float, seed: int) -> Bool[np.ndarray, "persons"]:
    """Choose whole households by their identifiers, so that every specification gets the same."""
    if share == 0:
        return np.zeros(len(region.person_ids), bool)
    digests = b"".join(
        blake2b(f"{seed} {own}".encode(), digest_size=8).digest() for own in households(region)
    )
    return np.frombuffer(digests, ">u8") < share * 2.0**64


def check_holdout(is_held: Bool[np.ndarray, "diaries"], share: float) -> None:
    if share and is_held.all() == is_held.any():
        raise InputError(
            f"estimate.holdout: {share:g} leaves no household on one side of the split"
        )


def null_log_likelihood(likelihood: Likelihood) -> float:
    """The best that a model can do in which every trip costs the same, and nothing else matters."""
    region = likelihood.region

    def loss(cost: float) -> float:
        return -region.persons.weight @ likelihood.by_person(null_model(region, cost))[0]

    bounds = typical_trip_cost(region) + np.array(NULL_COSTS)
    return -float(scipy.optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02}).fun)


def person_scores(
    likelihood: Likelihood, values: Float[np.ndarray, "free"], is_held: bool
) -> pd.DataFrame:
    """Each used person's unweighted log-likelihood, and their posterior share in each class."""
    region, visits = likelihood.region_at(values), likelihood.diaries.visits
    by_person, posterior = likelihood.by_person(region)
    table = {
        "person": region.person_ids,
        "household": households(region),
        "weight": likelihood.screening.region.persons.weight[likelihood.rows],
        "held_out": int(is_held),
        "diaries": likelihood.diaries.days,
        "trips": np.bincount(visits.person, visits.trips).astype(int),
        "log_likelihood": by_person,
    }
    shares = zip(region.latent_classes, posterior, strict=False)
    return pd.DataFrame(table | {f"class_{name}": own for name, own in shares})


def per_diary(scores: pd.DataFrame, amounts: pd.Series) -> tuple[float, float]:
    """The weighted mean of persons' amounts over their diaries, and its error by household."""
    total = scores.weight @ scores.diaries
    mean = scores.weight @ amounts / total
    errors = (scores.weight * (amounts - mean * scores.diaries)).groupby(scores.household).sum()
    return float(mean), float(np.sqrt(len(errors) * errors.var()) / total)
