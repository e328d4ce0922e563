"""The cost of a gradient and of expected flows, against a solve of the same persons."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import ddcm_jax as ddcm
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.io.synthetic import PRESETS
from profiling.measure import Row, gigabytes, in_new_process, median_seconds, report

CASES = ["sf25", "city144", "city144:30000", "city1240:64"]
MAX_SOLVES, MAX_MEMORY_RATIO = 3, 2


def _timed(work: Callable[[], object]) -> tuple[float, float]:
    """Its seconds once it is compiled, and the process's peak memory so far."""
    work()
    return median_seconds(work, 3), gigabytes()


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
    used = likelihood.region
    solve, solve_memory = _timed(partial(ddcm.solve, used))
    gradient, memory = _timed(partial(likelihood, likelihood.start))
    flows = _timed(lambda: solve_population(used, Expecting(used, lambda _: None), None))[0]
    row = {
        "region": name,
        "diaries": f"{len(used.person_ids):,}",
        "solve s": f"{solve:.2f}",
        "likelihood and gradient, in solves": f"{gradient / solve:.1f}",
        "expected flows, in solves": f"{flows / solve:.1f}",
        "peak GB after a solve": f"{solve_memory:.1f}",
        "after a gradient": f"{memory:.1f}",
    }
    limits = {
        f"over {MAX_SOLVES} solves": max(gradient, flows) > MAX_SOLVES * solve,
        f"over {MAX_MEMORY_RATIO} times the memory": memory > MAX_MEMORY_RATIO * solve_memory,
    }
    return row, [f"{case}: {text}" for text, missed in limits.items() if missed]


def rows(cases: Sequence[str], seed: int, **model: object) -> Iterator[Row]:
    return (in_new_process(measure, case, seed, model) for case in cases)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*", default=CASES, help="NAME or ZONES, and :PERSONS")
    parser.add_argument("--precision")
    parser.add_argument("--discount", type=float)
    options = parser.parse_args()
    report(rows(options.regions, 1, precision=options.precision, discount=options.discount))
