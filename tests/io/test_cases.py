"""Small invented inputs, as users really have them, each with its right result."""

import gzip
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import ddcm_jax
from ddcm_jax.cli.overrides import for_hydra
from ddcm_jax.io.codes import codes_among
from tests.regions import ROOT

CASES = ROOT / "tests" / "data" / "cases"


def region(case, mapping=None):
    pytest.importorskip("openmatrix")
    return ddcm_jax.import_region(CASES / case, mapping or CASES / case / "mapping.yaml")


def fleet(case, mapping=None, file="trips.csv"):
    return ddcm_jax.import_fleet(CASES / case / file, mapping or CASES / case / "mapping.yaml")


def asked(imported):
    return imported.tables["demand"].query("rate > 0")


def by_person(imported, name):
    return imported.tables[name].set_index("person")


def test_an_absurd_fare_counts_as_none():
    found = fleet("fare_outlier", "trips")
    assert asked(found).fare.between(11.5, 13.5).all()
    assert (found.metrics["records_dropped"], "1 had an absurd fare" in found.summary) == (0, True)


def test_rounded_times_lose_no_trip(tmp_path):
    found = fleet("rounded_timestamps")
    assert (found.metrics["requests_per_day"], set(asked(found).minutes)) == (45, {6})
    table = pd.read_csv(CASES / "rounded_timestamps/trips.csv").drop(columns="Trip Seconds")
    table.to_csv(tmp_path / "trips.csv", index=False)
    rough = fleet("rounded_timestamps", file=tmp_path / "trips.csv")
    assert np.average(asked(rough).minutes, weights=asked(rough).rate) == pytest.approx(6, abs=0.01)
    assert "rounded to 15 minutes" in rough.summary


def test_utc_is_converted_or_refused():
    assert set(asked(fleet("time_zone_ignored")).from_minute) == {480}
    assert set(asked(fleet("time_zone_ignored", file="trips.parquet")).from_minute) == {480}
    with pytest.raises(ddcm_jax.InputError, match="needs a time_zone"):
        fleet("time_zone_ignored", "trips", "trips.parquet")


def test_trailing_commas_are_ignored():
    assert fleet("tlc_trailing_commas", "tlc").metrics["requests_per_day"] == 24


def test_codes_for_no_answer_are_no_values():
    found = region("missing_value_codes")
    persons = by_person(found, "persons")
    assert (persons.segment["21"], persons.has_car["31"]) == ("high_income", 1)
    assert set(zip(found.problems.column, found.problems.cell, strict=True)) == {
        ("income", "-9"),
        ("age", "-8"),
    }


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([3, 40, -9, -8], [-9, -8]),
        ([3, 40, 999, 998], [999, 998]),
        ([800, 950, 999], []),
        ([7000, 9999, 1e20], [1e20, 9999]),
        ([-1, 0, 1], []),
        ([-1, *range(20, 60)], [-1]),
        ([-2500, -9, 60000], []),
        ([2e6, 3e6], []),
    ],
)
def test_only_extreme_values_are_taken_for_codes(values, codes):
    assert codes_among(np.array(values, float)) == codes


def test_a_code_in_a_regions_own_table_is_refused_where_it_would_count():
    tables = {file.stem: pd.read_csv(file) for file in (CASES / "matsim_degrees/town").iterdir()}
    tables["persons"]["age"] = -9
    terms = pd.DataFrame(
        [
            {
                "parameter": "walk.constant",
                "part": "trip",
                "applies_to": "walk",
                "variable": 1,
                "person": "age",
            }
        ]
    )
    assert ddcm_jax.load_region(tables).persons.columns["age"].max() == -9
    for changed in ({"terms": terms}, {"skims": tables["skims"].assign(cost=-999)}):
        with pytest.raises(ddcm_jax.InputError, match=r"row 1.*looks like a code"):
            ddcm_jax.load_region(tables | changed)


def test_blosc2_is_read():
    found = region("omx_blosc2")
    assert found.tables["skims"].equals(region("work_from_home").tables["skims"])


def test_a_period_may_come_twice_but_not_by_a_repeated_name(tmp_path):
    with pytest.raises(ddcm_jax.InputError, match="gives 'OP' a second time"):
        region("period_named_twice")
    text = (CASES / "period_named_twice/mapping.yaml").read_text()
    (tmp_path / "m.yaml").write_text(
        text.replace(', OP: "19:00"', "").replace('"09:00"', "[9:00, 19:00]")
    )
    skims = region("period_named_twice", tmp_path / "m.yaml").tables["skims"]
    minutes = skims.groupby("period", observed=True).minutes.sum()
    assert minutes["09:00"] == minutes["19:00"] < minutes["06:00"]


def test_persons_may_be_numbered_within_households():
    persons = by_person(region("person_numbered_in_household"), "persons")
    assert persons.index.is_unique
    assert (len(persons), list(persons.home_zone[["7001-01", "7001-02", "7002-01"]])) == (
        5,
        [*"112"],
    )


def test_a_trip_to_an_unknown_zone_is_kept_off_the_agenda():
    found = region("survey_zone_unknown")
    assert set(by_person(found, "diaries").destination[["21", "31"]]) >= {"(outside)"}
    assert list(found.tables["agenda"].person) == ["11"]
    assert len(ddcm_jax.load_region(found.tables).person_ids) == found.metrics["persons"]


def test_a_tour_without_trips_is_no_day_at_home():
    days = by_person(region("tour_without_trips"), "persons").diary_days
    assert (days["11"], days["21"], days["41"]) == (1, 0, 1)


def test_working_from_home_has_no_commute():
    zone = by_person(region("work_from_home"), "agenda").zone
    assert ("31" in zone, zone["11"], zone["21"]) == (False, "3", "4")


def test_names_survive_yaml_and_the_command_line(ddcm, tmp_path):
    shutil.copytree(CASES / "edit_zone_read_as_number", tmp_path, dirs_exist_ok=True)
    done = ddcm("-cd", ".", "-cn", "study")
    assert (done.returncode, "4.1 may be" in done.stderr) == (1, True)
    typed = ["edit.año.zone=4.10", "edit.a.into=[Umeå,no]", "by=age >= 65,female", "mode=1e3"]
    assert for_hydra(typed) == [
        "++edit.a$C3$B1o.zone='4.10'",
        "++edit.a.into=['Umeå','no']",
        "by=['age >= 65','female']",
        "mode='1e3'",
    ]
    town = ddcm_jax.load_region(tmp_path / "town")
    edited = ddcm_jax.edit_region(town, "size", activity="shop", zone="4.10", scale=3)
    assert town.zones[edited.zone_columns["size_shop"].argmax()] == "4.10"


@pytest.mark.slow
def test_escort_is_not_mandatory_and_plans_are_in_metres(tmp_path):
    for case, kind in {
        "escort_exported_mandatory": "activitysim",
        "matsim_degrees": "matsim",
    }.items():
        town = ddcm_jax.load_region(CASES / case / "town", step_minutes=30)
        ddcm_jax.export(ddcm_jax.simulate(town, days=5), tmp_path, kind)
    category = pd.read_csv(tmp_path / "final_tours.csv").groupby("tour_type").tour_category.agg(set)
    assert (category["escort"], category["work"]) == ({"non_mandatory"}, {"mandatory"})
    plans = gzip.decompress((tmp_path / "plans.xml.gz").read_bytes()).decode()
    x = sorted({*map(float, re.findall(' x="(.*?)"', plans))})
    assert (">EPSG:32610<" in plans, 800 < x[-1] - x[0] < 2000) == (True, True)
