"""`task=summarize`"""

from pathlib import Path

from ddcm_jax.api.sweeps import summarize
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.output import Content
from ddcm_jax.io.runs import read_sweep
from ddcm_jax.report.summary import summary_chart, summary_page


def run(config: Config) -> TaskOutput:
    if config.sweep is None:
        raise InputError("sweep: task=summarize needs the folder of a sweep, as in sweep=runs/mine")
    sweep = read_sweep(Path(config.sweep).expanduser())
    summary = summarize(sweep, config.metric, config.baseline)
    files: dict[str, Content] = {
        "runs.csv": [summary.runs],
        "differences.csv": None if summary.differences is None else [summary.differences],
        "summary.svg": str(summary_chart(summary, summary.metric)),
        "summary.html": summary_page(Path(config.sweep).resolve().name, summary),
        "summary.csv": [summary.groups],
    }
    shown = summary.groups[summary.groups.metric == summary.metric].drop(columns="metric")
    lines = [
        f"{summary.metric} in {len(summary.runs):,} runs, with 95% intervals over seeds",
        shown.to_string(index=False, float_format="{:.4g}".format, na_rep=""),
        *(f"Run {name} has no results: {cause}" for name, cause in sweep.unfinished.items()),
    ]
    return files, "\n".join(lines)
