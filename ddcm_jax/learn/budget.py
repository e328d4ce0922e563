"""Run a learner one jitted scan at a time, until its budget is spent."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from ddcm_jax.learn.ppo import PPO
from ddcm_jax.running.hosts import from_first_host
from ddcm_jax.running.journal import Notes
from ddcm_jax.running.mesh import put_whole, whole
from ddcm_jax.running.tracing import kernels_running
from ddcm_jax.sampling import seed_key, seed_words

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
) -> tuple[Any, Float[Array, "rounds figures lanes"]]:
    """`count` rounds, and their figures. Any count shares one compilation."""

    def learn(state: Any, number: Array) -> tuple[Any, Array]:
        state, figures = one_round(state, number)
        return state, jnp.stack(figures).reshape(shape).astype(jnp.float32)

    def maybe(state: Any, nth: Array) -> tuple[Any, Array]:
        idle = jnp.zeros(shape, jnp.float32)
        return lax.cond(nth < count, learn, lambda state, _: (state, idle), state, first + nth)

    return whole(lax.scan(maybe, state, jnp.arange(SCAN_ROUNDS, dtype=jnp.int32)))


def each_seed(function: Callable[..., Any], seeds: UInt32[Array, "*seeds 2"], *rest: Any) -> Any:
    """`function(key, *rest)`. With several seeds, `rest` and the result have a row for each."""

    def of_seed(seed: Array, *rest: Any) -> Any:
        return function(seed_key(seed), *rest)

    return (jax.vmap(of_seed) if seeds.ndim > 1 else of_seed)(seeds, *rest)


def seed_rows(seeds: Sequence[int]) -> UInt32[np.ndarray, "*seeds 2"]:
    return np.array([*map(seed_words, seeds)]) if len(seeds) > 1 else seed_words(seeds[0])


def by_seed(marks: list[Mark], weights: Any, seeds: int) -> list[tuple[list[Mark], Any]]:
    """Take apart what was learned side by side."""

    def of_seed(nth: int) -> tuple[list[Mark], Any]:
        own = partial(jax.tree.map, lambda part: part[nth] if seeds > 1 else part)
        return [
            m._replace(figures=m.figures[:, [nth]], weights=own(m.weights)) for m in marks
        ], own(weights)

    return [*map(of_seed, range(seeds))]


class Watch(NamedTuple):
    """What a caller does as training goes."""

    check: Callable[
        [np.ndarray, int], None
    ]  # each scan's mean figures; NaN if weights are not finite
    keep: Callable[[Any], Any]  # what a mark holds of the weights
    advance: Callable[[int], object]
    notes: Notes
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
) -> tuple[list[Mark], Any]:
    """Call `scan(algorithm, state, first, count)`, with marks at fixed rounds.

    How the rounds are cut into scans changes no result, so a resumed run ends like an unbroken one.
    """
    done, seconds, sums, marks = 0, 0.0, np.zeros(()), list[Mark]()
    if noted := watch.notes.recall(watch.key):
        done, seconds, sums, listed, leaves = noted
        marks = [*map(Mark._make, listed)]
        state = put_whole(jax.tree.unflatten(jax.tree.structure(state), leaves))
        watch.advance(done)
    started = time.perf_counter() - seconds
    while done < budget.rounds and seconds < budget.seconds and not (done and watch.abandoned()):
        marked, pace = marks[-1].rounds if marks else 0, done / seconds if done else math.inf
        target = min(max(marked + 1, round(marked * MARK_GROWTH)), budget.rounds)
        in_time = min(SCAN_SECONDS, budget.seconds - seconds) * pace
        count = math.ceil(min(in_time, target - done, SCAN_ROUNDS))
        if isinstance(algorithm, PPO):
            algorithm = algorithm.replace(
                iterations=float(min(budget.rounds, budget.seconds * pace))
            )
        state, by_round = scan(algorithm, state, np.int32(done), np.int32(count))
        done, figures = done + count, np.asarray(by_round, float)[:count]
        watch.check(figures.mean(axis=0), done)
        watch.advance(count)
        sums, seconds = sum(figures, sums), watch.agree(time.perf_counter() - started)
        if done == target or seconds >= budget.seconds:
            weights = jax.tree.map(np.array, state.weights)
            if not all(np.isfinite(part).all() for part in jax.tree.leaves(weights)):
                watch.check(np.nan * sums, done)
            marks.append(Mark(done, seconds, sums / (done - marked), watch.keep(weights)))
            sums = np.zeros(())
        if watch.notes.journal:
            leaves = [np.array(leaf) for leaf in jax.tree.leaves(state)]  # the next scan reuses it
            watch.notes.keep(watch.key, [done, seconds, sums, [*marks], leaves])
    return marks, jax.tree.map(np.array, state.weights)
