"""Compare a scenario with its base: exact changes in trips and in each person's logsum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ddcm_jax.api.appraisal import purposes
from ddcm_jax.api.appraisal.slopes import PASSES, headline_slopes
from ddcm_jax.api.simulation import check_run, time_metrics
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import identifier_key, name_key
from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.latent import class_regions
from ddcm_jax.day.marginal import utility_of_money
from ddcm_jax.day.regrid import at_resolution
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import Outcome
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.engine.trip_totals import TripTotals, expected_totals, total_labels
from ddcm_jax.io.estimates import Cells, read_covariance
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.person_columns import person_groups, with_purpose
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.journal import work_seconds
from ddcm_jax.runtime.progress import progress_bar

STEP = 1e-4  # the finite-difference step, in standard errors
MAX_FORWARD_PASSES = 4  # with no more parameters, every row gets its standard error
MIN_CHANGE = 1e-9  # a smaller change in a logsum is rounding error
STATUSES = ("infeasible", "became_infeasible", "became_feasible", "ok")
REST = "(the rest)"
WELFARE = ["logsum_change", "money_change"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """The effects of a scenario, as `compare` returns them.

    Attributes:
        persons: Each person's logsum in the base and the scenario, and the change in money.
        trips: The expected trips in both and their change, by mode, purpose, hour and zone.
        welfare: The weighted gains and losses in total, by segment and by home zone.
        metrics: The figures that `ddcm` writes to `metrics.json`.
        region: The base.
    """

    persons: pd.DataFrame
    trips: pd.DataFrame
    welfare: pd.DataFrame
    metrics: Metrics
    region: Region | None = None


class _Side(NamedTuple):
    region: Region
    totals: TripTotals
    outcome: Outcome


def _same_persons(base: Region, scenario: Region) -> Region:
    """Check that both regions have the same persons, and put them in the base's order."""
    if (base.clock, base.discount) != (scenario.clock, scenario.discount):
        cause = "its clock or discount differs from the base's; logsums would too"
        raise InputError(f"scenario: {cause}")
    if base.latent_classes != scenario.latent_classes:
        raise InputError("scenario: its latent classes differ from the base's")
    ours, theirs = (pd.Index(map(identifier_key, r.person_ids)) for r in (base, scenario))
    for person in ours.symmetric_difference(theirs)[:1]:
        where = "the base" if person in ours else "the scenario"
        raise InputError(f"scenario: both need the same persons, and {person!r} is only in {where}")
    scenario = scenario.take_persons(theirs.get_indexer(ours))
    for person in base.person_ids[~np.isclose(base.persons.weight, scenario.persons.weight)][:1]:
        raise InputError(f"scenario: person {person!r} has another weight than in the base")
    return scenario


def _trips_table(sides: list[_Side]) -> pd.DataFrame:
    """Join both sides' trips by name, since their modes, activities and zones may differ."""
    amounts: dict[tuple[str, str], list[str | float]] = {}
    for number, (region, totals, _) in enumerate(sides):
        amounts.setdefault(("all", "all"), ["all", "all", 0.0, 0.0])[2 + number] = totals.mode.sum()
        for (by, names), values in zip(total_labels(region).items(), totals, strict=True):
            key = identifier_key if by in ("origin", "destination") else name_key
            for name, value in zip(names, values, strict=True):
                amounts.setdefault((by, key(name)), [by, name, 0.0, 0.0])[2 + number] = value
    order: list[object] = ["all", *TripTotals._fields]
    rows = sorted(amounts.values(), key=lambda row: order.index(row[0]))
    table = pd.DataFrame(rows, columns=["by", "name", "base", "scenario"])
    return table.assign(change=table.scenario - table.base)


def _person_table(sides: list[_Side], weight: Float[np.ndarray, "persons"]) -> pd.DataFrame:
    base, (before, after) = sides[0].region, (side.outcome.logsum for side in sides)
    both = np.isfinite(before) & np.isfinite(after)
    change = np.subtract(after, before, out=np.full(len(both), np.nan), where=both)
    reason = np.full(len(both), "", object)
    for side in sides:
        reason[list(side.outcome.reasons)] = list(side.outcome.reasons.values())
    by_class = zip(class_regions(base), *(side.outcome.by_class for side in sides), strict=True)
    money = sum((then - now) / utility_of_money(own) for own, now, then in by_class)
    table = {
        "person": base.person_ids,
        "segment": pd.Categorical.from_codes(base.persons.segment, base.segments),
        "home_zone": pd.Categorical.from_codes(base.persons.home, base.zones),
        "weight": weight,
        "status": pd.Categorical.from_codes(np.isfinite(before) + 2 * np.isfinite(after), STATUSES),
        "reason": reason,
        "base_logsum": before,
        "scenario_logsum": after,
        "logsum_change": change,
        "money_change": np.where(both, money, np.nan),
    }
    return pd.DataFrame(table)


