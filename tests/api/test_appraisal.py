"""Scenarios, their errors and elasticities, against edited tables and finite differences."""

import json

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.cli.config import Config, ModelConfig
from ddcm_jax.cli.region import configured_region
from ddcm_jax.cli.tasks.compare import _scenario
from ddcm_jax.report.compare import compare_page
from tests.compiling import slow
from tests.io.test_reading import assert_same_region
from tests.reference import Reference
from tests.regions import awkward_tables, write_tables
from tests.surveys import COARSE

TOLL = {"change": "cost", "mode": ["drive", "carpool"], "shift": 2, "into": ["007"]}


def tables_of_base():
    tables = awkward_tables(2)
    tables["parameters"].loc[tables["parameters"].parameter == "cost", "value"] = [-0.4, 0.1]
    return tables


def load(tables, **model):
    return ddcm.load_region(tables, **COARSE | model)


def changed(table, rows, column, change):
    tables = tables_of_base()
    frame = tables[table] = tables[table].astype({column: object}).reset_index(drop=True)
    chosen = frame.query(rows).index
    frame.loc[chosen, column] = change(frame[column][chosen])
    return tables


def tolled():
    rows = "mode in ['drive', 'carpool'] and origin != '007' and destination == '007'"
    return changed("skims", rows, "cost", lambda cost: cost + 2)


@pytest.fixture(scope="module")
def base():
    return load(tables_of_base())


def test_a_region_against_itself_gives_exactly_zero(base):
    tables = tables_of_base()
    result = ddcm.compare(base, load(tables | {"persons": tables["persons"][::-1]}))
    assert not result.trips.change.any()
    assert not result.persons.logsum_change.fillna(0).any()
    assert (result.metrics["logsum_change"], result.metrics["trips_change"]) == (0, 0)
    assert "Who gains and loses" in compare_page("same", [], result, None)


def test_changes_equal_the_plain_recursions(base):
    result, persons = ddcm.compare(base, load(tolled())), tables_of_base()["persons"]
    before, after = (Reference(t, **COARSE).solve() for t in (tables_of_base(), tolled()))
    ok = np.isfinite(before[0])
    (logsum, trips), persons = after[:, ok] - before[:, ok], persons[ok]
    money = logsum / persons.segment.map({"poor": 0.4, "rich": 0.3})
    np.testing.assert_allclose(result.persons.money_change[ok], money, atol=1e-9)
    for key, values in {"logsum": logsum, "trips": trips, "money": money}.items():
        mean = np.average(values, weights=persons.weight)
        assert result.metrics[f"{key}_change"] == pytest.approx(mean)
    welfare = result.welfare.set_index(["by", "name"])
    for by in ("segment", "home_zone"):
        wanted = (money * persons.weight).groupby(persons[by]).sum()
        np.testing.assert_allclose(welfare.money_change[by][wanted.index], wanted, atol=1e-9)
    sums = result.trips.query("by != 'hours_at'").groupby("by").change.sum()
    np.testing.assert_allclose(sums, trips @ persons.weight)
    json.dumps(result.metrics, allow_nan=False)


def test_expected_trips_by_hour_and_zone_agree_with_sampled_days(base):
    exact, days = ddcm.compare(base, base).trips.set_index(["by", "name"]).base, 3000
    trips = ddcm.simulate(base.replace(precision="float64"), days=days).trips
    weight = trips.person.astype(str).map(tables_of_base()["persons"].set_index("person").weight)
    for by, column in {"hour": "depart", "purpose": "activity", "origin": "origin"}.items():
        sampled = weight.groupby(trips[column].astype(str)).sum() / days
        np.testing.assert_allclose(exact[by][sampled.index], sampled, atol=0.3)


