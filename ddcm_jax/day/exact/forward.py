"""The transpose of `sweep` in `Linear` arithmetic, which runs forward in time.

The *forward weight* of a state is the summed weight of all beginnings of days that lead to it, as
in the forward-backward algorithm. Times the state's value, it is the state's probability. Times
the value after an event, it is the derivative by that event's weight. The values are read from the
solution. Differentiating `backward_step` gives the same, several times more slowly.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.core.arrays import row_of, with_row, with_rows
from ddcm_jax.day.exact.arithmetic import (
    MAX_SPELLED_OUT,
    Linear,
    quotient,
    stay_or_leave,
    weighted_sum,
)
from ddcm_jax.day.exact.free import FreeWeights
from ddcm_jax.day.exact.leave import (
    PeriodTrips,
    TripWeights,
    add_to_periods,
    for_each_run,
    of_periods,
    period_trips,
)
from ddcm_jax.day.exact.sweep import Batch, Seeds, StepValues, StepWeights, end_of_day, home_ends
from ddcm_jax.day.exact.tables import Tables


class _Present(NamedTuple):
    """A step's values. They are fetched a step early, as sums that read the carry vectorise."""

    leave: Float[Array, "classes zones lanes"]
    arrive: list[Float[Array, "lags zones lanes"]]  # by class, in the steps that trips can reach


class _Past(NamedTuple):
    """The forward weights that a step gets from earlier ones."""

    under_way: list[list[Array]]  # by class: arrivals from this step on, in blocks of steps
    to_home_zone: Float[Array, "lags classes lanes"]  # the same from home, for any other purpose
    last_started: Float[Array, "classes zones lanes"]  # free activities, in the step before
    started: Float[Array, "lags classes zones lanes"]  # before that, in a ring indexed by step
    oldest: Float[Array, "classes zones lanes"]  # which has just left the ring
    past_cap: Float[Array, "free classes zones lanes"]
    home: Float[Array, "extra lanes"]


