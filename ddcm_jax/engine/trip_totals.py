"""Totals of a population's days by mode, purpose, hour and zone."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ddcm_jax.day.clock import Clock, format_time
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import Outcome, solve_population
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.engine.loop import Advance


class TripTotals(NamedTuple):
    """Trips, by the persons' weights."""

    mode: Float[np.ndarray, "modes"]
    purpose: Float[np.ndarray, "activities"]
    hour: Float[np.ndarray, "24"]  # of departure, from the day's start
    origin: Float[np.ndarray, "zones"]
    destination: Float[np.ndarray, "zones"]
    hours_at: Float[np.ndarray, "activities"]  # not trips, but time spent


def total_labels(region: Region) -> dict[str, list[str]]:
    hours = [format_time(region.clock.day_start + 60 * hour) for hour in range(24)]
    names = (region.modes, region.activities, hours, region.zones, region.zones, region.activities)
    return dict(zip(TripTotals._fields, map(list, names), strict=True))


def _by_hour(clock: Clock, by_step: Float[np.ndarray, "steps"]) -> Float[np.ndarray, "24"]:
    return np.bincount(clock.hour(np.arange(clock.steps)), by_step, 24)


def expected_totals(
    region: Region, work: Expecting, batch_size: int | None
) -> tuple[TripTotals, Outcome]:
    outcome = solve_population(region, work, batch_size)
    by_pair = work.flows.sum(axis=(0, 1))
    totals = TripTotals(
        work.flows.sum(axis=(0, 2, 3)),
        work.starts.sum(axis=1),
        _by_hour(region.clock, work.departures),
        by_pair.sum(axis=1),
        by_pair.sum(axis=0),
        work.hours.sum(axis=1),
    )
    return totals, outcome


class ExpectingBySegment(Expecting):
    """Also each segment's trips by mode, by activity and by hour of departure, side by side."""

    def __init__(self, region: Region, advance: Advance) -> None:
        super().__init__(region, advance)
        self.by_segment = np.zeros(
            (len(region.segments), len(region.modes) + len(region.activities) + 24)
        )

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        _, flows, departures, starts, _ = found
        parts = [
            self.by_mode(flows).sum(axis=(0, 2, 3)),
            starts.sum(axis=1),
            _by_hour(self.region.clock, departures),
        ]
        self.by_segment[self.region.persons.segment[rows[0]]] += np.concatenate(parts)
