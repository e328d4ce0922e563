"""The field's method, done well: log-space backward induction, one person at a time, in Numba.

It is as strong as that method gets. It runs on every core, factors the log-sum into leave, arrive
and stay, skips vehicles that a person lacks, and visits only the steps at which a layer matters.
It only solves, whereas ddcm-jax is timed solving and simulating.
"""

import math
from collections.abc import Callable

import jax
import numba
import numpy as np

import ddcm_jax as ddcm
from ddcm_jax.day.exact.plan import layer_windows
from ddcm_jax.day.exact.tables import make_tables

NONE = -np.inf
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}  # all that is safe with infinities
NEGLIGIBLE = -30.0  # in nats below the largest term, where an exp is not worth taking
kernel = numba.njit(fastmath=FAST_MATH, error_model="numpy")


@kernel
def log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log(1 + math.exp(low - high)) if low - high > NEGLIGIBLE else high


@kernel
def leave_value(
    trip: np.ndarray, travel: np.ndarray, modes: np.ndarray, arrive: np.ndarray, terms: np.ndarray
) -> float:
    """The log-sum over some modes and all destinations; `arrive[k]` is k steps from now."""
    count, best = 0, NONE
    for mode in modes:
        for zone in range(trip.shape[1]):
            steps = travel[mode, zone]
            if steps > 0:
                terms[count] = trip[mode, zone] + arrive[steps, zone]
                best = max(best, terms[count])
                count += 1
    if best == NONE:
        return NONE
    total = 0.0
    for term in range(count):
        if terms[term] - best > NEGLIGIBLE:
            total += math.exp(terms[term] - best)
    return best + math.log(total)


@kernel
def step_back(values: np.ndarray, leave: float, rate: float, growth: float, gamma: float) -> float:
    """Move one activity's values by τ a step earlier, in place, and return that at τ = 0."""
    cap = len(values) - 1
    for extra in range(cap + 1):
        values[extra] = log_add(leave, rate + growth * extra + gamma * values[min(extra + 1, cap)])
    return values[0]


@kernel
def solve_person(rules: tuple, shared: tuple, person: tuple, gamma: float) -> float:
    period, travel, mode_class, min_steps, cap, longest = rules
    trip, entry, rate, growth = shared
    home, owns, length, first, last, item_zone, item_steps, item_entry, item_rate, item_growth = (
        person
    )
    steps, zones, purposes = entry.shape
    classes = np.flatnonzero(owns)
    modes = [np.flatnonzero(mode_class == vehicle) for vehicle in range(len(owns))]
    terms = np.empty(len(mode_class) * zones)
    after_item = np.full((len(owns), 2 * steps + 2), NONE)  # V at τ = 0 of the next agenda item
    logsum = NONE
    for item in range(length, -1, -1):
        arrive = np.full((len(owns), steps + longest + 1, zones), NONE)
        away_at_home = np.full((len(owns), steps + longest + 1), NONE)
        stays = np.full((len(owns), zones, purposes, cap + 1), NONE)
        fresh = np.full((len(owns), steps + min_steps.max() + 1, zones, purposes), NONE)
        at_home = np.full(cap + 1, 0.0 if item == length else NONE)
        at_item, this_item = np.full((len(owns), cap + 1), NONE), np.full_like(after_item, NONE)
        for step in range(last[item], first[item] - 1, -1):
            trips, travels = trip[period[step]], travel[period[step]]
            arrive_home, leave_home = entry[step, home, 0] + gamma * at_home[0], NONE
            for c in classes:
                ahead = arrive[c, step:]
                for zone in range(zones):
                    leave = leave_value(trips[zone], travels[zone], modes[c], ahead, terms)
                    total = NONE
                    for a in range(1, purposes):
                        fresh[c, step, zone, a] = step_back(
                            stays[c, zone, a], leave, rate[step, zone, a], growth[a], gamma
                        )
                        onward = gamma * fresh[c, step + min_steps[a], zone, a]
                        total = log_add(total, entry[step, zone, a] + onward)
                    ahead[0, zone] = total
                    if item > 0 and zone == item_zone[item - 1]:
                        this_item[c, step] = step_back(
                            at_item[c],
                            leave,
                            item_rate[item - 1, step],
                            item_growth[item - 1],
                            gamma,
                        )
                if item < length:
                    onward = item_entry[item, step] + gamma * after_item[c, step + item_steps[item]]
                    ahead[0, item_zone[item]] = log_add(ahead[0, item_zone[item]], onward)
                away_at_home[c, step] = ahead[0, home]
                ahead[0, home] = log_add(ahead[0, home], arrive_home)
                with_home = ahead[: longest + 1, home].copy()
                ahead[: longest + 1, home] = away_at_home[c, step : step + longest + 1]
                leave = leave_value(trips[home], travels[home], modes[c], ahead, terms)
                leave_home = log_add(leave_home, leave)
                ahead[: longest + 1, home] = with_home
            logsum = step_back(at_home, leave_home, rate[step, home, 0], growth[0], gamma)
        after_item = this_item
    return logsum


