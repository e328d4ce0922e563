"""The arrays that describe a region and its utilities.

Axes: `purposes` is home, then the free activities. `activities` is the same, followed by the names
that only agendas use. `classes` is "no vehicle", then each vehicle. `items` is the longest agenda.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax.struct import PyTreeNode, field
from jaxtyping import Array, Float, Int, Shaped

from ddcm_jax.core.arrays import AnyArray
from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import Clock
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.rules import Rules

EVERYONE = "all"
CLASS_PREFIX = "class:"  # tells a latent class from a segment, as the owner of a parameter's row


class Parameters(PyTreeNode):
    """A table of utility parameters, as a pytree.

    `parameters[name]` is each segment's value, or 0 if the table has no such row.

    Attributes:
        names: The parameters' names.
        base: Each parameter's value for everyone.
        by_segment: What each segment adds to the base.
        by_class: What each latent class adds to it, or None if there are none.
    """

    names: tuple[str, ...] = field(pytree_node=False)
    base: Float[AnyArray, "names"]
    by_segment: Float[AnyArray, "names segments"]
    by_class: Float[AnyArray, "names latent"] | None = field(default=None, kw_only=True)

    @property
    def table(self) -> Float[np.ndarray, "names owners"]:
        """The columns of `base`, `by_segment` and `by_class`, side by side."""
        parts = (self.base, self.by_segment, self.by_class)
        return np.column_stack([part for part in parts if part is not None])

    def with_table(self, table: Float[np.ndarray, "*batch names owners"]) -> Parameters:
        by_segment, by_class = np.split(table[..., 1:], [self.by_segment.shape[-1]], axis=-1)
        latent = by_class if by_class.shape[-1] else None
        return self.replace(base=table[..., 0], by_segment=by_segment, by_class=latent)

    def in_class(self, number: int) -> Parameters:
        """The values that hold in one latent class."""
        if self.by_class is None:
            return self
        return self.replace(base=self.base + self.by_class[..., number], by_class=None)

    def stack(self, names: Sequence[str]) -> Float[Array, "segments names"]:
        """Look up several parameters at once, as the columns of an array."""
        row_of = {name: row for row, name in enumerate(self.names)}
        rows = np.array([row_of.get(name_key(name), len(row_of)) for name in names], np.int32)
        return jnp.pad(self.base[:, None] + self.by_segment, ((0, 1), (0, 0)))[rows].T

    def __getitem__(self, name: str) -> Float[Array, "segments"]:
        return self.stack([name])[:, 0]


class Utilities(PyTreeNode):
    """The utility of every event of a day, which a utility function returns.

    Attributes:
        trip: The utility of each trip.
        start: The utility of starting home or a free activity.
        rate: The utility per hour of staying there.
        duration: How much that rate grows with each hour past the minimum duration.
        item_start: As `start`, for each person's agenda items.
        item_rate: As `rate`, for each person's agenda items.
        item_duration: As `duration`, for each person's agenda items.
    """

    trip: Float[Array, "segments periods modes zones zones"]
    start: Float[Array, "segments purposes steps zones"]
    rate: Float[Array, "segments purposes steps zones"]
    duration: Float[Array, "segments purposes"]
    item_start: Float[Array, "persons items steps"]
    item_rate: Float[Array, "persons items steps"]
    item_duration: Float[Array, "persons items"]


type UtilityFn = Callable[[Parameters, Region], Utilities]


class Term(NamedTuple):
    """One row of the `terms` table."""

    parameter: str
    part: str
    applies_to: str
    variable: str
    person: str = ""  # a key of `Persons.factors`
    purpose: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether it holds alike for every person and purpose."""
        return not (self.person or self.purpose or self.part == "class")


class Nest(NamedTuple):
    name: str
    modes: tuple[int, ...]


class Stray(NamedTuple):
    """A column that may be an absent one under another name."""

    absent: str
    name: str
    message: str  # for when nothing reads it


class ZoneTimes(NamedTuple):
    """The `zone_times` table, before it is laid on a clock."""

    begins: Float[np.ndarray, "periods"]
    columns: dict[str, Float[np.ndarray, "activities periods zones"]]

    def on(self, clock: Clock) -> dict[str, Float[np.ndarray, "activities steps zones"]]:
        """Each column by step. In continuous time, a step has its mean."""
        if not self.columns:
            return {}
        period = clock.for_rules.period_of_steps(self.begins).reshape(clock.steps, -1)
        share = (period[:, None] == np.arange(len(self.begins))[:, None]).mean(axis=2)
        return {name: share @ column for name, column in self.columns.items()}


