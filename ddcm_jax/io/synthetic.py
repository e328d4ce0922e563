"""Seeded synthetic cities of any size, as the tables of a region. Every number here is invented."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.core.settings import Seed, checked, one_of, whole_number
from ddcm_jax.day.clock import DAY_MINUTES, format_time


class _Mode(NamedTuple):
    vehicle: str
    km_per_hour: float
    access_minutes: float
    wait_minutes: float
    fare: float
    cost_per_km: float
    congestion: float  # how much of the roads' slowdown it suffers
    longest_minutes: float
    constant: float
    per_minute: float


MODES = {
    "car": _Mode("car", 38, 5, 0, 0.5, 0.16, 1.0, 120, -2.3, -0.05),
    "walk": _Mode("", 4.8, 0, 0, 0, 0, 0.0, 90, -1.7, -0.07),
    "bike": _Mode("bike", 15, 2, 0, 0, 0, 0.0, 120, -3.2, -0.06),
    "bus": _Mode("", 27, 8, 5, 2.2, 0, 0.4, 120, -2.5, -0.03),
    "passenger": _Mode("", 38, 6, 0, 0, 0, 1.0, 120, -5.0, -0.05),
    "ride_hail": _Mode("", 38, 1, 5, 3.0, 1.3, 1.0, 120, -3.2, -0.04),
    "rail": _Mode("", 45, 14, 5, 2.6, 0.05, 0.0, 120, -3.0, -0.03),
    "motorcycle": _Mode("motorcycle", 40, 2, 0, 0, 0.07, 0.5, 120, -2.7, -0.06),
}
FOUR_MODES = ("car", "walk", "bike", "bus")
PRESETS: dict[str, dict[str, Any]] = {
    "report14": {"zones": 14, "persons": 1_000, "modes": tuple(MODES)},
    "city144": {"zones": 144, "persons": 5_000},
    "city1240": {"zones": 1240, "persons": 1_000},
}
MAX_PERSONS = 20_000_000
MAX_ZONES = 3_000

# Each period's start, the slowdown of its roads, and the factor on its waits.
_PERIODS = {"03:00": (0.0, 1.8), "06:30": (0.35, 0.8), "09:00": (0.1, 1.0), "15:30": (0.4, 0.8)}
_PERIODS["18:30"] = (0.05, 1.3)
# Opens, closes, minimum minutes, constant, and how closely it follows jobs rather than homes.
_FREE = {
    "shop": ("08:00", "21:00", 15, -8.4, 0.6),
    "eat": ("07:00", "23:00", 30, -8.3, 0.7),
    "errand": ("08:00", "19:00", 15, -8.9, 0.5),
    "leisure": ("06:00", "24:00", 45, -8.0, 0.3),
}
_HOME_RATES = {"0500": 2.4, "0800": -0.4, "1200": 0.0, "1600": -0.4, "2000": 0.2, "2300": 1.6}
_FREE_RATES = {"0700": -4.0, "1200": -2.2, "1700": -2.6, "2200": -2.2}
_OWNED = {"car": (0.45, 0.8), "bike": (0.55, 0.6), "motorcycle": (0.25, 0.15)}  # by income


def synthetic_city(
    zones: int, persons: int, *, modes: Sequence[str] = FOUR_MODES, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """Generate the tables of a city with a dense centre. Its zones are in no spatial order.

    Args:
        zones: The number of zones.
        persons: The number of persons. Raising it keeps the city and the earlier persons the same.
        modes: Any of car, walk, bike, bus, passenger, ride_hail, rail and motorcycle.
        seed: The random seed.

    Returns:
        The frames by table name, for `load_region` or for saving.
    """
    zones = whole_number("zones", zones, 1, MAX_ZONES)
    persons = whole_number("persons", persons, 1, MAX_PERSONS)
    seed = checked("seed", seed, Seed)
    modes = [checked("modes", mode, str, one_of("mode", *MODES)) for mode in modes]
    land, people = np.random.default_rng(seed).spawn(2)

    radius = min(2.2 * zones ** (1 / 3), 24.0)
    remoteness = land.uniform(size=zones) ** 0.8
    place = radius * remoteness * np.exp(2j * np.pi * land.uniform(size=zones))
    km = 1.25 * np.abs(place[:, None] - place) + 0.2
    np.fill_diagonal(km, 0.25 + 0.9 * remoteness)
    homes = land.lognormal(sigma=0.4, size=zones)
    jobs = land.lognormal(sigma=0.8, size=zones) * np.exp(-2 * remoteness)

    names = [f"z{zone + 1}" for zone in range(zones)]
    zone_table = pd.DataFrame({"zone": names, "x": place.real * 1000, "y": place.imag * 1000})
    for activity, (*_, job_share) in _FREE.items():
        size = jobs**job_share * homes ** (1 - job_share) * land.lognormal(sigma=0.3, size=zones)
        # Scaled by what lies nearby, so that people go out about as often in a city of any size.
        nearby = np.mean(np.exp(-km / 5) @ size)
        zone_table[f"size_{activity}"] = np.maximum(3000 * size / nearby, 1)

    vehicles = [MODES[mode].vehicle for mode in modes]
    hours = [(activity, *rest[:3]) for activity, rest in _FREE.items()]
    population = _population(people, persons, names, km, homes, jobs, vehicles)
    return {
        "zones": zone_table.round(1),
        "skims": _skims(names, km, remoteness, modes),
        "modes": pd.DataFrame({"mode": list(modes), "vehicle": vehicles}),
        "activities": pd.DataFrame(hours, columns=["activity", "opens", "closes", "min_minutes"]),
        "parameters": _parameters(modes, set(population["agenda"].activity.unique()), persons > 1),
        **population,
    }


def _skims(
    names: list[str],
    km: Float[np.ndarray, "zones zones"],
    remoteness: Float[np.ndarray, "zones"],
    modes: Sequence[str],
) -> pd.DataFrame:
    km = km.astype(np.float32)
    outer = ((remoteness[:, None] + remoteness) / 2).astype(np.float32)
    origin, destination = np.meshgrid(*2 * [np.arange(len(km), dtype=np.int16)], indexing="ij")
    parts = []
    for period, (slowdown, wait_factor) in enumerate(_PERIODS.values()):
        for code, mode in enumerate(MODES[name] for name in modes):
            wait = mode.wait_minutes * wait_factor * (0.6 + outer)
            moving = 60 * km / mode.km_per_hour * (1 + mode.congestion * slowdown * (1.5 - outer))
            minutes = mode.access_minutes + wait + moving
            cost = mode.fare + mode.cost_per_km * km
            runs = minutes <= mode.longest_minutes
            keys = [np.full(runs.sum(), value, np.int8) for value in (code, period)]
            values = [column[runs].round(2) for column in (minutes, wait, cost)]
            parts.append([origin[runs], destination[runs], *keys, *values])
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    for position, labels in enumerate([names, names, list(modes), list(_PERIODS)]):
        columns[position] = pd.Categorical.from_codes(columns[position], labels)
    headers = ["origin", "destination", "mode", "period", "minutes", "wait", "cost"]
    return pd.DataFrame(dict(zip(headers, columns, strict=True)), copy=False)


def draw_zones(
    weights: Float[np.ndarray, "rows zones"],
    row: Int[np.ndarray, "persons"],
    uniform: Float[np.ndarray, "persons"],
) -> Int[np.ndarray, "persons"]:
    zones = weights.shape[1]
    cumulative = np.cumsum(weights / weights.sum(axis=1, keepdims=True)).ravel()
    return (np.searchsorted(cumulative, row + uniform) - row * zones).clip(0, zones - 1)


def _population(
    random: np.random.Generator,
    count: int,
    names: list[str],
    km: Float[np.ndarray, "zones zones"],
    homes: Float[np.ndarray, "zones"],
    jobs: Float[np.ndarray, "zones"],
    vehicles: Sequence[str],
) -> dict[str, pd.DataFrame]:
    # One row of draws for each person, so that a longer population begins like a shorter one.
    draws = iter(random.uniform(size=(count, 12)).T)
    person = np.arange(count)
    identifiers = pd.Index([f"p{number + 1}" for number in range(count)])
    home = draw_zones(homes[None], np.zeros(count, int), next(draws))
    workplace = draw_zones(jobs * np.exp(-km / 6), home, next(draws))
    school = draw_zones(homes * np.exp(-km / 1.2), home, next(draws))
    role, start, length, escort = (next(draws) for _ in range(4))
    rich = person % 2

    persons = pd.DataFrame({"person": identifiers})
    persons["home_zone"] = pd.Categorical.from_codes(home, names)
    persons["segment"] = pd.Categorical.from_codes(rich, ["low_income", "high_income"])
    for vehicle, shares in _OWNED.items():
        owns = next(draws) < np.take(shares, rich)
        if vehicle in vehicles:
            persons[f"has_{vehicle}"] = owns.astype(np.int8)

    works, studies = role < 0.52, (role >= 0.52) & (role < 0.67)
    escorts = (escort < 0.2) & ~studies
    opens = 390 + 15 * (start * 8).astype(int)
    hours = np.where(escorts, 300, 360) + 15 * (length * 12).astype(int)
    items = [  # who, activity, zone, earliest start, window, minutes
        (escorts, "escort", school, opens, 60, 10),
        (works, "work", workplace, opens + 45 * escorts, 105, hours),
        (studies, "school", school, opens + 30, 45, hours - 60),
        (escorts, "escort", school, opens + 480, 150, 10),
    ]
    activities = ["escort", "work", "school"]
    blocks = [
        np.stack(np.broadcast_arrays(person, activities.index(activity), *rest))[:, who]
        for who, activity, *rest in items
    ]
    rows = np.concatenate(blocks, axis=1)
    whose, activity, zone, earliest, window, minutes = rows[:, np.argsort(rows[0], kind="stable")]
    clock_times = [format_time(minute) for minute in range(DAY_MINUTES)]
    agenda = {
        "person": pd.Categorical.from_codes(whose, identifiers),
        "activity": pd.Categorical.from_codes(activity, activities),
        "zone": pd.Categorical.from_codes(zone, names),
        "earliest_start": pd.Categorical.from_codes(earliest, clock_times),
        "latest_start": pd.Categorical.from_codes(earliest + window, clock_times),
        "minutes": minutes,
    }
    return {"persons": persons, "agenda": pd.DataFrame(agenda)}


def _parameters(modes: Sequence[str], agenda: set[str], both_segments: bool) -> pd.DataFrame:
    values = {"cost": -0.25} | {f"home.rate.h{time}": rate for time, rate in _HOME_RATES.items()}
    for name in modes:
        mode = MODES[name]
        values |= {f"{name}.constant": mode.constant, f"{name}.minutes": mode.per_minute}
        values |= {f"{name}.wait": -0.03} if mode.wait_minutes else {}
    for activity, (*_, constant, _) in _FREE.items():
        values |= {f"{activity}.constant": constant, f"{activity}.size": 1.0}
        values |= {f"{activity}.rate.h{time}": rate for time, rate in _FREE_RATES.items()}
        values[f"{activity}.duration"] = 1.2
    for activity in sorted(agenda):
        values[f"{activity}.rate.h1200"] = -4.9 if activity == "escort" else -2.2
    rows = [(name, "", value) for name, value in values.items()]
    rows += [("cost", "high_income", 0.12)] if both_segments else []
    return pd.DataFrame(rows, columns=["parameter", "segment", "value"])
