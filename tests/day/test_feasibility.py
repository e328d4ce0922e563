"""A person with no feasible day is listed with the reason, and the run goes on."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.report.simulation import simulation_page

CASES = {
    "fine": ([("B", "08:00", "09:00", 60)], "^$"),
    "island": (
        [("island", "08:00", "09:00", 60)],
        r"item 1 \(work in zone island.*no trips .* from home",
    ),
    "late": (
        [("B", "08:00", "09:00", 240), ("A", "10:00", "12:00", 60)],
        r"item 2 .* between 10:00 and 12:00.* earliest arrival is at 13:00, from agenda item 1",
    ),
    "long": ([("B", "20:00", "21:00", 480)], "item 1 .* ends at 28:00 .* day ends at 27:00"),
    "stranded": ([("trap", "08:00", "09:00", 60)], "home cannot be reached: no trips"),
    "slow": ([("far", "20:00", "21:00", 240)], "home cannot be reached before .* 27:00.* at 27:00"),
    "night": (
        [("far", "10:00", "12:00", 60)],
        "no trip that is open to this person arrives in that window",
    ),
}


@pytest.fixture(scope="module")
def tables():
    trips = [("A", "B", 60), ("B", "A", 60), ("A", "trap", 60), ("far", "A", 180)]
    skims = [(*trip, period) for trip in trips for period in ("03:00", "05:00", "18:00")]
    skims += [("A", "far", 60, period) for period in ("03:00", "18:00")]
    agenda = [(person, "work", *item) for person, (items, _) in CASES.items() for item in items]
    times = ["earliest_start", "latest_start", "minutes"]
    return {
        "zones": pd.DataFrame({"zone": ["A", "B", "island", "trap", "far"]}),
        "skims": pd.DataFrame(skims, columns=["origin", "destination", "minutes", "period"]).assign(
            mode="walk"
        ),
        "modes": pd.DataFrame({"mode": ["walk"], "vehicle": [None]}),
        "activities": pd.DataFrame(columns=["activity", "opens", "closes", "min_minutes"]),
        "persons": pd.DataFrame({"person": list(CASES), "home_zone": "A"}),
        "agenda": pd.DataFrame(agenda, columns=["person", "activity", "zone", *times]),
        "parameters": pd.DataFrame({"parameter": ["walk.constant"], "value": [-1]}),
    }


def test_each_reason(tables):
    result = ddcm.simulate(ddcm.load_region(tables, step_minutes=60))
    for row in result.persons.itertuples():
        assert pd.Series([row.reason]).str.contains(CASES[row.person][1]).all(), row
    assert list(result.persons.status) == ["ok"] + 6 * ["infeasible"]
    assert list(result.persons.logsum[1:]) == 6 * [-np.inf]
    assert set(result.trips.person) == {"fine"}
    assert (result.metrics["infeasible"], result.metrics["trips_per_person"]) == (6, 2)


def test_the_reasons_in_continuous_time_have_seconds(tables):
    skims = tables["skims"].assign(minutes=tables["skims"].minutes + 0.25)
    found = ddcm.solve(ddcm.load_region(tables | {"skims": skims}).take_persons(np.arange(1, 7)))
    reasons = found.set_index("person").reason
    assert "the earliest arrival is at 13:00:15, from agenda item 1" in reasons["late"]
    assert "the earliest arrival is at 27:00:15" in reasons["slow"]
    assert reasons.str.contains("cannot be reached|too late").all()


def test_nobody_is_feasible(tables):
    result = ddcm.simulate(ddcm.load_region(tables, step_minutes=60).take_persons(np.arange(1, 7)))
    assert (len(result.trips), result.metrics["trips_per_person"]) == (0, None)
    assert "zone island" in simulation_page("nowhere", result)


def with_trip_utility(tables, value):
    def utility_fn(parameters, region):
        utilities = ddcm.default_utility(parameters, region)
        return utilities.replace(trip=jnp.full_like(utilities.trip, value))

    return ddcm.load_region(tables, step_minutes=60, utility_fn=utility_fn)


def test_a_utility_of_minus_infinity_rules_a_day_out(tables):
    assert "minus infinity" in ddcm.solve(with_trip_utility(tables, -jnp.inf)).reason[0]


def test_a_utility_of_nan_is_an_error(tables):
    with pytest.raises(ddcm.InputError, match=r"person 'fine'.*NaN"):
        ddcm.solve(with_trip_utility(tables, jnp.nan))
