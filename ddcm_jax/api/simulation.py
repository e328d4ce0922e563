"""Solve, simulate and take expectations over a region's persons, and get tables back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Seed, check_batch_size, checked, whole_number
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.regrid import on_grid
from ddcm_jax.day.trips import SampledDays, Trips
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility_checks import check_behaviour, check_utility
from ddcm_jax.engine.approx import draw_days, simulation_batches
from ddcm_jax.engine.draws import Sampling
from ddcm_jax.engine.exact import RULED_OUT, Outcome, explain_infeasible, solve_population
from ddcm_jax.engine.expectations import Expecting, ExpectingByGroup
from ddcm_jax.engine.work import Work
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.person_columns import person_groups, with_purpose
from ddcm_jax.io.results import (
    flow_table,
    grouped_flow_table,
    person_table,
    time_use_table,
    trip_table,
)
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.progress import persons_bar
from ddcm_jax.training.checkpoint import Checkpoint

MAX_PERSON_DAYS = 100_000_000


@dataclass(frozen=True, repr=False)
class Simulation:
    """The days that `simulate` drew.

    Attributes:
        region: The region that was simulated.
        days: The number of days for each person.
        persons: Each person's `status`, `reason`, `logsum` and mean `trips` per day.
        metrics: The figures that `ddcm` writes to `metrics.json`.
        trip_codes: The trips as arrays of positions along the region's axes.
    """

    region: Region
    days: int
    persons: pd.DataFrame
    metrics: Metrics
    trip_codes: Trips

    @cached_property
    def trips(self) -> pd.DataFrame:
        """The table of trips, with the region's own names."""
        return trip_table(self.region, self.trip_codes)

    @property
    def sampled(self) -> SampledDays:
        """The days in the form that the exporters read."""
        feasible = (self.persons.status == "ok").to_numpy()
        return SampledDays(self.region, self.days, feasible, self.trip_codes)


@dataclass(frozen=True, repr=False)
class Expectation:
    """The exact means per day that `expect` returns.

    Attributes:
        persons: Each person's `status`, `reason`, `logsum` and expected `trips`.
        flows: The weighted total of trips by origin, destination, mode and period.
        time_use: The weighted totals of persons at, and starts of, each activity in each step.
    """

    persons: pd.DataFrame
    flows: pd.DataFrame
    time_use: pd.DataFrame


def solve(region: Region, *, batch_size: int | None = None, progress: bool = False) -> pd.DataFrame:
    """Solve each person's Bellman equation by backward induction.

    The model is after Västberg, Karlström, Jonsson and Sundberg (2020).

    Args:
        region: The region to solve.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        A frame of `person`, `status`, `reason` (why no day is feasible) and `logsum`.
    """
    with persons_bar(region.person_ids, progress) as bar:
        return person_table(region, _run(region, Work(bar.update), batch_size))


def simulate(
    region: Region,
    *,
    days: int = 1,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    batch_size: int | None = None,
    progress: bool = False,
) -> Simulation:
    """Draw days for each person from the recursive logit's choice probabilities.

    Args:
        region: The region to simulate.
        days: How many days to draw for each person.
        seed: The random seed.
        checkpoint: Learned values to use instead of solving the model exactly.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The persons and their trips.
    """
    region = region if checkpoint is None else on_grid(region)
    count = len(region.persons.home)
    days = whole_number("days", days, 1, MAX_PERSON_DAYS)
    if count * days > MAX_PERSON_DAYS:
        raise InputError(
            f"days: {days:,} days for {count:,} persons are past the limit of "
            f"{MAX_PERSON_DAYS:,} days in one run"
        )
    seed = checked("seed", seed, Seed)
    with persons_bar(region.person_ids, progress) as bar:
        if checkpoint is None:
            work = Sampling(region, days, seed, bar.update)
            outcome, trips = _run(region, work, batch_size), work.trips()
        else:
            check_run(region, batch_size)
            values, batches = checkpoint.values_for(region), simulation_batches(region, batch_size)
            logsum, _, trips = draw_days(batches, values, days, seed, bar.update)
            outcome = Outcome(logsum, {}, 0, batches.timing)
            infeasible = np.flatnonzero(logsum == -np.inf)
            outcome.reasons.update(dict.fromkeys(infeasible.tolist(), RULED_OUT))
            explain_infeasible(region, infeasible, outcome)
    trips_per_day = np.bincount(trips.person, minlength=count) / days
    feasible = np.isfinite(outcome.logsum)
    weight = region.persons.weight[feasible]

    def mean(values: np.ndarray) -> float | None:
        return float(values[feasible] @ weight / weight.sum()) if weight.sum() else None

    metrics: Metrics = {
        "values": checkpoint.learner if checkpoint else "exact",
        "persons": count,
        "infeasible": len(outcome.reasons),
        "days": days,
        "seed": seed,
        "trips": len(trips.person),
        "trips_per_person": mean(trips_per_day),
        "mean_logsum": mean(outcome.logsum),
        "persons_per_second": count / outcome.timing.seconds,
        "seconds": outcome.timing.seconds,
        "compile_seconds": outcome.timing.compile_seconds,
        **time_metrics(region.clock),
        "discount": region.discount,
        "precision": region.precision,
        "persons_redone_in_float64": outcome.widened,
        "device": device_name(),
    }
    persons = person_table(region, outcome, trips_per_day)
    if region.latent_classes:
        persons["class"] = pd.Categorical.from_codes(work.classes, region.latent_classes)
    return Simulation(region, days, persons, metrics, trips)


def expect(
    region: Region, *, by: Sequence[str] = (), batch_size: int | None = None, progress: bool = False
) -> Expectation:
    """Compute the expected trips, flows and time use in float64, without sampling.

    Args:
        region: The region to solve.
        by: What else to split the flows by: "purpose", columns of the persons, or conditions.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The exact means per day.
    """
    check_run(region, batch_size)
    by_purpose, columns = with_purpose(by)
    groups = person_groups(region, columns, "by")
    region = region.replace(precision="float64", purposes_apart=by_purpose)
    with persons_bar(region.person_ids, progress) as bar:
        codes = tuple(own.codes for own in groups.values())
        work = (
            ExpectingByGroup(region, bar.update, codes)
            if by
            else Expecting(region, bar.update, each_person=True)
        )
        outcome = solve_population(region, work, batch_size)
    everyone = region.persons.weight[np.isfinite(outcome.logsum)].sum()
    return Expectation(
        person_table(region, outcome, work.trips),
        grouped_flow_table(region, groups, work.by_group)
        if isinstance(work, ExpectingByGroup)
        else flow_table(region, work.flows),
        time_use_table(region, work.starts, work.hours, everyone),
    )


def time_metrics(clock: Clock) -> Metrics:
    """Say which model of time a run used."""
    return {
        "time": "continuous" if clock.continuous else "grid",
        "step_minutes": None if clock.continuous else clock.step_minutes,
        "resolution_minutes": clock.step_minutes if clock.continuous else None,
    }


def check_run(region: Region, batch_size: int | None) -> None:
    if len(region.persons.home) == 0:
        raise InputError("the region has no persons")
    check_batch_size(batch_size)
    check_behaviour(region)
    check_utility(region)


def _run(region: Region, work: Work, batch_size: int | None) -> Outcome:
    check_run(region, batch_size)
    return solve_population(region, work, batch_size)
