"""In continuous time, tight agendas included, each behaviour equals a plain model in some case."""

import math

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.behaviour_reference import LINEAR, behaviour_tables
from tests.compiling import slow

pytestmark = pytest.mark.slow
MODES = ("walk", "drive", "bus", "carpool", "bike")


def logsums(tables, values=(), resolution=10, **changed):
    region = ddcm.load_region(tables | changed, precision="float64", resolution_minutes=resolution)
    table = dict(zip(region.parameters.names, region.parameters.base, strict=True))
    region = ddcm.set_parameters(
        region, {name: table.get(name, 0) + own for name, own in dict(values).items()}
    )
    return ddcm.solve(region).logsum.to_numpy()


def with_terms(tables, *terms):
    return pd.concat([tables["terms"], pd.DataFrame(terms, columns=tables["terms"].columns)])


@pytest.fixture(scope="module")
def tables():
    return behaviour_tables(1, (), continuous=True)


def test_a_factor_equals_a_change_of_the_constant(tables):
    parts = [
        ("trip", "bus"),
        ("trip", "drive"),
        *((p, a) for p in ("start", "rate") for a in ("home", "shop", "work")),
    ]
    terms = [("extra", part, owner, "1", "female", "") for part, owner in parts]
    found = logsums(tables, {"extra": 0.3}, terms=with_terms(tables, *terms))
    for_all = logsums(
        tables, {"extra": 0.3}, terms=with_terms(tables, *((*own[:4], "", "") for own in terms))
    )
    np.testing.assert_allclose(
        found, np.where(tables["persons"].female, for_all, logsums(tables)), atol=1e-7
    )


def test_a_purpose_term_on_every_mode_equals_a_start_constant(tables):
    terms = [(name, "trip", mode, "1", "", name) for mode in MODES for name in ("shop", "home")]
    found = logsums(tables, {"shop": 1.1, "home": -0.6}, terms=with_terms(tables, *terms))
    np.testing.assert_allclose(
        found, logsums(tables, {"shop.constant": 1.1, "home.constant": -0.6}), atol=1e-7
    )


def test_a_straight_length_curve_equals_a_rate(tables):
    curves = {f"{name}.length.m{m}": -0.5 * m / 60 for name in ("shop", "work") for m in (0, 1440)}
    terms = with_terms(tables, *(("extra", "rate", name, "1", "", "") for name in ("shop", "work")))
    np.testing.assert_allclose(
        logsums(tables, curves), logsums(tables, {"extra": -0.5}, terms=terms), atol=5e-3
    )


def test_a_steep_rate_on_a_length_curve_needs_no_finer_steps(tables):
    values = {"shop.length.m0": 0, "shop.length.m30": -1, "shop.constant": 11}
    values |= {name: -20 for name in tables["parameters"].parameter if "shop.rate" in name}
    free = tables | {"agenda": tables["agenda"][:1]}
    coarse, fine = (logsums(free, values, resolution=minutes) for minutes in (10, 2))
    assert np.ptp(fine - logsums(free, values | {"shop.constant": -50})) > 0.02
    np.testing.assert_allclose(coarse, fine, atol=1e-3)


def test_repeating_a_vehicles_only_mode_equals_its_constant_less_the_trip_home(tables):
    terms = with_terms(tables, ("last", "trip", "bike", "1", "", "home"))
    moved = logsums(tables, {"bike.constant": 2, "last": -2}, terms=terms)
    np.testing.assert_allclose(logsums(tables, {"bike.repeat": 2}), moved, atol=1e-7)


def test_a_copy_of_a_mode_in_its_nest_adds_the_scale_times_log_two(tables):
    def twinned(name, column):
        rows = tables[name][tables[name][column] == "walk"]
        return pd.concat([tables[name], rows.assign(**{column: "twin"})])

    own = tables["parameters"].query("parameter.str.startswith('walk.')")
    copies = own.assign(parameter=own.parameter.str.replace("walk", "twin"))
    modes = twinned("modes", "mode").assign(nest=["foot", "", "", "", "", "foot"])
    changed = {
        "modes": modes,
        "skims": twinned("skims", "mode"),
        "parameters": pd.concat([tables["parameters"], copies]),
    }
    wanted = logsums(tables, {"walk.constant": 0.3 * math.log(2)})
    np.testing.assert_allclose(logsums(tables, {"foot.scale": 0.3}, **changed), wanted, atol=1e-7)


def test_a_flexible_item_is_the_sum_over_its_fixed_forms(tables):
    item = (
        tables["agenda"]
        .iloc[:1]
        .assign(activity="work", earliest_start="07:00", latest_start="15:00")
    )
    agenda = pd.concat([item.assign(person=person) for person in tables["persons"].person])
    tables = tables | {"zones": tables["zones"].assign(size_work=[3, 0, 7])}
    fixed = [
        logsums(tables, agenda=agenda.assign(zone=zone)) + 0.4 * math.log(size)
        for zone, size in (("NA", 3), ("Å <b>", 7))
    ]
    # Nobody can be there in no time, so everyone leaves this item out.
    never = agenda.assign(optional=1, minutes=1440)
    found = logsums(
        tables, {"work.size": 0.4, "work.skip": -3}, agenda=agenda.assign(zone="", optional=1)
    )
    np.testing.assert_allclose(
        found, np.logaddexp.reduce([*fixed, logsums(tables, agenda=never) - 3]), atol=1e-7
    )


@pytest.mark.parametrize("features", [LINEAR, slow((*LINEAR[:4], "nests"))], ids="+".join)
def test_drawn_days_have_the_expected_trips_and_no_score(features):
    tables, days = behaviour_tables(1, features, continuous=True), 1000
    region = ddcm.load_region(tables, precision="float64")
    drawn, expected = ddcm.simulate(region, days=days), ddcm.expect(region)
    ok = drawn.persons.status == "ok"
    each = drawn.trips.groupby(["person", "day"], observed=True).size()
    spread = np.sqrt(
        (each**2).groupby("person", observed=False).sum().to_numpy() / days - drawn.persons.trips**2
    )
    error = (drawn.persons.trips - expected.persons.trips).abs()
    assert (error <= 4 * spread / math.sqrt(days) + 0.005 * expected.persons.trips)[ok].all()

    lost = (drawn.trips.day % 3 == 0) & (
        drawn.trips.groupby(["person", "day"], observed=True).cumcount() == 0
    )
    diaries = drawn.trips.assign(
        origin=drawn.trips.origin.astype(str).mask(lost, "outside"),
        arrive=drawn.trips.activity_start,
    )
    # Every third day's first decision is unseen, even if it is to stay at home. To hide only the
    # departures would select the decisions by their outcome, and the score would not be 0.
    seen = lost.groupby(drawn.trips.person, observed=False).sum().to_numpy() + days * 2 // 3
    persons = tables["persons"].assign(diary_days=seen * ok, weight=1)
    likelihood = ddcm.Likelihood(
        ddcm.load_region(tables | {"persons": persons}, precision="float64"), diaries
    )
    assert likelihood.screening.moves()[1]["largest_move_minutes"] < 0.02
    assert len(likelihood.screening.counted) == (~lost).sum()
    gradient = likelihood(likelihood.start)[1]
    for row in np.flatnonzero(
        [name in set(tables["parameters"].parameter[-25:]) for name in likelihood.names]
    )[::2]:
        step = 1e-5 * (np.arange(len(gradient)) == row)
        information = (gradient - likelihood(likelihood.start + step)[1])[row] / 1e-5
        assert gradient[row] ** 2 <= 4**2 * abs(information) + 1e-3, likelihood.names[row]