def _welfare_table(persons: pd.DataFrame, others: Mapping[str, pd.Categorical]) -> pd.DataFrame:
    ok, change = persons.status == "ok", persons.logsum_change
    counted = {"persons": ok, "gain": change > MIN_CHANGE, "lose": change < -MIN_CHANGE}
    counted |= {status: persons.status == status for status in STATUSES[1:3]}
    parts = pd.DataFrame(counted).join(persons[WELFARE].where(ok, 0)).mul(persons.weight, axis=0)
    groups = {"all": np.full(len(ok), "all"), "segment": persons.segment}
    groups |= {"home_zone": persons.home_zone, **others}
    sums = {
        by: parts.groupby(group, observed=True)
        .sum()
        .mask(parts.isna().groupby(group, observed=True).any())
        for by, group in groups.items()
    }
    return pd.concat(sums, names=["by", "name"]).reset_index().astype({"name": str})


def _moved_welfare(
    welfare: pd.DataFrame, base: Region, added: Float[np.ndarray, "segments"]
) -> pd.DataFrame:
    """The totals if each segment's logsums gained so much more. Those by zone are NaN."""
    own = welfare[welfare.by == "segment"]
    segment = pd.Index(base.segments).get_indexer(own.name)
    logsum = own.logsum_change + added[segment]
    money = (
        pd.Series(utility_of_money(base)).groupby(base.persons.segment).first()[segment].to_numpy()
    )
    table = pd.DataFrame({"logsum_change": logsum, "money_change": logsum / money})
    table.loc[0] = table.sum(skipna=False)
    return table.reindex(welfare.index)


