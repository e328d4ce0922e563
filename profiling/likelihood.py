"""The cost of a likelihood and its gradient, against a solve of the same persons."""

import argparse
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import ddcm_jax as ddcm
from ddcm_jax.synthetic import PRESETS
from profiling.measure import gigabytes, median_seconds, report

MOST_SOLVES = 3


def measure(options: argparse.Namespace, case: str) -> tuple[dict[str, str], list[str]]:
    """A synthetic city gets a simulated diary for everyone."""
    name, _, persons = case.partition(":")
    source, diaries = name, None
    if name in PRESETS or name.isdigit():
        city = PRESETS.get(name) or {"zones": int(name), "persons": 2000, "seed": 1}
        source = ddcm.synthetic_city(**city | ({"persons": int(persons)} if persons else {}))
        source["persons"]["diary_days"] = 1
    region = ddcm.load_region(source, precision=options.precision, discount=options.discount)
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
        "peak GB": f"{gigabytes(resource.getrusage(resource.RUSAGE_SELF)):.1f}",
    }
    return row, [f"{case}: over {MOST_SOLVES} solves"] if gradient > MOST_SOLVES * solve else []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["report14", "sf25", "city144", "city144:50000", "400:500"]
    parser.add_argument("regions", nargs="*", default=default, help="NAME or ZONES, and :PERSONS")
    parser.add_argument("--precision")
    parser.add_argument("--discount", type=float)
    options = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        report(processes.map(partial(measure, options), options.regions))
