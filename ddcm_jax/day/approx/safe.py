"""The day model with a mask that keeps every day completable."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Int

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.approx.deadlines import Deadlines, Entries, deadlines
from ddcm_jax.day.dynamics import DayModel, State
from ddcm_jax.day.rules import HOME
from ddcm_jax.day.utility import stay_utility, sum_ahead


class SafeModel(PyTreeNode):
    """The `params` of `SafeDayEnv`."""

    day: DayModel
    entries: Entries
    deadlines: Deadlines

    @property
    def feasible(self) -> Bool[Array, "persons"]:
        return self.deadlines.home[:, 0] >= 0

    def slack(self, state: State) -> Int[Array, ""]:
        """How many more steps the person can stay. Below 0, the day cannot be completed."""
        layer = (state.person, state.items_started)
        vehicle_class = jnp.asarray(self.day.rules.mode_class)[state.mode]
        away = self.deadlines.away[*layer, vehicle_class, state.zone]
        return jnp.where(state.activity == HOME, self.deadlines.home[layer], away) - state.step


def _entries(model: DayModel) -> Entries:
    rules, utilities, agenda = model.rules, model.utilities, model.persons.agenda
    clock, step = rules.clock, jnp.arange(rules.clock.steps)
    rate = stay_utility(clock, jnp.moveaxis(utilities.rate, 2, 0), 0, 0)
    minimum = [sum_ahead(rate[:, :, purpose], n) for purpose, n in enumerate(rules.min_steps)]
    start = jnp.where(rules.offered, utilities.start, -jnp.inf).swapaxes(1, 2)
    shared = start + jnp.stack(minimum, axis=2).swapaxes(0, 1)

    earned = jnp.pad(stay_utility(clock, utilities.item_rate, 0, 0), ((0, 0), (0, 0), (1, 0)))
    earned = earned.cumsum(axis=-1)
    ready = jnp.minimum(step + agenda.min_steps[..., None], clock.steps)
    item = utilities.item_start + jnp.take_along_axis(earned, ready, -1) - earned[..., :-1]
    items = agenda.item(*np.indices((*agenda.zone.shape, 1), sparse=True)[:2])
    item = jnp.where(rules.may_start_item(items, step), item, -jnp.inf)
    return Entries(
        jnp.pad(shared, ((0, 0), (0, 1), (0, 0), (0, 0)), constant_values=-jnp.inf),
        jnp.pad(item, ((0, 0), (0, 1), (0, 1)), constant_values=-jnp.inf),
    )


@jax.jit
def safe_model(model: DayModel, exact: Bool[ArrayLike, ""] = False) -> SafeModel:
    """Add to a day model the deadlines that keep a person out of dead ends.

    Args:
        model: The result of `day_model`.
        exact: Whether everyone's deadlines allow for chains of free activities on the way. By
            default they count on direct trips, except for persons who then have no feasible day.

    Returns:
        The `params` of `SafeDayEnv`. Its `feasible` says which persons have a feasible day.

    Raises:
        InputError: If the rules limit how long a stay may last.
    """
    if model.rules.ends is not None:
        raise InputError("the learners need rules that let any stay go on, and these limit some")
    entries, rows = _entries(model), jnp.arange(len(model.persons.home))
    direct = partial(deadlines, model, entries, exact=False)
    found = lax.map(direct, rows, batch_size=min(len(rows), 64))

    def widen(own: tuple[Array, Deadlines]) -> Deadlines:
        row, direct = own
        needed = exact | (direct.home[0] < 0)
        return lax.cond(needed, lambda: deadlines(model, entries, row, True), lambda: direct)

    return SafeModel(model, entries, lax.map(widen, (rows, found)))
