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
from ddcm_jax.core.sampling import draw_pair, person_key
from ddcm_jax.day.dynamics import NO_MODE
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log, discount_loss
from ddcm_jax.day.exact.solver import Chunk, Solution, locate
from ddcm_jax.day.exact.weights import Scaling, SegmentUtilities
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import stay_utility

JOBS_PER_LANE = 16


class Jobs(NamedTuple):
    """The days to draw. Entries from `wanted` on are padding."""

    wanted: Int[Array, ""]
    person: Int[Array, "jobs"]
    day: Int[Array, "jobs"]


class Days(NamedTuple):
    """Each day's visits. The first is the morning at home, and the last ends with the day."""

    visits: Int[AnyArray, "jobs"]
    record: Int[AnyArray, "jobs visits 4"]  # mode of arrival, zone, purpose, step of departure


class _Policy(NamedTuple):
    arithmetic: Arithmetic
    chunk: Chunk
    utilities: SegmentUtilities
    scaling: Scaling
    solution: Solution


class _Arrival(NamedTuple):
    """A traveller who has reached a zone and has yet to choose a purpose."""

    step: Int[Array, ""]
    zone: Int[Array, ""]
    mode: Int[Array, ""]
    from_home: Array
    item: Int[Array, ""]
    visit: Int[Array, ""]


def _fetch(chunk: Chunk, kept: Array, *index: Array) -> Array:
    """`kept[index]`, in a branch that is always taken. Fused with it, a log would not vectorise."""
    nothing = jnp.zeros(jnp.broadcast_shapes(*(part.shape for part in index)), kept.dtype)
    return lax.cond(chunk.plan.batches > 0, lambda: kept[index], lambda: nothing)


def _choose_activity(
    policy: _Policy,
    row_of_person: Int[Array, ""],
    at: _Arrival,
    uniforms: Float[Array, "2"],
) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """A purpose and the step at which it is left."""
    arithmetic, chunk, utilities, scaling, solution = policy
    rules, clock, person = chunk.rules, chunk.rules.clock, chunk.persons.take(row_of_person)
    step, vehicle_class = jnp.arange(clock.steps + 1), jnp.asarray(rules.mode_class)[at.mode]
    purposes = jnp.arange(rules.agenda_purpose + 1)

    def leaving(item: Array, kept: Array, *place: Array) -> Float[Array, "steps+1"]:
        slot = chunk.plan.slot[row_of_person, item]
        row, lane, covered = locate(chunk.plan, slot, jnp.maximum(step, at.step))
        value = arithmetic.lower(_fetch(chunk, kept, row, *place, lane))
        value += solution.offset.ravel()[slot]
        return jnp.where(covered, value + scaling.remaining_charge, -jnp.inf)

    complete = (step == clock.steps) & rules.completes(HOME, person.agenda.length - at.item)
    home = jnp.where(complete, 0, leaving(at.item, solution.values.leave_home))
    free = leaving(at.item, solution.values.leave, vehicle_class, at.zone)
    listed = leaving(at.item + 1, solution.values.leave, vehicle_class, at.zone)
    kind = np.array([0, *[1] * (rules.agenda_purpose - 1), 2])
    leave = jnp.stack([home, free, listed])[kind]

    item = take_rows(chunk.items, (row_of_person, at.item))
    start = jnp.append(utilities.start[:, at.step, at.zone], item.start[at.step])
    rate = jnp.pad(jnp.vstack([utilities.rate[:, :, at.zone], item.rate]), ((0, 0), (0, 1)))
    duration = jnp.append(utilities.duration, item.duration)[:, None]
    morning, next_item = at.visit == 0, person.agenda.item(at.item)
    ready = jnp.where(morning, 0, at.step + rules.minimum(purposes, next_item.min_steps))[:, None]
    stay = stay_utility(clock, rate, duration, step - ready)
    end_weight = rules.end_weight(purposes[:, None], step - ready, next_item.min_steps)
    leave += jnp.where(step < clock.steps, end_weight, 0)
    if isinstance(arithmetic, Log):
        loss = discount_loss(arithmetic, chunk.discount, stay, arithmetic.lift(leave))
        loss = jnp.where(step >= ready, loss, 0)
        stay, leave = stay + loss, leave + loss

    earlier = jnp.asarray(step[:, None] < step, stay.dtype)
    stayed = jnp.matmul(jnp.where(step >= at.step, stay, 0), earlier, precision="highest")
    allowed = rules.startable(person.home, next_item, at.from_home, at.zone, at.step)
    allowed = jnp.where(morning, purposes == HOME, allowed)[:, None] & (step >= ready)
    logits = jnp.where(morning, 0, start)[:, None] + stayed + leave
    return draw_pair(jnp.where(allowed, logits, -jnp.inf), uniforms)[:2]


