from functools import partial

import jax
import numpy as np
import pytest

import ddcm_jax as ddcm
from ddcm_jax.day.chunk_utility import ItemUtilities
from ddcm_jax.day.exact.arithmetic import Linear
from ddcm_jax.day.exact.items import arrive_for_item
from ddcm_jax.day.exact.tables import make_tables
from ddcm_jax.day.exact.weights import Scaling
from tests.behaviour_reference import behaviour_tables


@pytest.mark.parametrize("model", [{}, {"step_minutes": 30}], ids=["continuous", "grid"])
def test_a_visits_matrix_gives_the_values_of_its_recursion(model):
    region = ddcm.load_region(behaviour_tables(1, ("lengths",), continuous=True), **model)
    tables, agenda, random = make_tables(region), region.persons.agenda, np.random.default_rng(0)
    item, steps = agenda.item(np.flatnonzero(agenda.length), 0), region.clock.steps
    lanes, knots = len(item.zone), len(tables.behaviour.knots) + 1
    shapes = [(lanes, steps), (lanes, steps), lanes, (lanes, knots)]
    utilities = ItemUtilities(*(random.normal(0, 0.1, own) for own in shapes))
    scaling, leave = Scaling(random.random(steps), 0.5, 0), random.random((steps, steps, lanes))
    with jax.enable_x64():
        arrive = jax.jit(partial(arrive_for_item, Linear("float64")))
        wide, narrow = (
            jax.device_get(arrive(tables, 1, scaling, item, utilities, own))
            for own in (leave, leave[:, :2])
        )
    assert narrow.value.any()
    np.testing.assert_allclose(wide.value[:, :2], narrow.value, rtol=1e-6)
    np.testing.assert_allclose(wide.offset, narrow.offset, rtol=1e-6)