@dataclass(frozen=True, eq=False)
class HostData:
    """What kernels never see. It is compared by identity, because it may be very long."""

    person_ids: Shaped[np.ndarray, "persons"]
    parameter_rows: tuple[tuple[str, str], ...]  # name and owner, in the table's order
    # What only estimation and scenarios read, unchecked until then.
    tables: dict[str, Any]
    diaries: Any  # the region's folder, a file, a data frame or None
    strays: Sequence[Stray]
    zone_times: ZoneTimes


class Region(PyTreeNode):
    """All the checked inputs of the day model, as a pytree. `load_region` makes one.

    Attributes:
        zones: The zones' identifiers, in the order of their axis, as are the next five.
        modes: The modes' names.
        vehicles: The vehicles' names, for the classes after the first.
        activities: Home, the free activities, and then the names that only agendas use.
        segments: The segments' names.
        periods: The times at which the skims' periods begin.
        terms: The rows of the `terms` table.
        utility_fn: The function from parameters to `Utilities`.
        clock: The steps of the solver and of `Utilities`, and whether time is continuous.
        precision: "float32" or "float64".
        host: Identifiers and tables that kernels never see.
        discount: The discount factor γ.
        rules: What anybody may do, and how long it takes.
        skims: Each column of the skims.
        zone_columns: Each numeric column of the zones.
        zone_times: Each column of the `zone_times` table.
        persons: The population and its agendas.
        parameters: The utility parameters.
        nests: The nests of modes.
        latent_classes: The latent classes' names.
        purposes_apart: Whether the solver tells all trips apart by their purpose, to count them.
    """

    zones: tuple[str, ...] = field(pytree_node=False)
    modes: tuple[str, ...] = field(pytree_node=False)
    vehicles: tuple[str, ...] = field(pytree_node=False)
    activities: tuple[str, ...] = field(pytree_node=False)
    segments: tuple[str, ...] = field(pytree_node=False)
    periods: tuple[str, ...] = field(pytree_node=False)
    terms: tuple[Term, ...] = field(pytree_node=False)
    utility_fn: UtilityFn = field(pytree_node=False)
    clock: Clock = field(pytree_node=False)
    precision: str = field(pytree_node=False)
    host: HostData | None = field(pytree_node=False)
    discount: float
    rules: Rules
    skims: dict[str, Float[AnyArray, "periods modes zones zones"]]
    zone_columns: dict[str, Float[AnyArray, "zones"]]
    zone_times: dict[str, Float[AnyArray, "activities steps zones"]]
    persons: Persons
    parameters: Parameters
    nests: tuple[Nest, ...] = field(pytree_node=False, default=())
    latent_classes: tuple[str, ...] = field(pytree_node=False, default=())
    purposes_apart: bool = field(pytree_node=False, default=False)

    @property
    def owners(self) -> list[str]:
        """For whom each column of `parameters.table` holds."""
        return [EVERYONE, *self.segments, *(CLASS_PREFIX + name for name in self.latent_classes)]

    @property
    def on_host(self) -> HostData:
        if self.host is None:
            raise AttributeError("identifiers stay on the host; use `region.persons.columns`")
        return self.host

    @property
    def person_ids(self) -> Shaped[np.ndarray, "persons"]:
        return self.on_host.person_ids

    def take_persons(self, rows: Int[np.ndarray, "chosen"]) -> Region:
        """The same region with only these rows of its persons."""
        host = replace(self.on_host, person_ids=self.person_ids[rows])
        return self.replace(persons=self.persons.take(rows), host=host)

    def with_table(self, name: str, table: object) -> Region:
        """The same region with another of the tables that it keeps on the host."""
        return self.replace(host=replace(self.on_host, tables=self.on_host.tables | {name: table}))

    def with_weights(self, weight: Float[np.ndarray, "persons"]) -> Region:
        return self.replace(persons=self.persons.replace(weight=weight))

    def sample_persons(self, count: int) -> Region:
        """The `count` persons with the lowest identifier hashes, in their original order.

        Their weights are scaled to add up to everyone's, so totals still stand for the region.
        """
        sample = self.take_persons(np.sort(self.persons.by_hash[:count]))
        weight = sample.persons.weight.astype(float)
        factor = self.persons.weight.sum(dtype=float) / weight.sum() if weight.any() else 1
        return sample.with_weights(factor * weight)
