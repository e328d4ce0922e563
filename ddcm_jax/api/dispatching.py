"""Evaluate a dispatcher on a fleet's days, and get tables back."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from threading import Event
from typing import Any

import jax
import numpy as np
import pandas as pd

from ddcm_jax.core.errors import InputError, check_seed, check_whole, suggestion
from ddcm_jax.core.sampling import seed_words
from ddcm_jax.dispatch_checkpoint import DispatcherCheckpoint
from ddcm_jax.engine.loop import Kernel, deal, devices_for
from ddcm_jax.fleet.dynamics import FAULTS
from ddcm_jax.fleet.policies.baselines import Fluid, Greedy, Lookahead, Random
from ddcm_jax.fleet.programs import arc_count, fluid_plan, lookahead_routes, time_expanded
from ddcm_jax.fleet.rollout import Dispatcher, Profile, Totals, measure_days
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.runtime.devices import device_count, device_limits, device_name, own_devices
from ddcm_jax.runtime.journal import JournalSection, work_seconds
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.runtime.progress import progress_bar

POLICIES = ("random", "greedy", "lookahead", "fluid")
DAYS, MAX_DAYS = 1_000, 10_000_000
MAX_ARCS = 500_000
PAIRS_PER_LANE = 2_048
_BOUNDS: dict[tuple, float] = {}  # so that a sweep solves each fleet's program once


@dataclass(frozen=True, repr=False)
class Dispatch:
    """`days` has a row for each day, and `zones` for each minute and zone."""

    fleet: Fleet
    days: pd.DataFrame
    zones: pd.DataFrame
    metrics: dict[str, Any]


def dispatch(
    fleet: Fleet,
    policy: str | DispatcherCheckpoint | Dispatcher = "greedy",
    *,
    days: int = DAYS,
    seed: int = 0,
    upper_bound: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
) -> Dispatch:
    """Play `days` days. Their requests depend on the seed and the day, and not on the policy."""
    check_evaluation(days, seed, batch_size)
    started = time.perf_counter()
    name, dispatcher = _dispatcher(fleet, policy)
    plan_seconds = time.perf_counter() - started
    with progress_bar(days, progress, desc=name, unit=" days") as bar:
        totals, profile, timing = _play(fleet, dispatcher, days, seed, batch_size, bar.update)

    table = pd.DataFrame({"day": np.arange(days), **totals._asdict()})
    sums = table.astype(float).sum()
    fulfilment = sums.matches / sums.requests if sums.requests else None
    std_error = None
    if fulfilment is not None and days > 1:
        std_error = (table.matches - fulfilment * table.requests).sem() / table.requests.mean()
    metrics = {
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
        "seed": int(seed),
        "decisions_per_second": sums.decisions / timing["seconds"],
        "days_per_second": days / timing["seconds"],
        **timing,
        "plan_seconds": plan_seconds,
        "device": device_name(),
    }
    minute, zone = np.indices(profile.lost.shape).reshape(2, -1)
    by_zone = {"minute": minute, "zone": pd.Categorical.from_codes(zone, fleet.zones)}
    by_zone |= {
        "lost_requests": profile.lost.ravel() / days,
        "idle_cars": profile.idle.ravel() / days,
    }
    return Dispatch(fleet, table, pd.DataFrame(by_zone), metrics)


def check_evaluation(days: int, seed: int, batch_size: int | None) -> None:
    check_whole("days", days, 1, MAX_DAYS)
    check_seed(seed)
    if batch_size is not None:
        check_whole("batch_size", batch_size, 1, 2**16)


def is_solvable(fleet: Fleet, patience: int) -> bool:
    return arc_count(fleet, patience) <= MAX_ARCS


def fulfilment_bound(fleet: Fleet) -> float | None:
    """No policy's mean fulfilment is higher. None if the program is too large to solve."""
    if not is_solvable(fleet, fleet.patience):
        return None
    tables = (fleet.cars, fleet.period, fleet.rate, fleet.minutes)
    key = (fleet.patience, *(np.asarray(table).tobytes() for table in tables))
    if key not in _BOUNDS:
        most = time_expanded(fleet, fleet.patience, reward=1.0, empty_cost=0.0).value
        _BOUNDS[key] = min(most / float(fleet.daily_requests), 1.0)
    return _BOUNDS[key]


def _dispatcher(fleet: Fleet, policy: Any) -> tuple[str, Dispatcher]:
    match policy:
        case Dispatcher():
            return type(policy).__name__, policy
        case DispatcherCheckpoint():
            return policy.learner, policy.dispatcher_for(fleet)
        case "random":
            return policy, Random()
        case "greedy":
            return policy, Greedy()
        case "lookahead":
            return policy, Lookahead(lookahead_routes(fleet))
        case "fluid" if is_solvable(fleet, 0):
            return policy, Fluid(*fluid_plan(fleet))
        case "fluid":
            raise InputError(
                f"policy: fluid's linear program has {arc_count(fleet, 0):,} variables for this "
                f"fleet, past the limit of {MAX_ARCS:,}. Choose lookahead, or train ppo_zone"
            )
        case str():
            raise InputError(f"policy: unknown policy {policy!r}.{suggestion(policy, POLICIES)}")
    source = getattr(policy, "source", "policy")
    raise InputError(f"{source}: it holds no dispatcher; a day's checkpoint is for task=simulate")


def _play(
    fleet: Fleet, dispatcher: Dispatcher, days: int, seed: int, size: int | None, advance: Any
) -> tuple[Totals, Profile, dict[str, float]]:
    limits = device_limits()
    fits = max(limits.lanes * PAIRS_PER_LANE // len(fleet.zones) ** 2, 1)
    width = size or min(2 * limits.lanes, fits, -(-days // (limits.threads * device_count())))
    width = size or 1 << (width - 1).bit_length()
    shared, firsts = jax.device_get((seed_words(seed), fleet, dispatcher)), range(0, days, width)
    resident = cache(lambda device: jax.device_put(shared))
    parts, sums = [], np.zeros((2, fleet.horizon, len(fleet.zones)))

    def numbers(first: int) -> tuple[np.ndarray, np.ndarray]:
        own = np.arange(first, first + width, dtype=np.int32)
        return own, own < days

    def play(first: int) -> tuple[Totals, Profile]:
        return jax.device_get(measure(*resident(own_devices()[0]), *numbers(first)))

    def use(_: int, result: Any) -> None:
        totals, (*profile, faults) = result
        for minute, fault, zone in np.argwhere(faults)[:1] if faults is not None else ():
            raise InputError(
                f"{type(dispatcher).__name__}: in minute {minute}, its actions for zone "
                f"{fleet.zones[zone]!r} have {FAULTS[fault]}. They must be whole counts that add "
                "up to at most state.available, for each zone and number of minutes to go"
            )
        parts.append(totals)
        sums[:] += profile
        advance(width)

    started = work_seconds()
    with ThreadPoolExecutor() as compilers:
        measure = Kernel(compilers, devices_for(len(firsts)), measure_days, *shared, *numbers(0))
    ready = work_seconds()
    # A user's dispatcher is code, which has no digest.
    notes = JournalSection(
        (lambda: (with_structure(shared), days, width)) if dispatcher.is_built_in else None
    )
    deal(firsts, play, use, threads=limits.threads, notes=notes, abandoned=Event())
    timing = {"seconds": work_seconds() - ready, "compile_seconds": ready - started}
    totals = Totals._make(np.concatenate(column)[:days] for column in zip(*parts, strict=True))
    return totals, Profile(sums[0], sums[1], None), timing
