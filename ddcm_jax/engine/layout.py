"""Cut a population into chunks that fit the device's memory and share one compilation."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from ddcm_jax.day.exact.arithmetic import Arithmetic, Linear
from ddcm_jax.day.exact.free import no_free_values
from ddcm_jax.day.exact.plan import Plan, layer_windows, plan_layers, sharing_order
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.persons import Persons
from ddcm_jax.engine.loop import power_of_two_above, power_of_two_below
from ddcm_jax.runtime.devices import device_count, device_limits

MEETING_SWEEPS = 3  # what the derivatives of a forward sweep cost, in first layers
MIN_SWEEPS_SAVED = 512  # fewer do not repay the longer compilation
MAX_THREADED_ZONES, MIN_THREADED_LANES = 200, 16
MEETING_PERSONS = 4  # times as many in a chunk, so that their shared sweeps fill its lanes


class Layout(NamedTuple):
    chunks: list[tuple[Int[np.ndarray, "chunk"], Plan]]  # rows of the population, and their plan
    persons: int
    batches: int
    rows: int
    lanes: int
    threads: int  # for each device


def lay_out(
    arithmetic: Arithmetic,
    tables: Tables,
    persons: Persons,
    tight: Bool[np.ndarray, "persons items+1"],
    batch_size: int | None,
    derivatives: int = 0,
    max_persons: int = 2**31,
    always_meets: bool = False,
    groups: Sequence[Int[np.ndarray, "persons"]] = (),
    swept: Bool[np.ndarray, "persons"] | None = None,
) -> Layout:
    """Chunks of at most `batch_size` persons, or as many as memory allows, each of one kind."""
    device, steps, length = device_limits(), tables.clock.steps, persons.agenda.length
    behaviour, kind = tables.behaviour, tables.behaviour.kinds(persons, *groups)
    order, group = sharing_order(persons, tables, kind)
    met = group[length[order] > 0]
    pays = always_meets or len(met) - MEETING_SWEEPS * len(np.unique(met)) >= MIN_SWEEPS_SAVED
    meets = (
        pays
        and tables.clock.continuous
        and isinstance(arithmetic, Linear)
        and not behaviour.features
    )
    may_meet = length >= 0 if swept is None else ~swept
    step_bytes = behaviour.channels * tables.rules.zones * np.dtype(arithmetic.dtype).itemsize
    kept_rows = behaviour.channels + behaviour.classes * (1 + behaviour.mixes)
    kept_bytes = step_bytes * kept_rows / behaviour.channels * (1, 1.75, 3)[derivatives]
    free = jax.eval_shape(lambda: no_free_values(arithmetic, tables, 1))
    future_bytes = sum(part.size * part.dtype.itemsize for part in free)
    future_bytes += tables.longest_lag * step_bytes
    # What an adjoint sweep keeps of each step.
    noted = step_bytes if isinstance(arithmetic, Linear) else future_bytes
    lane_bytes = 3 * future_bytes + derivatives * steps * noted
    lane_bytes += int((length.max() + 1) * steps * kept_bytes)
    lane_bytes += (
        behaviour.is_flexible * (1 + derivatives) * (2 + tables.candidates) * steps * step_bytes
    )

    largest = min(
        batch_size or device.persons * (MEETING_PERSONS if meets else 1),
        max_persons,
        int(np.bincount(kind).max()),
    )
    lanes = min(device.lanes, power_of_two_below(device.memory / lane_bytes))
    lanes = min(lanes, max(power_of_two_above(largest), 8))
    # A large region keeps every core busy in its matrix products, and needs the memory for lanes.
    # A small one does better with a thread for each core, and fewer lanes.
    if tables.rules.zones <= MAX_THREADED_ZONES:
        for_each = power_of_two_below(device.memory / (2 * device.threads * lane_bytes))
        lanes = min(lanes, max(for_each, MIN_THREADED_LANES))
    threads = int(np.clip(device.memory // (2 * lanes * lane_bytes), 1, device.threads))
    if len(np.unique(kind)) < (workers := threads * device_count()):
        largest = min(largest, max(-(-len(length) // workers), 4 * lanes))

    first, last = layer_windows(persons, tables)
    item = np.arange(first.shape[1])
    own_steps = np.sum(
        last - first + 1,
        axis=1,
        where=(item < length[:, None]) & (item >= (meets & may_meet)[:, None]),
    )
    shared_steps = (1 + meets) * steps * (np.diff(group, prepend=-1) > 0)
    cost = (own_steps[order] + shared_steps) * kept_bytes
    budget = device.memory / threads / 1.5  # spare lanes and unlike windows take the rest

    chunks = []
    borders = np.flatnonzero(np.diff(kind[order])) + 1
    for rows, costs in zip(np.split(order, borders), np.split(cost, borders), strict=True):
        # A person's share of a chunk is that of the scarcer of its two limits.
        share = np.maximum(1 / largest, costs / (np.inf if batch_size else budget))
        pieces = np.ceil(share.sum() - 1e-6)
        piece = ((np.cumsum(share) - share / 2) * pieces / share.sum()).astype(int)
        for chunk in np.split(rows, np.flatnonzero(np.diff(piece)) + 1):
            chunks.append(
                (
                    chunk,
                    plan_layers(
                        persons.take(chunk),
                        tables,
                        tight[chunk],
                        lanes,
                        may_meet[chunk] if meets else None,
                    ),
                )
            )

    rows_needed = max(plan.rows for _, plan in chunks)
    grain = max(power_of_two_below(rows_needed) // 4, steps)
    return Layout(
        chunks,
        persons=max(power_of_two_above(max(len(rows) for rows, _ in chunks)), 64),
        batches=max(power_of_two_above(max(plan.batches for _, plan in chunks)), 16),
        rows=-(-rows_needed // grain) * grain,
        lanes=lanes,
        threads=threads,
    )
