"""Run a learner one jitted scan at a time, until its budget is spent."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ddcm_jax.learn.ppo import PPO

SCAN_ROUNDS = 50
SCAN_SECONDS = 2.0
MARK_GROWTH = 1.2


class Budget(NamedTuple):
    rounds: int
    seconds: float


class Mark(NamedTuple):
    """A point of the learning curve."""

    rounds: int
    seconds: float
    figures: Float[np.ndarray, "figures lanes"]  # their means since the last mark
    weights: Any


def scan_rounds(
    one_round: Callable[[Any, Array], tuple[Any, Any]],
    state: Any,
    shape: tuple[int, int],
    first: Array,
    count: Array,
) -> tuple[Any, Float[Array, "figures lanes"]]:
    """`count` rounds, and the sums of their figures. Any count shares one compilation."""

    def learn(state: Any, number: Array) -> tuple[Any, Array]:
        state, figures = one_round(state, number)
        return state, jnp.stack(figures).reshape(shape).astype(jnp.float32)

    def maybe(state: Any, nth: Array) -> tuple[Any, Array]:
        idle = jnp.zeros(shape, jnp.float32)
        return lax.cond(nth < count, learn, lambda state, _: (state, idle), state, first + nth)

    state, figures = lax.scan(maybe, state, jnp.arange(SCAN_ROUNDS, dtype=jnp.int32))
    return state, figures.sum(axis=0)


def follow(
    scan: Callable[[Any, Any, Any, Any], tuple[Any, Array]],
    algorithm: Any,
    state: Any,
    budget: Budget,
    check: Callable[[np.ndarray, int], None],
    keep: Callable[[Any], Any],
    advance: Callable[[int], object],
    abandoned: Callable[[], bool] = bool,
) -> tuple[list[Mark], Any]:
    """Call `scan(algorithm, state, first, count)`, with marks at fixed rounds.

    `check` sees each scan's mean figures, and NaN if the weights are not finite.
    """
    started, done, marked, sums = time.perf_counter(), 0, 0, np.zeros(())
    marks: list[Mark] = []
    count, planned, finished = 1, float(budget.rounds), False
    while not finished:
        target = min(max(marked + 1, round(marked * MARK_GROWTH)), budget.rounds)
        count = int(min(count, target - done, SCAN_ROUNDS))
        if isinstance(algorithm, PPO):
            algorithm = algorithm.replace(iterations=planned)
        state, summed = scan(algorithm, state, np.int32(done), np.int32(count))
        done, figures = done + count, np.asarray(summed)
        check(figures / count, done)
        advance(count)
        sums, seconds = sums + figures, time.perf_counter() - started
        finished = done >= budget.rounds or seconds >= budget.seconds or abandoned()
        if finished or done == target:
            weights = jax.tree.map(np.array, state.weights)
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(weights)):
                check(np.nan * figures, done)
            marks.append(Mark(done, seconds, sums / (done - marked), keep(weights)))
            marked, sums = done, np.zeros(())
        count = math.ceil(min(SCAN_SECONDS, budget.seconds - seconds) * done / seconds)
        planned = float(min(budget.rounds, budget.seconds * done / seconds))
    return marks, weights
