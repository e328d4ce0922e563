"""The cost of a likelihood and its gradient, against a solve of the same persons."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial

import ddcm_jax as ddcm
from ddcm_jax.io.synthetic import PRESETS
from profiling.measure import Row, gigabytes, in_new_process, median_seconds, report

CASES = ["report14", "sf25", "city144", "city144:50000", "400:500"]
MAX_SOLVES = 3


def measure(case: str, seed: int, model: dict[str, object]) -> Row:
    """A synthetic city gets a simulated diary for everyone."""
    name, _, persons = case.partition(":")
    source, diaries = name, None
    if name in PRESETS or name.isdigit():
        city = PRESETS.get(name) or {"zones": int(name), "persons": 2000, "seed": seed}
        source = ddcm.synthetic_city(**city | ({"persons": int(persons)} if persons else {}))
        source["persons"]["diary_days"] = 1
    region = ddcm.load_region(source, **model)
    if source is not name:
        diaries = ddcm.simulate(region).trips
    likelihood = ddcm.Likelihood(region, diaries)
    calls = (partial(ddcm.solve, likelihood.region), partial(likelihood, likelihood.start))
    for call in calls:
        call()
    solve, gradient = map(median_seconds, calls)
    row = {
        "region": name,
        "diaries": f"{len(likelihood.region.person_ids):,}",
        "solve s": f"{solve:.2f}",
        "likelihood and gradient s": f"{gradient:.2f}",
        "ratio": f"{gradient / solve:.1f}×",
        "peak GB": f"{gigabytes():.1f}",
    }
    return row, [f"{case}: over {MAX_SOLVES} solves"] if gradient > MAX_SOLVES * solve else []


def rows(cases: Sequence[str], seed: int, **model: object) -> Iterator[Row]:
    return (in_new_process(measure, case, seed, model) for case in cases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*", default=CASES, help="NAME or ZONES, and :PERSONS")
    parser.add_argument("--precision")
    parser.add_argument("--discount", type=float)
    options = parser.parse_args()
    report(rows(options.regions, 1, precision=options.precision, discount=options.discount))
