"""Logsums and expected trips against values from a separate float64 solver."""

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.regions import (
    STORED_VALUES,
    UMEA90,
    assert_logsums_close,
    needs_umea90,
    read_tables,
    reference_sf25,
)

UMEA = pytest.param("umea90", marks=[needs_umea90, pytest.mark.slow])


def listed_persons(name, kind, **model):
    if name == "sf25":
        tables, values = reference_sf25(), STORED_VALUES / f"sf25_{kind}.csv"
    else:
        tables, values = read_tables(UMEA90), UMEA90 / f"{kind}.csv"
    if kind == "expected_short_stays":
        tables["activities"]["min_minutes"] = 1
    wanted, region = pd.read_csv(values, dtype={"person": str}), ddcm.load_region(tables, **model)
    return region.take_persons(pd.Index(region.person_ids).get_indexer(wanted.person)), wanted


def trips_of(region, step):
    """Expected trips are the logsum's derivative by a constant that every mode has."""
    names = [f"{mode}.constant" for mode in region.modes]
    base = dict(zip(region.parameters.names, region.parameters.base, strict=True))
    up, down = (
        ddcm.solve(
            ddcm.set_parameters(region, {name: base.get(name, 0) + own for name in names})
        ).logsum
        for own in (step, -step)
    )
    return (up - down) / (2 * step)


@pytest.mark.parametrize("name", ["sf25", UMEA])
def test_the_grid(name):
    region, wanted = listed_persons(name, "expected", step_minutes=15)
    assert_logsums_close(ddcm.solve(region).logsum, wanted.logsum)
    precise, feasible = region.replace(precision="float64"), np.isfinite(wanted.logsum)
    np.testing.assert_allclose(ddcm.solve(precise).logsum, wanted.logsum, atol=1e-6, rtol=0)
    np.testing.assert_allclose(
        trips_of(precise, 1e-4)[feasible], wanted.trips[feasible], atol=0.002, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("sf25", "continuous"),
        ("sf25", "short_stays"),
        pytest.param("umea90", "continuous", marks=needs_umea90),
    ],
)
def test_continuous_time_at_the_default_resolution(name, kind):
    region, wanted = listed_persons(name, f"expected_{kind}")
    error = np.abs(ddcm.solve(region).logsum - wanted.logsum).to_numpy()
    assert error.mean() <= 0.02
    assert error.max() <= 0.1
    assert trips_of(region, 0.01).to_numpy().mean() == pytest.approx(wanted.trips.mean(), rel=0.005)
