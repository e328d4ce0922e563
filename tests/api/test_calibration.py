"""Calibration against the expectations of its result, and accessibility against persons in tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import ddcm_jax as ddcm
from tests.reference import Reference
from tests.regions import awkward_tables, write_tables
from tests.surveys import COARSE, EXACT

TABLES = awkward_tables(2)


def totals(region, segment=None):
    if segment:
        region = region.with_weights(
            region.persons.weight * (region.persons.segment == region.segments.index(segment))
        )
    return ddcm.compare(region, region).trips.set_index(["by", "name"]).base


def targets(*rows):
    return pd.DataFrame(rows, columns=["by", "name", "segment", "trips", "share"])


@pytest.fixture(scope="module")
def region():
    return ddcm.load_region(TABLES, **EXACT)


def test_totals_and_shares_of_every_kind_are_met(region):
    before, rich = totals(region), totals(region, "rich")
    wanted = targets(
        ("mode", "Walk", "", 1.3 * before["mode", "walk"], None),
        ("mode", "bus", "rich", None, 0.2),
        ("purpose", "club", "", 0.8 * before["purpose", "club"], None),
        ("hour", "1:00 PM", "", 0.9 * before["hour", "13:00"], None),
        ("segment", "rich", "", 0.95 * rich["all", "all"], None),
    )
    result = ddcm.calibrate(region, wanted)
    stored = ddcm.load_region(TABLES | {"parameters": result.parameters}, **EXACT)
    after, rich = totals(stored), totals(stored, "rich")
    found = [
        after["mode", "walk"],
        rich["mode", "bus"] / rich["all", "all"],
        after["purpose", "club"],
        after["hour", "13:00"],
        rich["all", "all"],
    ]
    np.testing.assert_allclose(found, wanted.trips.fillna(0.2), rtol=1e-3)
    assert result.targets.before[0] == pytest.approx(before["mode", "walk"])
    moved = result.parameters.query("change != 0 and not parameter.str.contains('start.h1330')")
    of_rich = {f"{mode}.constant rich" for mode in region.modes}
    assert set(moved.parameter + " " + moved.segment) == {
        "walk.constant ",
        "club.constant ",
        *of_rich,
    }
    assert list(result.targets.parameter[3:]) == ["*.start.h1330", "*.constant"]


@pytest.mark.slow
def test_a_full_set_of_shares_is_met_only_if_it_adds_up(region):
    shares = dict(zip(region.modes, (0.4, 0.1, 0.3, 0.05, 0.15), strict=True))
    wanted = targets(*(("mode", mode, "", None, share) for mode, share in shares.items()))
    by_mode = totals(ddcm.calibrate(region, wanted).region)["mode"]
    np.testing.assert_allclose(by_mode / by_mode.sum(), wanted.share, rtol=1e-3)
    with pytest.raises(ddcm.InputError, match=r"row \d: this target cannot be met"):
        ddcm.calibrate(region, wanted.assign(share=1.1 * wanted.share))


@pytest.mark.slow
def test_a_total_that_agendas_fix_is_named(region):
    wanted = targets(("mode", "walk", "", 30, None), ("purpose", "work", "", 99, None))
    with pytest.raises(ddcm.InputError, match=r"row 2: .*against 99.*work\.constant"):
        ddcm.calibrate(region, wanted)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("mode", "wlak", "", 1, None), "column 'name': unknown mode 'wlak'. Did you mean 'walk'"),
        (("zone", "NA", "", 1, None), "unknown grouping 'zone'"),
        (("hour", "08:15", "", 1, None), "does not begin one of the day's 24 hours"),
        (("mode", "walk", "", None, 25), "write 25% as 0.25"),
        (("mode", "walk", "", 3, 0.2), "either its trips or its share"),
        (("mode", "walk", "", 0, None), "no finite constant gives 0"),
        (("mode", "bus", "", 2, None), "duplicate of row 1"),
        (("segment", "rich", "poor", 2, None), "differs from the name"),
    ],
)
def test_a_bad_target_is_refused(region, row, message):
    with pytest.raises(ddcm.InputError, match=f"row 2.*{message}"):
        ddcm.calibrate(region, targets(("mode", "bus", "", 1, None), row))


def test_accessibility_is_the_logsum_of_such_persons_in_the_tables(region):
    zones = list(TABLES["zones"].zone)
    people = pd.DataFrame(
        [(f"{home}>{work}", home, work) for work, home in product(["", *zones], zones)],
        columns=["person", "home_zone", "zone"],
    )
    item = {
        "activity": "work",
        "earliest_start": "09:00",
        "latest_start": "13:00",
        "minutes": 240,
        "preferred_start": "11:00",
    }
    tables = {
        "persons": people.assign(segment="rich", has_car=1, has_bike=0),
        "agenda": people[3:].assign(**item),
    }
    wanted = Reference(TABLES | tables, **COARSE).solve()[0].reshape(4, 3)
    found = ddcm.accessibility(
        region,
        segment="rich",
        vehicles=["car"],
        earliest_start="9:00",
        latest_start="13:00",
        minutes=240,
    )
    np.testing.assert_allclose(found.homes.logsum, wanted[0], atol=1e-9)
    pairs = found.pairs.pivot(index="work_zone", columns="home_zone", values="logsum")
    np.testing.assert_allclose(pairs.loc[zones, zones], wanted[1:], atol=1e-9)
    with pytest.raises(ddcm.InputError, match=r"accessibility\.vehicles: .*Did you mean 'car'"):
        ddcm.accessibility(region, vehicles=["cars"])


@pytest.mark.slow
def test_both_commands(ddcm, tmp_path):
    write_tables(TABLES, tmp_path / "city")
    (tmp_path / "counts.csv").write_text("By;Name;Share\nmode;walk;0,3\n")
    city = ("region=city", *(f"model.{name}={value}" for name, value in EXACT.items()))
    done = ddcm("task=calibrate", *city, "targets=counts.csv", "hydra.run.dir=a")
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "a/calibrated_targets.csv").after[0] == pytest.approx(
        0.3, rel=1e-3
    )
    done = ddcm(
        "task=accessibility",
        *city,
        "parameters=a/parameters.csv",
        "accessibility.vehicles=car",
        "hydra.run.dir=b",
    )
    assert done.returncode == 0, done.stderr
    assert len(pd.read_csv(tmp_path / "b/pair_accessibility.csv")) == 9
