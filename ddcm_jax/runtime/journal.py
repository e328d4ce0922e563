"""What a run has finished so far. A resumed run recalls it, and does the rest."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from threading import Lock

from jaxtyping import PyTree

from ddcm_jax.runtime.packing import digest

SAVE_EVERY_SECONDS = 10.0


class Journal:
    """A store of finished work. Each entry is named by a digest of its inputs, so none is stale."""

    def __init__(
        self, earlier: dict[str, PyTree], save: Callable[[dict[str, PyTree]], None]
    ) -> None:
        self.earlier, self.recalled_seconds = earlier, 0.0
        self._save, self._unsaved, self._lock = save, dict[str, PyTree](), Lock()
        self._saved_at = time.monotonic()

    def note(self, name: str, entry: PyTree) -> None:
        """Add or replace an entry. It is saved later, so the caller must not mutate it."""
        with self._lock:
            self._unsaved[name] = entry
        if time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            self.save()

    def save(self) -> None:
        with self._lock:
            if self._unsaved:
                self._save(self._unsaved)
            self._unsaved, self._saved_at = {}, time.monotonic()


JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


class JournalSection:
    """The journal's entries for one piece of work. Without a journal it keeps nothing."""

    def __init__(self, identity: Callable[[], PyTree] | None) -> None:
        self.journal = JOURNAL.get() if identity else None
        self.prefix = digest(identity())[:32] if identity and self.journal else ""

    def has(self, key: object) -> bool:
        return self.journal is not None and f"{self.prefix}-{key}" in self.journal.earlier

    def recall(self, key: object) -> PyTree:
        """Remove and return an earlier run's entry, or None if there is no such entry."""
        return self.journal.earlier.pop(f"{self.prefix}-{key}", None) if self.journal else None

    def count_seconds(self, seconds: float) -> None:
        """Add the time that recalled work once took to `work_seconds`."""
        if self.journal:
            self.journal.recalled_seconds += seconds

    def keep(self, key: object, entry: PyTree) -> None:
        if self.journal:
            self.journal.note(f"{self.prefix}-{key}", entry)


def work_seconds() -> float:
    """A clock that also counts the time that recalled work once took."""
    journal = JOURNAL.get()
    return time.perf_counter() + (journal.recalled_seconds if journal else 0)
