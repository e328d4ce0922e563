"""The likelihood against the plain recursion, and estimates against the truth."""

import json
from functools import cache

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.api.estimation.diagnosis import steep_rates
from ddcm_jax.io.estimates import read_covariance
from ddcm_jax.report.estimate import estimate_page
from tests.api.test_simulation import days_of
from tests.compiling import slow
from tests.reference import Reference
from tests.surveys import COARSE, EXACT, surveyed, with_values

FREE = ("cost", "walk.constant", "bus.wait", "shop.duration", "home.rate.h1400", "club.constant")
DAYS = 20


@cache
def survey():
    return surveyed(2, DAYS, FREE)[0]


def equal_weights(tables):
    return tables | {"persons": tables["persons"].assign(weight=1)}


def with_columns(tables, **by_name):
    """The parameter table with some more cells, given as {column: {parameter: cell}}."""
    table = tables["parameters"].copy()
    for column, cells in by_name.items():
        for name, cell in cells.items():
            table.loc[(table.parameter == name) & (table.segment == ""), column] = cell
    return tables | {"parameters": table}


def run(tables, diaries=None, **settings):
    return ddcm.estimate(ddcm.load_region(tables, **COARSE), diaries, **settings)


def by_name(result):
    return result.parameters.query("segment == ''").set_index("parameter")


@pytest.fixture(scope="module")
def estimated():
    return run(equal_weights(survey()), from_zeros=True)


