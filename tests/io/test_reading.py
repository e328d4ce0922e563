"""Tables as people save them give the same region, and bad ones one clear message."""

import re
import shutil

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddcm_jax as ddcm
from ddcm_jax.core.cells import parse_time
from ddcm_jax.day.clock import Clock
from tests.regions import SF25, awkward_tables, write_tables


@pytest.fixture
def folder(tmp_path):
    return write_tables(awkward_tables(0), tmp_path / "Umeå (2027), final")


@pytest.fixture
def sf25_copy(tmp_path):
    return shutil.copytree(SF25, tmp_path / "copy")


def assert_same_region(found, wanted):
    assert list(found.person_ids) == list(wanted.person_ids)
    found, wanted = (jax.tree.map(np.nan_to_num, r.replace(host=None)) for r in (found, wanted))
    chex.assert_trees_all_close(found, wanted, rtol=1e-12)


def twelve_hour(match):
    hour = int(match[1])
    return f"{hour % 12 or 12}:{match[2]} {'AP'[hour % 24 // 12]}M"


SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "decimal commas": lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "capital headers": lambda text: re.sub(r"^.*", lambda header: header[0].upper(), text),
    "empty rows": lambda text: text.replace("\n", "\n\n,\n  \n", 2),
    "a title": lambda text: "Survey, 2027\n\n" + text,
    "a column of notes": lambda text: text.replace("\n", ",remark\n"),
    "no trailing commas": lambda text: text.replace(",\n", "\n"),
    "seconds": lambda text: re.sub(r"(\d\d:\d\d)", r"\1:00", text),
    "AM and PM": lambda text: re.sub(r"(\d\d):(\d\d)", twelve_hour, text),
    "yes and no": lambda text: re.sub(r",1,0$", ",TRUE,no", text, flags=re.M),
    "decomposed accents": lambda text: text.replace("Å", "A\u030a", 1),
    "a point after an identifier": lambda text: re.sub(r"^007,", "007.0,", text, flags=re.M),
}


@pytest.mark.parametrize("style", SAVED_AS)
def test_files_as_people_save_them(folder, style):
    changed = 0
    for file in folder.iterdir():
        text = file.read_text(encoding="utf-8")
        changed += SAVED_AS[style](text) != text
        file.write_bytes(SAVED_AS[style](text).encode())
    assert changed
    assert_same_region(ddcm.load_region(folder), ddcm.load_region(awkward_tables(0)))


def test_parquet_and_indexed_frames(tmp_path):
    tables = awkward_tables(0)
    for name, table in tables.items():
        table.to_parquet(tmp_path / f"{name}.parquet")
    wanted = ddcm.load_region(tables)
    assert wanted.zones == ("NA", "007", "Å <b>")
    assert_same_region(ddcm.load_region(tmp_path), wanted)
    assert_same_region(
        ddcm.load_region(tables | {"zones": tables["zones"].set_index("zone")}), wanted
    )


def test_identifiers_that_look_like_numbers_stay_text(folder):
    for file in folder.iterdir():
        file.write_text(file.read_text("utf-8").replace("NA", "7").replace("Å <b>", "1e3"), "utf-8")
    assert ddcm.load_region(folder).zones == ("7", "007", "1e3")


def test_frames_as_pandas_reads_them_by_default(sf25):
    assert_same_region(ddcm.load_region({f.stem: pd.read_csv(f) for f in SF25.glob("*.csv")}), sf25)


def test_numbered_segments_match_although_blanks_make_their_column_floats():
    tables = awkward_tables(0)
    for name in ("persons", "parameters"):
        tables[name]["segment"] = tables[name].segment.map({"poor": 1, "rich": 2})
    found, wanted = ddcm.load_region(tables), ddcm.load_region(awkward_tables(0))
    assert found.segments == ("1", "2")
    chex.assert_trees_all_equal(found.parameters, wanted.parameters)


def test_frames_with_durations_flags_and_nullable_types():
    tables = {name: table.convert_dtypes() for name, table in awkward_tables(0).items()}
    tables["agenda"]["earliest_start"] = pd.to_timedelta(tables["agenda"].earliest_start + ":00")
    tables["persons"]["retired"] = retired = np.arange(24) < 5
    wanted = awkward_tables(0)
    wanted["persons"]["retired"] = retired.astype(int)
    assert_same_region(ddcm.load_region(tables), ddcm.load_region(wanted))


