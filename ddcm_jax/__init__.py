"""Dynamic discrete choice models of a person's day, solved exactly in JAX."""

from ddcm_jax.api import Expectation, Simulation, expect, simulate, solve
from ddcm_jax.day.dynamics import (
    Action,
    ActionMask,
    DayEnv,
    DayModel,
    State,
    action_mask,
    day_model,
    initial_state,
    transition,
    utility,
)
from ddcm_jax.day.types import Parameters, Region, Utilities
from ddcm_jax.day.utility import default_utility
from ddcm_jax.environment import Environment, TimeStep
from ddcm_jax.errors import InputError
from ddcm_jax.io.parameters import set_parameters
from ddcm_jax.io.region import load_region
from ddcm_jax.synthetic import synthetic_city

__all__ = [
    "Action",
    "ActionMask",
    "DayEnv",
    "DayModel",
    "Environment",
    "Expectation",
    "InputError",
    "Parameters",
    "Region",
    "Simulation",
    "State",
    "TimeStep",
    "Utilities",
    "action_mask",
    "day_model",
    "default_utility",
    "expect",
    "initial_state",
    "load_region",
    "set_parameters",
    "simulate",
    "solve",
    "synthetic_city",
    "transition",
    "utility",
]
