"""The dispatch learners' settings and defaults, and the PPO that they make."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import optax
from jaxtyping import PyTree

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Fraction, Positive, between
from ddcm_jax.fleet.policies.agents import (
    AtomicDispatcher,
    CityDispatcher,
    NetworkDispatcher,
    ShadowPriceAgent,
    ZoneDispatcher,
)
from ddcm_jax.fleet.policies.published import PublishedAgent, PublishedDispatcher
from ddcm_jax.fleet.rollout import Dispatcher
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.rl.ppo import ADAM, PPO
from ddcm_jax.training.presets.base import Epochs, Learner, Width

MAX_BATCH_NUMBERS = 1_750_000_000
NUMBERS_PER_PAIR = 16
MAX_RUN, MIN_ROWS = 32, 128
# The rate of −1 leaves the sign and the size of a step to PPO. Steps are about as large as Adam's.
MUON = optax.contrib.muon(-1.0, consistent_rms=0.3)


@dataclass
class FleetLearner(Learner):
    batch_days: Annotated[int, between(1, 65_536)] = 8
    dispatcher: ClassVar[Callable[[PyTree], Dispatcher]]
    optimizer: ClassVar[optax.GradientTransformation] = ADAM

    @property
    def round_episodes(self) -> int:
        return self.batch_days

    def numbers_per_minute(self, fleet: Fleet) -> int:
        """Estimate how many numbers a batch stores for one minute of one day."""
        zones = len(fleet.zones)
        return zones * (NUMBERS_PER_PAIR * zones + fleet.slots)

    def agent(self, fleet: Fleet) -> ShadowPriceAgent | PublishedAgent:
        raise NotImplementedError

    def _days_that_fit(self, fleet: Fleet, seeds: int) -> int:
        return MAX_BATCH_NUMBERS // (seeds * fleet.horizon * self.numbers_per_minute(fleet))

    def sized_for(self, fleet: Fleet, seeds: int) -> Self:
        """Shrink the default batch, where a large fleet needs it."""
        days = min(self.batch_days, max(self._days_that_fit(fleet, seeds), 1))
        return replace(self, batch_days=days) if self.batch_days == type(self).batch_days else self

    def algorithm(self, fleet: Fleet, seeds: int = 1) -> PPO:
        if self.batch_days > (fitting := self._days_that_fit(fleet, seeds)):
            raise InputError(
                f"learner.batch_days: {self.batch_days:,} days of this fleet are past the limit of "
                f"{MAX_BATCH_NUMBERS:,} numbers in a batch; "
                f"{fitting:,} would fit"
            )
        return PPO(self.agent(fleet), optimizer=self.optimizer, **self.settings_of(PPO))


@dataclass
class PpoZone(FleetLearner):
    name: str = "ppo_zone"
    width: Width = 32
    minibatch: Annotated[int, between(1, 2**20)] = 32
    epochs: Epochs = 1
    step_size: Positive = 0.007
    clip: Fraction = 0.3
    entropy: Fraction = 0.03
    kl_limit: Positive = 0.012
    default_episodes: ClassVar[int] = 8_000
    dispatcher: ClassVar[type[NetworkDispatcher]] = ZoneDispatcher
    optimizer: ClassVar[optax.GradientTransformation] = MUON

    def agent(self, fleet: Fleet) -> ShadowPriceAgent:
        return ShadowPriceAgent(self.dispatcher, self.width, self.batch_days)


@dataclass
class PpoCity(PpoZone):
    name: str = "ppo_city"
    width: Width = 48
    step_size: Positive = 0.002
    entropy: Fraction = 0.02
    cities: Annotated[int, between(0, 1_024)] = 0
    dispatcher: ClassVar[type[NetworkDispatcher]] = CityDispatcher

    @property
    def round_episodes(self) -> int:
        return self.batch_days * max(self.cities, 1)

    def agent(self, fleet: Fleet) -> ShadowPriceAgent:
        return ShadowPriceAgent(self.dispatcher, self.width, self.batch_days, per_request=True)


@dataclass
class PpoAtomic(PpoZone):
    name: str = "ppo_atomic"
    step_size: Positive = 0.004
    entropy: Fraction = 0.02
    default_episodes: ClassVar[int] = 2_000
    dispatcher: ClassVar[type[NetworkDispatcher]] = AtomicDispatcher
    optimizer: ClassVar[optax.GradientTransformation] = ADAM


@dataclass
class PpoFeng(FleetLearner):
    name: str = "ppo_feng"
    batch_days: Annotated[int, between(1, 65_536)] = 300
    every: Annotated[int, between(1, 10_000)] = 1
    minibatch: Annotated[int, between(1, 2**20)] = 4_096
    epochs: Epochs = 3
    value_epochs: Epochs = 10
    step_size: Positive = 5e-5
    value_step_size: Positive = 1e-4
    clip: Fraction = 0.2
    kl_limit: Positive = 0.012
    dispatcher: ClassVar[type[PublishedDispatcher]] = PublishedDispatcher

    @property
    def default_episodes(self) -> int:  # type: ignore[override]
        return 75 * self.batch_days

    def numbers_per_minute(self, fleet: Fleet) -> int:
        return super().numbers_per_minute(fleet) + int(fleet.cars.sum())

    def agent(self, fleet: Fleet) -> PublishedAgent:
        return PublishedAgent(self.batch_days, int(fleet.cars.sum()), self.run(fleet), self.every)

    def run(self, fleet: Fleet) -> int:
        """The consecutive decisions in a row. A minibatch holds many rows."""
        return max(min(MAX_RUN, self.minibatch // MIN_ROWS, int(fleet.cars.sum()) // 4), 1)

    def algorithm(self, fleet: Fleet, seeds: int = 1) -> PPO:
        return super().algorithm(fleet, seeds).replace(minibatch=self.minibatch // self.run(fleet))


@dataclass
class PpoFengCpu(PpoFeng):
    name: str = "ppo_feng_cpu"
    batch_days: Annotated[int, between(1, 65_536)] = 32
    every: Annotated[int, between(1, 10_000)] = 6
    minibatch: Annotated[int, between(1, 2**20)] = 2_048
    epochs: Epochs = 1
    value_epochs: Epochs = 1
    step_size: Positive = 1e-3
    value_step_size: Positive = 1e-3
    width: Width = 48

    @property
    def default_episodes(self) -> int:  # type: ignore[override]
        return 300 * self.batch_days

    def agent(self, fleet: Fleet) -> PublishedAgent:
        return super().agent(fleet).replace(layers=(self.width,), compact=True)


@dataclass
class PpoSlides(PpoFeng):
    name: str = "ppo_slides"
    batch_days: Annotated[int, between(1, 65_536)] = 25
    value_epochs: Epochs = 20
    step_size: Positive = 1e-5
    clip: Fraction = 0.05
