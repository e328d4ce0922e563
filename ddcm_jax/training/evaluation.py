"""Measure learned values against the exact model. No learner trains on anything here."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.day.types import Region
from ddcm_jax.engine.approx import (
    DAYS_AT_A_TIME,
    MYOPIC,
    Values,
    draw_days,
    policy_means,
    simulation_batches,
)
from ddcm_jax.engine.batches import Batches
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.runtime.progress import persons_bar
from ddcm_jax.training.checkpoint import Checkpoint

CHECKED_DAYS = 4 * DAYS_AT_A_TIME
MIN_MYOPIC_KL = 1e-3  # below it, the score would be mostly rounding


@dataclass(frozen=True, repr=False)
class Evaluation:
    """How close learned values come to the exact model, as `evaluate` returns it.

    Attributes:
        region: The region with the evaluated persons: those with a feasible day, at weight 1.
        persons: Each person's KL divergence, logsum and trips, beside the reference values.
        modes: Each mode's `share` of trips, and its `exact_share`.
        metrics: The summary figures, such as `score` and `kl`. An undefined one is None.
    """

    region: Region
    persons: pd.DataFrame
    modes: pd.DataFrame
    metrics: dict[str, float | None]
    KEYS: ClassVar = ("score", "kl", "logsum_error", "trips_error", "mode_share_error")


@dataclass(frozen=True)
class ExactBenchmark:
    """The exact model's and the myopic policy's results. Divergences are NaN if γ < 1."""

    region: Region
    logsum: Float[np.ndarray, "persons"]
    trips: Float[np.ndarray, "persons"]
    trips_by_mode: Float[np.ndarray, "modes"]
    myopic_kl: Float[np.ndarray, "persons"]
    batches: Batches
    progress: bool

    @classmethod
    def of(cls, region: Region, progress: bool) -> ExactBenchmark | None:
        """Solve the exact model for a region, or return None if nobody has a feasible day."""
        region = region.with_weights(np.ones_like(region.persons.weight))
        with persons_bar(region.person_ids, progress) as bar:
            exact = Expecting(region, bar.update, each_person=True)
            logsum = solve_population(region.replace(precision="float64"), exact, None).logsum
        if len(feasible := np.flatnonzero(np.isfinite(logsum))) == 0:
            return None
        region, logsum = region.take_persons(feasible), logsum[feasible]
        batches, myopic = simulation_batches(region), np.full(len(feasible), np.nan)
        if region.discount == 1:
            with persons_bar(region.person_ids, progress) as bar:
                exact_mask = Batches(region, batches.size, exact_mask=True)
                myopic = policy_means(exact_mask, MYOPIC, bar.update).soft_return
        trips = (exact.trips[feasible], exact.flows.sum(axis=(0, 2, 3)))
        return cls(region, logsum, *trips, logsum - myopic, batches, progress)

    def _kl(self, soft_return: Float[np.ndarray, "persons"]) -> Float[np.ndarray, "persons"]:
        return self.logsum - soft_return if self.region.discount == 1 else np.nan * self.logsum

    def _score(self, kl: float) -> float:
        myopic = self.myopic_kl.mean()
        return 1 - kl / myopic if myopic > MIN_MYOPIC_KL else np.nan

    def _sampled(self, values: Values, days: int, seed: int) -> tuple[np.ndarray, float, float]:
        """Each person's learned logsum, and the mean divergence with its standard error."""
        drawn = draw_days(self.batches, values, days, seed, lambda _: None)
        mean, variance = drawn.soft_return.T
        kl = self._kl(mean).mean()
        return drawn.start_value, kl, 0 * kl + np.sqrt(variance.sum() / (days - 1)) / len(mean)

    def sampled_scores(self, curve: list[Values], seed: int) -> pd.DataFrame:
        rows = [self._sampled(values, DAYS_AT_A_TIME, seed)[1:] for values in curve]
        table = pd.DataFrame(rows, columns=["kl", "kl_std_error"])
        return table.assign(score=table.kl.map(self._score))

    def evaluate(self, checkpoint: Checkpoint, seed: int) -> Evaluation:
        region, by_mode = self.region, self.trips_by_mode
        values = checkpoint.values_for(region)
        with persons_bar(region.person_ids, self.progress) as bar:
            means = policy_means(self.batches, values, bar.update)
        logsum, sampled, std_error = self._sampled(values, CHECKED_DAYS, seed)
        persons = pd.DataFrame(
            {
                "person": region.person_ids,
                "kl": self._kl(means.soft_return),
                "myopic_kl": self.myopic_kl,
                "logsum": logsum,
                "exact_logsum": self.logsum,
                "trips": means.trips.sum(axis=1),
                "exact_trips": self.trips,
            }
        )
        modes = pd.DataFrame(
            {
                "mode": region.modes,
                "share": means.trips.sum(axis=0) / (means.trips.sum() or 1),
                "exact_share": by_mode / (by_mode.sum() or 1),
            }
        )
        metrics = {
            "score": self._score(persons.kl.mean()),
            "kl": persons.kl.mean(),
            "logsum_error": (persons.logsum - persons.exact_logsum).abs().mean(),
            "trips_error": abs(means.trips.sum() / by_mode.sum() - 1) if by_mode.any() else np.nan,
            "mode_share_error": (modes.share - modes.exact_share).abs().max(),
            "myopic_kl": self.myopic_kl.mean(),
            "sampled_kl": sampled,
            "sampled_kl_std_error": std_error,
        }
        figures = {name: None if np.isnan(x) else float(x) for name, x in metrics.items()}
        return Evaluation(region, persons, modes, figures | {"evaluated_persons": len(persons)})
