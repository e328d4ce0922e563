"""Learned weights, and the record of what they were learned for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import PyTree, Shaped

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.day.regrid import on_grid
from ddcm_jax.day.types import Region
from ddcm_jax.engine.approx import Values
from ddcm_jax.engine.fingerprint import (
    Fingerprint,
    check_fingerprint,
    describe_fleet,
    describe_region,
    person_digests,
)
from ddcm_jax.fleet.rollout import Dispatcher
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.training.presets import LEARNERS
from ddcm_jax.training.presets.day import environment_for
from ddcm_jax.training.presets.fleet import FleetLearner, PpoCity


@dataclass(frozen=True, repr=False)
class Checkpoint:
    """What a learner has learned: a day's values, or a fleet's dispatcher.

    Attributes:
        learner: The learner's name.
        weights: Its arrays. Personal weights have a row for each of `persons`.
        made_for: The fingerprint of the region or the fleet. Another one is refused.
        value_fn: The value function that reads the weights, or None for a dispatcher.
        persons: The identifiers of those who have personal weights, or None for a network.
        person_digests: A digest of each of those persons' homes, vehicles and agendas.
        source: The file that it was read from, for messages.
    """

    learner: str
    weights: PyTree
    made_for: Fingerprint
    value_fn: LinearValue | NeuralValue | None = None
    persons: Shaped[np.ndarray, "persons"] | None = None
    person_digests: Shaped[np.ndarray, "persons"] | None = None
    source: str = "checkpoint"

    def dispatcher_for(self, fleet: Fleet) -> Dispatcher:
        """Make the dispatcher for a fleet, whose demand, times, fares and cars may be new.

        Args:
            fleet: A fleet with the zones, length of day and patience that were trained for.
                A dispatcher of `ppo_city` takes any.

        Returns:
            The dispatcher, with its weights.
        """
        if not issubclass(preset := LEARNERS[self.learner], FleetLearner):
            raise InputError(f"{self.source}: it holds a day's values, which are for task=simulate")
        if preset is not PpoCity:
            check_fingerprint(self.source, self.made_for, describe_fleet(fleet))
        return preset.dispatcher(self.weights)

    def values_for(self, region: Region) -> Values:
        """Find the weights for a region's persons.

        Args:
            region: The region that was trained for. A network also serves other persons in it.

        Returns:
            The value function with its weights.
        """
        if self.value_fn is None:
            raise InputError(f"{self.source}: it holds a fleet's dispatcher; add task=dispatch")
        region = on_grid(region)
        check_fingerprint(self.source, self.made_for, describe_region(region))
        env = environment_for(self.value_fn)
        if self.persons is None or self.person_digests is None:
            return Values(env, self.value_fn, False, self.weights)
        known = pd.Index([identifier_key(person) for person in self.persons])
        rows = known.get_indexer([identifier_key(person) for person in region.person_ids])
        for unseen in region.person_ids[rows < 0][:1]:
            raise InputError(
                f"{self.source}: its weights are personal, and it has none for person {unseen!r} "
                f"({(rows < 0).sum():,} in all). Simulate the {len(known):,} persons that it was "
                "trained for, or train learner=neural, which serves anyone"
            )
        for changed in region.person_ids[self.person_digests[rows] != person_digests(region)][:1]:
            raise InputError(
                f"{self.source}: person {changed!r} had another home, segment, vehicles, agenda or "
                "attributes when their weights were learned"
            )
        return Values(env, self.value_fn, True, take_rows(self.weights, rows))


DispatcherCheckpoint = Checkpoint
