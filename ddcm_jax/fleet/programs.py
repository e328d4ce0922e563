"""Linear programs on mean demand, solved by HiGHS: two policies' plans, and an upper bound."""

from typing import NamedTuple

import numpy as np
import scipy  # which imports its parts when they are first used
from jaxtyping import Float

from ddcm_jax.fleet.types import Fleet

EMPTY_MINUTE = 1e-4  # a cost, as a share of the mean reward, that breaks ties against driving
WINDOW_MINUTES = 30


class Flow(NamedTuple):
    value: float
    matches: Float[np.ndarray, "minutes origins destinations"]
    empty_trips: Float[np.ndarray, "minutes origins destinations"]


def arc_count(fleet: Fleet, patience: int) -> int:
    """Count the match and empty-trip variables of the time-expanded program, roughly."""
    demanded = np.count_nonzero(fleet.rate, axis=(1, 2))[fleet.period].sum()
    return int((patience + 1) * demanded + fleet.horizon * len(fleet.zones) ** 2)


def empty_minute_cost(fleet: Fleet) -> float:
    return float(fleet.empty_cost + EMPTY_MINUTE * fleet.mean_reward)


def _maximise(gains: np.ndarray, **problem: object) -> tuple[float, np.ndarray]:
    result = scipy.optimize.linprog(-gains, **problem)
    if not result.success:
        raise RuntimeError(f"HiGHS found no optimum: {result.message}")
    return -result.fun, np.maximum(result.x, 0)


def time_expanded(
    fleet: Fleet, patience: int, reward: np.ndarray | float, empty_cost: float
) -> Flow:
    """Solve the fluid LP, in which cars flow between nodes of (minute, zone, minutes to go)."""
    horizon, zones, period = fleet.horizon, len(fleet.zones), np.asarray(fleet.period)
    rate, nodes = np.asarray(fleet.rate, float)[period], (horizon, zones, patience + 1)

    def trip_minutes(minute: np.ndarray, *pair: np.ndarray) -> np.ndarray:
        return np.asarray(fleet.minutes)[period.take(minute, mode="clip"), *pair]

    # An arc has a minute, an origin, a destination, and minutes to go before and after.
    minute, zone, to_go = np.indices(nodes).reshape(3, -1)
    waits = (minute, zone, zone, to_go, to_go)
    demanded = np.nonzero(rate)
    request, to_go = np.indices((len(demanded[0]), patience + 1)).reshape(2, -1)
    matching = tuple(part[request] for part in demanded)
    matches = (*matching, to_go, to_go + trip_minutes(matching[0] + to_go, *matching[1:]))
    driving = np.nonzero(np.broadcast_to(~np.eye(zones, dtype=bool), rate.shape))
    drives = (*driving, 0 * driving[0], trip_minutes(*driving))
    minute, origin, destination, before, after = np.hstack([matches, drives, waits])

    arcs, after = np.arange(len(minute)), np.maximum(after - 1, 0)
    again = minute + 1 + np.maximum(after - patience, 0)
    head = (again * zones + destination) * (patience + 1) + np.minimum(after, patience)
    tail, within = np.ravel_multi_index((minute, origin, before), nodes), again < horizon
    balance = scipy.sparse.csc_array(
        (
            np.repeat([1.0, -1.0], [len(arcs), within.sum()]),
            (np.append(tail, head[within]), np.append(arcs, arcs[within])),
        )
    )
    supply = np.zeros(nodes)
    supply[0, :, 0] = fleet.cars
    caps = (np.ones(len(request)), (request, arcs[: len(request)]))
    earned = np.broadcast_to(reward, fleet.rate.shape)[period[matching[0]], *matching[1:]]
    value, cars = _maximise(
        np.concatenate([earned, -empty_cost * drives[-1], np.zeros(supply.size)]),
        A_eq=balance,
        b_eq=supply.ravel(),
        A_ub=scipy.sparse.csc_array(caps, shape=(len(demanded[0]), len(arcs))),
        b_ub=rate[demanded],
        method="highs-ipm",
    )
    matched, empty = np.zeros((2, *rate.shape))
    np.add.at(matched, matching, cars[: len(request)])
    empty[driving] = cars[len(request) : -supply.size]
    return Flow(value, matched, empty)


def fluid_plan(fleet: Fleet) -> tuple[Float[np.ndarray, "minutes origins destinations"], ...]:
    """Plan the share of requests to accept and the empty trips, as if no rider would wait."""
    flow = time_expanded(fleet, 0, fleet.reward, empty_minute_cost(fleet))
    rate = np.asarray(fleet.rate)[fleet.period]
    shares = np.minimum(flow.matches / np.where(rate > 0, rate, 1), 1)
    return shares.astype(np.float32), flow.empty_trips.astype(np.float32)


def _stationary_routes(
    fleet: Fleet, period_shares: Float[np.ndarray, "periods"]
) -> Float[np.ndarray, "origins destinations"]:
    """Solve the steady-state fluid LP for the chance that a car goes on to each zone.

    Its variables are each origin's share of requests served, and the rates of empty trips.
    """
    zones = len(fleet.zones)
    tables = (fleet.rate, fleet.minutes, fleet.rate * fleet.reward, fleet.rate * fleet.minutes)
    rate, minutes, earning, driving = (np.tensordot(period_shares, table, 1) for table in tables)
    out_of = scipy.sparse.kron(scipy.sparse.eye_array(zones), np.ones((1, zones)))
    into = scipy.sparse.kron(np.ones((1, zones)), scipy.sparse.eye_array(zones))
    cars = [driving.sum(axis=1)[None], minutes.reshape(1, -1)]
    _, solution = _maximise(
        np.append(earning.sum(axis=1), -empty_minute_cost(fleet) * minutes),
        A_eq=scipy.sparse.hstack([np.diag(rate.sum(axis=1)) - rate.T, out_of - into]),
        b_eq=np.zeros(zones),
        A_ub=scipy.sparse.block_array([[-rate.T, out_of], cars]),
        b_ub=np.append(np.zeros(zones), np.sum(fleet.cars)),
        bounds=[(0, 1)] * zones + [(0, None)] * zones**2,
    )
    drop_offs, empty = solution[:zones] @ rate, solution[zones:].reshape(zones, zones)
    routes = empty / np.maximum(drop_offs, 1e-9)[:, None]
    return routes + np.diag(np.maximum(1 - routes.sum(axis=1), 0))


def lookahead_routes(fleet: Fleet) -> Float[np.ndarray, "minutes origins destinations"]:
    """Where a car goes after a drop-off, by the steady state of the next half hour's demand."""
    ahead = np.arange(fleet.horizon)[:, None] + np.arange(WINDOW_MINUTES)
    periods = np.asarray(fleet.period).take(ahead, mode="clip")
    windows, which = np.unique(periods, axis=0, return_inverse=True)
    shares = (np.bincount(own, minlength=len(fleet.rate)) / WINDOW_MINUTES for own in windows)
    return np.array([_stationary_routes(fleet, own) for own in shares], np.float32)[which.ravel()]
