"""One traveller's choices under the exact policy: an activity with its end, and then a trip."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.core.sampling import draw_index, draw_pair
from ddcm_jax.day.exact.arithmetic import Log
from ddcm_jax.day.exact.gaps import Gap, cross, nodes, stay_to_nodes
from ddcm_jax.day.exact.links import GapLinks
from ddcm_jax.day.exact.nests import nest_bonus
from ddcm_jax.day.exact.policy import Policy, Traveller, class_of, departures, stays
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import duration_term, length_utility, neighbours

MET = 2  # as 1, which follows a direct trip over a tight gap, but only the step is known
MAX_SMOOTH_SLOPE = 3.0  # of a log density, per step. A steeper one is a deadline.
STUCK = -3  # in place of a choice, where the blur of continuous time has led to a dead end


def choose_activity(
    policy: Policy, at: Traveller, uniforms: Float[Array, "*draws"]
) -> tuple[Int[Array, ""], Traveller]:
    """Draw a row of `Stays`, and give the traveller as they leave it."""
    _, chunk, _, weights, solution, _ = policy
    tables, rules, clock = chunk.tables, chunk.tables.rules, chunk.tables.clock
    step, morning, options = jnp.arange(clock.steps + 1), at.visit == 0, stays(policy, at)
    start, next_item = options.start[:, None], chunk.persons.agenda.item(at.person, at.item)
    logits = jnp.where(start > -jnp.inf, start + options.value, -jnp.inf)

    if chunk.gaps is not None and solution.targets is not None:
        # Before a tight gap, the item's value is the refined one. Its end is drawn later.
        slot = jnp.divmod(chunk.plan.slot[at.person, at.item], chunk.plan.lanes)
        refined = solution.targets.by_step[*slot, at.step, class_of(chunk, at)]
        refined += solution.offset[slot] - weights.scaling.shift
        is_there = (at.zone == next_item.zone) & (at.bound >= 0) & ~morning & (step == 0)
        is_refined = next_item.exists & chunk.gaps.tight[at.person, at.item + 1]
        if tables.behaviour.channels > rules.classes:
            way_of = jnp.asarray(tables.behaviour.way_of[tables.behaviour.way_mode])
            is_there &= way_of[at.way, chunk.persons.agenda.activity[at.person, at.item]] == at.way
        logits = logits.at[rules.agenda_purpose].set(
            jnp.where(
                is_refined, jnp.where(is_there, refined, -jnp.inf), logits[rules.agenda_purpose]
            )
        )
    purpose, end, logsum = draw_pair(logits, uniforms[:2])
    stuck = ~(logsum > Log.zero / 2) & (at.bound < 1) & ~morning
    purpose = jnp.where(at.bound > 0, next_item.exists * rules.agenda_purpose, purpose)
    end = jnp.where((at.bound > 0) & ~next_item.exists, clock.steps, end)
    time, item = end * tables.fineness, at.item + (purpose - rules.agenda_purpose + 1).clip(min=0)
    if clock.continuous:
        own = take_rows(options, purpose)
        opens = rules.window(chunk.persons.agenda.item(at.person, item - 1))[0] * (item > at.item)
        begun = jnp.maximum(at.time, opens) / tables.fineness - 0.5
        ready = begun + own.least / tables.fineness
        stayed = own.earned + own.duration * duration_term(clock, step - ready)
        if own.length is not None:
            stayed += length_utility(
                tables.behaviour.knots, own.length, (step - begun) * clock.step_minutes
            )
        goes_on = (end < clock.steps) | (purpose != HOME)
        real_end, real_time = real_end_of((stayed + own.leave)[:-1], ready, end, uniforms[2:])
        end = jnp.where(goes_on, real_end, end)
        time = jnp.where(goes_on, real_time * tables.fineness, time).astype(jnp.int32)
    return jnp.where(stuck, STUCK, purpose), at._replace(
        step=end,
        time=time,
        from_home=purpose == HOME,
        item=item,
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
    way: Int[Array, ""]  # of the direct trip, if `at.bound` is 1
    destination: Int[Array, ""]
    blurred: Float[Array, "ways"]  # the log weights of the direct trips that the sweep counts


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
    vehicle_class = class_of(chunk, arrived)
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

    at_home = policy.weights.at_home(arrived.zone, take_rows(chunk.own.added, arrived.person))
    utilities = jax.tree.map(partial(jnp.where, morning), at_home, take_rows(chunk.items, item))
    minimum = jnp.where(morning, 0, chunk.persons.agenda.min_steps[item]) / 60
    stay = stay_to_nodes(tables, utilities, start[None], minimum, gap.depart)
    crossing = cross(tables, gap)
    options = [crossing.indirect[:, :, vehicle_class], crossing.direct[:, vehicle_class]]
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
    way = jnp.asarray(tables.behaviour.way_of)[:, links.activity]
    blurred = jnp.full(len(tables.behaviour.way_mode), -jnp.inf, crossing.blurred.dtype)
    blurred = blurred.at[way].set(jnp.log(crossing.blurred[node, side]) + crossing.scale)
    return Route(
        at, jnp.where(logsum > Log.zero / 2, way[option - 2], STUCK), links.destination, blurred
    )


def choose_trip(
    policy: Policy, at: Traveller, route: Route | None, uniforms: Float[Array, "2"]
) -> tuple[Traveller, Bool[Array, ""]]:
    """Draw the next arrival of a traveller who leaves, and say whether there is any."""
    chunk, weights, options = policy.chunk, policy.weights, departures(policy, at)
    tables, rules, behaviour = chunk.tables, chunk.tables.rules, chunk.tables.behaviour
    logits, zone = options.value, jnp.arange(rules.zones)
    if route is not None:
        # The direct trips were drawn apart, so only the other purposes in their zone are left.
        there = jax.nn.logsumexp(logits[:, :, route.destination], axis=0)
        direct = route.blurred + weights.scaling.shift - tables.departure_utility
        rest = jnp.log1p(-jnp.exp(jnp.nan_to_num(direct - there).clip(max=0)))
        logits += jnp.where((at.bound < 0) & (zone == route.destination), rest[:, None], 0)
    if options.bonus is not None:
        bonus = options.bonus[:, None]
        if weights.scale is not None:
            bonus += nest_bonus(behaviour.nests, weights.scale, options.by_mode(chunk))
        logits += behaviour.by_way(bonus, 0)
    choice, destination, logsum = draw_pair(logits.reshape(-1, rules.zones), uniforms)
    leg, way = jnp.divmod(choice, logits.shape[1])
    step, period = options.arrival[leg, way, destination], options.period[leg]
    possible = logsum > Log.zero / 2
    if route is not None:
        way = jnp.where(at.bound > 0, route.way, way)
        destination = jnp.where(at.bound > 0, route.destination, destination)
        period = jnp.where(at.bound > 0, at.period, period)
        possible = (possible | (at.bound > 0)) & ((at.bound == 0) | (route.way != STUCK))
    mode = jnp.asarray(behaviour.way_mode)[way]
    time = at.time + rules.travel_steps[period, mode, at.zone, destination]
    step = jnp.where(at.bound > 0, (time // tables.fineness).clip(max=tables.clock.steps - 1), step)
    return at._replace(step=step, time=time, zone=destination, way=way, period=period), possible
