"""The public kernels under `jit`, `vmap` and `grad`, and users' own utilities."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ddcm_jax as ddcm
from tests.regions import assert_logsums_close, awkward_tables

KEY, ENV = jax.random.key(0), ddcm.DayEnv()


@pytest.fixture(scope="module")
def model(sf25):
    return ddcm.day_model(sf25)


def first_trip(model, state):
    go = ddcm.action_mask(model, state).go
    return ddcm.Action(go.any(), *jnp.unravel_index(go.argmax(), go.shape))


def test_a_scan_over_the_environment_traces_once_and_absorbs(model):
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(ENV.step, 1))

    def day(person):
        def advance(state, _):
            state, outcome = step(KEY, state, ddcm.Action(jnp.array(False)), model)
            return state, (outcome.reward, outcome.done, outcome.discount, outcome.mask.go.any())

        return jax.lax.scan(advance, ENV.reset(KEY, model, person)[0], length=100)

    state, (reward, done, discount, may_go) = jax.jit(jax.vmap(day))(jnp.arange(3337))
    assert (state.step == 96).all()
    assert (done == (np.arange(100) >= 95)).all()
    assert (discount == ~done).all()
    assert (reward[:, 96:] == 0).all()
    assert not may_go[:, 95:].any()
    assert (jnp.isfinite(reward.sum(axis=1)) == (model.persons.agenda.length == 0)).all()


@pytest.mark.parametrize("choice", [(0, 0, 0), (3, 99, 1), (3, -1, 1), (0, 3, 1)])
def test_a_forbidden_action_ends_the_day_at_minus_infinity(model, choice):
    noon_without_a_car = ddcm.initial_state(model, 0).replace(step=jnp.int32(36))
    _, outcome = ENV.step(KEY, noon_without_a_car, ddcm.Action(True, *choice), model)
    assert (outcome.reward, outcome.done) == (-np.inf, True)


def test_an_identifier_is_not_taken_for_a_row(model):
    with pytest.raises(ddcm.InputError, match=r"row: .* equal to 3336, and is .*25675"):
        ddcm.initial_state(model, 25675)


def test_the_gradient_of_the_utility_is_the_actions_attributes(sf25, model):
    state = ddcm.initial_state(model, 1).replace(step=jnp.int32(36))
    action = first_trip(model, state)
    gradient = jax.grad(lambda p: ddcm.utility(ddcm.day_model(sf25, p), state, action))(
        sf25.parameters
    )
    slope = dict(zip(gradient.names, gradient.base.tolist(), strict=True))
    entry = (model.rules.period[36], action.mode, state.zone, action.destination)
    assert (sf25.modes[action.mode], sf25.activities[action.purpose]) == ("car", "shop")
    assert (slope["car.constant"], slope["shop.constant"], slope["bus.constant"]) == (1, 1, 0)
    assert slope["car.minutes"] == pytest.approx(sf25.skims["minutes"][entry])
    assert slope["shop.size"] == pytest.approx(np.log(sf25.zone_columns["size_shop"][0]))
    assert slope["shop.rate.h1200"] + slope["shop.rate.h1700"] == pytest.approx(0.25)
    assert ddcm.transition(model, state, action).step == 38


def test_a_users_utility_function_reads_its_own_parameter_and_person_columns():
    def utility_fn(parameters, region):
        utilities, persons = ddcm.default_utility(parameters, region), region.persons
        bonus = parameters["per_year"][persons.segment] * persons.columns["age"]
        return utilities.replace(item_start=utilities.item_start + bonus[:, None, None])

    tables, model = awkward_tables(1), {"step_minutes": 120, "duration_cap_minutes": 250}
    tables["persons"]["age"] = age = np.arange(20, 44)
    plain = ddcm.load_region(tables, **model)
    own = ddcm.set_parameters(
        ddcm.load_region(tables, utility_fn=utility_fn, **model), {"per_year": 0.1}
    )
    wanted = ddcm.solve(plain).logsum + 0.1 * age * plain.persons.agenda.length
    assert_logsums_close(ddcm.solve(own, batch_size=5).logsum, wanted)
    with pytest.raises(ddcm.InputError, match="no use for the parameter 'per_year'"):
        ddcm.set_parameters(plain, {"per_year": 0.1})


def test_a_utility_function_of_the_wrong_shape_is_refused():
    def utility_fn(parameters, region):
        utilities = ddcm.default_utility(parameters, region)
        return utilities.replace(trip=utilities.trip[0])

    with pytest.raises(ddcm.InputError, match=r"`trip` has the shape \(3, 5, 3, 3\)"):
        ddcm.load_region(awkward_tables(1), utility_fn=utility_fn)
