"""Shadow prices: what one more car would add to the rest of a day that has been played.

An atomic action moves one car, so its one-step advantage c + V(next) − V(s) is its reward plus the
difference between two shadow prices. A day's total reward hides that in the noise of thousands of
other cars. The prices follow from the day's own shortages, in one pass backwards in time.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ddcm_jax.fleet.arrays import each_day, running_total, same_zone, shares, total
from ddcm_jax.fleet.dynamics import minutes_to_go, period_at
from ddcm_jax.fleet.types import Fleet


class ExtraCar(NamedTuple):
    """What would become of one more available car in a minute."""

    leaves: Float[Array, "origins destinations days"]  # the chance that it leaves before matching
    available: Int[Array, "patience+1 zones days"]  # the other cars, which the riders meet
    served: Int[Array, "origins destinations days"]
    takes: Float[Array, "origins destinations days"]  # the chance that it serves one more request
    route: Float[Array, "origins destinations days"]  # where it goes if idle and unmatched


class ActionValues(NamedTuple):
    """The reward that each action of a zone's marginal car earns over the rest of the day."""

    match: Float[Array, "origins destinations days"]
    move: Float[Array, "origins destinations days"]
    stays: Float[Array, "origins days"]  # the value of an idle car that stays for the matching
    spared: Float[Array, "origins days"]  # the marginal car's value if a request is declined
    unmatched: Float[Array, "origins days"]  # its value if it gets no request at all


def action_values(fleet: Fleet, extra_cars: ExtraCar) -> ActionValues:
    """Compute shadow prices backwards in time. Argument and result have a first axis of minutes."""
    zones, classes = len(fleet.zones), each_day(np.arange(fleet.patience + 1), 2)

    def earlier(following: Array, own: tuple[Array, ExtraCar]) -> tuple[Array, ActionValues]:
        minute, (leaves, available, served, takes, route) = own
        period = period_at(fleet, minute)
        later = jnp.concatenate([following[:1], following[:-1]])
        ends = (minutes_to_go(fleet, minute), np.arange(zones))
        trip = later.at[ends].get(mode="promise_in_bounds")
        match = trip + each_day(jnp.asarray(fleet.reward)[period])
        minutes, cost = fleet.empty_trips(period)
        empty = trip[0] if fleet.empty_minutes is None else later[minutes, np.arange(zones)]
        empty -= each_day(cost)
        move = jnp.where(same_zone(zones), later[0], empty)
        unmatched = later[: len(classes)].at[0].set(total(route * move, 1))

        # A nearer car takes the place of the last one matched, and its trip ends that much sooner.
        last = total((running_total(available) < total(served, 1)).astype(jnp.int32))

        def of_last(by_class: Array) -> Array:
            at = classes == last
            return total(jnp.where(at if by_class.ndim == 3 else at[:, :, None], by_class, 0))

        usual = total(shares(served) * match, 2)
        unneeded = jnp.where(classes < last, usual + of_last(unmatched - usual), unmatched)
        value = total(takes * match, 2) + (1 - total(takes, 1)) * unneeded
        values = ActionValues(of_last(match), move, value[0], of_last(value), of_last(unmatched))
        value = value.at[0].add(total(leaves * (move - value[0, :, None]), 1))
        return later.at[: len(classes)].set(value), values

    at_the_end = jnp.zeros((fleet.slots, *extra_cars.available.shape[2:]), jnp.float32)
    minutes = jnp.arange(fleet.horizon, dtype=jnp.int32)
    return lax.scan(earlier, at_the_end, (minutes, extra_cars), reverse=True)[1]
