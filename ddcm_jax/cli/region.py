"""The region that a configuration describes."""

from functools import partial
from pathlib import Path
from typing import Any

from ddcm_jax.cli.config import DAY_MODEL, FLEET_MODEL, Config
from ddcm_jax.core.errors import InputError
from ddcm_jax.day.types import EVERYONE, Region
from ddcm_jax.io.parameters import set_parameters
from ddcm_jax.io.provenance import LastLoaded
from ddcm_jax.io.region import load_region
from ddcm_jax.io.runs import dotted

_LAST_REGION = LastLoaded[Region]()


def configured_region(config: Config) -> Region:
    config.refuse(
        ["fleet", "policy", *(f"model.{name}" for name in FLEET_MODEL)],
        "it is for a fleet, so add task=dispatch, or task=learn learner=ppo_zone",
    )
    settings: dict[str, Any] = {"persons": config.persons, "parameters": config.parameters}
    load = partial(load_region, config.region, **settings | config.model_settings(DAY_MODEL))
    region = _LAST_REGION((load.args, load.keywords), load)
    rows: dict[str, dict[str, float]] = {EVERYONE: {}}  # first, as it may add a segment's knot
    for key, value in dotted(config.set):
        dotted_segments = [s for s in region.segments if "." in s and key.startswith(f"{s}.")]
        segment = max(dotted_segments, key=len, default=key.split(".")[0])
        if not (name := key[len(segment) + 1 :]):
            raise InputError(
                f"set.{key}: name a segment first, as in +set.{EVERYONE}.{key}={value}"
            )
        if name in rows.setdefault(segment, {}):
            raise InputError(f"set.{key}: it is given twice; in YAML, nest the parts of its name")
        rows[segment][name] = value
    for segment, values in rows.items():
        region = set_parameters(region, values, segment)
    return region


def region_name(config: Config) -> str:
    """Without the folders above it, which a shared report should not show."""
    return Path(config.region).resolve().name
