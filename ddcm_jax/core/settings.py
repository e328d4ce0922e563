"""The one check of settings: types and limits are declared, and pydantic enforces them.

A group of settings is a dataclass that derives from `Settings`, with limits in its annotations.
Hydra reads the same dataclasses.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from numbers import Integral
from typing import Annotated, get_type_hints

import numpy as np
from annotated_types import Ge, Gt, Interval
from pydantic import (
    AfterValidator,
    AllowInfNan,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
)
from typing_extensions import TypeForm

from ddcm_jax.core.cells import parse_clock_setting
from ddcm_jax.core.errors import InputError, suggestion

MAX_SEEDS = 256


class Settings:
    """The base of a dataclass of settings. It refuses names that the dataclass lacks."""

    __pydantic_config__ = ConfigDict(extra="forbid")


def between(least: float, most: float) -> Interval:
    return Interval(ge=least, le=most)


@cache
def one_of(kind: str, *names: str) -> AfterValidator:
    """Make a validator that accepts only `names`. Its message calls them a `kind`."""

    def known(name: str) -> str:
        if name not in names:
            raise ValueError(f"unknown {kind} {name!r}.{suggestion(name, names)}")
        return name

    return AfterValidator(known)


@cache
def parsed(parse: Callable[[str], object]) -> BeforeValidator:
    """Read a value as text first, in the way that a table's cell is read."""
    return BeforeValidator(lambda value: parse(str(value)))


def _whole(value: object) -> object:
    if not isinstance(value, Integral):
        raise ValueError(f"{value!r} is not a whole number")
    return value


def _clock_text(text: str) -> str:
    parse_clock_setting(text)
    return text


# Hydra cannot read the aliases of the `type` statement.
Finite = Annotated[float, AllowInfNan(False)]
Positive = Annotated[Finite, Gt(0)]
NotNegative = Annotated[Finite, Ge(0)]
Fraction = Annotated[float, between(0, 1)]
ClockTime = Annotated[str, parsed(_clock_text)]
Seed = Annotated[int, between(0, 2**64 - 1)]
WHOLE = BeforeValidator(_whole)  # pydantic alone would take "5" and 5.0
_adapter: Callable[[object], TypeAdapter] = cache(TypeAdapter)


def checked[Value](name: str, value: object, kind: TypeForm[Value], *limits: object) -> Value:
    """Convert a setting, or a dictionary of settings, to `kind`.

    Raises:
        InputError: For a value outside its type or limits. The message begins with `name`.
    """
    try:
        return _adapter(Annotated[kind, *limits] if limits else kind).validate_python(value)
    except ValidationError as errors:
        # A misspelt name also makes the right one missing, so it is reported first.
        error = min(errors.errors(), key=lambda own: own["type"] == "missing")
    place = ".".join(filter(None, [name, *(key for key in error["loc"] if isinstance(key, str))]))
    match error["type"]:
        case "value_error":
            cause = str(error["ctx"]["error"])
        case "missing":
            cause = "it is missing"
        case "unexpected_keyword_argument":
            *groups, key = map(str, error["loc"])
            owner = reduce(lambda outer, group: get_type_hints(outer)[group], groups, kind)
            cause = f"unknown setting.{suggestion(key, get_type_hints(owner))}"
        case _:
            cause = f"{error['msg'].replace('Input', 'it', 1)}, and is {error['input']!r}"
    raise InputError(f"{place}: {cause}" if place else cause)


def whole_number(name: str, value: object, least: int, most: int) -> int:
    return checked(name, value, int, between(least, most), WHOLE)


def check_batch_size(batch_size: object, most: int = 2**31) -> None:
    if batch_size is not None:
        checked("batch_size", batch_size, int, between(1, most), WHOLE)


def checked_seeds(seed: int | Sequence[int]) -> list[int]:
    """Check one seed or several, and return them as a list."""
    seeds = checked("seed", seed if np.ndim(seed) else [seed], list[Seed])
    if not 0 < len(set(seeds)) == len(seeds) <= MAX_SEEDS:
        raise InputError(f"seeds: give from 1 to {MAX_SEEDS} seeds, each of them once")
    return seeds
