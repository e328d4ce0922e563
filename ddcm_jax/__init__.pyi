from .api.accessibility import Accessibility, accessibility
from .api.appraisal.compare import Comparison, compare
from .api.appraisal.edits import edit_region
from .api.appraisal.elasticities import elasticities
from .api.calibration.calibrate import Calibration, calibrate
from .api.dispatching import Dispatch, dispatch, make_dispatcher
from .api.estimation.estimate import Estimate, estimate
from .api.estimation.likelihood import Likelihood
from .api.estimation.runs import compare_estimates
from .api.estimation.validation import validate
from .api.exports import export
from .api.fleet_learning import DispatcherTraining, train_dispatcher
from .api.functions import flows_fn, log_likelihood_fn, logsum_fn
from .api.gymnasium.make import gymnasium_env
from .api.learning import Training, evaluate, train
from .api.ride_hail import make_fleet
from .api.simulation import Expectation, Simulation, expect, simulate, solve
from .api.tensorboard import TensorBoard
from .core.environment import Environment, Lookahead, Options, TimeStep
from .core.errors import InputError
from .day.approx.env import SafeDayEnv
from .day.approx.features import LinearValue
from .day.approx.network import NeuralValue
from .day.approx.safe import safe_model
from .day.dynamics import (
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
from .day.types import Parameters, Region, Utilities
from .day.utility import default_utility
from .fleet.dynamics import apply_actions, atomic_action, first_minute, next_minute
from .fleet.env import FleetEnv
from .fleet.policies.acting import ZonePlan, plan_actions
from .fleet.rollout import Dispatcher
from .fleet.types import Fleet, FleetState
from .io.checkpoint import load_checkpoint, save_checkpoint
from .io.fleet import edit_demand, load_fleet
from .io.importers.fleet import import_fleet
from .io.importers.imported import Imported
from .io.importers.region import import_region
from .io.journal import resumable
from .io.parameters import set_parameters
from .io.region import load_region
from .io.synthetic import synthetic_city
from .rl.actor_critic import ActorCritic, Categorical
from .rl.fqi import FittedIteration
from .rl.ppo import PPO
from .rl.rollout import logit_policy, run_episode
from .rl.td import TDLambda
from .training.checkpoint import Checkpoint, DispatcherCheckpoint
from .training.evaluation import Evaluation

__all__ = [
    "PPO",
    "Accessibility",
    "Action",
    "ActionMask",
    "ActorCritic",
    "Calibration",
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
    "TensorBoard",
    "TimeStep",
    "Training",
    "Utilities",
    "ZonePlan",
    "accessibility",
    "action_mask",
    "apply_actions",
    "atomic_action",
    "calibrate",
    "compare",
    "compare_estimates",
    "day_model",
    "default_utility",
    "dispatch",
    "edit_demand",
    "edit_region",
    "elasticities",
    "estimate",
    "evaluate",
    "expect",
    "export",
    "first_minute",
    "flows_fn",
    "gymnasium_env",
    "import_fleet",
    "import_region",
    "initial_state",
    "load_checkpoint",
    "load_fleet",
    "load_region",
    "log_likelihood_fn",
    "logit_policy",
    "logsum_fn",
    "make_dispatcher",
    "make_fleet",
    "next_minute",
    "plan_actions",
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
    "validate",
]
