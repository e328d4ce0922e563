"""The `model.*` settings: their defaults, a region's `region.yaml`, and their checks."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from ddcm_jax.core.cells import parse_clock_setting, parse_number
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.io.provenance import note_input


def _step_minutes(text: str) -> int:
    minutes = parse_number(text)
    if not 1 <= minutes <= DAY_MINUTES / 2 or minutes % 1 or DAY_MINUTES % minutes:
        raise ValueError(f"{minutes:g} is not a whole number of minutes that divides a day evenly")
    return int(minutes)


def _day_start(text: str) -> int:
    minutes = parse_clock_setting(text)
    if minutes >= DAY_MINUTES or minutes % 1:
        raise ValueError(f"{text} is not a whole minute from 00:00 to 23:59")
    return int(minutes)


def _duration_cap(text: str) -> float:
    if (minutes := parse_number(text)) < 0:
        raise ValueError(f"{text} is negative")
    return minutes


def _discount(text: str) -> float:
    if not 0 < (discount := parse_number(text)) <= 1:
        raise ValueError(f"{text} is not above 0 and at most 1")
    return discount


def _precision(text: str) -> str:
    if text not in ("float32", "float64"):
        raise ValueError(f"{text!r} is neither float32 nor float64")
    return text


SETTINGS: dict[str, tuple[Callable[[str], Any], str]] = {
    "step_minutes": (_step_minutes, "15"),
    "day_start": (_day_start, "03:00"),
    "duration_cap_minutes": (_duration_cap, "105"),
    "discount": (_discount, "1"),
    "precision": (_precision, "float32"),
}


def _checked(given: Mapping[str, object], prefix: str) -> dict[str, Any]:
    checked = {}
    for name, value in given.items():
        if name not in SETTINGS:
            raise InputError(f"{prefix}model.{name}: unknown setting.{suggestion(name, SETTINGS)}")
        try:
            if value is not None:
                checked[name] = SETTINGS[name][0](str(value))
        except ValueError as error:
            raise InputError(f"{prefix}model.{name}: {error}") from None
    return checked


def resolve_settings(overrides: Mapping[str, object], file: Path | None = None) -> dict[str, Any]:
    """The defaults, then the file's settings, then the overrides that are not None."""
    defaults = {name: parse(default) for name, (parse, default) in SETTINGS.items()}
    stored = _checked(_read_settings(file), f"{file}: ") if file else {}
    return defaults | stored | _checked(overrides, "")


def read_yaml(file: Path) -> Any:
    try:
        note_input(file)
        # The base loader builds nothing but text, so 17:30 does not become the number 1050.
        return yaml.load(file.read_bytes(), yaml.BaseLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{file}: cannot be read: {' '.join(str(error).split())}") from None


def _read_settings(file: Path) -> dict[str, object]:
    stored = read_yaml(file)
    nested = (stored.pop("model", None) or {}) if isinstance(stored, dict) else None
    if not isinstance(nested, dict):
        raise InputError(f"{file}: expected settings under 'model:', such as 'step_minutes: 15'")
    return {name.removeprefix("model."): value for name, value in stored.items()} | nested
