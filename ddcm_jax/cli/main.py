"""The `ddcm` command."""

import atexit
import gc
import logging
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import hydra
import jax
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from platformdirs import user_cache_path
from yaml import YAMLError

from ddcm_jax.cli.claiming import PROGRESS, Occupied
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.entry import CONF
from ddcm_jax.cli.job import run_job
from ddcm_jax.cli.overrides import explain, for_hydra
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.journal import journal_files
from ddcm_jax.io.output import publish
from ddcm_jax.io.provenance import versions
from ddcm_jax.io.runs import ERROR, ERROR_FOOTER, METRICS, has_error, unfinished_jobs
from ddcm_jax.runtime.kernel_store import STORE
from ddcm_jax.training.presets import LEARNERS

CACHE_BYTES = 2**29


class JobFailed(Exception):
    """A sweep's job failed and has been reported. The arguments are its sweep, job and cause."""


def prepare_process() -> None:
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("ddcm-jax")))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    cache = jax.config.jax_compilation_cache_dir
    if cache and "://" not in cache:
        STORE.folder, STORE.versions = Path(cache, "traces"), versions()
    # Tracing makes many small objects, and collecting them often takes a quarter of its time.
    gc.set_threshold(50_000)
    logging.getLogger("jax").setLevel(logging.WARNING)  # Hydra would print its search for a TPU


def report(error: Exception) -> str:
    """Print and return an error's message, with a traceback unless the input is at fault."""
    if isinstance(error, HydraException | OmegaConfBaseException | YAMLError):
        text = explain(error)  # first, because some of Hydra's are OSErrors too
    elif type(error).__module__.startswith("submitit."):
        state = re.search(r"\(state: (.*?)\)", str(error))
        log = re.search(r"path (.*)_result\.pkl", str(error))
        text = (
            f"Slurm gave no result for a job{f', which is {state[1]}' if state else ''}. "
            f"{f'Its log is {log[1]}_log.err. ' if log else str(error).partition(chr(10))[0] + ' '}"
            "Raise hydra.launcher.mem_gb or timeout_min if it ran out, and repeat the command "
            "with the sweep's folder as hydra.run.dir"
        )
    elif isinstance(error, FileExistsError):
        text = f"{error.filename}: it is a file; name a folder"
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    elif isinstance(error, InputError | OSError):
        text = str(error)
    else:
        summary = traceback.format_exception_only(error)[0].splitlines()[0]
        text = "\n".join([summary, "".join(traceback.format_exception(error))])
    print(f"ddcm: {text}", file=sys.stderr)
    return text


def leave(status: int) -> NoReturn:
    if jax.distributed.is_initialized():  # an orderly exit would wait for the other hosts
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def each_job(composed: DictConfig) -> None:
    """Run one job and report its failure. A launcher may call this in another process."""
    prepare_process()
    job = HydraConfig.get()
    folder, overrides = Path(job.runtime.output_dir), list(job.overrides.task)
    sweep = folder.parent if job.mode == RunMode.MULTIRUN else None
    try:
        if composed.get("gpus") is not None and not sweep:
            cause = "it is for a sweep with hydra/launcher=gpus; one run uses them all"
            raise InputError(f"gpus: {cause}")
        run_job(composed, folder, overrides)
    except KeyboardInterrupt:
        if sweep or journal_files(folder / PROGRESS):
            hint = f"to go on, run the same command with hydra.run.dir={sweep or folder}"
            raise KeyboardInterrupt(hint) from None
        raise
    except Exception as error:
        text = report(error)
        if not sweep:
            leave(1)
        is_own = composed.get("overwrite") or not (folder / METRICS).exists()
        if is_own and not isinstance(error, Occupied):
            with suppress(OSError):  # the disk may be full
                publish(folder, {ERROR: f"{text}\n\n{ERROR_FOOTER} {' '.join(overrides)}\n"})
        raise JobFailed(sweep, folder.name, text.partition("\n")[0]) from None
    if has_error(folder):
        (folder / ERROR).unlink()


def run_command() -> None:
    ConfigStore.instance().store("schema", Config)
    for name, settings in LEARNERS.items():
        ConfigStore.instance().store(name, settings, group="learner")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)  # collecting all that the kernels left would only delay the exit
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them
    try:
        sys.argv[1:] = for_hydra(sys.argv[1:])
        hydra.main(str(CONF), "ddcm")(each_job)()
    except KeyboardInterrupt as stop:
        print("; ".join(["ddcm: interrupted", *stop.args]), file=sys.stderr)
        leave(130)
    except JobFailed as failed:
        sweep, first, its_cause = failed.args
        for job, cause in (unfinished_jobs(sweep) | {first: its_cause}).items():
            print(f"ddcm: job {job} has no results: {cause}", file=sys.stderr)
        leave(1)
    except Exception as error:
        report(error)
        leave(1)
