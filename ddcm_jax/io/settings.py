"""The `model.*` settings of a day: their defaults, their limits, and a region's `region.yaml`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import yaml
from annotated_types import Gt

from ddcm_jax.core.cells import parse_clock_setting, parse_number
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Fraction, NotNegative, Settings, checked, one_of, parsed
from ddcm_jax.day.clock import DAY_MINUTES, Clock
from ddcm_jax.io.provenance import note_input


def _step_minutes(text: str) -> int:
    minutes = parse_number(text)
    if not 1 <= minutes <= DAY_MINUTES / 2 or minutes % 1 or DAY_MINUTES % minutes:
        raise ValueError(f"{minutes:g} is not a whole number of minutes that divides a day evenly")
    return int(minutes)


def _day_start(text: str) -> int:
    if (minutes := parse_clock_setting(text)) >= DAY_MINUTES or minutes % 1:
        raise ValueError(f"{text} is not a whole minute from 00:00 to 23:59")
    return int(minutes)


@dataclass
class DaySettings(Settings):
    step_minutes: Annotated[int, parsed(_step_minutes)] = 15
    day_start: Annotated[int, parsed(_day_start)] = 180
    duration_cap_minutes: NotNegative = 105.0
    discount: Annotated[Fraction, Gt(0)] = 1.0
    precision: Annotated[str, one_of("precision", "float32", "float64")] = "float32"

    @property
    def clock(self) -> Clock:
        return Clock(self.step_minutes, self.day_start, self.duration_cap_minutes)


def resolve_settings(overrides: Mapping[str, object], file: Path | None = None) -> DaySettings:
    """The defaults, then the file's settings, then the overrides that are not None."""
    stored = _read_settings(file) if file else {}
    checked(f"{file}: model", stored, DaySettings)
    given = {name: value for name, value in overrides.items() if value is not None}
    return checked("model", stored | given, DaySettings)


def read_yaml(file: Path) -> object:
    try:
        note_input(file)
        # The base loader builds nothing but text, so 17:30 does not become the number 1050.
        return yaml.load(file.read_bytes(), yaml.BaseLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{file}: cannot be read: {' '.join(str(error).split())}") from None


def _read_settings(file: Path) -> dict[str, object]:
    stored = read_yaml(file)
    nested = (stored.pop("model", None) or {}) if isinstance(stored, dict) else None
    if not (isinstance(stored, dict) and isinstance(nested, dict)):
        raise InputError(f"{file}: expected settings under 'model:', such as 'step_minutes: 15'")
    return {name.removeprefix("model."): value for name, value in stored.items()} | nested
