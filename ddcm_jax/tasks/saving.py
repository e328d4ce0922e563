"""Where a job's files go, in which format, and what they may replace."""

from collections.abc import Mapping
from pathlib import Path

from ddcm_jax.config import Config
from ddcm_jax.errors import InputError, suggestion
from ddcm_jax.exporting import activitysim, matsim, omx
from ddcm_jax.io.output import Content
from ddcm_jax.io.runs import CONFIG
from ddcm_jax.io.settings import read_yaml

FORMATS = ("csv", "parquet")
# Their files are named like inputs, so they would overwrite a user's own.
WRITE_INPUTS = ("estimate", "import_region", "import_fleet", "make_fleet")
EXPORTED = {
    "omx": [omx.FILE_NAME],
    "matsim": [matsim.FILE_NAME],
    "activitysim": activitysim.FILE_NAMES,
}


def earlier_run(config: Config, folder: Path) -> dict:
    """The settings of any run that is in the folder. It checks that this one may go there."""
    if config.format not in FORMATS:
        raise InputError(
            f"format: unknown format {config.format!r}.{suggestion(config.format, FORMATS)}"
        )
    earlier = read_yaml(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    earlier = earlier if isinstance(earlier, dict) else {}
    taken = [file for file in folder.glob("*") if not file.name.startswith(".")]
    if config.task in WRITE_INPUTS and taken and earlier.get("task") != config.task:
        raise InputError(
            f"hydra.run.dir: {folder} holds other files, such as {taken[0].name}, and "
            f"task={config.task} might overwrite them. Name a new folder"
        )
    return earlier


def in_format(config: Config, earlier: dict, files: Mapping[str, Content]) -> dict[str, Content]:
    """With the tables' suffixes set, and with the earlier run's other versions marked to go."""

    def named(name: str, suffix: str) -> str:
        return name.removesuffix("csv") + suffix if name.endswith(".csv") else name

    exported = [name for kind in earlier.get("export", []) for name in EXPORTED.get(kind, [])]
    own = [*exported, *files] if earlier.get("task") == config.task else []
    stale: dict[str, Content] = dict.fromkeys(named(n, earlier.get("format", "csv")) for n in own)
    absent = {named(name, config.format): None for name in files}
    present = {named(n, config.format): part for n, part in files.items() if part is not None}
    gone = {name: None for name in stale | absent if name not in present}
    return gone | present
