"""Set a survey beside the model, for all of its diaries, whether or not they obey the rules."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.api.simulation import check_run, simulate
from ddcm_jax.core.settings import whole_number
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.trips import Trips
from ddcm_jax.day.types import Region
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.engine.trip_totals import expected_totals, total_labels
from ddcm_jax.io.diaries import Survey, read_survey
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.person_columns import households, person_groups, with_purpose

DRAWN_DAYS, MAX_DAYS_EACH = 60_000, 100
DISTANCE_COLUMNS = ("km", "distance", "dist", "miles", "minutes")
STAY_MINUTES = (0, 15, 30, 60, 120, 240, 360, 480, 600)
PATTERNS, OTHER = 10, "(other)"


class Days(NamedTuple):
    """Reported or drawn trips, in order of diary and time. −1 and NaN stand for what is unknown."""

    per_person: Int[np.ndarray, "persons"]  # how many days
    person: Int[np.ndarray, "trips"]
    is_first: Bool[np.ndarray, "trips"]
    from_home: Bool[np.ndarray, "trips"]
    depart: Float[np.ndarray, "trips"]  # in minutes from the day's start, as is the next
    arrive: Float[np.ndarray, "trips"]
    origin: Int[np.ndarray, "trips"]
    destination: Int[np.ndarray, "trips"]
    mode: Int[np.ndarray, "trips"]
    activity: Int[np.ndarray, "trips"]

    @classmethod
    def reported(cls, region: Region, survey: Survey) -> Days:
        trips = survey.trips
        count = np.bincount(survey.diaries.person, minlength=len(region.person_ids))
        from_home = np.where(
            trips.is_first, ~survey.begins_away, np.roll(survey.activity, 1) == HOME
        )
        place = (trips.origin, trips.destination, trips.mode, survey.activity)
        return cls(
            count, trips.person, trips.is_first, from_home, trips.minute, survey.arrival, *place
        )

    @classmethod
    def drawn(cls, region: Region, trips: Trips, count: Int[np.ndarray, "persons"]) -> Days:
        is_first = (np.diff(trips.person, prepend=-1) != 0) | (np.diff(trips.day, prepend=-1) != 0)
        times = (
            np.stack([trips.depart, trips.by_rules(region).arrival])
            * region.rules.clock.step_minutes
        )
        place = (trips.origin, trips.destination, trips.mode, trips.activities(region))
        from_home = is_first | (np.roll(trips.purpose, 1) == HOME)
        return cls(count, trips.person, is_first, from_home, times[0], times[1], *place)

    @property
    def is_last(self) -> Bool[np.ndarray, "trips"]:
        return np.roll(self.is_first, -1)

    @property
    def stay(self) -> Float[np.ndarray, "trips"]:
        """The minutes until the next trip. A day's last stay has no known end."""
        return np.where(self.is_last, np.nan, np.roll(self.depart, -1) - self.arrive).clip(min=0)

    @property
    def hour(self) -> Int[np.ndarray, "trips"]:
        return np.where(self.depart < DAY_MINUTES, (self.depart + 1e-6) // 60, -1).astype(int)

    def patterns(self, region: Region) -> pd.Series:
        """The stops of each tour that runs from home to home, by the row of its first trip."""
        names = np.array([*region.activities, "?"], object)[self.activity]
        begins = np.flatnonzero(self.from_home | self.is_first)
        stops = np.add.reduceat(names + ", ", begins) if len(begins) else names
        is_whole = self.from_home[begins] & (self.activity[np.roll(begins, -1) - 1] == HOME)
        return pd.Series(stops, begins, dtype=object)[is_whole].map(lambda own: own[:-2])


class Ratio(NamedTuple):
    """A measure for each of some names, as each person's part of its numerator and denominator."""

    measure: str
    names: Sequence[str]
    top: Float[np.ndarray, "persons names"]
    bottom: Float[np.ndarray, "persons #names"]


def _ratios(region: Region, days: Days, patterns: list[str]) -> Iterator[Ratio]:
    persons = len(days.per_person)
    count = days.per_person[:, None]
    everyone = np.zeros_like(days.person)

    def sums(
        category: np.ndarray, names: Sequence[str], amount: np.ndarray | float = 1.0
    ) -> np.ndarray:
        amount = np.where(category >= 0, np.nan_to_num(amount), 0)
        cell = days.person.astype(int) * len(names) + category.clip(0)
        return np.bincount(cell, amount, persons * len(names)).reshape(persons, -1)

    def shares(measure: str, category: np.ndarray, names: Sequence[str]) -> Ratio:
        own = sums(category, names)
        return Ratio(measure, names, own, own.sum(axis=1, keepdims=True))

    def means(
        measure: str, category: np.ndarray, names: Sequence[str], amount: np.ndarray
    ) -> Ratio:
        return Ratio(
            measure, names, sums(category, names, amount), sums(category, names, ~np.isnan(amount))
        )

    yield Ratio("trips a day", ["all"], sums(everyone, ["all"]), count)
    yield Ratio("tours a day", ["all"], sums(everyone, ["all"], days.from_home), count)
    yield Ratio(
        "share of days at home", ["all"], count - sums(everyone, ["all"], days.is_first), count
    )
    is_back = (
        days.from_home
        & ~days.is_last
        & (days.activity != HOME)
        & (np.roll(days.activity, -1) == HOME)
    )
    is_back &= (np.take(region.rules.mode_class, days.mode) == 0) & (days.mode >= 0)
    same = np.where(is_back, days.mode == np.roll(days.mode, -1), np.nan)
    yield means(
        "share of two-trip tours without a vehicle that keep their mode", everyone, ["all"], same
    )
    yield Ratio(
        "trips a day by purpose", region.activities, sums(days.activity, region.activities), count
    )
    yield shares("share of trips by mode", days.mode, region.modes)
    yield shares("share of departures by hour", days.hour, total_labels(region)["hour"])

    tours, pattern = days.patterns(region), everyone - 1
    pattern[tours.index] = pd.Index(patterns).get_indexer(tours) % (len(patterns) + 1)
    yield shares("share of tours by pattern", pattern, [*patterns, OTHER])

    rules, column = region.rules, next(name for name in DISTANCE_COLUMNS if name in region.skims)
    step = (
        (np.nan_to_num(days.depart) / rules.clock.step_minutes)
        .astype(int)
        .clip(0, rules.clock.steps - 1)
    )
    trip = rules.trip(step, days.mode, days.origin, days.destination)
    known = trip.exists & (np.min([days.mode, days.origin, days.destination], axis=0) >= 0)
    length = np.where(known, region.skims[column][trip.entry], np.nan)
    yield means(f"mean {column} by purpose", days.activity, region.activities, length)
    yield means(f"mean {column} by mode", days.mode, region.modes, length)

    yield means("mean minutes of a stay", days.activity, region.activities, stay := days.stay)
    spans = [f"{low} to {high}" for low, high in pairwise(STAY_MINUTES)] + [
        f"{STAY_MINUTES[-1]} or more"
    ]
    span = np.where(np.isnan(stay), -1, np.searchsorted(STAY_MINUTES, stay + 1e-6) - 1)
    for number, activity in enumerate(region.activities):
        yield shares(
            f"share of stays by minutes: {activity}",
            np.where(days.activity == number, span, -1),
            spans,
        )


def _estimate(
    ratio: Ratio, weight: Float[np.ndarray, "persons"], household: Int[np.ndarray, "persons"]
) -> tuple[Float[np.ndarray, "names"], Float[np.ndarray, "names"]]:
    """The weighted ratio, and its standard error if households are sampled independently."""
    total, rows = weight @ ratio.bottom, np.flatnonzero(weight)
    value = weight @ ratio.top / (total := np.where(total > 0, total, np.nan))
    errors = pd.DataFrame(weight[rows, None] * (ratio.top[rows] - value * ratio.bottom[rows]))
    squares = errors.groupby(household[rows]).sum() ** 2
    correction = len(squares) / (len(squares) - 1) if len(squares) > 1 else np.nan
    return value, np.sqrt(correction * squares.sum().to_numpy()) / total


def validation_table(
    region: Region,
    survey: Survey,
    groups: Mapping[str, pd.Categorical],
    days: int | None,
    seed: int,
    batch_size: int | None,
) -> pd.DataFrame:
    reported = Days.reported(region, survey)
    rows = np.flatnonzero(reported.per_person)
    days = days or int(np.clip(DRAWN_DAYS // len(rows), 2, MAX_DAYS_EACH))
    result = simulate(region.take_persons(rows), days=days, seed=seed, batch_size=batch_size)
    count = 0 * reported.per_person
    count[rows] = days * result.sampled.feasible
    drawn = Days.drawn(
        region, result.trip_codes._replace(person=rows[result.trip_codes.person]), count
    )
    patterns = reported.patterns(region).value_counts().index[:PATTERNS].tolist()

    members = {("all", "all"): reported.per_person > 0}
    for by, levels in groups.items():
        members |= {(by, str(name)): levels == name for name in levels.categories}
    weight, household = region.persons.weight, np.unique(households(region), return_inverse=True)[1]
    parts = []
    for seen, model in zip(
        *(_ratios(region, own, patterns) for own in (reported, drawn)), strict=True
    ):
        for (by, group), among in members.items():
            value, error = _estimate(seen, weight * among * (reported.per_person > 0), household)
            total = (own := weight * among * reported.per_person) @ model.bottom
            columns = {"by": by, "group": group, "measure": seen.measure, "name": seen.names}
            columns |= {"survey": value, "survey_std_error": error}
            parts.append(
                pd.DataFrame(columns).assign(
                    model=own @ model.top / np.where(total > 0, total, np.nan)
                )
            )
    return pd.concat(parts).dropna(subset=["survey", "model"], how="all").reset_index(drop=True)


def validate(
    region: Region,
    diaries: TableSource | None = None,
    *,
    by: Sequence[str] = (),
    days: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """Set a survey's trips, tours, modes, lengths and times beside those of simulated days.

    Args:
        region: The region, with the parameters to judge and the surveyed persons.
        diaries: The observed trips, as a file or a frame. None uses the region's own.
        by: Columns of the persons, or conditions on them, by which each measure is also given.
        days: How many days to draw for each person. None draws about 60,000 in all.
        seed: The random seed.
        batch_size: How many persons to solve at a time. None chooses automatically.

    Returns:
        A frame of `by`, `group`, `measure`, `name`, `survey`, `survey_std_error` and `model`.
    """
    check_run(region, batch_size)
    days = None if days is None else whole_number("days", days, 1, 10**6)
    groups = person_groups(region, with_purpose(by)[1], "by")
    return validation_table(region, read_survey(region, diaries), groups, days, seed, batch_size)


def fit_table(region: Region, survey: Survey, batch_size: int | None) -> pd.DataFrame:
    """Tabulate the observed and the exact expected trips and hours, per diary."""
    days, labels = Days.reported(region, survey), total_labels(region)
    weight, rows = region.persons.weight.astype(float), np.flatnonzero(days.per_person)
    surveyed = region.with_weights(weight * days.per_person).take_persons(rows)
    expected, outcome = expected_totals(surveyed, Expecting(surveyed, lambda _: None), batch_size)
    own, minutes = weight[days.person], np.where(days.is_last, DAY_MINUTES - days.arrive, days.stay)
    places = (days.mode, days.activity, days.hour, days.origin, days.destination, days.activity)
    amounts = (*[own] * 5, own * np.nan_to_num(minutes).clip(min=0) / 60)
    observed = [
        np.bincount(place + 1, amount, len(names) + 1)[1:].astype(float)
        for place, amount, names in zip(places, amounts, labels.values(), strict=True)
    ]
    mornings = np.nan_to_num(days.depart * days.from_home) - DAY_MINUTES
    observed[-1][HOME] += (
        weight @ days.per_person * DAY_MINUTES + (own * mornings)[days.is_first].sum()
    ) / 60
    groups = zip(labels.items(), observed, expected, strict=True)
    table = pd.concat(
        [
            pd.DataFrame({"by": by, "name": names, "observed": seen, "expected": exact})
            for (by, names), seen, exact in groups
        ],
        ignore_index=True,
    )
    feasible = surveyed.persons.weight[np.isfinite(outcome.logsum)].sum()
    return table.assign(
        observed=table.observed / (weight @ days.per_person), expected=table.expected / feasible
    )
