"""The one-step lookahead in factored form: stay or leave, then a trip, then a purpose."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ddcm_jax.core.arrays import with_row
from ddcm_jax.core.environment import Choice, Policy, Value
from ddcm_jax.core.sampling import draw_index, draw_pair
from ddcm_jax.day.approx.arrays import batch_max, logsum, lookup, over
from ddcm_jax.day.approx.safe import SafeModel
from ddcm_jax.day.dynamics import Action, State, stay_reward, transition
from ddcm_jax.day.rules import HOME

BLOCK = 8  # steps of arrival that are valued at a time


class Arrivals(NamedTuple):
    """The logsum over purposes on arriving at a step by a mode, for the steps of each layer."""

    away: Float[Array, "rows kinds zones"]
    home: Float[Array, "rows kinds"]
    row_of_step_zero: Int[Array, "layers"]
    last_step: Int[Array, "layers"]


@dataclass
class FactoredLookahead:
    """The Q-values of one person's actions under one value function, in factored form.

    Modes that the value function cannot tell apart are of one *kind*.
    """

    model: SafeModel
    value: Value[State]
    person: Int[Array, ""]
    by_mode: bool

    def __post_init__(self) -> None:
        self.traveller = self.model.day.persons.take(self.person)

    @property
    def kinds(self) -> tuple[Int[np.ndarray, "kinds"], Int[np.ndarray, "modes"]]:
        """A mode of each kind, and the kind of each mode."""
        classes = np.array(self.model.day.rules.mode_class, np.int32)
        labels = np.arange(len(classes)) if self.by_mode else classes
        _, example, kind = np.unique(labels, return_index=True, return_inverse=True)
        return example.astype(np.int32), kind.astype(np.int32)

    def q_value(self, reward: Array, after: State) -> Float[Array, ""]:
        """Compute u + γV̂(s′), or −∞ if the mask rules s′ out."""
        day = self.model.day
        later = jnp.where(after.step < day.rules.clock.steps, self.value(after), 0)
        allowed = (self.model.slack(after) >= 0) & (reward > -jnp.inf)
        return jnp.where(allowed, reward + day.discount * later, -jnp.inf)

    def stay(self, state: State) -> Float[Array, ""]:
        day = self.model.day
        return self.q_value(stay_reward(day, state), transition(day, state, Action(False)))

    def start(
        self, purpose: int, item: Array, zone: Array, step: Array, mode: Array
    ) -> Float[Array, ""]:
        """The Q-value of starting a purpose on arrival."""
        day, entries = self.model.day, self.model.entries
        person, listed = self.traveller, purpose == day.rules.agenda_purpose
        if listed:
            entry, minimum = entries.item[self.person, item, step], person.agenda.min_steps[item]
        else:
            entry = entries.shared[person.segment, step, purpose, zone]
            minimum = day.rules.min_steps[purpose]
        zero = jnp.zeros((), jnp.int32)
        after = State(self.person, step + minimum, zone, zero + purpose, zero, mode, item + listed)
        return self.q_value(entry, after)

    def starts_away(self, item: Array, step: Array, mode: Array, zone: Array) -> list[Array]:
        """The Q-value of each free activity, and then of the next agenda item."""
        rules = self.model.day.rules
        item_zone = self.traveller.agenda.zone[item]
        free = [self.start(p, item, zone, step, mode) for p in range(1, rules.agenda_purpose)]
        listed = self.start(rules.agenda_purpose, item, item_zone, step, mode)
        return [*free, jnp.where(zone == item_zone, listed, -jnp.inf)]

    def arrivals(self) -> Arrivals:
        day, agenda, deadlines = self.model.day, self.traveller.agenda, self.model.deadlines
        steps, modes, zones = day.rules.clock.steps, self.kinds[0], np.arange(day.rules.zones)
        first = jnp.append(0, jnp.minimum(agenda.first_start + agenda.min_steps, steps))
        # Nobody arrives later than they could stay, or than the last start of the next item.
        last_away = deadlines.away[self.person].max(axis=(1, 2))
        last = jnp.maximum(last_away, deadlines.home[self.person])
        last = jnp.maximum(last, jnp.where(last >= 0, jnp.append(agenda.last_start, 0), -1))
        last = jnp.minimum(last, steps - 1)
        blocks = jnp.maximum((last - first) // BLOCK + 1, 0)
        ends = jnp.cumsum(blocks)
        row_of_step_zero = BLOCK * (ends - blocks) - first

        def fill(block: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
            item = jnp.minimum((ends <= block).sum(), agenda.length)
            step = jnp.minimum(BLOCK * block + np.arange(BLOCK) - row_of_step_zero[item], steps)
            away = over(lambda *at: logsum(self.starts_away(item, *at)), step, modes, zones)
            home = over(partial(self.start, HOME, item, self.traveller.home), step, modes)
            return with_row(tables[0], block, away), with_row(tables[1], block, home)

        shape = (len(blocks) * -(-steps // BLOCK), BLOCK, len(modes))
        empty = tuple(jnp.zeros(s, day.discount.dtype) for s in ((*shape, len(zones)), shape))
        filled = lax.fori_loop(0, batch_max(ends[-1]), fill, empty)
        away, home = (table.reshape(-1, *table.shape[2:]) for table in filled)
        return Arrivals(away, home, row_of_step_zero, last)

    def trips(
        self, arrivals: Arrivals, item: Array, step: Array, zone: Array
    ) -> tuple[Float[Array, "modes zones+1"], Int[Array, "modes zones+1"]]:
        """The Q-value and arrival step of each trip from a zone. The last column is home."""
        day, kind = self.model.day, self.kinds[1]
        rules, person = day.rules, self.traveller
        entry, arrival, exists = rules.trips_from(step, zone)
        in_time = exists & (arrival <= arrivals.last_step[item])
        trip = jnp.where(in_time, day.utilities.trip[person.segment, *entry], -jnp.inf)
        row = arrivals.row_of_step_zero[item] + arrival
        away = lookup(arrivals.away, row, kind[:, None], np.arange(rules.zones))
        home = lookup(arrivals.home, row[:, person.home], kind)
        q_value = jnp.column_stack([trip + away, trip[:, person.home] + home])
        return q_value, jnp.column_stack([arrival, arrival[:, person.home]])

    def usable_trips(self, at_home: Array, last_mode: Array) -> Bool[Array, "modes zones+1"]:
        """Which of the columns of `trips` the rules allow, by mode."""
        rules, person = self.model.day.rules, self.traveller
        homeward = rules.may_go_home(person.home, person.home, at_home)
        columns = homeward | (np.arange(rules.zones + 1) < rules.zones)
        return rules.usable_modes(person.owns, at_home, last_mode)[:, None] & columns

    def policy(self) -> Policy[State, Action]:
        day = self.model.day
        rules, person = day.rules, self.traveller
        table = self.arrivals()

        def choose(key: PRNGKeyArray, state: State) -> Choice:
            uniforms, at_home = jax.random.uniform(key, (4,)), state.activity == HOME
            q_value, arrival = self.trips(table, state.items_started, state.step, state.zone)
            usable = self.usable_trips(at_home, state.mode)
            mode, column, leave = draw_pair(jnp.where(usable, q_value, -jnp.inf), uniforms[:2])

            homeward = column == rules.zones
            zone = jnp.where(homeward, person.home, column)
            starts = self.starts_away(state.items_started, arrival[mode, column], mode, zone)
            log_shares = jnp.stack(starts) - logsum(starts)
            purpose = draw_index(jnp.exp(log_shares), uniforms[2])
            chosen = q_value[mode, column] + jnp.where(homeward, 0, log_shares[purpose])

            stay = jnp.where(state.step < rules.clock.steps, self.stay(state), 0)
            total = jnp.logaddexp(stay, leave)
            go = (uniforms[3] < jnp.exp(leave - total)) | (stay == -jnp.inf)
            action = Action(go, mode, zone, jnp.where(homeward, HOME, purpose + 1))
            return Choice(action, jnp.where(go, chosen, stay) - total, total)

        return choose
