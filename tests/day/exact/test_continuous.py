"""The day in continuous time, against its integral. Nearly all tests share one region's kernels."""

import gzip
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddcm_jax as ddcm
from ddcm_jax.day.exact.arithmetic import Log
from ddcm_jax.day.exact.tables import make_tables, span_weight
from ddcm_jax.day.regrid import on_grid
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.expectations import Expecting
from tests.api.test_simulation import days_of
from tests.compiling import slow
from tests.continuous_reference import ContinuousReference
from tests.io.test_reading import assert_same_region
from tests.regions import continuous_tables, scaled, write_tables
from tests.surveys import with_values

TABLES, DAYS, TIGHT = continuous_tables(4), 1500, ["p3", "p6", "p9"]


def load(tables=TABLES):
    return ddcm.load_region(tables, precision="float64")


@pytest.fixture(scope="module")
def exact():
    return ddcm.expect(load())


@pytest.fixture(scope="module")
def drawn():
    return ddcm.simulate(load(), days=DAYS)


@pytest.mark.parametrize("row", [0, 1, 2, 4, 6, 7, 13, 15])
def test_logsums_and_trips_equal_importance_sampling_of_the_integral(row):
    # Gentler rates and fewer stops, or random days would seldom be the likely ones.
    table = TABLES["parameters"]
    gentle = table.value * np.where(table.parameter.str.contains("rate|quiet|^open$"), 0.3, 1)
    gentle -= 1.5 * table.parameter.str.match("(shop|club).constant")
    tables, random = with_values(TABLES, gentle), np.random.default_rng(row)
    person = ddcm.expect(load(tables)).persons.iloc[row]
    weight, trips = ContinuousReference(tables).importance_sample(person.person, 500_000, random)
    weight, mean = weight / weight.mean(), weight.mean()
    error = stats.sem(weight)
    assert error < 0.025
    assert abs(np.log(mean) - person.logsum) < 4 * error
    assert abs(np.mean(weight * trips) - person.trips) < 4 * stats.sem(
        weight * (trips - person.trips)
    )


@pytest.mark.parametrize("slack", [-1, 0, 1 / 6, 1, 4, 11])
def test_a_tight_agenda_has_the_volume_of_its_times(slack):
    """Only three walks are worth making, and time has no utility, so the integral is a polynomial."""
    value = TABLES["parameters"].parameter.map({"walk.constant": -2}).fillna(0)
    value[
        TABLES["parameters"].parameter.str.match("(drive|bus|carpool|bike|club|shop).constant")
    ] = -40
    agenda = TABLES["agenda"].astype({"minutes": float}).reset_index(drop=True)
    first, second = agenda.index[agenda.person == "p3"]
    agenda.loc[first, "minutes"] = 80 - 12.5 - slack
    agenda.loc[second, ["activity", "zone", "minutes"]] = "work", "NA", 940
    skims = TABLES["skims"].query(
        "not (mode == 'walk' and origin != destination and minutes != 12.5)"
    )
    region = load(with_values(TABLES, value) | {"agenda": agenda, "skims": skims})
    found = ddcm.solve(region).iloc[3]
    if slack <= 0:
        assert "item 2" in found.reason
        assert ("no slack at all" in found.reason) == (slack == 0)
    else:
        # The second item starts b after its earliest, and a walk of 40 minutes then leads home.
        spare = 27 * 60 - (620 - slack + 940 + 40)
        volume = spare * slack**2 / 2 - slack**3 / 3
        assert found.logsum == pytest.approx(3 * -2 + np.log(volume / 15**3), abs=0.02)


def test_every_drawn_day_obeys_every_rule_to_the_second(drawn):
    reference = ContinuousReference(TABLES)
    for (person, day), trips in days_of(drawn).items():
        if day < (DAYS if person in TIGHT else 200):
            reference.check_day(person, trips)


def test_drawn_times_do_not_pile_up_at_a_limit(drawn):
    starts = drawn.trips.activity_start[~drawn.trips.person.isin(TIGHT)]
    assert starts.value_counts().max() < 20


def assert_means_agree(by_day, wanted, what):
    """`by_day` has the weighted totals of each of the independent days."""
    score = (by_day.mean() - wanted).dropna() / (by_day.sem() + 1e-5)
    assert len(score) == len(by_day.columns)
    assert np.abs(score[by_day.astype(bool).sum() > 30]).max() < 4, what


