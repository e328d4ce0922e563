"""Fleets from trip records, and from a region's expected trips."""

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.io.test_reading import SAVED_AS
from tests.models import records
from tests.regions import awkward_tables
from tests.surveys import EXACT

HOURS = {"start": "07:00", "end": "09:00"}
PICKUP, DROPOFF = records().columns[:2]


@pytest.fixture
def load(tmp_path):
    def run(table, suffix="csv", mapping="", change=str, **settings):
        file = tmp_path / f"résa [1].{suffix}"
        if suffix == "csv":
            file.write_bytes(change(table.to_csv(index=False, lineterminator="\n")).encode())
        else:
            table.to_parquet(file)
        (tmp_path / "mapping.yaml").write_text(f"extends: tlc\n{mapping}")
        return ddcm.import_fleet(file, tmp_path / "mapping.yaml", **HOURS | settings)

    return run


def assert_same_demand(found, wanted):
    pd.testing.assert_frame_equal(found.tables["demand"], wanted.tables["demand"])


def test_rates_times_and_fares_are_means_and_the_rest_follow_the_rule(load):
    result = load(records(), cars=9)
    fleet, demand = ddcm.load_fleet(result.tables), result.tables["demand"]
    rate, minutes, fare = (
        demand[name].to_numpy().reshape(2, 3, 3) for name in ("rate", "minutes", "fare")
    )
    assert (fleet.zones, fleet.horizon, list(fleet.cars)) == (("1", "2", "3"), 120, [6, 3, 0])
    wanted = np.zeros((2, 3, 3))
    wanted[0, 0, 1], wanted[0, 1, 2], wanted[1, 0, 1], wanted[1, 2, 2] = 0.5, 0.25, 0.25, 0.25
    np.testing.assert_allclose(rate, wanted)
    assert (minutes[0, 0, 1], minutes[1, 0, 1], fare[0, 0, 1]) == (15, 30, 10.25)
    usual, early = np.array([[10, 20, 26], [20, 3, 6], [26, 6, 4]]), (10 + 20 + 6) / (20 + 20 + 6)
    np.testing.assert_allclose(minutes[0][rate[0] == 0], early * usual[rate[0] == 0], atol=0.005)


def test_each_kind_of_bad_record_is_dropped_and_counted(load):
    first, hour = records()[:1], pd.Timedelta(hours=1)

    def moved(by):
        return first.assign(**{column: first[column] + by for column in (PICKUP, DROPOFF)})

    bad = {
        "without both times": first.assign(**{DROPOFF: pd.NaT}),
        "without both zones": first.assign(PULocationID=264),
        "that end no later than they begin": first.assign(**{DROPOFF: first[PICKUP]}),
        "of over 180 minutes": first.assign(**{DROPOFF: first[PICKUP] + 5 * hour}),
        "with a negative fare": first.assign(fare_amount=-3.0),
        "on stray dates": moved(-9000 * 24 * hour),
        "outside the hours": moved(5 * hour),
    }
    found = load(pd.concat([records(), *bad.values()]), change=lambda text: text + "1,2,3,4,5,6\n")
    assert_same_demand(found, load(records()))
    assert (found.metrics["records"], found.metrics["records_dropped"], found.metrics["days"]) == (
        158,
        8,
        2,
    )
    for reason in [*bad, "with too many cells"]:
        assert f" 1 dropped, {reason}" in found.summary


@pytest.mark.parametrize(
    "style",
    [
        "byte-order mark",
        "CRLF",
        "decimal commas",
        "tabs",
        "spaces",
        "capital headers",
        "empty rows",
        "a title",
    ],
)
def test_records_as_people_save_them(load, style):
    found = load(records(), change=SAVED_AS[style])
    assert_same_demand(found, load(records(), "parquet"))
    assert found.metrics["records_dropped"] == 0


def test_other_forms_of_time_need_the_mapping_to_say_so(load):
    def times(change):
        return records().assign(**{name: change(records()[name].dt) for name in (PICKUP, DROPOFF)})

    american = times(lambda time: time.strftime("%m/%d/%Y %I:%M:%S %p"))
    in_utc = times(lambda time: time.tz_localize("America/New_York").dt.tz_convert("UTC"))
    for table, suffix, setting, message in [
        (american, "csv", 'time_format: "%m/%d/%Y %I:%M:%S %p"', "record 1.*time_format"),
        (in_utc, "csv", "time_zone: America/New_York", "needs a time_zone"),
        (in_utc, "parquet", "time_zone: America/New_York", "needs a time_zone"),
    ]:
        with pytest.raises(ddcm.InputError, match=message):
            load(table, suffix, "time_zone: null")
        assert_same_demand(load(table, suffix, setting), load(records()))


@pytest.mark.parametrize(
    ("hours", "settings", "requests"),
    [
        (6, {"start": "22:00", "end": "04:00"}, 36),
        (24 * 9, {"start": "22:00", "end": "04:00", "weekdays": "fri"}, 36),
        (24 * 3 + 5, {"start": None, "end": None}, 144),
        (24 * 3 + 5, {"start": "03:00", "end": "03:00"}, 144),
    ],
)
def test_a_steady_stream_keeps_its_rate_over_midnights_and_partial_dates(
    load, hours, settings, requests
):
    times = pd.date_range("2027-01-01 22:00", periods=6 * hours, freq="10min")
    table = pd.DataFrame({PICKUP: times, DROPOFF: times + pd.Timedelta(minutes=5)})
    found = load(table.assign(PULocationID=1, DOLocationID=2, fare_amount="$7.50"), **settings)
    assert found.metrics["requests_per_day"] == pytest.approx(requests)
    assert found.tables["demand"].fare.max() == 7.5