FAULTS = [
    ("persons", "25678,6,", "25678,99,", "line 3, column 'home_zone': unknown zone '99'"),
    ("persons", "25678,", "25675,", "line 3, column 'person': duplicate person '25675', first seen on line 2"),
    ("persons", "has_bike", "has_boat", "the column 'has_bike' is missing"),
    ("persons", "segment", "segmnet", "'segmnet' looks like a misspelling of 'segment'"),
    ("persons", "low_income,0,", "low_income,2,", "line 2, column 'has_car': '2' is neither 0 nor 1"),
    ("zones", "\n2,", "\n1,", "line 3, column 'zone': duplicate zone '1'"),
    ("zones", "\n2,", "\nTotal,9,9,9,9\n2,", "line 3, column 'zone': 'Total' looks like a total"),
    ("zones", "size_eat", "eat", "the column 'size_eat' is missing"),
    ("zones", "717.6", '"1,717"', "line 2, column 'size_eat': '1,717' is not a number"),
    ("zones", "717.6", "717,6", "line 2: it has more cells than the header's 5"),
    ("zones", "1471.1,2497.0", "1471,1,2497,0", "line 3: it has more cells"),
    ("skims", "6.62", "-6.62", "line 3, column 'minutes': -6.62 is negative"),
    ("skims", "6.62", "", "line 3, column 'minutes': it is empty"),
    ("skims", "6.62", "NaN", "line 3, column 'minutes': 'NaN' is not a finite number"),
    ("skims", "6.62", "inf", "line 3, column 'minutes': 'inf' is not a finite number"),
    ("skims", "1,2,car", "1,1,car", "line 3: duplicate of line 2"),
    ("skims", "1,2,car", "1,2,cars", "line 3, column 'mode': unknown mode 'cars'. Did you mean 'car'?"),
    ("skims", "car,03:00", "car,03:30", "line 2, column 'period': 03:30 begins a period for all modes, and it has only 1 of"),
    ("skims", "6.62,0.0,", "6.62,7,", "line 3, column 'wait': 7.0 is above minutes"),
    ("skims", ",cost", ",fare", "column 'fare': it would be ignored, and there is no column 'cost'"),
    ("skims", ",cost", ",Cost ($)", "column 'cost_($)': it would be ignored"),
    ("skims", ",cost", ",tarifa", "column 'tarifa': it would be ignored"),
    ("skims", ",wait", ",wait_time", "column 'wait_time': it would be ignored, and there is no column 'wait'"),
    ("persons", "diary_days", "person_weight", "column 'person_weight': it would be ignored"),
    ("parameters", "segment", "income_segment", "column 'income_segment': it would be ignored"),
    ("skims", "car,03:00", "car,AM", "line 2, column 'period': 'AM' is not a time"),
    ("activities", "07:00,22:00", "00:00,27:00", "line 2, column 'closes': 00:00 to 27:00 is ambiguous"),
    ("agenda", "19:45,21:15", "00:00,24:00", "line 2, column 'latest_start': 00:00 to 24:00 is ambiguous"),
    ("activities", "shop,", "Home,", "line 2, column 'activity': home is built in"),
    ("agenda", "25675,", "1,", "line 2, column 'person': unknown person '1'"),
    ("agenda", "school,13", "home,13", "line 2, column 'activity': home cannot be on an agenda"),
    ("agenda", "19:45,21:15", ",21:15", "line 2, column 'earliest_start': it is empty"),
    ("agenda", "19:45,21:15", "19:45,9:15", "line 2, column 'latest_start': 9:15 is before earliest"),
    ("agenda", "19:45,21:15", "19:45,28:00", "28:00 is past the day's end at 27:00"),
    ("agenda", "21:15,60\n", "21:15,60\n" + 48 * "25675,a,1,9:00,9:00,5\n", "more than 48 agenda items"),
    ("parameters", "bike.minutes", "bike.minuts", "line 3: this region has no use for the parameter 'bike.minuts'. Did you mean 'bike.minutes'?"),
    ("parameters", "bike.minutes", "work.size", "line 3: this region has no use for"),
    ("parameters", "bike.minutes", "bike.constant", "line 3: duplicate of line 2"),
    ("parameters", "cost,low_income", "cost,low", "line 10: no person is in the segment 'low'"),
    ("parameters", "cost,low_income", "eat.rate.h0900,low_income", "a segment cannot add the knot"),
    ("parameters", "h0500", "h0100,,2,0\nhome.rate.h2500", "are the same time"),
    ("parameters", "home.rate.h0500", "home.rate.h2800", "lies past the day's end"),
]  # fmt: skip


