"""Read the runs that a sweep has left in a folder."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ddcm_jax.errors import InputError
from ddcm_jax.overrides import dotted

METRICS, CONFIG, OVERRIDES = "metrics.json", ".hydra/config.yaml", ".hydra/overrides.yaml"


class Run(NamedTuple):
    name: str
    settings: dict[str, Any]  # all of them, by dotted name
    typed: list[str]  # the names of those on the command line
    metrics: dict[str, Any]


class Sweep(NamedTuple):
    runs: list[Run]
    unfinished: list[str]


def read_record(file: Path, parse: Any, kind: type) -> Any:
    try:
        content = parse(file.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{file}: it is damaged: {' '.join(str(error).split())}") from None
    if not isinstance(content, kind):
        raise InputError(f"{file}: it is not what ddcm writes there")
    return content


def _run(name: str, folder: Path) -> Run:
    settings = dict(dotted(read_record(folder / CONFIG, yaml.safe_load, dict)))
    settings["learner"] = settings.pop("learner.name", None)
    overrides = read_record(folder / OVERRIDES, yaml.safe_load, list)
    typed = dotted({str(override).lstrip("+").partition("=")[0]: None for override in overrides})
    metrics = read_record(folder / METRICS, json.loads, dict)
    return Run(name, settings, [key for key, _ in typed], metrics)


def read_sweep(folder: Path) -> Sweep:
    """Every run at any depth, so several sweeps in one folder are gathered together."""
    if not folder.is_dir():
        raise InputError(f"sweep: {str(folder)!r} is not a folder")

    def name(run: Path) -> str:
        return run.relative_to(folder).as_posix()

    def in_order(runs: Any) -> list[Path]:
        return sorted(runs, key=lambda run: [part.zfill(12) for part in run.parts])

    finished = in_order(f.parent for f in folder.rglob(METRICS) if (f.parent / CONFIG).is_file())
    if not finished:
        raise InputError(
            f"sweep: {str(folder)!r} holds no finished run, which would have a {METRICS}"
        )
    jobs = (job for file in folder.rglob("multirun.yaml") for job in file.parent.glob("[0-9]*"))
    unfinished = in_order(job for job in jobs if job.is_dir() and job not in finished)
    return Sweep([_run(name(run), run) for run in finished], [*map(name, unfinished)])
