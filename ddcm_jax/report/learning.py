"""A training run's report shows its learning curves, and learned days beside exact ones."""

from functools import partial

from ddcm_jax.api.learning import Training
from ddcm_jax.api.simulation import simulate
from ddcm_jax.core.settings import Seed, checked
from ddcm_jax.report.charts import learning_curve
from ddcm_jax.report.layout import TextTable, headline_figures, page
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
    figures = headline_figures(metrics, FIGURES)
    unit = "episodes for each person" if personal else "episodes"
    charts = [
        learning_curve(title, unit, curves.set_index("episodes")[key], {}, "log")
        for key, title in CURVES.items()
        if key in curves and curves[key].notna().any()
    ]
    note, tables, pairs = "Nobody was compared with the exact model.", [], []
    if evaluation:
        count, seed = len(evaluation.persons), checked("seed", metrics["seed"], Seed)
        days = -(-DRAWN_DAYS // count)
        draw = partial(simulate, evaluation.region, days=days, seed=seed)
        learned = SimulationCharts(draw(checkpoint=result.checkpoint), "Learned: ")
        exact = SimulationCharts(draw(), "Exact: ")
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
        for key in ("trips", "logsum"):
            rows.append((key, f"{means[key]:.3f}", f"{means['exact_' + key]:.3f}"))
        tables = [TextTable("Means per person and day", "", ("", "learned", "exact"), rows)]
    title = f"Learned values: {metrics['learner']} on {name}"
    return page(title, figures, note, [charts, pairs], tables)
