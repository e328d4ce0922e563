"""The typed configuration of the `ddcm` command. `ddcm --help` explains each setting."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ModelConfig:
    """None leaves a setting to the region's `region.yaml`, or else to the default."""

    step_minutes: float | None = None
    day_start: str | None = None
    duration_cap_minutes: float | None = None
    discount: float | None = None
    precision: str | None = None


@dataclass
class Budget:
    """With none given, the learner's default number of episodes holds."""

    episodes: int | None = None
    iterations: int | None = None
    seconds: float | None = None


@dataclass
class EvaluateConfig:
    persons: int = 64


@dataclass
class Config:
    task: str = "simulate"
    region: str = "sf25"
    persons: int | None = None
    days: int = 1
    seed: int = 0
    expected: bool = False
    batch_size: int | None = None
    parameters: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    model: ModelConfig = field(default_factory=ModelConfig)
    checkpoint: str | None = None
    learner: Any = None  # the settings of one of `LEARNERS`
    train: Budget = field(default_factory=Budget)
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)
    sweep: str | None = None
    metric: str | None = None
    baseline: str | None = None
