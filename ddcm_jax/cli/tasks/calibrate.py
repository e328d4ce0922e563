"""`task=calibrate`"""

from ddcm_jax.api.calibration.calibrate import calibrate
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.core.errors import InputError
from ddcm_jax.io.output import Content, metrics_json


def run(config: Config) -> TaskOutput:
    config.refuse(["checkpoint", "days", "expected"], "task=calibrate has no use for it")
    if config.targets is None:
        raise InputError("targets: give a file with the columns by, name, and trips or share")
    region = configured_region(config)
    result = calibrate(region, config.targets, batch_size=config.batch_size, progress=True)
    files: dict[str, Content] = {
        "parameters.csv": [result.parameters],
        "calibrated_targets.csv": [result.targets],
        "metrics.json": metrics_json(result.metrics, region=config.region),
    }
    metrics = result.metrics
    lines = [
        f"Calibrated {config.region} to {metrics['targets']} targets in {metrics['passes']} "
        f"passes, within {metrics['largest_error']:.3%}",
        f"  in {region.clock.description}",
        result.targets.drop(columns="after").to_string(
            index=False, max_rows=20, float_format="{:.4g}".format
        ),
    ]
    return files, "\n".join(lines)
