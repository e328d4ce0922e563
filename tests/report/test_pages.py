import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from ddcm_jax.report import charts
from ddcm_jax.report.simulation import SimulationCharts, simulation_page
from tests.regions import awkward_tables

SVG = "{http://www.w3.org/2000/svg}"
NAMES = ["$a$", "_x", "<script>&", "東京", 'a "b"', "'c' \"d\"", "</a>"]


def texts(svg, tag="text"):
    return [element.text for element in ElementTree.fromstring(svg).iter(SVG + tag)]


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def region():
    return ddcm.load_region(awkward_tables(0), step_minutes=120, duration_cap_minutes=250)


@pytest.fixture(scope="module")
def result(region):
    return ddcm.simulate(region)


@pytest.fixture(scope="module")
def page(result):
    return simulation_page("<script>", result)


def test_the_page_is_self_contained_and_keeps_users_text_as_text(page):
    drawn = [ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page, re.S)]
    assert len(drawn) == 6
    assert all(svg.get("aria-label") == svg.findtext(SVG + "title") for svg in drawn)
    assert "Å &lt;b&gt;" in page
    assert not re.search(r'<script|<b>|<a |src=|href=(?!"#)|url\((?!#)', page)


def test_ids_are_unique_within_a_page(page):
    ids = re.findall(r' id="([^"]*)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:url\(|href=")#([^")]*)', page)) <= set(ids)


def test_the_page_neither_reads_nor_changes_the_users_matplotlib_settings(result, page):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        before = matplotlib.rcParams.copy()
        assert simulation_page("<script>", result) == page
        assert matplotlib.rcParams.copy() == before


@pytest.mark.filterwarnings("error")
def test_awkward_names_stay_text_in_legends_rows_and_tooltips():
    table, colours = pd.DataFrame(1.0, NAMES, NAMES), dict.fromkeys(NAMES, charts.BLUE)
    svg = charts.grouped_bars("$t$ <b>", table, colours)
    assert all(texts(svg).count(name) == 2 for name in NAMES)
    assert texts(svg, "title") == ["$t$ <b>", *(f"{a}, {b}: 1" for b in NAMES for a in NAMES)]


def test_long_labels_keep_both_ends():
    svg = charts.share_bars("Shares", pd.Series({f"a{'W' * 80}{end}": 50.0 for end in "12"}))
    labels = [text for text in texts(svg) if "…" in text]
    assert [(label[0], label[-1]) for label in labels] == [("a", "1"), ("a", "2")]


def test_only_standard_errors_add_whiskers():
    table, colours = pd.DataFrame({"v": [1, np.nan, -2]}, list("abc")), {"v": charts.BLUE}
    for errors, whiskers in (({}, 0), ({"v_std_error": 0.5}, 2)):
        svg = charts.grouped_bars("Changes", table.assign(**errors), colours)
        assert texts(svg, "title").count("95% interval") == whiskers


@pytest.mark.filterwarnings("error")
def test_charts_with_nothing_to_show_are_still_drawn():
    for svg in (
        charts.histogram("Empty", np.zeros(0), np.zeros(0), 0),
        charts.share_bars("Empty", pd.Series({"walk": 0.0})),
        charts.heat_map("Empty", [0, 1], pd.DataFrame([[0.0]], ["zone"]), charts.BLUE),
        charts.learning_curve("Empty", "episodes", pd.Series([0, np.nan], [1, 2]), {}, "log"),
    ):
        assert "Empty" in texts(svg)


def test_the_first_chart_imports_matplotlib_and_says_nothing_about_its_font_cache(tmp_path):
    code = """
import logging, sys
import pandas as pd
import ddcm_jax, ddcm_jax.cli.main
from ddcm_jax.report import charts
assert "matplotlib" not in sys.modules
logging.basicConfig(level=logging.INFO)
charts.share_bars("Shares", pd.Series({"\\u6771": 100.0}))
assert "matplotlib.pyplot" not in sys.modules
"""
    done = run_python(code, MPLCONFIGDIR=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")


def test_charted_time_use_agrees_with_the_exact_expectation(region):
    charted = SimulationCharts(ddcm.simulate(region, days=2000)).percent_of_each_hour()
    exact = ddcm.expect(region).time_use.pivot(index="time", columns="activity", values="persons")
    for name, percent in charted.items():
        np.testing.assert_allclose(percent[::2], 100 * exact[name] / exact.sum(axis=1), atol=1)