@pytest.mark.parametrize(("table", "old", "new", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_with_its_place(sf25_copy, table, old, new, message):
    file = sf25_copy / f"{table}.csv"
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(ddcm.InputError, match=f"^{re.escape(str(file))}.*{re.escape(message)}"):
        ddcm.load_region(sf25_copy)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("modes.csv", b"", "it is empty"),
        ("modes.csv", "mode,vehicle\ngå,\n".encode("latin-1"), "not UTF-8"),
        ("modes.csv", b'mode,vehicle\n"walk,\n', "cannot be read"),
        ("modes.parquet", b"", "both modes.csv and modes.parquet"),
        ("terms.parquet", b"text", "terms.parquet: it is damaged, or is not a Parquet file"),
        ("regions.yaml", b"", "it must be region.yaml"),
        (
            "zones.csv",
            b"zone;size_shop;size_eat;size_errand;size_leisure\n1;1.500;8;1;1",
            "ambiguous",
        ),
        ("term.csv", b"", "it must be terms.csv"),
        ("terms.xlsx", b"", "it must be terms.csv"),
        (
            "terms.csv",
            b"parameter,part,applies_to,variable\nb,trip,car,toll",
            "line 2.*'toll' is no numeric",
        ),
        ("terms.csv", b"parameter,part,applies_to,variable\nb,start,work,late", "preferred_start"),
        (
            "terms.csv",
            b"parameter,part,applies_to,variable\nb,rate,car,1",
            "unknown activity 'car'",
        ),
        (
            "zones.csv",
            b"zone;size_shop;size_eat;size_errand;size_leisure\n1;1.234;1,5;1;1",
            "ambiguous",
        ),
        ("region.yaml", b"model:\n  step_minute: 5", "Did you mean 'step_minutes'"),
        ("region.yaml", b"model: [", "region.yaml: cannot be read"),
        ("region.yaml", b"model:\n  discount: 0", "model.discount: it should be greater than 0"),
    ],
)
def test_a_bad_file_is_named(sf25_copy, name, content, message):
    (sf25_copy / name).write_bytes(content)
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.load_region(sf25_copy)


def test_region_yaml_gives_defaults_that_arguments_override(sf25_copy):
    (sf25_copy / "region.yaml").write_text("model:\n  step_minutes: 30\n  day_start: 3:30\n")
    (sf25_copy / "agenda.csv").unlink()
    (sf25_copy / "parameters.csv").write_text("parameter,value\n")
    assert ddcm.load_region(sf25_copy).clock == Clock(30, 210, 105)
    assert ddcm.load_region(sf25_copy, step_minutes=10).clock == Clock(10, 210, 105)


def test_names_match_in_any_letter_case(sf25, sf25_copy):
    for name, old in (
        ("agenda", "25678,escort"),
        ("skims", "car"),
        ("parameters", "cost,low_income"),
    ):
        file = sf25_copy / f"{name}.csv"
        file.write_text(file.read_text().replace(old, old.title(), 1))
    chex.assert_trees_all_equal(
        ddcm.day_model(ddcm.load_region(sf25_copy)).utilities, ddcm.day_model(sf25).utilities
    )


@given(hour=st.integers(0, 23), minute=st.integers(0, 59))
def test_spellings_of_a_time(hour, minute):
    twelve = f"{(hour - 1) % 12 + 1}:{minute:02d}{'pm' if hour >= 12 else ' AM'}"
    for text in (f"{hour}:{minute:02d}", f"{hour:02d}:{minute:02d}:00", twelve):
        assert parse_time(text) == 60 * hour + minute


def test_the_ends_of_the_day():
    clock = Clock(15, 180, 105)
    assert clock.open_steps(0, 1440).all()
    assert list(np.flatnonzero(clock.open_steps(1590, 210))) == [0, 1, 94, 95]
    first, last = clock.window_steps(
        clock.since_start(np.array([180, 60, 482, 1610])),
        clock.deadline(np.array([180, 1500, 490, 1620])),
    )
    assert (list(first), list(last)) == ([0, 88, 20, 95], [95, 88, 20, 95])
