"""What the settings of all learners share."""

import math
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar

from ddcm_jax.core.settings import Positive, Settings, between, checked, whole_number
from ddcm_jax.training.driver import Budget

MAX_ROUNDS = 2**31 - 2**10
Epochs = Annotated[int, between(1, 1_000)]
Width = Annotated[int, between(1, 2_048)]


@dataclass
class Learner(Settings):
    """A learner's settings, with their defaults and limits."""

    name: str = ""
    default_episodes: ClassVar[int]

    @property
    def round_episodes(self) -> int:
        """The episodes that one iteration adds to the budget's count."""
        raise NotImplementedError

    def settings_of(self, algorithm: type) -> dict[str, Any]:
        """The settings that are also fields of an algorithm."""
        names = {own.name for own in fields(algorithm)} & {own.name for own in fields(self)}
        return {name: getattr(self, name) for name in names}

    def budget(self, episodes: int | None, iterations: int | None, seconds: float | None) -> Budget:
        """Make a budget that ends at the first limit reached, or else after `default_episodes`."""
        if (episodes, iterations, seconds) == (None, None, None):
            episodes = self.default_episodes
        rounds = MAX_ROUNDS
        if iterations is not None:
            rounds = whole_number("train.iterations", iterations, 1, MAX_ROUNDS)
        if episodes is not None:
            episodes = whole_number("train.episodes", episodes, 1, MAX_ROUNDS)
            rounds = min(rounds, -(-episodes // self.round_episodes))
        limit = math.inf if seconds is None else checked("train.seconds", seconds, Positive)
        return Budget(rounds, limit)
