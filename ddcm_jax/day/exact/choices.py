"""One traveller's choices under the exact policy: an activity with its end, and then a trip."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import gather, take_rows
from ddcm_jax.core.sampling import draw_index, draw_pair
from ddcm_jax.day.exact.arithmetic import Arithmetic, Log, discount_loss
from ddcm_jax.day.exact.gaps import Gap, cross, nodes, stay_to_nodes
from ddcm_jax.day.exact.links import Chunk, GapLinks, Solution, locate
from ddcm_jax.day.exact.weights import SegmentUtilities, Weights
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import duration_term, neighbours, sums_before

MET = 2  # as 1, which follows a direct trip over a tight gap, but only the step is known
MAX_SMOOTH_SLOPE = 3.0  # of a log density, per step. A steeper one is a deadline.
STUCK = -3  # in place of a choice, where the blur of continuous time has led to a dead end


class Policy(NamedTuple):
    arithmetic: Arithmetic
    chunk: Chunk
    utilities: SegmentUtilities
    weights: Weights
    solution: Solution
    earned: Float[Array, "zones purposes steps+1"]  # from the rates, between step 0 and each step

    @classmethod
    def of(
        cls,
        arithmetic: Arithmetic,
        chunk: Chunk,
        utilities: SegmentUtilities,
        weights: Weights,
        solution: Solution,
    ) -> Policy:
        by_step = chunk.tables.step_utility(jnp.moveaxis(utilities.rate, 1, 0))
        return cls(arithmetic, chunk, utilities, weights, solution, sums_before(by_step.T))


class Traveller(NamedTuple):
    """Someone who has just arrived in a zone, or is about to leave it."""

    person: Int[Array, ""]
    step: Int[Array, ""]  # of the solver
    time: Int[Array, ""]  # in the steps of the rules. The solver's step is only near it.
    zone: Int[Array, ""]
    mode: Int[Array, ""]
    period: Int[Array, ""]  # of the last trip
    from_home: Bool[Array, ""]
    item: Int[Array, ""]  # the number of items started
    visit: Int[Array, ""]
    bound: Int[Array, ""]  # on arrival: 1 or `MET` to start the next item, −1 not to, else 0


def fetch(chunk: Chunk, kept: Array, *index: Array) -> Array:
    """`kept[index]`, in a branch that is always taken. Fused with it, a log would not vectorise."""
    nothing = jnp.zeros(jnp.broadcast_shapes(*(part.shape for part in index)), kept.dtype)
    return lax.cond(chunk.plan.batches > 0, lambda: gather(kept, *index), lambda: nothing)


def _leaving(policy: Policy, at: Traveller) -> Float[Array, "purposes+1 steps+1"]:
    """The value of leaving each purpose at each step. The last stands for the day's end."""
    arithmetic, chunk, _, weights, solution, _ = policy
    rules, step = chunk.tables.rules, jnp.arange(chunk.tables.clock.steps + 1)

    def of_layer(item: Array, kept: Array, *place: Array) -> Float[Array, "steps+1"]:
        slot = chunk.plan.slot[at.person, item]
        row, lane, covered = locate(chunk.plan, slot, jnp.maximum(step, at.step - 3))
        value = arithmetic.lower(fetch(chunk, kept, row, *place, lane))
        value += solution.offset.ravel()[slot]
        return jnp.where(covered, value + weights.scaling.remaining_charge, -jnp.inf)

    items_left = chunk.persons.agenda.length[at.person] - at.item
    complete = (step == step[-1]) & rules.completes(HOME, items_left) & (at.bound >= 0)
    home = jnp.where(complete, 0, of_layer(at.item, solution.values.leave_home))
    place = (solution.values.leave, jnp.asarray(rules.mode_class)[at.mode], at.zone)
    purpose = np.arange(rules.agenda_purpose + 1)[:, None]
    listed, free = of_layer(at.item + 1, *place), of_layer(at.item, *place)
    away = jnp.where(purpose == rules.agenda_purpose, listed, free)
    return jnp.where(purpose == HOME, home, away)


