"""The typed configuration of the `ddcm` command. `ddcm --help` explains each setting."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Annotated, Any

from ddcm_jax.api.accessibility import AccessibilitySettings
from ddcm_jax.api.estimation.estimate import ITERATIONS
from ddcm_jax.api.estimation.likelihood import MAX_MOVE_MINUTES
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.settings import Positive, between, one_of
from ddcm_jax.io.fleet import DemandEdit, FleetSettings
from ddcm_jax.io.importers.demand import DemandSettings
from ddcm_jax.io.importers.fleet import REPLAY_SHARE
from ddcm_jax.io.settings import DaySettings

DAY_MODEL, FLEET_MODEL = (tuple(own.__annotations__) for own in (DaySettings, FleetSettings))
TLS_FILES = ("certificate", "key", "authority")
# These settings change how a job runs, and none of its results.
HOW_TO_RUN = ("overwrite", "profile", "profile_seconds", "gpus", "hosts")


@dataclass
class ModelConfig:
    """The `model.*` settings. None defers to the region's `region.yaml`, or to the default."""

    step_minutes: float | None = None
    resolution_minutes: float | None = None
    day_start: str | None = None
    duration_cap_minutes: float | None = None
    discount: float | None = None
    precision: str | None = None
    patience: int | None = None
    objective: str | None = None
    empty_cost: float | None = None


@dataclass
class TrainConfig:
    """The training budgets. With none given, the learner's default number of episodes holds."""

    episodes: int | None = None
    iterations: int | None = None
    seconds: float | None = None


@dataclass
class EvaluateConfig:
    persons: int = 64
    upper_bound: bool = True
    hindsight: bool = False
    baselines: bool = True


@dataclass
class EstimateConfig:
    from_zeros: bool = False
    iterations: int = ITERATIONS
    standard_errors: str = "auto"
    max_move_minutes: float = MAX_MOVE_MINUTES
    partial_diaries: bool = True
    holdout: float = 0.0
    starts: int | None = None


@dataclass
class Hosts:
    """With `detect`, JAX takes what is not given from Slurm, MPI or a TPU's environment."""

    detect: bool = False
    coordinator: str | None = None
    count: int | None = None
    index: int | None = None
    # PEM files for mutual TLS: this host's certificate and key, and the authority that signs all.
    certificate: str | None = None
    key: str | None = None
    authority: str | None = None
    peer_uri_prefix: str | None = None


@dataclass
class Config:
    task: str = "simulate"
    region: str = "sf25"
    persons: int | None = None
    fleet: str | None = None
    policy: str | None = None
    forecast: str | None = None
    actual: DemandEdit = field(default_factory=DemandEdit)
    replay: bool = False
    days: int | None = None
    seed: int = 0
    seeds: list[int] = field(default_factory=list)
    expected: bool = False
    batch_size: int | None = None
    parameters: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    model: ModelConfig = field(default_factory=ModelConfig)
    checkpoint: str | None = None
    learner: Any = None  # the settings of one of `LEARNERS`
    train: TrainConfig = field(default_factory=TrainConfig)
    tensorboard: str | None = None
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)
    diaries: str | None = None
    estimate: EstimateConfig = field(default_factory=EstimateConfig)
    runs: list[str] = field(default_factory=list)
    by: list[str] = field(default_factory=list)
    scenario: str | None = None
    edit: dict[str, Any] = field(default_factory=dict)
    covariance: str | None = None
    all_errors: bool = False
    elasticities: bool = True
    targets: str | None = None
    accessibility: AccessibilitySettings = field(default_factory=AccessibilitySettings)
    source: str | None = None
    mapping: str | None = None
    demand: DemandSettings = field(default_factory=DemandSettings)
    weekdays: list[str] = field(default_factory=list)
    replay_share: float = REPLAY_SHARE
    mode: str = "ride_hail"
    cars: int | None = None
    export: list[str] = field(default_factory=list)
    format: Annotated[str, one_of("format", "csv", "parquet")] = "csv"
    sweep: str | None = None
    metric: str | None = None
    baseline: str | None = None
    overwrite: bool = False
    profile: bool = False
    profile_seconds: Annotated[Positive, between(0, 3_600)] | None = None
    gpus: Annotated[int, between(1, 1_024)] | None = None
    hosts: Hosts = field(default_factory=Hosts)

    def model_settings(self, names: tuple[str, ...]) -> dict[str, Any]:
        given = {name: getattr(self.model, name) for name in names}
        return {name: value for name, value in given.items() if value is not None}

    def refuse(self, names: list[str], why: str) -> None:
        """Refuse any of the named settings that was changed, since the task would ignore it."""
        for name in names:
            if attrgetter(name)(self) != attrgetter(name)(Config()):
                raise InputError(f"{name}: {why}")
