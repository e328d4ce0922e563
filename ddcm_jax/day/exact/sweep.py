"""The Bellman equation of the recursive logit, solved backward for one batch of layers.

No state's actions are ever listed. With ⊕ for a log-sum and ⊗ for adding utilities:

leave(t, zone)  = ⊕ over mode and destination of trip ⊗ arrive(t + travel steps, destination)
arrive(t, zone) = ⊕ over purposes of entry ⊗ V(t + minimum, τ = 0)^γ
V(t, τ)         = leave(t, zone) ⊕ stay ⊗ V(t + 1, τ + 1)^γ
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ddcm_jax.core.arrays import row_of, with_row
from ddcm_jax.day.chunk_utility import PersonUtilities
from ddcm_jax.day.exact.arithmetic import (
    MAX_SPELLED_OUT,
    Arithmetic,
    Log,
    combined,
    lifted,
    regrouped,
    stay_or_leave,
    total,
)
from ddcm_jax.day.exact.free import (
    FreeValues,
    FreeWeights,
    arrive_for_free_activities,
    for_lanes,
    no_free_values,
)
from ddcm_jax.day.exact.leave import (
    PeriodTrips,
    TripWeights,
    for_each_run,
    leave_for_other_zones,
    of_periods,
    period_trips,
)
from ddcm_jax.day.exact.nests import leave_by_nests
from ddcm_jax.day.exact.tables import Lags, Tables
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.rules import HOME


class Batch(NamedTuple):
    """Whose layers are in the lanes, and the steps to cover."""

    first_step: Int[Array, ""]
    last_step: Int[Array, ""]
    home: Int[Array, "lanes"]
    owns: Bool[Array, "classes lanes"]
    item_zone: Int[Array, "lanes"]
    final: Bool[Array, "lanes"]
    may_drive: Bool[Array, "classes lanes"]  # the others' values are never read
    # The log of the weight of ending the day, if agendas are flexible. Else it is 0 where `final`.
    ending: Float[Array, "lanes"] | None = None

    @property
    def log_ending(self) -> Float[Array, "lanes"]:
        return jnp.where(self.final, 0, Log.zero) if self.ending is None else self.ending

    @property
    def is_met(self) -> Bool[Array, ""]:
        """Whether it holds first layers that meet a sweep forward, and so covers no step."""
        return self.first_step > self.last_step

    def needs(self, tables: Tables, channel: int) -> Bool[ArrayLike, ""]:
        own = tables.behaviour.channel_class[channel]
        return tables.behaviour.class_vehicle[own] == 0 or self.may_drive[own].any()


class Mixing(NamedTuple):
    """The weights with which the classes' products add up."""

    transfer: Float[Array, "*steps classes classes"]
    by_class: Float[Array, "*steps classes lanes"]


class StepWeights(NamedTuple):
    """All that has a derivative in each step. `backward_step` takes one step's slice."""

    depart: Float[Array, "*steps"]
    travel: Float[Array, "*steps lags"]
    free: FreeWeights
    home_entry: Float[Array, "*steps lanes"]
    home_stay: Float[Array, "*steps extra lanes"]
    item_arrival: Float[Array, "*steps channels *zones lanes"]  # without zones, in the item's own
    home_end: Float[Array, "*steps extra 1"] | None
    mixing: Mixing | None
    scale: Float[Array, "*steps nests"] | None

    @classmethod
    def of(
        cls,
        arithmetic: Arithmetic,
        tables: Tables,
        weights: Weights,
        batch: Batch,
        item_arrival: Array,
        added: PersonUtilities,
    ) -> StepWeights:
        entry, stay = weights.home_entry[:, batch.home], weights.home_stay[:, :, batch.home]
        if added.start is not None:
            entry = arithmetic.times(entry, arithmetic.lift(added.start[:, HOME]))
        if added.rate is not None:
            in_step = arithmetic.lift(
                tables.step_utility(jnp.broadcast_to(added.rate[:, HOME], entry.shape))
            )
            entry, stay = arithmetic.times(entry, in_step), arithmetic.times(stay, in_step[:, None])
        mixing = None
        if weights.transfer is not None:
            own = jnp.zeros(batch.owns.shape, entry.dtype) if added.trip is None else added.trip.T
            mixing = Mixing(arithmetic.lift(weights.transfer), arithmetic.lift(own))
        constant = jax.tree.map(
            lambda part: jnp.broadcast_to(part, (len(entry), *part.shape)),
            (weights.home_end, mixing, weights.scale),
        )
        free = for_lanes(arithmetic, tables, weights.free, added)
        return cls(weights.depart, weights.travel, free, entry, stay, item_arrival, *constant)


