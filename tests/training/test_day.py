"""Training, evaluating and simulating, and what a checkpoint refuses."""

import json
import os
import re
import subprocess
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.engine.fingerprint import describe_region
from tests.api.test_simulation import days_of
from tests.compiling import optimiser, slow
from tests.reference import Reference
from tests.regions import ROOT, awkward_tables

CLOCK = {"step_minutes": 120, "duration_cap_minutes": 250}
BUDGETS = {"td_post": 600, "fqi": 100, "neural": 9_600, "ppo_day": 9_600}
LEARNERS = ["td_post", "fqi", slow("neural"), slow("ppo_day")]
STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def tables():
    return awkward_tables(2, persons=128)


@pytest.fixture(scope="module")
def region(tables):
    return ddcm.load_region(tables, **CLOCK)


@pytest.fixture(scope="module")
def trained(region):
    @cache
    def when_needed(name):
        if name in ("td_post", "fqi"):
            with optimiser(on=True):
                ddcm.train(region, name, iterations=1, evaluated_persons=0)
        return ddcm.train(region, name, episodes=BUDGETS[name], evaluated_persons=32)

    return when_needed


@pytest.mark.parametrize("name", LEARNERS)
def test_training_improves_the_score_and_sampling_confirms_it(trained, name):
    metrics, curves = trained(name).metrics, trained(name).curves
    assert metrics["episodes"] == BUDGETS[name] == curves.episodes.iloc[-1]
    assert 0 < metrics["kl"] < 0.6 * curves.kl.iloc[0]
    # The network's few training persons say little of the others' random days.
    assert metrics["score"] > {"neural": 0.5, "ppo_day": 0.2}.get(name, 0.8)
    assert metrics["score"] == pytest.approx(1 - metrics["kl"] / metrics["myopic_kl"])
    assert abs(metrics["sampled_kl"] - metrics["kl"]) < 4 * metrics["sampled_kl_std_error"]
    json.dumps(metrics, allow_nan=False)


@pytest.mark.parametrize("name", LEARNERS)
def test_learned_days_obey_every_rule_and_everyone_feasible_gets_one(tables, region, trained, name):
    result = ddcm.simulate(region, days=20, checkpoint=trained(name).checkpoint)
    exact, reference = ddcm.solve(region), Reference(tables, **CLOCK)
    assert 0 < result.metrics["infeasible"] < 64
    pd.testing.assert_frame_equal(result.persons[["status", "reason"]], exact[["status", "reason"]])
    for (person, _), trips in days_of(result).items():
        reference.check_day(person, trips)


@pytest.mark.slow
def test_the_network_never_trains_on_those_who_score_it(tables, region, trained):
    held_out = set(region.sample_persons(32).person_ids)
    assert set(trained("neural").evaluation.persons.person) <= held_out
    persons = tables["persons"].copy()
    persons.loc[persons.person.isin(held_out), "home_zone"] = "NA"
    moved = ddcm.load_region(tables | {"persons": persons[::-1]}, **CLOCK)
    again = ddcm.train(moved, episodes=BUDGETS["neural"], evaluated_persons=32)
    jax.tree.map(
        np.testing.assert_array_equal,
        again.checkpoint.weights,
        trained("neural").checkpoint.weights,
    )


@pytest.mark.slow
def test_a_networks_days_do_not_depend_on_who_else_is_there(tables, region, trained):
    checkpoint, persons = trained("neural").checkpoint, tables["persons"]
    short = persons[persons.index % 3 < 2][::-1]
    agenda = tables["agenda"][tables["agenda"].person.isin(short.person)]
    fewer = ddcm.load_region(tables | {"persons": short, "agenda": agenda}, **CLOCK)
    assert fewer.persons.agenda.zone.shape[1] < region.persons.agenda.zone.shape[1]
    whole, part = (ddcm.simulate(r, days=20, checkpoint=checkpoint) for r in (region, fewer))
    np.testing.assert_allclose(part.persons.logsum, whole.persons.logsum[short.index], atol=1e-4)
    everyone, some = days_of(whole), days_of(part)
    assert np.mean([trips == everyone[key] for key, trips in some.items()]) > 0.999


