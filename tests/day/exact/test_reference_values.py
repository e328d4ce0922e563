"""Logsums and expected trips against values from a separate float64 solver."""

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.regions import ROOT, SF25, UMEA90, assert_logsums_close, needs_umea90

pytestmark = pytest.mark.parametrize(
    ("folder", "values"),
    [
        pytest.param(SF25, ROOT / "tests" / "data" / "sf25_expected.csv", id="sf25"),
        pytest.param(UMEA90, UMEA90 / "expected.csv", id="umea90", marks=needs_umea90),
    ],
)


def listed_persons(folder, values, **model):
    wanted = pd.read_csv(values, dtype={"person": str})
    region = ddcm.load_region(folder, **model)
    return region.take_persons(pd.Index(region.person_ids).get_indexer(wanted.person)), wanted


def test_float32_logsums(folder, values):
    region, wanted = listed_persons(folder, values)
    result = ddcm.simulate(region)
    assert_logsums_close(result.persons.logsum, wanted.logsum)
    assert list(result.persons.status == "ok") == list(np.isfinite(wanted.logsum))
    assert result.metrics["persons_redone_in_float64"] == 0


def test_float64_logsums_and_expected_trips(folder, values):
    region, wanted = listed_persons(folder, values, precision="float64")
    np.testing.assert_allclose(ddcm.solve(region).logsum, wanted.logsum, atol=1e-6, rtol=0)
    exact = ddcm.expect(region)
    np.testing.assert_allclose(exact.persons.trips, wanted.trips, atol=0.002, rtol=0)
    assert exact.flows.trips.sum() == pytest.approx(exact.persons.trips.sum(), rel=1e-9)
