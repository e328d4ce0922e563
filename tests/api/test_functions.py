"""The model as JAX functions, against the tasks and against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ddcm_jax as ddcm
from tests.regions import continuous_tables
from tests.surveys import EXACT, surveyed


@pytest.fixture(scope="module", autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="module")
def region():
    return ddcm.load_region(surveyed(2, 20)[0], **EXACT)


def along(parameters, step):
    change = np.random.default_rng(0).normal(size=len(parameters.base))
    return parameters.replace(base=parameters.base * (1 + step * change))


@pytest.mark.slow
def test_logsums_and_their_slope_by_the_minutes_in_continuous_time():
    tables = continuous_tables(4)
    tables["skims"]["minutes"] += 0.03  # off the kinks at whole steps
    region = ddcm.load_region(tables, precision="float64")
    logsum, minutes = ddcm.logsum_fn(region), region.skims["minutes"]

    @jax.jit
    def with_slope(factor):
        values, back = jax.vjp(
            lambda own: logsum(region.parameters, {"minutes": own * minutes}), factor
        )
        return values, back(jnp.ones_like(values))[0]

    values, slope = with_slope(1.0)
    np.testing.assert_allclose(values, ddcm.solve(region).logsum, atol=1e-9)
    up, down = (
        ddcm.solve(
            ddcm.edit_region(region, "minutes", mode=list(region.modes), scale=1 + step)
        ).logsum
        for step in (1e-6, -1e-6)
    )
    assert slope == pytest.approx((up - down).sum() / 2e-6, rel=1e-4)
    faster = ddcm.solve(ddcm.edit_region(region, "minutes", mode=list(region.modes), scale=0.95))
    found = np.asarray(with_slope(0.95)[0])
    assert {"p3", "p6", "p9"} == set(faster.person[np.isnan(found)])
    np.testing.assert_allclose(
        found[np.isfinite(found)], faster.logsum[np.isfinite(found)], atol=1e-9
    )
    assert np.isnan(with_slope(2.0)[0]).all()


@pytest.mark.slow
def test_the_likelihood_under_vmap_grad_and_hessian_products(region):
    log_likelihood, wanted = ddcm.log_likelihood_fn(region), ddcm.Likelihood(region)
    weight = np.zeros(24)
    weight[wanted.rows] = wanted.region.persons.weight

    def total(step):
        return weight @ log_likelihood(along(region.parameters, step))

    def three_orders(step):
        (value, slope), (_, curvature) = jax.jvp(jax.value_and_grad(total), (step,), (1.0,))
        return value, slope, curvature

    steps = np.array([-1e-5, 0, 1e-5, 1e3])
    values, slopes, curvatures = jax.device_get(jax.jit(jax.vmap(three_orders))(steps))
    assert values[1] == pytest.approx(wanted(wanted.start)[0], abs=1e-8)
    assert slopes[1] == pytest.approx((values[2] - values[0]) / 2e-5, rel=1e-6)
    assert curvatures[1] == pytest.approx((slopes[2] - slopes[0]) / 2e-5, rel=1e-6)
    assert np.isnan([values[3], slopes[3]]).all()


@pytest.mark.slow
def test_flows_and_their_gradient_by_a_toll(region):
    flows, exact = ddcm.flows_fn(region), ddcm.expect(region)

    def trips_by_bus(toll):
        own = flows(region.parameters, {"cost": region.skims["cost"] + toll})
        return own[:, region.modes.index("bus")].sum(), own

    run = jax.jit(jax.value_and_grad(trips_by_bus, has_aux=True))
    (_, found), slope = run(0.0)
    np.testing.assert_allclose(np.sort(found[found > 0]), np.sort(exact.flows.trips), atol=1e-9)
    assert float(slope) == pytest.approx(float(run(1e-5)[0][0] - run(-1e-5)[0][0]) / 2e-5, rel=1e-6)


def test_what_cannot_be_right_is_refused(region):
    def by_weight(scale, own):
        utilities = ddcm.default_utility(region.parameters, own)
        return utilities.replace(trip=utilities.trip * scale * own.persons.weight[0])

    cost = region.skims["cost"]
    for call, message in [
        (lambda: ddcm.logsum_fn(region)(region.parameters, {"cots": cost}), "Did you mean 'cost'"),
        (lambda: ddcm.logsum_fn(region)(region.parameters, {"cost": cost[0]}), "must have"),
        (lambda: ddcm.logsum_fn(region, utility_fn=by_weight)(1.0), "reads region.persons"),
        (
            lambda: ddcm.log_likelihood_fn(region)(region.parameters, {"minutes": cost}),
            "own minutes",
        ),
        (lambda: ddcm.flows_fn(region.replace(discount=0.9)), "a discount of 1"),
    ]:
        with pytest.raises(ddcm.InputError, match=message):
            call()
    with jax.enable_x64(False), pytest.raises(ddcm.InputError, match="jax_enable_x64"):
        ddcm.logsum_fn(region)
