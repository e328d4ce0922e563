"""An ordinary survey, against a tiny invented one that is worked out by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.io.importers.clock_times import parse_clock
from tests.io.test_reading import SAVED_AS
from tests.regions import ROOT

MAPPING = """\
files: {households: homes.csv, persons: people.csv, trips: trips.csv}
keys: {household: [area, home], person: no}
missing: {leaves: 9999, age: 98}
zones: {file: blocks.csv, place: block, zone: district, x: east, y: north, crs: km}
persons: {home: block, weight: factor, age: age, surveyed: {diary: [1, 2]}, travelled: {diary: 1}, columns: {female: {sex: F}}}
vehicles: {car: {column: cars, from_age: 18}}
trips: {number: trip, depart: leaves, arrive: arrives, clock: HMM, destination: to, activity: why, mode: how}
activities: {home: {codes: 1}, work: {codes: 2, agenda: yes}, shop: {codes: [3, 4]}}
modes:
  car: {codes: 1, vehicle: car, km_per_hour: 39, fixed_minutes: 2, cost: {km: 0.1, minimum: 0.5}}
  walk: {codes: 2, km_per_hour: 5}
"""
TABLES = {
    "blocks": "block,district,east,north\n11,A,0,0\n12,A,0,2\n21,B,4,4\n",
    "homes": "area,home,block,cars,factor\n1,1,11,1,10\n2,1,21,0,30\n",
    "people": "area,home,no,age,sex,diary,name,income\n1,1,1,40,F,1,Ann,5\n1,1,2,9,M,2,Bo,0\n2,1,1,98,M,1,Cy,7\n2,1,2,70,F,1,Di,3\n2,1,3,20,F,,Ed,1\n",
    "trips": """\
