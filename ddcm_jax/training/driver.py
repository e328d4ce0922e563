"""The one driver that trains every learner, a jitted scan at a time, until its budget is spent.

A `Problem` says how to start and how to do one round. Its *lanes* are learners that train side by
side under `vmap`: several seeds of one network, or persons who each have their own weights.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from ddcm_jax.core.arrays import AnyArray, take_rows
from ddcm_jax.core.sampling import seed_words
from ddcm_jax.core.sharding import whole
from ddcm_jax.engine.loop import Advance, Timing, is_abandoned
from ddcm_jax.rl.ppo import PPO
from ddcm_jax.runtime.hosts import from_first_host
from ddcm_jax.runtime.journal import JournalSection
from ddcm_jax.runtime.mesh import on_all_devices, put_whole
from ddcm_jax.runtime.packing import with_structure
from ddcm_jax.runtime.tracing import kernels_running

SCAN_ROUNDS = 50
SCAN_SECONDS = 2.0
POINT_GROWTH = 1.2  # of the rounds, from one point of the learning curve to the next
type Callback = Callable[[dict[str, float]], object]
type Report = Callable[[int, float, dict[str, np.ndarray]], object]  # rounds, seconds and figures
type Lanes = Int[AnyArray, "*lanes words"]  # what tells the lanes apart. One lane needs no axis.


class Budget(NamedTuple):
    """The limits on training, which ends as soon as either is reached."""

    rounds: int
    seconds: float


class CurvePoint(NamedTuple):
    """A point of the learning curve."""

    rounds: int
    seconds: float
    figures: Float[np.ndarray, "figures lanes"]  # their means since the point before
    weights: PyTree


class Run(NamedTuple):
    """The result of training: the learning curve, the final weights and the time taken."""

    curve: list[CurvePoint]
    weights: PyTree
    timing: Timing

    def of_lanes(self, lanes: ArrayLike, in_curve: ArrayLike | slice) -> Run:
        """Some lanes' weights and figures. The curve keeps the weights that `in_curve` picks."""
        curve = [
            point._replace(
                figures=point.figures[:, np.ravel(lanes)],
                weights=take_rows(point.weights, in_curve),
            )
            for point in self.curve
        ]
        return Run(curve, take_rows(self.weights, lanes), self.timing)

    def columns(self, round_episodes: int) -> dict[str, np.ndarray]:
        """The columns that every learning curve has."""
        rounds, seconds = map(np.array, zip(*(point[:2] for point in self.curve), strict=True))
        return {"iterations": rounds, "episodes": rounds * round_episodes, "seconds": seconds}

    def metrics(self, round_episodes: int, learners: int = 1) -> dict[str, float]:
        """The figures that every training reports. `round_episodes` counts one of `learners`."""
        rounds, timing = self.curve[-1].rounds, self.timing
        return {
            "episodes": rounds * round_episodes,
            "iterations": rounds,
            "train_seconds": timing.seconds,
            "compile_seconds": timing.compile_seconds,
            "episodes_per_second": rounds * round_episodes * learners / timing.seconds,
        }


class Problem[Algorithm](PyTreeNode):
    """An algorithm, and what it learns from. `FIGURES` names what each round reports."""

    FIGURES: ClassVar[tuple[str, ...]]
    algorithm: Algorithm

    def start(self, lane: Array) -> PyTree:
        """Make one lane's initial learner state, which must have `weights`."""
        raise NotImplementedError

    def learn(self, lane: Array, state: PyTree, number: Array) -> tuple[PyTree, list[Array]]:
        """One lane's state after the round of this number, and the round's figures."""
        raise NotImplementedError


@jax.jit
def _start(problem: Problem, lanes: Lanes) -> PyTree:
    return whole((jax.vmap(problem.start) if lanes.ndim > 1 else problem.start)(lanes))


@partial(jax.jit, donate_argnums=2)
def _scan(
    problem: Problem, lanes: Lanes, state: PyTree, first: Int[Array, ""], count: Int[Array, ""]
) -> tuple[PyTree, Float[Array, "rounds figures lanes"]]:
    """Train for `count` rounds, and return their figures. All counts share one compilation."""
    one_round = jax.vmap(problem.learn, (0, 0, None)) if lanes.ndim > 1 else problem.learn
    idle = jnp.zeros((len(problem.FIGURES), math.prod(lanes.shape[:-1])), jnp.float32)

    def learn(state: PyTree, number: Array) -> tuple[PyTree, Array]:
        state, figures = one_round(lanes, state, number)
        return state, jnp.stack(figures).reshape(idle.shape).astype(jnp.float32)

    def maybe(state: PyTree, nth: Array) -> tuple[PyTree, Array]:
        return lax.cond(nth < count, learn, lambda state, _: (state, idle), state, first + nth)

    return whole(lax.scan(maybe, state, jnp.arange(SCAN_ROUNDS, dtype=jnp.int32)))