def choose_activity(
    policy: Policy, at: Traveller, uniforms: Float[Array, "*draws"]
) -> tuple[Int[Array, ""], Traveller]:
    """Draw a purpose, and give the traveller as they leave it."""
    arithmetic, chunk, utilities, weights, solution, earned = policy
    tables, rules, clock = chunk.tables, chunk.tables.rules, chunk.tables.clock
    person, step = chunk.persons.take(at.person), jnp.arange(clock.steps + 1)
    purposes, next_item = jnp.arange(rules.agenda_purpose + 1), person.agenda.item(at.item)
    morning, item = at.visit == 0, take_rows(chunk.items, (at.person, at.item))

    window = tables.window_weight(next_item, at.step) * (at.zone == next_item.zone)
    opening = tables.opening[:, at.step] * rules.present[:, at.zone]
    opening = opening.at[HOME].set(rules.may_go_home(person.home, at.zone, at.from_home))
    opening = jnp.append(opening, window * (at.bound >= 0))
    start = jnp.append(utilities.start[:, at.step, at.zone], item.start[at.step]) + jnp.log(opening)
    start = jnp.where(opening > 0, start, -jnp.inf)
    start = jnp.where(morning, jnp.where(purposes == HOME, 0, -jnp.inf), start)[:, None]

    leave = _leaving(policy, at)
    earned = jnp.vstack([earned[at.zone], sums_before(tables.step_utility(item.rate))])
    duration = jnp.append(utilities.duration, item.duration)[:, None]
    steps = jnp.where(morning, 0, tables.minimum(purposes, next_item.min_steps))[:, None]
    least = jnp.where(morning, 0, rules.minimum(purposes, next_item.min_steps))[:, None]
    # In continuous time, the day begins half a step before the first node and ends as far after.
    node = jnp.minimum(step, clock.steps - clock.continuous / 2)
    extra = node - at.step + morning * clock.continuous / 2 - least / tables.fineness
    stayed = earned - earned[:, at.step, None] + duration * duration_term(clock, extra)
    leave_soon = leave
    ends = tables.end_weight(purposes[:, None], step - at.step - steps, next_item.min_steps)
    if ends is not None:
        leave_soon += jnp.where((step == clock.steps) | (morning & clock.continuous), 0, ends)
    may_leave = step >= at.step + steps
    if isinstance(arithmetic, Log) and not clock.continuous:
        stay = jnp.diff(stayed, append=0)
        loss = discount_loss(arithmetic, chunk.discount, stay, arithmetic.lift(leave_soon))
        stayed += jnp.cumsum(jnp.where(may_leave, loss, 0), axis=1)
    logits = jnp.where(may_leave & (start > -jnp.inf), start + stayed + leave_soon, -jnp.inf)

    if chunk.gaps is not None and solution.targets is not None:
        # Before a tight gap, the item's value is the refined one. Its end is drawn later.
        slot = jnp.divmod(chunk.plan.slot[at.person, at.item], chunk.plan.lanes)
        refined = solution.targets.by_step[*slot, at.step, jnp.asarray(rules.mode_class)[at.mode]]
        refined += solution.offset[slot] - weights.scaling.shift
        is_there = (at.zone == next_item.zone) & (at.bound >= 0) & ~morning & (step == 0)
        is_refined = next_item.exists & chunk.gaps.tight[at.person, at.item + 1]
        logits = logits.at[-1].set(
            jnp.where(is_refined, jnp.where(is_there, refined, -jnp.inf), logits[-1])
        )
    purpose, end, logsum = draw_pair(logits, uniforms[:2])
    stuck = ~(logsum > Log.zero / 2) & (at.bound < 1) & ~morning
    purpose = jnp.where(at.bound > 0, next_item.exists * rules.agenda_purpose, purpose)
    end = jnp.where((at.bound > 0) & ~next_item.exists, clock.steps, end)
    time = end * tables.fineness
    if clock.continuous:
        opens = rules.window(next_item)[0] * (purpose == rules.agenda_purpose)
        ready = (jnp.maximum(at.time, opens) + least[purpose, 0]) / tables.fineness - 0.5
        stayed = earned[purpose] + duration[purpose] * duration_term(clock, step - ready)
        goes_on = (end < clock.steps) | (purpose != HOME)
        real_end, real_time = real_end_of((stayed + leave[purpose])[:-1], ready, end, uniforms[2:])
        end = jnp.where(goes_on, real_end, end)
        time = jnp.where(goes_on, real_time * tables.fineness, time).astype(jnp.int32)
    return jnp.where(stuck, STUCK, purpose), at._replace(
        step=end,
        time=time,
        from_home=purpose == HOME,
        item=at.item + (purpose == rules.agenda_purpose),
        visit=at.visit + 1,
        bound=0 * at.bound,
    )


