"""The features of days: the slopes of their utility along some changes of the parameters.

At γ = 1, the derivative of an expected count by a parameter is the covariance, over one person's
days, of that count and the parameter's feature. Drawn days give all such derivatives at once.
"""

import numpy as np
from jaxtyping import Float

from ddcm_jax.day.diary import Diaries
from ddcm_jax.day.trips import Trips
from ddcm_jax.day.types import Parameters, Region
from ddcm_jax.engine.draws import Sampling
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.likelihood import Observing


def drawn_features(
    region: Region, changes: Parameters, days: int, seed: int, batch_size: int | None
) -> tuple[Float[np.ndarray, "persons days changes"], Trips, float]:
    """Draw days for persons who are all feasible. It also returns the seconds spent compiling."""
    sampling = Sampling(region, days, seed, lambda _: None)
    sampling.always_meets = False  # so that it shares the solver that the gradients have compiled
    outcomes = [solve_population(region, sampling, batch_size)]
    trips = sampling.trips()
    shares = np.eye(max(len(region.latent_classes), 1))[:, sampling.classes]
    observing = Observing(Diaries.of(trips.visits(region, days))[0], changes, shares)
    outcomes.append(solve_population(region, observing, batch_size))
    features = observing.features.reshape(len(region.persons.home), days, len(changes.base))
    return features, trips, sum(outcome.timing.compile_seconds for outcome in outcomes)
