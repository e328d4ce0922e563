"""Nests of modes. Within one, the weights of leaving for a zone add up to the power 1 / μ.

That is not linear in the values, so it runs in `Log` arithmetic, for each pair of zones.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.exact.arithmetic import Log, regrouped, total
from ddcm_jax.day.exact.leave import NestedTrips
from ddcm_jax.day.exact.tables import Tables
from ddcm_jax.day.types import Nest

PAIRS_AT_A_TIME = 1024
NEGLIGIBLE = -1e3  # below a nest's best mode, so that a derivative by μ stays finite


def _logsum(
    scale: Float[Array, ""], logs: Float[Array, "modes *rest"]
) -> tuple[Float[Array, "*rest"], Float[Array, "modes *rest"]]:
    """The log of one nest's weight, and of each mode's probability within it."""
    logs = logs.clip(min=Log.zero)
    peak = lax.stop_gradient(logs.max(axis=0))
    scaled = (logs - peak).clip(min=NEGLIGIBLE) / scale
    inclusive = jnp.log(sum(jnp.exp(scaled)))
    return peak + scale * inclusive, scaled - inclusive


def nest_bonus(
    nests: Sequence[Nest], scale: Float[Array, "nests"], logs: Float[Array, "modes *rest"]
) -> Float[Array, "modes *rest"]:
    """(1 − μ) log P(mode | nest), which turns the nested logit into a plain one."""
    bonus = jnp.zeros_like(logs)
    for own, nest in zip(scale, nests, strict=True):
        modes = np.array(nest.modes)
        bonus = bonus.at[modes].set((1 - own) * _logsum(own, logs[modes])[1])
    return bonus


def leave_by_nests(
    arithmetic: Log,
    tables: Tables,
    trips: NestedTrips,
    scale: Float[Array, "nests"],
    transfer: Float[Array, "classes classes"],
    by_class: Float[Array, "classes lanes"],
    home: Int[Array, "lanes"],
    owns: Bool[Array, "classes lanes"],
    arrive: Float[Array, "lags channels zones lanes"],
    next_door: Float[Array, "lags channels lanes"],
) -> tuple[Float[Array, "classes zones lanes"], Float[Array, "lanes"]]:
    """The nests' part of the values of leaving each zone, and of leaving home.

    `by_class` is each person's utility of a trip. `next_door` is the value of arriving in the home
    zone for any purpose but home.
    """
    behaviour, rules = tables.behaviour, tables.rules
    channel, zone = behaviour.way_channel[behaviour.is_nested][:, None], np.arange(rules.zones)
    is_of = behaviour.way_mode[behaviour.is_nested] == np.arange(len(rules.mode_class))[:, None]

    def leave(
        by_leg: Float[Array, "legs ways zones lanes"], gain: Array, rows: np.ndarray
    ) -> Array:
        """`gain[row, class]` is added to trips, in the `rows[:, mode]` that may use a mode."""
        by_way, found = total(arithmetic, list(by_leg)), []
        for own, nest in zip(scale, behaviour.nests, strict=True):
            by_mode = regrouped(arithmetic, is_of[[*nest.modes]], by_way)
            classes = np.take(rules.mode_class, nest.modes)
            row = np.flatnonzero(rows[:, nest.modes[0]])
            added = gain[row, classes[:, None]] + by_class[classes, None]
            value = arithmetic.sum(_logsum(own, by_mode[:, None] + added[:, :, None])[0], (1,))
            found.append(jnp.full((len(rows), len(home)), Log.zero, value.dtype).at[row].set(value))
        return total(arithmetic, found)

    @jax.checkpoint
    def from_zone(own: NestedTrips) -> Float[Array, "classes lanes"]:
        onward = arrive[(own.lag.astype(jnp.int32) - 1).clip(0), channel, zone]
        return leave(own.utility[..., None] + onward, transfer[..., None], rules.modes_after)

    away = lax.map(from_zone, trips, batch_size=max(PAIRS_AT_A_TIME // rules.zones, 1))
    utility, lag = (jnp.moveaxis(part, 0, -1) for part in take_rows(trips, home))
    ahead, lane = ((lag.astype(jnp.int32) - 1).clip(0), channel[..., None]), np.arange(len(home))
    onward = jnp.where(
        zone[:, None] == home, next_door[*ahead, lane], arrive[*ahead, zone[:, None], lane]
    )
    owned = jnp.where(owns, 0, Log.zero).astype(arrive.dtype)[None]
    return away.swapaxes(0, 1), leave(utility + onward, owned, np.ones((1, len(is_of)), bool))[0]
