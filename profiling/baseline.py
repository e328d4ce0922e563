"""The field's method, done well: log-space backward induction, one person at a time, in Numba.

It is as strong as that method gets. It runs on every core, factors the log-sum into leave, arrive
and stay, skips vehicles that a person lacks, and visits only the steps at which a layer matters.
It only solves, whereas ddcm-jax is timed solving and simulating. In continuous time it has the same
quadrature weights, but does not refine tight gaps, so only other persons' logsums agree.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numba
import numpy as np

import ddcm_jax as ddcm
from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.chunk_utility import ItemUtilities, utilities_of
from ddcm_jax.day.exact.meeting import morning_utility
from ddcm_jax.day.exact.plan import layer_windows
from ddcm_jax.day.exact.tables import Tables, make_tables
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.slack import find_slack

NONE = -np.inf
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}  # all that is safe with infinities
NEGLIGIBLE = -30.0  # in nats below the largest term, where an exp is not worth taking
kernel = numba.njit(fastmath=FAST_MATH, error_model="numpy")
# Counting references to arrays would take a third of the inner loops' time.
inner_loop = numba.njit(fastmath=FAST_MATH, error_model="numpy", _nrt=False, forceinline=True)


@kernel
def log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log(1 + math.exp(low - high)) if low - high > NEGLIGIBLE else high


@inner_loop
def leave_value(
    trips: tuple, step: int, origin: int, modes: np.ndarray, arrive: np.ndarray, terms: np.ndarray
) -> float:
    """The log-sum over some modes and all destinations; `arrive[k]` is k steps from now."""
    periods, period_weight, utility, travel, legs = trips
    count, best, is_split = np.uint64(0), NONE, legs.size > 0
    for part in range(periods.shape[1]):
        period, weight = periods[step, part], period_weight[step, part]
        if weight == NONE:
            break
        for mode in modes:
            for zone in range(utility.shape[3]):
                lag = travel[period, origin, mode, zone]
                if lag < 0:
                    continue
                own, earlier = utility[period, origin, mode, zone] + weight, np.uint16(lag)
                term = own + arrive[earlier, zone]
                if is_split:
                    later = own + arrive[earlier + 1, zone] + legs[period, origin, mode, zone, 1]
                    term += legs[period, origin, mode, zone, 0]
                    terms[count], best = later, max(best, later)
                    count += np.uint64(1)
                terms[count], best = term, max(best, term)
                count += np.uint64(1)
    if best == NONE:
        return NONE
    total = 0.0
    for nth in range(count):
        if terms[nth] - best > NEGLIGIBLE:
            total += math.exp(terms[nth] - best)
    return best + math.log(total)


@inner_loop
def step_back(
    values: np.ndarray, leave: float, rate: float, by_extra: np.ndarray, length: float, gamma: float
) -> float:
    """Move one activity's values by τ a step earlier, in place, and return that at τ = 0."""
    cap = len(values) - 1
    for extra in range(cap + 1):
        stay = rate + length * by_extra[extra, 0] + gamma * values[min(extra + 1, cap)]
        values[extra] = log_add(leave + by_extra[extra, 1], stay)
    return values[0]


@kernel
def solve_person(rules: tuple, trips: tuple, shared: tuple, person: tuple, gamma: float) -> float:
    mode_class, min_steps, longest, length_of = rules
    entry, rate, by_extra, morning = shared
    home, owns, length, first, last, item_zone, item_steps, item_entry, item_rate, item_extra = (
        person
    )
    (steps, zones, purposes), extras = entry.shape, by_extra.shape[1]
    classes = np.flatnonzero(owns)
    modes = [np.flatnonzero(mode_class == vehicle) for vehicle in range(len(owns))]
    terms = np.empty(2 * trips[0].shape[1] * len(mode_class) * zones)
    after_item = np.full((len(owns), 2 * steps + 2), NONE)  # V at τ = 0 of the next agenda item
    logsum = NONE
    for item in range(length, -1, -1):
        arrive = np.full((len(owns), steps + longest + 1, zones), NONE)
        away_at_home = np.full((len(owns), steps + longest + 1), NONE)
        stays = np.full((len(owns), zones, purposes, extras), NONE)
        fresh = np.full((len(owns), steps + min_steps.max() + 1, zones, purposes), NONE)
        at_home = np.full(extras, 0.0 if item == length else NONE)
        at_item, this_item = np.full((len(owns), extras), NONE), np.full_like(after_item, NONE)
        logsum = morning[home, steps] if morning.size and item == length else NONE
        for step in range(last[item], first[item] - 1, -1):
            arrive_home, leave_home = entry[step, home, 0] + gamma * at_home[0], NONE
            time = (length_of[step], gamma)
            for c in classes:
                ahead = arrive[c, step:]
                for zone in range(zones):
                    total = NONE
                    for a in range(1, purposes):
                        onward = gamma * fresh[c, step + min_steps[a], zone, a]
                        total = log_add(total, entry[step, zone, a] + onward)
                    ahead[0, zone] = total
                if item < length:
                    onward = item_entry[item, step] + gamma * after_item[c, step + item_steps[item]]
                    ahead[0, item_zone[item]] = log_add(ahead[0, item_zone[item]], onward)
                away_at_home[c, step] = ahead[0, home]
                ahead[0, home] = log_add(ahead[0, home], arrive_home)
                for zone in range(zones):
                    leave = leave_value(trips, step, zone, modes[c], ahead, terms)
                    for a in range(1, purposes):
                        fresh[c, step, zone, a] = step_back(
                            stays[c, zone, a], leave, rate[step, zone, a], by_extra[a], *time
                        )
                    if item > 0 and zone == item_zone[item - 1]:
                        earned, growth = item_rate[item - 1, step], item_extra[item - 1]
                        this_item[c, step] = step_back(at_item[c], leave, earned, growth, *time)
                with_home = ahead[: longest + 1, home].copy()
                ahead[: longest + 1, home] = away_at_home[c, step : step + longest + 1]
                leave = leave_value(trips, step, home, modes[c], ahead, terms)
                leave_home = log_add(leave_home, leave)
                ahead[: longest + 1, home] = with_home
            value = step_back(at_home, leave_home, rate[step, home, 0], by_extra[0], *time)
            logsum = log_add(logsum, morning[home, step] + leave_home) if morning.size else value
        after_item = this_item
    return logsum


