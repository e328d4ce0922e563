"""The dispatch learners' settings and defaults, and the PPO that they make."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ddcm_jax.core.errors import InputError
from ddcm_jax.fleet.policies.agents import AtomicDispatcher, ShadowPriceAgent, ZoneDispatcher
from ddcm_jax.fleet.policies.published import PublishedAgent, PublishedDispatcher
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.rl.ppo import PPO
from ddcm_jax.training.presets.base import Learner

MAX_BATCH_NUMBERS = 1_500_000_000
NUMBERS_PER_PAIR = 16


@dataclass
class FleetLearner(Learner):
    batch_days: int = 8
    dispatcher: ClassVar[Any]

    @property
    def round_episodes(self) -> int:
        return self.batch_days

    def numbers_per_minute(self, fleet: Fleet) -> int:
        """Roughly what a batch holds for each of its days."""
        zones = len(fleet.zones)
        return zones * (NUMBERS_PER_PAIR * zones + fleet.slots)

    def agent(self, fleet: Fleet) -> Any:
        raise NotImplementedError

    def algorithm(self, fleet: Fleet, seeds: int = 1) -> PPO:
        per_day = seeds * fleet.horizon * self.numbers_per_minute(fleet)
        if self.batch_days * per_day > MAX_BATCH_NUMBERS:
            raise InputError(
                f"learner.batch_days: {self.batch_days:,} days of this fleet are past the limit of "
                f"{MAX_BATCH_NUMBERS:,} numbers in a batch; "
                f"{MAX_BATCH_NUMBERS // per_day:,} would fit"
            )
        return PPO(self.agent(fleet), **self.settings_of(PPO))


@dataclass
class PpoZone(FleetLearner):
    name: str = "ppo_zone"
    width: int = 32
    minibatch: int = 32
    epochs: int = 1
    step_size: float = 0.004
    clip: float = 0.3
    entropy: float = 0.05
    kl_limit: float = 0.012
    default_episodes: ClassVar[int] = 8_000
    dispatcher: ClassVar[Any] = ZoneDispatcher

    def agent(self, fleet: Fleet) -> ShadowPriceAgent:
        return ShadowPriceAgent(self.dispatcher, self.width, self.batch_days)


@dataclass
class PpoAtomic(PpoZone):
    name: str = "ppo_atomic"
    entropy: float = 0.02
    default_episodes: ClassVar[int] = 2_000
    dispatcher: ClassVar[Any] = AtomicDispatcher


@dataclass
class PpoFeng(FleetLearner):
    name: str = "ppo_feng"
    batch_days: int = 300
    every: int = 1
    minibatch: int = 4_096
    epochs: int = 3
    value_epochs: int = 10
    step_size: float = 5e-5
    value_step_size: float = 1e-4
    clip: float = 0.2
    kl_limit: float = 0.012
    dispatcher: ClassVar[Any] = PublishedDispatcher

    @property
    def default_episodes(self) -> int:  # type: ignore[override]
        return 75 * self.batch_days

    def numbers_per_minute(self, fleet: Fleet) -> int:
        return super().numbers_per_minute(fleet) + int(fleet.cars.sum())

    def agent(self, fleet: Fleet) -> PublishedAgent:
        return PublishedAgent(self.batch_days, int(fleet.cars.sum()), self.every)


@dataclass
class PpoSlides(PpoFeng):
    name: str = "ppo_slides"
    batch_days: int = 25
    value_epochs: int = 20
    step_size: float = 1e-5
    clip: float = 0.05
