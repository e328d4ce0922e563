"""The day learners' settings and defaults, and the algorithm and value function that they make."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import optax

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.approx.actor import DayActor, DayPPO
from ddcm_jax.day.approx.env import SafeDayEnv
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.rl.actor_critic import ActorCritic
from ddcm_jax.rl.fqi import FittedIteration
from ddcm_jax.rl.td import TDLambda
from ddcm_jax.training.presets.base import Group, Learner

ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


@dataclass
class Features(Group):
    time: bool = True
    zone: bool = True
    activity: bool = True
    mode: bool = True
    history: bool = True
    interactions: bool = True
    car: bool = True


@dataclass
class DayLearner(Learner):
    def value_fn(self, items: int) -> Any:
        raise NotImplementedError

    def algorithm(self, items: int, horizon: int) -> TDLambda | FittedIteration | DayPPO:
        """`items` is the longest agenda."""
        raise NotImplementedError


def environment_for(value_fn: LinearValue | NeuralValue) -> SafeDayEnv:
    by_mode = isinstance(value_fn, LinearValue) and "mode" in value_fn.groups
    return SafeDayEnv(by_mode=by_mode, masks=False)


@dataclass
class Linear(DayLearner):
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
class Shared(DayLearner):
    """One network for everyone, and the budget counts all episodes."""

    width: int = 64
    batch_persons: int = 4
    days_each: int = 8

    @property
    def round_episodes(self) -> int:
        return self.batch_persons * self.days_each

    def value_fn(self, items: int) -> NeuralValue:
        return NeuralValue(self.width)


@dataclass
class Neural(Shared):
    name: str = "neural"
    reward: str = "expected"
    trace_decay: float = 0.8
    step_size: float = 0.005
    step_scale: float = 300.0
    step_power: float = 1.0
    default_episodes: ClassVar[int] = 192_000

    def algorithm(self, items: int, horizon: int) -> TDLambda:
        value = self.value_fn(items)
        once = {"episodes": self.days_each, "buffer_rounds": 1, "epochs": 1, "optimizer": ADAM}
        return TDLambda(environment_for(value), value, horizon, **once, **_td_numbers(self))


@dataclass
class PpoDay(Shared):
    name: str = "ppo_day"
    trace_decay: float = 0.8
    step_size: float = 0.001
    value_step_size: float = 0.003
    clip: float = 0.2
    epochs: int = 1
    value_epochs: int = 1
    default_episodes: ClassVar[int] = 32_000

    def algorithm(self, items: int, horizon: int) -> DayPPO:
        value = self.value_fn(items)
        actor, decay = DayActor(environment_for(value), value), float(self.trace_decay)
        agent = ActorCritic(actor, actor, value, horizon, self.days_each, decay, temperature=1.0)
        return DayPPO(agent, self.batch_persons, optimizer=ADAM, **self.settings_of(DayPPO))
