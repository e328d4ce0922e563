"""What each optional behaviour costs, against a plain solve with the same number of sweeps."""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import ddcm_jax as ddcm
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.work import Work
from profiling.measure import Row, median_seconds, report

MAX_RATIO, PERSONS = 4, 256
FAST = ("persons", "purposes", "repeat", "lengths", "optional", "zones")
CASES = [*((own,) for own in FAST), FAST, ("skim factors",), ("classes",), ("nests",)]


def region_with(features: tuple[str, ...], zones: int, seed: int) -> ddcm.Region:
    """Everyone has a home and vehicles of their own, so that no case shares more than another."""
    tables = ddcm.synthetic_city(zones=zones, persons=20 * PERSONS, seed=seed)
    persons = tables["persons"].drop_duplicates(
        ["home_zone", *tables["persons"].filter(like="has_")]
    )
    persons = persons[:PERSONS].assign(segment=persons.segment.iloc[0])
    persons["age"] = np.random.default_rng(seed).integers(10, 90, len(persons))
    agenda = tables["agenda"][tables["agenda"].person.isin(persons.person)]
    table = tables["parameters"]
    table = table[table.segment.isin(["", "all", persons.segment.iloc[0]])]
    modes = [*tables["modes"]["mode"]]
    free = [*tables["activities"].activity]
    listed = set(agenda.activity)
    terms, values = [], {}
    if "persons" in features:
        terms += [
            ("by_age", "trip", modes[0], "1", "age", ""),
            ("old", "rate", "home", "1", "age >= 65", ""),
        ]
        terms += [("by_age", "start", name, "1", "age", "") for name in free]
    if "purposes" in features:
        terms += [("nearby", "trip", mode, "minutes", "", free[0]) for mode in modes]
    if "skim factors" in features:
        terms += [("old", "trip", mode, "cost", "age >= 65", "") for mode in modes]
    values |= {name: -0.01 for name, *_ in terms}
    if "repeat" in features:
        values |= {f"{mode}.repeat": 0.5 for mode in modes}
    if "lengths" in features:
        values |= {f"{name}.length.m{m}": -m / 200 for name in free for m in (0, 60, 180)}
        values |= {
            f"{name}.length.m{m}": -abs(m - 480) / 200 for name in listed for m in (0, 480, 720)
        }
    if "optional" in features:
        agenda = agenda.assign(optional=1)
    if "zones" in features:
        agenda = agenda.assign(
            zone=agenda.zone.astype(str).where(np.arange(len(agenda)) % 4 > 0, "")
        )
        tables["zones"] = tables["zones"].assign(**{f"size_{name}": 1 for name in listed - {*free}})
    if "nests" in features:
        tables["modes"]["nest"] = np.where(tables["modes"].vehicle.fillna("") == "", "public", "")
        values["public.scale"] = 0.6
    if "classes" in features:
        table = pd.concat(
            [table, pd.DataFrame({"parameter": ["cost"], "class": "thrifty", "value": -0.1})]
        )
    terms = pd.DataFrame(
        terms, columns=["parameter", "part", "applies_to", "variable", "person", "purpose"]
    )
    changed = {"persons": persons, "agenda": agenda, "terms": terms, "parameters": table}
    return ddcm.set_parameters(ddcm.load_region(tables | changed), values)


def seconds_to_solve(region: ddcm.Region) -> float:
    work = Work(lambda _: None)
    work.always_meets, work.swept = False, np.ones(len(region.person_ids), bool)
    solve = partial(solve_population, region, work, None)
    solve()
    return median_seconds(solve, 2)


def rows(zones: int, seed: int) -> Iterator[Row]:
    plain = seconds_to_solve(region_with((), zones, seed))
    for features in CASES:
        name = "all of those" if features == FAST else features[0]
        ratio = seconds_to_solve(region_with(features, zones, seed)) / plain
        is_slow = set(features) <= set(FAST) and ratio > MAX_RATIO
        yield (
            {"with": name, "in plain solves": f"{ratio:.1f}"},
            [f"{name}: over {MAX_RATIO} solves"] * is_slow,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zones", type=int, default=90)
    parser.add_argument("--seed", type=int, default=0)
    report(rows(**vars(parser.parse_args())))
