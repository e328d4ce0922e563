"""Draw whole days from the exact policy, one visit at a time.

A *visit* is one activity and the trip that ends it. Drawing its purpose and its end directly takes
a few rounds a day instead of one for every step. A lane that finishes a day takes the next one.

Where the plan meets in the middle, a day is drawn outward from its first agenda item.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from ddcm_jax.core.arrays import AnyArray, take_rows, with_row
from ddcm_jax.core.sampling import person_key
from ddcm_jax.day.chunk_utility import SegmentUtilities
from ddcm_jax.day.dynamics import NO_MODE
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.choices import (
    MET,
    STUCK,
    Route,
    choose_activity,
    choose_route,
    choose_trip,
)
from ddcm_jax.day.exact.links import Chunk, GapLinks, Solution, gaps_of, locate
from ddcm_jax.day.exact.policy import Policy, Traveller
from ddcm_jax.day.exact.retracing import Arrival, first_item, stay_before, trip_before
from ddcm_jax.day.exact.weights import Weights
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.slack import NODES

JOBS_PER_LANE = 16
BACKWARD = 2**15  # from which the visits that are drawn backward count, for their random numbers
type Uniforms = Callable[[Int[Array, "jobs"], Int[Array, "jobs"]], Float[Array, "jobs draws"]]


class Jobs(NamedTuple):
    """The days to draw. Entries from `wanted` on are padding."""

    wanted: Int[AnyArray, ""]
    attempt: Int[AnyArray, ""]  # how often these days have been drawn before
    person: Int[AnyArray, "jobs"]
    day: Int[AnyArray, "jobs"]


class Days(NamedTuple):
    """Each day's visits. The first is the morning at home, and the last ends with the day."""

    visits: Int[AnyArray, "jobs"]  # 0 for a day that met a dead end
    # The mode and period of the trip there, the zone, the row of `Stays`, and when it is left.
    record: Int[AnyArray, "visits jobs 5"]

    def with_visit(self, job: Array, visit: Array, record: Array, failed: Array) -> Days:
        """A job that is out of range, as an idle lane's is, writes nothing."""
        visits = self.visits.at[job].set(jnp.where(failed, 0, visit + 1))
        return Days(visits, self.record.at[visit, job].set(record.astype(jnp.int32)))


def _routes(policy: Policy, arrived: Traveller, leaving: Traveller, uniforms: Array) -> Route:
    """Draw again the departures of the travellers who face a tight gap."""
    arithmetic, chunk, _, weights, solution, _ = policy
    assert chunk.gaps is not None
    tables, morning = chunk.tables, arrived.visit == 0
    tight = chunk.gaps.tight[leaving.person, leaving.item] & (
        morning | (leaving.item > arrived.item)
    )
    ways = jnp.zeros((len(tight), len(tables.behaviour.way_mode)), arithmetic.dtype)
    plain = Route(leaving, leaving.way, leaving.zone, ways)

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
            arithmetic,
            chunk,
            weights,
            links,
            *stored,
            take_rows(solution.targets, links.slot),
            take_rows(chunk.own.added, leaving.person),
        )
        routes = jax.vmap(partial(choose_route, policy))(links, gaps, arrived, leaving, uniforms)
        return jax.tree.map(
            lambda a, b: jnp.where(tight, a.T, b.T).T.astype(b.dtype), routes, plain
        )

    return lax.cond(tight.any(), refined, lambda: plain)


def _in_lanes[State, Found](
    size: int,
    wanted: Int[Array, ""],
    begin: Callable[[Int[Array, "lanes"]], State],
    advance: Callable[
        [Int[Array, "lanes"], State, Found], tuple[State, Found, Bool[Array, "lanes"]]
    ],
    found: Found,
) -> Found:
    """Take each job from its `begin` until `advance` finishes it. An idle lane's job is `size`."""
    lanes = size // JOBS_PER_LANE

    def one_round(carry: tuple[Array, Array, State, Found]) -> tuple[Array, Array, State, Found]:
        job, next_job, state, found = carry
        state, found, finished = advance(jnp.where(job < wanted, job, size), state, found)
        finished |= job >= wanted
        taken = jnp.cumsum(finished, dtype=jnp.int32)
        job = jnp.where(finished, next_job + taken - 1, job)
        state = jax.tree.map(
            lambda a, b: jnp.where(finished, a.T, b.T).T.astype(a.dtype), begin(job), state
        )
        return job, next_job + taken[-1], state, found

    job = jnp.arange(lanes, dtype=jnp.int32)
    start = (job, jnp.int32(lanes), begin(job), found)
    return lax.while_loop(lambda carry: (carry[0] < wanted).any(), one_round, start)[3]


