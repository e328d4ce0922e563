"""`task=import_region`, `task=import_fleet` and `task=make_fleet`"""

from dataclasses import asdict
from textwrap import indent

import yaml

from ddcm_jax.api.ride_hail import make_fleet
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.importers.fleet import WEEKDAYS, import_fleet
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.importers.region import import_region
from ddcm_jax.io.output import Content, metrics_json

MAX_CSV_ROWS = 1_000_000
FOR_MODELS = ["region", "persons", "fleet", "policy", "days", "parameters", "set", "model"]


def _source(config: Config, what: str) -> str:
    config.refuse([*FOR_MODELS, "checkpoint", "expected"], f"task={config.task} has no use for it")
    if config.source is None:
        raise InputError(f"source: task={config.task} needs {what}")
    return config.source


def _outputs(title: str, result: Imported) -> TaskOutput:
    files: dict[str, Content] = {
        name + (".parquet" if len(table) > MAX_CSV_ROWS else ".csv"): [table]
        for name, table in result.tables.items()
    }
    if files.pop("region.csv", None):
        files["region.yaml"] = yaml.safe_dump({"model": dict(result.tables["region"].iloc[0])})
    files["problems.csv"] = [result.problems] if len(result.problems) else None
    files |= {"summary.txt": result.summary + "\n", "metrics.json": metrics_json(result.metrics)}
    return files, f"{title}\n{indent(result.summary, '  ')}"


def region(config: Config) -> TaskOutput:
    source = _source(config, "the folder with a model's or a survey's tables")
    result = import_region(source, config.mapping or "mtc", seed=config.seed)
    return _outputs(f"Imported a region from {source}", result)


def fleet(config: Config) -> TaskOutput:
    source, settings = _source(config, "a file of trip records"), asdict(config.demand)
    mapping, weekdays = config.mapping or "trips", config.weekdays or WEEKDAYS
    result = import_fleet(
        source,
        mapping,
        weekdays=weekdays,
        cars=config.cars,
        replay_share=config.replay_share,
        **settings,
    )
    return _outputs(f"Imported a fleet from {source}", result)


def hailing(config: Config) -> TaskOutput:
    config.refuse(["checkpoint", "days", "expected"], "task=make_fleet has no use for it")
    settings = asdict(config.demand) | {"cars": config.cars, "batch_size": config.batch_size}
    result = make_fleet(configured_region(config), config.mode, progress=True, **settings)
    return _outputs(f"Made a fleet for {config.region}", result)
