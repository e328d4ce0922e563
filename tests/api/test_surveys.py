"""Estimating behaviours, and judging a fit: validation, holdouts and comparisons of runs."""

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.api.estimation.information import observed_information
from tests.behaviour_reference import LINEAR, behaviour_tables
from tests.compiling import slow
from tests.regions import awkward_tables
from tests.surveys import COARSE, EXACT, diary, surveyed

FREE = ["cost", "walk.constant", "shop.constant"]


@pytest.mark.parametrize(
    "features", [slow(LINEAR), slow(("nests",)), slow(("classes",))], ids="+".join
)
def test_known_parameters_are_recovered(features):
    tables = behaviour_tables(3, features, persons=400)
    table = tables["parameters"]
    # Without these, no day would have a long stay at work or a woman's trip by bike.
    for name, value in {"rich_work": 0.2, "work.length.m800": 2, "bike.constant": 1}.items():
        table.loc[(table.parameter == name) & (table.segment == ""), "value"] = value
    is_new = (table.index >= len(awkward_tables(3)["parameters"])) & (table.segment == "")
    # One knot of each curve sets its level, and every day holds the required items.
    table["fixed"] = ~is_new | table.parameter.str.fullmatch(r".*length.m(60|0|45|100)")
    drawn = ddcm.simulate(ddcm.load_region(tables, **EXACT), days=10)
    tables["persons"]["diary_days"] = 10 * (drawn.persons.status == "ok")
    fit = ddcm.estimate(ddcm.load_region(tables, **EXACT), drawn.trips, from_zeros=True)
    assert fit.metrics["converged"]
    z = ((fit.parameters.value - table.value.astype(float)) / fit.parameters.std_error).dropna()
    assert len(z) == (~table.fixed).sum()
    assert z.abs().max() < 3.5
    assert fit.metrics["starts"] == (5 if "classes" in features else 1)


@pytest.mark.slow
def test_the_first_hessian_leaves_out_how_persons_differ():
    """Or it would be far too steep along a term by person, and the search would crawl there."""
    tables = behaviour_tables(3, ("persons",), persons=400)
    tables["parameters"]["fixed"] = tables["parameters"].parameter != "old_home"
    drawn = ddcm.simulate(ddcm.load_region(tables, **EXACT))
    tables["persons"]["diary_days"] = 1 * (drawn.persons.status == "ok")
    likelihood = ddcm.Likelihood(ddcm.load_region(tables, **EXACT), drawn.trips)
    here, near = (likelihood(likelihood.start + step)[1] for step in (0, 1e-5))
    assert 0.5 < observed_information(likelihood).item() / ((here - near).item() / 1e-5) < 3


@pytest.fixture(scope="module")
def survey():
    tables = surveyed(4, days=4, free=FREE)[0]
    tables["persons"] = tables["persons"].assign(
        household_id=np.arange(24) // 2, age=np.arange(24) * 3
    )
    return tables


def test_validation_counts_every_diary_by_hand(survey):
    persons = (
        survey["persons"]
        .iloc[[0, 3, 6, 9]]
        .assign(diary_days=1, weight=[1, 1, 2, 4], household_id=[1, 1, 2, 3])
    )
    diaries = pd.concat(
        [
            diary("09:00 NA NA walk shop 0; 15:00 NA NA walk home 0", "p0"),
            diary(
                "09:00 NA far bus club 0; 10:30 far NA walk home 0; 20:00 NA NA boat shop 0", "p6"
            ),
        ]
    )
    tables = survey | {
        "persons": pd.concat([persons, survey["persons"].drop(persons.index).assign(diary_days=0)])
    }
    table = ddcm.validate(ddcm.load_region(tables, **EXACT), diaries, by=["age >= 10"], days=4)
    table = table.set_index(["group", "measure", "name"])
    assert table.survey["all", "trips a day", "all"] == (2 + 2 * 3) / 8
    assert table.survey["yes", "trips a day", "all"] == 2 * 3 / 6
    assert table.survey["all", "tours a day", "all"] == (1 + 2 * 2) / 8
    assert table.survey["all", "share of days at home", "all"] == 5 / 8
    assert table.survey["all", "share of trips by mode", "walk"] == 4 / 6
    assert table.survey["all", "share of departures by hour", "09:00"] == 3 / 8
    assert table.survey["all", "share of tours by pattern", "club, home"] == 2 / 3
    assert (
        table.survey["all", "share of two-trip tours without a vehicle that keep their mode", "all"]
        == 1 / 3
    )
    # The households' residuals are 0, 4 and −4.
    assert table.survey_std_error["all", "trips a day", "all"] == pytest.approx(
        np.sqrt(32 * 3 / 2) / 8
    )


def test_validation_passes_the_true_model_and_fails_a_wrong_one(survey):
    def errors(region):
        rows = ddcm.validate(region).query("measure in ['trips a day', 'share of trips by mode']")
        return ((rows.model - rows.survey) / rows.survey_std_error).abs()

    region = ddcm.load_region(survey, **EXACT)
    assert errors(region).max() < 3 < errors(ddcm.set_parameters(region, {"bus.constant": 8})).max()


