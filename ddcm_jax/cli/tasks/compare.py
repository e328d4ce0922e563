"""`task=compare`"""

from dataclasses import replace
from pathlib import Path
from textwrap import shorten

import pandas as pd

from ddcm_jax.api.appraisal.compare import Comparison, compare
from ddcm_jax.api.appraisal.edits import EXAMPLES, apply_edit, example_edits
from ddcm_jax.api.appraisal.elasticities import elasticities
from ddcm_jax.api.exports import check_geojson, exported
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region, region_name
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.core.errors import InputError
from ddcm_jax.day.types import Region
from ddcm_jax.io.estimates import Cells, label, parameter_table
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.folder import find_folder
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.io.parameters import replace_parameters
from ddcm_jax.io.region import BUNDLED
from ddcm_jax.io.runs import unescaped
from ddcm_jax.report.compare import FIGURES, compare_page, with_error

_ELASTICITIES: dict[str, pd.DataFrame] = {}  # so that a sweep of scenarios works them out once


def run(config: Config) -> TaskOutput:
    unused = ["checkpoint", "days", "expected"]
    config.refuse(unused, "task=compare is exact, and has no use for it")
    if config.scenario is None and not config.edit:
        raise InputError(
            f"scenario: give a region's folder, {' or '.join(EXAMPLES)}, or edits such as "
            "edit.fares.change=cost edit.fares.mode=bus edit.fares.scale=0.5"
        )
    base = configured_region(config)
    check_geojson(base.on_host.tables["zones"], config.export)
    scenario, changes = _scenario(config, base)
    result = compare(
        base,
        scenario,
        covariance=config.covariance,
        all_errors=config.all_errors,
        by=config.by,
        batch_size=config.batch_size,
        progress=True,
    )
    key = repr(replace(config, scenario=None, edit={}, covariance=None, by=[], export=[]))
    if config.elasticities and key not in _ELASTICITIES:
        _ELASTICITIES[key] = elasticities(base, batch_size=config.batch_size, progress=True)
    responses, name = _ELASTICITIES.get(key), Path(config.scenario or "edits").resolve().name
    inputs = {"region": config.region, "scenario": config.scenario}
    files: dict[str, Content] = {
        "person_changes.csv": [result.persons],
        "trip_changes.csv": [result.trips],
        "welfare_changes.csv": [result.welfare],
        "elasticities.csv": None if responses is None else [responses],
        **exported(result, config.export),
        "report.html": compare_page(f"{name} on {region_name(config)}", changes, result, responses),
        "metrics.json": metrics_json(result.metrics, **inputs),
    }
    return files, _summary(
        f"Compared {name} with {config.region}", [f"in {base.clock.description}", *changes], result
    )


def _scenario(config: Config, base: Region) -> tuple[Region, list[str]]:
    """Build the scenario, and describe each of its changes in a sentence."""
    scenario, edits, changes = base, {}, []
    if config.scenario is not None:
        find_folder("scenario", config.scenario, dict.fromkeys([*EXAMPLES, *BUNDLED]), "zones")
        if config.scenario in EXAMPLES:
            edits = example_edits(config.scenario, base)
        else:
            scenario = _second_region(config, base)
            ours, theirs = _values(base), _values(scenario)
            other = [label(*row) for row in ours | theirs if ours.get(row) != theirs.get(row)]
            changes += [f"Its parameters differ in {shorten(', '.join(other), 200)}."] * bool(other)
    for typed, settings in config.edit.items():
        name = unescaped(typed)
        if not isinstance(settings, dict):
            raise InputError(f"edit.{name}: name the edit first, as in edit.mine.{name}={settings}")
        edits[name] = edits.get(name, {}) | settings
    for name, settings in edits.items():
        scenario = apply_edit(scenario, f"edit.{name}.", settings)
        said = (f"{key}={value}".replace("'", "") for key, value in settings.items())
        changes.append(f"edit.{name}: {', '.join(said)}.")
    return scenario, changes


def _values(region: Region) -> dict[tuple[str, str], float]:
    rows = region.on_host.parameter_rows
    return dict(zip(rows, Cells(region, rows).read(region.parameters), strict=True))


def _second_region(config: Config, base: Region) -> Region:
    """Load the scenario with the base's parameters, plus any difference in the stored tables."""
    as_stored = replace(config, parameters=None, set={})
    scenario = configured_region(replace(as_stored, region=str(config.scenario)))
    if as_stored == config:
        return scenario
    stored, own, given = map(_values, (configured_region(as_stored), scenario, base))
    if config.parameters is not None:  # the scenario may hold a copy of these already
        loaded = _values(configured_region(replace(config, set={})))
        stored |= {row: value for row, value in loaded.items() if own.get(row) == value}
    rows = {row: value for row, value in own.items() if row not in stored}
    for row, value in given.items():
        if row in own or row not in stored:
            rows[row] = value + (own.get(row, 0) - stored.get(row, 0))
    rest = [row for row in own if row not in rows]
    rows |= {row: own[row] - stored[row] for row in rest if own[row] != stored[row]}
    table = [(name, segment, value) for (name, segment), value in rows.items()]
    frame = pd.DataFrame(table, columns=["parameter", "segment", "value"]).pipe(parameter_table)
    return replace_parameters(scenario, frame_table(f"the parameters of {config.scenario}", frame))


def _summary(title: str, changes: list[str], result: Comparison) -> str:
    metrics = result.metrics
    lines = [f"{title}: {metrics['persons']:,} persons", *(f"  {change}" for change in changes)]
    known = (key for key in FIGURES if metrics[key] is not None)
    lines += [f"  {FIGURES[key]}: {with_error(metrics, key)}" for key in known]
    if metrics["money_change"] is None and metrics["logsum_change"] is not None:
        lines.append("  no change in money, since cost does not lower the utility in every segment")
    for status in ("became_infeasible", "became_feasible"):
        if count := metrics[status]:
            lines.append(f"  {count:,} {status.replace('_', ' ')}, and are not in the means")
    return "\n".join(lines)
