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

from ddcm_jax.core.sharding import whole
from ddcm_jax.rl.ppo import PPO
from ddcm_jax.runtime.hosts import from_first_host
from ddcm_jax.runtime.journal import JournalSection
from ddcm_jax.runtime.mesh import put_whole
from ddcm_jax.runtime.tracing import kernels_running

SCAN_ROUNDS = 50
SCAN_SECONDS = 2.0
MARK_GROWTH = 1.2


class Budget(NamedTuple):
    rounds: int
    seconds: float


class CurvePoint(NamedTuple):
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
) -> tuple[Any, Float[Array, "rounds figures lanes"]]:
    """`count` rounds, and their figures. Any count shares one compilation."""

    def learn(state: Any, number: Array) -> tuple[Any, Array]:
        state, figures = one_round(state, number)
        return state, jnp.stack(figures).reshape(shape).astype(jnp.float32)

    def maybe(state: Any, nth: Array) -> tuple[Any, Array]:
        idle = jnp.zeros(shape, jnp.float32)
        return lax.cond(nth < count, learn, lambda state, _: (state, idle), state, first + nth)

    return whole(lax.scan(maybe, state, jnp.arange(SCAN_ROUNDS, dtype=jnp.int32)))


class Watch(NamedTuple):
    """What a caller does as training goes."""

    # It sees each scan's mean figures, and NaN if the weights are not finite.
    check: Callable[[np.ndarray, int], None]
    keep: Callable[[Any], Any]  # what a mark holds of the weights
    advance: Callable[[int], object]
    notes: JournalSection
    key: object = 0  # in the notes
    abandoned: Callable[[], bool] = bool
    agree: Callable[[float], float] = from_first_host  # on the time, with all who share the scan


@kernels_running()
def follow(
    scan: Callable[[Any, Any, Any, Any], tuple[Any, Array]],
    algorithm: Any,
    state: Any,
    budget: Budget,
    watch: Watch,
) -> tuple[list[CurvePoint], Any]:
    """Call `scan(algorithm, state, first, count)`, with marks at fixed rounds.

    How the rounds are cut into scans changes no result, so a resumed run ends like an unbroken one.
    """
    done, seconds, sums, marks = 0, 0.0, np.zeros(()), list[CurvePoint]()
    if noted := watch.notes.recall(watch.key):
        done, seconds, sums, listed, leaves = noted
        marks = [*map(CurvePoint._make, listed)]
        state = put_whole(jax.tree.unflatten(jax.tree.structure(state), leaves))
        watch.advance(done)
    started = time.perf_counter() - seconds
    while done < budget.rounds and seconds < budget.seconds and not (done and watch.abandoned()):
        marked, pace = marks[-1].rounds if marks else 0, done / seconds if done else math.inf
        target = min(max(marked + 1, round(marked * MARK_GROWTH)), budget.rounds)
        in_time = min(SCAN_SECONDS, budget.seconds - seconds) * pace
        count = math.ceil(min(in_time, target - done, SCAN_ROUNDS))
        if isinstance(algorithm, PPO):
            planned = min(budget.rounds, budget.seconds * pace)
            algorithm = algorithm.replace(iterations=float(planned))
        state, by_round = scan(algorithm, state, np.int32(done), np.int32(count))
        done, figures = done + count, np.asarray(by_round, float)[:count]
        watch.check(figures.mean(axis=0), done)
        watch.advance(count)
        sums, seconds = sum(figures, sums), watch.agree(time.perf_counter() - started)
        if done == target or seconds >= budget.seconds:
            weights = jax.tree.map(np.array, state.weights)
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(weights)):
                watch.check(np.nan * sums, done)
            marks.append(CurvePoint(done, seconds, sums / (done - marked), watch.keep(weights)))
            sums = np.zeros(())
        if watch.notes.journal:
            leaves = [np.array(leaf) for leaf in jax.tree.leaves(state)]  # the next scan reuses it
            watch.notes.keep(watch.key, [done, seconds, sums, [*marks], leaves])
    return marks, jax.tree.map(np.array, state.weights)
