"""A trained dispatcher, and the record of what it was trained for."""

from dataclasses import dataclass
from typing import Any, NoReturn

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key
from ddcm_jax.fleet.rollout import Dispatcher
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.training.checkpoint import difference
from ddcm_jax.training.presets import LEARNERS

DISPATCHERS = {
    name: kind.dispatcher for name, kind in LEARNERS.items() if hasattr(kind, "dispatcher")
}


@dataclass(frozen=True, repr=False)
class DispatcherCheckpoint:
    learner: str
    weights: Any
    made_for: dict[str, Any]
    source: str = "checkpoint"

    def values_for(self, region: Any) -> NoReturn:
        raise InputError(f"{self.source}: it holds a fleet's dispatcher; add task=dispatch")

    def dispatcher_for(self, fleet: Fleet) -> Dispatcher:
        """Demand, travel times, fares and cars may differ from the training's."""
        for part, now in describe_fleet(fleet).items():
            if (then := self.made_for[part]) != now:
                raise InputError(f"{self.source}: it was made for {difference(part, then, now)}")
        return DISPATCHERS[self.learner](self.weights)


def describe_fleet(fleet: Fleet) -> dict[str, Any]:
    """What the weights' shapes and meanings depend on. It is part of the checkpoint format."""
    return {
        "zones": [identifier_key(zone) for zone in fleet.zones],
        "times": {"the last to_minute": fleet.horizon, "model.patience": fleet.patience},
    }