@numba.njit(parallel=True)
def solve_persons(
    rules: tuple, trips: tuple, shared: tuple, segment: np.ndarray, persons: tuple, gamma: float
) -> np.ndarray:
    logsums = np.empty(len(segment))
    periods, period_weight, utility, travel, legs = trips
    entry, rate, by_extra, morning = shared
    a, b, c, d, e, f, g, h, i, j = persons
    for n in numba.prange(len(segment)):
        s, person = segment[n], (a[n], b[n], c[n], d[n], e[n], f[n], g[n], h[n], i[n], j[n])
        own_trips = (periods, period_weight, utility[s], travel, legs)
        own = (entry[s], rate[s], by_extra[s], morning[s])
        logsums[n] = solve_person(rules, own_trips, own, person, gamma)
    return logsums


def activity_tables(
    tables: Tables, utilities: ItemUtilities, weight: np.ndarray, *stay: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Some activities' entries with their minimum, and their utilities by step and by τ.

    `weight` is that of each start, and `stay` is the purpose and the item's minimum.
    """
    steps, duration = tables.clock.steps, utilities.duration[..., None]
    stay = tuple(own[..., None] for own in stay)
    rate = np.asarray(tables.step_utility(utilities.rate.T)).T
    extra = np.arange(tables.max_extra(HOME) + 2)
    before = np.concatenate([np.zeros_like(rate[..., :1]), np.cumsum(rate, axis=-1)], axis=-1)
    ready = np.broadcast_to((np.arange(steps) + tables.minimum(*stay)).clip(max=steps), rate.shape)
    term = duration * tables.duration_term(stay[0], extra, *stay[1:])
    entry = np.where(weight > 0, utilities.start + jnp.log(weight), NONE) + term[..., :1]
    entry += np.take_along_axis(before, ready, axis=-1) - before[..., :-1]
    ends = tables.end_weight(stay[0], extra[:-1], *stay[1:])
    by_extra = np.broadcast_arrays(np.diff(term), 0 if ends is None else ends)
    return np.asarray(entry), rate, np.stack(by_extra, axis=-1)


def comparable(region: ddcm.Region) -> np.ndarray:
    """The persons for whom the baseline computes the same sum as ddcm-jax."""
    slack = find_slack(region.rules, region.persons, region.clock)
    is_loose = slack.feasible & ~slack.gaps.tight[slack.row].any(axis=1)
    return is_loose | (not region.clock.continuous)


@jax.enable_x64(True)
def prepare(region: ddcm.Region) -> Callable[[], np.ndarray]:
    """A function that returns every person's logsum. The preparation is left out of its time."""
    rules, clock, persons = region.rules, region.clock, region.persons
    agenda, tables = persons.agenda, make_tables(region)
    u, step = jax.device_get(utilities_of(region, "float64")), np.arange(clock.steps)
    free = ItemUtilities(u.start.swapaxes(2, 3), u.rate.swapaxes(2, 3), u.duration[..., None])
    offered = tables.opening[:, None] * rules.present[..., None]
    entry, rate, by_extra = activity_tables(tables, free, offered, np.arange(len(offered))[:, None])
    items = agenda.item(*np.indices((*agenda.zone.shape, 1), sparse=True)[:2])
    listed = (np.array(rules.agenda_purpose), agenda.min_steps)
    by_item = activity_tables(
        tables,
        ItemUtilities(u.item_start, u.item_rate, u.item_duration),
        tables.window_weight(items, step),
        *listed,
    )

    lags, legs, morning = rules.travel_steps, np.zeros((0,) * 5), np.zeros((len(entry), 0, 0))
    if clock.continuous:
        later, lags = np.modf(
            np.where(rules.exists, region.skims["minutes"], 0) / clock.step_minutes
        )
        legs = jnp.log(np.stack([1 - later, later], axis=-1, dtype=float)).swapaxes(1, 2)
        morning = morning_utility(clock, take_rows(free, (slice(None), HOME)))

    def packed(*parts: object) -> tuple:
        return tuple(np.array(p, order="C") if np.ndim(p) else p for p in parts)

    arguments = (
        packed(
            rules.mode_class,
            tables.min_steps,
            int(lags.max()) + 1,
            1 - clock.continuous / 2 * (step == step[-1]),
        ),
        packed(
            tables.period,
            jnp.log(tables.period_share) + tables.departure_utility,
            u.trip.swapaxes(2, 3),
            np.where(rules.exists, lags, -1).astype(np.int16).swapaxes(1, 2),
            legs,
        ),
        packed(entry.transpose(0, 3, 2, 1), rate.transpose(0, 3, 2, 1), by_extra[:, :, 0], morning),
        persons.segment,
        packed(
            persons.home,
            persons.owns,
            agenda.length,
            *layer_windows(persons, tables),
            agenda.zone,
            tables.item_steps(agenda.min_steps),
            *by_item,
        ),
        float(region.discount),
    )

    def run() -> np.ndarray:
        with numba.parallel_chunksize(1):  # persons differ in cost, so hand them out one by one
            return solve_persons(*arguments)

    return run
