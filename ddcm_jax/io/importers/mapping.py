"""A mapping file: nested text, read with messages that name the place. It cannot run code."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from annotated_types import Gt

from ddcm_jax.core.cells import parse_flag, parse_number, parse_time
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import checked, one_of, parsed
from ddcm_jax.io.folder import DATA
from ddcm_jax.io.settings import read_yaml

BUNDLED = {file.stem: file for file in sorted((DATA / "mappings").glob("*.yaml"))}
NOTHING = ("", "null", "~", "None")
# An extending mapping replaces these whole. Merged, a sum would keep the terms that it left out.
WHOLE = frozenset(
    ["minutes", "wait", "cost", "size", "kilometres", "periods", "when", "unless", "segments"]
)


@dataclass(frozen=True)
class Setting:
    """A part of a mapping. An absent one has the value None, and is false."""

    source: str
    path: str
    value: Any
    own: Any = None  # the part that the user wrote, which must not be ignored

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Setting:
        if self and not isinstance(self.value, dict):
            self.fail("it must hold names, each with a colon and its value")
        value, own = (self.value or {}).get(key), (self.own or {}).get(key)
        path = f"{self.path}.{key}".lstrip(".")
        return Setting(self.source, path, _or_none(value), _or_none(own))

    def __str__(self) -> str:
        return f"{self.path} in {self.source}"

    def fail(self, cause: str) -> NoReturn:
        raise InputError(f"{self.source}: {self.path or 'at its top'}: {cause}")

    def items(self) -> Iterator[tuple[str, Setting]]:
        self[""]  # fails unless it holds names
        return ((key, self[key]) for key in self.value or {} if self[key])

    def only(self, *keys: str) -> Setting:
        for key, part in self.items():
            checked(f"{self.source}: {part.path}", key, str, one_of("setting", *keys))
        return self

    def each(self) -> list[Setting]:
        """Return the entries of a list setting. A single value counts as a list of one."""
        values = self.value if isinstance(self.value, list) else [self.value] * bool(self)
        return [Setting(self.source, self.path, value) for value in values]

    def text(self, default: str | None = None) -> str:
        if not isinstance(value := self.value if self else default, str):
            self.fail("it must be one value" if self else "it is missing")
        return value.strip()

    def texts(self) -> list[str]:
        return [own.text() for own in self.each()]

    def _checked(self, default: object, *limits: object) -> float:
        text = self.text(None if default is None else str(default))
        return checked(f"{self.source}: {self.path}", text, float, *limits)

    def number(self, default: float | None = None) -> float:
        return self._checked(default, parsed(parse_number))

    def positive(self, default: float | None = None) -> float:
        return self._checked(default, Gt(0), parsed(parse_number))

    def time(self, default: str | None = None) -> float:
        return self._checked(default, parsed(parse_time))

    def flag(self, default: bool) -> bool:
        return self._checked(default, parsed(parse_flag)) > 0

    def factors(self) -> dict[str, float]:
        """Read a weighted sum, as the factor of each name."""
        return {name: factor.number() for name, factor in self.items()}

    def among(self, columns: Iterable[str]) -> str | None:
        """The first of the listed names that is one of `columns`."""
        found = set(columns)
        return next((name for name in map(name_key, self.texts()) if name in found), None)

    def optional_column(self, source: str, columns: Iterable[str]) -> str | None:
        return self.column_of(source, columns) if self.own else self.among(columns)

    def column_of(self, source: str, columns: Iterable[str]) -> str:
        if (name := self.among(columns := list(columns))) is None:
            raise InputError(
                f"{source}: it has no column {' or '.join(self.texts()) or 'for ' + self.path}. "
                f"Set {self} to one of: {', '.join(columns)}"
            )
        return name


def _or_none[Value](value: Value) -> Value | None:
    return None if value in NOTHING else value


def _merged(base: object, own: Setting) -> object:
    if not (isinstance(base, dict) and isinstance(own.value, dict)):
        return own.value
    spelling = {name_key(key): key for key in base}
    for key in own.value:
        if key not in base and (name_key(key) in spelling or not own[key]):
            own[key].fail(f"the extended mapping has no such entry.{suggestion(key, base)}")
    parts = {k: own[k].value if k in WHOLE else _merged(base.get(k), own[k]) for k in own.value}
    return base | parts


def load_mapping(source: str | PathLike[str]) -> Setting:
    """Read a mapping by its bundled name or its file, merged with any that it extends."""
    name = str(source)
    file = BUNDLED.get(name) or Path(source).expanduser()
    if not file.is_file():
        raise InputError(f"mapping: {name!r} is neither a file nor one of {', '.join(BUNDLED)}")
    content = read_yaml(file)
    own = Setting(f"the mapping {name}", "", content, None if name in BUNDLED else content)
    if not (parent := own["extends"]):
        return own
    if parent.text() not in BUNDLED:
        parent.fail(f"unknown mapping {parent.text()!r}.{suggestion(parent.text(), BUNDLED)}")
    merged = _merged(load_mapping(parent.text()).value | {"extends": None}, own)
    assert isinstance(merged, dict)
    return Setting(own.source, "", merged | {"extends": None}, own.own)
