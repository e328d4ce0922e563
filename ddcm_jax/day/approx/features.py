"""A value function that is linear in groups of features, with weights for one person.

The features are never listed. Each group's weights become a small table, which a state looks up.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.core.environment import Value
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import State
from ddcm_jax.day.rules import HOME, Rules

GROUPS = ("time", "zone", "activity", "mode", "history", "interactions", "car")
HARMONICS, BUMPS, ACTIVITY_BUMPS, DURATIONS = 3, 15, 4, 8
SLACK_HOURS = np.array([0.5, 2.0])


def bumps(x: Float[np.ndarray, "points"], count: int) -> Float[np.ndarray, "points count"]:
    """Gaussian radial basis functions, evenly spread from 0 to 1."""
    return np.exp(-(((count - 1) * x[:, None] - np.arange(count)) ** 2))


def time_basis(x: Float[np.ndarray, "points"]) -> Float[np.ndarray, "points 24"]:
    angle = 2 * np.pi * x[:, None] * np.arange(1, HARMONICS + 1)
    powers = (1 - x[:, None]) ** np.arange(3)
    return np.hstack([np.sin(angle) / 2, np.cos(angle) / 2, bumps(x, BUMPS), powers])


@dataclass(frozen=True)
class LinearValue:
    """A value function that is linear in groups of features, with weights for one person.

    `value_fn(weights, model, row)` returns V̂ as a function of that person's state.

    Attributes:
        groups: Some of "time", "zone", "activity", "mode", "history", "interactions" and "car".
        items: How many agenda items have their own weights. Later ones share those of the last.
    """

    groups: tuple[str, ...]
    items: int

    def init(self, rules: Rules) -> dict[str, Float[Array, "..."]]:
        """Make weights of zero.

        Args:
            rules: The region's rules, which give the numbers of zones, modes and activities.

        Returns:
            The arrays of weights, by name.
        """
        activities = rules.agenda_purpose + max(self.items, 1)
        shapes: dict[str, dict[str, tuple[int, ...]]] = {
            "time": {"time": (24,)},
            "zone": {"zone": (rules.zones,)},
            "activity": {"activity": (activities,), "duration": (DURATIONS,)},
            "mode": {"mode": (len(rules.mode_class),)},
            "history": {"items": (self.items + 1,), "slack": (len(SLACK_HOURS),)},
            "interactions": {
                "time_activity": (ACTIVITY_BUMPS, activities),
                "time_zone": (rules.zones,),
                "duration_activity": (activities,),
            },
            "car": {"car": (2,)},
        }
        return {name: jnp.zeros(s) for group in self.groups for name, s in shapes[group].items()}

    def __call__(
        self, weights: dict[str, Array], model: SafeModel, row: Int[Array, ""]
    ) -> Value[State]:
        rules, clock = model.day.rules, model.day.rules.clock
        w = self.__class__(GROUPS, self.items).init(rules) | weights
        day = np.linspace(0, 1, clock.steps + 1)
        stayed = np.linspace(0, 1, clock.duration_cap + 1)
        duration = np.eye(DURATIONS)[np.round(stayed * (DURATIONS - 1)).astype(int)]
        pressure = np.exp(-24 * day[:, None] / SLACK_HOURS)

        dot = partial(jnp.matmul, precision="highest")  # a GPU's default has three digits
        by_time = dot(time_basis(day), w["time"])[:, None] + w["activity"]
        by_time += dot(bumps(day, ACTIVITY_BUMPS), w["time_activity"])
        by_duration = (
            dot(duration, w["duration"])[:, None] + stayed[:, None] * w["duration_activity"]
        )
        by_slack = dot(pressure, w["slack"])
        has_vehicle = model.day.persons.owns[row, 1:].any()
        by_vehicle = jnp.where(
            np.array(rules.mode_class) > 0, w["car"][0], has_vehicle * w["car"][1]
        )
        by_mode = w["mode"] + by_vehicle

        def value(state: State) -> Float[Array, ""]:
            items = jnp.minimum(state.items_started, self.items)
            listed = state.activity == rules.agenda_purpose
            activity = state.activity + jnp.where(listed, jnp.maximum(items - 1, 0), 0)
            late = 2 * state.step / clock.steps - 1
            place = w["zone"][state.zone] + late * w["time_zone"][state.zone] + by_mode[state.mode]
            return (
                by_time[state.step, activity]
                + by_duration[state.extra, activity]
                + w["items"][items]
                + by_slack[jnp.maximum(model.slack(state), 0)]
                + jnp.where(state.activity == HOME, 0, place)
            )

        return jax.jit(value)  # so that its many callers share one trace
