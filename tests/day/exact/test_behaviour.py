"""The optional behaviours against a plain recursion over every state and action."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import ddcm_jax as ddcm
from tests.behaviour_reference import LINEAR, behaviour_tables, references
from tests.compiling import slow
from tests.regions import assert_logsums_close
from tests.surveys import COARSE, EXACT

EVERYTHING = (*LINEAR, "nests", "classes")
CASES = [(*LINEAR, "classes"), slow(EVERYTHING), *(slow((own,)) for own in EVERYTHING)]
DAYS = 4000


@pytest.fixture(scope="module", params=CASES, ids="+".join)
def case(request):
    tables = behaviour_tables(3, request.param)
    return (
        tables,
        ddcm.load_region(tables, **EXACT),
        cache(lambda person: references(tables, person, **COARSE)),
    )


def mean_over_classes(classes, measure):
    return sum(share * measure(own) for own, share in classes)


def logsum_of(classes):
    return mean_over_classes(classes, lambda own: own.choices(own.morning)[0])


def test_logsums(case):
    _, region, reference = case
    wanted = [logsum_of(reference(person)) for person in region.person_ids]
    assert np.isfinite(wanted).sum() > 5
    np.testing.assert_allclose(ddcm.solve(region).logsum, wanted, atol=1e-8)


@pytest.mark.slow
def test_logsums_in_float32(case):
    _, region, reference = case
    wanted = [logsum_of(reference(person)) for person in region.person_ids]
    assert_logsums_close(ddcm.solve(region.replace(precision="float32")).logsum, wanted)


@pytest.mark.slow
def test_flows_by_purpose_and_by_a_column(case):
    tables, region, reference = case
    wanted = Counter()
    for person in tables["persons"].itertuples():
        for own, share in reference(person.person):
            for key, trips in own.counts(own.morning).items():
                wanted[*key, str(person.female)] += person.weight * share * trips
    found = ddcm.expect(region, by=["purpose", "female"])
    flows = found.flows.groupby(["mode", "purpose", "female"], observed=True).trips.sum()
    assert flows.to_dict() == pytest.approx(dict(wanted))
    assert found.persons.trips.fillna(0) @ region.persons.weight == pytest.approx(wanted.total())


def test_drawn_days_have_the_expected_trips(case):
    _, region, reference = case
    drawn, squares, cells = ddcm.simulate(region, days=DAYS, seed=1), 0, 0
    counts = drawn.trips.groupby(["person", "mode", "activity"], observed=True).size()
    for row in drawn.persons[drawn.persons.status == "ok"].to_dict("records"):
        (own,) = (own for own, _ in reference(row["person"]) if own.latent == row.get("class", ""))
        wanted = own.counts(own.morning)
        assert set(counts.get(row["person"], {}).keys()) <= set(wanted)
        for key, mean in wanted.items():
            if DAYS * mean > 20:
                squares += (counts.get((row["person"], *key), 0) - DAYS * mean) ** 2 / (DAYS * mean)
                cells += 1
    assert cells > 40
    assert squares < 1.2 * cells + 4 * np.sqrt(2 * cells)


def broken_diaries(trips):
    """Every third day loses the zone that one trip leaves, and every third the zone of its end."""
    days = trips.groupby(["person", "day"], observed=True)
    trips = trips.astype({"origin": str, "destination": str})
    no_origin = (trips.day % 3 == 1) & (days.cumcount() == trips.day // 3 % 2)
    no_end = (trips.day % 3 == 2) & (days.cumcount(ascending=False) == 0)
    trips["lost"], trips["lost_end"] = no_origin | no_end, no_end
    return trips, trips.assign(
        origin=trips.origin.mask(no_origin, "outside"),
        destination=trips.destination.mask(no_end, "outside"),
        arrive=trips.activity_start,
    )


def test_likelihood_and_gradient_of_whole_and_broken_diaries(case):
    tables, region, reference = case
    drawn = ddcm.simulate(region, days=6, seed=2)
    persons = tables["persons"].assign(diary_days=6 * (drawn.persons.status == "ok"))
    trips, diaries = broken_diaries(drawn.trips)
    likelihood = ddcm.Likelihood(ddcm.load_region(tables | {"persons": persons}, **EXACT), diaries)
    assert len(likelihood.screening.partly_used()) > 10

    def log_likelihood(classes):
        def of_day(own, day):
            rows = trips[(trips.person == own.person) & (trips.day == day)]
            kept = ~np.append(rows.lost, rows.lost_end.any()).astype(bool)
            return own.log_probabilities(rows.to_dict("records"))[kept].sum()

        return np.log(
            mean_over_classes(
                classes, lambda own: np.exp(sum(of_day(own, day) for day in range(6)))
            )
        )

    used = likelihood.region
    point = likelihood.at(likelihood.start)
    wanted = [log_likelihood(reference(p)) for p in used.person_ids]
    np.testing.assert_allclose(point.by_person / used.persons.weight, wanted, atol=1e-8)
    for direction in np.random.default_rng(0).normal(size=(2, len(likelihood.start))):
        low, high = (likelihood(likelihood.start + step * direction)[0] for step in (-1e-7, 1e-7))
        assert point.gradient @ direction == pytest.approx((high - low) / 2e-7, rel=1e-6, abs=1e-4)
