"""The fleet's learners: their advantages, their training and their checkpoints."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.fleet.policies.agents import ShadowPriceAgent, ZoneDispatcher
from ddcm_jax.fleet.policies.network import Forecast
from ddcm_jax.fleet.policies.perceptron import Perceptron, counts
from ddcm_jax.fleet.policies.published import PublishedAgent, PublishedDispatcher
from ddcm_jax.fleet.rollout import play_days
from tests.compiling import slow
from tests.fleets import fleet_tables
from tests.regions import ROOT

KEY = jax.random.key(0)
SETTINGS = {
    "ppo_zone": {"iterations": 300},
    "ppo_atomic": {"iterations": 300},
    "ppo_slides": {
        "iterations": 30,
        "step_size": 1e-3,
        "value_step_size": 1e-3,
        "clip": 0.2,
        "minibatch": 512,
        "value_epochs": 2,
    },
}
TRAINED = ["ppo_zone", slow("ppo_atomic"), slow("ppo_slides")]


def one_way_tables(rate=1.0):
    """Everybody leaves zone a, so cars must come back empty. Trips to c waste a car."""
    rows = [
        (
            0,
            40,
            origin,
            destination,
            rate * (origin == "a" != destination),
            30 if "c" in (origin, destination) else 2,
        )
        for origin in "abc"
        for destination in "abc"
    ]
    demand = pd.DataFrame(
        rows, columns=["from_minute", "to_minute", "origin", "destination", "rate", "minutes"]
    )
    return {"demand": demand, "fleet": pd.DataFrame({"zone": [*"abc"], "cars": [6, 0, 0]})}


@cache
def trained(name):
    fleet = ddcm.load_fleet(one_way_tables(), patience=1)
    return ddcm.train_dispatcher(
        fleet, name, days=128, baselines=name == "ppo_zone", **SETTINGS[name]
    )


@pytest.mark.parametrize("name", TRAINED)
def test_it_learns_to_decline_and_to_drive_back(name):
    metrics = trained(name).metrics
    others = trained("ppo_zone").policies.set_index("policy").fulfilment
    assert (
        1.5 * max(others["greedy"], others["random"])
        < metrics["fulfilment"]
        < metrics["upper_bound"]
    )


WEAK_CRITIC = pytest.mark.xfail(strict=True, reason="the published method stays below the LP")


@pytest.mark.parametrize(
    "name", [*TRAINED[:2], pytest.param("ppo_slides", marks=[WEAK_CRITIC, pytest.mark.slow])]
)
def test_it_beats_the_fluid_policy(name):
    fluid = trained("ppo_zone").policies.set_index("policy").fulfilment["fluid"]
    assert trained(name).metrics["fulfilment"] > fluid


@pytest.mark.parametrize("name", TRAINED)
def test_a_checkpoint_repeats_its_evaluation_and_serves_other_demand(name, tmp_path):
    ddcm.save_checkpoint(trained(name).checkpoint, tmp_path / "policy.npz")
    checkpoint = ddcm.load_checkpoint(tmp_path / "policy.npz")
    fleet = trained(name).evaluation.fleet
    again = ddcm.dispatch(fleet, checkpoint, days=128)
    pd.testing.assert_frame_equal(again.days, trained(name).evaluation.days)
    tables = one_way_tables(rate=0.5)
    tables["demand"].loc[8, "minutes"] = 45
    quieter = ddcm.dispatch(ddcm.load_fleet(tables, patience=1), checkpoint, days=128)
    assert quieter.metrics["fulfilment"] > again.metrics["fulfilment"]
    with pytest.raises(ddcm.InputError, match=r"model\.patience was 1, and is now 5"):
        ddcm.dispatch(ddcm.load_fleet(tables), checkpoint)
    with pytest.raises(ddcm.InputError, match="made for other zones"):
        ddcm.dispatch(ddcm.load_fleet(fleet_tables(0)), checkpoint)


@pytest.mark.parametrize("name", SETTINGS)
def test_stored_checkpoints_still_dispatch_as_they_did(name):
    checkpoint = ddcm.load_checkpoint(ROOT / "tests" / "stored" / f"v1_{name}.npz")
    result = ddcm.dispatch(ddcm.load_fleet(one_way_tables(), patience=1), checkpoint, days=128)
    then = pd.read_csv(ROOT / "tests" / "stored" / f"v1_{name}.csv")
    assert (result.days.matches == then.matches).mean() > 0.95


@pytest.mark.slow
def test_one_network_learns_on_synthetic_cities_and_goes_on_with_any_fleet(tmp_path):
    fleet, reports = ddcm.load_fleet(one_way_tables(), patience=1), []
    quietly = {"days": 64, "baselines": False, "upper_bound": False}
    first = ddcm.train_dispatcher(
        fleet, "ppo_city", cities=2, batch_days=2, iterations=40, callback=reports.append, **quietly
    )
    assert (reports[-1]["iterations"], reports[-1]["episodes"]) == (40, 160)
    with ddcm.TensorBoard(tmp_path) as log:
        second = ddcm.train_dispatcher(
            fleet, "ppo_city", start=first.checkpoint, iterations=200, callback=log, **quietly
        )
    assert second.metrics["fulfilment"] > first.metrics["fulfilment"]
    assert b"matches" in next(tmp_path.glob("seed_0/events*")).read_bytes()
    with pytest.raises(ddcm.InputError, match="to start from it, train learner=ppo_city"):
        ddcm.train_dispatcher(fleet, "ppo_zone", start=first.checkpoint)


def test_the_bundled_dispatcher_beats_the_fluid_policy_on_a_fleet_that_it_has_not_seen():
    fleet = ddcm.load_fleet(fleet_tables(7, cars=(16, 0, 24), empty_trips=True), objective="fare")
    learned, fluid = (ddcm.dispatch(fleet, own, days=64).metrics for own in ("learned", "fluid"))
    assert fluid["reward_per_day"] < learned["reward_per_day"] < learned["reward_bound"]


def test_no_policy_normalises_over_its_batch_of_days():
    fleet = ddcm.load_fleet(fleet_tables(0))
    several = ddcm.first_minute(jax.random.split(KEY, 4), fleet)
    first = jax.tree.map(lambda part: part[..., :1] if part.ndim else part, several)
    weights = jax.jit(PublishedAgent(1, 1).untrained)(KEY, fleet)[0]
    network = Perceptron(weights, fleet)

    def chances(state):
        hidden = network.first_layer(state.minute, counts(state, network.slots))
        return jax.nn.softmax(network.logits(hidden, state.available.any(axis=0).T, False))

    together, alone = (np.array(jax.jit(chances)(own)) for own in (several, first))
    np.testing.assert_allclose(together.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(together[:1], alone, atol=1e-6)
    assert not together.reshape(4, 3, 3)[:, 1].any()  # zone 1 has no cars

    weights = jax.tree.map(
        lambda part: part + 0.1,
        jax.jit(ShadowPriceAgent(ZoneDispatcher, 8, 1).untrained)(KEY, fleet)[0],
    )
    zone = ZoneDispatcher(weights)
    options = jax.jit(lambda s: zone.options(zone.logits(fleet, Forecast.of(fleet), s), None))
    np.testing.assert_allclose(np.exp(options(several)[2]).sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(options(several)[..., :1], options(first), atol=1e-4)


@pytest.mark.parametrize("compact", [False, True])
def test_the_published_batch_holds_every_decision_with_its_return(compact):
    fleet = jax.device_put(ddcm.load_fleet(fleet_tables(3, empty_trips=compact)))
    agent = PublishedAgent(days=2, cars=15, run=4, layers=(7,), compact=compact)

    @jax.jit
    def look():
        weights, critic = agent.untrained(KEY, fleet)
        critic["network"] = jax.tree.map(jnp.zeros_like, critic["network"])
        batch, rows = agent.collect(KEY, weights, critic, fleet, None), jnp.arange(192)
        played = play_days(
            jax.random.split(KEY, 2),
            fleet,
            PublishedDispatcher(weights, 15),
            lambda minute: (minute.before, minute.note, minute.outcome.reward),
        )
        return (
            weights,
            batch.rows,
            batch.advantages(critic)(rows),
            batch.value_error(critic, rows),
            played,
        )

    weights, count, judged, errors, (totals, (states, logs, rewards)) = jax.device_get(look())
    real = judged.weight[:count] > 0
    assert real.sum() == totals.decisions.sum()

    # Replay the log one action at a time, and read the whole state afresh before each.
    network, expected = Perceptron(jax.device_put(weights), fleet), []

    @jax.jit
    def act(state, pair):
        hidden = network.first_layer(state.minute, counts(state, network.slots))
        logits = network.logits(hidden, state.available.any(axis=0), state.waiting.ravel() > 0)
        after, outcome = ddcm.apply_actions(
            fleet, state, ddcm.atomic_action(state, *divmod(pair, 3))
        )
        return after, jax.nn.log_softmax(logits)[pair], outcome.reward

    to_come = rewards[::-1].cumsum(axis=0)[::-1]
    usual = np.append(to_come.mean(axis=1), 0)  # which is the value of a critic without weights
    for day, minute in np.ndindex(2, fleet.horizon):
        state = jax.tree.map(
            lambda x, at=(minute, ..., day): x[at if x.ndim > 1 else at[0]], states
        )
        left, cars = to_come[minute, day], state.available.sum()
        for nth, code in enumerate(logs[minute, :cars, day]):
            state, log_prob, reward = act(state, code // 2 % 9)
            later = usual[minute + (nth == cars - 1)]
            expected.append((log_prob, reward + later - usual[minute], left - usual[minute]))
            left -= reward
    unit = np.sqrt(to_come.var(axis=1).mean()) + 1
    found = [own[:count][real] for own in (judged.log_prob, judged.advantage, errors * unit)]
    np.testing.assert_allclose(np.transpose(found), expected, atol=1e-3)


def test_the_performance_difference_lemma():
    """V_θ − V_ξ = E_θ Σ A_ξ: exact values of two policies, and days drawn through the real step."""
    rows = [(0, 3, o, d, 0.5 * (o != d), 1 + d) for o in (0, 1) for d in (0, 1)]
    demand = pd.DataFrame(
        rows, columns=["from_minute", "to_minute", "origin", "destination", "rate", "minutes"]
    )
    fleet = ddcm.load_fleet(
        {"demand": demand, "fleet": pd.DataFrame({"zone": [0, 1], "cars": [1, 1]})}, patience=1
    )
    poisson = [
        np.exp(-0.5),
        0.5 * np.exp(-0.5),
        1 - 1.5 * np.exp(-0.5),
    ]  # two cars take at most two
    eager, lazy = 0.9, 0.2  # the chance that the first zone's nearest car heads for the other zone

    def outcomes(minute, cars, done, waiting):
        """(destination, reward, next state) for the first available car."""
        (zone, to_go), *others = cars
        asked = waiting[zone] > 0
        moved = (1 - zone, to_go + 2 - zone) if asked or to_go == 0 else (zone, to_go)
        left = tuple(n - (asked and at == zone) for at, n in enumerate(waiting))
        return [
            (1 - zone, asked, (minute, tuple(others), (*done, moved), left)),
            (zone, 0, (minute, tuple(others), (*done, (zone, to_go)), waiting)),
        ]

    @cache
    def value(chance, minute, cars, done, waiting):
        if cars:
            go, stay = (
                r + value(chance, *after) for _, r, after in outcomes(minute, cars, done, waiting)
            )
            return chance * go + (1 - chance) * stay
        later = sorted((zone, max(to_go - 1, 0)) for zone, to_go in done)
        near, far = tuple(c for c in later if c[1] <= 1), tuple(c for c in later if c[1] > 1)
        pairs = [(a, b) for a in range(3) for b in range(3)] * (minute < 2)
        return sum(
            poisson[a] * poisson[b] * value(chance, minute + 1, near, far, (a, b)) for a, b in pairs
        )

    def day(key):
        def decide(state, keys):
            origin = jnp.argmax(state.available.any(axis=0))
            go = jax.random.bernoulli(keys[0], eager)
            after, seen = ddcm.FleetEnv().step(keys[1], state, (origin, origin ^ go), fleet)
            return after, (state, go, seen.reward)

        return jax.lax.scan(
            decide,
            ddcm.FleetEnv().reset(key, fleet)[0],
            jax.random.split(jax.random.fold_in(key, 9), (6, 2)),
        )[1]

    def listed(counts):
        return tuple(
            sorted((int(z), int(t)) for t, z in np.argwhere(counts) for _ in range(counts[t, z]))
        )

    days = 3000
    states, went, rewards = jax.device_get(jax.jit(jax.vmap(day))(jax.random.split(KEY, days)))
    sums = np.zeros(days)
    for at in map(tuple, np.argwhere(states.minute < 3)):
        waiting = tuple(np.minimum(states.waiting[at].sum(axis=1), 2).tolist())
        state = (
            int(states.minute[at]),
            listed(states.available[at]),
            listed(states.busy[at]) + listed(states.resting[at]),
            waiting,
        )
        _, reward, after = outcomes(*state)[int(~went[at])]
        assert reward == rewards[at]
        sums[at[0]] += reward + value(lazy, *after) - value(lazy, *state)
    start = (-1, (), ((0, 0), (1, 0)), ())
    difference = value(eager, *start) - value(lazy, *start)
    assert difference > 20 * sums.std() / days**0.5
    assert sums.mean() == pytest.approx(difference, abs=4 * sums.std() / days**0.5)
