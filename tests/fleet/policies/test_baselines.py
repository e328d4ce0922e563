"""Reading fleets, and the baselines against reference values."""

from functools import partial
from itertools import combinations

import jax
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.api.bounds import fulfilment_bound
from ddcm_jax.fleet.policies.agents import AtomicDispatcher, ZoneDispatcher
from ddcm_jax.fleet.policies.baselines import Greedy, Random
from tests.compiling import optimiser, slow
from tests.fleets import fleet_tables
from tests.regions import ROOT, write_tables

NINE = ROOT.parent / "shared" / "fleets" / "nine_region"
# From a separate simulator, in percent, over 1,000 days.
REFERENCE = {
    "five_region": {"greedy": 50.44, "random": 57.97, "lookahead": 90.1, "fluid": 93.6},
    NINE: {"greedy": 78.72, "random": 60.22, "fluid": 90.7},
}


def load(source, **model):
    if source == NINE and not NINE.is_dir():
        pytest.skip("nine_region may not be distributed, and is not beside the checkout")
    return ddcm.load_fleet(source, **model)


@pytest.mark.parametrize(
    ("source", "policy"),
    [slow(s, p) if s == NINE else (s, p) for s in REFERENCE for p in REFERENCE[s]],
    ids=str,
)
@optimiser(on=True)
def test_the_baselines_reach_their_reference_values(source, policy):
    metrics = ddcm.dispatch(load(source), policy, days=1000, upper_bound=False).metrics
    gap = 100 * metrics["fulfilment"] - REFERENCE[source][policy]
    assert abs(gap) < (0.15 if policy in ("greedy", "random") else 1)


def test_the_upper_bound_is_the_reference_value():
    assert 100 * fulfilment_bound(ddcm.load_fleet()) == pytest.approx(98.19, abs=0.01)


def test_days_depend_on_neither_the_policy_nor_the_batches():
    fleet = ddcm.load_fleet(fleet_tables(1))
    whole = ddcm.dispatch(fleet, "random", days=300, batch_size=64)
    in_sevens = ddcm.dispatch(fleet, "random", days=10, batch_size=7)
    pd.testing.assert_frame_equal(whole.days[:10], in_sevens.days)
    greedy, reseeded = (ddcm.dispatch(fleet, days=300, batch_size=64, seed=seed) for seed in (0, 1))
    assert greedy.days.requests.equals(whole.days.requests)
    assert not reseeded.days.requests.equals(whole.days.requests)

    lost = in_sevens.days.requests - in_sevens.days.matches
    assert in_sevens.zones.lost_requests.sum() == pytest.approx(lost.mean())
    assert greedy.metrics["fulfilment"] < greedy.metrics["upper_bound"]
    assert greedy.metrics["empty_minutes_per_day"] == 0
    by_day = greedy.days.matches / greedy.days.requests
    assert greedy.metrics["fulfilment_std_error"] == pytest.approx(by_day.sem(), rel=0.1)


def test_files_give_the_same_fleet_as_frames_in_any_order(tmp_path):
    tables = fleet_tables(2)
    write_tables(tables | {"demand": tables["demand"][::-1]}, tmp_path)
    read, made = (ddcm.load_fleet(source, objective="fare") for source in (tmp_path, tables))
    assert read.zones == ("007", "NA", "Umeå <b>")
    for name in ("rate", "minutes", "reward", "period", "cars"):
        np.testing.assert_array_equal(getattr(read, name), getattr(made, name))


