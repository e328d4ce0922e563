"""The published method's networks, which read every count of the state before each atomic action.

An action changes at most three counts, so the first layer is updated by three rows of its weights.
"""

from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from ddcm_jax.core.arrays import gather
from ddcm_jax.fleet.dynamics import effect_of
from ddcm_jax.fleet.types import Fleet, FleetState

EMBEDDING = 6
POOLED_FROM = (0, 1, 6, 12, 20, 32, 50)  # minutes to go, at which each pool of cars begins


def counts(state: FleetState, slots: int) -> Float[Array, "*days counts"]:
    """Flatten a state. Cars beyond the last slot count in that slot."""
    cars = state.busy.at[: len(state.available)].add(state.available)
    cars = jnp.pad(cars, [(0, max(slots - len(cars), 0))] + [(0, 0)] * (cars.ndim - 1))
    beyond = cars[slots - 1 :].sum(0, keepdims=True)
    parts = (cars[: slots - 1], beyond, state.resting, state.waiting)
    return jnp.moveaxis(jnp.concatenate(parts).reshape(-1, *cars.shape[2:]), 0, -1) * 1.0


def pooling(fleet: Fleet) -> Float[np.ndarray, "counts inputs"]:
    """Add up each zone's cars in a few ranges of minutes to go, and its resting cars in two."""
    zones, to_go = len(fleet.zones), np.arange(fleet.slots)
    cars = np.searchsorted(POOLED_FROM, to_go, side="right") - 1
    resting = cars.max() + 1 + to_go[: fleet.patience + 1].clip(max=1)
    pool = np.concatenate([cars, resting, resting.max() + 1 + np.arange(zones)])
    return np.kron(np.eye(pool.max() + 1)[pool], np.eye(zones)).astype(np.float32)


class Decision(NamedTuple):
    to_go: Int[Array, "*decisions"]
    pair: Int[Array, "*decisions"]  # origin × zones + destination
    is_match: Bool[Array, "*decisions"]


def new_weights(
    key: PRNGKeyArray, fleet: Fleet, inputs: int, layers: tuple[int, ...], outputs: int
) -> PyTree:
    """Dense_0 reads the inputs, Dense_1 the minute's embedding, and the others follow them."""
    sizes = [(inputs, layers[0]), (EMBEDDING, layers[0]), *pairwise((*layers, outputs))]
    keys, draw = jax.random.split(key, len(sizes) + 1), jax.nn.initializers.lecun_normal()
    weights = {
        f"Dense_{nth}": {"kernel": draw(keys[nth], size, jnp.float32)}
        | ({} if nth == 1 else {"bias": jnp.zeros(size[1], jnp.float32)})
        for nth, size in enumerate(sizes)
    }
    return weights | {
        "Embed_0": {
            "embedding": 0.03 * jax.random.normal(keys[-1], (fleet.horizon, EMBEDDING), jnp.float32)
        }
    }


class Perceptron:
    """One network, with its inputs' pooling and scaling folded into its first layer."""

    def __init__(self, weights: PyTree, fleet: Fleet) -> None:
        self.layers, self.fleet, self.zones = weights["network"], fleet, len(fleet.zones)
        first, (mean, spread) = self.layers["Dense_0"], lax.stop_gradient(weights["scaling"])
        self.kernel = first["kernel"] / spread[:, None]
        self.bias, self.shortcut = first["bias"] - mean @ self.kernel, weights.get("shortcut")
        if "pooling" in weights:
            self.kernel = lax.stop_gradient(weights["pooling"]) @ self.kernel
        self.slots = len(self.kernel) // self.zones - self.zones - fleet.patience - 1

    def first_layer(
        self, minute: Int[Array, "*days"], counts: Float[Array, "*days counts"]
    ) -> Float[Array, "*days width"]:
        clock = (
            jnp.asarray(self.layers["Embed_0"]["embedding"])[minute]
            @ self.layers["Dense_1"]["kernel"]
        )
        return counts @ self.kernel + self.bias + clock

    def change(
        self, minute: Int[Array, ""], decision: Decision
    ) -> Float[Array, "*decisions width"]:
        """What a decision adds to the first layer."""
        (to_go, pair, is_match), zones = decision, self.zones
        origin, destination = jnp.divmod(pair, zones)
        leaves, later, _ = effect_of(self.fleet, minute, to_go, origin, destination, is_match)
        rests = (self.slots + to_go) * zones + origin
        now_at = jnp.where(leaves, later.clip(max=self.slots - 1) * zones + destination, rests)
        request = (self.slots + self.fleet.patience + 1) * zones + pair
        moved = gather(self.kernel, now_at) - gather(self.kernel, to_go * zones + origin)
        return moved - is_match[..., None] * gather(self.kernel, request)

    def outputs(self, hidden: Float[Array, "*rows width"]) -> Float[Array, "*rows outputs"]:
        for nth in range(2, len(self.layers) - 1):
            layer = self.layers[f"Dense_{nth}"]
            hidden = jnp.tanh(hidden) @ layer["kernel"] + layer["bias"]
        return hidden

    def logits(
        self,
        hidden: Float[Array, "*rows width"],
        has_car: Bool[Array, "*rows zones"],
        is_asked: Bool[Array, "*rows pairs"],
    ) -> Float[Array, "*rows pairs"]:
        logits = self.outputs(hidden)
        if self.shortcut is not None:
            logits += self.shortcut * is_asked
        return jnp.where(jnp.repeat(has_car, self.zones, axis=-1), logits, -1e9)