class Future(NamedTuple):
    """What a step needs of later ones. The arrivals are rings indexed by step."""

    next_leave: Float[Array, "classes zones lanes"]
    arrive: Float[Array, "lags channels zones lanes"]
    arrive_away_in_home_zone: Float[Array, "lags channels lanes"]
    free: FreeValues
    home: Float[Array, "extra lanes"]


class StepValues(NamedTuple):
    """What is kept of each step: enough to sample days and to solve the layers before."""

    leave: Float[Array, "*rows classes zones lanes"]
    arrive_away: Float[Array, "*rows channels zones lanes"]  # for any purpose but home
    leave_home: Float[Array, "*rows lanes"]
    arrive_home: Float[Array, "*rows lanes"]
    # What `mixed` was given, for the derivatives by a `Mixing` in `Linear` arithmetic.
    unmixed: tuple[Array, ...] | None = None  # away by class, zone and lane, and from home

    def leaving_only(self) -> StepValues:
        absent: Any = None
        return StepValues(self.leave, absent, self.leave_home, absent)


class Seeds(NamedTuple):
    """The derivatives of some result by the parts of a solution that it reads."""

    start: Float[Array, "*batches lanes"]
    values: StepValues  # only nests read arrivals
    has_leave: Bool[Array, ""]  # a forward batch keeps something else in those rows


def end_of_day(arithmetic: Arithmetic, tables: Tables, batch: Batch) -> Future:
    rules, lanes, channels = tables.rules, len(batch.home), tables.behaviour.channels
    rows = tables.longest_lag + tables.clock.shortest_trip
    home = jnp.where(batch.final, arithmetic.end, arithmetic.zero).astype(arithmetic.dtype)
    if batch.ending is not None:
        home = arithmetic.from_log(batch.ending + arithmetic.log_end)
    return Future(
        jnp.full((rules.classes, rules.zones, lanes), arithmetic.zero, home.dtype),
        jnp.full((rows, channels, rules.zones, lanes), arithmetic.zero, home.dtype),
        jnp.full((rows, channels, lanes), arithmetic.zero, home.dtype),
        no_free_values(arithmetic, tables, lanes),
        jnp.broadcast_to(home, (tables.max_extra(HOME) + 1, lanes)),
    )


def home_step(
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    later: Float[Array, "extra lanes"],
    stay: Float[Array, "extra lanes"],
    leave: Float[Array, "lanes"],
    end: Float[Array, "extra 1"] | None,
) -> Float[Array, "extra lanes"]:
    if end is None:
        end = lifted(arithmetic, tables.end_weight(HOME, np.arange(len(later))[:, None]))
    return stay_or_leave(arithmetic, later, stay, leave, discount, end)


def mixed(
    arithmetic: Arithmetic,
    tables: Tables,
    batch: Batch,
    mixing: Mixing | None,
    onward: Float[Array, "classes zones lanes"],
    from_home: Float[Array, "classes lanes"],
) -> tuple[Float[Array, "classes zones lanes"], Float[Array, "lanes"]]:
    """From the values of leaving by each class to those after each class, and from home."""
    if mixing is None:
        leave = tables.rules.after_transfers(arithmetic.plus, onward)
    else:
        from_home = arithmetic.times(mixing.by_class, from_home)
        onward = arithmetic.times(mixing.by_class[:, None], onward)
        leave = combined(arithmetic, mixing.transfer, onward)
    return leave, total(arithmetic, list(jnp.where(batch.owns, from_home, arithmetic.zero)))


