"""Sampled days obey the rules, and depend only on the seed, the person and the day."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddcm_jax as ddcm
from ddcm_jax.day.exact.arithmetic import Linear
from ddcm_jax.day.exact.tables import make_tables
from ddcm_jax.engine.layout import lay_out
from ddcm_jax.runtime.devices import Limits
from tests.compiling import slow
from tests.reference import Reference
from tests.regions import awkward_tables, continuous_tables, scaled
from tests.surveys import COARSE

TABLES = continuous_tables(4)


def days_of(result):
    days = defaultdict(list)
    for trip in result.trips.astype(object).to_dict("records"):
        days[trip["person"], trip["day"]].append(trip)
    feasible = result.persons.query("status == 'ok'").person
    assert {person for person, _ in days} <= set(feasible)
    return {(person, day): days[person, day] for person in feasible for day in range(result.days)}


@given(seed=st.integers(0, 10_000), scale=st.sampled_from([1, 20, 300]))
def test_every_day_in_awkward_regions_obeys_every_rule(seed, scale):
    tables = scaled(awkward_tables(seed), scale)
    model = {"step_minutes": 120, "duration_cap_minutes": 250}
    reference = Reference(tables, **model)
    result = ddcm.simulate(ddcm.load_region(tables, **model), days=8)
    days = days_of(result)
    for (person, _), trips in days.items():
        reference.check_day(person, trips)
    for row in result.persons.query("status == 'ok'").itertuples():
        assert row.trips == np.mean([len(days[row.person, day]) for day in range(8)])


def share_unchanged(result, before):
    now, before = days_of(result), days_of(before)
    return np.mean([now[day] == before[day] for day in now])


@pytest.fixture(scope="module", params=[slow({}), COARSE], ids=["continuous", "grid"])
def draw(request):
    def drawn(tables=TABLES, rows=slice(None), **settings):
        region = ddcm.load_region(tables, precision="float64", **request.param)
        return ddcm.simulate(
            region.take_persons(np.arange(16)[rows]), **{"days": 100, "seed": 11} | settings
        )

    return drawn


def test_a_rerun_is_identical_and_another_seed_is_not(draw):
    pd.testing.assert_frame_equal(draw().trips, draw().trips)
    for seed in (12, 11 + 2**32):
        assert share_unchanged(draw(seed=seed), draw()) < 0.5


def test_days_do_not_depend_on_the_order_of_persons_or_the_number_of_days(draw):
    shuffled = TABLES | {"persons": TABLES["persons"].sample(frac=1, random_state=0)}
    assert share_unchanged(draw(shuffled, days=70), draw()) >= 0.999


def test_twins_draw_other_days(draw):
    names = {"p1": "twin"}
    twins = {name: TABLES[name].replace({"person": names}) for name in ("persons", "agenda")}
    one, other = days_of(draw()), days_of(draw(TABLES | twins))
    times = [
        [[trip["depart"] for trip in days[who, day]] for day in range(100)]
        for days, who in ((one, "p1"), (other, "twin"))
    ]
    assert np.mean([a == b for a, b in zip(*times, strict=True)]) < 0.5


@pytest.mark.parametrize("draw", [slow({}), COARSE], ids=["continuous", "grid"], indirect=True)
def test_days_do_not_depend_on_the_batch_size_or_the_other_persons(draw):
    assert share_unchanged(draw(rows=slice(2, 14), batch_size=5), draw()) >= 0.999


def test_a_sample_is_nested_and_ignores_the_order_of_rows(sf25):
    backwards = sf25.take_persons(np.arange(3337)[::-1])
    few = set(backwards.sample_persons(50).person_ids)
    more = set(sf25.sample_persons(80).person_ids)
    assert len(few) == 50
    assert few < more
    assert not few <= set(sf25.person_ids[:1000])


def test_a_samples_weights_add_up_to_the_whole_regions():
    tables = awkward_tables(0)
    weight = tables["persons"].set_index("person").weight
    sample = ddcm.load_region(tables, persons=7)
    own = weight[sample.person_ids]
    np.testing.assert_allclose(sample.persons.weight, own * weight.sum() / own.sum())
    assert ddcm.load_region("report14", persons=250).persons.weight.tolist() == 250 * [4]
    assert ddcm.load_region("report14", persons=1500).persons.weight.tolist() == 1500 * [1]


def layout_of(region, persons, batch_size):
    tight = np.zeros(np.add(persons.agenda.zone.shape, (0, 1)), bool)
    return lay_out(Linear("float32"), make_tables(region), persons, tight, batch_size)


@pytest.mark.parametrize("batch_size", [None, 1, 37])
def test_chunks_hold_everyone_once_within_the_batch_size(sf25, batch_size):
    persons = sf25.sample_persons(300).persons
    layout = layout_of(sf25, persons, batch_size)
    chunks = [rows for rows, _ in layout.chunks]
    assert sorted(np.concatenate(chunks)) == list(range(300))
    assert max(map(len, chunks)) <= (batch_size or 300)
    assert all(len(set(persons.segment[rows])) == 1 for rows in chunks)


def test_a_device_with_much_memory_takes_each_segment_in_one_chunk(sf25, monkeypatch):
    device = Limits(memory=2**35, threads=2, lanes=4096, persons=2**16, jobs=2**17)
    monkeypatch.setattr("ddcm_jax.engine.layout.device_limits", lambda: device)
    layout = layout_of(sf25, sf25.persons, None)
    assert sorted(len(rows) for rows, _ in layout.chunks) == [1502, 1835]


@pytest.mark.parametrize("setting", [{"days": 0}, {"days": 10**6}, {"seed": -1}, {"batch_size": 0}])
def test_impossible_settings_are_refused(sf25, setting):
    with pytest.raises(ddcm.InputError, match=f"^{next(iter(setting))}: "):
        ddcm.simulate(sf25, **setting)
