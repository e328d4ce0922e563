"""One job of the command: check its settings, claim its folder, run its task and save."""

import json
from contextlib import ExitStack
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from ddcm_jax.cli.claiming import PROGRESS, Occupied, claimed
from ddcm_jax.cli.config import HOW_TO_RUN, Config
from ddcm_jax.cli.launching import choose_devices
from ddcm_jax.cli.saving import RunFolder
from ddcm_jax.cli.tasks import (
    accessibility,
    calibrate,
    compare,
    dispatch,
    estimate,
    imports,
    learn,
    simulate,
    summarize,
)
from ddcm_jax.cli.tracing import with_trace
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import checked, one_of
from ddcm_jax.io.journal import resumable
from ddcm_jax.io.provenance import noting_inputs, versions
from ddcm_jax.io.runs import CONFIG, OVERRIDES, PROVENANCE
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.hosts import from_first_host, is_first_host
from ddcm_jax.training.presets import learner_settings
from ddcm_jax.training.presets.base import Learner

TASKS = {
    "simulate": simulate.run,
    "learn": learn.run,
    "dispatch": dispatch.run,
    "estimate": estimate.run,
    "compare_estimates": estimate.compare_runs,
    "calibrate": calibrate.run,
    "compare": compare.run,
    "accessibility": accessibility.run,
    "import_region": imports.region,
    "import_fleet": imports.fleet,
    "make_fleet": imports.hailing,
    "summarize": summarize.run,
}
# The settings that only some tasks read.
READERS = {
    "diaries estimate": ["estimate"],
    "scenario edit covariance all_errors elasticities": ["compare"],
    "runs": ["compare_estimates"],
    "by": ["simulate", "estimate", "compare"],
    "targets": ["calibrate"],
    "accessibility": ["accessibility"],
    "source mapping": ["import_region", "import_fleet"],
    "demand": ["import_fleet", "make_fleet"],
    "weekdays replay_share": ["import_fleet"],
    "mode": ["make_fleet"],
    "cars": ["dispatch", "learn", "import_fleet", "make_fleet"],
    "export": ["simulate", "compare", "accessibility", "dispatch", "learn"],
    "seeds tensorboard": ["learn"],
    "forecast actual replay evaluate.hindsight": ["dispatch", "learn"],
}


def _checked(composed: DictConfig) -> tuple[Config, str]:
    """The settings, and their record."""
    learner = OmegaConf.select(composed, "learner.name", default="neural")
    # Merging again rejects the misspellings that Hydra lets through after a "+".
    schema = OmegaConf.structured(Config(learner=learner_settings(learner, {}, Learner)))
    typed = OmegaConf.merge(schema, OmegaConf.to_container(composed))
    config = checked("", OmegaConf.to_container(typed, resolve=True), Config)
    config.learner = learner_settings(learner, config.learner, Learner)
    checked("task", config.task, str, one_of("task", *TASKS))
    for names, tasks in READERS.items():
        if config.task not in tasks:
            config.refuse(names.split(), f"it is for task={' or '.join(tasks)}")
    if not config.profile:
        config.refuse(["profile_seconds"], "add profile=true")
    for name in HOW_TO_RUN:  # so that a repeat from the record overwrites nothing
        OmegaConf.update(typed, name, schema[name], merge=False)
    return config, OmegaConf.to_yaml(typed)


def run_job(composed: DictConfig, path: Path, overrides: list[str]) -> None:
    config, settings = _checked(composed)
    choose_devices(config, path.parent)
    with ExitStack() as stack:
        finished, refusal = False, None
        try:
            if is_first_host():  # which alone writes
                folder = RunFolder(path, config)
                finished = stack.enter_context(claimed(path, config, settings))
        except InputError as error:
            refusal = error
        finished, refused = from_first_host([finished, refusal and str(refusal)])
        if refused:
            raise refusal or Occupied(refused)
        if finished:
            print(f"This run's results are already in {path}; add overwrite=true to run it again")
            return

        inputs = stack.enter_context(noting_inputs())
        stack.enter_context(resumable(path / PROGRESS))
        task = TASKS[config.task]
        files, summary = with_trace(task, config) if config.profile else task(config)
        if is_first_host():
            origin = {"versions": versions(), "device": device_name(), "inputs": inputs}
            records = {
                CONFIG: settings,
                OVERRIDES: OmegaConf.to_yaml(overrides),
                PROVENANCE: json.dumps(origin, indent=2) + "\n",
            }
            folder.save(files, records)
            print(f"{summary}\nResults are in {path}")