def test_those_who_become_infeasible_or_feasible_are_counted_apart(base):
    stuck = load(changed("agenda", "person == 'p1'", "minutes", lambda _: 1400))
    for pair, status in (((base, stuck), "became_infeasible"), ((stuck, base), "became_feasible")):
        result = ddcm.compare(*pair)
        assert list(result.persons.query("status == @status").person) == ["p1"]
        assert result.metrics[status] == 1
        assert result.welfare[status][0] == base.persons.weight[1]
        assert result.trips.change.abs().max() < 1e-9


def test_a_scenario_may_list_its_zones_in_another_order(base):
    tables = tolled()
    found = ddcm.compare(base, load(tables | {"zones": tables["zones"][::-1]})).trips
    pd.testing.assert_frame_equal(found, ddcm.compare(base, load(tables)).trips, atol=1e-9)


def test_standard_errors_follow_the_delta_method(base, monkeypatch):
    rows = [("cost", "all"), ("cost", "rich"), ("drive.constant", "all")]
    labels = ["cost", "cost[rich]", "drive.constant"]
    root = np.array([[0.05, 0, 0], [-0.02, 0.04, 0], [0.1, 0.05, 0.2]])
    covariance = pd.DataFrame(root @ root.T, pd.Index(labels, name="parameter"), labels)
    table = tables_of_base()["parameters"].replace("", "all").set_index(["parameter", "segment"])
    with pytest.raises(ddcm.InputError, match=r"does not belong.*in a column std_error"):
        ddcm.compare(base, base, covariance=covariance)
    table.loc[rows, "std_error"] = np.sqrt(np.diag(covariance))
    base, values = load(tables_of_base() | {"parameters": table}), table.value

    def totals(row, step):
        region = ddcm.set_parameters(base, {row[0]: values[row] + step}, row[1])
        result = ddcm.compare(region, ddcm.edit_region(region, **TOLL))
        return np.concatenate([result.trips.change, result.welfare.money_change])

    slopes = np.array([(totals(row, 1e-4) - totals(row, -1e-4)) / 2e-4 for row in rows])
    result = ddcm.compare(base, ddcm.edit_region(base, **TOLL), covariance=covariance)
    found = np.concatenate([result.trips.change_std_error, result.welfare.money_change_std_error])
    np.testing.assert_allclose(found, np.linalg.norm(root.T @ slopes, axis=0), rtol=1e-3, atol=1e-6)
    monkeypatch.setattr("ddcm_jax.api.appraisal.compare.MAX_FORWARD_PASSES", 0)
    quick = ddcm.compare(base, ddcm.edit_region(base, **TOLL), covariance=covariance)
    for key in ("trips", "logsum", "money"):
        name = f"{key}_change_std_error"
        assert quick.metrics[name] == pytest.approx(result.metrics[name], rel=1e-3)
    wanted = result.welfare.money_change_std_error.where(result.welfare.by != "home_zone")
    np.testing.assert_allclose(quick.welfare.money_change_std_error, wanted, rtol=1e-3)
    assert "95% interval" in compare_page("toll", [], quick, None)
    assert "95% interval" in compare_page("toll", [], result, None)
    for wrong, message in [
        (
            covariance.rename({"cost": "cots"}).rename(columns={"cost": "cots"}),
            "row 1, column 'parameter': unknown parameter",
        ),
        (covariance.assign(cost=[0.0025, 0, 0]), "differs from its column"),
        (-covariance, "negative variance"),
    ]:
        with pytest.raises(ddcm.InputError, match=message):
            ddcm.compare(base, base, covariance=wrong)


@pytest.mark.parametrize(("discount", "precision"), [(1, "float32"), slow(0.85, "float64")])
def test_elasticities_equal_finite_differences_with_the_steps_held(discount, precision):
    region = load(tables_of_base(), precision=precision, discount=discount)
    found = (
        ddcm.elasticities(region)
        .set_index(["variable", "changed_mode"])
        .elasticity.sort_index(kind="stable")
    )
    for variable, mode in [("minutes", "walk"), ("cost", "drive"), ("cost", "bus")]:
        up, down = (
            ddcm.edit_region(region, variable, mode=mode, scale=1 + step).replace(
                rules=region.rules
            )
            for step in (1e-5, -1e-5)
        )
        trips = ddcm.compare(down, up).trips.query("by == 'mode'")
        np.testing.assert_allclose(
            found[variable, mode], trips.change / trips.base / 2e-5, rtol=1e-4, atol=1e-5
        )