@pytest.mark.parametrize("discount", [1, slow(0.85)])
def test_the_likelihood_and_its_gradient_equal_the_plain_recursions(discount):
    tables, days = surveyed(2, DAYS, discount=discount)
    likelihood = ddcm.Likelihood(ddcm.load_region(tables, **EXACT, discount=discount))
    weight = tables["persons"].set_index("person").weight
    mean_weight = np.mean([weight[person] for person, _ in days_of(days)])

    def plain(values):
        reference = Reference(with_values(tables, values), **COARSE, discount=discount)
        terms = [
            weight[p] * reference.log_probability(p, own) for (p, _), own in days_of(days).items()
        ]
        return sum(terms) / mean_weight

    random = np.random.default_rng(0)
    at = likelihood.start * random.uniform(0.5, 1.5, len(likelihood.start))
    value, gradient = likelihood(at)
    assert value == pytest.approx(plain(at), abs=1e-8)
    change = 1e-6 * at * random.normal(size=len(at))
    assert 2 * gradient @ change == pytest.approx(plain(at + change) - plain(at - change), rel=1e-5)
    steps = 1e-6 * np.eye(len(at))
    slopes = [(likelihood(at + step)[0] - likelihood(at - step)[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-4)


@pytest.mark.slow
def test_float32_gives_the_same_likelihood_and_gradient():
    single, double = (ddcm.Likelihood(ddcm.load_region(survey(), **m)) for m in (COARSE, EXACT))
    for found, wanted in zip(single(single.start / 2), double(double.start / 2), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-3)


def test_simulated_surveys_give_back_their_parameters():
    tables = equal_weights(survey())
    region, truth = ddcm.load_region(tables, **EXACT), tables["parameters"].value
    scores = []
    for seed in range(12):
        diaries = ddcm.simulate(region, days=DAYS, seed=seed).trips
        result = ddcm.estimate(region, diaries, from_zeros=True)
        assert result.metrics["converged"]
        scores.append(((result.parameters.value - truth) / result.parameters.std_error).dropna())
    scores = np.array(scores)
    assert scores.shape == (12, len(FREE))
    assert np.abs(scores.mean(axis=0)).max() < 3.2 / np.sqrt(12)
    assert 0.75 < scores.std() < 1.25
    assert np.mean(np.abs(scores) < 1.96) > 0.87


@pytest.mark.slow
def test_a_utility_is_recovered_from_the_terms_table_alone():
    """Early and late penalties, a share-open term, and one switching cost for all activities."""
    tables = ddcm.synthetic_city(3, 60, seed=4)
    agenda, free = tables["agenda"], list(tables["activities"].activity)
    agenda = agenda[agenda.activity == "work"].assign(
        earliest_start="05:00", latest_start="13:00", preferred_start="09:00"
    )
    activities = ["home", "work", *free]
    terms = [("switch", "start", name, "1") for name in activities]
    terms += [(side, "start", "work", side) for side in ("early", "late")]
    terms += [("open", "rate", "shop", "share_open")]
    truth = {"switch": -5.0, "early": -0.01, "late": -0.02, "open": 0.6}
    hours = [(z, "shop", t) for z in tables["zones"].zone for t in ("03:00", "09:00", "17:00")]
    tables |= {
        "agenda": agenda,
        "persons": tables["persons"].assign(diary_days=DAYS),
        "terms": pd.DataFrame(terms, columns=["parameter", "part", "applies_to", "variable"]),
        "zone_times": pd.DataFrame(hours, columns=["zone", "activity", "period"]).assign(
            share_open=np.random.default_rng(0).uniform(size=len(hours))
        ),
        "parameters": pd.DataFrame(truth.items(), columns=["parameter", "value"]),
    }
    nothing = {"parameter": tables["modes"]["mode"] + ".constant", "value": 0, "fixed": 1}
    tables["parameters"] = pd.concat([tables["parameters"], pd.DataFrame(nothing)])
    region = ddcm.load_region(tables, **EXACT)
    found = by_name(ddcm.estimate(region, ddcm.simulate(region, days=DAYS).trips, from_zeros=True))
    found = found.loc[list(truth)]
    assert (np.abs(found.value - pd.Series(truth)) < 3 * found.std_error).all()
    assert (found.t_statistic.abs() > 8).all()


def test_errors_are_the_inverse_hessian_and_the_sandwich(estimated):
    likelihood = ddcm.Likelihood(estimated.region.replace(precision="float64"))
    steps = 1e-4 * np.eye(len(FREE))
    above, below = ([likelihood.at(likelihood.start + s * step) for step in steps] for s in (1, -1))
    hessian, scores = (
        np.array([(up[part] - down[part]) / 2e-4 for up, down in zip(above, below, strict=True)])
        for part in (1, 2)
    )
    covariance, free = np.linalg.inv(-hessian), estimated.parameters.query("fixed == 0")
    np.testing.assert_allclose(estimated.covariance, covariance, rtol=1e-3, atol=1e-7)
    sandwich = covariance @ scores @ scores.T @ covariance
    np.testing.assert_allclose(free.robust_std_error**2, np.diag(sandwich), rtol=1e-3)
    metrics = estimated.metrics
    assert metrics["aic"] == pytest.approx(2 * len(FREE) - 2 * likelihood(likelihood.start)[0])
    assert metrics["bic"] - metrics["aic"] == pytest.approx(
        6 * (np.log(metrics["diaries_used"]) - 2)
    )
    json.dumps(metrics, allow_nan=False)


@pytest.mark.slow
def test_simulated_days_give_the_same_estimates_and_nearly_the_same_errors():
    region = ddcm.load_region(equal_weights(survey()), **EXACT)
    exact, drawn, none = (
        ddcm.estimate(region, from_zeros=True, standard_errors=own)
        for own in ("exact", "simulated", "none")
    )
    for found in (drawn, none):
        np.testing.assert_allclose(found.parameters.value, exact.parameters.value, atol=2e-3)
    np.testing.assert_allclose(drawn.parameters.std_error, exact.parameters.std_error, rtol=0.03)
    np.testing.assert_allclose(
        drawn.parameters.robust_std_error, exact.parameters.robust_std_error, rtol=0.15
    )
    assert none.parameters.std_error.isna().all()
    assert none.covariance.empty
    assert none.metrics["gradients"] <= exact.metrics["gradients"] - len(FREE)
    assert "Parameters" in estimate_page("city", none)
    with pytest.raises(ddcm.InputError, match="use exact"):
        ddcm.estimate(region.replace(discount=0.9), standard_errors="simulated")


def test_a_free_constant_matches_its_observed_count(estimated):
    fit, trips = estimated.fit.set_index(["by", "name"]), survey()["diaries"]
    days = estimated.metrics["diaries_used"]
    assert fit.observed["mode", "walk"] == pytest.approx((trips["mode"] == "walk").sum() / days)
    assert fit.observed["hour", "07:00"] == pytest.approx((trips.depart == "07:00").sum() / days)
    for row in (("mode", "walk"), ("purpose", "club")):
        assert fit.expected[row] == pytest.approx(fit.observed[row], abs=1e-3)
    totals = fit.query("by != 'hours_at'").groupby("by").sum()
    np.testing.assert_allclose(totals, np.tile(totals.iloc[0], (5, 1)))
    assert "Å &lt;b&gt;" in estimate_page("Å <b>", estimated)


def test_values_of_time_are_ratios_with_delta_method_errors(estimated):
    table, times = by_name(estimated), estimated.values_of_time.set_index(["segment", "mode"])
    value = 60 * table.value["walk.minutes"] / table.value["cost"]
    error = abs(value / table.t_statistic["cost"])
    assert list(times.loc["poor", "walk"]) == pytest.approx([value, error], rel=1e-3)


def test_the_written_table_is_a_regions_table_and_is_already_at_the_top(estimated, tmp_path):
    estimated.parameters.to_csv(tmp_path / "parameters.csv", index=False)
    again = run(equal_weights(survey()) | {"parameters": tmp_path / "parameters.csv"})
    assert again.metrics["iterations"] <= 2
    pd.testing.assert_frame_equal(again.parameters, estimated.parameters, rtol=1e-3, atol=1e-3)
    held = estimated.parameters.fixed == 1
    assert list(estimated.parameters.value[held]) == list(survey()["parameters"].value[held])


def test_a_covariance_is_taken_only_beside_its_own_estimates(estimated, tmp_path):
    file, table = tmp_path / "covariance.csv", estimated.parameters
    estimated.covariance.to_csv(file)
    before = ddcm.load_region(equal_weights(survey()), **COARSE)
    copied = ddcm.load_region(with_values(equal_weights(survey()), table.value), **COARSE)
    moved = ddcm.set_parameters(estimated.region, {"walk.constant": 9})

    def refused(region, source):
        try:
            return not read_covariance(region, source)
        except ddcm.InputError as error:
            assert "does not belong" in str(error)  # noqa: PT017
            return True

    regions = (estimated.region, copied, before, moved)
    assert [refused(own, estimated.covariance) for own in regions] == [False, False, True, True]
    assert [refused(own, file) for own in regions] == [False, True, True, True]
    table.to_csv(tmp_path / "parameters.csv", index=False, float_format="%.4g")
    assert [refused(own, file) for own in regions] == [False, False, True, True]


def test_weights_count_like_repeats_whatever_their_scale():
    tables = equal_weights(survey())
    persons, diaries = tables["persons"], tables["diaries"].astype({"person": str})
    some = persons.person.isin(["p0", "p3", "p4"])
    weighted = run(tables | {"persons": persons.assign(weight=300 * (1 + some))})
    again = diaries[diaries.person.isin(persons.person[some])]
    repeated = run(
        tables | {"persons": persons.assign(diary_days=persons.diary_days * (1 + some))},
        pd.concat([diaries, again.assign(day=again.day + DAYS)]),
    )
    np.testing.assert_allclose(weighted.parameters.value, repeated.parameters.value, atol=1e-3)
    free = weighted.parameters.query("fixed == 0")
    assert list(free.std_error) == list(free.robust_std_error)


def test_a_bound_that_binds_equals_fixing_the_parameter_there(estimated):
    tables, top = equal_weights(survey()), by_name(estimated).value["walk.constant"] - 0.5
    limits = {"upper": {"walk.constant": top, "cost": 50}, "lower": {"cost": -50}}
    bounded = by_name(run(with_columns(tables, **limits), from_zeros=True))
    held = by_name(
        run(with_columns(tables, value={"walk.constant": top}, fixed={"walk.constant": True}))
    )
    assert bounded.value["walk.constant"] == top
    assert bounded.note["walk.constant"] == "at a bound"
    columns = ["value", "std_error"]
    pd.testing.assert_frame_equal(bounded[columns], held[columns], atol=1e-3)


def test_what_the_data_cannot_identify_is_named_and_the_rest_is_unharmed(estimated):
    names = ["shop.constant", "switch", "work.constant"]
    tables = with_columns(equal_weights(survey()), fixed=dict.fromkeys(names, False))
    found = run(tables)
    wanted = by_name(run(with_columns(tables, fixed={"switch": True, "work.constant": True})))
    table = by_name(found)
    assert found.metrics["converged"]
    assert set(table.index[table.note != ""]) == set(names)
    assert table.note["switch"].startswith("not identified apart from shop.constant")
    assert table.std_error[names].isna().all()
    assert "cannot identify" in found.warnings[0]
    columns = ["value", "std_error", "robust_std_error"]
    pd.testing.assert_frame_equal(
        table.loc[[*FREE], columns], wanted.loc[[*FREE], columns], atol=3e-3
    )


def test_a_mode_that_nobody_takes_is_not_identified():
    tables = with_columns(equal_weights(survey()), value={"walk.constant": -60})
    diaries = ddcm.simulate(ddcm.load_region(tables, **EXACT), days=DAYS).trips
    walks = diaries[diaries["mode"] == "walk"].person.unique()
    persons = tables["persons"]
    persons = persons.assign(diary_days=persons.diary_days * ~persons.person.isin(walks))
    found = run(tables | {"persons": persons}, diaries, from_zeros=True)
    assert "enters no diary" in by_name(found).note["walk.constant"]
    assert found.metrics["unidentified_parameters"] == 1


def test_wrong_signs_and_an_unfinished_search_are_pointed_out():
    right = {"cost": -0.5, "walk.minutes": -0.01, "bus.wait": -0.1}
    tables = equal_weights(survey())
    warnings = run(with_columns(tables, value=right), iterations=0).warnings
    assert warnings == ["The search did not converge in 0 iterations."]
    wrong = run(with_columns(tables, value=right | {"walk.minutes": 0.01}), iterations=0).warnings
    assert wrong[1:] == ["Wrong sign: more time makes a trip by walk more attractive."]


def test_a_rate_that_is_too_steep_for_the_resolution_is_pointed_out(sf25):
    name = next(own for own in sf25.parameters.names if own.startswith("shop.rate"))
    finer = ddcm.load_region("sf25", persons=1, resolution_minutes=5)
    coarse, fine = (steep_rates(ddcm.set_parameters(own, {name: -15})) for own in (sf25, finer))
    assert coarse[0].startswith(f"{name}: too steep for steps of 10 minutes")
    assert fine == steep_rates(sf25) == []
    curved = ddcm.set_parameters(finer, {name: -15, "shop.length.m0": 0, "shop.length.m30": -3})
    assert name in steep_rates(curved)[0]
    all_day = {own: -15 for own in sf25.parameters.names if own.startswith("shop.rate")}
    assert steep_rates(ddcm.set_parameters(curved, all_day)) == []


@pytest.mark.slow
def test_a_users_nonlinear_utility_that_rules_trips_out():
    def own(parameters, region):
        utilities, minutes = ddcm.default_utility(parameters, region), region.skims["minutes"]
        bent = -((1 + minutes / 60) ** parameters["power"][:, None, None, None, None])
        return utilities.replace(trip=jnp.where(minutes > 200, -jnp.inf, utilities.trip + bent))

    tables = equal_weights(survey())
    region = ddcm.set_parameters(ddcm.load_region(tables, utility_fn=own, **EXACT), {"power": 0.7})
    days = ddcm.simulate(region, days=DAYS)
    feasible = region.take_persons(np.flatnonzero(days.persons.status == "ok"))
    found = by_name(ddcm.estimate(feasible, days.trips, from_zeros=True))
    assert abs(found.value["power"] - 0.7) < 3 * found.std_error["power"] < 0.6
    skipped = ddcm.Likelihood(region, tables["diaries"]).screening.skipped()
    too_long = tables["diaries"].query("minutes > 200")[["person", "day"]].drop_duplicates()
    assert skipped.reason.str.contains("rules out").sum() == len(too_long) > 0
