"""`task=dispatch`, and `task=learn` on a fleet."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ddcm_jax.api.dispatching import Dispatch, dispatch
from ddcm_jax.api.exports import check_geojson, exported
from ddcm_jax.api.fleet_learning import DispatcherTraining, train_dispatcher
from ddcm_jax.cli.config import DAY_MODEL, FLEET_MODEL, Config
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.io.checkpoint import FILE_NAME, checkpoint_bytes, load_checkpoint
from ddcm_jax.io.fleet import DEFAULT, DemandEdit, edit_demand, load_fleet
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.report.fleet import fleet_page
from ddcm_jax.training.checkpoint import Checkpoint
from ddcm_jax.training.driver import Callback

DAY_SETTINGS = ["region", "persons", "parameters", "set", "expected"]


def _evaluation(config: Config) -> dict[str, Any]:
    """The fleet that is played, and how."""
    config.refuse(
        [*DAY_SETTINGS, *(f"model.{name}" for name in DAY_MODEL)],
        "it is for the day model, and this run is of a fleet, which fleet= names",
    )
    model = config.model_settings(FLEET_MODEL)
    fleet = load_fleet(config.fleet or DEFAULT, cars=config.cars, **model)
    check_geojson(fleet.table.value, config.export)
    forecast = None if config.forecast is None else load_fleet(config.forecast)
    if config.actual != DemandEdit():
        config.refuse(["replay"], "recorded days cannot be edited, so leave out actual.*")
        fleet, forecast = edit_demand(fleet, **asdict(config.actual)), forecast or fleet
    shared = {"days": config.days, "replay": config.replay, "batch_size": config.batch_size}
    bounds = {"upper_bound": config.evaluate.upper_bound, "hindsight": config.evaluate.hindsight}
    return {"fleet": fleet, "forecast": forecast, "progress": True} | shared | bounds


def run(config: Config) -> TaskOutput:
    policy: str | Checkpoint = config.policy or "greedy"
    if config.checkpoint is not None:
        config.refuse(["policy"], "give either it or a checkpoint")
        policy = load_checkpoint(config.checkpoint)
    result = dispatch(policy=policy, seed=config.seed, **_evaluation(config))
    return _outputs(config, result)


def learn(config: Config, seeds: list[int], callback: Callback | None) -> list[TaskOutput]:
    config.refuse(["policy"], "task=dispatch takes a policy, and task=learn a learner")
    settings = asdict(config.learner) | asdict(config.train) | _evaluation(config)
    settings["baselines"] = config.evaluate.baselines
    settings["start"] = None if config.checkpoint is None else load_checkpoint(config.checkpoint)
    trainings = train_dispatcher(
        settings.pop("fleet"), settings.pop("name"), seed=seeds, callback=callback, **settings
    )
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
        **exported(result, config.export),
        "report.html": fleet_page(Path(name).resolve().name, result, training),
        "metrics.json": metrics_json(metrics, fleet=name),
    }
    phrases = {
        "fulfilment": "{:.2%} of requests served",
        "fulfilment_std_error": "standard error {:.2%}",
        "upper_bound": "upper bound {:.2%}",
    }
    served = [phrases[key].format(metrics[key]) for key in phrases if metrics[key] is not None]
    rewards = {
        "reward_per_day": "reward {:,.0f} a day",
        "reward_bound": "bound {:,.0f}",
        "hindsight_reward": "bound in hindsight {:,.0f}",
    }
    earned = [rewards[key].format(metrics[key]) for key in rewards if metrics[key] is not None]
    lines = [
        f"Dispatched {name} with {metrics['policy']}: {metrics['days']:,} days in "
        f"{metrics['seconds']:.2f} s, or {metrics['decisions_per_second']:,.0f} decisions/s on "
        f"{metrics['device']}",
        "  " + ", ".join(served),
        "  " + ", ".join(earned),
    ]
    return files, "\n".join(lines)
