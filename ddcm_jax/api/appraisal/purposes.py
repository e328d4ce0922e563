"""The part of a scenario's welfare that each purpose's trips gain, by the rule of a half."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.behaviour import Behaviour
from ddcm_jax.day.chunk_utility import chunk_utilities
from ddcm_jax.day.latent import class_regions
from ddcm_jax.day.marginal import utility_of_money
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.engine.loop import Advance


@jax.jit
def _trip_utility(region: Region) -> Float[Array, "periods modes activities zones zones"]:
    by_way = chunk_utilities("float64", region, region.persons.segment[0]).shared.trip
    return by_way[:, Behaviour.of(region).way_of]


class _Attributing(Expecting):
    """Multiplies one side's flows by the changes in their utility."""

    def __init__(self, region: Region, sides: list[Region], advance: Advance) -> None:
        super().__init__(region, advance)
        self.groups = tuple(Behaviour.of(own).kinds(own.persons) for own in sides)
        self.sides = [[*class_regions(own.replace(host=None))] for own in sides]
        self.money = [*map(utility_of_money, self.sides[0])]
        self.in_both = (sides[0].rules.exists & sides[1].rules.exists)[:, :, None]
        self.gains = np.zeros((len(region.activities), 2))

    def add(self, rows: Int[np.ndarray, "trusted"], found: Any) -> None:
        regions = (own[self.latent] for own in self.sides)
        with jax.enable_x64():
            before, after = (
                _trip_utility(own.replace(persons=own.persons.take(rows[:1]))) for own in regions
            )
            change = np.nan_to_num(np.asarray(after - before) * self.in_both, posinf=0, neginf=0)
        gain = (found[1][:, self.behaviour.way_of] * change).sum(axis=(0, 1, 3, 4))
        self.gains += gain[:, None] / [1, self.money[self.latent][rows[0]]]


def check_same_axes(base: Region, scenario: Region) -> None:
    for axis in ("zones", "modes", "activities", "periods"):
        if getattr(base, axis) != getattr(scenario, axis):
            raise InputError(f"by: welfare by purpose needs the base's {axis}, in the same order")


def gains_by_purpose(
    sides: list[Region], advance: Advance, batch_size: int | None
) -> Float[np.ndarray, "activities 2"]:
    """In utility and in money: each trip's change in utility, times the mean of its two flows."""
    attributing = partial(_Attributing, sides=sides, advance=advance)
    works = [attributing(own.replace(purposes_apart=True)) for own in sides]
    for work in works:
        solve_population(work.region, work, batch_size)
    return (works[0].gains + works[1].gains) / 2