def _retrace(
    policy: Policy, jobs: Jobs, uniforms: Uniforms, at: Traveller, days: Days
) -> tuple[Traveller, Days]:
    """Record the visits before each first agenda item, and move the travellers on to it."""
    assert policy.chunk.plan.forward_slot is not None
    max_visits, size, _ = days.record.shape
    job = jnp.arange(size, dtype=jnp.int32)
    is_met = (policy.chunk.plan.forward_slot[jobs.person] >= 0) & (job < jobs.wanted)
    order = jnp.flatnonzero(is_met, size=size + 1, fill_value=size)
    at_item = jax.vmap(partial(first_item, policy))(jobs.person, uniforms(job, 0 * job + BACKWARD))

    def advance(nth: Array, later: Arrival, drawn: Days) -> tuple[Arrival, Days, Array]:
        job = order[nth]
        random = uniforms(job, BACKWARD + 1 + later.later_trips)
        left = jax.vmap(partial(trip_before, policy))(later, random[:, :2])
        purpose, earlier, morning = jax.vmap(partial(stay_before, policy))(
            later, left, random[:, 2:6]
        )
        failed = (purpose == STUCK) | (earlier.later_trips >= max_visits - 1)
        record = jnp.stack([left.mode, left.period, left.zone, purpose, left.time], axis=1)
        return earlier, drawn.with_visit(job, later.later_trips, record, failed), morning | failed

    drawn = _in_lanes(size, is_met.sum(), lambda nth: take_rows(at_item, order[nth]), advance, days)

    def reverse(visit: Array, record: Array) -> Array:
        """A round drew a stay and the trip after it, and a visit has the trip before."""
        trip, stay = (drawn.record[(drawn.visits - visit - own).clip(0), job] for own in (0, 1))
        return with_row(record, visit, jnp.hstack([trip[:, :2], stay[:, 2:]]))

    record = lax.fori_loop(
        jnp.int32(0), drawn.visits.max(), reverse, lax.empty(days.record.shape, jnp.int32)
    )
    mode, period = drawn.record[0, :, :2].T
    visit = jnp.where(drawn.visits > 0, drawn.visits, max_visits)
    there = Traveller(
        at.person,
        at_item.step,
        at_item.time,
        at_item.zone,
        mode,
        period,
        ~is_met,
        at.item,
        visit,
        at.bound + MET,
    )
    at = jax.tree.map(lambda a, b: jnp.where(is_met, a, b).astype(b.dtype), there, at)
    return at, days._replace(record=record)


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
    size, max_visits = len(jobs.person), clock.steps // (1 + clock.shortest_trip) + 1
    max_visits += clock.continuous * (chunk.persons.agenda.zone.shape[1] + NODES)
    keys = jax.vmap(partial(person_key, seed))(chunk.persons.identifier_hash[jobs.person], jobs.day)

    @jax.vmap
    def uniforms(job: Array, visit: Array) -> Float[Array, "draws"]:
        key = jax.random.fold_in(keys[job], visit + 2 * BACKWARD * jobs.attempt)
        return jax.random.uniform(key, (12 if clock.continuous else 4,), jnp.float32)

    def advance(job: Array, at: Traveller, days: Days) -> tuple[Traveller, Days, Array]:
        random = uniforms(job, at.visit)
        for_stay = jnp.hstack([random[:, :2], random[:, 4:6]])
        purpose, leaving = jax.vmap(partial(choose_activity, policy))(at, for_stay)
        route = chunk.gaps and _routes(policy, at, leaving, random[:, 6:])
        leaving = route.at if route else leaving
        after, possible = jax.vmap(partial(choose_trip, policy))(leaving, route, random[:, 2:4])
        complete = (leaving.step >= clock.steps) & (purpose == HOME)
        failed = ~complete & (~possible | (purpose == STUCK) | (after.visit >= max_visits))
        mode = jnp.asarray(chunk.tables.behaviour.way_mode)[at.way]
        record = jnp.stack([mode, at.period, at.zone, purpose, leaving.time], axis=1)
        return after, days.with_visit(job, at.visit, record, failed), complete | failed

    zero = jnp.zeros(size, jnp.int32)
    home = chunk.persons.home[jobs.person]
    days = Days(zero, lax.empty((max_visits, size, 5), jnp.int32))
    at = Traveller(jobs.person, zero, zero, home, zero + NO_MODE, zero, zero == 0, zero, zero, zero)
    if solution.meetings is not None:
        at, days = _retrace(policy, jobs, uniforms, at, days)
    return _in_lanes(size, jobs.wanted, partial(take_rows, at), advance, days)
