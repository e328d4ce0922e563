"""A fleet's data and state."""

from flax.struct import PyTreeNode, field
from jaxtyping import Array, Float, Int, UInt32

from ddcm_jax.core.arrays import AnyArray

# How many cars take each atomic action, by their minutes to go.
type Actions = Int[Array, "patience+1 origins destinations *days"]


class Fleet(PyTreeNode):
    zones: tuple[str, ...] = field(pytree_node=False)
    patience: int = field(pytree_node=False)
    longest_trip: int = field(pytree_node=False)
    objective: str = field(pytree_node=False)  # "matches" or "fare"
    cars: Int[AnyArray, "zones"]
    period: Int[AnyArray, "horizon"]
    rate: Float[AnyArray, "periods origins destinations"]
    minutes: Int[AnyArray, "periods origins destinations"]
    reward: Float[AnyArray, "periods origins destinations"]  # of a match
    empty_cost: Float[AnyArray, ""]  # per minute
    # Each pair's Poisson distribution: its least count, and from there its CDF in 32 bits.
    fewest_requests: Int[AnyArray, "periods origins destinations"]
    request_cdf: UInt32[AnyArray, "periods origins destinations counts"]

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
    """Cars by their minutes to go and their destination. Each is in one of the three arrays."""

    minute: Int[Array, ""]
    available: Int[Array, "patience+1 zones *days"]  # still to get this minute's action
    resting: Int[Array, "patience+1 zones *days"]  # told to do nothing in this minute
    busy: Int[Array, "slots zones *days"]
    waiting: Int[Array, "origins destinations *days"]


class Outcome(PyTreeNode):
    matched: Int[Array, "patience+1 origins destinations *days"]
    emptied: Int[Array, "origins destinations *days"]
    empty_minutes: Int[Array, "*days"]
    reward: Float[Array, "*days"]
