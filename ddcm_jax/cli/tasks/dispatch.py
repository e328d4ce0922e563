"""`task=dispatch`, and `task=learn` on a fleet."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ddcm_jax.api.dispatching import DAYS, Dispatch, dispatch
from ddcm_jax.api.fleet_learning import DispatcherTraining, train_dispatcher
from ddcm_jax.cli.config import DAY_MODEL, FLEET_MODEL, Config
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.io.checkpoint import FILE_NAME, checkpoint_bytes, load_checkpoint
from ddcm_jax.io.fleet import DEFAULT, load_fleet
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.report.fleet import fleet_page
from ddcm_jax.training.checkpoint import Checkpoint

DAY_SETTINGS = ["region", "persons", "parameters", "set", "expected"]


def _fleet(config: Config) -> Fleet:
    config.refuse(
        [*DAY_SETTINGS, *(f"model.{name}" for name in DAY_MODEL)],
        "it is for the day model, and this run is of a fleet, which fleet= names",
    )
    model = config.model_settings(FLEET_MODEL)
    return load_fleet(config.fleet or DEFAULT, cars=config.cars, **model)


def _evaluation(config: Config) -> dict[str, Any]:
    days = DAYS if config.days is None else config.days
    shared = {"days": days, "batch_size": config.batch_size}
    return shared | {"upper_bound": config.evaluate.upper_bound, "progress": True}


def run(config: Config) -> TaskOutput:
    policy: str | Checkpoint = config.policy or "greedy"
    if config.checkpoint is not None:
        config.refuse(["policy"], "give either it or a checkpoint")
        policy = load_checkpoint(config.checkpoint)
    result = dispatch(_fleet(config), policy, seed=config.seed, **_evaluation(config))
    return _outputs(config, result)


def learn(config: Config, seeds: list[int]) -> list[TaskOutput]:
    config.refuse(["policy"], "task=dispatch takes a policy, and task=learn a learner")
    settings = asdict(config.learner) | asdict(config.train) | _evaluation(config)
    settings["baselines"] = config.evaluate.baselines
    trainings = train_dispatcher(_fleet(config), settings.pop("name"), seed=seeds, **settings)
    return [_learned(config, training) for training in trainings]


def _learned(config: Config, training: DispatcherTraining) -> TaskOutput:
    files, summary = _outputs(config, training.evaluation, training)
    metrics, baselines = training.metrics, training.policies[1:].dropna()
    lines = [
        f"Trained {metrics['learner']} on {metrics['episodes']:,} days in "
        f"{metrics['train_seconds']:.1f} s, "
        f"after {metrics['compile_seconds']:.1f} s of compilation",
        summary,
        *(f"  {row.policy}: {row.fulfilment:.2%}" for row in baselines.itertuples()),
    ]
    learned: dict[str, Content] = {
        FILE_NAME: checkpoint_bytes(training.checkpoint),
        "curves.csv": [training.curves],
        "policies.csv": [training.policies],
    }
    return learned | files, "\n".join(lines)


def _outputs(
    config: Config, result: Dispatch, training: DispatcherTraining | None = None
) -> TaskOutput:
    name, metrics = config.fleet or DEFAULT, (training or result).metrics
    files: dict[str, Content] = {
        "day_results.csv": [result.days],
        "zone_results.csv": [result.zones],
        "report.html": fleet_page(Path(name).resolve().name, result, training),
        "metrics.json": metrics_json(metrics, fleet=name),
    }
    phrases = {
        "fulfilment": "{:.2%} of requests served",
        "fulfilment_std_error": "standard error {:.2%}",
        "upper_bound": "upper bound {:.2%}",
    }
    served = [phrases[key].format(metrics[key]) for key in phrases if metrics[key] is not None]
    if config.evaluate.upper_bound and metrics["upper_bound"] is None:
        served.append("too large a fleet for an upper bound")
    lines = [
        f"Dispatched {name} with {metrics['policy']}: {metrics['days']:,} days in "
        f"{metrics['seconds']:.2f} s, or {metrics['decisions_per_second']:,.0f} decisions/s on "
        f"{metrics['device']}",
        "  " + ", ".join(served),
    ]
    return files, "\n".join(lines)
