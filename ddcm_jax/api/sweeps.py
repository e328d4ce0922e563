"""Group a sweep's runs by their settings, and treat their seeds as replications."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # which imports its parts when they are first used

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.io.runs import Sweep, SweepRun

UPPER = 0.975
MAIN_METRICS = ("score", "fulfilment", "trips_per_person", "td_error_variance")


@dataclass(frozen=True)
class Summary:
    settings: list[str]  # those that tell the groups apart
    metric: str
    runs: pd.DataFrame
    groups: pd.DataFrame
    baseline: str | None
    differences: pd.DataFrame | None
    unfinished: dict[str, str]


def _text(value: object) -> str:
    return "" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


def _settings(runs: list[SweepRun]) -> pd.DataFrame:
    """Tabulate the settings that differ, less those not typed that follow from the others."""
    typed = dict.fromkeys(name for run in runs for name in run.typed)
    names = list(typed | dict.fromkeys(name for run in runs for name in run.settings))
    cells = [[_text(run.settings.get(name)) for name in names] for run in runs]
    table = pd.DataFrame(cells, columns=names)
    kept: list[str] = []
    for name in table.columns[table.nunique() > 1].drop("seed", errors="ignore"):
        explained = kept and table.groupby(kept)[name].nunique().max() == 1
        kept += [name] if name in typed or not explained else []
    return table[kept]


def _interval(values: pd.Series) -> tuple[float, float, float]:
    """Return the mean and the ends of its 95% Student's t interval."""
    mean, half = values.mean(), scipy.special.stdtrit(len(values) - 1, UPPER) * values.sem()
    return mean, mean - half, mean + half


def summarize(sweep: Sweep, metric: str | None, baseline: str | None) -> Summary:
    settings = _settings(sweep.runs)
    keys = list(settings.columns)
    labels = pd.DataFrame({"run": [run.name for run in sweep.runs]}).join(settings)
    labels["seed"] = [run.settings.get("seed") for run in sweep.runs]
    numbers = pd.DataFrame([run.metrics for run in sweep.runs]).select_dtypes("number")
    numbers = numbers.drop(columns="seed", errors="ignore")
    metric = metric or next((name for name in MAIN_METRICS if name in numbers), MAIN_METRICS[0])
    if metric not in numbers:
        raise InputError(f"metric: no run has a number {metric!r}.{suggestion(metric, numbers)}")

    # A rerun with the same seed is no new evidence, so it is averaged into its twin.
    group = pd.Series([tuple(row) for row in settings.to_numpy()])
    parts = numbers.groupby(group, sort=False)
    by_seed = {key: part.groupby(labels.seed).mean() for key, part in parts}
    rows = [
        (*key, name, len(values), *_interval(values), values.std())
        for key, table in by_seed.items()
        for name in table
        if len(values := table[name].dropna())
    ]
    groups = pd.DataFrame(rows, columns=[*keys, "metric", "seeds", "mean", "low", "high", "std"])
    differences = None if baseline is None else _differences(keys, by_seed, baseline)
    runs = labels.join(numbers.rename(columns={key: f"{key}_metric" for key in keys}))
    return Summary(keys, metric, runs, groups, baseline, differences, sweep.unfinished)


def _differences(
    keys: list[str], by_seed: dict[tuple[str, ...], pd.DataFrame], baseline: str
) -> pd.DataFrame:
    """Compare each group with the one that differs from it only in the baseline's setting."""
    setting, _, value = baseline.lstrip("+").partition("=")
    if setting not in keys:
        raise InputError(
            f"baseline: write SETTING=VALUE for a setting that the runs differ in, not "
            f"{baseline!r}.{suggestion(setting, keys)}"
        )
    at = keys.index(setting)
    choices = list(dict.fromkeys(key[at] for key in by_seed))
    number = pd.to_numeric(value, errors="coerce")
    value = next((c for c in choices if c.lower() in (value.lower(), _text(float(number)))), value)
    if value not in choices:
        raise InputError(f"baseline: no run has {baseline}.{suggestion(value, choices)}")

    rows = []
    for key, table in by_seed.items():
        base = by_seed.get((*key[:at], value, *key[at + 1 :]))
        if base is None or key[at] == value:
            continue
        for name in table:
            pairs = pd.concat([table[name], base[name]], axis=1, keys=["own", "base"]).dropna()
            if len(pairs):
                rows.append((*key, name, len(pairs), *_contrast(pairs.own, pairs.base)))
    measures = ("difference", "ratio", "std_ratio")
    figures = [name + end for name in measures for end in ("", "_low", "_high")]
    return pd.DataFrame(rows, columns=[*keys, "metric", "seeds", *figures])


def _contrast(own: pd.Series, base: pd.Series) -> list[float]:
    """Return the difference and the ratio, paired by seed, and the ratio of standard deviations."""
    positive = (own > 0).all() and (base > 0).all()
    ratio = np.exp(_interval(np.log(own / base))) if positive else [np.nan] * 3
    spread = own.std() / base.std() if base.std() > 0 else np.nan
    factor = np.sqrt(scipy.special.fdtri(len(own) - 1, len(own) - 1, UPPER))
    return [*_interval(own - base), *ratio, spread, spread / factor, spread * factor]
