import re
from xml.etree import ElementTree

import numpy as np
import pytest

import ddcm_jax as ddcm
from ddcm_jax.report.page import SimulationCharts, simulation_page
from tests.regions import awkward_tables


@pytest.fixture(scope="module")
def region():
    return ddcm.load_region(awkward_tables(0), step_minutes=120, duration_cap_minutes=250)


def test_the_page_is_self_contained_and_keeps_users_text_as_text(region):
    page = simulation_page("<script>", ddcm.simulate(region))
    charts = [ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", page, re.S)]
    assert len(charts) == 6
    assert "Å &lt;b&gt;" in page
    assert not re.search("<script|<b>|src=|href=|url\\(", page)


def test_charted_time_use_agrees_with_the_exact_expectation(region):
    charted = SimulationCharts(ddcm.simulate(region, days=2000)).percent_of_each_hour()
    exact = ddcm.expect(region).time_use.pivot(index="time", columns="activity", values="persons")
    for name, percent in charted.items():
        np.testing.assert_allclose(percent[::2], 100 * exact[name] / exact.sum(axis=1), atol=1)
