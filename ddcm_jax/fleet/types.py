"""A fleet's data and state."""

import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jaxtyping import Array, Float, Int, UInt32

from ddcm_jax.core.arrays import AnyArray, Aside

# How many cars take each atomic action, by their minutes to go.
type Actions = Int[Array, "patience+1 origins destinations *days"]


class Recorded(PyTreeNode):
    """The requests of real days, in order of day and minute."""

    days: tuple[str, ...] = field(pytree_node=False)  # their labels
    most: int = field(pytree_node=False)  # requests in one minute
    first: Int[AnyArray, "days*horizon+1"]  # the row at which each minute's begin
    pair: Int[AnyArray, "requests"]  # origin × zones + destination
    fare: Float[AnyArray, "requests"] | None  # None if a match earns the demand table's reward


class Fleet(PyTreeNode):
    """The inputs of the ride-hailing model, as `load_fleet` and `make_fleet` return them.

    The model is that of Feng, Gluzman and Dai (2021), "Scalable Deep Reinforcement Learning for
    Ride-Hailing".

    Attributes:
        zones: The zones' names.
        patience: The most minutes that a rider will wait for a pick-up.
        longest_trip: The minutes of the longest trip.
        objective: What a match earns: "matches" or "fare".
        cars: The idle cars in each zone at the start of the day.
        period: The period of each minute of the day.
        rate: The mean requests per minute.
        minutes: The travel times.
        reward: The reward of a match.
        empty_cost: The cost of a minute of empty driving.
        fewest_requests: The smallest count in each pair's tabulated Poisson distribution.
        request_cdf: That distribution's CDF from its smallest count on, scaled to 32 bits.
        empty_minutes: The travel times of empty trips, or None if they are `minutes`.
        empty_trip_cost: What an empty trip costs besides its minutes, or None for nothing.
        recorded: The days of the `requests` table, or None.
        table: The `fleet` table, which may say where the zones lie.
    """

    zones: tuple[str, ...] = field(pytree_node=False)
    patience: int = field(pytree_node=False)
    longest_trip: int = field(pytree_node=False)
    objective: str = field(pytree_node=False)
    cars: Int[AnyArray, "zones"]
    period: Int[AnyArray, "horizon"]
    rate: Float[AnyArray, "periods origins destinations"]
    minutes: Int[AnyArray, "periods origins destinations"]
    reward: Float[AnyArray, "periods origins destinations"]
    empty_cost: Float[AnyArray, ""]
    fewest_requests: Int[AnyArray, "periods origins destinations"]
    request_cdf: UInt32[AnyArray, "periods origins destinations counts"]
    empty_minutes: Int[AnyArray, "periods origins destinations"] = None
    empty_trip_cost: Float[AnyArray, "periods origins destinations"] = None
    recorded: Recorded | None = None
    table: Aside = field(pytree_node=False, default=Aside())

    def empty_trips(
        self, period: AnyArray
    ) -> tuple[Int[AnyArray, "*pairs"], Float[AnyArray, "*pairs"]]:
        """The minutes and the whole cost of each empty trip, in one period or several."""
        table = jnp.asarray if isinstance(period, Array) else np.asarray
        minutes = table(self.minutes if self.empty_minutes is None else self.empty_minutes)[period]
        cost = self.empty_cost * minutes
        return minutes, cost if self.empty_trip_cost is None else cost + table(
            self.empty_trip_cost
        )[period]

    @property
    def horizon(self) -> int:
        return len(self.period)

    @property
    def daily_requests(self) -> Float[AnyArray, ""]:
        return self.rate.sum(axis=(1, 2))[self.period].sum()

    @property
    def mean_reward(self) -> Float[AnyArray, ""]:
        return (self.rate * self.reward).sum(axis=(1, 2))[self.period].sum() / self.daily_requests

    @property
    def slots(self) -> int:
        """How many values a car's minutes to go can take."""
        return self.patience + self.longest_trip + 1


class FleetState(PyTreeNode):
    """The cars and requests within one minute, for one day or with days on the last axes.

    Cars are counted by minutes to go and destination. Each is in exactly one of three arrays.

    Attributes:
        minute: The minute of the day, which all the days share.
        available: The cars within the riders' patience that have yet to get this minute's action.
        resting: The cars that were told to do nothing in this minute.
        busy: The cars that are too far from their destination, or have just been given a trip.
        waiting: The unmatched requests, by origin and destination.
        fares: Their mean fares on a replayed day that has its own, and else None.
    """

    minute: Int[Array, ""]
    available: Int[Array, "patience+1 zones *days"]
    resting: Int[Array, "patience+1 zones *days"]
    busy: Int[Array, "slots zones *days"]
    waiting: Int[Array, "origins destinations *days"]
    fares: Float[Array, "origins destinations *days"] | None = None


class Outcome(PyTreeNode):
    matched: Int[Array, "patience+1 origins destinations *days"]
    emptied: Int[Array, "origins destinations *days"]
    empty_minutes: Int[Array, "*days"]
    reward: Float[Array, "*days"]