def compare(
    base: Region,
    scenario: Region,
    *,
    covariance: TableSource | None = None,
    all_errors: bool = False,
    by: Sequence[str] = (),
    batch_size: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Compute a scenario's exact effects on trips and on consumer surplus, in float64.

    Args:
        base: The region as it is.
        scenario: The changed region, with the same persons, weights, clock and discount factor.
        covariance: The covariance of the base's estimates, to add delta-method standard errors.
        all_errors: Whether every row gets one, at the cost of a comparison for each parameter.
        by: What else to give welfare by: "purpose", columns of the base's persons, or conditions.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The changes. Totals count only the persons who have a feasible day in both regions.
    """
    check_run(base, batch_size)
    check_run(scenario, batch_size)
    started, weight = work_seconds(), base.persons.weight.astype(float)
    if base.clock.continuous and scenario.clock.continuous:
        finest = min(base.clock.step_minutes, scenario.clock.step_minutes)
        base, scenario = at_resolution(base, finest), at_resolution(scenario, finest)
    scenario = _same_persons(base, scenario)
    regions = [region.replace(precision="float64") for region in (base, scenario)]
    rows, factor = ([], np.eye(0)) if covariance is None else read_covariance(base, covariance)
    each_row = all_errors or factor.shape[1] <= MAX_FORWARD_PASSES or base.discount < 1
    # Money then has no one value in a segment, so the segments' gradients would not do.
    each_row |= bool(base.latent_classes or Behaviour.of(base).table_factors)
    by_purpose, columns = with_purpose(by)
    groups = person_groups(base, columns, "by")
    if by_purpose:
        purposes.check_same_axes(base, scenario)
    passes = 1 + by_purpose + (factor.shape[1] if each_row else PASSES)
    bar = progress_bar(2 * len(weight) * passes, progress, unit=" persons")
    compile_seconds = 0.0

    def run(region: Region, counted: Bool[np.ndarray, "persons"]) -> _Side:
        nonlocal compile_seconds
        region = region.with_weights(weight * counted)
        side = _Side(region, *expected_totals(region, Expecting(region, bar.update), batch_size))
        compile_seconds += side.outcome.timing.compile_seconds
        return side

    def cells_of(region: Region) -> tuple[Cells, Float[np.ndarray, "shared directions"]]:
        shared = np.array([row in region.on_host.parameter_rows for row in rows])
        return Cells(region, compress(rows, shared)), factor[shared]

    def moved(region: Region, direction: int) -> Region:
        cells, own = cells_of(region)
        return region.replace(
            parameters=cells.written(cells.read(region.parameters) + STEP * own[:, direction])
        )

    def slopes(region: Region) -> Float[np.ndarray, "segments+1 directions"]:
        """Of the logsums of each of the base's segments, and then of all trips."""
        nonlocal compile_seconds
        (cells, own), found = cells_of(region), np.zeros((len(base.segments) + 1, factor.shape[1]))
        # One pass serves all segments, unless the scenario puts persons in others.
        pairs = np.unique([region.persons.segment, base.persons.segment], axis=1)
        alike = len(set(pairs[0])) == pairs.shape[1]
        for chosen in [pairs] if alike else [pairs[:, pairs[1] == s] for s in set(pairs[1])]:
            counted = both & np.isin(base.persons.segment, chosen[1])
            logsums, trips, seconds = headline_slopes(
                region.with_weights(weight * counted), cells, bar.update, batch_size
            )
            np.add.at(found, chosen[1], logsums[chosen[0]] @ own)
            found[-1] += trips @ own
            compile_seconds += seconds
        return found

    with bar:
        sides = [run(region, np.ones(len(weight), bool)) for region in regions]
        feasible = [np.isfinite(side.outcome.logsum) for side in sides]
        both = feasible[0] & feasible[1]
        sides = [
            side if (own == both).all() else run(side.region, both)
            for side, own in zip(sides, feasible, strict=True)
        ]
        persons, trips = _person_table(sides, weight), _trips_table(sides)
        welfare = _welfare_table(persons, groups)

        # The delta method: a total's variance is the sum of its squared slopes along the factor.
        trips_variance, welfare_variance = 0 * trips.change, 0 * welfare[WELFARE]
        by_segment = None if each_row else slopes(regions[1]) - slopes(regions[0])
        for direction in range(factor.shape[1]):
            if by_segment is None:
                near = [run(moved(region, direction), both) for region in regions]
                trips_variance += ((_trips_table(near).change - trips.change) / STEP) ** 2
                near_welfare = _welfare_table(_person_table(near, weight), groups)
            else:
                trips_variance += np.where(
                    trips.by == "all", by_segment[-1, direction] ** 2, np.nan
                )
                near_welfare = _moved_welfare(
                    welfare, moved(regions[0], direction), STEP * by_segment[:-1, direction]
                )
            welfare_variance += ((near_welfare[WELFARE] - welfare[WELFARE]) / STEP) ** 2
        if by_purpose:
            gains = purposes.gains_by_purpose(
                [side.region for side in sides], bar.update, batch_size
            )
            gains = np.vstack([gains, welfare.loc[0, WELFARE].to_numpy(float) - gains.sum(axis=0)])
            parts = pd.DataFrame(gains, columns=WELFARE).assign(
                by="purpose", name=[*base.activities, REST]
            )
            welfare = pd.concat([welfare, parts], ignore_index=True)

    totals = {"trips_change": trips.change[0], **welfare.loc[0, WELFARE]}
    if covariance is not None:
        trips["change_std_error"] = np.sqrt(trips_variance)
        welfare = welfare.join(np.sqrt(welfare_variance).add_suffix("_std_error"))
        totals["trips_change_std_error"] = trips.change_std_error[0]
        totals |= {f"{key}_std_error": welfare[f"{key}_std_error"][0] for key in WELFARE}
    total, statuses = welfare.persons[0], persons.status.value_counts()
    totals |= {"share_who_gain": welfare.gain[0], "share_who_lose": welfare.lose[0]}
    means = {k: float(v / total) if total and np.isfinite(v) else None for k, v in totals.items()}
    metrics: Metrics = {
        **means,
        "persons": len(persons),
        **{status: int(statuses[status]) for status in STATUSES[:3]},
        "seconds": work_seconds() - started - compile_seconds,
        "compile_seconds": compile_seconds,
        **time_metrics(base.clock),
        "device": device_name(),
    }
    return Comparison(persons, trips, welfare, metrics, base)