def test_drawn_days_have_the_expected_frequencies_times_and_stays(exact, drawn):
    clock, trips = drawn.region.rules.clock, drawn.trips
    trips = trips.assign(
        weight=drawn.region.persons.weight[drawn.trip_codes.person],
        hour=[*map("{:02d}:00".format, 3 + clock.hour(drawn.trip_codes.depart))],
        hours=(trips.activity_end.cat.codes - trips.activity_start.cat.codes) / 3600,
    )
    totals = ddcm.compare(drawn.region, drawn.region).trips.set_index(["by", "name"]).base
    columns = {"mode": "mode", "purpose": "activity", "hour": "hour", "origin": "origin"}
    for by, column in columns.items():
        by_day = trips.pivot_table("weight", "day", column, "sum", fill_value=0, observed=True)
        assert_means_agree(by_day, totals[by], by)
    away = trips.assign(hours=trips.hours * trips.weight).query("activity != 'home'")
    by_day = away.pivot_table("hours", "day", "activity", "sum", fill_value=0, observed=True)
    assert_means_agree(by_day, totals["hours_at"], "stays")
    by_day = trips.assign(one=1).pivot_table(
        "one", "day", "person", "sum", fill_value=0, observed=True
    )
    assert_means_agree(
        by_day.loc[:, by_day.std() > 0.2], exact.persons.set_index("person").trips, "persons"
    )


def test_meeting_in_the_middle_gives_the_logsums_of_plain_sweeps(exact, drawn):
    np.testing.assert_allclose(drawn.persons.logsum, exact.persons.logsum, atol=1e-10)


@pytest.mark.slow
def test_meeting_in_the_middle_gives_the_expectations_of_plain_sweeps(exact, monkeypatch):
    monkeypatch.setattr("ddcm_jax.engine.layout.MIN_SWEEPS_SAVED", -100)
    region = load().with_weights(-load().persons.weight)  # as a likelihood's gradient has them
    solve_population(region, met := Expecting(region, lambda _: None), None)
    assert met.solve.shapes[0].meetings is not None
    np.testing.assert_allclose(-met.flows[met.flows < 0], exact.flows.trips, rtol=1e-8, atol=1e-12)
    use = exact.time_use.query("activity != '(travel)'")
    np.testing.assert_allclose(-met.starts.T.ravel(), use.starts, atol=1e-9)
    np.testing.assert_allclose(met.hours.T.ravel().clip(max=0) * -6, use.persons, atol=1e-9)


@pytest.mark.parametrize("model", [{"step_minutes": 30}, slow({})])
@pytest.mark.slow
def test_keeping_the_longest_trips_apart_changes_nothing(model, monkeypatch):
    skims = TABLES["skims"].copy()
    skims.loc[skims.query("mode == 'drive' and origin != destination").index[:2], "minutes"] = 425
    # Such a drive would otherwise be too rare to tell.
    value = TABLES["parameters"].value.mask(TABLES["parameters"].parameter == "drive.minutes", 0.01)
    region = ddcm.load_region(
        with_values(TABLES, value) | {"skims": skims}, precision="float64", **model
    )
    assert any(lags.far for lags in make_tables(region).lags)
    apart = solve_population(region, found := Expecting(region, lambda _: None), None)
    assert found.flows[region.skims["minutes"] == 425].sum() > 1e-3
    monkeypatch.setattr("ddcm_jax.day.exact.tables.MAX_FAR_LAGS", 0)
    plain = solve_population(region, wanted := Expecting(region, lambda _: None), None)
    np.testing.assert_allclose(apart.logsum, plain.logsum, atol=1e-10)
    np.testing.assert_allclose(found.flows, wanted.flows, atol=1e-10)


def test_the_weights_next_to_a_limit_integrate_a_quadratic_exactly():
    step = np.arange(30)
    for begin, end in np.random.default_rng(0).uniform((2, 15), (8, 25), (20, 2)):
        weight = span_weight(step, np.array(begin), np.array(end))
        for power in (1, 2, 3):
            integral = (end**power - begin**power) / power
            assert weight @ (step + 0.5) ** (power - 1) == pytest.approx(
                integral, abs=0.1 * (power == 3) + 1e-9
            )


def test_the_adjoint_agrees_with_the_tangent(exact):
    total = exact.persons.trips.fillna(0) @ TABLES["persons"].weight
    assert exact.flows.trips.sum() == pytest.approx(total, rel=1e-6)
    assert exact.time_use.starts.sum() == pytest.approx(total, rel=1e-6)


