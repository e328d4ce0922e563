"""`task=simulate`"""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ddcm_jax.api import Simulation, expect, simulate
from ddcm_jax.config import Config
from ddcm_jax.day.exact.draws import Trips
from ddcm_jax.day.types import EVERYONE, Region
from ddcm_jax.errors import InputError
from ddcm_jax.io.output import Content
from ddcm_jax.io.parameters import set_parameters
from ddcm_jax.io.region import load_region
from ddcm_jax.io.results import trip_table
from ddcm_jax.overrides import dotted
from ddcm_jax.report.page import simulation_page

TRIPS_PER_PIECE = 1_000_000


def configured_region(config: Config) -> Region:
    region = load_region(
        config.region, persons=config.persons, parameters=config.parameters, **asdict(config.model)
    )
    rows: dict[str, dict[str, float]] = {EVERYONE: {}}  # first, as it may add a segment's knot
    for key, value in dotted(config.set):
        dotted_segments = [s for s in region.segments if "." in s and key.startswith(f"{s}.")]
        segment = max(dotted_segments, key=len, default=key.split(".")[0])
        if not (name := key[len(segment) + 1 :]):
            raise InputError(
                f"set.{key}: name a segment first, as in +set.{EVERYONE}.{key}={value}"
            )
        if name in rows.setdefault(segment, {}):
            raise InputError(f"set.{key}: it is given twice; in YAML, nest the parts of its name")
        rows[segment][name] = value
    for segment, values in rows.items():
        region = set_parameters(region, values, segment)
    return region


def run(config: Config) -> tuple[dict[str, Content], str]:
    region = configured_region(config)
    result = simulate(
        region, days=config.days, seed=config.seed, batch_size=config.batch_size, progress=True
    )
    exact = expect(region, batch_size=config.batch_size, progress=True) if config.expected else None
    persons = result.persons.assign(expected_trips=exact.persons.trips) if exact else result.persons
    files: dict[str, Content] = {
        "person_results.csv": [persons],
        "trips.csv": _trip_pieces(result),
        "expected_flows.csv": [exact.flows] if exact else None,
        "expected_time_use.csv": [exact.time_use] if exact else None,
        "report.html": simulation_page(Path(config.region).resolve().name, result),
        "metrics.json": json.dumps({"region": config.region, **result.metrics}, indent=2) + "\n",
    }
    return files, _summary(config, result)


def _trip_pieces(result: Simulation) -> Iterator[pd.DataFrame]:
    trips = result.trip_codes
    for first in range(0, max(len(trips.person), 1), TRIPS_PER_PIECE):
        piece = Trips._make(column[first : first + TRIPS_PER_PIECE] for column in trips)
        yield trip_table(result.region, piece)


def _summary(config: Config, result: Simulation) -> str:
    metrics = result.metrics
    lines = [f"Simulated {config.region}: {metrics['persons']:,} persons × {result.days:,} day(s)"]
    if config.persons and config.persons > metrics["persons"]:
        lines.append(f"  persons={config.persons} is more than the region has, so that is everyone")
    if metrics["trips_per_person"] is not None:
        lines.append(
            f"  {metrics['trips']:,} trips, {metrics['trips_per_person']:.2f} per person and day; "
            f"mean logsum {metrics['mean_logsum']:.3f}"
        )
    if metrics["infeasible"]:
        lines.append(f"  {metrics['infeasible']:,} with no feasible day: see person_results.csv")
    lines.append(
        f"  {metrics['seconds']:.2f} s, or {metrics['persons_per_second']:,.0f} persons/s on "
        f"{metrics['device']}, after {metrics['compile_seconds']:.1f} s of compilation"
    )
    return "\n".join(lines)
