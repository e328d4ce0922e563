"""Read the runs that a sweep has left in a folder."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import yaml

from ddcm_jax.core.errors import InputError
from ddcm_jax.io.output import Metrics

METRICS, CONFIG, OVERRIDES = "metrics.json", ".hydra/config.yaml", ".hydra/overrides.yaml"
PROVENANCE, ERROR = ".hydra/provenance.json", "error.txt"
ERROR_FOOTER = "Overrides of the failed job:"


class SweepRun(NamedTuple):
    name: str
    settings: dict[str, object]  # all of them, by dotted name
    typed: list[str]  # the names of those on the command line
    metrics: Metrics


class Sweep(NamedTuple):
    runs: list[SweepRun]
    unfinished: dict[str, str]  # with the cause


def read_record[Record](file: Path, parse: Callable[[bytes], object], kind: type[Record]) -> Record:
    try:
        content = parse(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}") from None
    except (ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{file}: it is damaged: {cause}") from None
    if not isinstance(content, kind):
        raise InputError(f"{file}: it is not what ddcm writes there")
    return content


def parse_settings(text: str) -> dict[str, object]:
    return dict(dotted(yaml.safe_load(text)))


def read_settings(file: Path) -> dict[str, object]:
    return dict(dotted(read_record(file, yaml.safe_load, dict)))


def seed_folder(seed: int) -> str:
    return f"seed_{seed}"


def _runs(name: str, folder: Path) -> list[SweepRun]:
    """Read a folder's run, or one run for each of its `seeds`."""
    settings = read_settings(folder / CONFIG)
    settings["learner"] = settings.pop("learner.name", None)
    overrides = read_record(folder / OVERRIDES, yaml.safe_load, list)
    typed = dotted({str(override).lstrip("+").partition("=")[0]: None for override in overrides})
    names, seeds = [key for key, _ in typed], settings.pop("seeds", None) or []
    if not isinstance(seeds, list) or not isinstance(settings.get("seed"), int):
        raise InputError(f"{folder / CONFIG}: it is damaged: its seed is no whole number")
    parts = {seed_folder(seed): settings | {"seed": seed} for seed in seeds} or {"": settings}
    metrics = {part: read_record(folder / part / METRICS, json.loads, dict) for part in parts}
    return [SweepRun(Path(name, p).as_posix(), parts[p], names, metrics[p]) for p in parts]


def _in_order(runs: Iterable[Path]) -> list[Path]:
    return sorted(runs, key=lambda run: [part.zfill(12) for part in run.parts])


def _has_results(run: Path) -> bool:
    """Say whether a run finished. Results beside an error file are left from an earlier job."""
    return (run / METRICS).is_file() and not has_error(run)


def has_error(run: Path) -> bool:
    return (run / ERROR).is_file() and ERROR_FOOTER.encode() in (run / ERROR).read_bytes()


def unfinished_jobs(folder: Path) -> dict[str, str]:
    """The jobs of the sweeps in a folder that have no results, and why."""
    jobs = (job for file in folder.rglob("multirun.yaml") for job in file.parent.glob("[0-9]*"))

    def cause(error: Path) -> str:
        text = error.read_text("utf-8", "replace") if error.is_file() else ""
        return text.partition("\n")[0] or "it was stopped, or is still running"

    return {
        job.relative_to(folder).as_posix(): cause(job / ERROR)
        for job in _in_order(jobs)
        if job.is_dir() and not _has_results(job)
    }


def read_sweep(folder: Path) -> Sweep:
    """Read every run at any depth, so that several sweeps in one folder are gathered together."""
    if not folder.is_dir():
        raise InputError(f"sweep: {str(folder)!r} is not a folder")
    finished = (f.parent for f in folder.rglob(METRICS) if (f.parent / ".hydra").is_dir())
    runs, unfinished = [], unfinished_jobs(folder)
    for run in _in_order(filter(_has_results, finished)):
        name = run.relative_to(folder).as_posix()
        try:
            runs += _runs(name, run)
        except InputError as error:
            unfinished[name] = str(error).removeprefix(f"{run}{os.sep}")
    if not runs:
        first = "".join(f". Job {job}: {why}" for job, why in [*unfinished.items()][:1])
        raise InputError(
            f"sweep: {str(folder)!r} holds no finished run, which would have a {METRICS}{first}"
        )
    return Sweep(runs, unfinished)


def unescaped(key: object) -> str:
    return unquote(str(key).replace("$", "%"))


def dotted(nested: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    """The leaves of nested settings, by the dotted names that were typed."""
    for key, value in nested.items():
        name = unescaped(key)
        if isinstance(value, Mapping):
            yield from ((f"{name}.{rest}", leaf) for rest, leaf in dotted(value))
        else:
            yield name, value