def changed(rows, column, value):
    def change(table):
        table = table.astype({column: object})
        table.loc[rows, column] = value
        return table

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("demand", lambda t: t.drop(12), "from zone 'NA' to '007' is missing for minutes 7 to 12"),
        ("demand", lambda t: t.drop(26), "is missing for minutes 12 to 24"),
        ("demand", changed(3, "minutes", None), "line 5, column 'minutes': it is empty"),
        ("demand", changed(3, "rate", -1), "line 5, column 'rate': -1.0 is negative"),
        ("demand", changed(3, "origin", "Oslo"), "line 5, column 'origin': unknown zone 'Oslo'"),
        (
            "demand",
            changed(slice(9, 17), "from_minute", 5),
            "line 11: .* overlaps the one from 0 to 7",
        ),
        (
            "demand",
            changed(slice(9, 17), "from_minute", 8),
            "line 11: .* leaves a gap after minute 7",
        ),
        ("demand", lambda t: t[9:], "leaves a gap after minute 0"),
        ("demand", changed(3, "to_minute", 0), "0 is not after from_minute"),
        ("demand", changed(3, "to_minute", 1e9), "past the limit of 10,080"),
        ("demand", changed(3, "minutes", 9999), "past the limit of 1,440"),
        ("demand", changed(3, "destination", "NA"), "line 6: duplicate of line 5"),
        ("demand", changed(slice(None), "rate", 0), "0 requests a day"),
        ("fleet", changed(0, "cars", 1.5), "1.5 is not a whole number"),
        ("fleet", changed(slice(None), "cars", 0), "it has 0 cars"),
        ("fleet", changed(0, "zone", "NA"), "duplicate zone 'NA'"),
    ],
)
def test_a_bad_table_gets_one_message(tmp_path, name, change, message):
    tables = fleet_tables(0)
    write_tables(tables | {name: change(tables[name])}, tmp_path)
    with pytest.raises(ddcm.InputError, match=f"{name}.csv.*{message}"):
        ddcm.load_fleet(tmp_path)


def test_one_zone_without_patience_serves_a_request_with_each_free_car():
    demand = {
        "from_minute": 0,
        "to_minute": 6,
        "origin": "a",
        "destination": "a",
        "rate": 90,
        "minutes": 2.5,
    }
    tables = {"demand": pd.DataFrame([demand]), "fleet": pd.DataFrame([{"zone": "a", "cars": 4}])}
    result = ddcm.dispatch(ddcm.load_fleet(tables, patience=0), days=1)
    assert list(result.days.matches) == [8]
    assert result.metrics["upper_bound"] == pytest.approx(8 / 540)


def test_jit_can_tell_dispatchers_apart():
    class Mine(ddcm.Dispatcher):
        pass

    kinds = [Random(), Greedy(), Mine(), ZoneDispatcher(0.0), AtomicDispatcher(0.0)]
    for one, other in combinations(kinds, 2):
        assert jax.tree.structure(one) != jax.tree.structure(other)
    assert jax.tree.structure(Greedy()) == jax.tree.structure(Greedy())


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (lambda state, held: held.at[0].set(state.waiting), "more cars than are available"),
        (lambda state, held: 0 * held + 2**30 * (held > 0).any(2, keepdims=True), "more cars"),
        (lambda state, held: held / 2, "minute 0, its actions for zone 'Umeå <b>' .* no whole"),
        (lambda state, held: held * np.nan, "no whole number"),
        (lambda state, held: held - (state.minute == 5), "minute 5.* a negative count"),
        (lambda state, held: state.waiting, r"shape \(3, 3, 4\), and must have \(6, 3, 3, 4\)"),
        (lambda state, held: 1.0 * held, None),
    ],
)
def test_a_users_dispatcher_cannot_do_the_impossible(counts, message):
    class Mine(ddcm.Dispatcher):
        def decide(self, keys, fleet, state, memory):
            return counts(
                state, state.available[:, :, None] * np.eye(3, dtype=int)[..., None]
            ), None

    play = partial(ddcm.dispatch, ddcm.load_fleet(fleet_tables(0)), Mine(), days=3, batch_size=4)
    if message:
        with pytest.raises(ddcm.InputError, match=f"^Mine: .*{message}"):
            play()
    else:
        assert 0 < play().metrics["fulfilment"] < 0.5
