"""Reading diaries, fitting their times to the rules, and the reasons for skipping one."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddcm_jax as ddcm
from ddcm_jax.api.estimation.screening import Screening
from ddcm_jax.io.diaries import read_survey
from ddcm_jax.io.estimates import search_space
from tests.reference import minutes_of
from tests.regions import SF25, clock, write_tables
from tests.surveys import diary

GOOD = "08:00 a b car work 1; 12:00 b b car shop 0; 13:00 b a car home 0"


def town(diaries, **persons):
    """Every trip takes 20 minutes. Shops open from 09:00 to 18:00, in zone b."""
    trips = [
        trip for trip in product("ab", "ab", ["car", "walk", "bike"]) if trip != (*"bb", "walk")
    ]
    skims = pd.DataFrame(trips, columns=["origin", "destination", "mode"])
    item = {"activity": "work", "zone": "b", "earliest_start": "08:00", "latest_start": "10:00"}
    person = {"person": "p", "home_zone": "a", "has_car": 1, "has_bike": 0, "diary_days": 1}
    shop = {"activity": "shop", "opens": "09:00", "closes": "18:00", "min_minutes": 15}
    return {
        "zones": pd.DataFrame({"zone": [*"ab"], "size_shop": [0, 1]}),
        "skims": skims.assign(period="03:00", minutes=20),
        "modes": pd.DataFrame({"mode": ["car", "walk", "bike"], "vehicle": ["car", "", "bike"]}),
        "activities": pd.DataFrame([shop]),
        "persons": pd.DataFrame([person | persons]),
        "agenda": pd.DataFrame([item | {"person": "p", "minutes": 60}]),
        "parameters": pd.DataFrame(
            {"parameter": [f"{name}.constant" for name in ("car", "walk", "shop")], "value": 0}
        ),
        "diaries": diaries,
    }


def screen(source, max_minutes=60, **model):
    region = source if isinstance(source, ddcm.Region) else ddcm.load_region(source, **model)
    return Screening(region, read_survey(region), max_minutes, partial=False)


def test_sf25s_diaries_as_they_stand_and_moved():
    sf25 = ddcm.load_region("sf25", step_minutes=15)
    standing, moved = screen(sf25, 0), screen(sf25)
    assert (standing.used.sum(), len(standing.used)) == (3073, 3337)
    assert standing.moves()[1]["trips_moved"] == 0
    assert moved.used[standing.used].all()
    assert moved.moves()[1]["diaries_moved"] == moved.used.sum() - 3073 > 0


@given(gaps=st.tuples(st.integers(400, 620), st.integers(0, 200), st.integers(0, 70)))
def test_the_moves_are_the_least_that_make_a_day(gaps):
    reported = np.cumsum(gaps)
    trips = diary(GOOD).assign(depart=[clock(minute) for minute in reported])
    work, shop, home = np.meshgrid(*[np.arange(300, 1100, 15)] * 3, indexing="ij")
    moves = np.stack([work, shop, home], -1) - reported
    allowed = (work + 30 >= 480) & (work + 30 <= 600) & (shop >= work + 90) & (home >= shop + 45)
    allowed &= (shop + 30 >= 540) & (shop + 30 < 1080) & (np.abs(moves) <= 60).all(axis=-1)
    found = screen(town(trips), step_minutes=15)
    assert found.used[0] == allowed.any()
    if allowed.any():
        moved = found.moves()[0]
        assert (moved.minutes**2).sum() == (moves[allowed] ** 2).sum(axis=-1).min()
        assert list(moved.depart.map(minutes_of) - moved.reported.map(minutes_of)) == [
            *moved.minutes
        ]


@pytest.mark.parametrize(
    ("times", "moves"),
    [
        ("08:02 11:55:30 13:01", [0, 0, 0]),
        ("07:30 12:00 13:00", [10, 0, 0]),  # the window opens at 08:00
        ("08:00 12:00 12:25", [0, -5, 5]),  # the trip and the shop's minimum take 35 minutes
        ("07:40 08:50 09:20", [0, 10, 15]),  # work cannot start earlier
        ("08:00 17:45 19:00", [0, -5 - 1 / 60, 0]),  # the shop closes at 18:00
    ],
)
def test_in_continuous_time_only_a_rule_moves_a_trip(times, moves):
    found = screen(town(diary(GOOD).assign(depart=times.split())))
    assert list(found.timing.depart / 60 - found.trips.minute) == pytest.approx(moves, abs=1e-4)
    assert len(found.moves()[0]) == np.count_nonzero(moves)


@pytest.mark.parametrize(
    ("old", "new", "reason", "row"),
    [
        ("b b car", "b 99 car", "no such zone", 2),
        ("car shop", "boat shop", "no such mode", 2),
        ("shop", "swim", "no such activity", 2),
        ("08:00 a", "08:00 b", "does not begin in the home zone", 1),
        ("13:00 b", "13:00 a", "where the one before it ended", 3),
        ("; 13:00 b a car home 0", "", "does not end at home", 2),
        ("b a car", "b b car", "home is in another zone", 3),
        ("home 0", "home 0; 15:00 a a walk home 0", "from home to home", 4),
        ("car", "bike", "vehicle that the person lacks", 1),
        ("b a car", "b a walk", "left or taken up away from home", 3),
        ("shop 0", "shop 1", "not to its next item", 2),
        ("shop 0", "work 0", "off the agenda", 2),
        ("home 0", "shop 0; 15:00 a a car home 0", "does not offer", 3),
        ("work 1", "shop 0", "agenda is not completed", None),
        ("car", "walk", "skims have no such trip", 2),
        ("08:00", "05:00", "outside its window", 1),
        ("12:00 b b car shop 0; 13", "19:00 b b car shop 0; 21", "opening hours", 2),
        ("13:00", "28:00", "after the day's end", 3),
        ("12:00 b b car shop 0; 13:00", "08:00 b b car shop 0; 08:00", "do not fit", 2),
    ],
)
def test_each_skipped_diary_gets_its_reason_and_place(old, new, reason, row):
    (skipped,) = screen(town(diary(GOOD.replace(old, new)))).skipped().itertuples()
    assert reason in skipped.reason
    assert skipped.detail.startswith(f"row {row},") if row else not skipped.detail


def test_surveyed_days_without_rows_are_days_at_home():
    tables = town(diary(GOOD.replace("work 1", "shop 0")).assign(day="Monday"), diary_days=3)
    del tables["agenda"]
    visits = screen(tables).visits()
    assert sorted(visits.end[visits.arrive == 0]) == [5 * 3600 + 40 * 60, 86_400, 86_400]


def test_at_most_one_in_a_hundred_with_an_agenda_may_have_no_rows(sf25):
    diaries = pd.read_csv(SF25 / "diaries.csv")
    due = pd.read_csv(SF25 / "agenda.csv").person.unique()

    def without(count):
        return read_survey(sf25, diaries[~diaries.person.isin(due[:count])])

    assert len(without(len(due) // 100).diaries) == 3337
    with pytest.raises(
        ddcm.InputError, match=r"no trips for 2\d of the 1,\d+ surveyed.*diary_days"
    ):
        without(len(due) // 100 + 1)


def test_a_blank_departure_skips_one_diary_and_a_blank_day_none():
    trips = pd.concat([diary(GOOD).assign(day=day) for day in "12"], ignore_index=True)
    trips.loc[4, "depart"] = ""
    found = screen(town(trips, diary_days=2))
    assert list(found.reason) == ["", "a trip has no time of departure"]
    assert list(found.skipped().detail) == ["row 5, depart ''"]
    assert list(screen(town(diary(GOOD).assign(day=["Monday", "", "Monday"]))).reason) == [""]


def test_a_file_as_people_save_it_gives_the_same_days(tmp_path):
    clean = screen(town(diary(GOOD))).visits()
    folder = write_tables(town(diary(GOOD)), tmp_path / "Umeå")
    lines = ["Travel survey", "Person;Depart;Origin;Destination;Mode;Activity;On agenda;Arrive"]
    lines += [
        "p;1:00 PM;b;a;Car;Home;;13:10",
        "",
        "p;8:00;a;b;CAR;work;yes;",
        "p;12:00:00;b;b;car; shop;0;",
    ]
    (folder / "diaries.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    np.testing.assert_array_equal(screen(folder).visits(), clean)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (town(diary(GOOD, "q")), "row 1, column 'person': unknown person 'q'"),
        (
            town(diary(GOOD.replace("12:00", "noon"))),
            "row 2, column 'depart': 'noon' is not a time",
        ),
        (town(diary(GOOD).drop(columns="mode")), "the column 'mode' is missing"),
        (town(diary(GOOD), diary_days=2), "needs the column 'day'"),
        (town(diary(GOOD).assign(day=[1, 1, 2])), "more days than their diary_days"),
        (town(diary(GOOD), diary_days=0.5), "0.5 is not a whole number"),
        (town(diary(GOOD), diary_days=0), "nobody has diary_days above 0"),
        (town(diary(GOOD), has_car=0), "none of the diaries. Person 'p': it uses a vehicle"),
        (town(None), "the table 'diaries' is missing"),
    ],
)
def test_bad_diaries_are_refused(tables, message):
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.estimate(ddcm.load_region(tables), partial_diaries=False)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"fixed": "maybe"}, "row 1, column 'fixed'"),
        ({"lower": 1, "upper": 0}, "below the lower bound"),
        ({"is_fixed": 1}, "no column 'fixed'"),
        ({"lower_bound": 1}, "no column 'lower'"),
        ({"fixd": 1}, "misspelling of 'fixed'"),
    ],
)
def test_only_estimation_minds_bad_limits(columns, message):
    tables = town(None)
    region = ddcm.load_region(tables | {"parameters": tables["parameters"].assign(**columns)})
    with pytest.raises(ddcm.InputError, match=message):
        search_space(region)
