"""Evaluate a dispatcher on a fleet's days, and get tables back."""

import time
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from ddcm_jax.api.bounds import (
    MAX_ARCS,
    check_hindsight,
    fulfilment_bound,
    hindsight_bounds,
    reward_bound,
)
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import identifier_key
from ddcm_jax.core.settings import Seed, check_batch_size, checked, whole_number
from ddcm_jax.engine.fleet import play_many_days
from ddcm_jax.fleet.policies.baselines import Fluid, Greedy, Random, StationaryFluid
from ddcm_jax.fleet.policies.on_host import Host, HostPolicy, ModelPredictive, PythonPolicy
from ddcm_jax.fleet.programs import Program, arc_count, fluid_plan, lookahead_routes, tie_break
from ddcm_jax.fleet.rollout import Dispatcher
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.io.checkpoint import LEARNED, load_checkpoint
from ddcm_jax.io.fleet import with_rates
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.progress import progress_bar
from ddcm_jax.training.checkpoint import Checkpoint

POLICIES = ("random", "greedy", "lookahead", "fluid", "mpc", "learned")
DAYS, MPC_DAYS, MAX_DAYS = 1_000, 16, 10_000_000
# Past `MAX_ARCS`, the fluid policy plans in steps of several minutes, to have about so many.
COARSE_ARCS, MAX_STEP_MINUTES = 150_000, 15
MAX_MPC_ZONES = 40
type AnyPolicy = str | Checkpoint | Dispatcher | HostPolicy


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
    policy: AnyPolicy = "greedy",
    *,
    days: int | None = None,
    seed: int = 0,
    forecast: Fleet | None = None,
    replay: bool = False,
    upper_bound: bool = True,
    hindsight: bool = False,
    batch_size: int | None = None,
    progress: bool = False,
) -> Dispatch:
    """Simulate a fleet under a dispatcher, in the model of Feng, Gluzman and Dai (2021).

    Args:
        fleet: The fleet to simulate.
        policy: "greedy", "random", "lookahead", "fluid", "mpc", "learned", a checkpoint or a
            `Dispatcher`. Or a function of a fleet and a state of NumPy arrays, which returns
            counts as `Dispatcher.decide` does, or a `ZonePlan`.
        days: How many days to simulate. None is 1,000, or 16 for "mpc", or all that are replayed.
        seed: The random seed. A seed gives every policy the same requests.
        forecast: A fleet whose request rates the policy is told, in place of the true ones.
        replay: Whether to play the days of the `requests` table, and not Poisson draws.
        upper_bound: Whether to bound any policy's fulfilment and reward on the mean demand.
        hindsight: Whether to bound each day's reward too, with its requests known in advance.
        batch_size: How many days to simulate at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The results by day and by zone.
    """
    days = MPC_DAYS if days is None and policy == "mpc" and not replay else days
    days = check_evaluation(fleet, days, replay, hindsight, batch_size)
    fleet, told = fleet if replay else fleet.replace(recorded=None), told_of(fleet, forecast)
    seed = checked("seed", seed, Seed)
    started = time.perf_counter()
    dispatcher = make_dispatcher(told, policy)
    name = (
        policy
        if isinstance(policy, str)
        else policy.learner
        if isinstance(policy, Checkpoint)
        else dispatcher.policy_name
    )
    plan_seconds = time.perf_counter() - started
    with progress_bar(days, progress, desc=name, unit=" days") as bar:
        played = play_many_days(
            fleet, dispatcher, forecast and told, days, seed, batch_size, bar.update
        )
    totals, profile, timing = played

    table = pd.DataFrame({"day": np.arange(days), **totals._asdict()})
    if hindsight:
        table["hindsight_reward"] = hindsight_bounds(fleet, days, seed, progress)
    sums, is_bounded = table.astype(float).sum(), upper_bound and not replay
    if fleet.recorded is not None:
        table["day"] = fleet.recorded.days[:days]
    fulfilment = sums.matches / sums.requests if sums.requests else None
    std_error = None
    if fulfilment is not None and days > 1:
        std_error = (table.matches - fulfilment * table.requests).sem() / table.requests.mean()
    metrics: Metrics = {
        "policy": name,
        "fulfilment": fulfilment,
        "fulfilment_std_error": std_error,
        "upper_bound": fulfilment_bound(fleet) if is_bounded else None,
        "pickup_wait_minutes": sums.wait_minutes / sums.matches if sums.matches else None,
        "empty_minutes_per_day": sums.empty_minutes / days,
        "empty_minutes_per_match": sums.empty_minutes / sums.matches if sums.matches else None,
        "requests_per_day": sums.requests / days,
        "reward_per_day": sums.reward / days,
        "reward_std_error": float(table.reward.sem()) if days > 1 else None,
        "reward_bound": reward_bound(fleet) if is_bounded else None,
        "hindsight_reward": sums.hindsight_reward / days if hindsight else None,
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


def check_evaluation(
    fleet: Fleet, days: int | None, replay: bool, hindsight: bool, batch_size: int | None
) -> int:
    """Return the number of days to play."""
    check_batch_size(batch_size, 2**16)
    if hindsight:
        check_hindsight(fleet)
    if not replay:
        return whole_number("days", DAYS if days is None else days, 1, MAX_DAYS)
    if fleet.recorded is None:
        raise InputError("replay: the fleet has no `requests` table. task=import_fleet writes one")
    return whole_number(
        "days", len(fleet.recorded.days) if days is None else days, 1, len(fleet.recorded.days)
    )


def told_of(fleet: Fleet, forecast: Fleet | None) -> Fleet:
    """The fleet as a policy knows it: with the forecast's rates, and no recorded days."""
    fleet = fleet.replace(recorded=None)
    if forecast is None:
        return fleet
    ours, theirs = (pd.Index(map(identifier_key, own.zones)) for own in (fleet, forecast))
    for zone in ours.symmetric_difference(theirs)[:1]:
        raise InputError(f"forecast: it needs the fleet's zones, and only one of them has {zone!r}")
    if forecast.horizon != fleet.horizon:
        raise InputError(
            f"forecast: it lasts {forecast.horizon} minutes, and the fleet {fleet.horizon}"
        )
    order = theirs.get_indexer(ours)
    return with_rates(fleet, np.asarray(forecast.rate)[:, order[:, None], order], forecast.period)


def fluid_step(fleet: Fleet) -> int:
    """The minutes in a step of the fluid policy's LP."""
    return 1 if (arcs := arc_count(fleet, 0)) <= MAX_ARCS else -(-arcs // COARSE_ARCS)


def make_dispatcher(fleet: Fleet, policy: AnyPolicy) -> Dispatcher:
    """Make a baseline or any other policy as a `Dispatcher`, to call or to wrap in your own.

    Args:
        fleet: The fleet, whose rates the policy plans for.
        policy: Anything that `dispatch` takes.

    Returns:
        The dispatcher.
    """
    match policy:
        case Dispatcher():
            return policy
        case Checkpoint():
            return policy.dispatcher_for(fleet)
        case "learned":
            return load_checkpoint(LEARNED).dispatcher_for(fleet)
        case "random":
            return Random()
        case "greedy":
            return Greedy()
        case "lookahead":
            return StationaryFluid(lookahead_routes(fleet))
        case "fluid" if fluid_step(fleet) <= MAX_STEP_MINUTES:
            return Fluid(
                *fluid_plan(Program.of(fleet, 0, ties=tie_break(fleet)), fluid_step(fleet))
            )
        case "fluid":
            raise InputError(
                f"policy: fluid's linear program has {arc_count(fleet, 0):,} variables for this "
                f"fleet, past the limit of {COARSE_ARCS * MAX_STEP_MINUTES:,}. Choose learned"
            )
        case "mpc" if len(fleet.zones) <= MAX_MPC_ZONES:
            return ModelPredictive(Host(fleet))
        case "mpc":
            raise InputError(
                f"policy: mpc takes at most {MAX_MPC_ZONES} zones. Choose fluid or learned"
            )
    if callable(policy):
        return PythonPolicy(Host(fleet, policy))
    raise InputError(f"policy: unknown policy {policy!r}.{suggestion(str(policy), POLICIES)}")
