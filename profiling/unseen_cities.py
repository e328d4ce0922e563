"""Dispatchers' profits on fleets with fares and no patience, against `mpc` and hindsight."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import ddcm_jax as ddcm
from profiling.measure import Row, report

DAYS, TIMED_DAYS = 32, 1_024
MIN_SHARE, MIN_SPEED_UP, MAX_GAP = 0.99, 100, 0.03


def rows(folders: list[Path], seconds: float) -> Iterator[Row]:
    gaps = []
    for folder in folders:
        fleet = ddcm.load_fleet(folder, patience=0, objective="fare")
        settings = {"days": DAYS, "upper_bound": False}
        mpc = ddcm.dispatch(fleet, "mpc", hindsight=True, **settings).metrics
        profit, bound = mpc["reward_per_day"], mpc["hindsight_reward"]
        share = ddcm.dispatch(fleet, "learned", **settings).metrics["reward_per_day"] / profit
        timed = ddcm.dispatch(fleet, "learned", days=TIMED_DAYS, upper_bound=False).metrics
        speed_up = timed["days_per_second"] / mpc["days_per_second"]
        row = {"city": folder.name, "`mpc`, of the bound": f"{profit / bound:.1%}"}
        row |= {"`learned`, of `mpc`": f"{share:.1%}", "its speed-up": f"{speed_up:.0f}×"}
        missed = {"learned's profit": share < MIN_SHARE, "learned's speed": speed_up < MIN_SPEED_UP}
        if seconds:
            trained = ddcm.train_dispatcher(fleet, seconds=seconds, baselines=False, **settings)
            own = trained.metrics["reward_per_day"]
            row |= {
                "`ppo_zone`, of `mpc`": f"{own / profit:.1%}",
                "of the bound": f"{own / bound:.1%}",
            }
            gaps.append(1 - own / bound)
            missed["ppo_zone's profit"] = own <= profit
            missed["ppo_zone's mean gap"] = folder == folders[-1] and np.mean(gaps) > MAX_GAP
        yield row, [f"{folder.name}: {name}" for name in missed if missed[name]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=60, help="for ppo_zone; 0 leaves it out")
    report(rows(**vars(parser.parse_args())))
