"""Decide whether a job may use its folder, and hold the folder while the job runs."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ddcm_jax.cli.config import HOW_TO_RUN, Config
from ddcm_jax.cli.saving import earlier_run
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.journal import journal_files
from ddcm_jax.io.output import STAGING, publish
from ddcm_jax.io.provenance import changed_inputs, versions
from ddcm_jax.io.runs import CONFIG, METRICS, PROVENANCE, parse_settings, read_record, read_settings

PROGRESS = ".progress"


class Occupied(InputError):
    """The folder belongs to another run, so not even an error file may be written to it."""


def _other_setting(file: Path, settings: str) -> str | None:
    then, now = read_settings(file), parse_settings(settings)
    for name in now | then:
        if then.get(name) != now.get(name) and name.partition(".")[0] not in HOW_TO_RUN:
            return f"{name} was {then.get(name)}"
    return None


def _other_origin(folder: Path) -> str | None:
    record = read_record(folder / PROVENANCE, json.loads, dict)
    if changed := changed_inputs(record.get("inputs", {})):
        return f"{changed[0]} has changed"
    return "the code or its libraries differ" if record.get("versions") != versions() else None


def _is_finished(folder: Path, config: Config, settings: str) -> bool:
    """Say whether the folder holds this job's results, and refuse one with another job's."""
    task, files, unedited = earlier_run(folder)
    if not files or not any((folder / name).exists() for name in (METRICS, files[-1])):
        return False
    if task != config.task:  # its other files would stay, without their record
        raise Occupied(f"{folder} holds the results of task={task}. Name a new folder")
    if config.overwrite:
        return False
    # A summary is always redone, since its sweep may have gained runs.
    afresh = config.task == "summarize" or config.profile
    other = "an earlier release made them"
    if (folder / PROVENANCE).is_file() and (folder / CONFIG).is_file():
        other = _other_setting(folder / CONFIG, settings) or _other_origin(folder) or ""
    if other:
        raise Occupied(
            f"{folder} holds another run's results: {other}. Name a new folder, "
            "or add overwrite=true to replace them"
        )
    return not afresh and len(unedited) == len(files)


def _take_over_progress(progress: Path, config: Config, settings: str) -> None:
    if journal_files(progress) and (progress / "config.yaml").is_file():
        if not (other := _other_setting(progress / "config.yaml", settings)):
            print(f"ddcm: going on from the progress in {progress.parent}", file=sys.stderr)
        elif not config.overwrite:
            raise Occupied(
                f"{progress.parent} holds another run's progress: {other}. Name a "
                "new folder, or add overwrite=true to give that run up"
            )
        else:
            for file in journal_files(progress):
                file.unlink()
    publish(progress, {"config.yaml": settings})


@contextmanager
def claimed(folder: Path, config: Config, settings: str) -> Iterator[bool]:
    """Lock the folder and yield whether the job has finished. Only saved progress is kept."""
    progress = folder / PROGRESS
    try:
        lock = FileLock(progress / "lock", timeout=0).acquire()
    except Timeout:
        raise Occupied(f"{folder}: another run is using it now") from None
    try:
        with lock:
            if not (finished := _is_finished(folder, config, settings)):
                _take_over_progress(progress, config, settings)
            for left_by_a_kill in folder.glob(f"{STAGING}*"):
                shutil.rmtree(left_by_a_kill)
            yield finished
    finally:
        if not journal_files(progress):
            shutil.rmtree(progress, ignore_errors=True)
