"""Linear programs on mean demand, solved by HiGHS: policies' plans, and upper bounds."""

from typing import NamedTuple

import numpy as np
import scipy  # which imports its parts when they are first used
from jaxtyping import Float, Int

from ddcm_jax.fleet.types import Fleet

EMPTY_MINUTE = 1e-4  # a cost, as a share of the mean reward, that breaks ties against driving
WINDOW_MINUTES = 30
PAIRS_PER_STRIDE = 2_000  # for so many pairs of zones, a steady state lasts a minute more
SIMPLEX_ARCS = 20_000  # up to which the simplex method is the faster


class Flow(NamedTuple):
    value: float
    matches: Float[np.ndarray, "minutes origins destinations"]
    empty_trips: Float[np.ndarray, "minutes origins destinations"]


def arc_count(fleet: Fleet, patience: int) -> int:
    """Count the match and empty-trip variables of the time-expanded program, roughly."""
    demanded = np.count_nonzero(fleet.rate, axis=(1, 2))[fleet.period].sum()
    return int((patience + 1) * demanded + fleet.horizon * len(fleet.zones) ** 2)


def tie_break(fleet: Fleet) -> float:
    return float(EMPTY_MINUTE * fleet.mean_reward)


class Program(NamedTuple):
    """The data of a time-expanded LP. Its steps are minutes, unless it is `coarsened`."""

    requests: Float[np.ndarray, "steps origins destinations"]
    reward: Float[np.ndarray, "steps origins destinations"]
    minutes: Int[np.ndarray, "steps+patience origins destinations"]  # by the step of the pick-up
    empty_minutes: Int[np.ndarray, "steps origins destinations"]
    empty_cost: Float[np.ndarray, "steps origins destinations"]
    cars: Float[np.ndarray, "slots zones"]  # at the start, by their steps to go

    @classmethod
    def of(
        cls,
        fleet: Fleet,
        patience: int,
        first: int = 0,
        steps: int | None = None,
        ties: float = 0.0,
    ) -> Program:
        """From minute `first`, with the cars of minute 0. An empty minute costs `ties` more."""
        last = min(fleet.horizon, first + (steps or fleet.horizon))
        ahead = np.asarray(fleet.period).take(np.arange(first, last + patience), mode="clip")
        period = ahead[: last - first]
        rate, reward = (np.asarray(own, float)[period] for own in (fleet.rate, fleet.reward))
        minutes, cost = fleet.empty_trips(period)
        return cls(
            rate,
            reward,
            np.asarray(fleet.minutes)[ahead],
            minutes,
            cost + ties * minutes,
            np.asarray(fleet.cars)[None],
        )

    def coarsened(self, width: int) -> Program:
        """An approximation in steps of several minutes, for riders without patience."""
        firsts = np.arange(0, len(self.requests), width)
        requests, earned = (
            np.add.reduceat(own, firsts) for own in (self.requests, self.requests * self.reward)
        )
        loaded, empty = (
            np.rint(own[firsts] / width).clip(1).astype(int)
            for own in (self.minutes, self.empty_minutes)
        )
        return Program(
            requests,
            earned / np.where(requests > 0, requests, 1),
            loaded,
            empty,
            self.empty_cost[firsts],
            self.cars,
        )


def _maximise(gains: np.ndarray, **problem: object) -> tuple[float, np.ndarray]:
    result = scipy.optimize.linprog(-gains, **problem)
    if not result.success:
        raise RuntimeError(f"HiGHS found no optimum: {result.message}")
    return -result.fun, np.maximum(result.x, 0)


def time_expanded(program: Program) -> Flow:
    """Solve the fluid LP, in which cars flow between nodes of (minute, zone, minutes to go)."""
    rate, (horizon, zones, _) = program.requests, program.requests.shape
    patience = len(program.minutes) - horizon
    nodes = (horizon, zones, patience + 1)

    # An arc has a minute, an origin, a destination, and minutes to go before and after.
    minute, zone, to_go = np.indices(nodes).reshape(3, -1)
    waits = (minute, zone, zone, to_go, to_go)
    demanded = np.nonzero(rate)
    request, to_go = np.indices((len(demanded[0]), patience + 1)).reshape(2, -1)
    matching = tuple(part[request] for part in demanded)
    matches = (*matching, to_go, to_go + program.minutes[matching[0] + to_go, *matching[1:]])
    driving = np.nonzero(np.broadcast_to(~np.eye(zones, dtype=bool), rate.shape))
    drives = (*driving, 0 * driving[0], program.empty_minutes[driving])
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
    for slot, cars in enumerate(program.cars[: horizon + patience]):
        supply[max(slot - patience, 0), :, min(slot, patience)] += cars
    caps = (np.ones(len(request)), (request, arcs[: len(request)]))
    value, cars = _maximise(
        np.concatenate(
            [program.reward[matching], -program.empty_cost[driving], np.zeros(supply.size)]
        ),
        A_eq=balance,
        b_eq=supply.ravel(),
        A_ub=scipy.sparse.csc_array(caps, shape=(len(demanded[0]), len(arcs))),
        b_ub=rate[demanded],
        method="highs-ipm" if len(arcs) > SIMPLEX_ARCS else "highs-ds",
    )
    matched, empty = np.zeros((2, *rate.shape))
    np.add.at(matched, matching, cars[: len(request)])
    empty[driving] = cars[len(request) : -supply.size]
    return Flow(value, matched, empty)


def fluid_plan(
    program: Program, width: int = 1
) -> tuple[Float[np.ndarray, "minutes origins destinations"], ...]:
    """Plan the share of requests to accept and the empty trips, in steps of `width` minutes."""
    coarse = program.coarsened(width) if width > 1 else program
    flow, step = time_expanded(coarse), np.arange(len(program.requests)) // width
    shares = np.minimum(flow.matches / np.where(coarse.requests > 0, coarse.requests, 1), 1)
    return shares[step].astype(np.float32), (flow.empty_trips[step] / width).astype(np.float32)


def _stationary_routes(
    fleet: Fleet, period_shares: Float[np.ndarray, "periods"]
) -> Float[np.ndarray, "origins destinations"]:
    """Solve the steady-state fluid LP for the chance that a car goes on to each zone.

    Its variables are each origin's share of requests served, and the rates of empty trips.
    """
    zones = len(fleet.zones)
    empty_trips = fleet.empty_trips(np.arange(len(period_shares)))
    tables = (fleet.rate, *empty_trips, fleet.rate * fleet.reward, fleet.rate * fleet.minutes)
    rate, minutes, cost, earning, driving = (
        np.tensordot(period_shares, table, 1) for table in tables
    )
    out_of = scipy.sparse.kron(scipy.sparse.eye_array(zones), np.ones((1, zones)))
    into = scipy.sparse.kron(np.ones((1, zones)), scipy.sparse.eye_array(zones))
    cars = [driving.sum(axis=1)[None], minutes.reshape(1, -1)]
    _, solution = _maximise(
        np.append(earning.sum(axis=1), -cost - tie_break(fleet) * minutes),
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
    stride = min(1 + len(fleet.zones) ** 2 // PAIRS_PER_STRIDE, WINDOW_MINUTES)
    ahead = (np.arange(fleet.horizon) // stride * stride)[:, None] + np.arange(WINDOW_MINUTES)
    periods = np.asarray(fleet.period).take(ahead, mode="clip")
    windows, which = np.unique(periods, axis=0, return_inverse=True)
    shares = (np.bincount(own, minlength=len(fleet.rate)) / WINDOW_MINUTES for own in windows)
    return np.array([_stationary_routes(fleet, own) for own in shares], np.float32)[which.ravel()]
