"""Draw whole days from the exact policy, one visit at a time.

A *visit* is one activity and the trip that ends it. Drawing its purpose and its end directly takes
a few rounds a day instead of one for every step. A lane that finishes a day takes the next one.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from ddcm_jax.core.arrays import AnyArray, take_rows
from ddcm_jax.core.sampling import person_key
from ddcm_jax.day.dynamics import NO_MODE
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.choices import (
    STUCK,
    Policy,
    Route,
    Traveller,
    choose_activity,
    choose_route,
    choose_trip,
)
from ddcm_jax.day.exact.links import Chunk, GapLinks, Solution, gaps_of, locate
from ddcm_jax.day.exact.weights import SegmentUtilities, Weights
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.slack import NODES

JOBS_PER_LANE = 16


class Jobs(NamedTuple):
    """The days to draw. Entries from `wanted` on are padding."""

    wanted: Int[AnyArray, ""]
    attempt: Int[AnyArray, ""]  # how often these days have been drawn before
    person: Int[AnyArray, "jobs"]
    day: Int[AnyArray, "jobs"]


class Days(NamedTuple):
    """Each day's visits. The first is the morning at home, and the last ends with the day."""

    visits: Int[AnyArray, "jobs"]  # 0 for a day that met a dead end
    # The mode and period of the trip there, the zone, the purpose, and the time of departure.
    record: Int[AnyArray, "visits jobs 5"]


def _routes(policy: Policy, arrived: Traveller, leaving: Traveller, uniforms: Array) -> Route:
    """Draw again the departures of the travellers who face a tight gap."""
    arithmetic, chunk, _, weights, solution, _ = policy
    assert chunk.gaps is not None
    tables, morning = chunk.tables, arrived.visit == 0
    tight = chunk.gaps.tight[leaving.person, leaving.item] & (
        morning | (leaving.item > arrived.item)
    )
    modes = jnp.zeros((len(tight), len(tables.rules.mode_class)), arithmetic.dtype)
    plain = Route(leaving, leaving.mode, leaving.zone, modes)

    def refined() -> Route:
        assert solution.targets is not None
        links = GapLinks.of(chunk, leaving.person, leaving.item)
        slot = chunk.plan.slot[leaving.person, leaving.item]
        row, lane, covered = locate(chunk.plan, slot, jnp.arange(tables.clock.steps)[:, None, None])
        leave = solution.values.leave[
            row, np.arange(tables.rules.classes)[:, None], leaving.zone, lane
        ]
        if chunk.tight_mornings:
            leave = jnp.where(morning, solution.values.leave_home[row, lane], leave)
        stored = (take_rows(weights.trip, links.direct), jnp.where(covered, leave, arithmetic.zero))
        gaps = gaps_of(
            arithmetic, chunk, weights, links, *stored, take_rows(solution.targets, links.slot)
        )
        routes = jax.vmap(partial(choose_route, policy))(links, gaps, arrived, leaving, uniforms)
        return jax.tree.map(
            lambda a, b: jnp.where(tight, a.T, b.T).T.astype(b.dtype), routes, plain
        )

    return lax.cond(tight.any(), refined, lambda: plain)


def sample_days(
    arithmetic: Arithmetic,
    chunk: Chunk,
    utilities: SegmentUtilities,
    weights: Weights,
    solution: Solution,
    seed: UInt32[Array, "2"],
    jobs: Jobs,
) -> Days:
    """Draw a day for each job. Its random numbers depend on the seed, the person and the day."""
    clock, policy = chunk.tables.clock, Policy.of(arithmetic, chunk, utilities, weights, solution)
    size, lanes = len(jobs.person), len(jobs.person) // JOBS_PER_LANE
    max_visits = clock.steps // (1 + clock.shortest_trip) + 1
    max_visits += clock.continuous * (chunk.persons.agenda.zone.shape[1] + NODES)
    keys = jax.vmap(partial(person_key, seed))(chunk.persons.identifier_hash[jobs.person], jobs.day)

    def morning(job: Array) -> Traveller:
        zero, person = jnp.zeros_like(job), jobs.person[job]
        home = chunk.persons.home[person]
        return Traveller(
            person, zero, zero, home, zero + NO_MODE, zero, zero == 0, zero, zero, zero
        )

    def draw_uniforms(key: Array, visit: Array) -> Float[Array, "draws"]:
        key = jax.random.fold_in(key, visit + 2**16 * jobs.attempt)
        return jax.random.uniform(key, (12 if clock.continuous else 4,), jnp.float32)

    def advance(
        carry: tuple[Array, Array, Traveller, Days],
    ) -> tuple[Array, Array, Traveller, Days]:
        job, next_job, at, days = carry
        uniforms = jax.vmap(draw_uniforms)(keys[job], at.visit)
        for_stay = jnp.hstack([uniforms[:, :2], uniforms[:, 4:6]])
        purpose, leaving = jax.vmap(partial(choose_activity, policy))(at, for_stay)
        route = chunk.gaps and _routes(policy, at, leaving, uniforms[:, 6:])
        leaving = route.at if route else leaving
        after, possible = jax.vmap(partial(choose_trip, policy))(leaving, route, uniforms[:, 2:4])
        complete = (leaving.step >= clock.steps) & (purpose == HOME)
        failed = ~complete & (~possible | (purpose == STUCK) | (after.visit >= max_visits))

        target = jnp.where(job < jobs.wanted, job, size)  # out of range: idle lanes write nothing
        record = jnp.stack([at.mode, at.period, at.zone, purpose, leaving.time], axis=1)
        days = Days(
            days.visits.at[target].set(jnp.where(failed, 0, after.visit)),
            days.record.at[at.visit, target].set(record.astype(jnp.int32)),
        )
        finished = complete | failed | (job >= jobs.wanted)
        taken = jnp.cumsum(finished, dtype=jnp.int32)
        job = jnp.where(finished, next_job + taken - 1, job)
        at = jax.tree.map(
            lambda a, b: jnp.where(finished, a, b).astype(a.dtype), morning(job), after
        )
        return job, next_job + taken[-1], at, days

    job = jnp.arange(lanes, dtype=jnp.int32)
    days = Days(jnp.zeros(size, jnp.int32), lax.empty((max_visits, size, 5), jnp.int32))
    start = (job, jnp.int32(lanes), morning(job), days)
    return lax.while_loop(lambda carry: (carry[0] < jobs.wanted).any(), advance, start)[3]
