"""A person's day as a dynamic discrete choice model, and a ride-hailing fleet, in JAX."""

from ddcm_jax.api.appraisal.compare import Comparison, compare
from ddcm_jax.api.appraisal.edits import edit_region
from ddcm_jax.api.appraisal.elasticities import elasticities
from ddcm_jax.api.dispatching import Dispatch, dispatch
from ddcm_jax.api.estimation.estimate import Estimate, estimate
from ddcm_jax.api.estimation.likelihood import Likelihood
from ddcm_jax.api.exports import export
from ddcm_jax.api.fleet_learning import DispatcherTraining, train_dispatcher
from ddcm_jax.api.learning import Training, evaluate, train
from ddcm_jax.api.ride_hail import make_fleet
from ddcm_jax.api.simulation import Expectation, Simulation, expect, simulate, solve
from ddcm_jax.core.environment import Environment, Lookahead, Options, TimeStep
from ddcm_jax.core.errors import InputError
from ddcm_jax.day.approx.env import SafeDayEnv
from ddcm_jax.day.approx.features import LinearValue
from ddcm_jax.day.approx.network import NeuralValue
from ddcm_jax.day.approx.safe import safe_model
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
from ddcm_jax.fleet.dynamics import apply_actions, atomic_action, first_minute, next_minute
from ddcm_jax.fleet.env import FleetEnv
from ddcm_jax.fleet.rollout import Dispatcher
from ddcm_jax.fleet.types import Fleet, FleetState
from ddcm_jax.io.checkpoint import load_checkpoint, save_checkpoint
from ddcm_jax.io.fleet import load_fleet
from ddcm_jax.io.importers.fleet import import_fleet
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.importers.region import import_region
from ddcm_jax.io.journal import resumable
from ddcm_jax.io.parameters import set_parameters
from ddcm_jax.io.region import load_region
from ddcm_jax.io.synthetic import synthetic_city
from ddcm_jax.rl.actor_critic import ActorCritic, Categorical
from ddcm_jax.rl.fqi import FittedIteration
from ddcm_jax.rl.ppo import PPO
from ddcm_jax.rl.rollout import logit_policy, run_episode
from ddcm_jax.rl.td import TDLambda
from ddcm_jax.training.checkpoint import Checkpoint, DispatcherCheckpoint
from ddcm_jax.training.evaluation import Evaluation

__all__ = [
    "PPO",
    "Action",
    "ActionMask",
    "ActorCritic",
    "Categorical",
    "Checkpoint",
    "Comparison",
    "DayEnv",
    "DayModel",
    "Dispatch",
    "Dispatcher",
    "DispatcherCheckpoint",
    "DispatcherTraining",
    "Environment",
    "Estimate",
    "Evaluation",
    "Expectation",
    "FittedIteration",
    "Fleet",
    "FleetEnv",
    "FleetState",
    "Imported",
    "InputError",
    "Likelihood",
    "LinearValue",
    "Lookahead",
    "NeuralValue",
    "Options",
    "Parameters",
    "Region",
    "SafeDayEnv",
    "Simulation",
    "State",
    "TDLambda",
    "TimeStep",
    "Training",
    "Utilities",
    "action_mask",
    "apply_actions",
    "atomic_action",
    "compare",
    "day_model",
    "default_utility",
    "dispatch",
    "edit_region",
    "elasticities",
    "estimate",
    "evaluate",
    "expect",
    "export",
    "first_minute",
    "import_fleet",
    "import_region",
    "initial_state",
    "load_checkpoint",
    "load_fleet",
    "load_region",
    "logit_policy",
    "make_fleet",
    "next_minute",
    "resumable",
    "run_episode",
    "safe_model",
    "save_checkpoint",
    "set_parameters",
    "simulate",
    "solve",
    "synthetic_city",
    "train",
    "train_dispatcher",
    "transition",
    "utility",
]
