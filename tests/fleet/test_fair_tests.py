"""Forecasts, replayed days, the bounds on reward, and policies written in Python."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.api.bounds import reward_bound
from ddcm_jax.fleet.dual_bound import dual_bound
from tests.fleets import ZONES, fleet_tables
from tests.regions import write_tables

FARES = {"patience": 3, "objective": "fare", "empty_cost": 0.25}
QUIETLY = {"days": 4, "batch_size": 4, "upper_bound": False}


def recorded_tables():
    """One car, and three days of a few requests."""
    tables, rng = fleet_tables(1, cars=(1, 0, 0), empty_trips=True), np.random.default_rng(0)
    requests = {"day": np.repeat(["10", "9", "11"], 12)}
    requests["minute"] = np.concatenate([rng.permutation(24)[:12] for _ in range(3)])
    requests |= {end: rng.choice(ZONES, 36) for end in ("origin", "destination")}
    return tables | {"requests": pd.DataFrame(requests).assign(fare=rng.integers(5, 30, 36))}


def best_day(tables, day):
    """Search everything that one car could do, for riders without patience."""
    asked = {row.minute: row for row in tables["requests"].itertuples() if row.day == day}
    rows = tables["demand"].itertuples()
    trips = {
        (m, r.origin, r.destination): r for r in rows for m in range(r.from_minute, r.to_minute)
    }

    @cache
    def best(minute, zone):
        if minute >= 24:
            return 0
        options = [best(minute + 1, zone)]
        for other in ZONES:
            trip = trips[minute, zone, other]
            loaded, empty = (
                max(int(np.ceil(own)), 1) for own in (trip.minutes, trip.empty_minutes)
            )
            if other != zone:
                options.append(best(minute + empty, other) - trip.empty_trip_cost - 0.25 * empty)
            if (row := asked.get(minute)) and (row.origin, row.destination) == (zone, other):
                options.append(row.fare + best(minute + loaded, other))
        return max(options)

    return best(0, ZONES[0])


def test_replayed_days_have_their_own_requests_and_the_hindsight_bound_of_a_search(tmp_path):
    write_tables(tables := recorded_tables(), tmp_path)
    fleet = ddcm.load_fleet(tmp_path, **FARES | {"patience": 0})
    result = ddcm.dispatch(fleet, replay=True, hindsight=True)
    assert list(result.days.day) == ["9", "10", "11"]
    assert list(result.days.requests) == [12] * 3
    best = [best_day(tables, day) for day in result.days.day]
    np.testing.assert_allclose(result.days.hindsight_reward, best, rtol=1e-5)
    assert (result.days.reward <= result.days.hindsight_reward).all()

    served = ddcm.dispatch(
        ddcm.load_fleet(tables, cars=1, **FARES).replace(cars=np.full(3, 30, np.int32)), replay=True
    )
    fares = tables["requests"].groupby("day").fare.sum()[["9", "10", "11"]]
    np.testing.assert_allclose(served.days.reward, fares)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("minute", 24, "24 is past the demand table's last minute"),
        ("origin", "Oslo", "unknown zone"),
    ],
)
def test_a_bad_request_is_named(column, value, message):
    (tables := recorded_tables())["requests"].loc[2, column] = value
    with pytest.raises(ddcm.InputError, match=f"requests.*{column}.*{message}"):
        ddcm.load_fleet(tables)


def test_a_policy_is_told_the_forecast_and_meets_the_actual_demand():
    told = ddcm.load_fleet(fleet_tables(0), **FARES)
    actual, seen = ddcm.edit_demand(told, scale=2, shift_minutes=5), []
    by_minute = told.rate[told.period]
    np.testing.assert_allclose(actual.rate[actual.period], 2 * by_minute[[0] * 5 + [*range(19)]])

    def spy(fleet, state):
        seen.append(fleet.rate[fleet.period[state.minute]])
        return ddcm.ZonePlan(accept=1, move=0)

    spied = ddcm.dispatch(actual, spy, forecast=told, **QUIETLY).days
    np.testing.assert_allclose(seen, by_minute)
    misled = ddcm.dispatch(actual, "fluid", forecast=told, **QUIETLY).days
    planned = ddcm.dispatch(actual, ddcm.make_dispatcher(told, "fluid"), **QUIETLY).days
    pd.testing.assert_frame_equal(misled, planned)
    assert spied.requests.equals(misled.requests)
    assert spied.requests.mean() > 1.5 * told.daily_requests
    with pytest.raises(ddcm.InputError, match="forecast: it needs the fleet's zones"):
        ddcm.dispatch(actual, forecast=ddcm.load_fleet())


def test_planning_again_beats_planning_once_and_no_policy_passes_the_bounds():
    model = FARES | {"patience": 0}
    fleet = ddcm.load_fleet(fleet_tables(2, empty_trips=True), **model)
    mpc = ddcm.dispatch(fleet, "mpc", days=12, hindsight=True)
    fluid = ddcm.dispatch(fleet, "fluid", days=12)
    assert fluid.metrics["reward_per_day"] < mpc.metrics["reward_per_day"]
    assert (mpc.days.reward <= mpc.days.hindsight_reward + 1e-3).all()
    assert mpc.metrics["hindsight_reward"] < mpc.metrics["reward_bound"]


def test_the_dual_bound_is_valid_and_close_to_the_linear_program():
    for seed, cars in product(range(3), (5, 60)):
        fleet = ddcm.load_fleet(fleet_tables(seed, empty_trips=True), cars=cars, **FARES)
        exact = reward_bound(fleet)
        assert exact * (1 - 1e-6) <= dual_bound(fleet) < 1.15 * exact


def test_a_numpy_policy_plays_as_its_twin_in_jax_and_its_errors_reach_the_caller():
    def holding(fleet, state):
        return state.available[:, :, None] * np.eye(3, dtype=int)[..., None]

    class Twin(ddcm.Dispatcher):
        def decide(self, keys, fleet, state, memory):
            return holding(fleet, state), None

    fleet = ddcm.load_fleet(fleet_tables(0))
    ours, twins = (ddcm.dispatch(fleet, own, **QUIETLY).days for own in (holding, Twin()))
    pd.testing.assert_frame_equal(ours, twins)
    assert ours.matches.min() > 0
    with pytest.raises(ZeroDivisionError):
        ddcm.dispatch(fleet, lambda *_: 1 / 0, **QUIETLY)
    with pytest.raises(ddcm.InputError, match="more cars than are available"):
        ddcm.dispatch(fleet, lambda *given: 2 * holding(*given), **QUIETLY)
