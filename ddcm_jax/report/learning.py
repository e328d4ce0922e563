"""A training run's report shows its learning curves, and learned days beside exact ones."""

from ddcm_jax.api.learning import Training
from ddcm_jax.api.simulation import simulate
from ddcm_jax.report.charts import learning_curve
from ddcm_jax.report.layout import TextTable, page
from ddcm_jax.report.simulation import SimulationCharts

DRAWN_DAYS = 10_000
FIGURES = {
    "score": ("score", ".3f"),
    "kl": ("divergence, nats", ".3f"),
    "logsum_error": ("error in logsum", ".3f"),
    "trips_error": ("in trips", ".1%"),
    "mode_share_error": ("in a mode's share", ".1%"),
    "episodes": ("episodes", ","),
    "train_seconds": ("seconds of training", ".1f"),
}
CURVES = {
    "kl": "Divergence from the exact days, in nats (sampled)",
    "td_error_variance": "Variance of the TD error",
}


def learning_page(name: str, result: Training) -> str:
    metrics, curves, evaluation = result.metrics, result.curves, result.evaluation
    personal = result.checkpoint.persons is not None
    figures = {
        label: format(metrics[key], style)
        for key, (label, style) in FIGURES.items()
        if metrics[key] is not None
    }
    unit = "episodes for each person" if personal else "episodes"
    charts = [
        learning_curve(title, unit, curves.set_index("episodes")[key], {}, "log")
        for key, title in CURVES.items()
        if key in curves and curves[key].notna().any()
    ]
    note, tables, pairs = "Nobody was compared with the exact model.", [], []
    if evaluation:
        count = metrics["evaluated_persons"]
        days = -(-DRAWN_DAYS // count)
        learned, exact = (
            SimulationCharts(
                simulate(evaluation.region, days=days, seed=metrics["seed"], checkpoint=checkpoint),
                prefix,
            )
            for checkpoint, prefix in ((result.checkpoint, "Learned: "), (None, "Exact: "))
        )
        for chart in ("time_use", "departures", "trip_times", "first_days"):
            pairs += [getattr(learned, chart)(), getattr(exact, chart)()]
        note = (
            f"Compared with the exact model on {count:,} {'' if personal else 'held-out '}persons, "
            f"who count equally. The figures and the table are exact. The charts of days come "
            f"from {days:,} draws for each person."
        )
        rows = [
            (f"share of {mode}", f"{share:.2%}", f"{exact_share:.2%}")
            for mode, share, exact_share in evaluation.modes.itertuples(index=False)
        ]
        means = evaluation.persons.drop(columns="person").mean()
        rows += [
            (key, f"{means[key]:.3f}", f"{means['exact_' + key]:.3f}")
            for key in ("trips", "logsum")
        ]
        tables = [TextTable("Means per person and day", "", ("", "learned", "exact"), rows)]
    title = f"Learned values: {metrics['learner']} on {name}"
    return page(title, figures, note, [charts, pairs], tables)
