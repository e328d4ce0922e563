"""The `ddcm` command."""

import gc
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import cast

import hydra
import jax
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from platformdirs import user_cache_path
from yaml import YAMLError

from ddcm_jax.config import Config
from ddcm_jax.errors import InputError, suggestion
from ddcm_jax.learners import LEARNERS, learner_settings
from ddcm_jax.learners.base import Learner
from ddcm_jax.overrides import explain, for_hydra
from ddcm_jax.tasks import compare, dispatch, estimate, imports, learn, simulate, summarize
from ddcm_jax.tasks.saving import RunFolder

TASKS = {
    "simulate": simulate.run,
    "learn": learn.run,
    "dispatch": dispatch.run,
    "estimate": estimate.run,
    "compare": compare.run,
    "import_region": imports.region,
    "import_fleet": imports.fleet,
    "make_fleet": imports.hailing,
    "summarize": summarize.run,
}
# The settings that only some tasks read.
READERS = {
    "diaries estimate": ["estimate"],
    "scenario edit covariance elasticities": ["compare"],
    "source mapping": ["import_region", "import_fleet"],
    "demand": ["import_fleet", "make_fleet"],
    "weekdays": ["import_fleet"],
    "mode": ["make_fleet"],
    "cars": ["dispatch", "learn", "import_fleet", "make_fleet"],
    "export": ["simulate"],
}
PACKAGE = Path(__file__).parent
# A wheel has the folder inside the package, and a checkout has it at the top.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"
CACHE_BYTES = 2**29


def run_job(composed: DictConfig) -> None:
    job = HydraConfig.get()
    learner = OmegaConf.select(composed, "learner.name", default="neural")
    # Merging again rejects the misspellings that Hydra lets through after a "+".
    schema = OmegaConf.structured(Config(learner=learner_settings(learner, {}, Learner)))
    typed = OmegaConf.merge(schema, OmegaConf.to_container(composed))
    config = cast(Config, OmegaConf.to_object(typed))
    if config.task not in TASKS:
        raise InputError(f"task: unknown task {config.task!r}.{suggestion(config.task, TASKS)}")
    for names, tasks in READERS.items():
        if config.task not in tasks:
            config.refuse(names.split(), f"it is for task={' or '.join(tasks)}")
    folder = RunFolder(Path(job.runtime.output_dir), config)
    files, summary = TASKS[config.task](config)
    record = {
        ".hydra/config.yaml": OmegaConf.to_yaml(typed),
        ".hydra/overrides.yaml": OmegaConf.to_yaml(job.overrides.task),
    }
    folder.save(files, record)
    print(f"{summary}\nResults are in {job.runtime.output_dir}")


def use_compilation_cache() -> None:
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("ddcm-jax")))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def reported(action: Callable[[], object]) -> bool:
    """Run `action`. If the user's input stops it, say why in one line and return False."""
    try:
        action()
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        print(f"ddcm: {explain(error)}", file=sys.stderr)
    except (InputError, OSError) as error:  # second, because some of Hydra's are OSErrors too
        print(f"ddcm: {error}", file=sys.stderr)
    else:
        return True
    return False


def main() -> None:
    ConfigStore.instance().store("schema", Config)
    for name, settings in LEARNERS.items():
        ConfigStore.instance().store(name, settings, group="learner")
    use_compilation_cache()
    # Tracing makes many small objects, and collecting them often takes a quarter of its time.
    gc.freeze()
    gc.set_threshold(50_000)
    logging.getLogger("jax").setLevel(logging.WARNING)  # Hydra would print its search for a TPU
    sys.argv[1:] = for_hydra(sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them
    succeeded = []

    @hydra.main(str(CONF), "ddcm", version_base="1.3")
    def each_job(composed: DictConfig) -> None:
        succeeded.append(reported(lambda: run_job(composed)))

    try:
        succeeded.append(reported(each_job))
    except KeyboardInterrupt:
        print("ddcm: interrupted", file=sys.stderr)
        sys.exit(130)
    sys.exit(0 if all(succeeded) else 1)