@pytest.mark.slow
def test_personal_weights_do_not_depend_on_who_else_is_trained(region, trained):
    rows = np.arange(127, 63, -1)
    alone = ddcm.train(region.take_persons(rows), "td_post", episodes=600, evaluated_persons=0)
    assert alone.evaluation is None
    assert alone.metrics["score"] is None
    for name, weights in alone.checkpoint.weights.items():
        np.testing.assert_allclose(
            weights, trained("td_post").checkpoint.weights[name][rows], atol=1e-4
        )


def test_the_first_budget_to_run_out_ends_training(region):
    def run(**budget):
        return ddcm.train(region, "td_post", evaluated_persons=0, **budget).metrics

    assert run(episodes=25, iterations=7)["episodes"] == 30
    assert run(iterations=10**9, seconds=1e-6)["iterations"] == 1


@pytest.mark.slow
def test_a_budget_that_is_given_replaces_the_default(region):
    result = ddcm.train(region, "td_post", evaluated_persons=0, iterations=160)
    assert result.metrics["episodes"] == 1_600


@pytest.mark.parametrize("name", ["td_post", slow("neural")])
def test_divergence_stops_the_run(region, name):
    with pytest.raises(ddcm.InputError, match=r"diverged.*Lower learner\.step_size"):
        ddcm.train(region, name, step_size=500, evaluated_persons=32)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("tdd", {}, "Did you mean 'td'"),
        ("fqi", {"trace_decay": 0.5}, "trace_decay: unknown setting"),
        ("td", {"trace_decay": 1.5}, "less than or equal to 1, and is 1.5"),
        ("td", {"step_size": "big"}, "learner.step_size"),
        ("td", {"buffer": 25}, "not a multiple"),
        ("td", {"features": {"zones": False}}, "Did you mean 'zone'"),
        ("td", {"reward": "utilty"}, "Did you mean 'utility'"),
        ("td", {"episodes": 0}, "train.episodes"),
        ("neural", {"seconds": float("nan")}, "train.seconds"),
    ],
)
def test_bad_settings_are_refused(region, name, settings, message):
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.train(region, name, **settings)


def edited(tables, table, column, row, value):
    frame = tables[table].copy()
    frame.loc[frame.index[row], column] = value
    return tables | {table: frame}


@pytest.mark.parametrize(
    ("change", "model", "message"),
    [
        (lambda t: t | {"zones": t["zones"][::-1]}, {}, "other zones.*'NA'"),
        (lambda t: t, {"step_minutes": 60}, "step_minutes was 120, and is now 60"),
        (lambda t: t, {"day_start": "04:00"}, "day_start was 03:00"),
        (lambda t: t, {"discount": 0.9}, "discount was 1.0"),
        (lambda t: edited(t, "skims", "cost", 20, 9.0), {}, "other skims: 'cost'"),
        (lambda t: edited(t, "skims", "transfers", 20, 9.0), {}, "other skims: 'transfers'"),
        (lambda t: edited(t, "zones", "size_shop", 0, 77), {}, "'size_shop' differs"),
        (lambda t: edited(t, "activities", "closes", 0, "13:00"), {}, "opening hours"),
        (lambda t: edited(t, "parameters", "value", 0, -0.123), {}, "other parameters: cost was"),
        (lambda t: edited(t, "persons", "person", 0, "new"), {}, "none for person 'new'"),
        (lambda t: edited(t, "agenda", "minutes", 0, 500), {}, "person 'p1' had another"),
    ],
)
def test_a_checkpoint_refuses_what_it_was_not_made_for(tables, trained, change, model, message):
    other = ddcm.load_region(change(tables), **CLOCK | model)
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.simulate(other, checkpoint=trained("fqi").checkpoint)


