"""`task=estimate` and `task=compare_estimates`"""

from dataclasses import asdict

from ddcm_jax.api.estimation.estimate import Estimate, estimate
from ddcm_jax.api.estimation.runs import compare_estimates
from ddcm_jax.cli.config import Config
from ddcm_jax.cli.region import configured_region, region_name
from ddcm_jax.cli.tasks import TaskOutput
from ddcm_jax.io.output import Content, metrics_json
from ddcm_jax.report.estimate import FIT_FIGURES, estimate_page

LISTED_REASONS = 5


def run(config: Config) -> TaskOutput:
    config.refuse(["checkpoint", "days", "expected"], "task=estimate has no use for it")
    region, settings = configured_region(config), asdict(config.estimate)
    result = estimate(
        region,
        config.diaries,
        **settings,
        by=config.by,
        seed=config.seed,
        batch_size=config.batch_size,
        progress=True,
    )
    files: dict[str, Content] = {
        "parameters.csv": [result.parameters],
        "covariance.csv": [result.covariance.reset_index()] if len(result.covariance) else None,
        "values_of_time.csv": [result.values_of_time],
        "fit.csv": [result.fit],
        "validation.csv": [result.validation],
        "person_fit.csv": [result.persons],
        "partial_diaries.csv": [result.partial],
        "skipped_diaries.csv": [result.skipped],
        "moved_trips.csv": [result.moved],
        "report.html": estimate_page(region_name(config), result),
        "metrics.json": metrics_json(result.metrics, region=config.region),
    }
    return files, _summary(config, result)


def compare_runs(config: Config) -> TaskOutput:
    table = compare_estimates({run: run for run in config.runs})
    shown = table.set_index("run").T.to_string(float_format="{:.4g}".format, na_rep="")
    return {"estimates_compared.csv": [table]}, shown


def _summary(config: Config, result: Estimate) -> str:
    metrics, reasons = result.metrics, result.skipped.reason.value_counts().head(LISTED_REASONS)
    lines = [
        f"Estimated {metrics['free_parameters']} parameters of {config.region}: log-likelihood "
        f"{metrics['log_likelihood']:,.2f} after {metrics['iterations']} iterations",
        f"  in {result.region.clock.description}",
        f"  {metrics['diaries_used']:,} diaries used: {metrics['diaries_at_home']:,} without "
        f"trips, and {metrics['diaries_moved']:,} with departures moved by up to "
        f"{metrics['largest_move_minutes']:g} minutes",
        f"  {metrics['trips_used']:,} of {metrics['trips_reported']:,} trips used; "
        f"{metrics['diaries_partly_used']:,} diaries break a rule, and count only in part",
        f"  {metrics['diaries_skipped']:,} skipped"
        + (", as skipped_diaries.csv lists" if len(reasons) else ""),
        *(f"  {count:>7,}  {reason}" for reason, count in reasons.items()),
        *(
            f"  {label}: {metrics[key]:{style}}"
            for key, (label, style) in FIT_FIGURES.items()
            if metrics.get(key) is not None
        ),
        f"  {metrics['seconds']:.1f} s on {metrics['device']}, after "
        f"{metrics['compile_seconds']:.1f} s of compilation",
        *(f"Warning: {warning}" for warning in result.warnings),
    ]
    return "\n".join(lines)
