"""The solver and the sampler against every day there is, found through the public step function."""

import math
from collections import Counter
from functools import cache
from itertools import product

import jax
import numpy as np
import pytest

import ddcm_jax as ddcm
from tests.compiling import slow
from tests.regions import assert_logsums_close, awkward_tables, scaled

DRAWS = 20_000


def enumerate_days(region, person):
    """V(start), and the probability of each day as its (depart, mode, destination, purpose)s."""
    model, env, key = ddcm.day_model(region), ddcm.DayEnv(), jax.random.key(0)
    actions = [(False, 0, 0, 0)]
    actions += [(True, *go) for go in np.ndindex(env.reset(key, model, person)[1].mask.go.shape)]
    every_action = ddcm.Action(*map(np.array, zip(*actions, strict=True)))
    step = jax.jit(jax.vmap(env.step, (None, None, 0, None)))

    @cache
    def explore(fields):
        after, outcome = jax.device_get(step(key, ddcm.State(*fields), every_action, model))
        branches = []
        for index in np.flatnonzero(np.isfinite(outcome.reward)):
            following = tuple(column[index] for column in jax.tree.leaves(after))
            value, days = (0.0, {(): 1.0}) if outcome.done[index] else explore(following)
            trip = ((int(fields[1]), *actions[index][1:]),) if index else ()
            if days:
                branches.append(
                    (outcome.reward[index] + outcome.discount[index] * value, trip, days)
                )
        value = np.logaddexp.reduce([float(branch[0]) for branch in branches])
        return value, {
            trip + day: math.exp(choice - value) * probability
            for choice, trip, days in branches
            for day, probability in days.items()
        }

    return explore(tuple(np.int32(x) for x in jax.tree.leaves(env.reset(key, model, person)[0])))


@pytest.fixture(scope="module", params=[1, slow(0.8)], ids="discount={}".format)
def tiny(request):
    tables = scaled(awkward_tables(6, step_minutes=120, persons=6, zones=2), 0.5)
    region = ddcm.load_region(
        tables, step_minutes=120, duration_cap_minutes=250, discount=request.param
    )
    return region, [enumerate_days(region, person) for person in range(6)]


def test_logsums(tiny):
    region, enumerated = tiny
    assert sum(len(days) for _, days in enumerated) > 1000
    assert_logsums_close(ddcm.solve(region).logsum, [value for value, _ in enumerated])


def test_sampled_days_have_the_enumerated_frequencies(tiny):
    region, enumerated = tiny
    trips = ddcm.simulate(region, days=DRAWS, seed=3).trip_codes
    sampled = dict.fromkeys(product(range(6), range(DRAWS)), ())
    columns = (trips.person, trips.day, trips.depart, trips.mode, trips.destination, trips.purpose)
    for person, day, *trip in zip(*(column.tolist() for column in columns), strict=True):
        sampled[person, day] += (tuple(trip),)
    for person, (_, days) in enumerate(enumerated):
        counts = Counter(sampled[person, day] for day in range(DRAWS))
        assert set(counts) <= (set(days) or {()})
        if not days:
            continue
        wanted, found = np.array([(DRAWS * p, counts[day]) for day, p in days.items()]).T
        rare = wanted < 10
        wanted, found = (np.append(x[~rare], x[rare].sum()) for x in (wanted, found))
        chi_square = np.sum((found - wanted) ** 2 / np.maximum(wanted, 1))
        assert chi_square < len(wanted) + 4.5 * math.sqrt(2 * len(wanted))


def test_expected_flows_and_time_use(tiny):
    region, enumerated = tiny
    rules, agenda, label = region.rules, region.persons.agenda, region.clock.label
    flows, present = Counter(), Counter()
    for person, (_, days) in enumerate(enumerated):
        for day, probability in days.items():
            weight = probability * region.persons.weight[person]
            zone = region.persons.home[person]
            item = 0
            doing = np.full(region.clock.steps, "home", object)
            for depart, mode, destination, purpose in day:
                period, listed = rules.period[depart], purpose == rules.agenda_purpose
                names = (region.zones[zone], region.zones[destination], region.modes[mode])
                flows[*names, region.periods[period]] += weight
                doing[depart:] = region.activities[
                    agenda.activity[person, item] if listed else purpose
                ]
                doing[depart : depart + rules.travel_steps[period, mode, zone, destination]] = (
                    "(travel)"
                )
                zone, item = destination, item + listed
            present.update({(label(step), name): weight for step, name in enumerate(doing)})
    exact = ddcm.expect(region)
    assert {row[:4]: row[4] for row in exact.flows.itertuples(index=False)} == pytest.approx(
        dict(flows), abs=1e-4
    )
    for row in exact.time_use.itertuples():
        assert row.persons == pytest.approx(present[row.time, row.activity], abs=1e-4)
