"""Each export, read back as its own ecosystem reads it."""

import sys
from xml.etree import ElementTree

import matsim
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.day.trips import Trips
from tests.api.test_simulation import days_of
from tests.reference import Reference
from tests.regions import awkward_tables
from tests.surveys import COARSE, EXACT

NASTY = 'p"<&>é'


def placed_tables():
    tables = awkward_tables(2)
    tables["zones"] = tables["zones"].assign(x=[1.5, 674032.25, -3], y=[4, 6580821.5, 6])
    for name in ("persons", "agenda"):
        tables[name]["person"] = tables[name].person.replace("p3", NASTY)
    tables["persons"]["household_id"] = [f"0{row // 2}" for row in range(24)]
    return tables


@pytest.fixture(scope="module")
def result():
    return ddcm.simulate(ddcm.load_region(placed_tables(), **EXACT), days=3)


def test_omx_holds_the_weighted_trips_of_a_mean_day(result, tmp_path):
    openmatrix = pytest.importorskip("openmatrix")
    ddcm.export(result, tmp_path, "omx")
    weight = placed_tables()["persons"].set_index("person").weight
    reference = Reference(placed_tables(), **COARSE)
    with openmatrix.open_file(tmp_path / "trips.omx") as file:
        assert (file.shape(), len(file)) == ((3, 3), 15)
        assert file.attrs.get_id("OMX_VERSION").dtype == "S3"
        row = {zone.decode(): at for zone, at in file.mapping("zone").items()}
        left = {name: np.array(file[name]) for name in file.list_matrices()}
    for trip in result.trips.astype(object).itertuples():
        step = list(result.trips.depart.cat.categories).index(trip.depart)
        period = min(reference.periods, key=lambda period: reference.age(period, step))
        cell = (row[trip.origin], row[trip.destination])
        left[f"{trip.mode}__{period.replace(':', '')}"][cell] -= weight[trip.person] / 3
    np.testing.assert_allclose(list(left.values()), 0, atol=1e-12)


def test_matsim_plans_are_the_days(result, tmp_path):
    ddcm.export(result, tmp_path, "matsim")
    zones, days = placed_tables()["zones"].set_index("zone"), iter(days_of(result).items())
    for person, plan in matsim.plan_reader(tmp_path / "plans.xml.gz"):
        (name, day), trips = next(days)
        assert (person.get("id"), plan.get("selected")) == (name, "no" if day else "yes")
        assert [part.tag for part in plan] == ["activity", *["leg", "activity"] * len(trips)]
        assert plan[0].get("type") == plan[-1].get("type") == "home"
        for trip, before, leg, after in zip(
            trips, plan[:-1:2], plan[1::2], plan[2::2], strict=True
        ):
            assert before.get("end_time") == leg.get("dep_time") == trip["depart"] + ":00"
            assert (leg.get("mode"), after.get("type")) == (trip["mode"], trip["activity"])
            assert [float(after.get(axis)) for axis in "xy"] == list(
                zones.loc[trip["destination"], [*"xy"]]
            )
            assert pd.Timedelta(leg.get("trav_time")).seconds == round(60 * trip["minutes"])
    assert next(days, None) is None
    assert (NASTY, 0) in days_of(result)
    config = ElementTree.parse(tmp_path / "matsim_config.xml")
    for kind, names in {
        "modeParams": result.region.modes,
        "activityParams": result.region.activities,
    }.items():
        assert {own[0].get("value") for own in config.findall(f".//*[@type='{kind}']")} >= set(
            names
        )