def backward_step(
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    batch: Batch,
    step: Int[Array, ""],
    trips: PeriodTrips,
    weights: StepWeights,
    future: Future,
) -> tuple[Future, StepValues]:
    """Find the values of arriving in a step, and then those of leaving. A trip may need both."""
    plus, times, rules = arithmetic.plus, arithmetic.times, tables.rules
    rows, lane = len(future.arrive), jnp.arange(len(batch.home))

    away, free = arrive_for_free_activities(
        arithmetic, tables, discount, step, weights.free, future.free, future.next_leave
    )
    zone = jnp.arange(rules.zones)[:, None]
    if weights.item_arrival.shape == away.shape:
        away = plus(away, weights.item_arrival)
    else:
        away = jnp.where(zone == batch.item_zone, plus(away, weights.item_arrival[:, None]), away)
    away = lax.optimization_barrier(away)  # or each of its users works it out again
    arrive_home = times(weights.home_entry, arithmetic.discounted(future.home[0], discount))
    serves_home = tables.behaviour.serves[:, HOME, None, None]
    is_home = zone == batch.home if serves_home.all() else (zone == batch.home) & serves_home
    arrive = jnp.where(is_home, plus(away, arrive_home), away)
    slots = lax.rem(step + jnp.arange(rows, dtype=jnp.int32), jnp.int32(rows))
    ring = with_row(future.arrive, slots[0], arrive)
    home_zone_ring = with_row(future.arrive_away_in_home_zone, slots[0], away[:, batch.home, lane])
    slots, travel = slots[tables.clock.shortest_trip :], times(weights.travel, weights.depart)

    def ahead(ring: Array, lags: Lags, *channel: int) -> Array | list[Array]:
        if len(nth := lags.each - 1) > MAX_SPELLED_OUT:
            return jax.vmap(times)(travel[nth], ring[slots[nth], *channel])
        return [times(travel[n], row_of(ring, slots[n])[channel]) for n in nth.tolist()]

    by_channel = [
        leave_for_other_zones(
            arithmetic, matrix, jnp.asarray(ahead(ring, lags, own)), batch.needs(tables, own)
        )
        for own, (matrix, lags) in enumerate(zip(trips.between, tables.lags, strict=True))
    ]
    elsewhere, near = jnp.stack(by_channel), Lags(len(trips.within), ())
    same_zone = map(times, trips.within[..., None], ahead(ring, near), strict=True)
    onward = total(arithmetic, [elsewhere, *same_zone])
    nearby = map(times, trips.within[:, :, batch.home], ahead(home_zone_ring, near), strict=True)
    from_home = total(arithmetic, [elsewhere[:, batch.home, lane], *nearby])
    unmixed = tuple(
        regrouped(arithmetic, tables.channel_classes.T, own) for own in (onward, from_home)
    )
    leave, leave_home = mixed(arithmetic, tables, batch, weights.mixing, *unmixed)
    if trips.nested is not None:
        assert isinstance(arithmetic, Log)
        assert weights.mixing is not None
        assert weights.scale is not None
        given = (trips.nested, weights.scale, *weights.mixing, batch.home, batch.owns)
        later = (jax.vmap(times)(travel, own[slots]) for own in (ring, home_zone_ring))
        by_nests = leave_by_nests(arithmetic, tables, *given, *later)
        leave, leave_home = plus(leave, by_nests[0]), plus(leave_home, by_nests[1])
    at_home = (future.home, weights.home_stay, leave_home, weights.home_end)
    earlier = Future(
        leave, ring, home_zone_ring, free, home_step(arithmetic, tables, discount, *at_home)
    )
    is_kept = weights.mixing is not None and not isinstance(arithmetic, Log)
    return earlier, StepValues(leave, away, leave_home, arrive_home, unmixed if is_kept else None)


def sweep[Record](
    arithmetic: Arithmetic,
    tables: Tables,
    discount: ArrayLike,
    batch: Batch,
    trip: TripWeights,
    weights_at: Callable[[Array], StepWeights],
    keep: Callable[[Record, Array, Future, StepValues], Record],
    record: Record,
) -> tuple[Future, Record]:
    """Run from the batch's last step to its first, and `keep` what the caller wants of each."""

    def through_run(
        first: Array, last: Array, carry: tuple[Future, Record]
    ) -> tuple[Future, Record]:
        trips = period_trips(arithmetic, tables, first, of_periods(tables, first, trip))

        def one_step(done: Array, carry: tuple[Future, Record]) -> tuple[Future, Record]:
            (future, record), step = carry, last - done
            earlier, values = backward_step(
                arithmetic, tables, discount, batch, step, trips, weights_at(step), future
            )
            return earlier, keep(record, step, future, values)

        return lax.fori_loop(jnp.int32(0), last - first + 1, one_step, carry)

    start = (end_of_day(arithmetic, tables, batch), record)
    return for_each_run(
        tables.run, batch.first_step, batch.last_step, through_run, start, backward=True
    )
