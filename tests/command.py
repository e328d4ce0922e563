"""Run the command in a new process, forked from one that has already paid for the imports."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

import jax

from ddcm_jax.cli.entry import main
from ddcm_jax.runtime import journal
from tests.regions import ROOT

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["ddcm_jax.cli.main", "pytest"])


def _main(folder, arguments, outputs):
    os.chdir(folder)
    for number in (1, 2):
        os.dup2(os.open(Path(outputs, str(number)), os.O_WRONLY | os.O_CREAT), number)
    sys.argv = ["ddcm", *arguments]
    jax.config.update("jax_disable_most_optimizations", True)
    journal.SAVE_EVERY_SECONDS = 0.2
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    main()


class Command:
    def __init__(self, folder, *arguments):
        self.outputs = TemporaryDirectory()
        self.process = FORKS.Process(target=_main, args=(folder, arguments, self.outputs.name))
        self.process.start()

    def wait(self):
        self.process.join()
        with self.outputs as folder:
            texts = [Path(folder, name).read_text(encoding="utf-8") for name in "12"]
        return CompletedProcess([], self.process.exitcode, *texts)


def run_installed(folder, *arguments, **environment):
    """As a user's shell would, without the tests' settings of XLA and its cache."""
    own = {k: v for k, v in os.environ.items() if not k.startswith(("XLA_", "JAX_"))}
    own.setdefault("XDG_CACHE_HOME", str(folder / "cache"))
    own |= {"PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, "-m", "ddcm_jax", *arguments]
    return subprocess.run(command, cwd=folder, env=own, capture_output=True, text=True)
