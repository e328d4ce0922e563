"""Dispatchers that call Python from within the simulation: users' own, and one that solves LPs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import field
from jax import lax
from jax.experimental import io_callback
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from ddcm_jax.core.errors import InputError
from ddcm_jax.fleet.policies.acting import ZonePlan, plan_actions
from ddcm_jax.fleet.policies.baselines import follow_flows
from ddcm_jax.fleet.programs import Program, fluid_plan, tie_break
from ddcm_jax.fleet.rollout import Dispatcher, Minute, check_shape
from ddcm_jax.fleet.types import Actions, Fleet, FleetState

type HostPolicy = Callable[[Fleet, FleetState], ArrayLike | ZonePlan]
PLANS_IN_A_DAY, PLAN_ARCS, MIN_PLAN_MINUTES = 36, 20_000, 30


class Host:
    """What Python code needs during a simulation. JAX would hide its error, so it is kept here."""

    def __init__(self, fleet: Fleet, policy: HostPolicy | None = None) -> None:
        self.fleet, self.policy = jax.device_get(fleet.replace(recorded=None)), policy
        self.error: BaseException | None = None

    def call(
        self, function: Callable[[FleetState], PyTree], shapes: PyTree, state: FleetState
    ) -> PyTree:
        def guarded(state: FleetState) -> PyTree:
            try:
                if self.error is None:
                    found = function(jax.tree.map(np.array, state))
                    return jax.tree.map(
                        lambda like, own: np.broadcast_to(own, like.shape).astype(like.dtype),
                        shapes,
                        found,
                    )
            except BaseException as error:
                self.error = error
            return jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes)

        return io_callback(guarded, shapes, state)


class OnHost(Dispatcher):
    host: Host = field(pytree_node=False)


class PythonPolicy(OnHost):
    """A function of NumPy arrays, which gives each minute's counts or a `ZonePlan`."""

    @property
    def is_built_in(self) -> bool:
        return False

    @property
    def policy_name(self) -> str:
        return getattr(self.host.policy, "__name__", type(self.host.policy).__name__)

    def _asked(self, state: FleetState) -> tuple[bool, ArrayLike, ZonePlan]:
        assert self.host.policy is not None
        if not isinstance(found := self.host.policy(self.host.fleet, state), ZonePlan):
            check_shape(self, state, counts := np.asarray(found))
            return False, counts, ZonePlan(0, 0)
        for name, own in found._asdict().items():
            shape, wanted = np.shape(own), state.waiting.shape
            if shape and (
                len(shape) != 3 or any(n not in (1, m) for n, m in zip(shape, wanted, strict=True))
            ):
                raise InputError(
                    f"{self.policy_name}: its plan's `{name}` has the shape {shape}, and must "
                    f"have {wanted}"
                )
            if not np.isfinite(np.asarray(own)).all():
                raise InputError(
                    f"{self.policy_name}: in minute {state.minute}, its `{name}` is not finite"
                )
        return True, 0, ZonePlan._make(map(np.asarray, found))

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: None
    ) -> tuple[Actions, None]:
        by_pair = jax.ShapeDtypeStruct(state.waiting.shape, jnp.float32)
        counts = jax.ShapeDtypeStruct((len(state.available), *by_pair.shape), jnp.float32)
        shapes = (jax.ShapeDtypeStruct((), bool), counts, ZonePlan._make([by_pair] * 2))
        is_plan, given, plan = self.host.call(self._asked, shapes, state)
        return jnp.where(is_plan, plan_actions(keys, state, plan), given), None


class _Flows(NamedTuple):
    accepted: Float[Array, "minutes origins destinations days"]
    empty_trips: Float[Array, "minutes origins destinations days"]
    owed: Float[Array, "origins destinations days"]


class ModelPredictive(OnHost):
    """Solve the fluid policy's LP again every few minutes, from each day's present state."""

    @property
    def every(self) -> int:
        return max(self.host.fleet.horizon // PLANS_IN_A_DAY, 1)

    def _plans(self, state: FleetState) -> tuple[np.ndarray, np.ndarray]:
        fleet, found = self.host.fleet, []
        steps = max(PLAN_ARCS // (2 * len(fleet.zones) ** 2), MIN_PLAN_MINUTES, 2 * self.every)
        program = Program.of(fleet, 0, int(state.minute), steps, tie_break(fleet))
        state.busy[: fleet.patience + 1] += state.available
        for day in range(state.waiting.shape[-1]):
            if fleet.patience == 0:  # or else the plan would decline the riders who can wait
                program.requests[0] = state.waiting[..., day]
                program.reward[0] = (
                    program.reward[0] if state.fares is None else state.fares[..., day]
                )
            flows = np.array(fluid_plan(program._replace(cars=np.asarray(state.busy[..., day]))))
            found.append(flows.take(np.arange(self.every), axis=1, mode="clip"))
        accepted, empty_trips = np.stack(found, axis=-1)
        return accepted, empty_trips

    def start(self, fleet: Fleet, state: FleetState) -> _Flows:
        flows = jnp.zeros((self.every, *state.waiting.shape), jnp.float32)
        return _Flows(flows, flows, flows[0])

    def decide(
        self, keys: PRNGKeyArray, fleet: Fleet, state: FleetState, memory: _Flows
    ) -> tuple[Actions, _Flows]:
        like = jax.ShapeDtypeStruct(memory.accepted.shape, jnp.float32)
        nth = state.minute % self.every
        solve = partial(self.host.call, self._plans, (like, like), state)
        # Owing half a trip from the start rounds each new plan to the nearest.
        flows = lax.cond(
            nth == 0, lambda: _Flows._make((*solve(), 0 * memory.owed + 0.5)), lambda: memory
        )
        actions, owed = follow_flows(
            keys, state, flows.accepted[nth], flows.owed + flows.empty_trips[nth]
        )
        return actions, flows._replace(owed=owed)

    def remember(self, fleet: Fleet, memory: _Flows, minute: Minute) -> _Flows:
        return minute.note
