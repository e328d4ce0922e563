"""Utilities that would give wrong results are refused before anything is solved."""

import jax.numpy as jnp
import numpy as np
import pytest

import ddcm_jax as ddcm
from ddcm_jax.day.utility_checks import check_utility
from tests.regions import awkward_tables
from tests.surveys import COARSE

AGE = np.arange(20.0, 44)


def load(part=None, added=None, without=None):
    def utility_fn(parameters, region):
        utilities = ddcm.default_utility(parameters, region)
        return utilities.replace(
            **{part: getattr(utilities, part) + added(parameters, region.persons)}
        )

    tables = awkward_tables(1)
    tables["persons"]["age"] = AGE
    if without:
        tables["parameters"] = tables["parameters"][
            ~tables["parameters"].parameter.str.match(without)
        ]
    return ddcm.load_region(tables, **COARSE, **({"utility_fn": utility_fn} if part else {}))


@pytest.mark.parametrize(
    ("part", "added", "message"),
    [
        ("trip", lambda p, who: p["b"][0] * who.columns["age"].mean(), r"columns\['age'\]"),
        ("start", lambda p, who: jnp.where(who.home[0] > 99, 1, 0), "home"),
        ("duration", lambda p, who: who.agenda.length.sum(), r"agenda\.length"),
    ],
)
def test_a_shared_part_may_not_read_the_persons(part, added, message):
    with pytest.raises(
        ddcm.InputError, match=rf"`{part}` reads region\.persons\.{message}.*segments"
    ):
        load(part, added)


@pytest.mark.parametrize(
    ("part", "added", "message"),
    [
        (
            "item_rate",
            lambda p, who: p["b"][0] * who.columns["age"].std(),
            "changes with the other",
        ),
        ("item_duration", lambda p, who: p["b"][0] * AGE[:, None], "fails on some of the persons"),
        ("trip", lambda p, who: p["b"][0] * len(who.home), "`trip` changes with the other"),
    ],
)
@pytest.mark.parametrize("run", [ddcm.simulate, ddcm.train, ddcm.estimate])
def test_a_persons_utility_may_not_depend_on_their_batch(part, added, message, run):
    with pytest.raises(ddcm.InputError, match=message):
        run(ddcm.set_parameters(load(part, added), {"b": 0.1}))


@pytest.mark.parametrize(
    ("without", "message", "row"),
    [
        ("bike", "the mode 'bike' has no parameter", "bike.constant"),
        ("club|open_start", "the free activity 'club' has no parameter", "club.constant"),
    ],
)
def test_a_mode_or_free_activity_needs_a_parameter_for_everyone(without, message, row):
    region = load(without=without)
    with pytest.raises(ddcm.InputError, match=f"{message}, .*{row}, with the value 0"):
        ddcm.solve(region)
    with pytest.raises(ddcm.InputError, match=message):
        ddcm.compare(load(), region)
    with pytest.raises(ddcm.InputError, match=f"{message} for the segment 'poor'"):
        ddcm.solve(ddcm.set_parameters(region, {row: -1}, "rich"))
    check_utility(ddcm.set_parameters(region, {row: 0}))


def test_a_term_or_a_users_function_may_stand_in_for_its_parameters():
    bike = (np.arange(5) == 4)[:, None, None]
    check_utility(load(without="club"))
    check_utility(load("trip", lambda p, who: -2.0 * bike, without="bike"))
    with pytest.raises(ddcm.InputError, match="'bike' has no parameter"):
        check_utility(load("trip", lambda p, who: -2.0 * ~bike, without="bike"))
