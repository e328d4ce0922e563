"""Each learner's settings and defaults, and the algorithm and value function that they make."""

import math
from dataclasses import asdict, dataclass, field, fields
from numbers import Real
from typing import Any, ClassVar

import optax

from ddcm_jax.day.learned.env import SafeDayEnv
from ddcm_jax.day.learned.features import LinearValue
from ddcm_jax.day.learned.network import NeuralValue
from ddcm_jax.errors import InputError, check_whole, suggestion
from ddcm_jax.learn.fqi import FittedIteration
from ddcm_jax.learn.td import REWARDS, TDLambda

ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())
WHOLE_LIMITS = {
    "update_every": 1_000,
    "buffer": 10_000,
    "epochs": 1_000,
    "batch_persons": 65_536,
    "days_each": 1_000,
    "width": 2_048,
}
POSITIVE = ("step_size", "step_scale", "ridge")
FRACTIONS = ("trace_decay", "step_power")


@dataclass
class Features:
    time: bool = True
    zone: bool = True
    activity: bool = True
    mode: bool = True
    history: bool = True
    interactions: bool = True
    car: bool = True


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

    def value_fn(self, items: int) -> Any:
        raise NotImplementedError

    def algorithm(self, items: int, horizon: int) -> TDLambda | FittedIteration:
        """`items` is the longest agenda."""
        raise NotImplementedError


def environment_for(value_fn: LinearValue | NeuralValue) -> SafeDayEnv:
    by_mode = isinstance(value_fn, LinearValue) and "mode" in value_fn.groups
    return SafeDayEnv(by_mode=by_mode, masks=False)


@dataclass
class Linear(Learner):
    """Each person has weights of their own, and the budget counts each person's episodes."""

    features: Features = field(default_factory=Features)
    update_every: int = 10
    buffer: int = 100
    epochs: int = 3

    @property
    def round_episodes(self) -> int:
        return self.update_every

    def check(self) -> None:
        super().check()
        if self.buffer % self.update_every:
            raise InputError(
                f"learner.buffer: {self.buffer} is not a multiple of "
                f"learner.update_every, which is {self.update_every}"
            )
        if not self.value_fn(0).groups:
            raise InputError("learner.features: every group is off, so there is nothing to learn")

    def value_fn(self, items: int) -> LinearValue:
        return LinearValue(tuple(name for name, on in asdict(self.features).items() if on), items)

    def _shared(self, items: int, horizon: int) -> dict[str, Any]:
        value = self.value_fn(items)
        rounds = self.buffer // self.update_every
        sizes = {"episodes": self.update_every, "buffer_rounds": rounds, "epochs": self.epochs}
        return {"env": environment_for(value), "value": value, "horizon": horizon, **sizes}


def _td_numbers(settings: Any) -> dict[str, Any]:
    numbers = ("trace_decay", "step_size", "step_scale", "step_power")
    return {"reward": settings.reward} | {name: float(getattr(settings, name)) for name in numbers}


@dataclass
class TdPost(Linear):
    name: str = "td_post"
    reward: str = "expected"
    trace_decay: float = 0.8
    step_size: float = 0.12
    step_scale: float = 300.0
    step_power: float = 1.0
    default_episodes: ClassVar[int] = 1_500

    def algorithm(self, items: int, horizon: int) -> TDLambda:
        return TDLambda(**self._shared(items, horizon), **_td_numbers(self))


@dataclass
class Td(TdPost):
    name: str = "td"
    reward: str = "realised"
    features: Features = field(default_factory=lambda: Features(car=False))


@dataclass
class Fqi(Linear):
    name: str = "fqi"
    buffer: int = 50
    epochs: int = 10
    ridge: float = 0.01
    default_episodes: ClassVar[int] = 200

    def algorithm(self, items: int, horizon: int) -> FittedIteration:
        return FittedIteration(**self._shared(items, horizon), ridge=float(self.ridge))


@dataclass
class Neural(Learner):
    """One network for everyone, and the budget counts all episodes."""

    name: str = "neural"
    width: int = 64
    batch_persons: int = 4
    days_each: int = 8
    reward: str = "expected"
    trace_decay: float = 0.8
    step_size: float = 0.005
    step_scale: float = 300.0
    step_power: float = 1.0
    default_episodes: ClassVar[int] = 192_000

    @property
    def round_episodes(self) -> int:
        return self.batch_persons * self.days_each

    def value_fn(self, items: int) -> NeuralValue:
        return NeuralValue(self.width)

    def algorithm(self, items: int, horizon: int) -> TDLambda:
        value = self.value_fn(items)
        once = {"episodes": self.days_each, "buffer_rounds": 1, "epochs": 1, "optimizer": ADAM}
        return TDLambda(environment_for(value), value, horizon, **once, **_td_numbers(self))


LEARNERS: dict[str, type[Td | TdPost | Fqi | Neural]] = {
    kind.name: kind for kind in (Td, TdPost, Fqi, Neural)
}


def learner_settings(name: str, settings: dict[str, Any]) -> Learner:
    """A learner's defaults, with some replaced. `features` is a dict of the groups to change."""
    if name not in LEARNERS:
        raise InputError(f"learner: unknown learner {name!r}.{suggestion(name, LEARNERS)}")

    def update(target: Any, changes: dict[str, Any], prefix: str) -> None:
        known = [setting.name for setting in fields(target) if setting.name != "name"]
        for key, value in changes.items():
            if key not in known:
                raise InputError(
                    f"{prefix}{key}: {name} has no such setting.{suggestion(key, known)}"
                )
            default = getattr(target, key)
            if isinstance(default, Features) and isinstance(value, dict):
                update(default, value, f"{prefix}{key}.")
            elif isinstance(value, Real if isinstance(default, float) else type(default)):
                setattr(target, key, value)
            else:
                raise InputError(f"{prefix}{key}: {value!r} is not of the same type as {default!r}")

    learner = LEARNERS[name]()
    update(learner, settings, "learner.")
    learner.check()
    return learner
