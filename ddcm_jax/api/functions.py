"""The exact model as pure JAX functions, for estimators and optimisers of your own."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from ddcm_jax.api.estimation.likelihood import MAX_MOVE_MINUTES, Likelihood
from ddcm_jax.api.simulation import check_run
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.day.behaviour import features_of
from ddcm_jax.day.latent import log_membership
from ddcm_jax.day.slack import TIGHT_STEPS
from ddcm_jax.day.types import Parameters, Region, Utilities
from ddcm_jax.day.utility_checks import check_shared_parts
from ddcm_jax.engine.functions import PersonValues, Point
from ddcm_jax.io.folder import TableSource

type Skims = Mapping[str, Float[ArrayLike, "periods modes zones zones"]]
type AnyUtilityFn = Callable[[PyTree, Region], Utilities]


class ModelFunction(Protocol):
    def __call__(self, parameters: PyTree, skims: Skims | None = None) -> Array: ...


def _prepared(region: Region, utility_fn: AnyUtilityFn | None, batch_size: int | None) -> Region:
    check_run(region, batch_size)
    if region.precision == "float64" and not jax.config.read("jax_enable_x64"):
        raise InputError("model.precision: functions in float64 need JAX's jax_enable_x64 setting")
    return region.replace(utility_fn=utility_fn or region.utility_fn)


def _classes(region: Region, point: Point) -> list[tuple[Point, Float[ArrayLike, "persons"]]]:
    """The point in each latent class, with the logs of the persons' shares in it."""
    if not region.latent_classes:
        return [(point, 0.0)]
    shares = enumerate(log_membership(point.parameters, region))
    return [(point._replace(parameters=point.parameters.in_class(nth)), own) for nth, own in shares]


def _point(region: Region, parameters: PyTree, skims: Skims | None) -> Point:
    """Check the arguments, while they are traced."""
    if (features := features_of(region)) and not (
        isinstance(parameters, Parameters) and parameters.names == region.parameters.names
    ):
        raise InputError(
            f"parameters: the region's {features[0]} need a table like `region.parameters`"
        )
    check_shared_parts(region.replace(parameters=parameters))
    shape = region.rules.travel_steps.shape
    for name, column in (skims or {}).items():
        if name not in (known := {*region.skims, "cost", "wait"}):
            raise InputError(f"skims: the region has no column {name!r}.{suggestion(name, known)}")
        if jnp.shape(column) != shape:
            raise InputError(
                f"skims: {name!r} has the shape {jnp.shape(column)}, and must have {shape}"
            )
    return Point(
        parameters, {name: jnp.asarray(own, float) for name, own in (skims or {}).items()}, None
    )


def _vouched(region: Region, values: PersonValues, point: Point) -> Bool[ArrayLike, "persons"]:
    """For whom the plan that was made for the region's own travel times holds for these too."""
    if "minutes" not in point.skims:
        return True
    clock, rules, minutes = region.clock, region.rules, point.skims["minutes"]
    if not clock.continuous:
        steps = jnp.ceil(minutes / clock.step_minutes).clip(min=1)
        return jnp.all(steps == rules.travel_steps, where=rules.exists)
    tables = values.cut.tables
    # Each trip is split between two lags, and the solver must have both.
    earlier, fits = jnp.floor(minutes / clock.step_minutes) + 1, minutes >= 0
    for own, lags in enumerate(tables.lags[: tables.rules.classes]):
        has_both = jnp.isin(earlier, np.intersect1d(lags.each, lags.each - 1))
        within = earlier < min(lags.near, tables.same_zone_lags)
        is_other = (np.array(tables.rules.mode_class) != own)[:, None, None]
        fits &= is_other | jnp.where(np.eye(rules.zones), within, has_both)
    fits = jnp.all(fits, where=rules.exists)
    change = jnp.abs(minutes - region.skims["minutes"]).max(where=rules.exists, initial=0)
    # Everyone else has `TIGHT_STEPS` to spare in each gap, and must keep half of that.
    spare = np.where(values.little_slack, 1 / 60, TIGHT_STEPS * clock.step_minutes / 2)
    return fits & (change * (region.persons.agenda.length + 1) <= spare)


