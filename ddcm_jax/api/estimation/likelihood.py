"""A survey's log-likelihood, as a function of the free parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from annotated_types import Ge
from jaxtyping import Float
from numpy.typing import ArrayLike

from ddcm_jax.api.estimation.screening import Screening
from ddcm_jax.api.simulation import check_run
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import checked
from ddcm_jax.day.diary import Diaries
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import default_utility
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.likelihood import Observing, Scoring
from ddcm_jax.io.diaries import read_survey
from ddcm_jax.io.estimates import Cells, search_space
from ddcm_jax.io.folder import TableSource

MAX_MOVE_MINUTES = 60.0


def is_concave(region: Region) -> bool:
    """Whether the model is a logit over whole days, with a utility that is linear."""
    return region.utility_fn is default_utility and region.discount == 1


class Point(NamedTuple):
    log_likelihood: float
    gradient: Float[np.ndarray, "free"]
    by_person: Float[np.ndarray, "persons"]  # weighted


class Likelihood:
    """The diaries' exact log-likelihood and its gradient, for an optimiser of your own.

    Args:
        region: The region, whose parameter table says which parameters are free.
        diaries: The observed trips, as a file or a frame. None uses the region's own.
        max_move_minutes: How far a departure may be moved to make a diary fit the rules.
        batch_size: How many persons to solve at a time. None chooses automatically.

    Attributes:
        names: The labels of the free parameters, in the order of every vector.
        start: Their values in the parameter table, clipped to the bounds.
        lower: Their lower bounds, or −∞.
        upper: Their upper bounds, or ∞.
    """

    def __init__(
        self,
        region: Region,
        diaries: TableSource | None = None,
        *,
        max_move_minutes: float = MAX_MOVE_MINUTES,
        batch_size: int | None = None,
    ) -> None:
        check_run(region, batch_size)
        max_move_minutes = checked("estimate.max_move_minutes", max_move_minutes, float, Ge(0))
        self.space, self.batch_size = search_space(region), batch_size
        free = self.space[~self.space.fixed]
        self.cells = Cells(region, zip(free.parameter, free.segment, strict=True))
        self.names, self.start = self.cells.labels, free.value.to_numpy()
        self.lower = free.lower.fillna(-np.inf).to_numpy()
        self.upper = free.upper.fillna(np.inf).to_numpy()
        self.start = self.start.clip(self.lower, self.upper)
        self.evaluations, self.compile_seconds = 0, 0.0
        self.report: Callable[[float], object] = lambda _: None

        self.screening = Screening(region, read_survey(region, diaries), max_move_minutes)
        weightless = region.persons.weight[self.screening.person] == 0
        self.screening.skip(weightless, "the person's weight is 0")
        observed = self._gather(region)
        if (ruled_out := self.diaries.visits.diary[observed.utility == -np.inf]).size:
            hit = np.isin(np.arange(len(weightless)), ruled_out)
            self.screening.skip(hit, "the utility function rules out one of its trips or starts")
            observed = self._gather(region)
        self.features = self._by_person(observed)

    def _gather(self, region: Region) -> Observing:
        """Keep the persons whose diaries are used, with weights that average 1 over diaries."""
        if not self.screening.used.any():
            first = self.screening.skipped().iloc[0]
            raise InputError(
                f"{self.screening.survey.table.source}: the model can represent none of the "
                f"diaries. Person {first.person!r}: {first.reason}. {first.detail}".strip()
            )
        self.diaries, self.rows = Diaries.of(self.screening.visits())
        weight = region.persons.weight[self.rows].astype(float)
        weight /= np.average(weight, weights=self.diaries.days)
        self.region = region.take_persons(self.rows).with_weights(weight)
        return self._observe(self.region_at(self.start))

    def _observe(self, region: Region) -> Observing:
        observing = Observing(self.diaries, self.cells.units())
        outcome = solve_population(region, observing, self.batch_size)
        self.compile_seconds += outcome.timing.compile_seconds
        return observing

    def features_at(self, values: ArrayLike) -> Float[np.ndarray, "persons free"]:
        """Differentiate the utility of each person's observed days at the free `values`."""
        return self._by_person(self._observe(self.region_at(values)))

    def _by_person(self, observed: Observing) -> Float[np.ndarray, "persons free"]:
        return np.add.reduceat(observed.features, np.cumsum(self.diaries.days) - self.diaries.days)

    def region_at(self, values: ArrayLike) -> Region:
        """Return the region of the persons used, with the free parameters set to `values`."""
        values = np.asarray(values, float)
        if values.shape != self.start.shape:
            raise InputError(f"values: the shape is {values.shape}, and must be {self.start.shape}")
        return self.region.replace(parameters=self.cells.written(values))

    def at(self, values: ArrayLike) -> Point:
        """Return the log-likelihood at `values`, its gradient, and each person's part of it."""
        region = self.region_at(values)
        scoring = Scoring(region, self.diaries)
        outcome = solve_population(region, scoring, self.batch_size)
        self.compile_seconds += outcome.timing.compile_seconds
        self.evaluations += 1
        by_person = region.persons.weight * scoring.log_likelihood
        gradient = self.cells.read(scoring.gradient)
        for name in np.array(self.names)[~np.isfinite(gradient)][:1]:
            raise InputError(
                f"utility_fn: its derivative by {name} is not finite. Keep it finite even where "
                "there is no trip or agenda item, as log(1 + x) is and log(x) is not"
            )
        self.report(float(by_person.sum()))
        return Point(float(by_person.sum()), gradient, by_person)

    def __call__(self, values: ArrayLike) -> tuple[float, Float[np.ndarray, "free"]]:
        """Evaluate the likelihood, in the region's precision.

        Args:
            values: The free parameters, in the order of `names`.

        Returns:
            The log-likelihood and its gradient.
        """
        return self.at(values)[:2]
