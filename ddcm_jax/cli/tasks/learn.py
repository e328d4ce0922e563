"""`task=learn`"""

from contextlib import nullcontext
from dataclasses import asdict

from ddcm_jax.api.learning import Training, train
from ddcm_jax.api.tensorboard import TensorBoard
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region, region_name
from ddcm_jax.cli.tasks import TaskOutput, dispatch
from ddcm_jax.io.checkpoint import FILE_NAME, checkpoint_bytes
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.io.runs import seed_folder
from ddcm_jax.report.learning import learning_page
from ddcm_jax.training.driver import Callback
from ddcm_jax.training.presets.fleet import FleetLearner


def run(config: Config) -> TaskOutput:
    if config.seeds:
        config.refuse(["seed"], "give either it or seeds")
    learn = dispatch.learn if isinstance(config.learner, FleetLearner) else _learn_days
    with (
        nullcontext() if config.tensorboard is None else TensorBoard(config.tensorboard) as callback
    ):
        outputs = learn(config, config.seeds or [config.seed], callback)
    if not config.seeds:
        return outputs[0]
    by_seed = dict(zip(config.seeds, outputs, strict=True))
    files = {
        f"{seed_folder(seed)}/{name}": content
        for seed, (own, _) in by_seed.items()
        for name, content in own.items()
    }
    summary = "\n".join(f"Seed {seed}: {text}" for seed, (_, text) in by_seed.items())
    return files | {"metrics.json": metrics_json({"seeds": config.seeds})}, summary


def _learn_days(config: Config, seeds: list[int], callback: Callback | None) -> list[TaskOutput]:
    for_fleets = ["cars", "forecast", "actual", "replay", "evaluate.hindsight", "export"]
    config.refuse(for_fleets, "it is for a fleet's learner, such as ppo_zone")
    config.refuse(["checkpoint"], "the day's learners start afresh; task=simulate reads one")
    settings = asdict(config.learner) | asdict(config.train)
    settings |= {"evaluated_persons": config.evaluate.persons, "batch_size": config.batch_size}
    region, learner = configured_region(config), settings.pop("name")
    results = train(region, learner, seed=seeds, progress=True, callback=callback, **settings)
    return [_outputs(config, result) for result in results]


def _outputs(config: Config, result: Training) -> TaskOutput:
    evaluation = result.evaluation
    files: dict[str, Content] = {
        FILE_NAME: checkpoint_bytes(result.checkpoint),
        "curves.csv": [result.curves],
        "evaluation.csv": [evaluation.persons] if evaluation else None,
        "report.html": learning_page(region_name(config), result),
        "metrics.json": metrics_json(result.metrics, region=config.region),
    }
    return files, _summary(config, result)


def _summary(config: Config, result: Training) -> str:
    metrics, personal = result.metrics, result.checkpoint.persons is not None
    lines = [
        f"Trained {metrics['learner']} on {config.region}: {metrics['trained_persons']:,} persons, "
        f"{metrics['episodes']:,} episodes {'each' if personal else 'in all'}",
        f"  in a grid of {metrics['step_minutes']}-minute steps",
        f"  {metrics['train_seconds']:.1f} s on {metrics['device']}, after "
        f"{metrics['compile_seconds']:.1f} s of compilation",
    ]
    if result.evaluation:
        phrases = {"score": "score {:.3f}", "kl": "kl {:.3f}"}
        phrases["trips_error"] = "error in trips {:.1%}"
        phrases["mode_share_error"] = "in mode shares {:.1%}"
        errors = [phrases[key].format(metrics[key]) for key in phrases if metrics[key] is not None]
        who = f"{metrics['evaluated_persons']:,} {'' if personal else 'held-out '}persons"
        lines.append(f"  on {who}: {', '.join(errors)}")
    return "\n".join(lines)
