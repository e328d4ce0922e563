"""A rule that is added to the tables alone holds in every kernel that reads them."""

from itertools import pairwise

import numpy as np
import pytest

import ddcm_jax as ddcm
from ddcm_jax.day.rules import HOME
from tests.day.exact.test_enumeration import enumerate_days
from tests.regions import assert_logsums_close, awkward_tables, scaled

PERSONS, LONGEST = 6, 2


def stays(region, person, day):
    """The purpose and the steps of each stay between two trips."""
    origins = [region.persons.home[person], *(trip[2] for trip in day)]
    for origin, ((depart, mode, zone, purpose), (end, *_)) in zip(
        origins, pairwise(day), strict=False
    ):
        yield purpose, end - region.rules.trip(depart, mode, origin, zone).arrival


@pytest.fixture(scope="module")
def trial():
    """A region with a longest stay away from home, and the plain one's days that obey it."""
    tables = scaled(awkward_tables(6, step_minutes=120, persons=PERSONS, zones=2), 0.5)
    tables["persons"]["diary_days"] = 20
    plain = ddcm.load_region(tables, step_minutes=120, duration_cap_minutes=250)
    ends = np.zeros((plain.rules.agenda_purpose + 1, LONGEST + 2), np.float32)
    ends[HOME + 1 :, LONGEST + 1] = -np.inf
    logsums, obedient = [], []
    for person in range(PERSONS):
        logsum, days = enumerate_days(plain, person)
        kept = {
            day: probability
            for day, probability in days.items()
            if all(own == HOME or steps <= LONGEST for own, steps in stays(plain, person, day))
        }
        assert len(kept) < len(days) or not days
        share = sum(kept.values())
        logsums.append(logsum + np.log(share) if share else -np.inf)
        obedient.append({day: probability / share for day, probability in kept.items()})
    return plain, plain.replace(rules=plain.rules.replace(ends=ends)), logsums, obedient


@pytest.mark.slow
def test_the_solver_and_the_feasibility_sweep(trial):
    _, region, logsums, obedient = trial
    solved = ddcm.expect(region)
    assert_logsums_close(solved.persons.logsum, logsums)
    assert not solved.persons.reason.str.contains("minus infinity").any()
    trips = [sum(len(day) * share for day, share in days.items()) for days in obedient]
    assert solved.flows.trips.sum() == pytest.approx(trips @ region.persons.weight, rel=1e-5)


def test_the_step_function(trial):
    _, region, _, obedient = trial
    assert enumerate_days(region, 1)[1] == pytest.approx(obedient[1], abs=1e-5)


@pytest.mark.slow
def test_the_sampler(trial):
    _, region, _, obedient = trial
    trips = ddcm.simulate(region, days=300).trip_codes
    columns = np.stack([trips.depart, trips.mode, trips.destination, trips.purpose], axis=1)
    firsts = np.flatnonzero(np.diff(trips.person * 300 + trips.day, prepend=-1))
    assert len(firsts) > 600
    for person, day in zip(trips.person[firsts], np.split(columns, firsts[1:]), strict=True):
        assert tuple(map(tuple, day.tolist())) in obedient[person]


@pytest.mark.slow
def test_the_check_of_diaries(trial):
    plain, region, logsums, _ = trial
    plain, region = (
        own.take_persons(np.flatnonzero(np.isfinite(logsums))) for own in (plain, region)
    )
    free, ruled = (ddcm.simulate(own, days=20).trips for own in (plain, region))
    skipped = [
        ddcm.Likelihood(region, own, max_move_minutes=0, partial_diaries=False).screening.skipped()
        for own in (free, ruled)
    ]
    assert len(skipped[0]) > 0 == len(skipped[1])
