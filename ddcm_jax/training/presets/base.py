"""What all learners' settings share: their limits and their budget."""

import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

from ddcm_jax.core.errors import InputError, check_whole, suggestion
from ddcm_jax.rl.td import REWARDS
from ddcm_jax.training.driver import Budget

MAX_ROUNDS = 2**31 - 2**10
WHOLE_LIMITS = {
    "update_every": 1_000,
    "buffer": 10_000,
    "epochs": 1_000,
    "batch_persons": 65_536,
    "days_each": 1_000,
    "value_epochs": 1_000,
    "batch_days": 65_536,
    "minibatch": 2**20,
    "every": 10_000,
    "width": 2_048,
}
POSITIVE = ("step_size", "step_scale", "ridge", "value_step_size", "kl_limit")
FRACTIONS = ("trace_decay", "step_power", "clip", "entropy")


class Group:
    """Settings within a learner's settings."""


@dataclass
class Learner:
    name: str
    default_episodes: ClassVar[int]

    @property
    def round_episodes(self) -> int:
        raise NotImplementedError

    def check(self) -> None:
        for setting in fields(self):
            name, value = f"learner.{setting.name}", getattr(self, setting.name)
            if setting.name in WHOLE_LIMITS:
                check_whole(name, value, 1, WHOLE_LIMITS[setting.name])
            if setting.name in POSITIVE and not 0 < value < math.inf:
                raise InputError(f"{name}: {value} is not above 0")
            if setting.name in FRACTIONS and not 0 <= value <= 1:
                raise InputError(f"{name}: {value} is not from 0 to 1")
            if setting.name == "reward" and value not in REWARDS:
                raise InputError(f"{name}: unknown reward {value!r}.{suggestion(value, REWARDS)}")

    def settings_of(self, algorithm: type) -> dict[str, Any]:
        """Those that are also its fields. A float stays one, or 1 would compile apart from 0.5."""
        names = {field.name for field in fields(algorithm)}
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {key: own[key] if key in WHOLE_LIMITS else float(own[key]) for key in names & {*own}}

    def budget(self, episodes: int | None, iterations: int | None, seconds: float | None) -> Budget:
        if (episodes, iterations, seconds) == (None, None, None):
            episodes = self.default_episodes
        rounds = MAX_ROUNDS
        if iterations is not None:
            check_whole("train.iterations", iterations, 1, MAX_ROUNDS)
            rounds = iterations
        if episodes is not None:
            check_whole("train.episodes", episodes, 1, MAX_ROUNDS)
            rounds = min(rounds, -(-episodes // self.round_episodes))
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"train.seconds: {seconds} is not a number above 0")
        return Budget(int(rounds), seconds or math.inf)
