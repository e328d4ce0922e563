"""The day learners' settings and defaults, and the algorithm and value function that they make."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, ClassVar

import optax

from ddcm_jax.core.settings import Fraction, Positive, Settings, between, one_of
from ddcm_jax.day.approx.actor import DayActor, DayPPO
from ddcm_jax.day.approx.env import SafeDayEnv
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.rl.actor_critic import ActorCritic
from ddcm_jax.rl.fqi import FittedIteration
from ddcm_jax.rl.td import REWARDS, TDLambda
from ddcm_jax.training.presets.base import Epochs, Learner, Width

ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())
Reward = Annotated[str, one_of("reward", *REWARDS)]
type DayAlgorithm = TDLambda | FittedIteration | DayPPO


@dataclass
class Features(Settings):
    time: bool = True
    zone: bool = True
    activity: bool = True
    mode: bool = True
    history: bool = True
    interactions: bool = True
    car: bool = True


@dataclass
class FeaturesWithoutCar(Features):
    car: bool = False


@dataclass
class DayLearner(Learner):
    def value_fn(self, items: int) -> LinearValue | NeuralValue:
        raise NotImplementedError

    def algorithm(self, items: int, horizon: int) -> DayAlgorithm:
        """Build the algorithm, for agendas of up to `items` items and days of `horizon` steps."""
        raise NotImplementedError


def environment_for(value_fn: LinearValue | NeuralValue) -> SafeDayEnv:
    by_mode = isinstance(value_fn, LinearValue) and "mode" in value_fn.groups
    return SafeDayEnv(by_mode=by_mode, masks=False)


@dataclass
class Linear(DayLearner):
    """Settings of a learner with personal weights, whose budget counts each person's episodes."""

    features: Features = field(default_factory=Features)
    update_every: Annotated[int, between(1, 1_000)] = 10
    buffer: Annotated[int, between(1, 10_000)] = 100
    epochs: Epochs = 3

    @property
    def round_episodes(self) -> int:
        return self.update_every

    def __post_init__(self) -> None:
        if self.buffer % self.update_every:
            raise ValueError(f"buffer, {self.buffer}, is not a multiple of update_every")
        if not self.value_fn(0).groups:
            raise ValueError("every group of features is off, so there is nothing to learn")

    def value_fn(self, items: int) -> LinearValue:
        return LinearValue(tuple(name for name, on in asdict(self.features).items() if on), items)

    def _built[Kind: (TDLambda, FittedIteration)](
        self, kind: type[Kind], items: int, horizon: int
    ) -> Kind:
        value, rounds = self.value_fn(items), self.buffer // self.update_every
        own = self.settings_of(kind)
        own |= {"episodes": self.update_every, "buffer_rounds": rounds}
        return kind(environment_for(value), value, horizon, **own)


@dataclass
class TdPost(Linear):
    name: str = "td_post"
    reward: Reward = "expected"
    trace_decay: Fraction = 0.8
    step_size: Positive = 0.12
    step_scale: Positive = 300.0
    step_power: Fraction = 1.0
    default_episodes: ClassVar[int] = 1_500

    def algorithm(self, items: int, horizon: int) -> TDLambda:
        return self._built(TDLambda, items, horizon)


@dataclass
class Td(TdPost):
    name: str = "td"
    reward: Reward = "realised"
    features: FeaturesWithoutCar = field(default_factory=FeaturesWithoutCar)


@dataclass
class Fqi(Linear):
    name: str = "fqi"
    buffer: Annotated[int, between(1, 10_000)] = 50
    epochs: Epochs = 10
    ridge: Positive = 0.01
    default_episodes: ClassVar[int] = 200

    def algorithm(self, items: int, horizon: int) -> FittedIteration:
        return self._built(FittedIteration, items, horizon)


@dataclass
class Shared(DayLearner):
    """Settings of a learner with one network for everyone, whose budget counts all episodes."""

    width: Width = 64
    batch_persons: Annotated[int, between(1, 65_536)] = 4
    days_each: Annotated[int, between(1, 1_000)] = 8

    @property
    def round_episodes(self) -> int:
        return self.batch_persons * self.days_each

    def value_fn(self, items: int) -> NeuralValue:
        return NeuralValue(self.width)


@dataclass
class Neural(Shared):
    name: str = "neural"
    reward: Reward = "expected"
    trace_decay: Fraction = 0.8
    step_size: Positive = 0.005
    step_scale: Positive = 300.0
    step_power: Fraction = 1.0
    default_episodes: ClassVar[int] = 192_000

    def algorithm(self, items: int, horizon: int) -> TDLambda:
        value = self.value_fn(items)
        once = {"episodes": self.days_each, "buffer_rounds": 1, "epochs": 1, "optimizer": ADAM}
        return TDLambda(environment_for(value), value, horizon, **self.settings_of(TDLambda) | once)


@dataclass
class PpoDay(Shared):
    name: str = "ppo_day"
    trace_decay: Fraction = 0.8
    step_size: Positive = 0.001
    value_step_size: Positive = 0.003
    clip: Fraction = 0.2
    epochs: Epochs = 1
    value_epochs: Epochs = 1
    default_episodes: ClassVar[int] = 32_000

    def algorithm(self, items: int, horizon: int) -> DayPPO:
        value = self.value_fn(items)
        actor, decay = DayActor(environment_for(value), value), self.trace_decay
        agent = ActorCritic(actor, actor, value, horizon, self.days_each, decay, temperature=1.0)
        return DayPPO(agent, self.batch_persons, optimizer=ADAM, **self.settings_of(DayPPO))