def _choose_trip(
    policy: _Policy,
    row_of_person: Int[Array, ""],
    at: _Arrival,
    uniforms: Float[Array, "2"],
) -> _Arrival:
    """The next arrival of a traveller who leaves `at.zone` at `at.step`."""
    arithmetic, chunk, utilities, scaling, solution = policy
    rules, person, values = chunk.rules, chunk.persons.take(row_of_person), solution.values
    (entry, arrival, exists), zone = rules.trips_from(at.step, at.zone), jnp.arange(rules.zones)
    row, lane, covered = locate(chunk.plan, chunk.plan.slot[row_of_person, at.item], arrival)
    arrive = _fetch(
        chunk, values.arrive_away, row, jnp.asarray(rules.mode_class)[:, None], zone, lane
    )
    or_home = arithmetic.plus(arrive, values.arrive_home[row[:, person.home], lane][:, None])
    arrive = jnp.where(rules.may_go_home(person.home, zone, at.from_home), or_home, arrive)

    logits = utilities.trip[entry] + arithmetic.lower(arrive)
    logits += scaling.remaining_charge[arrival]
    usable = rules.usable_modes(person.owns, at.from_home, at.mode)[:, None]
    logits = jnp.where(usable & exists & covered, logits, -jnp.inf)
    mode, destination, _ = draw_pair(logits, uniforms)
    return at._replace(step=arrival[mode, destination], zone=destination, mode=mode)


def sample_days(
    arithmetic: Arithmetic,
    chunk: Chunk,
    utilities: SegmentUtilities,
    scaling: Scaling,
    solution: Solution,
    seed: UInt32[Array, "2"],
    jobs: Jobs,
) -> Days:
    """Draw a day for each job. Its random numbers depend on the seed, the person and the day."""
    rules, steps = chunk.rules, chunk.rules.clock.steps
    policy = _Policy(arithmetic, chunk, utilities, scaling, solution)
    size, lanes, max_visits = len(jobs.person), len(jobs.person) // JOBS_PER_LANE, steps // 2 + 1

    def morning(job: Array) -> _Arrival:
        zero, home = jnp.zeros_like(job), chunk.persons.home[jobs.person[job]]
        return _Arrival(zero, home, zero + NO_MODE, zero == 0, zero, zero)

    def visit(key: Array, person: Array, at: _Arrival) -> tuple[_Arrival, Array]:
        uniforms = jax.random.uniform(jax.random.fold_in(key, at.visit), (2, 2), jnp.float32)
        purpose, departure = _choose_activity(policy, person, at, uniforms[0])
        leaving = at._replace(
            step=departure,
            from_home=purpose == HOME,
            item=at.item + (purpose == rules.agenda_purpose),
            visit=at.visit + 1,
        )
        record = jnp.stack([at.mode, at.zone, purpose, departure]).astype(jnp.int16)
        return _choose_trip(policy, person, leaving, uniforms[1]), record

    keys = jax.vmap(partial(person_key, seed))(chunk.persons.identifier_hash[jobs.person], jobs.day)

    def advance(carry: tuple[Array, Array, _Arrival, Days]) -> tuple[Array, Array, _Arrival, Days]:
        job, next_job, at, days = carry
        after, record = jax.vmap(visit)(keys[job], jobs.person[job], at)
        target = jnp.where(job < jobs.wanted, job, size)  # out of range: idle lanes write nothing
        days = Days(
            days.visits.at[target].set(after.visit),
            days.record.at[target, at.visit].set(record),
        )
        finished = (record[:, 3] >= steps) | (after.visit >= max_visits) | (job >= jobs.wanted)
        taken = jnp.cumsum(finished, dtype=jnp.int32)
        job = jnp.where(finished, next_job + taken - 1, job)
        at = jax.tree.map(partial(jnp.where, finished), morning(job), after)
        return job, next_job + taken[-1], at, days

    job = jnp.arange(lanes, dtype=jnp.int32)
    days = Days(jnp.zeros(size, jnp.int32), jnp.zeros((size, max_visits, 4), jnp.int16))
    start = (job, jnp.int32(lanes), morning(job), days)
    return lax.while_loop(lambda carry: (carry[0] < jobs.wanted).any(), advance, start)[3]
