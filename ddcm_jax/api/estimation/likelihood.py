"""A survey's log-likelihood, as a function of the free parameters."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from annotated_types import Ge
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from ddcm_jax.api.estimation.screening import Screening
from ddcm_jax.api.simulation import check_run
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import checked
from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.diary import Diaries
from ddcm_jax.day.latent import class_shares, membership_gradient
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Parameters, Region
from ddcm_jax.day.utility import default_utility
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.likelihood import Observing, Scoring
from ddcm_jax.io.diaries import read_survey
from ddcm_jax.io.estimates import Cells, search_space
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.person_columns import households

MAX_MOVE_MINUTES = 60.0


def is_linear(region: Region) -> bool:
    """Whether a day's utility is linear in the parameters, and nothing is discounted."""
    return region.utility_fn is default_utility and region.discount == 1


def is_logit(region: Region) -> bool:
    """Whether the model is also one logit over whole days."""
    return is_linear(region) and not region.latent_classes and not Behaviour.of(region).nests


def typical_trip_cost(region: Region) -> float:
    """About what a trip must cost, if nothing else matters, for days to have only a few."""
    return 1 + math.log(len(region.zones) * len(region.modes) * len(region.activities))


def null_model(region: Region, cost: float) -> Region:
    """The same rules, with this cost for every trip and no other utility."""
    names = tuple(f"{name_key(mode)}.constant" for mode in region.modes)
    by_segment = np.zeros((len(names), len(region.segments)))
    parameters = Parameters(names, np.full(len(names), -cost), by_segment)
    plain = {"terms": (), "nests": (), "latent_classes": (), "utility_fn": default_utility}
    return region.replace(parameters=parameters, **plain)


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
        partial_diaries: Whether to use the allowed parts of diaries that break the rules. With a
            discount, only whole diaries are used.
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
        partial_diaries: bool = True,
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

        partial = (
            checked("estimate.partial_diaries", partial_diaries, bool) and region.discount == 1
        )
        self.screening = Screening(region, read_survey(region, diaries), max_move_minutes, partial)
        weightless = region.persons.weight[self.screening.person] == 0
        self.screening.skip(weightless, "the person's weight is 0")
        observed = self._gather(region)
        if (ruled_out := self.diaries.visits.diary[observed.utility == -np.inf]).size:
            hit = np.isin(np.arange(len(weightless)), ruled_out)
            self.screening.skip(hit, "the utility function rules out one of its trips or starts")
            observed = self._gather(region)
        while self.diaries.arrivals() is not None and self._cut_dead_ends():
            observed = self._gather(region)
        self.features = self._by_person(observed)
        used = np.bincount(self.screening.person, self.screening.shares_used())
        self.days_used: Float[np.ndarray, "persons"] = used[self.rows]

    def _cut_dead_ends(self) -> bool:
        """End each run at its last arrival with a finite value, and say if that changed any."""
        region = self.region_at(self.start)
        if is_linear(region):  # whatever its parameters are, so the fastest will do
            region = null_model(region, typical_trip_cost(region))
        scoring = self._score(region)
        infeasible = self.rows[np.isneginf(scoring.log_likelihood).any(axis=0)]
        self.screening.skip(
            np.isin(self.screening.person, infeasible), "the person has no feasible day"
        )
        self.screening.rule_out(np.array(scoring.dead_ends, int))
        return len(infeasible) + len(scoring.dead_ends) > 0

    @cached_property
    def household(self) -> Int[np.ndarray, "persons"]:
        return np.unique(households(self.region), return_inverse=True)[1]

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
        persons, visits = self.region.persons, self.diaries.visits
        opens, borrows = (visits.edge < 0) & (visits.purpose != HOME), np.zeros_like(persons.owns)
        borrows[visits.person[opens], np.take(region.rules.mode_class, visits.mode[opens])] = True
        if (borrows & ~persons.owns).any():
            self.region = self.region.replace(persons=persons.replace(borrows=borrows))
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

    def _score(
        self, region: Region, shares: Float[np.ndarray, "latent persons"] | None = None
    ) -> Scoring:
        scoring = Scoring(region, self.diaries, shares)
        self.compile_seconds += solve_population(
            region, scoring, self.batch_size
        ).timing.compile_seconds
        return scoring

    def by_person(
        self, region: Region
    ) -> tuple[Float[np.ndarray, "persons"], Float[np.ndarray, "latent persons"]]:
        """Return each person's unweighted log-likelihood, and their classes' posterior shares.

        The region must have the persons of `region_at`'s.
        """
        with np.errstate(divide="ignore"):
            joint = self._score(region).log_likelihood + np.log(class_shares(region))
        return scipy.special.logsumexp(joint, axis=0), scipy.special.softmax(joint, axis=0)

    def at(self, values: ArrayLike) -> Point:
        """Return the log-likelihood at `values`, its gradient, and each person's part of it."""
        region, weight = self.region_at(values), self.region.persons.weight
        if region.latent_classes:
            # A mixture's gradient is that of the classes' log-likelihoods, by the posterior shares.
            by_person, posterior = self.by_person(region)
            table = self._score(region, posterior).gradient
            table += membership_gradient(region, weight * posterior).table
        else:
            scoring = self._score(region, class_shares(region))
            (by_person,), table = scoring.log_likelihood, scoring.gradient
        self.evaluations += 1
        by_person, gradient = weight * by_person, table[self.cells.index]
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