@pytest.mark.parametrize(
    ("edit", "tables"),
    [
        (TOLL, tolled()),
        (
            {
                "change": "minutes",
                "mode": "Bus",
                "period": "8:30",
                "origin": "NA",
                "scale": 3,
                "shift": 1,
            },
            changed(
                "skims",
                "mode == 'bus' and period == '08:30' and origin == 'NA'",
                "minutes",
                lambda m: 3 * m + 1,
            ),
        ),
        (
            {"change": "size", "activity": "shop", "zone": ["NA", "007"], "value": 0},
            changed("zones", "zone in ['NA', '007']", "size_shop", lambda _: 0),
        ),
        (
            {"change": "size", "activity": "club", "shift": 4},
            changed("zones", "zone == zone", "size_club", lambda size: size + 4),
        ),
        (
            {"change": "hours", "activity": "shop", "closes": "11:00 PM"},
            changed("activities", "activity == 'shop'", "closes", lambda _: "23:00"),
        ),
    ],
)
def test_an_edit_equals_editing_the_tables(base, edit, tables):
    assert_same_region(ddcm.edit_region(base, **edit), load(tables))
    assert_same_region(base, load(tables_of_base()))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (TOLL | {"change": "price"}, "change: say what to change"),
        (TOLL | {"mode": "driv"}, "Did you mean 'drive'"),
        (TOLL | {"mode": None}, "mode: it is missing"),
        (TOLL | {"shfit": 1}, "Did you mean 'shift'"),
        (TOLL | {"into": [7]}, "put 7 in quotes"),
        (TOLL | {"into": []}, "applies to no trip"),
        (TOLL | {"period": "09:00"}, "They begin at 01:00, 08:30, 17:00"),
        (TOLL | {"period": 1020}, "put times in quotes"),
        (TOLL | {"value": 1}, "either a value"),
        (TOLL | {"change": "minutes", "shift": -500}, "negative"),
        ({"change": "hours", "activity": "work", "opens": "9:00"}, "unknown free activity"),
    ],
)
def test_a_bad_edit_is_refused(base, edit, message):
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.edit_region(base, **edit)


def test_regions_that_cannot_be_compared_are_refused(base):
    for other, message in [
        (base.take_persons(np.arange(1, 24)), "'p0' is only in the base"),
        (base.with_weights(2 * base.persons.weight), "another weight"),
        (base.replace(discount=0.9), "clock or discount"),
    ]:
        with pytest.raises(ddcm.InputError, match=message):
            ddcm.compare(base, other)


def test_a_second_folder_keeps_its_own_differences_under_other_parameters(tmp_path):
    other = changed("parameters", "parameter == 'bus.constant'", "value", lambda value: value + 1)
    other["parameters"].loc[99] = ["bike.minutes", "", -0.25]
    given = tables_of_base()["parameters"].assign(value=0.5)
    given.to_csv(tmp_path / "given.csv", index=False)
    config = Config(
        region=str(write_tables(tables_of_base(), tmp_path / "base")),
        scenario=str(write_tables(other, tmp_path / "other")),
        parameters=str(tmp_path / "given.csv"),
        model=ModelConfig(step_minutes=120),
    )
    found = _scenario(config, configured_region(config))[0].parameters
    wanted = dict.fromkeys(found.names, 0.5) | {"bus.constant": 1.5, "bike.minutes": -0.25}
    assert dict(zip(found.names, found.base, strict=True)) == pytest.approx(wanted)
    given.to_csv(tmp_path / "other" / "parameters.csv", index=False)
    copied, changes = _scenario(config, configured_region(config))
    assert (set(copied.parameters.base), changes) == ({0.5}, [])