def test_written_days_read_back_unmoved_with_the_likelihood_of_the_definition(exact, tmp_path):
    days = ddcm.simulate(load(), days=8, seed=1)
    days.trips.to_csv(tmp_path / "trips.csv", index=False)
    persons = TABLES["persons"].assign(diary_days=8 * (days.persons.status == "ok"), weight=1)
    likelihood = ddcm.Likelihood(load(TABLES | {"persons": persons}), tmp_path / "trips.csv")
    assert likelihood.screening.used.all()
    assert likelihood.screening.moves()[1]["largest_move_minutes"] == 0

    reference, logsum = ContinuousReference(TABLES), exact.persons.set_index("person").logsum
    wanted = [reference.day_utility(p, own) - logsum[p] for (p, _), own in days_of(days).items()]
    value, gradient = likelihood(at := likelihood.start)
    assert value == pytest.approx(sum(wanted), abs=1e-3 * len(wanted))
    for change in 1e-6 * at * np.random.default_rng(0).normal(size=(4, len(at))):
        difference = likelihood(at + change)[0] - likelihood(at - change)[0]
        assert 2 * gradient @ change == pytest.approx(difference, rel=1e-5)


@pytest.mark.slow
def test_the_exports_and_the_fleet_read_the_times_as_seconds(exact, tmp_path):
    placed = TABLES | {"zones": TABLES["zones"].assign(x=0, y=1)}
    days = replace(days := ddcm.simulate(load()), region=load(placed))
    ddcm.export(days, tmp_path, "matsim", "activitysim")
    plans = gzip.decompress((tmp_path / "plans.xml.gz").read_bytes()).decode()
    assert re.findall(r'end_time="(.*?)"', plans) == list(days.trips.depart)
    hours = pd.read_csv(tmp_path / "final_trips.csv").depart
    assert list(hours) == [int(time[:2]) for time in days.trips.depart]
    fleet = ddcm.make_fleet(load(), "walk", cars=3, period_minutes=360)
    wanted = exact.flows.query("mode == 'walk'").trips.sum()
    assert fleet.metrics["expected_trips"] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.slow
def test_elasticities_equal_a_small_edit_of_the_skims():
    # Minutes that are whole steps lie on a kink, where an edit and a derivative may differ.
    region = load(TABLES | {"skims": TABLES["skims"].eval("minutes = minutes + 0.03")})
    found = (
        ddcm.elasticities(region)
        .set_index(["variable", "changed_mode"])
        .elasticity.sort_index(kind="stable")
    )
    for variable, mode in [("minutes", "walk"), ("minutes", "drive"), ("cost", "bus")]:
        up, down = (
            ddcm.edit_region(region, variable, mode=mode, scale=1 + step) for step in (1e-5, -1e-5)
        )
        trips = ddcm.compare(down, up).trips.query("by == 'mode'")
        np.testing.assert_allclose(
            found[variable, mode], trips.change / trips.base / 2e-5, rtol=1e-3, atol=1e-4
        )


@pytest.mark.slow
def test_log_space_gives_the_same_logsums_and_lawful_days(exact, monkeypatch):
    monkeypatch.setattr("ddcm_jax.engine.exact.arithmetics", lambda *_: [Log("float64")])
    np.testing.assert_allclose(ddcm.solve(load()).logsum, exact.persons.logsum, atol=1e-8)
    extreme = scaled(TABLES, 20)
    result, reference = ddcm.simulate(load(extreme), days=20), ContinuousReference(extreme)
    assert list(result.persons.status) == list(exact.persons.status)
    for (person, _), trips in days_of(result).items():
        reference.check_day(person, trips)


@pytest.mark.parametrize(
    ("model", "stored", "wanted"),
    [
        ({}, "", "continuous time, at a resolution of 10 minutes"),
        ({"resolution_minutes": 60}, "", "resolution of 30 minutes"),
        ({"discount": 0.9}, "", "a grid of 15-minute steps"),
        ({}, "step_minutes: 30", "a grid of 30-minute steps"),
        ({"resolution_minutes": 5}, "step_minutes: 30", "resolution of 5 minutes"),
    ],
)
def test_the_settings_choose_the_model(model, stored, wanted, tmp_path):
    (write_tables(TABLES, tmp_path) / "region.yaml").write_text(stored)
    assert wanted in ddcm.load_region(tmp_path, **model).clock.description


def test_a_resolution_beside_a_step_is_refused():
    with pytest.raises(ddcm.InputError, match="it is for continuous time"):
        ddcm.load_region(TABLES, step_minutes=15, resolution_minutes=5)


def test_the_learners_get_the_grid_that_the_setting_gives():
    assert_same_region(on_grid(ddcm.load_region(TABLES)), ddcm.load_region(TABLES, step_minutes=15))
