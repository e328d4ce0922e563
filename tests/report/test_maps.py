"""The maps and the GeoJSON files against the tables, and the pages in a browser."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.io.places import Places
from ddcm_jax.report.compare import compare_page
from ddcm_jax.report.fleet import fleet_page
from ddcm_jax.report.layout import page
from ddcm_jax.report.maps import BLUES, NO_CHANGE, NO_VALUE, ORANGES, Maps
from ddcm_jax.report.simulation import simulation_page
from tests.fleets import fleet_tables
from tests.regions import awkward_tables
from tests.surveys import EXACT

PLACES = {"x": [674000, 675000, 674500], "y": [6580000, 6580000, 6581000], "crs": "EPSG:3006"}


@pytest.fixture(scope="module")
def result():
    tables = awkward_tables(2)
    return ddcm.simulate(
        ddcm.load_region(tables | {"zones": tables["zones"].assign(**PLACES)}, **EXACT), days=3
    )


def properties(file):
    features = json.loads(file.read_text(encoding="utf-8"))["features"]
    return pd.DataFrame(
        [own["properties"] | {"at": own["geometry"]["coordinates"]} for own in features]
    )


def test_geojson_has_the_weighted_trips_in_degrees(result, tmp_path):
    ddcm.export(result, tmp_path, "geojson")
    zones = properties(tmp_path / "zones.geojson").set_index("zone")
    flows = properties(tmp_path / "flows.geojson")
    persons = awkward_tables(2)["persons"].set_index("person")
    trips = result.trips.astype(object).join(persons[["weight", "home_zone"]], "person")
    visits = trips[trips.activity != "home"].groupby("destination").weight.sum() / 3
    np.testing.assert_allclose(zones.visits[visits.index], visits)
    by_mode = trips.pivot_table("weight", "home_zone", "mode", "sum", 0)
    shares = by_mode.div(by_mode.sum(axis=1), axis=0).add_prefix("share_")
    np.testing.assert_allclose(
        zones.loc[shares.index, shares.columns].astype(float), shares, atol=1e-8
    )
    assert flows.trips.sum() == pytest.approx(
        trips.weight[trips.origin != trips.destination].sum() / 3
    )
    assert zones["at"].iloc[0] == pytest.approx([18.06, 59.32], abs=0.01)  # central Stockholm


def test_a_simulations_page_has_maps_or_says_why_not(result):
    shown = simulation_page("town", result)
    assert shown.count('class="map"') == 8
    assert len(ids := re.findall(r' id="([^"]*)"', shown)) == len(set(ids))
    assert not re.search(r'<script|<b>|<a |src=|href=(?!"#)|url\((?!#)', shown)
    zones = result.region.on_host.tables["zones"].only(lambda name: name != "crs")
    zones.frame["geometry"] = "a note"
    odd = ddcm.Simulation(
        result.region.with_table("zones", zones),
        3,
        result.persons,
        result.metrics,
        result.trip_codes,
    )
    assert "There are no maps" in simulation_page("town", odd)


def test_gains_and_losses_have_their_colours_and_north_is_up():
    maps = Maps(Places([*"abcd"], np.array([[0, 0], [0, 9], [9, 0], [9, 9.0]]), None, ""))
    fills = re.findall(
        r'<use href="#z\d" fill="(.*?)"', maps.diverging("t", pd.Series([2, -1, 0, np.nan]))
    )
    assert (fills[0] in BLUES, fills[1] in ORANGES, fills[2:]) == (
        True,
        True,
        [NO_CHANGE, NO_VALUE],
    )
    assert maps.centres[1, 1] < maps.centres[0, 1]
    assert re.findall(
        r'<use href="#z\d" fill="(.*?)"', maps.shaded("t", pd.Series([1.0, 9, 5, 3]))
    )[:2] == [BLUES[0], BLUES[-1]]


@pytest.mark.slow
def test_comparisons_and_fleets_are_mapped_and_exported(result, tmp_path):
    slower = ddcm.edit_region(result.region, "cost", mode="bus", shift=3)
    change = ddcm.compare(result.region, slower)
    assert "Winners and losers" in compare_page("fares", [], change, None)
    ddcm.export(change, tmp_path, "geojson")
    zones = properties(tmp_path / "zones.geojson")
    assert np.average(zones.logsum_change, weights=zones.residents) == pytest.approx(
        change.metrics["logsum_change"]
    )
    tables = fleet_tables(0)
    played = ddcm.dispatch(
        ddcm.load_fleet(tables | {"fleet": tables["fleet"].assign(**PLACES)}), days=8
    )
    assert fleet_page("taxis", played, None).count('class="map"') == 12
    ddcm.export(played, tmp_path, "geojson")
    lost = properties(tmp_path / "zones.geojson").filter(like="lost_requests_")
    assert lost.to_numpy().sum() == pytest.approx(
        (played.days.requests - played.days.matches).mean()
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs chromium on the path")
@pytest.mark.parametrize("width", [360, 1280])
def test_a_browser_draws_1240_zones_within_the_screen_and_asks_for_nothing(tmp_path, width):
    from playwright.sync_api import sync_playwright

    centres = np.random.default_rng(0).normal(0, 5000, (1240, 2))
    maps = Maps(Places([f"<b>{zone}" for zone in range(1240)], centres, None, ""))
    drawn = [maps.shaded(axis, pd.Series(own)) for axis, own in zip("xy", centres.T, strict=True)]
    (file := tmp_path / "page.html").write_text(page("Maps", {}, "", [drawn], []), encoding="utf-8")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab, asked = browser.new_page(viewport={"width": width, "height": 800}), []
        tab.on("request", lambda request: asked.append(request.url))
        tab.goto(file.as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        second = tab.locator(".map").nth(1)
        frame = second.bounding_box()
        east = second.locator("use").nth(int(centres[:, 0].argmax())).bounding_box()
        assert (
            frame["x"] + frame["width"] / 2
            < east["x"]
            < east["x"] + east["width"]
            <= frame["x"] + frame["width"] + 1
        )
        assert (tab.locator("b").count(), asked) == (0, [file.as_uri()])