area,home,no,trip,leaves,arrives,to,why,how
1,1,01,2,1705,1720,12,3,1
1,1,01,1,730,745,21,2,1
1,1,01,3,15,30,,1,1
2,1,1,1,9999,1010,21,4,2
2,1,1,2,1100,1110,21,1,2
""",
}


@pytest.fixture
def survey(tmp_path):
    def run(mapping=MAPPING, **tables):
        for name, text in (TABLES | tables).items():
            (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        (tmp_path / "mapping.yaml").write_text(mapping)
        return ddcm.import_region(tmp_path, tmp_path / "mapping.yaml")

    return run


def rows(table, columns):
    return table[columns.split()].astype(str).agg(" ".join, axis=1).tolist()


def test_the_tables_are_those_worked_out_by_hand(survey):
    tables = (found := survey()).tables
    persons = tables["persons"].fillna(-1)
    assert rows(persons, "person home_zone weight diary_days has_car age female income") == [
        "1-1-1 A 10.0 1 1 40.0 1 5",
        "1-1-2 A 10.0 1 0 9.0 0 0",
        "2-1-1 B 30.0 1 0 -1.0 0 7",
        "2-1-2 B 30.0 0 0 70.0 1 3",
        "2-1-3 B 30.0 0 0 20.0 1 1",
    ]
    assert "name" not in persons
    assert rows(tables["diaries"], "depart arrive origin destination mode activity on_agenda") == [
        "07:30 07:45 A B car work 1",
        "17:05 17:20 B A car shop 0",
        "24:15 24:30 A A car home 0",
        " 10:10 B B walk shop 0",
        "11:00 11:10 B B walk home 0",
    ]
    assert rows(tables["agenda"], "person zone earliest_start latest_start") == [
        "1-1-1 B 03:00 26:59"
    ]
    assert rows(tables["skims"][:2], "km minutes cost source") == [
        "3.25 7.0 0.5 assumed",
        "6.5 12.0 0.65 assumed",
    ]
    assert rows(found.problems, "file line column") == ["people.csv 5 diary"]
    assert ddcm.load_region(tables).zones == ("A", "B")


@pytest.mark.parametrize(
    "style",
    ["byte-order mark", "decimal commas", "spaces", "a title", "empty rows", "capital headers"],
)
def test_tables_as_people_save_them(survey, style):
    clean = survey()
    saved = survey(**{name: SAVED_AS[style](text) for name, text in TABLES.items()})
    for name, table in clean.tables.items():
        pd.testing.assert_frame_equal(saved.tables[name], table)


@pytest.mark.parametrize(
    ("clock", "texts"),
    [
        ("H:MM", ["17:30", "5:30 PM", "17h30", "17.30", "2016-05-03 17:30:00"]),
        ("HMM", ["1730", "1730.0"]),
        ("H.MM", ["17,3", "17.30"]),
        ("hours", ["17,5"]),
        ("minutes", ["1050"]),
    ],
)
def test_clocks(clock, texts):
    assert {parse_clock(clock, text) for text in texts} == {1050}


@pytest.mark.parametrize(
    ("name", "old", "new", "reason", "departures"),
    [
        ("trips", "730,745", "230,245", "is before the day's start", ["", "17:05", "24:15"]),
        ("trips", "1705", "1765", "is no time", ["07:30", "", "24:15"]),
        ("trips", "1705", "705", "is out of order", ["07:30", "", "24:15"]),
        ("trips", "1720,12", "1720,77", "is no known place", ["07:30", "17:05", "24:15"]),
        ("trips", "12,3,1", "12,3,8", "is not listed under modes", ["07:30", "17:05", "24:15"]),
        ("trips", "01,3,", "01,2,", "repeats an earlier trip", ["07:30", "17:05", ""]),
        ("trips", "2,1,1,2,", "2,1,9,2,", "is no known person", ["07:30", "17:05", "24:15"]),
        ("people", "2,1,3,", "2,1,2,", "repeats an earlier key", ["07:30", "17:05", "24:15"]),
        ("homes", "1,1,11", "1,1,", "is no known home", ["", "11:00"]),
    ],
)
def test_one_bad_record_is_counted(survey, name, old, new, reason, departures):
    mapping = MAPPING.replace(" travelled: {diary: 1},", "")
    found = survey(mapping, **{name: TABLES[name].replace(old, new)})
    assert found.problems.reason.str.startswith(reason).sum() == 1
    assert list(found.tables["diaries"].depart[:3]) == departures
    ddcm.load_region(found.tables)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("surveyed: {diary: [1, 2]}, ", "", "persons.surveyed: it is missing"),
        ("clock: HMM, ", "", "'730' is no time.*Set trips.clock"),
        (", crs: km", "", "zones.crs: the zones would span 4 m"),
        ("[3, 4]", "[3, 2]", "2 is listed for work too"),
        ("age: 98", "ages: 98", "no table has a column ages"),
        ("to, activity", "how, activity", "is no known place, as in 5 of 5 rows"),
        (", km_per_hour: 5", "", "walk.km_per_hour: it is missing"),
    ],
)
def test_a_fault_of_the_mapping_is_named(survey, old, new, message):
    with pytest.raises(ddcm.InputError, match=message):
        survey(MAPPING.replace(old, new))


def test_a_twelve_hour_clock_needs_its_halves(survey):
    trips = "area,home,no,trip,leaves,arrives,to,why,how,half\n1,1,1,1,730,745,21,2,1,1\n1,1,1,2,505,520,11,1,1,2\n"
    mapping = MAPPING.replace(" travelled: {diary: 1},", "")
    with pytest.raises(ddcm.InputError, match="12-hour clock"):
        survey(mapping, trips=trips)
    halves = "clock: HMM, depart_pm: {half: 2}, arrive_pm: {half: 2}"
    diaries = survey(mapping.replace("clock: HMM", halves), trips=trips).tables["diaries"]
    assert rows(diaries, "depart arrive") == ["07:30 07:45", "17:05 17:20"]


def test_each_of_several_days_is_a_person_with_a_share_of_the_weight(survey):
    mapping = MAPPING.replace("person: no", "person: no, day: how").replace(
        "age: age", "days: 2, age: age"
    )
    persons = survey(mapping).tables["persons"]
    assert rows(persons[:3], "person weight diary_days") == [
        "1-1-1-day1 5.0 1",
        "1-1-1-day2 5.0 1",
        "1-1-2-day1 5.0 1",
    ]
    assert list(persons.diary_days[6:8]) == [0, 0]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_zones_from_shapes_have_their_true_distances(survey, tmp_path, suffix):
    import pyogrio
    import shapely

    squares = shapely.box(
        [18, 18, 18.1], [59, 59.01, 59], [18.01, 18.01, 18.11], [59.01, 59.02, 59.02]
    )
    columns, file = [np.array([11, 12, 21]), np.array([*"AAB"], object)], tmp_path / f"map.{suffix}"
    pyogrio.raw.write(
        file,
        shapely.to_wkb(squares),
        columns,
        ["block", "district"],
        geometry_type="Polygon",
        crs="EPSG:4326",
    )
    mapping = MAPPING.replace("blocks.csv", file.name).replace(", x: east, y: north, crs: km", "")
    tables = survey(mapping).tables
    assert tables["skims"].km[1] == pytest.approx(
        1.3 * 11.15 * np.cos(np.radians(59.01)), rel=0.005
    )
    assert list(shapely.area(shapely.from_wkt(tables["zones"].geometry))) == pytest.approx(
        [2e-4] * 2
    )
    for text in (json.dumps({"type": "Feature"})[:9], "<OGRVRTDataSource></OGRVRTDataSource>"):
        file.write_text(text)
        with pytest.raises(ddcm.InputError, match="it is damaged, or is not a"):
            survey(mapping)


@pytest.mark.slow
def test_the_published_montevideo_survey_estimates():
    if not (folder := ROOT.parent / "shared" / "surveys" / "montevideo").is_dir():
        pytest.skip("the survey may not be distributed, and is not beside the checkout")
    tables = ddcm.import_region(folder, "montevideo").tables
    metrics = ddcm.estimate(ddcm.load_region(tables, resolution_minutes=30)).metrics
    assert (metrics["converged"], metrics["unidentified_parameters"]) == (True, 0)
    assert metrics["trips_used"] > 0.9 * metrics["trips_reported"] == 0.9 * 2089
