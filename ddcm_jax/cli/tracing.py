"""Record a profiler trace of a task, for `profile=true`."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from ddcm_jax.cli.config import Config
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.io.output import Content
from ddcm_jax.runtime.devices import own_devices
from ddcm_jax.runtime.tracing import traced

PROCESSOR_SECONDS, ACCELERATOR_SECONDS = 0.25, 10.0
# XProf looks for its file at this depth.
FILES = {"xplane.pb": "trace/plugins/profile/run/ddcm.xplane.pb", "json.gz": "trace/trace.json.gz"}


def with_trace(task: Callable[[Config], TaskOutput], config: Config) -> TaskOutput:
    seconds = config.profile_seconds
    if seconds is None:
        seconds = PROCESSOR_SECONDS if own_devices()[0].platform == "cpu" else ACCELERATOR_SECONDS
    with TemporaryDirectory() as folder:
        with traced(Path(folder), seconds):
            files, summary = task(config)
        trace: dict[str, Content] = {
            name: file.read_bytes()
            for suffix, name in FILES.items()
            for file in Path(folder).rglob(f"*.{suffix}")
        }
    note = f"  trace/ holds a trace, up to {seconds:g} s into the kernels. Tracing slows a run"
    return trace | files, f"{summary}\n{note}"
