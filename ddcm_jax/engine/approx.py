"""Draw days from learned values, and evaluate those values exactly, for a population."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PyTree, UInt32

from ddcm_jax.core.arrays import AnyArray, take_rows
from ddcm_jax.core.environment import Value, ValueFn
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.sampling import person_key, seed_words
from ddcm_jax.day.approx.env import SafeDayEnv
from ddcm_jax.day.approx.evaluate import PolicyMeans, evaluate_policy
from ddcm_jax.day.approx.lookahead import FactoredLookahead
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import State, initial_state
from ddcm_jax.day.rules import HOME, Rules
from ddcm_jax.day.trips import Trips
from ddcm_jax.day.types import Region
from ddcm_jax.engine.batches import Batches, MaskedChunk
from ddcm_jax.engine.loop import Advance, is_abandoned, power_of_two_below
from ddcm_jax.rl.rollout import logit_policy, run_episode
from ddcm_jax.runtime.devices import device_limits

DAYS_AT_A_TIME = 16


class Values(NamedTuple):
    """A value function and its weights. Personal weights have a row for each person."""

    env: SafeDayEnv
    value_fn: ValueFn[SafeModel, State]
    personal: bool
    weights: PyTree

    @property
    def identity(self) -> tuple[str, str, PyTree]:
        return repr(self.env), getattr(self.value_fn, "__name__", repr(self.value_fn)), self.weights

    def of_chunk(self, chunk: MaskedChunk) -> PyTree:
        rows = chunk.rows.take(chunk.lanes, mode="clip")
        return take_rows(self.weights, rows) if self.personal else self.weights


def _nothing(weights: None, model: SafeModel, row: Array) -> Value:
    return lambda state: jnp.zeros_like(model.day.discount)


MYOPIC = Values(SafeDayEnv(by_mode=False, masks=False), _nothing, False, None)


class _Drawn(NamedTuple):
    start_value: Float[AnyArray, "persons"]  # −∞ without a feasible day
    soft_return: Float[AnyArray, "persons days"]
    decisions: Int[AnyArray, "persons days steps 7"]


def persons_at_a_time(rules: Rules, days: int) -> int:
    """Count the persons whose trips fit in a CPU's cache, or keep an accelerator busy."""
    trips = days * len(rules.mode_class) * rules.zones
    return power_of_two_below(device_limits().lanes * 128 // trips)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _draw(
    env: SafeDayEnv,
    value_fn: ValueFn[SafeModel, State],
    personal: bool,
    weights: PyTree,
    model: SafeModel,
    lanes: Int[Array, "persons"],
    seed: UInt32[Array, "2"],
    days: Int[Array, "days"],
) -> _Drawn:
    rules = model.day.rules

    def of_person(own: tuple[Array, PyTree]) -> _Drawn:
        row, value = own[0], value_fn(own[1] if personal else weights, model, own[0])
        policy = logit_policy(env, value, model, row)

        def of_day(day: Array) -> tuple[Array, Array]:
            key = person_key(seed, model.day.persons.identifier_hash[row], day)
            episode = run_episode(key, env, policy, model, row, rules.clock.steps)
            state, action = episode.state, episode.choice.action
            go = (action.go & episode.active, state.step, state.zone, action.destination)
            columns = [*go, action.mode, action.purpose, state.items_started]
            return episode.soft_reward.sum(), jnp.stack(columns, -1).astype(jnp.int16)

        return _Drawn(value(initial_state(model.day, row)), *jax.vmap(of_day)(days))

    width = min(persons_at_a_time(rules, len(days)), len(lanes))
    own = (lanes, weights if personal else None)
    return lax.map(of_person, own, batch_size=width if width > 1 else None)


def _trips(rules: Rules, decisions: np.ndarray, rows: np.ndarray, days: np.ndarray) -> Trips:
    person, day, nth = np.nonzero(decisions[..., 0])
    _, depart, origin, destination, mode, purpose, items_before = decisions[person, day, nth].T
    homecomings = np.cumsum(decisions[..., 0] & (decisions[..., 5] == HOME), -1, dtype=np.int16)
    goes_on = np.append((np.diff(person) == 0) & (np.diff(day) == 0), False)[: len(person)]
    return Trips(
        rows[person].astype(np.int32),
        days[day],
        homecomings[person, day, nth] + (purpose != HOME),
        *(depart, origin, destination, mode, purpose, items_before),
        np.where(goes_on, np.roll(depart, -1), rules.clock.steps).astype(np.int16),
    )


