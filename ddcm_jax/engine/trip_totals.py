"""Totals of a population's days by mode, purpose, hour and zone."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ddcm_jax.day.clock import format_time
from ddcm_jax.day.diary import Visits
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import Outcome, solve_population
from ddcm_jax.engine.expectations import Expecting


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


def expected_totals(
    region: Region, work: Expecting, batch_size: int | None
) -> tuple[TripTotals, Outcome]:
    outcome = solve_population(region, work, batch_size)
    by_pair = work.flows.sum(axis=(0, 1))
    totals = TripTotals(
        work.flows.sum(axis=(0, 2, 3)),
        work.starts.sum(axis=1),
        np.bincount(region.clock.hour(np.arange(region.clock.steps)), work.departures, 24),
        by_pair.sum(axis=1),
        by_pair.sum(axis=0),
        work.hours.sum(axis=1),
    )
    return totals, outcome


def observed_totals(region: Region, visits: Visits) -> TripTotals:
    listed = region.persons.agenda.activity[visits.person, visits.items_started - 1]
    activity = np.where(visits.purpose == region.rules.agenda_purpose, listed, visits.purpose)
    weight, clock = region.persons.weight[visits.person], region.rules.clock
    hour, trips = clock.hour(visits.depart), weight * visits.trips
    places = (visits.mode, activity, hour, visits.origin, visits.zone, activity)
    amounts = (*[trips] * 5, weight * (visits.end - visits.arrive) * clock.step_hours)
    return TripTotals._make(
        map(np.bincount, places, amounts, map(len, total_labels(region).values()), strict=True)
    )
