"""What a result was made from: the digests of the files that were read, and the versions."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from hashlib import file_digest, sha256
from importlib.metadata import version
from pathlib import Path

PACKAGES = ("ddcm-jax", "jax", "jaxlib", "numpy", "scipy", "pandas", "pyarrow", "flax", "optax")
DATA_SUFFIXES = (".csv", ".parquet", ".yaml", ".yml", ".omx")
_INPUTS: ContextVar[dict[str, str | None] | None] = ContextVar("inputs", default=None)
ANY_SUFFIX = ".*"


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python and the libraries, and a digest of this package's source."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = sha256("".join(map(file_sha256, sources)).encode()).hexdigest()
    libraries = {name: version(name) for name in PACKAGES}
    return {"python": platform.python_version(), **libraries, "code": code}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def input_digest(path: Path) -> str | None:
    """Hash a file's content, or the names of the tables in a folder or at `FOLDER/NAME.*`."""
    if path.is_file():
        return file_sha256(path)
    found = path.glob("*")
    if path.suffix == ANY_SUFFIX:
        found = path.parent.glob(path.name, case_sensitive=False)
    names = sorted(file.name for file in found if file.suffix.lower() in DATA_SUFFIXES)
    return sha256(repr(names).encode()).hexdigest() if names else None


def changed_inputs(inputs: Mapping[str, str | None]) -> list[str]:
    return [name for name, digest in inputs.items() if input_digest(Path(name)) != digest]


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


class LastLoaded[Loaded]:
    """A cache of one entry, so that a sweep's jobs share an input while its files are unchanged."""

    def __init__(self) -> None:
        self.last: tuple[object, dict[str, str | None], Loaded] | None = None

    def __call__(self, key: object, load: Callable[[], Loaded]) -> Loaded:
        if not (self.last and self.last[0] == key and not changed_inputs(self.last[1])):
            self.last = None  # to free its memory first
            with noting_inputs() as inputs:
                self.last = (key, inputs, load())
        if (outer := _INPUTS.get()) is not None:
            outer |= self.last[1]
        return self.last[2]