def _padded(rows: Array, count: int) -> Array:
    return jnp.pad(rows, [(0, count - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def _over_lanes(product: Float[Array, "*rows lanes"]) -> Float[Array, "*rows"]:
    """As a matrix product, which is several times faster than a reduction on a CPU."""
    ones = jnp.ones(product.shape[-1], product.dtype)
    sums = jnp.matmul(product.reshape(-1, len(ones)), ones, precision="highest")
    return sums.reshape(product.shape[:-1])


def _inner_product(forward: Array, value: Array) -> Float[Array, "rows zones"]:
    """Multiply forward weights by values, and sum over classes and lanes."""
    classes = range(forward.shape[-3])
    return _over_lanes(
        reduce(jnp.add, (forward[..., c, :, :] * value[..., c, :, :] for c in classes))
    )


def _by_last_step(free: FreeWeights) -> FreeWeights:
    """Index each weight by the step that it leads to, and `by_lag` in the order of `started`."""
    if free.by_lag is None:
        return free
    steps, lags = free.by_lag.shape[:2]
    step, slot = np.arange(steps)[:, None], np.arange(lags)
    began = step - 1 - (step - 1 - slot) % lags

    def delayed(weight: Array) -> Array:
        return jnp.pad(weight, [(lags + 1, 0)] + [(0, 0)] * (weight.ndim - 1))[:steps]

    by_lag = jnp.where(began[..., None] >= 0, free.by_lag[began.clip(0), step % lags], 0)
    return FreeWeights(delayed(free.entry), delayed(free.stay), by_lag)


def _home_values(
    earlier_values: Callable[[Array, Array, Array], Float[Array, "extra lanes"]],
    batch: Batch,
    end: Float[Array, "extra lanes"],
    stay: Float[Array, "steps extra lanes"],
    leave_home: Callable[[Array], Float[Array, "lanes"]],
) -> Float[Array, "steps extra lanes"]:
    """Recompute the values at home, which the solution omits. Row t holds those of step t + 1."""

    def earlier(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (later, record), step = carry, batch.last_step - done
        now = earlier_values(later, row_of(stay, step), leave_home(step))
        return now, with_row(record, step, later)

    count = batch.last_step - batch.first_step + 1
    return lax.fori_loop(jnp.int32(0), count, earlier, (end, jnp.zeros_like(stay)))[1]


def _end_free_activities(
    weights: FreeWeights, past: _Past, started: Array, leave: Array
) -> tuple[list[Array], Array, FreeWeights]:
    """The forward weights of leaving (as terms) and of staying on, and the weights' adjoint.

    In place of the adjoint of `stay`, it has how many leave after the longest lag or later.
    """
    if weights.by_lag is None:
        return [], past.past_cap, weights
    past_cap = weights.stay[0, :, None, :, None] * past.past_cap
    past_cap = lax.optimization_barrier(past_cap + weights.entry[:, None, :, None] * past.oldest)
    terms = weighted_sum(weights.by_lag, started)
    adjoint = FreeWeights(
        0 * weights.entry, _inner_product(past_cap, leave)[None], _inner_product(started, leave)
    )
    return [*terms, *past_cap], past_cap, adjoint


def _long_stays(
    batch: Batch,
    weights: FreeWeights,
    adjoint: FreeWeights,
    started: Float[Array, "steps classes zones lanes"],
    leave: Callable[[Array], Float[Array, "classes zones lanes"]],
) -> FreeWeights:
    """Complete the adjoint. Whoever has reached the longest lag, and has not left, stays on."""
    if weights.by_lag is None:
        return adjoint
    longest, last = weights.by_lag.shape[1] + 1, batch.last_step

    def earlier(done: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        (value, leaving, began, record), step = carry, last - done
        value = leaving + row_of(weights.stay, step + 1)[0, :, None, :, None] * value
        value = lax.optimization_barrier(value)
        record = with_row(record, step, _inner_product(began, value))
        return value, leave(step - 1), row_of(started, step - 1 - longest), record

    none = jnp.zeros((weights.entry.shape[1], *started.shape[1:]), started.dtype)
    start = (none, leave(last), row_of(started, last - longest), adjoint.entry)
    entry = lax.fori_loop(jnp.int32(0), last - batch.first_step + 1 - longest, earlier, start)[3]
    later = np.triu(np.ones((len(entry),) * 2, entry.dtype))
    staying = jnp.tensordot(
        later, adjoint.stay[:, 0] - entry * weights.entry, 1, precision="highest"
    )
    return FreeWeights(entry, quotient(staying[:, None], weights.stay), adjoint.by_lag)


def _travel(
    matrix: Float[Array, "lags*zones zones"],
    within: Float[Array, "lags zones"],
    travel: Float[Array, "lags"],
    leave: Float[Array, "zones lanes"],
    leave_home: Float[Array, "zones lanes"],
    arrive: Float[Array, "lags zones lanes"],
) -> tuple[list[Array], Array, Array]:
    """One class's forward weights of arriving, and the adjoints of `matrix` and `within`."""
    (lags, zones, lanes), leaving = arrive.shape, leave + leave_home
    near = min(len(within), lags)
    sent = jnp.matmul(matrix, leaving, precision="highest").reshape(arrive.shape)
    blocks = _blocks(sent, near)
    blocks[:near] = [row + within[lag, :, None] * leave for lag, row in enumerate(blocks[:near])]
    met = jnp.matmul(arrive.reshape(-1, lanes), leaving.T, precision="highest")
    return (
        [*map(jnp.multiply, _blocks(travel[:lags, None, None], near), blocks, strict=True)],
        travel[:lags].repeat(zones)[:, None] * met,
        _padded(travel[:near, None] * _over_lanes(leave * arrive[:near]), len(within)),
    )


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
        return [*blocks[1:-1], rest[:1], _padded(rest[1:], len(rest))]

    if shortest_trip:
        return under_way[0][0], [*map(jnp.add, moved_up(under_way), sent, strict=True)]
    both = [*map(jnp.add, under_way, sent, strict=True)]
    return both[0][0], moved_up(both)


class _Carry(NamedTuple):
    adjoint: StepWeights
    past: _Past
    present: _Present
    started: Float[Array, "steps classes zones lanes"]


def forward_sweep(
    arithmetic: Linear,
    tables: Tables,
    batch: Batch,
    trip: TripWeights,
    weights: StepWeights,
    trip_adjoint: TripWeights,
    seeds: Seeds,
    values: StepValues,
    row_of_step_zero: Int[Array, ""],
    buffer: Float[Array, "steps classes zones lanes"],
) -> tuple[TripWeights, StepWeights, Array]:
    """`trip_adjoint` with this batch's added to it, the adjoint of `weights`, and the `buffer`."""
    rules, shortest = tables.rules, tables.clock.shortest_trip
    first, last, lane = batch.first_step, batch.last_step, jnp.arange(len(batch.home))
    at_home = (jnp.arange(rules.zones)[:, None] == batch.home).astype(arithmetic.dtype)
    free, to_free = jax.vjp(_by_last_step, weights.free)
    weights = weights._replace(free=free)
    end = end_of_day(arithmetic, tables, batch.final)
    home_step = partial(stay_or_leave, arithmetic, discount=1, ends=home_ends(arithmetic, tables))

    def kept(step: Array) -> StepValues:
        return row_of(values, row_of_step_zero + step)

    home_later = _home_values(
        home_step, batch, end.home, weights.home_stay, lambda step: kept(step).leave_home
    )

    def arrive(step: Array, vehicle_class: int) -> Float[Array, "zones lanes"]:
        value = kept(step).arrive_away[vehicle_class] + at_home * kept(step).arrive_home
        return jnp.where(step <= last, value, 0)

    def fetch(step: Array, before: list[Array]) -> _Present:
        arrivals = [
            jnp.concatenate([rows[1:], arrive(step + shortest + len(rows) - 1, own)[None]])
            for own, rows in enumerate(before)
        ]
        return _Present(kept(step).leave, arrivals)

    def one_step(
        trips: PeriodTrips, step: Array, both: tuple[PeriodTrips, _Carry]
    ) -> tuple[PeriodTrips, _Carry]:
        trips_adjoint, (adjoint, past, present, buffer) = both
        own, row = row_of(weights, step), row_of_step_zero + step
        travel = own.travel * own.depart

        started = with_row(past.started, (step - 1) % len(past.started), past.last_started)
        terms, past_cap, by_free = _end_free_activities(own.free, past, started, present.leave)
        leave = lax.optimization_barrier(sum(terms, row_of(seeds.leave, row)))
        at_rest = (row_of(home_later, step), own.home_stay, kept(step).leave_home)
        home, by_home_stay, leave_home = jax.vjp(home_step, *at_rest)[1](past.home)
        leave_home += row_of(seeds.leave_home, row)
        departures = _inner_product(leave, present.leave).sum() + (leave_home * at_rest[2]).sum()
        leave = rules.after_transfers(jnp.add, leave, forward=True)
        leave_home = batch.owns * leave_home

        matrices = jax.tree.leaves(trips.between)
        by_class = [
            _travel(matrix, trips.within[:, c], travel, leave[c], at_home * leave_home[c], rows)
            for c, (matrix, rows) in enumerate(zip(matrices, present.arrive, strict=True))
        ]
        sent, by_between, by_within = zip(*by_class, strict=True)
        # A trip from home within its zone may not end at home, so it is carried apart.
        soon = (shortest + np.arange(len(trips.within)))[:, None, None]
        setting_off = travel[: len(soon), None, None] * leave_home
        next_door = (row + soon, np.arange(rules.classes)[:, None], batch.home, lane)
        met = setting_off * jnp.where(step + soon <= last, values.arrive_away[next_door], 0)
        within = jnp.stack(by_within, axis=1) + jnp.matmul(met, at_home.T, precision="highest")
        nearby = trips.within[:, :, batch.home] * setting_off
        to_home_zone = _padded(past.to_home_zone, len(soon) + shortest).at[shortest:].add(nearby)

        send = partial(_send, shortest_trip=shortest)
        arrivals, under_way = zip(*map(send, past.under_way, sent, strict=True), strict=True)
        arrived = jnp.stack(arrivals)
        away = arrived + at_home * to_home_zone[0][:, None]
        arrive_home = sum(arrived[:, batch.home, lane])
        by_weights = StepWeights(
            departures / own.depart,
            jnp.zeros_like(own.travel),
            by_free,
            arrive_home * at_rest[0][0],
            by_home_stay,
            away[:, batch.item_zone, lane],
        )
        later = _Past(
            list(under_way),
            _padded(to_home_zone[1:], len(soon)),
            away,
            started,
            row_of(started, step % len(started)),
            past_cap,
            home + _padded((own.home_entry * arrive_home)[None], len(home)),
        )
        return jax.tree.map(jnp.add, trips_adjoint, PeriodTrips(list(by_between), within)), _Carry(
            with_rows(adjoint, step, by_weights),
            later,
            fetch(step + 1, present.arrive),
            with_row(buffer, step, away),
        )

    def through_run(
        begin: Array, until: Array, both: tuple[TripWeights, _Carry]
    ) -> tuple[TripWeights, _Carry]:
        def transposed(trip: TripWeights) -> PeriodTrips:
            trips = period_trips(Linear(arithmetic.dtype), tables, begin, trip)
            return trips._replace(between=jax.tree.map(jnp.transpose, trips.between))

        trips, to_trip = jax.vjp(transposed, of_periods(tables, begin, trip))
        start = (jax.tree.map(jnp.zeros_like, trips), both[1])
        by_trips, carry = lax.fori_loop(begin, until + 1, partial(one_step, trips), start)
        return add_to_periods(tables, begin, both[0], *to_trip(by_trips)), carry

    before = [
        jax.vmap(partial(arrive, vehicle_class=own))(first + shortest - 1 + jnp.arange(lags))
        for own, lags in enumerate(tables.lags)
    ]
    past = _Past(
        [_blocks(jnp.zeros_like(rows), min(tables.same_zone_lags, len(rows))) for rows in before],
        jnp.zeros((tables.same_zone_lags, rules.classes, len(lane)), arithmetic.dtype),
        end.next_leave,
        end.free.recent,
        end.next_leave,
        end.free.stays[0],
        _padded(seeds.start[None], len(end.home)),
    )
    carry = _Carry(jax.tree.map(jnp.zeros_like, weights), past, fetch(first, before), buffer)
    trip_adjoint, (adjoint, *_, buffer) = for_each_run(
        tables.run, first, last, through_run, (trip_adjoint, carry), backward=False
    )
    by_free = _long_stays(batch, free, adjoint.free, buffer, lambda step: kept(step).leave)
    return trip_adjoint, adjoint._replace(free=to_free(by_free)[0]), buffer