@numba.njit(parallel=True)
def solve_persons(
    rules: tuple, shared: tuple, segment: np.ndarray, persons: tuple, gamma: float
) -> np.ndarray:
    logsums = np.empty(len(segment))
    trip, entry, rate, growth = shared
    a, b, c, d, e, f, g, h, i, j = persons
    for n in numba.prange(len(segment)):
        s, person = segment[n], (a[n], b[n], c[n], d[n], e[n], f[n], g[n], h[n], i[n], j[n])
        logsums[n] = solve_person(rules, (trip[s], entry[s], rate[s], growth[s]), person, gamma)
    return logsums


def with_minimum(start: np.ndarray, rate: np.ndarray, min_steps: np.ndarray) -> np.ndarray:
    """A start plus the rates of its minimum duration, with steps on the last axis."""
    steps = rate.shape[-1]
    before = np.concatenate([np.zeros_like(rate[..., :1]), np.cumsum(rate, axis=-1)], axis=-1)
    ready = np.broadcast_to(np.minimum(np.arange(steps) + min_steps[..., None], steps), rate.shape)
    return start + np.take_along_axis(before, ready, axis=-1) - before[..., :-1]


def prepare(region: ddcm.Region) -> Callable[[], np.ndarray]:
    """A function that returns every person's logsum. The preparation is left out of its time."""
    rules, persons, agenda = region.rules, region.persons, region.persons.agenda
    hours, step = region.clock.step_hours, np.arange(region.clock.steps)
    with jax.enable_x64(True):
        u = jax.device_get(ddcm.day_model(region).utilities)
    min_steps, rate, item_rate = np.array(rules.min_steps), hours * u.rate, hours * u.item_rate
    start = np.where(rules.offered, u.start, NONE)
    entry = with_minimum(start.swapaxes(2, 3), rate.swapaxes(2, 3), min_steps[:, None])
    in_window = (step >= agenda.first_start[..., None]) & (step <= agenda.last_start[..., None])
    item_entry = with_minimum(np.where(in_window, u.item_start, NONE), item_rate, agenda.min_steps)

    def packed(*parts: object) -> tuple:
        return tuple(np.array(p, order="C") if isinstance(p, np.ndarray) else p for p in parts)

    arguments = (
        packed(
            rules.period,
            rules.travel_steps.swapaxes(1, 2),
            np.array(rules.mode_class),
            min_steps,
            region.clock.duration_cap,
            max(rules.longest_trip),
        ),
        packed(
            u.trip.swapaxes(2, 3),
            entry.transpose(0, 3, 2, 1),
            rate.transpose(0, 2, 3, 1),
            u.duration * hours**2,
        ),
        persons.segment,
        packed(
            persons.home,
            persons.owns,
            agenda.length,
            *layer_windows(persons, make_tables(rules, region.clock)),
            agenda.zone,
            agenda.min_steps,
            item_entry,
            item_rate,
            u.item_duration * hours**2,
        ),
        float(region.discount),
    )

    def run() -> np.ndarray:
        with numba.parallel_chunksize(1):  # persons differ in cost, so hand them out one by one
            return solve_persons(*arguments)

    return run
