"""Some of a region's persons, as the chunks that the exact kernels take."""

import numpy as np
from jaxtyping import Int

from ddcm_jax.core.arrays import take_rows
from ddcm_jax.day.chunk_utility import OwnUtilities
from ddcm_jax.day.exact.arithmetic import Arithmetic
from ddcm_jax.day.exact.links import Chunk
from ddcm_jax.day.exact.plan import Plan
from ddcm_jax.day.exact.tables import Tables, make_tables
from ddcm_jax.day.persons import Persons
from ddcm_jax.day.slack import Gaps, Slack
from ddcm_jax.day.types import Region
from ddcm_jax.engine.layout import lay_out
from ddcm_jax.engine.loop import padded_rows
from ddcm_jax.engine.work import Work


class Population:
    """`chunks` lists rows of the region's persons with their plans. `shared` is all the rest."""

    def __init__(
        self,
        arithmetic: Arithmetic,
        region: Region,
        slack: Slack,
        rows: Int[np.ndarray, "some"],
        batch_size: int | None,
        work: Work,
    ) -> None:
        self.persons, self.slack, self.tight = region.persons, slack, slack.gaps.tight
        self.tables = make_tables(region)
        persons, tight = self.persons.take(rows), self.tight[slack.row[rows]]
        limits = (batch_size, work.derivatives, work.max_persons, work.always_meets)
        groups, swept = take_rows((work.groups, work.swept), rows)
        self.layout = lay_out(arithmetic, self.tables, persons, tight, *limits, groups, swept)
        self.chunks = [(rows[own], plan) for own, plan in self.layout.chunks]
        discount = np.dtype(arithmetic.dtype).type(region.discount)
        self.shared = region.replace(host=None, persons=self.persons.take([0]), discount=discount)

    def padded(
        self, rows: Int[np.ndarray, "chunk"], plan: Plan
    ) -> tuple[Persons, Plan, Gaps | None]:
        """One chunk's arrays, in the shapes that all share."""
        rows = padded_rows(rows, self.layout.persons)
        gaps = take_rows(self.slack.gaps, self.slack.row[rows]) if self.tight.any() else None
        return self.persons.take(rows), plan.padded(self.layout.persons, self.layout.batches), gaps

    def chunk_of(
        self, part: Region, tables: Tables, own: OwnUtilities, plan: Plan, gaps: Gaps | None
    ) -> Chunk:
        persons = part.persons.replace(columns={}, factors={})
        if tables.behaviour.classes > persons.owns.shape[1]:
            vehicle = np.s_[:, np.array(tables.behaviour.class_vehicle)]
            owns, borrows = take_rows((persons.owns, persons.borrows), vehicle)
            persons = persons.replace(owns=owns, borrows=borrows)
        return Chunk(tables, part.discount, persons, own, plan, gaps, bool(self.tight[:, 0].any()))
