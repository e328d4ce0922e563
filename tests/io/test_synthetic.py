import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.compiling import slow


def test_report14_is_the_reports_case():
    region = ddcm.load_region("report14", step_minutes=15)
    assert (len(region.zones), region.clock.steps, len(region.modes)) == (14, 96, 8)
    assert region.rules.classes == 1 + 3


@pytest.mark.parametrize("name", ["report14", slow("city144")])
@pytest.mark.slow
def test_presets_give_plausible_days(name):
    result = ddcm.simulate(ddcm.load_region(name, persons=400))
    assert result.metrics["infeasible"] <= 4
    assert 2.5 < result.metrics["trips_per_person"] < 4.5
    assert 10 < result.trips.minutes.mean() < 35
    assert result.trips["mode"].value_counts(normalize=True).between(0.005, 0.6).all()


def test_a_seed_fixes_the_city_and_more_persons_only_add_to_it():
    city, larger = ddcm.synthetic_city(30, 50, seed=4), ddcm.synthetic_city(30, 80, seed=4)
    for name, table in city.items():
        pd.testing.assert_frame_equal(table.astype(str), larger[name][: len(table)].astype(str))
    assert not city["zones"].equals(ddcm.synthetic_city(30, 50, seed=5)["zones"])
    assert len(ddcm.load_region("report14", persons=1500).person_ids) == 1500


def test_the_smallest_city_loads_and_too_large_a_one_is_refused():
    assert ddcm.load_region(ddcm.synthetic_city(1, 1)).zones == ("z1",)
    with pytest.raises(ddcm.InputError, match="zones: it should be less than or equal to 3000"):
        ddcm.synthetic_city(10**6, 1)
