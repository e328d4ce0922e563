"""Every learner by name, with its settings."""

from collections.abc import Mapping

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.settings import checked, one_of
from ddcm_jax.training.presets.base import Learner
from ddcm_jax.training.presets.day import Fqi, Neural, PpoDay, Td, TdPost
from ddcm_jax.training.presets.fleet import (
    PpoAtomic,
    PpoCity,
    PpoFeng,
    PpoFengCpu,
    PpoSlides,
    PpoZone,
)

LEARNERS: dict[str, type[Learner]] = {
    kind.name: kind
    for kind in (
        Td,
        TdPost,
        Fqi,
        Neural,
        PpoDay,
        PpoZone,
        PpoCity,
        PpoAtomic,
        PpoFeng,
        PpoFengCpu,
        PpoSlides,
    )
}


def learner_settings[Family: Learner](
    name: str, settings: Mapping[str, object], family: type[Family]
) -> Family:
    """A learner's defaults, with some replaced. `features` is a dict of the groups to change."""
    usable = {known: kind for known, kind in LEARNERS.items() if issubclass(kind, family)}
    if name in LEARNERS.keys() - usable:
        raise InputError(f"learner: {name!r} is for the other model.{suggestion('', usable)}")
    kind = usable[checked("learner", name, str, one_of("learner", *usable))]
    return checked("learner", {**settings, "name": name}, kind)
