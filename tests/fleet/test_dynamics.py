"""The fleet's transitions against a car-by-car simulator, and the faults of others."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddcm_jax as ddcm
from ddcm_jax.fleet import pairs
from ddcm_jax.fleet.arrays import apportion, running_total, total
from ddcm_jax.fleet.dynamics import draw_requests
from ddcm_jax.fleet.mean_plan import mean_plan, planned_cars, step_minutes
from ddcm_jax.fleet.policies.agents import (
    AtomicDispatcher,
    CityDispatcher,
    ShadowPriceAgent,
    ZoneDispatcher,
)
from ddcm_jax.fleet.policies.published import PublishedAgent, PublishedDispatcher
from ddcm_jax.fleet.programs import Program, time_expanded
from ddcm_jax.fleet.rollout import play_days
from profiling.fleet import synthetic_fleet
from tests.fleets import Cars, all_cars, fleet_tables

KEY, PATIENCE, DAYS = jax.random.key(0), 3, 3
FARES = {"patience": PATIENCE, "objective": "fare", "empty_cost": 0.25}
step = jax.jit(ddcm.FleetEnv().step)


@pytest.mark.parametrize("seed", range(4))
def test_the_atomic_step_follows_the_model(seed):
    tables, rng = fleet_tables(seed, empty_trips=seed > 1), np.random.default_rng(seed)
    fleet, cars = ddcm.load_fleet(tables, **FARES), Cars(tables, PATIENCE, 0.25, fares=True)
    state, seen = jax.jit(ddcm.FleetEnv().reset)(KEY, fleet)
    while not seen.done:
        np.testing.assert_array_equal(seen.mask[:, 0], [bool(cars.available(o)) for o in range(3)])
        action = rng.choice(np.argwhere(np.asarray(seen.mask))).tolist()
        reward = cars.act(*action, np.array(state.waiting))
        state, seen = step(jax.random.key(rng.integers(2**31)), state, action, fleet)
        while cars.minute < int(state.minute):
            assert not any(cars.available(origin) for origin in range(3))
            cars.tick()
        assert seen.reward == pytest.approx(reward)
        np.testing.assert_array_equal(all_cars(state), cars.counts(fleet.slots))
    after, seen = step(KEY, state, action, fleet)
    assert (seen.reward, seen.discount, cars.minute) == (0, 0, 24)
    jax.tree.map(np.testing.assert_array_equal, after, state)


def restless(kind, fleet, spread=0.45):
    """Random weights, which decline and drive empty far more than untrained ones."""
    weights = jax.eval_shape(ShadowPriceAgent(kind, 8, 1).untrained, KEY, fleet)[0]
    rng = np.random.default_rng(1)
    return kind(jax.tree.map(lambda part: rng.normal(0, spread, part.shape).astype("f4"), weights))


BASELINES = ("random", "greedy", "lookahead", "fluid", "mpc")
DISPATCHERS = {
    **{name: partial(ddcm.make_dispatcher, policy=name) for name in BASELINES},
    "city": lambda fleet: restless(CityDispatcher, fleet, 0.1),
    "zone": lambda fleet: restless(ZoneDispatcher, fleet),
    "atomic": lambda fleet: restless(AtomicDispatcher, fleet),
    "published": lambda fleet: PublishedDispatcher(
        jax.jit(PublishedAgent(1, 1).untrained)(KEY, fleet)[0]
    ),
}


@pytest.mark.parametrize("name", DISPATCHERS)
def test_a_dispatchers_days_replay_one_atomic_action_at_a_time(name):
    tables = fleet_tables(5, cars=(16, 0, 24), empty_trips=name in ("mpc", "city", "published"))
    fleet = ddcm.load_fleet(tables, **FARES)
    play = jax.jit(lambda *given: play_days(*given, lambda minute: minute._replace(note=None)))
    totals, days = jax.device_get(
        play(jax.random.split(KEY, DAYS), fleet, DISPATCHERS[name](fleet))
    )
    assert (days.actions >= 0).all()
    assert (days.outcome.matched.sum(axis=1) <= days.before.waiting).all()
    assert (all_cars(days.after).sum(axis=(1, 2)) == 40).all()
    assert days.outcome.emptied.any() == (name != "greedy")

    one = jax.jit(lambda s, *action: ddcm.apply_actions(fleet, s, ddcm.atomic_action(s, *action)))
    for day in range(DAYS):
        cars, earned = Cars(tables, PATIENCE, 0.25, fares=True), 0
        for minute in range(fleet.horizon):
            own = jax.tree.map(
                lambda x, at=(minute, ..., day): x[at] if x.ndim > 1 else at[0], days
            )
            state, waiting, reward = own.before, own.before.waiting.copy(), 0
            np.testing.assert_array_equal(all_cars(state), cars.counts(fleet.slots))
            for _, *action in np.argwhere(own.actions).repeat(own.actions[own.actions > 0], axis=0):
                earned += cars.act(*action, waiting)
                state, outcome = one(state, *action)
                reward += float(outcome.reward)
            assert not state.available.any()
            assert reward == pytest.approx(own.outcome.reward, abs=1e-3)
            jax.tree.map(np.testing.assert_array_equal, state, own.after)
            np.testing.assert_array_equal(waiting, own.after.waiting)
            cars.tick()
        assert totals.reward[day] == pytest.approx(earned, rel=1e-5)


@pytest.fixture
def lone_car():
    """One car with some minutes to go to zone 0, and one request."""
    fleet = ddcm.load_fleet(fleet_tables(0, cars=(1, 0, 0)), patience=PATIENCE)

    def make(to_go, request):
        state = ddcm.first_minute(KEY, fleet)
        busy = state.busy.at[to_go + 1, 0].set(1)
        state = ddcm.next_minute(
            KEY, fleet, state.replace(available=0 * state.available, busy=busy)
        )
        return fleet, state.replace(waiting=jnp.zeros((3, 3), jnp.int32).at[request].set(1))

    return make


def act(fleet, state, *action):
    return ddcm.apply_actions(fleet, state, ddcm.atomic_action(state, *action))


def test_a_car_that_does_nothing_does_not_teleport(lone_car):
    state, _ = act(*lone_car(2, request=(1, 1)), 0, 2)
    assert np.argwhere(all_cars(state)).tolist() == [[2, 0]]


@pytest.mark.parametrize("neighbour", [(0, 0), (0, 2), (1, 1), (1, 0)])
def test_only_the_actions_own_request_is_matched(lone_car, neighbour):
    state, outcome = act(*lone_car(0, request=neighbour), 0, 1)
    assert (outcome.reward, state.waiting[neighbour]) == (0, 1)


def test_a_car_on_the_longest_trip_arrives(lone_car):
    fleet, state = lone_car(PATIENCE, request=(0, 1))
    state, _ = act(fleet, state, 0, 1)
    for to_go in reversed(range(PATIENCE + 9 + 1)):
        assert np.argwhere(all_cars(state)).tolist() == [[to_go, 1]]
        state = ddcm.next_minute(KEY, fleet, state)


@pytest.mark.parametrize(("to_go", "reward"), [(PATIENCE, 1), (PATIENCE + 1, 0)])
def test_a_car_exactly_the_patience_away_is_available(lone_car, to_go, reward):
    assert act(*lone_car(to_go, request=(0, 1)), 0, 1)[1].reward == reward


def test_requests_are_poisson_at_any_rate():
    rates = [0, 1e-4, 0.3, 1, 7.5, 49, 50, 400, 9_999]
    tables = fleet_tables(0)
    tables["demand"].loc[9:17, "rate"] = rates
    drawn = jax.jit(draw_requests)(jax.random.split(KEY, 40_000), ddcm.load_fleet(tables), 7)
    for rate, counts in zip(rates, np.reshape(drawn, (9, -1)), strict=True):
        found = pd.Series(counts).value_counts(normalize=True).sort_index().cumsum()
        np.testing.assert_allclose(found, stats.poisson.cdf(found.index, rate), atol=0.01)


def test_apportioned_parts_add_up_and_are_unbiased():
    rng = np.random.default_rng(0)
    count = rng.integers(0, 50, (40, 1))
    weights = rng.random((40, 6, 1)) * (rng.random((40, 6, 1)) < 0.6)
    weights[:, 2] += 0.01
    uniform = np.tile(np.linspace(0, 1, 1000, endpoint=False), (40, 1))
    parts = np.asarray(apportion(jnp.asarray(count), jnp.asarray(weights), uniform))
    share = count[:, None] * weights / weights.sum(axis=1, keepdims=True)
    assert (parts.sum(axis=1) == count).all()
    assert (np.abs(parts - share) < 1).all()
    np.testing.assert_allclose(parts.mean(axis=2), share[..., 0], atol=3e-3)


def test_impossible_counts_earn_nan(lone_car):
    fleet, state = lone_car(0, request=(0, 1))
    action = ddcm.atomic_action(state, 0, 1)
    rewards = [ddcm.apply_actions(fleet, state, n * action)[1].reward for n in (1, 2, -1, 0.5)]
    np.testing.assert_array_equal(rewards, [1, np.nan, np.nan, np.nan])


def test_both_kinds_of_key_give_the_same_minutes():
    fleet, env = ddcm.load_fleet(fleet_tables(0, cars=(1, 0, 0))), ddcm.FleetEnv()

    @jax.jit
    def minutes(key):
        days = ddcm.first_minute(jax.random.split(key, 2), fleet)
        later = ddcm.next_minute(jax.random.split(jax.random.fold_in(key, 1), 2), fleet, days)
        return later, env.step(key, env.reset(key, fleet)[0], (0, 1), fleet)

    jax.tree.map(np.testing.assert_array_equal, minutes(jax.random.PRNGKey(0)), minutes(KEY))


def test_listing_the_used_pairs_changes_no_day(monkeypatch):
    tables = synthetic_fleet(zones=19, cars=600, hours=1)
    tables["demand"]["empty_minutes"] = tables["demand"].minutes / 2
    fleet, days = ddcm.load_fleet(tables, patience=1), []
    dispatcher = restless(ZoneDispatcher, fleet)
    monkeypatch.setattr(pairs, "BLOCK", 16)
    for threshold in (0, 10**9):
        monkeypatch.setattr(pairs, "MIN_PAIRS_PER_DAY", threshold)
        play = jax.jit(lambda *given: play_days(*given, lambda minute: minute._replace(note=None)))
        days.append(play(jax.random.split(KEY, 2), fleet, dispatcher)[1])
    assert days[0].outcome.emptied.any()
    jax.tree.map(np.testing.assert_array_equal, *days)


@pytest.mark.parametrize("length", [3, 17, 24, 150])
def test_totals_equal_numpys(length):
    counts = np.random.default_rng(length).integers(100, size=(2, length, 3))
    sums, upto = jax.jit(lambda own: (total(own, 1), running_total(own, 1)))(counts)
    np.testing.assert_array_equal(sums, counts.sum(axis=1))
    np.testing.assert_array_equal(upto, counts.cumsum(axis=1))


@pytest.mark.parametrize("name", ["small", "five_region"])
def test_the_mean_plan_is_near_the_linear_programs_optimum(name):
    source = fleet_tables(7, cars=(16, 0, 24), empty_trips=True) if name == "small" else name
    fleet = ddcm.load_fleet(source, patience=0, objective="fare" if name == "small" else "matches")
    program, plan = Program.of(fleet, 0), jax.jit(mean_plan)(fleet)
    step = np.arange(fleet.horizon) // step_minutes(fleet)
    earned = plan.matches[step] * program.reward - plan.empty_trips[step] * program.empty_cost
    assert earned.sum() == pytest.approx(time_expanded(program).value, rel=0.03)
    cars = jax.jit(planned_cars)(fleet, plan)
    np.testing.assert_allclose(cars.sum(axis=(1, 2)), fleet.cars.sum(), rtol=1e-4)
