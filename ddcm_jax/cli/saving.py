"""Put a job's files in its folder. Only an earlier run's unedited files are ever replaced."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ddcm_jax.cli.config import Config
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.output import Content, publish
from ddcm_jax.io.provenance import file_sha256
from ddcm_jax.io.runs import ERROR, METRICS, read_record

MANIFEST = ".hydra/files.json"
# These tasks' folders become inputs, so any other table in them would be read too.
NEED_OWN_FOLDER = ("estimate", "calibrate", "import_region", "import_fleet", "make_fleet")


class Earlier(NamedTuple):
    task: str | None
    files: list[str]  # the last one marks the run as complete
    unedited: set[str]


def earlier_run(folder: Path) -> Earlier:
    if not (manifest := folder / MANIFEST).is_file():
        return Earlier(None, [], set())
    record = read_record(manifest, json.loads, dict)
    listed, digests = [str(name) for name in record.get("files", [])], record.get("sha256", {})
    inside = (name for name in listed if not Path(name).anchor and ".." not in Path(name).parts)
    there = (name for name in inside if (folder / name).is_file())
    unedited = {name for name in there if file_sha256(folder / name) == digests.get(name)}
    return Earlier(record.get("task"), listed, unedited)


class RunFolder:
    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        if path.is_file():
            raise InputError(f"hydra.run.dir: {path} is a file; name a folder")
        if config.task in NEED_OWN_FOLDER:
            task, _, written = earlier_run(path)
            own = {name.partition("/")[0] for name in written if task == config.task}
            self._spare({file.name for file in path.glob("[!.]*")} - own - {ERROR})

    def _spare(self, names: set[str]) -> None:
        for name in sorted(names)[:1]:
            raise InputError(
                f"hydra.run.dir: {self.path / name} is not from an earlier run of this task, or "
                "may have been edited since. It might be overwritten, so move it, or name a new "
                "folder"
            )

    def save(self, files: Mapping[str, Content], records: Mapping[str, str]) -> None:
        """Write the files, with tables in the run's format, and remove this task's stale ones."""
        suffix, (task, _, written) = self.config.format, earlier_run(self.path)
        present: dict[str, Content] = {
            name.removesuffix("csv") + suffix if name.endswith(".csv") else name: content
            for name, content in files.items()
            if content is not None
        }
        self._spare({name for name in present if (self.path / name).exists()} - written)
        stale = dict.fromkeys(written - present.keys() if task == self.config.task else ())
        last = {METRICS: present.pop(METRICS)} if METRICS in present else {}

        def manifest(digests: dict[str, str]) -> dict[str, Content]:
            record = {"task": self.config.task, "files": [*digests], "sha256": digests}
            return {MANIFEST: json.dumps(record)}

        publish(self.path, {**stale, **records, **present, **last}, manifest)
