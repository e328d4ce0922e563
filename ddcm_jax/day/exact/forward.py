"""One step of the transpose of `sweep` in `Linear` arithmetic, which runs forward in time.

The *forward weight* of a state is the summed weight of all beginnings of days that lead to it, as
in the forward-backward algorithm. Times the state's value, it is the state's probability.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import row_of, with_row
from ddcm_jax.day.exact.arithmetic import MAX_SPELLED_OUT, Linear, regrouped, weighted_sum
from ddcm_jax.day.exact.free import FreeWeights
from ddcm_jax.day.exact.leave import PeriodTrips, TripWeights, class_product, period_trips
from ddcm_jax.day.exact.sweep import Batch, StepWeights, end_of_day, home_step, mixed
from ddcm_jax.day.exact.tables import Tables


class Past(NamedTuple):
    """The forward weights that a step gets from earlier ones."""

    under_way: list[list[Array]]  # by channel: arrivals from this step on, in blocks of steps
    sent_far: list[Float[Array, "ring far zones lanes"]]  # freak trips, by their departure
    to_home_zone: Float[Array, "lags channels lanes"]  # the same from home, for any other purpose
    last_started: Float[Array, "channels zones lanes"]  # free activities, in the step before
    started: Float[Array, "lags sets classes zones lanes"]  # before that, in a ring by step
    oldest: Float[Array, "sets classes zones lanes"]  # which has just left the ring
    past_cap: Float[Array, "free classes zones lanes"]
    home: Float[Array, "extra lanes"]


class Departures(NamedTuple):
    """The forward weights of leaving in a step."""

    away: Float[Array, "classes zones lanes"]  # by the class that one came by
    onward: Float[Array, "classes zones lanes"]  # by the class that one leaves by
    from_home: Float[Array, "classes lanes"]
    home: Float[Array, "lanes"]
    arrive_home: Float[Array, "lanes"]  # and that of coming home in it


def padded(rows: Array, count: int) -> Array:
    return jnp.pad(rows, [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def by_last_step(free: FreeWeights) -> FreeWeights:
    """Index each weight by the step that it leads to, and `by_lag` in the order of `started`."""
    if free.by_lag is None:
        return free
    steps, lags = free.by_lag.shape[:2]
    step, slot = np.arange(steps)[:, None], np.arange(lags)
    began = step - 1 - (step - 1 - slot) % lags

    def delayed(weight: Array) -> Array:
        return jnp.pad(weight, [(lags + 1, 0)] + [(0, 0)] * (weight.ndim - 1))[:steps]

    def reindexed(weight: Array) -> Array:
        return jnp.where(began[..., None, None] >= 0, weight[began.clip(0), step % lags], 0)

    return FreeWeights(delayed(free.entry), delayed(free.stay), *jax.tree.map(reindexed, free[2:]))


def by_set(
    arithmetic: Linear, tables: Tables, arrived: Float[Array, "channels zones lanes"]
) -> Float[Array, "sets classes zones lanes"]:
    table = tables.free_channels
    sums = regrouped(arithmetic, table.reshape(len(table), -1).T, arrived)
    return sums.reshape(*table.shape[1:], *arrived.shape[1:])


def _blocks(rows: Array, single: int) -> list[Array]:
    """Split rows one by one, which runs fastest, unless there are too many to compile."""
    count = len(rows) if len(rows) <= MAX_SPELLED_OUT else min(single + 1, len(rows))
    return jnp.split(rows, list(range(1, count)))


def _send(
    under_way: list[Array], sent: list[Array], shortest_trip: int
) -> tuple[Array, list[Array]]:
    """Add a step's trips to those under way, and take out the ones that arrive in this step."""

    def moved_up(blocks: list[Array]) -> list[Array]:
        rest = blocks[-1]
        if len(rest) == 1:
            return [*blocks[1:], jnp.zeros_like(rest)]
        return [*blocks[1:-1], rest[:1], padded(rest[1:], len(rest))]

    if shortest_trip:
        return under_way[0][0], [*map(jnp.add, moved_up(under_way), sent, strict=True)]
    both = [*map(jnp.add, under_way, sent, strict=True)]
    return both[0][0], moved_up(both)


def transposed_trips(
    arithmetic: Linear, tables: Tables, step: Int[Array, ""], trip: TripWeights
) -> PeriodTrips:
    trips = period_trips(Linear(arithmetic.dtype), tables, step, trip)
    return trips._replace(between=jax.tree.map(jnp.transpose, trips.between))


def home_indicator(tables: Tables, batch: Batch, dtype: str) -> Float[Array, "zones lanes"]:
    return (jnp.arange(tables.rules.zones)[:, None] == batch.home).astype(dtype)


