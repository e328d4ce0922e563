"""Gaps and stray columns in a region's tables: what is refused, and how to say that it is meant."""

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.io.test_reading import assert_same_region
from tests.regions import SF25, read_tables

TABLES = read_tables(SF25)
SKIMS = TABLES["skims"]
WALKS, MORNING = SKIMS["mode"] == "walk", SKIMS.period == "06:00"


def load(*skims, **tables):
    return ddcm.load_region(TABLES | {"skims": pd.concat(skims or [SKIMS])} | tables)


def no_trip(period):
    return SKIMS[WALKS][:1].assign(period=period, minutes="None")


def test_a_blank_period_means_all_day(sf25):
    assert_same_region(load(SKIMS[~WALKS], SKIMS[WALKS & MORNING].assign(period="")), sf25)
    assert load(SKIMS[MORNING].assign(period=None)).periods == ("03:00",)


def test_a_periods_own_row_counts_over_the_all_day_one():
    slow = SKIMS[WALKS][:1].assign(period="15:00", minutes=40)
    all_day = SKIMS[WALKS & MORNING].assign(period="")
    region = load(SKIMS[~WALKS], slow, no_trip("10:00"), all_day)
    seconds = region.rules.travel_steps[:, region.modes.index("walk"), 0, 0]
    assert list(seconds) == [144, 144, -1, 2400, 144]


@pytest.mark.parametrize("mode", ["walk", "bike", "car"])
def test_a_mode_without_a_timetable_in_one_period_only_is_refused(mode):
    with pytest.raises(ddcm.InputError, match=f"{mode} has rows only at 06:00.*blank for all day"):
        load(SKIMS[(SKIMS["mode"] != mode) | MORNING])


def test_gaps_that_are_meant():
    def periods_with(mode, *skims):
        region = load(*skims)
        return list(region.rules.exists[:, region.modes.index(mode)].any(axis=(1, 2)))

    only_morning = [False, True, False, False, False]
    assert periods_with("walk", SKIMS[~WALKS | MORNING], no_trip("10:00")) == only_morning
    assert periods_with("rail", SKIMS[(SKIMS["mode"] != "rail") | MORNING]) == only_morning
    assert periods_with("walk", SKIMS[~WALKS | ~MORNING]) == [True, False, True, True, True]
    assert periods_with("walk", SKIMS, no_trip("23:00")) == [*5 * [True], False]


def test_modes_with_periods_of_their_own_are_refused():
    later = SKIMS.period.mask(MORNING & SKIMS["mode"].isin(["bus", "tram", "car"]), "06:30")
    with pytest.raises(ddcm.InputError, match="06:30 begins a period for all modes"):
        load(SKIMS.assign(period=later))


def test_without_the_column_and_without_a_stray_one_a_parameter_does_nothing():
    bare = SKIMS.drop(columns=["cost", "wait"])
    assert set(load(bare).skims) == {"minutes"}
    assert set(load(bare.assign(distance_km=2, remark="new")).skims) == {"minutes", "distance_km"}
    assert not load(SKIMS.assign(fare=1, cost=0)).skims["cost"].any()


def test_a_column_that_the_utility_reads_is_no_stray():
    fares = SKIMS.rename(columns={"cost": "fare"})
    terms = pd.DataFrame([{"parameter": "cost", "part": "trip", "applies_to": "bus"}])
    assert "fare" in load(fares, terms=terms.assign(variable="fare")).skims

    def by_body_weight(parameters, region):
        own = ddcm.default_utility(parameters, region)
        weight = region.persons.columns["body_weight"]
        return own.replace(item_duration=own.item_duration + weight[:, None])

    tables = TABLES | {"persons": TABLES["persons"].assign(body_weight=70)}
    assert set(ddcm.load_region(tables, utility_fn=by_body_weight).persons.weight) == {1}


def test_a_stray_is_refused_once_a_parameter_needs_it():
    free = TABLES["parameters"].query("parameter != 'cost'")
    region = load(SKIMS.rename(columns={"cost": "fare"}), parameters=free)
    with pytest.raises(ddcm.InputError, match=r"column 'fare'.*add a column 'cost' of zeros"):
        ddcm.set_parameters(region, {"cost": -0.2})


def test_a_total_is_known_by_its_sums_in_any_language():
    zones = TABLES["zones"].set_index("zone").astype(float)
    zones.loc["Summa"] = zones.sum().round()
    with pytest.raises(ddcm.InputError, match="row 26, column 'zone': 'Summa' looks like a total"):
        load(zones=zones)
    assert len(load(SKIMS, SKIMS[:1].assign(origin="Summa"), zones=zones).zones) == 26


def test_other_things_that_persons_have_are_attributes():
    persons = TABLES["persons"].assign(has_children=np.arange(3337) % 2, has_motorcycle=1)
    assert load(persons=persons).persons.columns["has_children"].sum() == 1668
    with pytest.raises(ddcm.InputError, match=r"'has_car': it would be ignored.*vehicle 'car'"):
        load(modes=TABLES["modes"].assign(vehicle=""))
