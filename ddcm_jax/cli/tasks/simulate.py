"""`task=simulate`"""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from ddcm_jax.api.exports import exported
from ddcm_jax.api.simulation import Simulation, expect, simulate
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region, region_name
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.core.errors import InputError
from ddcm_jax.day.trips import Trips
from ddcm_jax.io.checkpoint import load_checkpoint
from ddcm_jax.io.exporters import check_exports
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.io.person_columns import person_groups, with_purpose
from ddcm_jax.io.results import trip_table
from ddcm_jax.report.simulation import simulation_page

TRIPS_PER_PIECE = 1_000_000


def run(config: Config) -> TaskOutput:
    if config.checkpoint is not None and config.expected:
        raise InputError("expected: expectations come from the exact model, not from a checkpoint")
    if not config.expected:
        config.refuse(["by"], "it splits the expected flows, so add expected=true")
    checkpoint = None if config.checkpoint is None else load_checkpoint(config.checkpoint)
    region = configured_region(config)
    person_groups(region, with_purpose(config.by)[1], "by")
    check_exports(region, config.export)
    days = 1 if config.days is None else config.days
    draw = partial(simulate, days=days, seed=config.seed, checkpoint=checkpoint)
    result = draw(region, batch_size=config.batch_size, progress=True)
    exact = (
        expect(region, by=config.by, batch_size=config.batch_size, progress=True)
        if config.expected
        else None
    )
    persons = result.persons.assign(expected_trips=exact.persons.trips) if exact else result.persons
    files: dict[str, Content] = {
        "person_results.csv": [persons],
        "trips.csv": _trip_pieces(result),
        "expected_flows.csv": [exact.flows] if exact else None,
        "expected_time_use.csv": [exact.time_use] if exact else None,
        **exported(result, config.export),
        "report.html": simulation_page(region_name(config), result),
        "metrics.json": metrics_json(result.metrics, region=config.region),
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
    lines.append(f"  in {result.region.clock.description}")
    if config.checkpoint is not None:
        lines.append(f"  with values learned by {metrics['values']}, so logsums are estimates")
    if config.persons and config.persons > len(result.persons):
        lines.append(f"  persons={config.persons} is more than the region has, so that is everyone")
    elif config.persons:
        everyone = result.region.persons.weight.sum()
        lines.append(f"  their weights add up to the whole region's {everyone:,.0f}")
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