def start_of_sweep(
    arithmetic: Linear, tables: Tables, batch: Batch, at_home: Float[Array, "lanes"]
) -> Past:
    end, near = end_of_day(arithmetic, tables, batch), tables.same_zone_lags
    started = end.free.recent[:, None].repeat(tables.free_channels.shape[1], axis=1)
    return Past(
        [_blocks(end.arrive[: lags.near, 0], min(near, lags.near)) for lags in tables.lags],
        [end.arrive[:, :1].repeat(len(lags.far), axis=1) for lags in tables.lags],
        end.arrive_away_in_home_zone[:near],
        end.arrive[0],
        started,
        started[0],
        end.free.stays[0],
        padded(at_home[None], len(end.home)),
    )


def forward_step(
    arithmetic: Linear,
    tables: Tables,
    batch: Batch,
    step: Int[Array, ""],
    trips: PeriodTrips,
    weights: StepWeights,
    past: Past,
    leave: Float[Array, "classes zones lanes"],
    leave_home: Float[Array, "lanes"],
) -> tuple[Past, Departures]:
    """Add the stays that end to `leave` and `leave_home`, and send them on their trips.

    `trips` are transposed, and the free activities' `weights` are by their last step.
    """
    shortest, lane = tables.clock.shortest_trip, jnp.arange(len(batch.home))
    at_home = home_indicator(tables, batch, arithmetic.dtype)
    travel = weights.travel * weights.depart
    free = weights.free

    begun = by_set(arithmetic, tables, past.last_started)
    started, past_cap = with_row(past.started, (step - 1) % len(past.started), begun), past.past_cap
    if free.by_lag is not None:
        past_cap = free.stay[0, :, None] * past_cap + free.entry[:, None] * past.oldest
        past_cap = lax.optimization_barrier(past_cap)
        ending = reduce(jnp.add, weighted_sum(*free.of_lags, started))
        leave = lax.optimization_barrier(sum([*ending, *past_cap], leave))

    def at_home_now(later: Array, leaving: Array) -> Array:
        return home_step(arithmetic, tables, 1, later, weights.home_stay, leaving, weights.home_end)

    home, ending = jax.vjp(at_home_now, past.home, leave_home)[1](past.home)
    leave_home = leave_home + ending
    mix = partial(mixed, arithmetic, tables, batch, weights.mixing)
    by_class = jax.vjp(mix, leave, leave[:, 0])[1]((leave, leave_home))
    channel_class = tables.behaviour.channel_class
    onward, from_home = by_class[0], regrouped(arithmetic, tables.channel_classes, by_class[1])

    def send(
        own: int, matrix: Float[Array, "lags*zones zones"]
    ) -> tuple[Array, list[Array], Array]:
        lags, far = tables.lags[own]
        leaving = onward[channel_class[own]] + at_home * from_home[own]
        near, sent_far = min(lags, len(trips.within)), past.sent_far[own]
        sent = class_product(arithmetic, matrix, leaving, batch.needs(tables, own)).reshape(
            -1, *at_home.shape
        )
        blocks = _blocks(sent[:lags], near)
        blocks[:near] = [
            row + trips.within[lag, own, :, None] * onward[channel_class[own]]
            for lag, row in enumerate(blocks[:near])
        ]
        charged = map(jnp.multiply, _blocks(travel[:lags, None, None], near), blocks, strict=True)
        arriving, under_way = _send(past.under_way[own], [*charged], shortest)
        if far:
            charged_far = travel[np.array(far) - 1, None, None] * sent[lags:]
            sent_far = with_row(sent_far, step % len(sent_far), charged_far)
        for nth, lag in enumerate(far):
            arriving += row_of(sent_far, (step + 1 - shortest - lag) % len(sent_far))[nth]
        return arriving, under_way, sent_far

    arrivals, under_way, sent_far = zip(
        *(send(*own) for own in enumerate(jax.tree.leaves(trips.between))), strict=True
    )
    # A trip from home within its zone may not end at home, so it is carried apart.
    nearby = trips.within[:, :, batch.home] * travel[: len(trips.within), None, None] * from_home
    to_home_zone = padded(past.to_home_zone, len(nearby) + shortest).at[shortest:].add(nearby)
    arrived = jnp.stack(arrivals)
    arrive_home = reduce(jnp.add, arrived[: len(onward), batch.home, lane])
    later = Past(
        list(under_way),
        list(sent_far),
        padded(to_home_zone[1:], len(nearby)),
        arrived + at_home * to_home_zone[0][:, None],
        started,
        row_of(started, step % len(started)),
        past_cap,
        home + padded((weights.home_entry * arrive_home)[None], len(home)),
    )
    return later, Departures(leave, by_class[0], by_class[1], leave_home, arrive_home)