def test_holdout_clusters_and_the_comparison_of_runs(survey, tmp_path):
    def fitted(fixed):
        table = survey["parameters"]
        tables = survey | {
            "parameters": table.assign(fixed=table.fixed | table.parameter.isin(fixed))
        }
        return ddcm.estimate(ddcm.load_region(tables, **EXACT), holdout=0.4)

    full, small = fitted([]), fitted(FREE[:1])
    scores, metrics = full.persons, full.metrics
    assert scores.groupby("household").held_out.nunique().max() == 1
    held, kept = scores.query("held_out == 1"), scores.query("held_out == 0")
    assert (kept.diaries.sum(), held.diaries.sum()) == (
        metrics["diaries_used"],
        metrics["holdout_diaries"],
    )
    others = full.region.take_persons(np.flatnonzero(np.isin(full.region.person_ids, held.person)))
    likelihood = ddcm.Likelihood(others)
    assert metrics["holdout_log_likelihood_per_diary"] == pytest.approx(
        likelihood(likelihood.start)[0] / held.diaries.sum()
    )
    assert metrics["null_log_likelihood"] < metrics["log_likelihood"] < 0 < metrics["rho_squared"]

    # The sandwich, from differences of each household's log-likelihood.
    likelihood = ddcm.Likelihood(
        full.region.take_persons(np.flatnonzero(np.isin(full.region.person_ids, kept.person)))
    )
    here, *near = (likelihood.at(likelihood.start + step) for step in 1e-6 * np.eye(4, 3, -1))
    bread = np.linalg.inv([(own.gradient - here.gradient) / 1e-6 for own in near])
    meat = (
        pd.DataFrame([(own.by_person - here.by_person) / 1e-6 for own in near])
        .T.groupby(kept.household)
        .sum()
        .to_numpy()
    )
    np.testing.assert_allclose(
        full.covariance, bread @ meat.T @ meat @ bread.T, rtol=5e-3, atol=1e-5
    )

    row = ddcm.compare_estimates({"small": small, "full": full}).iloc[1]
    key, cost = "holdout_log_likelihood_per_diary", full.parameters.iloc[0]
    assert row.gain == pytest.approx(metrics[key] - small.metrics[key])
    assert row.wald == pytest.approx(
        ((cost.value - small.parameters.value[0]) / cost.std_error) ** 2
    )
    with pytest.raises(ddcm.InputError, match="differ in diaries, weights or holdout"):
        ddcm.compare_estimates(
            {"a": full, "b": type(small)(**vars(small) | {"persons": scores[1:]})}
        )


@pytest.mark.slow
def test_welfare_by_purpose_and_by_a_column():
    tables = behaviour_tables(3, ("persons", "classes"))
    # At the drawn cost, some would like to pay, and their welfare would have no value in money.
    base = ddcm.set_parameters(ddcm.load_region(tables, **EXACT), {"cost": -0.3})
    result = ddcm.compare(
        base, ddcm.edit_region(base, "cost", mode="bus", shift=1e-3), by=["purpose", "female"]
    )
    welfare = result.welfare.set_index(["by", "name"])[["logsum_change", "money_change"]]
    total, flows = welfare.loc["all", "all"], ddcm.expect(base, by=["purpose"]).flows
    np.testing.assert_allclose(welfare.loc["female"].sum(), total)
    assert abs(welfare.logsum_change["purpose", "(the rest)"]) < 1e-5 * abs(total.logsum_change)
    assert set(welfare.loc["purpose"].query("abs(logsum_change) > 1e-7").index) == set(
        flows.query("mode == 'bus'").purpose
    )


def edited(tables, name, **cells):
    table = tables[name].astype(object)
    table.loc[table.index[-1], list(cells)] = list(cells.values())
    return tables | {name: table}


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        (
            "terms",
            {"person": "agee"},
            r"'terms', row \d+, column 'person': 'agee' is no column.*'age'",
        ),
        ("terms", {"person": "age > 1 or __import__('os')"}, "is no condition such as"),
        ("terms", {"purpose": "shop"}, "only a trip term can have a purpose"),
        (
            "persons",
            {"income": ""},
            r"'persons', row \d+, column 'income': it is empty, but .*needs it",
        ),
        ("modes", {"nest": "slow"}, "the nest 'slow' must all have the same vehicle"),
        ("agenda", {"activity": "school", "zone": ""}, "needs sizes in 'size_school'"),
        ("parameters", {"segment": "rich", "class": "a"}, "not for both"),
        ("parameters", {"parameter": "shop.length.m2000"}, "longer than the day"),
        (
            "parameters",
            {"parameter": "slow.scale", "segment": "poor", "value": 0.7},
            "comes to 1.1",
        ),
    ],
)
def test_bad_behaviour_tables_are_refused(name, cells, message):
    tables = behaviour_tables(3, (*LINEAR, "nests", "classes"))
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.solve(ddcm.load_region(edited(tables, name, **cells), **COARSE))


def test_what_cannot_express_a_behaviour_names_it():
    tables = behaviour_tables(3, ("repeat",))
    with pytest.raises(ddcm.InputError, match="cannot express this region's repeat parameters"):
        ddcm.day_model(ddcm.load_region(tables, **COARSE))
    with pytest.raises(ddcm.InputError, match="repeat parameters need a discount of 1"):
        ddcm.solve(ddcm.load_region(tables, discount=0.9, **COARSE))
