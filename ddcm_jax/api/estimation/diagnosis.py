"""Diagnostics of an estimate: values of time, wrong signs, steep rates and identification."""

from itertools import compress

import numpy as np
import pandas as pd
from jaxtyping import Float

from ddcm_jax.api.estimation.inference import Inference
from ddcm_jax.api.estimation.likelihood import Likelihood
from ddcm_jax.core.names import name_key
from ddcm_jax.day.behaviour import length_knots
from ddcm_jax.day.latent import class_regions
from ddcm_jax.day.marginal import marginal_utilities, modes_with
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.types import Region
from ddcm_jax.day.utility import knots_by_curve

STEP = 1e-4  # the finite-difference step, in standard errors
# A rate's utility in one step. A free activity's length curve compounds the error.
MAX_RATE, MAX_RATE_WITH_CURVE = 1.75, 0.5


def _value_of_time(region: Region) -> Float[np.ndarray, "latent segments modes"]:
    slopes = [*map(marginal_utilities, class_regions(region))]
    return np.array(
        [60 * own["minutes"] / np.where(own["cost"] != 0, own["cost"], np.nan) for own in slopes]
    )


def values_of_time(
    likelihood: Likelihood,
    values: Float[np.ndarray, "free"],
    covariance: Float[np.ndarray, "free free"],
) -> pd.DataFrame:
    """Tabulate the values of time in money per hour, with delta-method standard errors."""
    region, steps = likelihood.region_at(values), STEP * np.sqrt(np.diag(covariance))
    value = _value_of_time(region).ravel()
    slopes = np.zeros((len(values), len(value)))
    for row in np.flatnonzero(steps > 0):
        moved = likelihood.region_at(values + (np.arange(len(values)) == row) * steps)
        slopes[row] = (_value_of_time(moved).ravel() - value) / steps[row]
    variance = np.einsum("ik,ij,jk->k", slopes, covariance, slopes)
    axes = {"class": region.latent_classes, "segment": region.segments, "mode": region.modes}
    axes = {name: labels for name, labels in axes.items() if labels}
    index = pd.MultiIndex.from_product([*axes.values()], names=[*axes])
    table = pd.DataFrame({"value_of_time": value, "std_error": np.sqrt(variance.clip(0))}, index)
    return table.dropna(subset="value_of_time").reset_index()


def wrong_signs(region: Region) -> list[str]:
    classes = [f" It holds in the class {name}." for name in region.latent_classes] or [""]
    pairs = zip(class_regions(region), classes, strict=True)
    return [sentence + where for own, where in pairs for sentence in _wrong_signs(own)]


def _wrong_signs(region: Region) -> list[str]:
    slopes = marginal_utilities(region)
    slopes["wait"] = slopes["wait"] + slopes["minutes"].clip(max=0)  # waiting counts in both
    found = []
    for variable, what in (("minutes", "time"), ("wait", "waiting"), ("cost", "cost")):
        liked = (slopes[variable] > 0) & modes_with(region, variable)
        if liked.any():
            modes = ", ".join(np.array(region.modes)[liked.any(axis=0)])
            segments = ", ".join(np.array(region.segments)[liked.any(axis=1)])
            whom = "" if liked.any(axis=1).all() else f", in the segment {segments}"
            found.append(f"Wrong sign: more {what} makes a trip by {modes} more attractive{whom}.")
    return found


def steep_rates(region: Region) -> list[str]:
    """Stays that end within a step are undercounted, which a search takes for a better fit."""
    parameters, clock, steep = region.parameters, region.clock, list[str]()
    curves = knots_by_curve(parameters.names, clock)
    for nth, (activity, knots) in enumerate(
        zip(region.activities, length_knots(region), strict=True)
    ):
        is_curved = knots and HOME < nth < region.rules.agenda_purpose
        limit = (MAX_RATE_WITH_CURVE if is_curved else MAX_RATE) / clock.step_hours
        rates = [name for _, name in curves.get(f"{name_key(activity)}.rate", [])]
        values = np.asarray(parameters.stack(rates))
        if is_curved:  # The solver allows for a cost that lasts all day.
            values = values - values.max(axis=1, keepdims=True, initial=-np.inf).clip(max=0)
        steep += compress(rates, np.abs(values).max(axis=0) > limit)
    sentence = (
        f"{', '.join(steep)}: too steep for steps of {clock.step_minutes:g} minutes, so "
        "the likelihood is overstated. Lower model.resolution_minutes, or bound these parameters."
    )
    return [sentence] * bool(steep and clock.continuous)


def parameter_notes(names: list[str], inference: Inference) -> list[str]:
    def note(row: int) -> str:
        others = [names[own] for own in np.flatnonzero(inference.entangled[row]) if own != row]
        if inference.at_bound[row]:
            return "at a bound"
        if inference.unobserved[row]:
            return "not identified: it enters no diary that was used"
        if inference.identified[row]:
            return ""
        if others:
            more = f" and {len(others) - 6} more" if len(others) > 6 else ""
            return f"not identified apart from {', '.join(others[:6])}{more}"
        return "not identified: the likelihood does not change with it"

    return [note(row) for row in range(len(names))]
