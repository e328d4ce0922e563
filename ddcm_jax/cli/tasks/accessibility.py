"""`task=accessibility`"""

from dataclasses import asdict

from ddcm_jax.api.accessibility import accessibility
from ddcm_jax.api.exports import check_geojson, exported
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region, region_name
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.report.accessibility import accessibility_page


def run(config: Config) -> TaskOutput:
    config.refuse(
        ["checkpoint", "days", "expected", "persons"], "task=accessibility has no use for it"
    )
    region, settings = configured_region(config), asdict(config.accessibility)
    check_geojson(region.on_host.tables["zones"], config.export)
    result = accessibility(region, **settings, batch_size=config.batch_size, progress=True)
    files: dict[str, Content] = {
        "home_accessibility.csv": [result.homes],
        "pair_accessibility.csv": None if result.pairs is None else [result.pairs],
        **exported(result, config.export),
        "report.html": accessibility_page(region_name(config), result),
        "metrics.json": metrics_json(result.metrics, region=config.region),
    }
    vehicles = " and ".join(config.accessibility.vehicles) or "no vehicle"
    logsum = result.homes.logsum
    lines = [
        f"Accessibility of {config.region}, for {result.metrics['segment']} with {vehicles}",
        f"  in {region.clock.description}",
        f"  logsums by home zone run from {logsum.min():.3f} to {logsum.max():.3f}",
    ]
    if result.metrics["infeasible"]:
        lines.append(f"  {result.metrics['infeasible']:,} pairs allow no working day")
    return files, "\n".join(lines)
