"""Put a job's files in its folder. Only an earlier run's unedited files are ever replaced."""

import json
from collections.abc import Mapping
from pathlib import Path

from ddcm_jax.config import Config
from ddcm_jax.errors import InputError, suggestion
from ddcm_jax.io.output import Content, publish
from ddcm_jax.io.runs import METRICS, read_record

FORMATS = ("csv", "parquet")
MANIFEST = ".hydra/files.json"
# Their folders become inputs, where any other table would be read too.
NEED_OWN_FOLDER = ("estimate", "import_region", "import_fleet", "make_fleet")
SLACK_SECONDS = 2  # the coarsest clock of a file system


class RunFolder:
    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        if config.format not in FORMATS:
            hint = suggestion(config.format, FORMATS)
            raise InputError(f"format: unknown format {config.format!r}.{hint}")
        if path.is_file():
            raise InputError(f"hydra.run.dir: {path} is a file; name a folder")
        if config.task in NEED_OWN_FOLDER:
            task, written = self._earlier()
            self._spare(
                {file.name for file in path.glob("[!.]*")}
                - (written if task == config.task else set())
            )

    def _earlier(self) -> tuple[str | None, set[str]]:
        """The earlier run's task, and those of its files that are still as it wrote them."""
        if not (manifest := self.path / MANIFEST).is_file():
            return None, set()
        record, then = read_record(manifest, json.loads, dict), manifest.stat().st_mtime
        files = (file for file in self.path.glob("*") if file.name in record.get("files", []))
        return record.get("task"), {
            f.name for f in files if f.stat().st_mtime <= then + SLACK_SECONDS
        }

    def _spare(self, names: set[str]) -> None:
        for name in sorted(names)[:1]:
            raise InputError(
                f"hydra.run.dir: {self.path / name} is not from an earlier run of this task, or "
                "has been edited since, and might be overwritten. Name a new folder"
            )

    def save(self, files: Mapping[str, Content], settings: Mapping[str, str]) -> None:
        """Tables take the run's format. What the same task wrote before, and not now, goes."""
        suffix, (task, written) = self.config.format, self._earlier()
        present: dict[str, Content] = {
            name.removesuffix("csv") + suffix if name.endswith(".csv") else name: content
            for name, content in files.items()
            if content is not None
        }
        self._spare({name for name in present if (self.path / name).exists()} - written)
        stale = dict.fromkeys(written - present.keys() if task == self.config.task else ())
        manifest = json.dumps({"task": self.config.task, "files": list(present)})
        last = {METRICS: present.pop(METRICS)} if METRICS in present else {}
        publish(self.path, {**stale, **settings, **present, MANIFEST: manifest, **last})