def compiled_start(problem: Problem, lanes: Lanes) -> PyTree:
    """Compile the training scan, and return the initial state."""
    zero = np.int32(0)
    return jax.block_until_ready(_scan(problem, lanes, _start(problem, lanes), zero, zero))[0]


class Callbacks(NamedTuple):
    """The caller's hooks into the training loop."""

    # `check` gets each scan's mean figures (NaN if a weight is not finite) and the rounds so far.
    check: Callable[[Float[np.ndarray, "figures lanes"], int], None]
    advance: Advance
    keep: Callable[[PyTree], PyTree] = lambda weights: weights  # picks what a curve point stores
    agree: Callable[[float], float] = from_first_host  # gives all hosts the same elapsed time
    report: Report = lambda *_: None


def reporting(callback: Callback | None, seeds: Sequence[int], round_episodes: int) -> Report:
    """Call a user's `callback` for each seed, with the mean figures of that seed's lanes."""

    def report(rounds: int, seconds: float, figures: dict[str, np.ndarray]) -> None:
        progress = {"iterations": rounds, "episodes": rounds * round_episodes, "seconds": seconds}
        for nth, seed in enumerate(seeds):
            means = {
                name: float(own.reshape(len(seeds), -1)[nth].mean())
                for name, own in figures.items()
            }
            if callback is not None:
                callback({"seed": seed, **progress, **means})

    return report


def train_lanes(
    problem: Problem,
    lanes: Lanes,
    budget: Budget,
    callbacks: Callbacks,
    journal: JournalSection,
    key: str = "",
) -> Run:
    """Train until the budget is spent, and save the progress in the journal under `key`.

    How the rounds are cut into scans changes no result, so a resumed run ends like an unbroken one.
    """
    started, state = time.perf_counter(), compiled_start(problem, lanes)
    compile_seconds = time.perf_counter() - started
    done, seconds, sums, curve = 0, 0.0, np.zeros(()), list[CurvePoint]()
    if saved := journal.recall(key):
        done, seconds, sums, points, leaves = saved
        curve = [*map(CurvePoint._make, points)]
        state = put_whole(jax.tree.unflatten(jax.tree.structure(state), leaves))
        callbacks.advance(done)
    started = time.perf_counter() - seconds
    with kernels_running():
        while done < budget.rounds and seconds < budget.seconds and not (done and is_abandoned()):
            last, pace = curve[-1].rounds if curve else 0, done / seconds if done else math.inf
            target = min(max(last + 1, round(last * POINT_GROWTH)), budget.rounds)
            in_time = min(SCAN_SECONDS, budget.seconds - seconds) * pace
            count = math.ceil(min(in_time, target - done, SCAN_ROUNDS))
            if isinstance(problem.algorithm, PPO):  # its schedules span the whole budget
                planned = float(min(budget.rounds, budget.seconds * pace))
                problem = problem.replace(algorithm=problem.algorithm.replace(iterations=planned))
            state, by_round = _scan(problem, lanes, state, np.int32(done), np.int32(count))
            done, figures = done + count, np.asarray(by_round, float)[:count]
            callbacks.check(figures.mean(axis=0), done)
            callbacks.advance(count)
            sums, seconds = sum(figures, sums), callbacks.agree(time.perf_counter() - started)
            callbacks.report(
                done, seconds, dict(zip(problem.FIGURES, figures.mean(axis=0), strict=True))
            )
            if done == target or seconds >= budget.seconds:
                weights = jax.tree.map(np.array, state.weights)
                if not all(np.isfinite(part).all() for part in jax.tree.leaves(weights)):
                    callbacks.check(np.nan * sums, done)
                means = sums / (done - last)
                curve.append(CurvePoint(done, seconds, means, callbacks.keep(weights)))
                sums = np.zeros(())
            if journal.journal:  # a copy, because the next scan reuses the state's memory
                leaves = [np.array(leaf) for leaf in jax.tree.leaves(state)]
                journal.keep(key, [done, seconds, sums, [*curve], leaves])
    return Run(curve, jax.tree.map(np.array, state.weights), Timing(seconds, compile_seconds))


def train_seeds(
    problem: Problem,
    seeds: Sequence[int],
    budget: Budget,
    callbacks: Callbacks,
    identity: Callable[[], PyTree],
) -> list[Run]:
    """Train one network for each seed, with each round's batch sharded over all devices."""
    lanes = np.array([*map(seed_words, seeds)]) if len(seeds) > 1 else seed_words(seeds[0])
    journal = JournalSection(lambda: (identity(), with_structure(problem.algorithm), budget, lanes))
    with on_all_devices():
        placed = put_whole(problem.replace(algorithm=None)).replace(algorithm=problem.algorithm)
        run = train_lanes(placed, lanes, budget, callbacks, journal)
    return [run] if len(seeds) == 1 else [run.of_lanes(nth, nth) for nth in range(len(seeds))]