@pytest.mark.slow
def test_a_checkpoint_refuses_another_utility_function_of_the_same_name(region, trained):
    def scaled_trips(factor):
        def own(parameters, region):
            utilities = ddcm.default_utility(parameters, region)
            return utilities.replace(trip=factor * utilities.trip)

        return region.replace(utility_fn=own)

    checkpoint = replace(trained("neural").checkpoint, made_for=describe_region(scaled_trips(2)))
    assert checkpoint.values_for(scaled_trips(2)).weights is checkpoint.weights
    with pytest.raises(ddcm.InputError, match="another utility function"):
        checkpoint.values_for(scaled_trips(2.01))


@pytest.mark.parametrize("name", ["fqi", slow("neural")])
def test_a_saved_checkpoint_gives_the_same_days(region, trained, name, tmp_path):
    ddcm.save_checkpoint(trained(name).checkpoint, tmp_path / "checkpoint.npz")
    before, after = (
        ddcm.simulate(region, days=20, checkpoint=checkpoint).trips
        for checkpoint in (trained(name).checkpoint, ddcm.load_checkpoint(tmp_path))
    )
    pd.testing.assert_frame_equal(before, after)


def test_weights_that_are_not_finite_give_no_days(region, trained):
    checkpoint = trained("fqi").checkpoint
    broken = replace(checkpoint, weights=jax.tree.map(lambda w: w * np.nan, checkpoint.weights))
    with pytest.raises(ddcm.InputError, match="not finite"):
        ddcm.simulate(region, days=20, checkpoint=broken)


def test_a_damaged_foreign_or_newer_file_is_refused(tmp_path):
    whole, file = (STORED / "v1_fqi.npz").read_bytes(), tmp_path / "checkpoint.npz"
    arrays = dict(np.load(STORED / "v1_fqi.npz"))
    newer = arrays["header"].tobytes().replace(b'"version": 1', b'"version": 99')
    for write, message in [
        (lambda: file.write_bytes(whole[: len(whole) // 2]), "damaged"),
        (lambda: file.write_bytes(b""), "damaged"),
        (lambda: np.savez(file, header=np.array([{}], object)), "not a checkpoint"),
        (lambda: np.savez(file, **arrays | {"weights/zone": np.zeros((1, 2), "f4")}), "damaged"),
        (
            lambda: np.savez(file, **arrays | {"header": np.frombuffer(newer, "u1")}),
            "version is 99",
        ),
        (file.unlink, "no such checkpoint"),
    ]:
        write()
        with pytest.raises(ddcm.InputError, match=message):
            ddcm.load_checkpoint(file)


@pytest.mark.parametrize("name", ["fqi", "neural"])
def test_checkpoints_of_format_1_still_give_the_same_policy(region, name):
    """These files never change. A change to the features or the network needs a migration."""
    checkpoint = ddcm.load_checkpoint(STORED / f"v1_{name}.npz")
    found = ddcm.evaluate(region.sample_persons(32), checkpoint).persons
    stored = pd.read_csv(STORED / f"v1_{name}.csv")
    np.testing.assert_allclose(found[stored.columns], stored, atol=2e-4)


def test_a_checkpoint_for_the_first_sf25_works_after_the_changelogs_step(tmp_path):
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    (step,) = re.findall(r"mkdir old_sf25 .*", changelog)
    clone = os.environ | {"GIT_DIR": str(ROOT / ".git")}
    if subprocess.run(
        ["git", "cat-file", "-e", "47cbc9d"], env=clone, capture_output=True
    ).returncode:
        pytest.skip("this is no clone with the project's history")
    subprocess.run(step, shell=True, cwd=tmp_path, env=clone, check=True)
    checkpoint = ddcm.load_checkpoint(STORED / "v1_sf25.npz")
    with pytest.raises(ddcm.InputError, match="made for other"):
        ddcm.simulate(ddcm.load_region("sf25", persons=4), checkpoint=checkpoint)
    found = ddcm.simulate(ddcm.load_region(tmp_path / "old_sf25", persons=4), checkpoint=checkpoint)
    # These are what 0.1.0 gave.
    assert list(found.persons.logsum) == pytest.approx(
        [4.90314, 5.11835, 7.64903, -21.81104], abs=2e-4
    )
