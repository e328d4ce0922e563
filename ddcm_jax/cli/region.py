"""The region that a configuration describes."""

from functools import partial
from pathlib import Path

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
    model = config.model_settings(DAY_MODEL)
    load = partial(load_region, persons=config.persons, parameters=config.parameters, **model)
    region = _LAST_REGION((config.region, load.keywords), partial(load, config.region))
    rows: dict[str, dict[str, float]] = {EVERYONE: {}}  # first, as it may add a segment's knot
    for key, value in dotted(config.set):
        dotted_segments = [s for s in region.segments if "." in s and key.startswith(f"{s}.")]
        segment = max(dotted_segments, key=len, default=key.split(".")[0])
        if not (name := key[len(segment) + 1 :]):
            example = f"+set.{EVERYONE}.{key}={value}"
            raise InputError(f"set.{key}: name a segment first, as in {example}")
        if name in rows.setdefault(segment, {}):
            raise InputError(f"set.{key}: it is given twice; in YAML, nest the parts of its name")
        rows[segment][name] = value
    for segment, values in rows.items():
        region = set_parameters(region, values, segment)
    return region


def region_name(config: Config) -> str:
    """Name the region without its parent folders, which a shared report should not show."""
    return Path(config.region).resolve().name
