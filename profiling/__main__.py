"""Every task and public kernel: speed, compile time and memory. It fails if a target is missed."""

import argparse
import secrets
from collections.abc import Iterator

from profiling import behaviour, estimation, fleet, kernels, likelihood, scale, tasks, throughput
from profiling.measure import Row, report


def tables(seed: int, quick: bool) -> dict[str, Iterator[Row]]:
    """Each does its work only when it is read."""
    sizes, most = (["small"], 3) if quick else (["small", "large"], None)
    return {
        "exact": throughput.rows(throughput.REGIONS[:most], seed),
        "likelihood": likelihood.rows(likelihood.CASES[:most], seed),
        "behaviour": behaviour.rows(90, seed),
        "estimation": estimation.rows(["sf25"]),
        "fleet": fleet.rollouts(["five_region"]),
        "tasks": tasks.rows(sizes, seed),
        "kernels": kernels.rows(sizes, seed),
        "sweeps": scale.sweep_rows(),
        "commuters": scale.commuter_rows(quick),
        "population": scale.population_rows(100_000 if quick else 1_000_000),
    }


if __name__ == "__main__":
    names = list(tables(0, False))
    parser = argparse.ArgumentParser("python -m profiling", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(names)} (all)")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="(a new one)")
    parser.add_argument("--quick", action="store_true", help="leave out the large inputs")
    options = parser.parse_args()
    for unknown in set(options.tables) - set(names):
        parser.error(f"unknown table {unknown!r}")
    print(f"New inputs have the seed {options.seed}.\n")
    report(*map(tables(options.seed, options.quick).get, options.tables or names))
