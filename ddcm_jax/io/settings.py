"""The `model.*` settings of a day: their defaults, their limits, and a region's `region.yaml`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import pandas as pd
import yaml
from annotated_types import Gt

from ddcm_jax.core.cells import parse_clock_setting, parse_number
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Fraction, NotNegative, Settings, checked, one_of, parsed
from ddcm_jax.day.clock import DAY_MINUTES, GRID_MINUTES, Clock
from ddcm_jax.io.provenance import note_input

RESOLUTION_MINUTES, MAX_RESOLUTION_MINUTES = 10.0, 120


def _step_minutes(text: str) -> int:
    minutes = parse_number(text)
    if not 1 <= minutes <= DAY_MINUTES / 2 or minutes % 1 or DAY_MINUTES % minutes:
        raise ValueError(f"{minutes:g} is not a whole number of minutes that divides a day evenly")
    return int(minutes)


def _resolution_minutes(text: str) -> float:
    minutes = parse_number(text)
    if not 0.5 <= minutes <= MAX_RESOLUTION_MINUTES or minutes % 0.5 or DAY_MINUTES % minutes:
        raise ValueError(
            f"{minutes:g} is not a multiple of 0.5, up to {MAX_RESOLUTION_MINUTES}, that divides "
            "a day evenly"
        )
    return minutes


def _day_start(text: str) -> int:
    if (minutes := parse_clock_setting(text)) >= DAY_MINUTES or minutes % 1:
        raise ValueError(f"{text} is not a whole minute from 00:00 to 23:59")
    return int(minutes)


@dataclass
class DaySettings(Settings):
    step_minutes: Annotated[int, parsed(_step_minutes)] | None = None
    resolution_minutes: Annotated[float, parsed(_resolution_minutes)] | None = None
    day_start: Annotated[int, parsed(_day_start)] = 180
    duration_cap_minutes: NotNegative = 105.0
    discount: Annotated[Fraction, Gt(0)] = 1.0
    precision: Annotated[str, one_of("precision", "float32", "float64")] = "float32"

    def clock(self, shortest_stay: float = math.inf) -> Clock:
        """Choose the model. `shortest_stay` is the least `min_minutes` of the free activities."""
        day = (self.day_start, self.duration_cap_minutes)
        if self.step_minutes or self.discount < 1:
            return Clock(self.step_minutes or GRID_MINUTES, *day)
        minutes = self.resolution_minutes or RESOLUTION_MINUTES
        # A stay lasts at least one of the solver's steps, which suits short ones less well.
        return Clock(minutes / 2 if shortest_stay < minutes / 2 else minutes, *day, continuous=True)


def resolve_settings(overrides: Mapping[str, object], file: object = None) -> DaySettings:
    """The defaults, then the file's settings, then the overrides that are not None."""
    stored = _read_settings(file) if isinstance(file, Path) else {}
    if isinstance(file, pd.DataFrame):
        stored, file = dict(file.iloc[0]), "table 'region'"
    checked(f"{file}: model", stored, DaySettings)
    given = {name: value for name, value in overrides.items() if value is not None}
    settings = checked("model", stored | given, DaySettings)
    if "resolution_minutes" in given and not settings.clock().continuous:
        if "step_minutes" in stored.keys() - given and settings.discount == 1:
            return replace(settings, step_minutes=None)
        raise InputError(
            "model.resolution_minutes: it is for continuous time, but model.step_minutes or a "
            "discount below 1 selects the grid"
        )
    return settings


class _TextLoader(yaml.BaseLoader):
    """It builds nothing but text, so 17:30 does not become 1050, and it loses no repeated name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        for nth, (key, _) in enumerate(node.value):
            if key.value in names[:nth]:
                raise yaml.YAMLError(
                    f"line {key.start_mark.line + 1} gives {key.value!r} a second time. Give it "
                    'once. A period may have several starts, as in OP: ["09:00", "19:00"]'
                )
        return super().construct_mapping(node, deep)


def read_yaml(file: Path) -> object:
    try:
        note_input(file)
        return yaml.load(file.read_bytes(), _TextLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{file}: cannot be read: {' '.join(str(error).split())}") from None


def _read_settings(file: Path) -> dict[str, object]:
    stored = read_yaml(file)
    nested = (stored.pop("model", None) or {}) if isinstance(stored, dict) else None
    if not (isinstance(stored, dict) and isinstance(nested, dict)):
        raise InputError(f"{file}: expected settings under 'model:', such as 'step_minutes: 15'")
    return {name.removeprefix("model."): value for name, value in stored.items()} | nested