def test_times_over_a_change_of_the_clocks_and_in_other_spellings(load):
    begins = pd.date_range("2026-11-01 05:01", periods=50, freq="2min", tz="UTC")
    ends = {PICKUP: begins, DROPOFF: begins + pd.Timedelta(minutes=11)}
    table = pd.DataFrame(
        {name: own.tz_convert("America/New_York").tz_localize(None) for name, own in ends.items()}
    )
    found = load(table.assign(PULocationID=1, DOLocationID=2), start="01:00", end="02:00")
    assert (found.metrics["records_dropped"], found.tables["demand"].minutes[1]) == (0, 11)

    def spelt(pattern, hours):
        return records().assign(
            **{
                name: (records()[name] + pd.Timedelta(hours=hours)).dt.strftime(pattern)
                for name in (PICKUP, DROPOFF)
            }
        )

    assert_same_demand(load(spelt("%F %T UTC", 5)), clean := load(records()))
    assert_same_demand(load(spelt("%F %T", 5), mapping="stored_zone: UTC"), clean)
    evening = {"start": "19:00", "end": "21:00", "mapping": 'time_format: "%Y-%m-%d %H:%M:%S %p"'}
    assert_same_demand(load(spelt("%F %I:%M:%S %p", 12), **evening), clean)
    with pytest.raises(ddcm.InputError, match="12-hour clock"):
        load(spelt("%F %I:%M:%S", 5), start=None, end=None)


def test_the_last_dates_are_replayed_and_give_no_rates(load):
    days = [
        records()[:1].assign(
            **{name: records()[name][0] + pd.Timedelta(days=day) for name in (PICKUP, DROPOFF)}
        )
        for day in range(5)
    ]
    found = load(pd.concat([*days, days[-1], days[-1]]))
    assert found.metrics["requests_per_day"] == pytest.approx(1)
    assert found.tables["requests"].astype(str).to_numpy().tolist() == 3 * [
        ["2027-01-08", "10", "1", "2", "8.0"]
    ]
    assert load(pd.concat([*days, days[-1], days[-1]]), replay_share=0).metrics[
        "requests_per_day"
    ] == pytest.approx(7 / 5)


def test_groups_weekdays_and_hours_past_midnight(load):
    groups = pd.DataFrame({"zone": [1.0, 2.0], "group": ["Söder", "Söder"]})
    found = load(
        records(),
        groups=groups,
        weekdays=["Monday"],
        start="23:00",
        end="8:00",
        period_minutes=540,
    )
    assert found.tables["demand"].iloc[0].tolist() == [
        0,
        540,
        "Söder",
        "Söder",
        pytest.approx(30 / 540),
        20,
        12.5,
    ]
    assert found.metrics["records_dropped"] == 120


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (
            records().drop(columns="DOLocationID"),
            {},
            "no column DOLocationID. Set columns.dropoff_zone",
        ),
        (records()[:0], {}, "no usable record"),
        (records(), {"start": "12:00", "end": "13:00"}, "no usable record: 150 outside the hours"),
        (
            records().assign(fare_amount="free"),
            {},
            "record 1, column 'fare': 'free' is not a number",
        ),
        (records().query("PULocationID != 2"), {}, "no chain of trips links zone '1' to '3'"),
        (records(), {"weekdays": ["mom"]}, "unknown day"),
        (records(), {"start": 420}, "put times in quotes"),
        (records(), {"cars": 0}, "cars: it should be greater"),
        (
            pd.concat([records()] * 3).assign(PULocationID=range(300, 750)),
            {},
            "Give a table of zone and group",
        ),
    ],
)
def test_bad_records_or_settings_are_refused(load, table, settings, message):
    with pytest.raises(ddcm.InputError, match=message):
        load(table, **settings)


@pytest.mark.slow
def test_a_made_fleet_asks_for_the_regions_trips_when_they_are_made():
    region, days = ddcm.load_region(awkward_tables(2), **EXACT), 3000
    result = ddcm.make_fleet(region, "bus", period_minutes=240, scale=10)
    demand = result.tables["demand"].eval("trips = 24 * rate")
    trips = ddcm.simulate(region, days=days).trips.query("mode == 'bus'")
    weight = region.persons.weight[trips.person.cat.codes] / days
    keys = [
        trips.depart.cat.codes.to_numpy(int) // 2 * 240,
        trips.origin.array,
        trips.destination.array,
    ]
    sampled = pd.Series(weight).groupby(keys, observed=True).sum()
    exact = demand.set_index(["from_minute", "origin", "destination"]).trips
    np.testing.assert_allclose(exact[sampled.index], sampled, atol=0.15)
    assert exact.sum() == pytest.approx(weight.sum(), rel=0.02)
    skims = awkward_tables(2)["skims"].query("mode == 'bus' and period == '01:00'")
    first = demand.query("from_minute == 0").merge(skims, on=["origin", "destination"])
    np.testing.assert_allclose(
        first.minutes_x, (first.minutes_y - first.wait).clip(0.01), atol=0.006
    )
    np.testing.assert_allclose(first.fare, first.cost)
    with pytest.raises(ddcm.InputError, match="no mode 'ride_hail'"):
        ddcm.make_fleet(region)


def test_manhattan_loads_at_any_size():
    usual, small = ddcm.load_fleet("manhattan"), ddcm.load_fleet("manhattan", cars=1000)
    assert (len(usual.zones), usual.horizon, small.cars.sum()) == (10, 180, 1000)
    assert np.abs(small.cars - 1000 * usual.cars / usual.cars.sum()).max() < 1