def logsum_fn(
    region: Region, *, utility_fn: AnyUtilityFn | None = None, batch_size: int | None = None
) -> ModelFunction:
    """Build a pure function that gives each person's logsum.

    Args:
        region: The region, which fixes the persons, the rules, the resolution and the precision.
        utility_fn: A function to use instead of the region's, whose parameters may be any pytree.
        batch_size: How many persons to solve at a time. None chooses automatically.

    Returns:
        A function of `parameters` and, optionally, a dict of skim columns to replace. It gives −∞
        for an infeasible person, and NaN for a logsum that it cannot vouch for.
    """
    region = _prepared(region, utility_fn, batch_size)
    values = PersonValues(region, None, batch_size)

    def logsum(parameters: PyTree, skims: Skims | None = None) -> Float[Array, "persons"]:
        point = _point(region, parameters, skims)
        parts = [(values.by_person(own), share) for own, share in _classes(region, point)]
        mean = sum(jnp.exp(share) * jnp.where(values.infeasible, 0, own) for own, share in parts)
        return jnp.where(values.infeasible, -jnp.inf, mean) * jnp.where(
            _vouched(region, values, point), 1, jnp.nan
        )

    return jax.jit(logsum)


def log_likelihood_fn(
    region: Region,
    diaries: TableSource | None = None,
    *,
    utility_fn: AnyUtilityFn | None = None,
    max_move_minutes: float = MAX_MOVE_MINUTES,
    batch_size: int | None = None,
) -> ModelFunction:
    """Build a pure function that gives the log-likelihood of each person's diaries.

    Args:
        region: The region, which fixes the persons, the rules, the resolution and the precision.
        diaries: The observed trips, as a file or a frame. None uses the region's own.
        utility_fn: A function to use instead of the region's, whose parameters may be any pytree.
        max_move_minutes: How far a departure may be moved to make a diary fit the rules.
        batch_size: How many persons to solve at a time. None chooses automatically.

    Returns:
        A function like `logsum_fn`'s, whose skims cannot include `minutes`. Its results are not
        weighted. They leave out what estimation skips, and are 0 without any other.
    """
    prepared = _prepared(region, utility_fn, batch_size)
    survey = Likelihood(region, diaries, max_move_minutes=max_move_minutes, batch_size=batch_size)
    surveyed = survey.region.replace(utility_fn=prepared.utility_fn)
    values = PersonValues(surveyed, survey.diaries, batch_size)

    def log_likelihood(parameters: PyTree, skims: Skims | None = None) -> Float[Array, "persons"]:
        if "minutes" in (skims or {}):
            raise InputError("skims: the diaries were fitted to the region's own minutes")
        classes = _classes(surveyed, _point(prepared, parameters, skims))
        own = reduce(jnp.logaddexp, (values.by_person(point) + share for point, share in classes))
        return jnp.zeros(len(region.person_ids), own.dtype).at[survey.rows].set(own)

    return jax.jit(log_likelihood)


def flows_fn(
    region: Region, *, utility_fn: AnyUtilityFn | None = None, batch_size: int | None = None
) -> ModelFunction:
    """Build a pure function that gives the expected trips a day, by the persons' weights.

    Args:
        region: The region, which must have no discounting. It fixes the same as for `logsum_fn`.
        utility_fn: A function to use instead of the region's, whose parameters may be any pytree.
        batch_size: How many persons to solve at a time. None chooses automatically.

    Returns:
        A function like `logsum_fn`'s, whose result has the skims' axes: period, mode, origin and
        destination. It is NaN if any person's part cannot be vouched for.
    """
    region = _prepared(region, utility_fn, batch_size)
    if region.discount < 1:
        raise InputError("model.discount: flows_fn needs a discount of 1; `expect` takes any")
    values = PersonValues(region, None, batch_size)

    def flows(
        parameters: PyTree, skims: Skims | None = None
    ) -> Float[Array, "periods modes zones zones"]:
        bonus = jnp.zeros(region.rules.travel_steps.shape, region.precision)
        point = _point(region, parameters, skims)._replace(bonus=bonus)
        weight = jnp.asarray(region.persons.weight, region.precision)
        shares = _classes(region, point)
        parts = [values.gradient(own, weight * jnp.exp(share)).bonus for own, share in shares]
        return jnp.asarray(parts).sum(axis=0) * jnp.where(
            jnp.all(_vouched(region, values, point)), 1, jnp.nan
        )

    return jax.jit(flows)
