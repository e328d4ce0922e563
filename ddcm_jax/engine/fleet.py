"""Play many of a fleet's days under a dispatcher, a chunk of days at a time."""

from collections.abc import Callable
from contextlib import nullcontext

import jax
import numpy as np

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import seed_words
from ddcm_jax.engine.loop import Advance, Compiler, Timing, power_of_two_above, resident, run_chunks
from ddcm_jax.fleet.dynamics import FAULTS
from ddcm_jax.fleet.policies.on_host import ModelPredictive, OnHost, PythonPolicy
from ddcm_jax.fleet.rollout import Dispatcher, Profile, Totals, measure_days
from ddcm_jax.fleet.types import Fleet
from ddcm_jax.runtime.devices import device_count, device_limits, on_device, own_devices
from ddcm_jax.runtime.packing import with_structure

PAIRS_PER_LANE = 2_048


def play_many_days(
    fleet: Fleet,
    dispatcher: Dispatcher,
    told: Fleet | None,
    days: int,
    seed: int,
    batch_size: int | None,
    advance: Advance,
) -> tuple[Totals, Profile, Timing]:
    """Each day's totals, their sums by minute and zone, and the time that they took."""
    limits = device_limits()
    fits = max(limits.lanes * PAIRS_PER_LANE // len(fleet.zones) ** 2, 1)
    fair_share = -(-days // (limits.threads * device_count()))
    size = batch_size or power_of_two_above(min(2 * limits.lanes, fits, fair_share))
    host = dispatcher.host if isinstance(dispatcher, OnHost) else None
    if isinstance(dispatcher, ModelPredictive):  # for which a spare day would cost as much
        size = 1
    shared = jax.device_get((seed_words(seed), fleet, dispatcher, told))
    shared_here, timing = resident(shared), Timing()
    parts, sums = [], np.zeros((2, fleet.horizon, len(fleet.zones)))

    def numbers(first: int) -> tuple[np.ndarray, np.ndarray]:
        own = np.arange(first, first + size, dtype=np.int32)
        return own, own < days

    def build(compile: Compiler) -> Callable[[int], tuple[Totals, Profile]]:
        measure = compile(measure_days, *shared, *numbers(0))
        return lambda first: jax.device_get(measure(*shared_here(), *numbers(first)))

    def use(_: int, result: tuple[Totals, Profile]) -> None:
        totals, (lost, idle, faults) = result
        if host is not None and host.error is not None:
            raise host.error
        for minute, fault, zone in np.argwhere(faults)[:1] if faults is not None else ():
            raise InputError(
                f"{dispatcher.policy_name}: in minute {minute}, its actions for zone "
                f"{fleet.zones[zone]!r} have {FAULTS[fault]}. They must be whole counts that add "
                "up to at most state.available, for each zone and number of minutes to go"
            )
        parts.append(totals)
        sums[:] += (lost, idle)
        advance(size)

    # A user's dispatcher is code, which has no digest, so its days are not saved.
    identity = (
        (lambda: (with_structure(shared), host and with_structure(host.fleet), days, size))
        if dispatcher.is_built_in
        else None
    )
    # A function of a user's may keep a memory, so it gets one batch of days after another.
    with on_device(own_devices()[0]) if isinstance(dispatcher, PythonPolicy) else nullcontext():
        threads = 1 if isinstance(dispatcher, PythonPolicy) else None
        run_chunks(range(0, days, size), build, use, timing, identity=identity, threads=threads)
    totals = Totals._make(np.concatenate(column)[:days] for column in zip(*parts, strict=True))
    return totals, Profile(sums[0], sums[1], None), timing
