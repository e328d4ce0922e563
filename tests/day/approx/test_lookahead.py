"""The mask, the factored lookahead and the exact evaluation, against plain enumeration."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddcm_jax as ddcm
from ddcm_jax.day.approx.evaluate import evaluate_policy
from ddcm_jax.day.approx.lookahead import FactoredLookahead
from tests.compiling import optimiser, slow
from tests.reference import Reference
from tests.regions import awkward_tables

CLOCK = {"step_minutes": 120, "duration_cap_minutes": 250}
ENV, VEHICLES = ddcm.SafeDayEnv(), ["", "bike", "car"]
SHAPE = (13, 3, 4, 3, 5, 3)  # step, zone, activity, τ, mode, h


def tabular(weights, model, row):
    return lambda s: weights[s.step, s.zone, s.activity, s.extra, s.mode, s.items_started]


def setting(seed, discount=1.0):
    tables = awkward_tables(seed)
    region = ddcm.load_region(tables, discount=discount, **CLOCK)
    return Reference(tables, discount=discount, **CLOCK), region, ddcm.day_model(region)


def for_reference(region, row, step, zone, activity, extra, mode, items):
    listed = int(activity == region.rules.agenda_purpose)
    name = region.activities[region.persons.agenda.activity[row, items - 1] if listed else activity]
    vehicle = VEHICLES[region.rules.mode_class[mode]] if mode >= 0 else ""
    return step, region.zones[zone], name, listed, extra, vehicle, items


@jax.jit
def slack_everywhere(model):
    axes = np.indices((24, 12, 3, 3, 5, 3)).reshape(6, -1)
    row, step, zone, activity, mode, items = axes
    return axes.T, jax.vmap(model.slack)(
        ddcm.State(row, step, zone, activity, 0 * row, mode, items)
    )


@given(seed=st.integers(0, 10_000))
@pytest.mark.slow
def test_the_exact_mask_is_exact_and_the_direct_one_lies_within_it(seed):
    reference, region, day = setting(seed)
    direct, exact = ddcm.safe_model(day), ddcm.safe_model(day, True)
    feasible = np.isfinite(reference.solve()[0])
    assert (direct.feasible == feasible).all()
    assert (exact.feasible == feasible).all()
    states, slack = jax.device_get(slack_everywhere(exact))
    assert (slack_everywhere(direct)[1] <= slack).all()
    persons = region.persons
    for index in np.random.default_rng(seed).choice(len(states), 1500):
        row, step, zone, activity, mode, items = states[index].tolist()
        if items <= persons.agenda.length[row] and (activity or zone == persons.home[row]):
            state = for_reference(region, row, step, zone, activity, 0, mode, items)
            value, _ = reference.value(region.person_ids[row], state)
            assert np.isfinite(value) == (slack[index] >= 0)


@partial(jax.jit, static_argnums=2)
def episodes_of(model, weights, count):
    def of_person(row):
        value = tabular(weights, model, row)
        policy = ddcm.logit_policy(ENV, value, model, row)

        def listed(state):
            options = ENV.lookahead(state, model)
            later = jnp.where(options.discount > 0, jax.vmap(value)(options.observation), 0)
            return options.reward + options.discount * later

        keys = jax.random.split(jax.random.key(row), count)
        days = jax.vmap(lambda key: ddcm.run_episode(key, ENV, policy, model, row, 12))(keys)
        means = evaluate_policy(FactoredLookahead(model, value, row, True))
        return days, jax.vmap(jax.vmap(listed))(days.state), means

    return jax.lax.map(of_person, jnp.arange(24))


def random_weights(seed, scale):
    return np.random.default_rng(seed).normal(0, scale, SHAPE).astype(np.float32)


@given(
    seed=st.integers(0, 10_000),
    scale=st.sampled_from([1, 300]),
    discount=st.sampled_from([1.0, 0.8]),
)
def test_the_factored_policy_is_the_listed_one_and_never_meets_a_dead_end(seed, scale, discount):
    model = ddcm.safe_model(setting(seed, discount)[2])
    drawn = jax.device_get(episodes_of(model, random_weights(seed, scale), 200))
    days, logits, means = jax.tree.map(lambda part: part[np.asarray(model.feasible)], drawn)
    assert np.isfinite(days.reward).all()
    np.testing.assert_allclose(means.completed, 1, atol=1e-5 * scale)
    action, logsum = days.choice.action, np.logaddexp.reduce(logits, axis=-1)
    index = action.go * (1 + (action.mode * 3 + action.destination) * 4 + action.purpose)
    log_prob = np.take_along_axis(logits, index[..., None], -1)[..., 0] - logsum
    for found, wanted in ((days.choice.logsum, logsum), (days.choice.log_prob, log_prob)):
        np.testing.assert_allclose(found[days.active], wanted[days.active], atol=2e-5 * scale)


@pytest.mark.slow
def test_no_day_takes_a_trip_or_a_start_that_the_utility_rules_out():
    def ruled_out(parameters, region):
        utilities, random = ddcm.default_utility(parameters, region), np.random.default_rng(0)

        def thinned(part):
            return jnp.where(random.uniform(size=part.shape[1:]) < 0.3, -jnp.inf, part)

        return utilities.replace(
            **{n: thinned(getattr(utilities, n)) for n in ("trip", "start", "item_start")}
        )

    region = ddcm.load_region(awkward_tables(1), utility_fn=ruled_out, **CLOCK)
    model = ddcm.safe_model(ddcm.day_model(region))
    feasible = np.isfinite(ddcm.solve(region).logsum.to_numpy())
    assert (model.feasible == feasible).all()
    assert 8 < feasible.sum() < 24
    days, _, _ = episodes_of(model, random_weights(0, 3), 200)
    assert np.isfinite(days.reward[feasible]).all()

    @jax.jit
    @jax.vmap
    def mask_and_rewards(state, action):
        state, seen = ENV.step(None, state, action, model)
        return jnp.append(seen.mask.stay, seen.mask.go), ENV.lookahead(state, model).reward

    steps = jax.tree.map(lambda part: part[feasible, :20].ravel(), (days.state, days.choice.action))
    mask, reward = mask_and_rewards(*steps)
    np.testing.assert_array_equal(mask, np.isfinite(reward))


@pytest.mark.parametrize("seed", [0, 1])
def test_the_evaluation_agrees_with_a_plain_recursion_and_with_sampling(seed):
    reference, region, day = setting(seed)
    # The reference's states hold a mode's class only, so these weights ignore the rest.
    weights = random_weights(seed, 1)[..., region.rules.mode_class, :]
    weights[:, :, 0] = weights[:, :, 0, :, :1]
    model = ddcm.safe_model(day, True)
    days, _, means = episodes_of(model, weights, 200)

    @cache
    def soft_return_and_trips(person, state):
        if state[0] == 12:
            return np.zeros(2)
        options = [
            o
            for o in reference.actions(person, state)
            if reference.value(person, o[1])[0] > -np.inf
        ]
        logits = np.array([utility + learned(*after) for utility, after, _ in options])
        log_probs = logits - np.logaddexp.reduce(logits)
        return sum(
            np.exp(log_prob)
            * np.add([utility - log_prob, bool(mode)], soft_return_and_trips(person, after))
            for log_prob, (utility, after, mode) in zip(log_probs, options, strict=True)
        )

    def learned(step, zone, name, listed, extra, vehicle, items):
        activity = 3 if listed else region.activities.index(name)
        mode = region.rules.mode_class.index(VEHICLES.index(vehicle))
        return weights[step, region.zones.index(zone), activity, extra, mode, items] * (step < 12)

    rows = np.flatnonzero(model.feasible)
    for row in rows:
        start = for_reference(region, row, 0, region.persons.home[row], 0, 0, -1, 0)
        wanted = soft_return_and_trips(region.person_ids[row], start)
        assert [means.soft_return[row], means.trips[row].sum()] == pytest.approx(wanted, abs=2e-4)
    went = (days.choice.action.go & days.active)[..., None] & (
        days.choice.action.mode[..., None] == np.arange(5)
    )
    sampled = np.dstack([days.soft_reward.sum(axis=2), went.sum(axis=2)])[rows]
    errors = (sampled - np.column_stack([means.soft_return, means.trips])[rows, None]).reshape(
        -1, 6
    )
    assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / np.sqrt(len(errors))).all()


@pytest.mark.parametrize(
    ("reward", "converges"), [("expected", 0.02), slow("realised", 0.1), slow("utility", None)]
)
@optimiser(on=True)
@pytest.mark.slow
def test_one_hot_features_learn_the_exact_values_unless_the_reward_drops_the_errors(
    reward, converges
):
    reference, region, day = setting(3)
    model, row = ddcm.safe_model(day, True), 0
    learner = ddcm.TDLambda(
        ddcm.SafeDayEnv(masks=False),
        tabular,
        12,
        reward,
        500,
        1,
        1,
        optax.scale_by_adam(),
        0.8,
        0.3,
        30.0,
    )

    @jax.jit
    def learn(rows):
        state = learner.init(jnp.zeros(SHAPE), model, rows)
        keys = jax.random.split(jax.random.key(0), 1500)
        return jax.lax.scan(lambda s, key: learner.step(key, s, model, rows), state, keys)[0]

    state = jax.device_get(learn(jnp.array([row])))
    seen, active = state.buffer.observation, state.buffer.active
    visited = np.stack(jax.tree.leaves(seen)[1:], -1)[active].tolist()
    exact = [
        reference.value(region.person_ids[row], for_reference(region, row, *s))[0] for s in visited
    ]
    error = np.abs(tabular(state.weights, model, row)(seen)[active] - exact).mean()
    assert len({tuple(s) for s in visited}) > 50
    assert error < converges if converges else error > 1