class LearnedDays(NamedTuple):
    start_value: Float[np.ndarray, "persons"]  # −∞ without a feasible day
    soft_return: Float[np.ndarray, "persons 2"]  # the mean and variance over days of Σ u − log π
    trips: Trips


def draw_days(
    batches: Batches, values: Values, days: int, seed: int, advance: Advance
) -> LearnedDays:
    """Simulate days under learned values. Each depends only on the seed, person and day number."""
    rules, block = batches.region.rules, 1 if days < 4 else DAYS_AT_A_TIME

    def arguments(chunk: MaskedChunk, first_day: int) -> tuple:
        numbers = first_day + np.arange(block, dtype=np.int32)
        own = (values.of_chunk(chunk), chunk.model, chunk.lanes)
        return *values[:3], *own, seed_words(seed), numbers

    def run(chunk: MaskedChunk) -> tuple[np.ndarray, np.ndarray, list[Trips]]:
        kept, parts = chunk.feasible, []
        rows = chunk.rows[kept]
        start_value, moments = np.full(len(chunk.rows), -np.inf), np.zeros((len(chunk.rows), 2))
        for first in range(0, days if len(kept) else 0, block):
            if is_abandoned():
                break
            drawn = jax.device_get(_draw(*arguments(chunk, first)))
            numbers = np.arange(first, min(first + block, days), dtype=np.int32)
            returns = drawn.soft_return[kept, : len(numbers)].astype(float)
            if not np.isfinite(returns).all():
                raise InputError("the learned values are not finite, so they give no days")
            start_value[kept] = drawn.start_value[kept]
            spread = returns - start_value[kept, None]
            moments[kept] += np.stack([spread, spread**2], -1).sum(axis=1) / days
            parts.append(_trips(rules, drawn.decisions[kept, : len(numbers)], rows, numbers))
        return start_value, moments, parts

    def compile(chunk: MaskedChunk) -> None:
        _draw.lower(*arguments(chunk, 0)).compile()

    found = batches.map(run, compile, ("days", values.identity, days, seed), advance)
    start_values, moments, parts = zip(*found, strict=True)
    start_value, (mean, square) = np.concatenate(start_values), np.concatenate(moments).T
    soft_return = np.column_stack([start_value + mean, np.maximum(square - mean**2, 0)])
    trips = Trips.joined([Trips(*part) for own in parts for part in own])
    return LearnedDays(start_value, soft_return, trips)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _evaluate(
    env: SafeDayEnv,
    value_fn: ValueFn[SafeModel, State],
    personal: bool,
    weights: PyTree,
    model: SafeModel,
    row: Array,
) -> PolicyMeans:
    own = take_rows(weights, row) if personal else weights
    return evaluate_policy(FactoredLookahead(model, value_fn(own, model, row), row, env.by_mode))


def policy_means(batches: Batches, values: Values, advance: Advance) -> PolicyMeans:
    """Evaluate the logit policy of `values` exactly. Every person must have a feasible day."""

    def run(chunk: MaskedChunk) -> list[PolicyMeans]:
        weights, means = jax.device_put(values.of_chunk(chunk)), []
        for row in chunk.lanes[: len(chunk.rows)]:
            if not is_abandoned():
                means.append(jax.device_get(_evaluate(*values[:3], weights, chunk.model, row)))
        return means

    def compile(chunk: MaskedChunk) -> None:
        _evaluate.lower(*values[:3], values.of_chunk(chunk), chunk.model, np.int32(0)).compile()

    parts = batches.map(run, compile, ("means", values.identity), advance)
    means = [own for part in parts for own in part]
    return PolicyMeans._make(np.array(column, float) for column in zip(*means, strict=True))


def simulation_batches(region: Region, batch_size: int | None = None) -> Batches:
    return Batches(region, batch_size or device_limits().persons // 8)
