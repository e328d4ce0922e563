"""A survey's times of day, however it spells them."""

import re
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ddcm_jax.core.cells import parse_time
from ddcm_jax.core.settings import checked, one_of
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.io.importers.diaries import EARLY
from ddcm_jax.io.importers.mapping import Setting
from ddcm_jax.io.importers.reading import Source, column_in, has_code
from ddcm_jax.io.table import Table

CLOCKS = ("H:MM", "HMM", "H.MM", "hours", "minutes")
NOON = DAY_MINUTES // 2
DATE = re.compile(r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T]+")
MAX_BACKWARDS = 0.2  # of the days. More means a 12-hour clock.


def parse_clock(clock: str, text: str) -> float:
    """Minutes after midnight. A spreadsheet drops the last 0 of 17.30."""
    if clock == "H:MM":
        return parse_time(
            re.sub(r"(?<=\d)[hH.](?=\d\d(\D*)$)", ":", DATE.sub("", text), count=1)
            if ":" not in text
            else DATE.sub("", text)
        )
    if not 0 <= (number := float(text.replace(",", "."))) < 10 * DAY_MINUTES:
        raise ValueError(text)
    if clock in ("hours", "minutes"):
        return number * (60 if clock == "hours" else 1)
    hour, minute = divmod(round(number * (100 if clock == "H.MM" else 1), 3), 100)
    if minute >= 60 or minute % 1:
        raise ValueError(text)
    return 60 * hour + minute


def read_times(source: Source, trips: Table, end: str) -> tuple[str, Float[np.ndarray, "trips"]]:
    """The column of the `depart` or `arrive` times, and their minutes after midnight or NaN."""
    settings = source.mapping["trips"]
    columns = [column_in(trips, own) for own in settings[end].each() or [settings[end]]]
    clock = checked(
        str(settings["clock"]), settings["clock"].text(CLOCKS[0]), str, one_of("clock", *CLOCKS)
    )
    if len(columns) == 2:
        hour, minute = (source.plain_numbers(trips, column) for column in columns)
        minutes = np.where((hour >= 0) & (minute >= 0) & (minute < 60), 60 * hour + minute, np.nan)
    else:
        minutes = source.parsed(trips, columns[0], partial(parse_clock, clock))
    for name, codes in settings[f"{end}_pm"].items():
        column = column_in(trips, Setting(codes.source, codes.path, name))
        minutes = np.where(minutes < NOON + 60, minutes % NOON, np.nan) + NOON * has_code(
            trips, column, codes
        )
        minutes[source.is_missing(trips, column)] = np.nan
    wrong = ~(minutes < 2 * DAY_MINUTES) & ~source.is_missing(trips, columns[0])
    fix = f"Set {settings['clock']} to one of {', '.join(CLOCKS)}"
    source.problems.note(trips, wrong, columns[0], "is no time, so it counts as missing", fix)
    minutes[wrong] = np.nan
    if (
        clock == "hours"
        and len(fraction := np.unique((minutes[minutes > 0] % 60).round(1))) > 5
        and fraction.max() < 36
    ):
        trips.fail(
            f"no time is later than .59, so set {settings['clock']} to H.MM", column=columns[0]
        )
    return columns[0], minutes


def _in_order(minutes: Float[np.ndarray, "trips"]) -> Bool[np.ndarray, "trips"]:
    """Mark the most times that never go backwards, and of such choices the earliest trips."""
    best: list[list[int]] = []
    for nth, minute in enumerate(minutes):
        before = (own for own in best if minutes[own[-1]] <= minute)
        best.append([*max(before, key=len, default=[]), nth])
    return np.isin(np.arange(len(minutes)), max(best, key=len))


def within_day(
    source: Source, trips: Table, day: Int[np.ndarray, "trips"], day_start: int
) -> tuple[Float[np.ndarray, "trips"], Float[np.ndarray, "trips"]]:
    """Minutes from the day's start to each departure and arrival, for trips in order."""
    column, depart = read_times(source, trips, "depart")
    arrive = (
        read_times(source, trips, "arrive")[1]
        if source.mapping["trips"]["arrive"]
        else np.nan * depart
    )
    took, note = (arrive - depart) % DAY_MINUTES, partial(source.problems.note, trips)
    falls = pd.Series(depart).groupby(day).diff() < 0
    if not ((depart < 60) | (depart >= NOON + 60)).any() and len(
        set(day[falls])
    ) > MAX_BACKWARDS * len(set(day)):
        trips.fail(
            "its times seem to be on a 12-hour clock. Say which are after noon with "
            f"{source.mapping['trips']['depart_pm']}, as in {{AMPM: 2}}",
            column=column,
        )
    # A time before the day's start is in the next night, unless the day's other trips follow it.
    depart, by_day = depart - day_start, pd.Series(depart >= day_start).groupby(day)
    is_early = (depart < 0) & ~by_day.cummax().to_numpy() & by_day.transform("max").to_numpy()
    depart += DAY_MINUTES * ((depart < 0) & ~is_early)
    note(is_early, column, EARLY)
    note(depart >= DAY_MINUTES, column, "is after the day's end, so the trip has no time")
    arrive = np.where(np.isnan(depart), (arrive - day_start) % DAY_MINUTES, depart + took)
    depart[(depart < 0) | (depart >= DAY_MINUTES)] = np.nan
    timed, wrong = np.flatnonzero(~np.isnan(depart)), np.zeros(len(day), bool)
    for own in np.unique(day[timed[1:]][(np.diff(depart[timed]) < 0) & (np.diff(day[timed]) == 0)]):
        rows = timed[day[timed] == own]
        wrong[rows] = ~_in_order(depart[rows])
    note(wrong, column, "is out of order, so the trip has no time")
    depart[wrong] = arrive[wrong] = np.nan
    return depart, np.where((arrive >= 0) & (arrive < DAY_MINUTES) & ~(took > NOON), arrive, np.nan)
