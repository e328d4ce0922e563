"""Importing a regional model, against numbers worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import ddcm_jax as ddcm
from tests.day.test_diary import screen
from tests.io.test_reading import SAVED_AS
from tests.models import BUS, DRIVE, MAPPING, MATRICES, SURVEY, TABLES, write_model, write_omx


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "Umeå [2027]")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return imported(write_model(tmp_path_factory.mktemp("clean")))


def imported(folder, more="", **settings):
    if more:
        (folder / "mapping.yaml").write_text(MAPPING + more)
    return ddcm.import_region(folder, folder / "mapping.yaml", **settings)


def assert_same_tables(found, wanted):
    assert found.tables.keys() == wanted.tables.keys()
    for name, table in wanted.tables.items():
        carried = [own for own in ("taz", "maz", "workplace_zone_id") if name == "persons"]
        ours, theirs = (
            own.drop(columns=carried, errors="ignore") for own in (found.tables[name], table)
        )
        pd.testing.assert_frame_equal(ours, theirs)


def test_skims_are_the_mappings_sums_with_no_row_for_no_path(clean):
    region = ddcm.load_region(clean.tables)
    assert (region.zones, region.periods) == (("10", "20", "35"), ("03:00", "15:00"))
    minutes, (car, walk, bus) = region.skims["minutes"], range(3)
    filled = DRIVE + np.diag([2, 2.5, 3.5])
    np.testing.assert_allclose(minutes[:, car], [filled + 2, 2 * filled + 2])
    np.testing.assert_allclose(region.skims["cost"][1, car], 0.1 * filled, rtol=1e-6)
    np.testing.assert_allclose(minutes[0, walk], np.where(filled == 9, 0, 10 * filled))
    np.testing.assert_allclose(minutes[1, bus], [[0, 15, 0], [0, 0, 12], [0, 13, 0]])
    assert set(clean.tables["skims"].query("mode == 'bus'")[["wait", "cost"]].stack()) == {3, 2.5}
    assert list(region.zone_columns["size_shop"]) == [2, 0, 8]


def test_persons_get_their_households_traits_and_workers_an_agenda(clean):
    assert clean.tables["persons"].iloc[:, :8].astype(str).to_numpy().tolist() == [
        ["1", "007", "10", "low_income", "1", "40", "20000", "1"],
        ["2", "007", "10", "low_income", "0", "9", "20000", "4"],
        ["3", "8", "35", "high_income", "0", "30", "90000", "1"],
    ]
    agenda = clean.tables["agenda"].set_index("person")
    assert list(agenda.index) == ["1", "3"]
    assert agenda.zone["1"] == "35" != agenda.zone["3"]
    assert "full_time: 2 persons, 1 with a drawn zone" in clean.summary
    assert clean.tables["parameters"].source.str.contains("sf25").all()


def test_workplaces_follow_size_and_impedance_whatever_the_order(model):
    rows = [f"{person},007,40,1" for person in range(4000)]

    def zones(rows, seed=0):
        (model / "persons.csv").write_text("\n".join(["PERID,household_id,age,pemploy", *rows]))
        return imported(model, seed=seed).tables["agenda"].set_index("person").zone.sort_index()

    drawn, home, next_door = zones(rows), 100 * np.exp(-20 / 15), 300 * np.exp(-15 / 15)
    assert set(drawn) == {"10", "20"}
    assert binomtest((drawn == "10").sum(), 4000, home / (home + next_door)).pvalue > 0.01
    assert drawn.equals(zones(rows[::-1]))
    assert not drawn.equals(zones(rows, seed=1))


@pytest.mark.parametrize(
    ("omx", "more"),
    [
        ({"lookup": [35, 99, 10, 20], "order": (2, 3, 0, 1)}, ""),
        ({"lookup": [b"20", b"10", b"35"], "order": (1, 0, 2)}, ""),
        ({"lookup": [10.0, 20.0, 35.0]}, ""),
        ({"lookup": None}, "lookup: sorted"),
        ({"lookup": None, "order": [{10: 0, 20: 1, 35: 2}.get(n, 3) for n in range(1, 38)]}, ""),
        (
            {"matrices": MATRICES | {"IVT": np.where(BUS > 0, BUS, 9999).clip(0, 9999)}},
            "no_path: 9999",
        ),
    ],
)
def test_other_shapes_of_omx_file_give_the_same_region(model, clean, omx, more):
    write_omx(model / "skims.omx", **omx)
    assert_same_tables(imported(model, more), clean)


def test_skims_may_be_split_over_files_with_their_own_orders(model, clean):
    write_omx(
        model / "skims.omx", {name: own for name, own in MATRICES.items() if "CAR" not in name}
    )
    write_omx(model / "AM.omx", {"CAR": DRIVE}, [35, 20, 10], (2, 1, 0))
    write_omx(model / "PM.omx", {"CAR": 2 * DRIVE})
    with pytest.raises(ddcm.InputError, match=r"CAR is in both AM\.omx and PM\.omx"):
        imported(model)
    (model / "mapping.yaml").write_text(MAPPING.replace("CAR:", "<period>.omx/CAR:"))
    assert_same_tables(imported(model), clean)


def test_smaller_zones_are_summed_into_the_skims(model, clean):
    rows = "1,10,1,40,-1,0\n2,20,0,300,1.5,2\n3,35,4,0,3,4\n10,10,0,60,1,0\n"
    write_model(
        model,
        land_use="MAZ,TAZ,RETEMPN,TOTEMP,x,y\n" + rows,
        households=TABLES["households"].replace("TAZ", "MAZ").replace(",35,", ",3,"),
        persons=TABLES["persons"].replace(",35", ",3"),
    )
    assert_same_tables(imported(model), clean)


@pytest.mark.parametrize(
    "style", ["byte-order mark", "decimal commas", "spaces", "a title", "empty rows"]
)
def test_tables_as_people_save_them(model, clean, style):
    write_model(model, **{name: SAVED_AS[style](text) for name, text in TABLES.items()})
    assert_same_tables(imported(model), clean)


def test_a_survey_becomes_diaries_and_their_agendas(model):
    tables = imported(write_model(model, **SURVEY)).tables
    assert list(tables["persons"].diary_days) == [1, 1, 0]
    assert tables["diaries"][["person", "depart", "activity", "mode"]].agg(
        " ".join, axis=1
    ).tolist() == [
        "1 08:30 work bus",
        "1 12:15 shop walk",
        "1 12:45 work walk",
        "1 17:30 home walk",
        "1 19:30 shop car",
        "1 20:30 home car",
        "2 19:30 shop car",
        "2 20:30 home car",
    ]
    assert sorted(tables["agenda"].person) == ["1", "1", "3"]
    assert list(screen(tables).reason) == ["", "it uses a vehicle that the person lacks"]


def test_a_wrong_unit_and_unreachable_zones_show_in_the_summary(model, clean):
    assert "Warning" not in clean.summary
    cut = {name: own * [1, 1, 0] for name, own in MATRICES.items() if name in ("DIST", "IVT")}
    write_omx(model / "skims.omx", MATRICES | cut | {"WAIT": MATRICES["WAIT"] / 100})
    summary = imported(model).summary
    assert "bus has waits of 0.03 minutes" in summary
    assert "1 zones cannot be reached without a vehicle: 35" in summary


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("mapping.yaml", "CAR: 1", "CARS: 1", "modes.car.minutes: there is no matrix CARS__AM"),
        ("mapping.yaml", "IVT: 0.01", "IVT: 1", "modes.bus: every trip is longer.*check the unit"),
        (
            "mapping.yaml",
            "IVT: 0.01",
            "IVT: 1/100",
            "modes.bus.minutes.IVT: '1/100' is not a number",
        ),
        ("mapping.yaml", "FARE:", "IVT: 1, CAR__AM: 1, Z:", "no matrix Z"),
        ("mapping.yaml", "cost: {DIST", "cost: {IVT", "IVT has no value from 10 to 35"),
        ("mapping.yaml", "longest_minutes", "longest", "walk.longest: unknown setting"),
        ("mapping.yaml", "RETEMPN", "RETEMP", "has no column RETEMP. Did you mean"),
        ("mapping.yaml", "extends: mtc", "extends: [", "cannot be read"),
        (
            "mapping.yaml",
            "{AM: 3:00, PM: 15:00}",
            "!!python/name:os.system x",
            "periods: it must hold",
        ),
        ("mapping.yaml", "tram: null", "trams: null", "modes.trams: .*Did you mean 'tram'"),
        ("mapping.yaml", "periods:", "files: {survey_trips: t.csv}\nperiods:", "has no file t.csv"),
        ("mapping.yaml", "periods:", "columns: {x: XC}\nperiods:", "no column XC"),
        ("mapping.yaml", "roles: {", "roles: {full_time: {column: job}, ", "no column job"),
        ("mapping.yaml", "PM: 15:00", "AM: 15:00", "line 2 gives 'AM' a second time"),
        ("land_use.csv", "TAZ", "ZONE", "no column TAZ or zone_id. Set columns.zone"),
        (
            "land_use.csv",
            "\n35,",
            "\n36,0,0,0,0\n35,",
            "lookup 'zone' lacks the land use's zone '36'",
        ),
        (
            "households.csv",
            "TAZ,income",
            "income,TAZ",
            "line 2, column 'taz': '20000' is no known zone",
        ),
        ("persons.csv", "pemploy", "job", "has a column pemploy. Change roles.full_time.when"),
    ],
)
def test_a_fault_is_named_with_its_place(model, file, old, new, message):
    write_model(model, **(SURVEY if file.startswith("survey") else {}))
    (model / file).write_text((model / file).read_text().replace(old, new))
    with pytest.raises(ddcm.InputError, match=message):
        imported(model)


@pytest.mark.parametrize(
    ("file", "old", "new", "line", "reason"),
    [
        ("households.csv", ",35,", ",11,", 3, "is no known zone"),
        ("households.csv", "90000", "ninety", 3, "is not a number"),
        ("households.csv", "90000", "9999999", 3, "looks like a code"),
        ("households.csv", "90000,0", "90000,0,7", 3, "has more cells"),
        ("persons.csv", "3,8", "3,9", 4, "is no known household"),
        ("land_use.csv", "0,300", "0,-9999", 3, "looks like a code"),
        ("survey_trips.csv", "WALK_LOC", "FERRY", 6, "is not listed under survey.modes"),
        ("survey_trips.csv", "20,8.0", "20,-1", 6, "is no period"),
        ("survey_trips.csv", "6,1,9", "6,1,4", 7, "is no known tour"),
    ],
)
def test_one_bad_record_is_counted_and_stops_nothing(model, file, old, new, line, reason):
    write_model(model, **SURVEY)
    (model / file).write_text((model / file).read_text().replace(old, new))
    found = imported(model)
    own = found.problems[found.problems.reason.str.startswith(reason)]
    assert own[["file", "line"]].to_numpy().tolist() == [[file, line]]
    assert reason in found.summary
    assert len(ddcm.load_region(found.tables).person_ids) >= 2


def test_a_tour_that_begins_before_the_day_keeps_its_other_times(model):
    early = {
        name: text.replace("9,8,17", "9,2,17").replace("20,8.0", "20,2")
        for name, text in SURVEY.items()
    }
    write_model(model, **early)
    assert list(imported(model).tables["diaries"].depart[:4]) == ["", "12:15", "12:45", "17:30"]
    tables = imported(model, "day_start: 1:00").tables
    assert (tables["diaries"].depart[0], ddcm.load_region(tables).clock.day_start) == ("02:30", 60)


def test_costs_have_minimums_tolls_and_parking_and_codes_are_no_path(model):
    toll = np.diag([100, 0], 1)
    more = {
        f"HOV2_{name}": own
        for name, own in {"TIME": DRIVE, "DIST": DRIVE / 2, "BTOLL": toll}.items()
    }
    write_omx(model / "skims.omx", MATRICES | more | {"IVT": np.where(BUS == 900, 9999, BUS)})
    land_use = (
        TABLES["land_use"]
        .replace(",y", ",PRKCST")
        .replace(",2\n", ",350\n")
        .replace(",4\n", ",0\n")
    )
    (model / "land_use.csv").write_text(land_use)
    (model / "mapping.yaml").write_text(
        MAPPING.replace("  passenger: null\n  ride_hail: null\n", "")
    )
    found = imported(model)
    cost = (
        found.tables["skims"]
        .query("period == '03:00'")
        .set_index(["mode", "origin", "destination"])
        .cost
    )
    assert cost["ride_hail", "10", "20"] == pytest.approx(7.2 + 1)
    assert cost["ride_hail", "35", "10"] == pytest.approx(2.2 + 1.33 * 4.5 + 0.24 * 9)
    assert cost["passenger", "10", "20"] == pytest.approx((1 + 3.5 / 2) / 1.75, abs=0.001)
    assert ("bus", "20", "35") not in cost
    assert "9999 in IVT was read as no path" in found.summary


def test_an_omx_file_that_is_damaged_or_unclear_is_refused(model):
    write_omx(model / "skims.omx", lookup=None)
    with pytest.raises(ddcm.InputError, match=r"no lookup, and zone '10'.*lookup: sorted"):
        imported(model)
    (model / "skims.omx").write_bytes((model / "skims.omx").read_bytes()[:2000])
    with pytest.raises(ddcm.InputError, match="damaged, or is not an OMX file"):
        imported(model)


def test_tram_runs_only_where_its_path_uses_a_tram_line(model):
    names = ["TOTIVT", "WAUX", "IWAIT", "XWAIT", "FAR"]
    tram = {f"WLK_LRF_WLK_{name}": np.full((3, 3), 500) for name in names}
    write_omx(model / "tram.omx", tram | {"WLK_LRF_WLK_KEYIVT": np.diag([300, 0], 1)})
    (model / "mapping.yaml").write_text(MAPPING.replace("  tram: null\n", ""))
    rows = imported(model).tables["skims"].query("mode == 'tram'")
    assert rows[["origin", "destination", "minutes"]].to_numpy().tolist() == 2 * [["10", "20", 28]]
