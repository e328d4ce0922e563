"""Evaluate a dispatcher on a fleet's days, and get tables back."""

import time
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.settings import Seed, check_batch_size, checked, whole_number
from ddcm_jax.engine.fleet import play_many_days
from ddcm_jax.fleet.policies.baselines import Fluid, Greedy, Random, StationaryFluid
from ddcm_jax.fleet.programs import arc_count, fluid_plan, lookahead_routes, time_expanded
from ddcm_jax.fleet.rollout import Dispatcher
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.progress import progress_bar
from ddcm_jax.training.checkpoint import Checkpoint

POLICIES = ("random", "greedy", "lookahead", "fluid")
DAYS, MAX_DAYS = 1_000, 10_000_000
MAX_ARCS = 500_000
_BOUNDS: dict[tuple, float] = {}  # so that a sweep solves each fleet's program once


@dataclass(frozen=True, repr=False)
class Dispatch:
    """A fleet's simulated days, as `dispatch` returns them.

    Attributes:
        fleet: The fleet that was simulated.
        days: The totals of each day, such as its requests, matches and reward.
        zones: The mean lost requests and idle cars in each minute and zone.
        metrics: The figures that `ddcm` writes to `metrics.json`.
    """

    fleet: Fleet
    days: pd.DataFrame
    zones: pd.DataFrame
    metrics: Metrics


def dispatch(
    fleet: Fleet,
    policy: str | Checkpoint | Dispatcher = "greedy",
    *,
    days: int = DAYS,
    seed: int = 0,
    upper_bound: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
) -> Dispatch:
    """Simulate a fleet under a dispatcher, in the model of Feng, Gluzman and Dai (2021).

    Args:
        fleet: The fleet to simulate.
        policy: "greedy", "random", "lookahead", "fluid", a checkpoint or your own dispatcher.
        days: How many days to simulate.
        seed: The random seed. A seed gives every policy the same requests.
        upper_bound: Whether to solve the linear program that bounds any policy's fulfilment.
        batch_size: How many days to simulate at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The results by day and by zone.
    """
    check_evaluation(days, batch_size)
    seed = checked("seed", seed, Seed)
    started = time.perf_counter()
    name, dispatcher = _dispatcher(fleet, policy)
    plan_seconds = time.perf_counter() - started
    with progress_bar(days, progress, desc=name, unit=" days") as bar:
        played = play_many_days(fleet, dispatcher, days, seed, batch_size, bar.update)
    totals, profile, timing = played

    table = pd.DataFrame({"day": np.arange(days), **totals._asdict()})
    sums = table.astype(float).sum()
    fulfilment = sums.matches / sums.requests if sums.requests else None
    std_error = None
    if fulfilment is not None and days > 1:
        std_error = (table.matches - fulfilment * table.requests).sem() / table.requests.mean()
    metrics: Metrics = {
        "policy": name,
        "fulfilment": fulfilment,
        "fulfilment_std_error": std_error,
        "upper_bound": fulfilment_bound(fleet) if upper_bound else None,
        "pickup_wait_minutes": sums.wait_minutes / sums.matches if sums.matches else None,
        "empty_minutes_per_day": sums.empty_minutes / days,
        "empty_minutes_per_match": sums.empty_minutes / sums.matches if sums.matches else None,
        "requests_per_day": sums.requests / days,
        "reward_per_day": sums.reward / days,
        "decisions_per_day": sums.decisions / days,
        "cars": int(fleet.cars.sum()),
        "days": int(days),
        "seed": seed,
        "decisions_per_second": sums.decisions / timing.seconds,
        "days_per_second": days / timing.seconds,
        **asdict(timing),
        "plan_seconds": plan_seconds,
        "device": device_name(),
    }
    minute, zone = np.indices(profile.lost.shape).reshape(2, -1)
    by_zone = {"minute": minute, "zone": pd.Categorical.from_codes(zone, fleet.zones)}
    by_zone["lost_requests"] = profile.lost.ravel() / days
    by_zone["idle_cars"] = profile.idle.ravel() / days
    return Dispatch(fleet, table, pd.DataFrame(by_zone), metrics)


def check_evaluation(days: int, batch_size: int | None) -> None:
    whole_number("days", days, 1, MAX_DAYS)
    check_batch_size(batch_size, 2**16)


def is_solvable(fleet: Fleet, patience: int) -> bool:
    return arc_count(fleet, patience) <= MAX_ARCS


def fulfilment_bound(fleet: Fleet) -> float | None:
    """Bound any policy's mean fulfilment, or return None if the LP is too large to solve."""
    if not is_solvable(fleet, fleet.patience):
        return None
    tables = (fleet.cars, fleet.period, fleet.rate, fleet.minutes)
    key = (fleet.patience, *(np.asarray(table).tobytes() for table in tables))
    if key not in _BOUNDS:
        matches = time_expanded(fleet, fleet.patience, reward=1.0, empty_cost=0.0).value
        _BOUNDS[key] = min(matches / float(fleet.daily_requests), 1.0)
    return _BOUNDS[key]


def _dispatcher(fleet: Fleet, policy: str | Checkpoint | Dispatcher) -> tuple[str, Dispatcher]:
    match policy:
        case Dispatcher():
            return type(policy).__name__, policy
        case Checkpoint():
            return policy.learner, policy.dispatcher_for(fleet)
        case "random":
            return policy, Random()
        case "greedy":
            return policy, Greedy()
        case "lookahead":
            return policy, StationaryFluid(lookahead_routes(fleet))
        case "fluid" if is_solvable(fleet, 0):
            return policy, Fluid(*fluid_plan(fleet))
        case "fluid":
            raise InputError(
                f"policy: fluid's linear program has {arc_count(fleet, 0):,} variables for this "
                f"fleet, past the limit of {MAX_ARCS:,}. Choose lookahead, or train ppo_zone"
            )
    hint = suggestion(str(policy), POLICIES)
    raise InputError(f"policy: unknown policy {policy!r}.{hint}")
