"""What a result was made from: the digests of the files that were read, and the versions."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import file_digest, sha256
from importlib.metadata import version
from pathlib import Path

PACKAGES = ("ddcm-jax", "jax", "jaxlib", "numpy", "scipy", "pandas", "pyarrow", "flax", "optax")
DATA_SUFFIXES = (".csv", ".parquet", ".yaml", ".yml", ".omx")
_INPUTS: ContextVar[dict[str, str | None] | None] = ContextVar("inputs", default=None)


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}


def input_digest(path: Path) -> str | None:
    """SHA-256 of a file, or of the names of a folder's tables, since a new one would be read."""
    if path.is_dir():
        names = sorted(f.name for f in path.iterdir() if f.suffix.lower() in DATA_SUFFIXES)
        return sha256(repr(names).encode()).hexdigest()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def note_input(path: Path) -> None:
    if (inputs := _INPUTS.get()) is not None and str(path) not in inputs:
        inputs[str(path)] = input_digest(path)


@contextmanager
def noting_inputs() -> Iterator[dict[str, str | None]]:
    inputs: dict[str, str | None] = {}
    token = _INPUTS.set(inputs)
    try:
        yield inputs
    finally:
        _INPUTS.reset(token)
