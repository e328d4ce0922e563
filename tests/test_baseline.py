"""The benchmark's baseline is a second solver, and must agree with ours."""

import pytest

import ddcm_jax as ddcm
from profiling.baseline import comparable, prepare
from tests.regions import SF25, assert_logsums_close, awkward_tables, read_tables, scaled

pytestmark = pytest.mark.slow  # the benchmark checks this too, whenever it runs


@pytest.mark.parametrize(("scale", "discount"), [(1, 1), (20, 1), (1, 0.95)])
def test_on_sf25(scale, discount):
    region = ddcm.load_region(
        scaled(read_tables(SF25), scale), persons=200, discount=discount, step_minutes=15
    )
    assert_logsums_close(ddcm.solve(region).logsum, prepare(region)())


def test_in_continuous_time():
    region = ddcm.load_region("sf25", persons=200)
    same = comparable(region)
    assert same.mean() > 0.5
    assert_logsums_close(ddcm.solve(region).logsum[same], prepare(region)()[same])


def test_on_an_awkward_region():
    region = ddcm.load_region(awkward_tables(0), step_minutes=120, duration_cap_minutes=250)
    assert_logsums_close(ddcm.solve(region).logsum, prepare(region)())
