"""The most that any policy can serve or earn."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import seed_words
from ddcm_jax.engine.loop import Compiler, Timing, run_chunks
from ddcm_jax.fleet.dual_bound import dual_bound
from ddcm_jax.fleet.programs import Program, arc_count, time_expanded
from ddcm_jax.fleet.rollout import requests_of_day
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.runtime.packing import digest, with_structure
from ddcm_jax.runtime.progress import progress_bar

MAX_ARCS = 500_000
_BOUNDS: dict[str, float] = {}  # so that a sweep solves each fleet's program once


def is_solvable(fleet: Fleet) -> bool:
    return arc_count(fleet, fleet.patience) <= MAX_ARCS


def reward_bound(fleet: Fleet) -> float:
    """Bound any policy's mean reward in a day, by the time-expanded LP or else by its dual."""
    fleet = fleet.replace(objective="", request_cdf=None, fewest_requests=None, recorded=None)
    if (key := digest(with_structure(fleet))) not in _BOUNDS:
        is_exact = is_solvable(fleet)
        _BOUNDS[key] = (
            time_expanded(Program.of(fleet, fleet.patience)).value
            if is_exact
            else dual_bound(fleet)
        )
    return _BOUNDS[key]


def fulfilment_bound(fleet: Fleet) -> float:
    plain = {"reward": np.ones_like(fleet.reward), "empty_cost": np.zeros_like(fleet.empty_cost)}
    matches = reward_bound(fleet.replace(**plain, empty_trip_cost=None))
    return min(matches / float(fleet.daily_requests), 1.0)


def check_hindsight(fleet: Fleet) -> None:
    if not is_solvable(fleet):
        raise InputError(
            f"evaluate.hindsight: each day's linear program would have "
            f"{arc_count(fleet, fleet.patience):,} variables, past the limit of {MAX_ARCS:,}"
        )


def hindsight_bounds(
    fleet: Fleet, days: int, seed: int, progress: bool
) -> Float[np.ndarray, "days"]:
    """Bound each day's reward by the time-expanded LP on its actual requests."""
    program, found = Program.of(fleet, fleet.patience), list[float]()

    def build(compile: Compiler) -> Callable[[int], float]:
        requests = compile(requests_of_day, seed_words(seed), fleet, np.zeros(1, np.int32))

        def solve(day: int) -> float:
            counts, fares = jax.device_get(
                requests(seed_words(seed), fleet, np.full(1, day, np.int32))
            )
            own = program._replace(
                requests=counts[..., 0], reward=program.reward if fares is None else fares[..., 0]
            )
            return float(time_expanded(own).value)

        return solve

    def use(_: int, bound: float) -> None:
        found.append(bound)
        bar.update()

    with progress_bar(days, progress, desc="hindsight", unit=" days") as bar:
        run_chunks(
            range(days), build, use, Timing(), identity=lambda: (with_structure(fleet), days, seed)
        )
    return np.array(found)
