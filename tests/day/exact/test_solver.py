"""The solver against the plain recursion of `reference.py`, and float32 against float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddcm_jax as ddcm
from ddcm_jax.day.exact.arithmetic import Linear, Log
from ddcm_jax.day.exact.leave import _log_matrix, _trip_list, leave_for_other_zones
from tests.compiling import slow
from tests.reference import Reference
from tests.regions import SF25, assert_logsums_close, awkward_tables, read_tables, scaled

COARSE = {"step_minutes": 120, "duration_cap_minutes": 250}
SEEDS = st.integers(0, 10_000)


@pytest.mark.parametrize("scale", [1, 20, 300])
@given(seed=SEEDS, discount=st.sampled_from([1, 0.97, 0.3]))
def test_logsums_equal_the_plain_recursion(scale, seed, discount):
    tables = scaled(awkward_tables(seed), scale)
    found = ddcm.solve(ddcm.load_region(tables, discount=discount, **COARSE))
    assert_logsums_close(found.logsum, Reference(tables, discount=discount, **COARSE).solve()[0])
    assert list(found.reason.str.contains("agenda item")) == list(found.status == "infeasible")


@pytest.mark.parametrize("discount", [1, slow(0.9)])
@given(seed=SEEDS)
def test_expectations_equal_the_plain_recursion(discount, seed):
    tables = awkward_tables(seed)
    exact = ddcm.expect(ddcm.load_region(tables, discount=discount, **COARSE))
    logsum, trips = Reference(tables, discount=discount, **COARSE).solve()
    np.testing.assert_allclose(exact.persons.logsum, logsum, atol=1e-10)
    np.testing.assert_allclose(exact.persons.trips.fillna(0), trips, atol=1e-10)
    assert exact.flows.trips.sum() == pytest.approx(trips @ tables["persons"].weight)
    assert exact.time_use.starts.sum() == pytest.approx(exact.flows.trips.sum())


@pytest.mark.slow
def test_long_trips_and_another_start_of_day_with_no_duration_term():
    """Trips of up to six steps, which are summed from a list."""
    tables, model = awkward_tables(5, 180), {"step_minutes": 60, "day_start": "04:00"}
    found = ddcm.solve(ddcm.load_region(tables, duration_cap_minutes=0, **model))
    logsum, trips = Reference(tables, duration_cap_minutes=0, **model).solve()
    assert_logsums_close(found.logsum, logsum)
    exact = ddcm.expect(ddcm.load_region(tables, duration_cap_minutes=0, **model))
    np.testing.assert_allclose(exact.persons.trips.fillna(0), trips, atol=1e-10)
    assert exact.flows.trips.sum() == pytest.approx(trips @ tables["persons"].weight)
    assert exact.time_use.starts.sum() == pytest.approx(exact.flows.trips.sum())


@pytest.mark.parametrize("discount", [1, 0.9])
@pytest.mark.slow
def test_only_vehicles_and_no_free_activities(discount):
    tables = awkward_tables(7)
    del tables["terms"], tables["zone_times"]
    tables["modes"]["vehicle"] = ["bike", "car", "car", "car", "bike"]
    tables["activities"] = tables["activities"][:0]
    tables["parameters"] = tables["parameters"].query(
        "parameter.str.match('home|work|walk|drive|bus|carpool|bike|cost')"
    )
    region = ddcm.load_region(tables, discount=discount, **COARSE)
    logsum, trips = Reference(tables, discount=discount, **COARSE).solve()
    assert_logsums_close(ddcm.solve(region).logsum, logsum)
    if discount == 1:  # the forward pass has a branch of its own for this
        flows = ddcm.expect(region).flows
        assert flows.trips.sum() == pytest.approx(trips @ tables["persons"].weight)


@pytest.mark.slow
@pytest.mark.parametrize(("step_minutes", "scale"), [(5, 1), (10, 1), (30, 1), (15, 20), (15, 0)])
def test_default_precision_holds_against_float64(step_minutes, scale):
    tables = scaled(read_tables(SF25), scale)
    single, double = (
        ddcm.solve(ddcm.load_region(tables, persons=200, step_minutes=step_minutes, **precision))
        for precision in ({}, {"precision": "float64"})
    )
    assert_logsums_close(single.logsum, double.logsum)


@pytest.mark.parametrize("constant", [-60, -100, -999])
def test_a_trip_too_bad_for_float32_still_counts_when_it_is_the_only_way(constant):
    tables = awkward_tables(3)
    parameters = tables["parameters"]
    parameters.loc[parameters.parameter.isin(["walk.constant", "bus.constant"]), "value"] = constant
    wanted = Reference(tables, **COARSE).solve()[0]
    assert wanted[np.isfinite(wanted)].min() < constant
    assert_logsums_close(ddcm.solve(ddcm.load_region(tables, **COARSE)).logsum, wanted)


@given(seed=SEEDS, spread=st.sampled_from([1, 30, 1000]))
def test_the_log_space_product_never_underflows(seed, spread):
    random, log = np.random.default_rng(seed), Log("float32")
    trip, steps = random.normal(0, spread, (2, 6, 6)), random.integers(0, 4, (2, 6, 6))
    arrive = np.where(random.random((3, 6, 8)) < 0.7, -np.inf, random.normal(0, spread, (3, 6, 8)))
    terms = np.where(steps > 0, trip, -np.inf)[..., None] + arrive[steps - 1, np.arange(6)]
    matrix = _log_matrix(log, jnp.asarray(trip), jnp.asarray(steps), 3)
    found = log.lower(leave_for_other_zones(log, matrix, log.lift(arrive)))
    np.testing.assert_allclose(found, np.logaddexp.reduce(terms, axis=(0, 2)), atol=5e-6 * spread)


@given(seed=SEEDS)
def test_listed_trips_sum_like_the_plain_terms(seed):
    random, zones = np.random.default_rng(seed), 19
    weight, steps = random.random((2, zones, zones)), random.integers(0, 8, (2, zones, zones))
    arrive = random.random((7, zones, 4))
    terms = (weight * (steps > 0))[..., None] * arrive[steps - 1, np.arange(zones)]
    trips = _trip_list(jnp.asarray(weight), jnp.asarray(steps))
    found = jax.jit(leave_for_other_zones, static_argnums=0)(Linear("float32"), trips, arrive)
    np.testing.assert_allclose(found, terms.sum(axis=(0, 2)), rtol=1e-5)
