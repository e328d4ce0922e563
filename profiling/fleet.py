"""Atomic decisions per second against a Numba loop in the same run, and memory at scale."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ddcm_jax as ddcm
from profiling.fleet_baseline import random_days
from profiling.measure import Row, gigabytes, in_new_process, median_seconds, report

DAYS = 1_024
MIN_RATIOS = {"random": 1.0, "ppo_atomic": 0.4}
MAX_GIGABYTES, SCALE_DAYS = 8, 2


def synthetic_fleet(
    zones: int = 60, cars: int = 10_000, hours: int = 24, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """A square city whose riders head for the centre in the morning, and out in the evening."""
    rng, hour = np.random.default_rng(seed), np.arange(hours)[:, None, None]
    place, size = rng.uniform(-8, 8, (zones, 2)), rng.lognormal(0, 0.6, zones)
    minutes, out = 4 + 2 * np.abs(place[:, None] - place).sum(axis=-1), np.hypot(*place.T) / 8
    morning, evening = (np.exp(-((hour - peak) ** 2) / 6) for peak in (8, 18))
    rate = (0.4 + morning + evening) * size[:, None] * size * np.exp(-minutes / 15)
    rate *= np.exp(1.5 * (morning - evening) * (out[:, None] - out))
    rate *= 0.8 * cars / (rate * minutes).sum(axis=(1, 2)).max()
    when, origin, destination = np.indices(rate.shape).reshape(3, -1)
    demand = {"from_minute": 60 * when, "to_minute": 60 * when + 60, "origin": origin}
    demand |= {
        "destination": destination,
        "rate": rate.ravel(),
        "minutes": minutes[origin, destination],
    }
    spread = rng.multinomial(cars, size / size.sum())
    return {
        "demand": pd.DataFrame(demand),
        "fleet": pd.DataFrame({"zone": range(zones), "cars": spread}),
    }


def _rollouts(name: str) -> list[Row]:
    rows = []
    fleet, label = ddcm.load_fleet(name), Path(name).name
    requests, matches, decisions = random_days(fleet, DAYS)
    baseline = decisions / median_seconds(partial(random_days, fleet, DAYS))
    quietly = {"days": 1, "upper_bound": False, "baselines": False}
    network = ddcm.train_dispatcher(fleet, "ppo_atomic", iterations=10, **quietly).checkpoint
    for policy in ("random", network):
        play = partial(ddcm.dispatch, fleet, policy, days=DAYS, upper_bound=False)
        metrics = play().metrics
        speed = metrics["decisions_per_day"] * DAYS / median_seconds(play)
        kind = metrics["policy"]
        faults = []
        if speed < MIN_RATIOS[kind] * baseline:
            faults.append(f"{kind} on {label}: under {MIN_RATIOS[kind]} times the baseline")
        if kind == "random" and abs(metrics["fulfilment"] - matches / requests) > 0.0015:
            faults.append(f"random on {label}: its fulfilment differs from the baseline's")
        row = {"fleet": label, "policy": kind, "million decisions/s": f"{speed / 1e6:.0f}"}
        rows.append(
            (
                row
                | {"Numba, random": f"{baseline / 1e6:.0f}", "ratio": f"{speed / baseline:.2f}"},
                faults,
            )
        )
    return rows


def rollouts(names: list[str]) -> Iterator[Row]:
    return (row for name in names for row in in_new_process(_rollouts, name))


def scale(seconds: float, zones: int) -> Iterator[Row]:
    fleet = ddcm.load_fleet(synthetic_fleet(zones))
    training = ddcm.train_dispatcher(
        fleet, seconds=seconds, days=SCALE_DAYS, baselines=False
    ).metrics
    other = ddcm.dispatch(fleet, "lookahead", days=SCALE_DAYS).metrics
    greedy = ddcm.dispatch(fleet, "greedy", days=SCALE_DAYS, upper_bound=False).metrics
    row = {
        name: f"{value:.2%}"
        for name, value in (
            ("ppo_zone", training["fulfilment"]),
            ("lookahead", other["fulfilment"]),
            ("bound", other["upper_bound"]),
        )
    }
    row |= {"iterations": str(training["iterations"]), "peak GB": f"{(peak := gigabytes()):.1f}"}
    row |= {
        "s a day of greedy": f"{1 / greedy['days_per_second']:.1f}",
        "s a day of lookahead": f"{1 / other['days_per_second']:.1f}",
        "s for its LPs": f"{other['plan_seconds']:.0f}",
    }
    faults = [f"over {MAX_GIGABYTES} GB"] * (peak > MAX_GIGABYTES)
    yield (
        row,
        faults + ["ppo_zone is below lookahead"] * (training["fulfilment"] < other["fulfilment"]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fleets", nargs="*", default=["five_region"])
    parser.add_argument("--scale", type=float, help="train a large fleet for these seconds instead")
    parser.add_argument("--zones", type=int, default=260, help="of that fleet")
    options = parser.parse_args()
    report(scale(options.scale, options.zones) if options.scale else rollouts(options.fleets))


if __name__ == "__main__":
    main()
