"""Every learner by name, with its settings."""

from dataclasses import fields
from numbers import Real
from typing import Any

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.training.presets.base import Group, Learner
from ddcm_jax.training.presets.day import Fqi, Neural, PpoDay, Td, TdPost
from ddcm_jax.training.presets.fleet import PpoAtomic, PpoFeng, PpoSlides, PpoZone

LEARNERS: dict[str, Any] = {
    kind.name: kind
    for kind in (Td, TdPost, Fqi, Neural, PpoDay, PpoZone, PpoAtomic, PpoFeng, PpoSlides)
}


def learner_settings[Family: Learner](
    name: str, settings: dict[str, Any], family: type[Family]
) -> Family:
    """A learner's defaults, with some replaced. `features` is a dict of the groups to change."""
    usable = [known for known, kind in LEARNERS.items() if issubclass(kind, family)]
    if name not in usable:
        problem = (
            f"{name!r} is for the other model" if name in LEARNERS else f"unknown learner {name!r}"
        )
        raise InputError(
            f"learner: {problem}.{suggestion('' if name in LEARNERS else name, usable)}"
        )

    def update(target: Any, changes: dict[str, Any], prefix: str) -> None:
        known = [setting.name for setting in fields(target) if setting.name != "name"]
        for key, value in changes.items():
            if key not in known:
                raise InputError(
                    f"{prefix}{key}: {name} has no such setting.{suggestion(key, known)}"
                )
            default = getattr(target, key)
            if isinstance(default, Group) and isinstance(value, dict):
                update(default, value, f"{prefix}{key}.")
            elif isinstance(value, Real if isinstance(default, float) else type(default)):
                setattr(target, key, value)
            else:
                raise InputError(f"{prefix}{key}: {value!r} is not of the same type as {default!r}")

    learner = LEARNERS[name]()
    update(learner, settings, "learner.")
    learner.check()
    return learner