def test_activitysim_tours_and_trips_agree(result, tmp_path):
    ddcm.export(result, tmp_path, "activitysim")
    tours, trips = (
        pd.read_csv(
            tmp_path / f"final_{name}s.csv",
            index_col=f"{name}_id",
            dtype={"household_id": str},
            keep_default_na=False,
        )
        for name in ("tour", "trip")
    )
    by_time = result.trips.assign(hour=[int(time[:2]) for time in result.trips.depart])
    ours = trips[["person_id", "day", "depart", "trip_mode"]]
    theirs = by_time[["person", "day", "hour", "mode"]]
    assert sorted(ours.to_numpy().tolist()) == sorted(theirs.to_numpy().tolist())
    assert set(trips.query("person_id == @NASTY").household_id) == {"01"}
    assert (tours.tour_category != "atwork").sum() == (trips.purpose == "home").sum()
    for tour, own in trips.groupby("tour_id"):
        out, back, tour = own[own.outbound], own[~own.outbound], tours.loc[tour]
        for half in (out, back):
            assert list(half.trip_num) == list(range(1, len(half) + 1))
            assert set(half.trip_count) == {len(half)}
        assert (tour.tour_type, tour.destination) == (
            out.purpose.iloc[-1],
            out.destination.iloc[-1],
        )
        assert (tour.start, tour.end) == (out.depart.iloc[0], back.depart.iloc[-1])
        assert tour.stop_frequency == f"{len(out) - 1}out_{len(back) - 1}in"
        assert (tour.tour_category == "mandatory") == (
            tour.tour_type in ("work", "school") and not tour.parent_tour_id
        )


def test_a_round_trip_from_work_is_a_subtour(tmp_path):
    tables = placed_tables()
    tables["agenda"] = pd.DataFrame(
        {"person": "p0", "activity": ["work", "lunch", "work"], "zone": tables["zones"].zone[0]}
    )
    tables["agenda"] = tables["agenda"].assign(
        earliest_start="03:00", latest_start="26:00", minutes=1, preferred_start="08:00"
    )
    tables["parameters"] = tables["parameters"][
        ~tables["parameters"].parameter.str.startswith("school")
    ]
    region = ddcm.load_region(tables, **EXACT)
    # Trips to work, to the first free activity, back to work and home.
    item, zeros = region.rules.agenda_purpose, np.zeros(4, int)
    steps = np.arange(4) * 2
    trips = Trips(
        zeros,
        zeros,
        zeros,
        steps,
        zeros,
        zeros,
        zeros,
        np.array([item, 1, item, 0]),
        np.array([0, 1, 2, 3]),
        steps + 2,
    )
    ddcm.export(
        ddcm.Simulation(region, 1, pd.DataFrame({"status": ["ok"] * 24}), {}, trips),
        tmp_path,
        "activitysim",
    )
    tours, trips = (pd.read_csv(tmp_path / f"final_{name}.csv") for name in ("tours", "trips"))
    assert tours[["tour_category", "parent_tour_id", "stop_frequency"]].fillna(
        0
    ).to_numpy().tolist() == [["mandatory", 0, "0out_0in"], ["atwork", 1, "0out_0in"]]
    assert list(trips.purpose) == ["work", "home", region.activities[1], "work"]
    assert list(trips.outbound) == [True, False, True, False]


def test_days_without_trips_export_too(result, tmp_path):
    pytest.importorskip("openmatrix")
    nothing = type(result.trip_codes)._make(column[:0] for column in result.trip_codes)
    idle = ddcm.Simulation(result.region, 3, result.persons, {}, nothing)
    ddcm.export(idle, tmp_path, "omx", "matsim", "activitysim")
    assert pd.read_csv(tmp_path / "final_tours.csv").empty


def test_an_export_that_cannot_be_made_writes_nothing(result, tmp_path):
    unplaced = ddcm.Simulation(
        ddcm.load_region(awkward_tables(2)), 3, result.persons, {}, result.trip_codes
    )
    for kind, message in {"matsim": "need numbers for x and y", "matsin": "Did you mean"}.items():
        with pytest.raises(ddcm.InputError, match=message):
            ddcm.export(unplaced, tmp_path, "activitysim", kind)
    assert not list(tmp_path.iterdir())


def test_without_openmatrix_one_line_says_what_to_do(result, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openmatrix", None)
    with pytest.raises(ddcm.InputError, match=r"^OMX files need .* under Python 3\.14"):
        ddcm.export(result, tmp_path, "activitysim", "omx")
    with pytest.raises(ddcm.InputError, match=r"^OMX files need"):
        ddcm.import_region(tmp_path)
    assert not list(tmp_path.iterdir())
