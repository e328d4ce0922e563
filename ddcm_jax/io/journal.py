"""Keep a journal in a folder: one sealed file for each entry, moved into place whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from os import PathLike
from pathlib import Path

from jaxtyping import PyTree

from ddcm_jax.core.errors import InputError
from ddcm_jax.io.output import publish
from ddcm_jax.io.provenance import versions
from ddcm_jax.runtime.hosts import from_first_host, is_first_host
from ddcm_jax.runtime.journal import JOURNAL, Journal
from ddcm_jax.runtime.packing import pack, unpack

VERSION, SUFFIX = 1, ".progress"


def _header() -> bytes:
    """Identify the code and its libraries, so that progress saved by other versions is ignored."""
    return f"ddcm-jax progress {VERSION} {versions()}".encode()


def _sealed(entry: PyTree) -> bytes:
    content = _header() + b"\n" + pack(entry)
    return sha256(content).digest() + content


def _save(folder: Path, entries: dict[str, PyTree]) -> None:
    for name, entry in entries.items() if is_first_host() else ():
        publish(folder, {name + SUFFIX: _sealed(entry)})


def journal_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def _load(folder: Path) -> dict[str, PyTree]:
    files = journal_files(folder) if is_first_host() else []
    entries, own = {}, from_first_host(_header())
    for name, sealed in from_first_host({file.stem: file.read_bytes() for file in files}).items():
        seal, content = sealed[:32], sealed[32:]
        if sha256(content).digest() != seal:
            raise InputError(
                f"{folder / (name + SUFFIX)}: this saved progress is damaged. Delete the file, "
                "and that part of the work will be done again"
            )
        header, _, packed = content.partition(b"\n")
        if header == own:
            entries[name] = unpack(packed)
    return entries


@contextmanager
def resumable(folder: str | PathLike[str]) -> Iterator[None]:
    """Save the progress of the calls in a `with` block, and resume from any saved earlier.

    The progress is removed once the block ends without an error, so save results inside it.

    Args:
        folder: Where the progress is kept.

    Yields:
        Nothing, once any earlier progress has been read.
    """
    path = Path(folder).expanduser()
    journal = Journal(_load(path), partial(_save, path))
    token = JOURNAL.set(journal)
    try:
        yield
    except InputError:
        raise
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            journal.save()
        raise
    finally:
        JOURNAL.reset(token)
    for file in journal_files(path) if is_first_host() else ():
        file.unlink()
