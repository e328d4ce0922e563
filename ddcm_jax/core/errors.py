"""The error that users are meant to read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """An error in a user's input, whose message names the file or setting, place and cause."""


@contextmanager
def damage_reported(file: object, kind: str) -> Iterator[None]:
    """Report any failure to decode a binary file. One flipped bit can raise nearly anything."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:  # the system's own, as for permissions
            raise InputError(f"{file}: cannot be read: {error.strerror}") from None
        raise InputError(f"{file}: it is damaged, or is not {kind}") from error


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all if they are few."""
    names = list(known)
    by_lower_case = {known_name.lower(): known_name for known_name in names}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7):
        return f" Did you mean {by_lower_case[nearest[0]]!r}?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 12 else ""
