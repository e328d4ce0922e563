"""The random dispatcher as a plain loop over decisions, in Numba on every core."""

import numba
import numpy as np

from ddcm_jax import Fleet


@numba.njit(parallel=True)
def _days(
    cars: np.ndarray,
    period: np.ndarray,
    rate: np.ndarray,
    minutes: np.ndarray,
    patience: int,
    days: int,
) -> np.ndarray:
    zones, horizon = len(cars), len(period)
    totals = np.zeros((days, 3), np.int64)
    for day in numba.prange(days):
        np.random.seed(day)
        arriving = np.zeros((horizon + patience + minutes.max() + 1, zones), np.int32)
        arriving[0] = cars
        available, waiting = np.empty((patience + 1, zones), np.int32), np.empty(zones, np.int32)
        requests = matches = decisions = 0
        for now in range(horizon):
            available[:] = arriving[now : now + patience + 1]
            arriving[now : now + patience + 1] = 0
            for origin in range(zones):
                for destination in range(zones):
                    waiting[destination] = np.random.poisson(rate[period[now], origin, destination])
                    requests += waiting[destination]
                for to_go in range(patience + 1):
                    trips = minutes[period[min(now + to_go, horizon - 1)], origin]
                    decisions += available[to_go, origin]
                    for _ in range(available[to_go, origin]):
                        destination = int(np.random.random() * zones)
                        if waiting[destination]:
                            waiting[destination] -= 1
                            matches += 1
                            arriving[now + to_go + trips[destination], destination] += 1
                        elif to_go == 0 and destination != origin:
                            arriving[now + trips[destination], destination] += 1
                        else:
                            arriving[now + max(to_go, 1), origin] += 1
        totals[day] = requests, matches, decisions
    return totals


def random_days(fleet: Fleet, days: int) -> np.ndarray:
    """The totals of requests, matches and decisions."""
    return _days(fleet.cars, fleet.period, fleet.rate, fleet.minutes, fleet.patience, days).sum(0)
