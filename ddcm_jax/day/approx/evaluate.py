"""Evaluate the logit policy of any value function exactly, by pushing probability forward in time.

Since u − log π = logsum(s) − γV̂(s′), at γ = 1 a day's Σ u − log π telescopes to
V̂(start) + Σ (logsum(s) − V̂(s)) over the states that it visits.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.day.approx.arrays import over
from ddcm_jax.day.approx.lookahead import FactoredLookahead
from ddcm_jax.day.dynamics import State, initial_state
from ddcm_jax.day.rules import HOME


class PolicyMeans(NamedTuple):
    soft_return: Float[AnyArray, "*persons"]  # J: the expected Σ u − log π, if γ = 1
    trips: Float[AnyArray, "*persons modes"]
    completed: Float[AnyArray, "*persons"]  # the probability of ending at home with the agenda done


class _Flow(NamedTuple):
    """Probabilities within one layer. `home` and `item` have one zone, and `free` has all."""

    home: Float[Array, "extra kinds 1"]
    item: Float[Array, "extra kinds 1"]
    free: Float[Array, "purposes extra kinds zones"]
    arriving: Float[Array, "steps+1 kinds zones+1"]
    means: PolicyMeans


def _part(mass: Array, q_value: Array, total: Array) -> Array:
    """Split off the probability mass that takes an option, given the logsum of all the options."""
    return jnp.where((mass > 0) & (q_value > -jnp.inf), mass * jnp.exp(q_value - total), 0)


def _logsumexp(logits: Array, where: Array | np.ndarray, axis: int | tuple[int, ...]) -> Array:
    return jax.nn.logsumexp(jnp.where(where, logits, -jnp.inf), axis=axis)


def evaluate_policy(lookahead: FactoredLookahead) -> PolicyMeans:
    """Compute a feasible person's expected return and trips, in steps × modes × zones² time."""
    model, row = lookahead.model, lookahead.person
    rules, person = model.day.rules, model.day.persons.take(row)
    agenda, steps, zones = person.agenda, rules.clock.steps, np.arange(rules.zones, dtype=np.int32)
    example, kind = lookahead.kinds
    mode_class, extras = np.array(rules.mode_class), np.arange(rules.clock.duration_cap + 1)
    from_home = lookahead.usable_trips(jnp.array(True), jnp.int32(0))
    free_purposes = np.arange(1, rules.agenda_purpose, dtype=np.int32)
    dtype, arrivals = model.day.discount.dtype, lookahead.arrivals()

    def one_step(
        item: Array, ready: Float[Array, "steps+1 kinds"], step: Array, at: _Flow
    ) -> _Flow:
        q_value, arrival = jax.vmap(lambda zone: lookahead.trips(arrivals, item, step, zone))(zones)
        by_mode = jax.nn.logsumexp(q_value, axis=2)
        leave = _logsumexp(by_mode[:, None], rules.modes_after, 2).T
        leave_home = _logsumexp(q_value[person.home], from_home, (0, 1))

        def entering(purpose: int) -> Float[Array, "kinds zones"]:
            began = step - rules.min_steps[purpose]
            q_value = over(lambda m, z: lookahead.start(purpose, item, z, began, m), example, zones)
            any_purpose = arrivals.away[arrivals.row_of_step_zero[item] + began]
            return _part(at.arriving[jnp.maximum(began, 0), :, :-1], q_value, any_purpose)

        def decide(
            mass: Array, entered: Array, purpose: ArrayLike, where: ArrayLike, leave: Array
        ) -> tuple[Array, Array, Array]:
            """The mass that stays, the mass that leaves, and the sum of Bellman residuals."""

            def values_at(extra: Array, mode: Array, zone: Array) -> tuple[Array, Array]:
                state = State(row, step, zone, jnp.int32(purpose), extra, mode, item)
                return lookahead.stay(state), lookahead.value(state)

            stay, value = over(values_at, extras, example, where)
            mass, total = mass.at[0].add(entered), jnp.logaddexp(stay, leave)
            stayed = _part(mass, stay, total)
            older = jnp.concatenate([jnp.zeros_like(stayed[:1]), stayed[:-1]])
            older = older.at[-1].add(stayed[-1])
            residual = jnp.where(mass > 0, mass * (total - value), 0).sum()
            return older, _part(mass, leave, total).sum(axis=0), residual

        by_kind, item_zone = leave[mode_class[example]], agenda.zone[item - 1]
        came_home = jnp.where(step > 0, at.arriving[step - 1, :, -1:], 0)
        home, left_home, home_residual = decide(
            at.home, came_home, HOME, person.home[None], leave_home
        )
        listed, left_item, item_residual = decide(
            at.item,
            ready[step, :, None],
            rules.agenda_purpose,
            item_zone[None],
            by_kind[:, item_zone, None],
        )
        entered = jnp.array([entering(int(purpose)) for purpose in free_purposes], dtype)
        free, left_free, free_residual = jax.vmap(decide, (0, 0, 0, None, None))(
            at.free, entered.reshape(at.free[:, 0].shape), free_purposes, zones, by_kind
        )

        left = left_free.sum(axis=0).at[:, item_zone].add(left_item[:, 0])
        left = jnp.zeros_like(leave).at[mode_class[example]].add(left)
        by_class = _part(left[..., None] * rules.modes_after[:, None], by_mode, leave[..., None])
        flows = _part(by_class.sum(axis=0)[..., None], q_value, by_mode[..., None])
        home_flows = _part(left_home.sum() * from_home, q_value[person.home], leave_home)
        flows = flows.at[person.home].add(home_flows)
        arriving = at.arriving.at[arrival, kind[:, None], np.arange(rules.zones + 1)].add(flows)
        means = at.means._replace(
            soft_return=at.means.soft_return + home_residual + item_residual + free_residual.sum(),
            trips=at.means.trips + flows.sum(axis=(0, 2)),
        )
        return _Flow(home, listed, free, arriving, means)

    def one_layer(item: Array, carry: tuple[Array, PolicyMeans]) -> tuple[Array, PolicyMeans]:
        ready, means = carry
        zone = agenda.zone[item]
        nobody = jnp.zeros((len(extras), len(example), 1), dtype)
        start = _Flow(
            nobody.at[0, 0].set((item == 0).astype(dtype)),
            nobody,
            jnp.zeros((len(free_purposes), len(extras), len(example), rules.zones), dtype),
            jnp.zeros((steps + 1, len(example), rules.zones + 1), dtype),
            means,
        )
        first = jnp.argmax(ready.any(axis=1)).astype(jnp.int32)
        last = jnp.maximum(model.deadlines.away[row, item].max(), model.deadlines.home[row, item])
        end = lax.fori_loop(
            first,
            jnp.minimum(last.astype(jnp.int32) + 1, steps),
            lambda step, at: one_step(item, ready, step, at),
            start,
        )
        step = np.arange(steps + 1, dtype=np.int32)
        listed = over(partial(lookahead.start, rules.agenda_purpose, item, zone), step, example)
        any_purpose = arrivals.away[arrivals.row_of_step_zero[item] + step, :, zone]
        started = _part(end.arriving[:, :, zone], listed, any_purpose)
        ready = jnp.zeros_like(ready).at[step + agenda.min_steps[item]].set(started, mode="drop")
        completed = end.home.sum() + end.arriving[steps - 1, :, -1].sum()
        return ready, end.means._replace(completed=completed)

    start_value = lookahead.value(initial_state(model.day, row)).astype(dtype)
    means = PolicyMeans(start_value, jnp.zeros(len(kind), dtype), jnp.zeros((), dtype))
    carry = (jnp.zeros((steps + 1, len(example)), dtype), means)
    return lax.fori_loop(0, agenda.length + 1, one_layer, carry)[1]
