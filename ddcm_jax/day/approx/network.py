"""One feed-forward network for everyone's values.

For a person it makes tables by clock step and by zone, in one pass. A state's value is then a few
look-ups, so the many successors of a decision cost no more passes.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.environment import Value
from ddcm_jax.day.approx.anchors import Anchors, anchors_of
from ddcm_jax.day.approx.arrays import lookup
from ddcm_jax.day.approx.heuristic import heuristic_values
from ddcm_jax.day.approx.inputs import network_inputs
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import State
from ddcm_jax.day.rules import HOME

ZONE_EMBEDDING = 4
NATS_PER_OUTPUT = 3.0


class Perceptron(nn.Module):
    """A network whose output starts at 0. Its inputs broadcast, so its first layer is cheap."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, *inputs: Float[Array, "..."]) -> Float[Array, "... outputs"]:
        hidden = sum(nn.Dense(self.width)(part) for part in inputs) / len(inputs) ** 0.5
        hidden = nn.relu(nn.Dense(self.width)(nn.relu(hidden)))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(hidden)


class Tables(NamedTuple):
    """The network's outputs for one person, in which a state looks up its value.

    The targets are the next item and home. A `_growth` is multiplied by the time stayed.
    """

    anchored: Float[Array, "layers steps classes+1"]  # at the last item by class, and at home
    anchored_growth: Float[Array, "layers steps classes+1"]
    free: Float[Array, "layers steps classes targets purposes"]  # purpose 0 multiplies the zone's
    free_growth: Float[Array, "layers steps classes targets purposes"]
    zone: Float[Array, "layers classes zones purposes"]  # on the way to each item, and last home
    duration: Float[Array, "extra purposes+1"]


class Network(nn.Module):
    width: int

    @nn.compact
    def __call__(self, model: SafeModel, row: Int[Array, ""], anchors: Anchors) -> Tables:
        rules, purposes = model.day.rules, model.day.rules.agenda_purpose
        heuristic = heuristic_values(model, row, anchors)
        inputs = network_inputs(model, row, anchors, heuristic)

        learned = Perceptron(self.width, 1)(inputs.agenda, inputs.person[0]).ravel()
        item = jnp.where(heuristic.pending, heuristic.tour + NATS_PER_OUTPUT * learned, 0)
        # Later items are held fixed, as a TD target is, so that an error trains its own layer.
        agenda = item + lax.stop_gradient(lax.cumsum(item, reverse=True) - item)
        base = (agenda[:, None] + heuristic.clock)[:, :, None]

        out = Perceptron(self.width, 5 + 4 * purposes)(inputs.person, inputs.agenda, *inputs.clock)
        nats = NATS_PER_OUTPUT * out
        at_item = jnp.logaddexp(*jnp.moveaxis(heuristic.from_item + nats[..., 1:3], -1, 0))
        free = nats[..., 5:].reshape(*out.shape[:-1], 2, 2, purposes)
        is_free = np.arange(purposes) > 0
        duration = (rules.clock.duration_cap + 1, purposes + 1)
        embedding = self.param("zones", nn.initializers.normal(0.1), (rules.zones, ZONE_EMBEDDING))
        by_zone = Perceptron(max(self.width // 4, 1), purposes)(
            inputs.person[:, None], jnp.hstack([embedding, inputs.attraction]), inputs.onward
        )
        return Tables(
            base + jnp.dstack([at_item, heuristic.home + nats[:, :, 0, 0]]),
            jnp.dstack([out[..., 3], out[:, :, :1, 4]]),
            free[..., 0, :, :] + is_free * (base[..., None] + heuristic.on_arrival)[..., None],
            free[..., 1, :, :],
            by_zone + ~is_free * inputs.onward[..., :1],
            NATS_PER_OUTPUT * self.param("duration", nn.initializers.zeros, duration),
        )


@dataclass(frozen=True)
class NeuralValue:
    """A value function for any person of a region: a heuristic that a neural network corrects.

    `value_fn(weights, model, row)` returns V̂ as a function of that person's state. It does not
    tell apart the modes of one vehicle class.

    Attributes:
        width: The units in a hidden layer.
    """

    width: int = 64

    def init(self, key: PRNGKeyArray, model: SafeModel) -> PyTree:
        """Make initial weights, whose output layers are zero.

        Args:
            key: A random key.
            model: The result of `safe_model`, which gives the sizes of the inputs.

        Returns:
            The network's weights.
        """
        row = jnp.int32(0)
        return Network(self.width).init(key, model, row, anchors_of(model, row))["params"]

    def __call__(self, weights: PyTree, model: SafeModel, row: Int[Array, ""]) -> Value[State]:
        rules, anchors = model.day.rules, anchors_of(model, row)
        tables: Any = Network(self.width).apply({"params": weights}, model, row, anchors)
        last_step, onward = rules.clock.steps - 1, anchors.onward

        def value(state: State) -> Float[Array, ""]:
            item, step, zone = state.items_started, jnp.minimum(state.step, last_step), state.zone
            vehicle, period = jnp.asarray(rules.mode_class)[state.mode], rules.period[step]
            stayed = 1 - (1 - state.extra / max(rules.clock.duration_cap, 1)) ** 2
            purpose = jnp.minimum(state.activity, rules.agenda_purpose - 1)

            def on_to(target: int, anchor: ArrayLike) -> Array:
                link, place = (anchor, period, vehicle, zone), (anchor, vehicle, zone)
                # A longer trip onward reads the clock's table as if it were later.
                later = jnp.minimum(step + lookup(onward.fastest, *link) - 1, last_step)
                when = (item, later, vehicle, target)
                return (
                    lookup(onward.utility, *link)
                    + lookup(tables.zone, *place, purpose)
                    + lookup(tables.zone, *place, 0) * lookup(tables.free, *when, 0)
                    + lookup(tables.free, *when, purpose)
                    + lookup(tables.free_growth, *when, purpose) * stayed
                )

            free = jnp.logaddexp(on_to(0, item), on_to(1, len(tables.zone) - 1))
            at = (item, step, jnp.where(state.activity == HOME, rules.classes, vehicle))
            anchored = lookup(tables.anchored, *at) + lookup(tables.anchored_growth, *at) * stayed
            is_free = (state.activity != HOME) & (state.activity != rules.agenda_purpose)
            return tables.duration[state.extra, state.activity] + jnp.where(is_free, free, anchored)

        return jax.jit(value)  # so that its many callers share one trace