def real_end_of(
    logits: Float[Array, "steps"],
    ready: Float[Array, ""],
    drawn: Int[Array, ""],
    uniforms: Float[Array, "2"],
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Draw the end of a stay from `ready` on, from a density that is linear between the nodes.

    It returns the node that the end belongs to, or else the one already `drawn`, and the time.
    """
    limit = jnp.clip(ready - jnp.arange(len(logits)), -1, 1)
    beyond = jnp.where(limit < 0, 1 - (1 + limit) ** 2 / 2, (1 - limit) ** 2 / 2)
    # Lines between the nodes overstate a density by a twelfth of its second derivative.
    slopes = jnp.diff(logits, prepend=logits[:1], append=logits[-1:])
    slopes = jnp.where(jnp.abs(slopes) < MAX_SMOOTH_SLOPE, slopes, 0)
    bend = slopes[1:] - slopes[:-1] + (slopes[1:] ** 2 + slopes[:-1] ** 2) / 2
    logits = jnp.where(beyond > 0, logits - bend / 12, -jnp.inf)
    possible = (best := logits.max()) > Log.zero / 2
    node = draw_index(beyond * jnp.exp(logits - best), uniforms[0])
    node = jnp.where(possible, node, jnp.minimum(drawn, len(logits) - 1))
    return node, around(node, uniforms[1] * beyond[node])


def around(node: Int[Array, ""], tail: Float[Array, ""]) -> Float[Array, ""]:
    """The time, in steps, beyond which a node has this share of its triangle of weight."""
    return node + 0.5 + jnp.where(tail < 0.5, 1 - jnp.sqrt(2 * tail), jnp.sqrt(2 - 2 * tail) - 1)


class Route(NamedTuple):
    """How a traveller crosses a tight gap."""

    at: Traveller
    mode: Int[Array, ""]  # of the direct trip, if `at.bound` is 1
    destination: Int[Array, ""]
    blurred: Float[Array, "modes"]  # the log weights of the direct trips that the sweep counts


def choose_route(
    policy: Policy,
    links: GapLinks,
    gap: Gap,
    arrived: Traveller,
    leaving: Traveller,
    uniforms: Float[Array, "6"],
) -> Route:
    """Draw the end of a stay before a tight gap, and whether a direct trip follows."""
    chunk, solution, tables = policy.chunk, policy.solution, policy.chunk.tables
    assert chunk.gaps is not None
    assert solution.targets is not None
    clock, morning, item = tables.clock, arrived.visit == 0, (arrived.person, arrived.item)
    vehicle_class = jnp.asarray(tables.rules.mode_class)[arrived.mode]
    # Unless a direct trip led here, only the step of the start is known.
    minute, width = nodes(chunk.gaps.arrive[item])
    step, share = neighbours(clock, minute)
    values = solution.targets.by_node[
        *jnp.divmod(chunk.plan.slot[item], chunk.plan.lanes), :, vehicle_class
    ]
    near = (share * (step == arrived.step)).sum(axis=1)
    start = minute[draw_index(near * jnp.exp(values - values.max()), uniforms[0])] + width * (
        uniforms[1] - 0.5
    )
    start = jnp.where(morning | (arrived.bound == 1), arrived.time / 60, start)

    at_home = take_rows(policy.weights.home, arrived.zone)
    utilities = jax.tree.map(partial(jnp.where, morning), at_home, take_rows(chunk.items, item))
    minimum = jnp.where(morning, 0, chunk.persons.agenda.min_steps[item]) / 60
    stay = stay_to_nodes(tables, utilities, start[None], minimum, gap.depart)
    crossing = cross(tables, gap)
    options = [crossing.indirect[:, :, vehicle_class], crossing.direct * gap.usable[vehicle_class]]
    option, node, logsum = draw_pair(stay + jnp.log(jnp.hstack(options).T), uniforms[2:4])
    minute, width = nodes(gap.depart)
    earliest = jnp.maximum(minute[node] - width / 2, start + minimum)
    end = earliest + uniforms[4] * (minute[node] + width / 2 - earliest)
    side = jnp.minimum(option, 1)
    at = leaving._replace(
        step=neighbours(clock, minute[node])[0][side],
        time=jnp.rint(60 * end).astype(jnp.int32),
        period=tables.rules.period[(60 * minute[node]).astype(jnp.int32)],
        bound=jnp.where(option < 2, -1, 1).astype(jnp.int32),
    )
    blurred = jnp.log(crossing.blurred[node, side]) + crossing.scale
    return Route(
        at, jnp.where(logsum > Log.zero / 2, option - 2, STUCK), links.destination, blurred
    )


def choose_trip(
    policy: Policy, at: Traveller, route: Route | None, uniforms: Float[Array, "2"]
) -> tuple[Traveller, Bool[Array, ""]]:
    """Draw the next arrival of a traveller who leaves, and say whether there is any."""
    arithmetic, chunk, utilities, weights, solution, _ = policy
    tables, rules, values = chunk.tables, chunk.tables.rules, solution.values
    person, zone = chunk.persons.take(at.person), jnp.arange(rules.zones)
    period, remaining = tables.period[at.step], weights.scaling.remaining_charge
    minutes = None if utilities.minutes is None else utilities.minutes[period, :, at.zone]
    usable = rules.usable_modes(person.owns, at.from_home, at.mode)[:, None]
    slot, mode_class = chunk.plan.slot[at.person, at.item], jnp.asarray(rules.mode_class)[:, None]

    legs = tables.legs(at.step, minutes, at.zone)
    lag = jnp.stack([leg.lag for leg in legs])
    arrival = at.step + tables.clock.shortest_trip - 1 + lag
    row, lane, covered = locate(chunk.plan, slot, arrival)
    arrive = fetch(chunk, values.arrive_away, row, mode_class, zone, lane)
    or_home = arithmetic.plus(arrive, values.arrive_home[row[..., person.home], lane][..., None])
    arrive = jnp.where(rules.may_go_home(person.home, zone, at.from_home), or_home, arrive)
    arrive = jnp.stack(
        [arithmetic.scaled(own, leg.share) for own, leg in zip(arrive, legs, strict=True)]
    )
    part = np.array([leg.part for leg in legs])
    logits = (
        utilities.trip[period[part], :, at.zone]
        + arithmetic.lower(arrive)
        + gather(remaining, arrival.clip(0, len(remaining) - 1))
    )
    logits = jnp.where(usable & (lag > 0) & covered, logits, -jnp.inf)
    if route is not None:
        # The direct trips were drawn apart, so only the other purposes in their zone are left.
        there = jax.nn.logsumexp(logits[:, :, route.destination], axis=0)
        direct = route.blurred + weights.scaling.shift - tables.departure_utility
        rest = jnp.log1p(-jnp.exp(jnp.nan_to_num(direct - there).clip(max=0)))
        logits += jnp.where((at.bound < 0) & (zone == route.destination), rest[:, None], 0)
    choice, destination, logsum = draw_pair(logits.reshape(-1, rules.zones), uniforms)
    leg, mode = jnp.divmod(choice, len(usable))
    step, period = arrival[leg, mode, destination], period[jnp.asarray(part)[leg]]
    possible = logsum > Log.zero / 2
    if route is not None:
        mode = jnp.where(at.bound > 0, route.mode, mode)
        destination = jnp.where(at.bound > 0, route.destination, destination)
        period = jnp.where(at.bound > 0, at.period, period)
        possible = (possible | (at.bound > 0)) & ((at.bound == 0) | (route.mode != STUCK))
    time = at.time + rules.travel_steps[period, mode, at.zone, destination]
    step = jnp.where(at.bound > 0, (time // tables.fineness).clip(max=tables.clock.steps - 1), step)
    return at._replace(step=step, time=time, zone=destination, mode=mode, period=period), possible
