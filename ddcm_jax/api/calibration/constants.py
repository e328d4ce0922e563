"""Which rows of the parameter table each target moves."""

import re

import jax
import numpy as np
from jaxtyping import Float

from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.day.clock import format_time
from ddcm_jax.day.types import EVERYONE, Parameters, Region
from ddcm_jax.day.utility import KNOT, knots_by_curve
from ddcm_jax.io.estimates import Cells
from ddcm_jax.io.parameters import set_parameters
from ddcm_jax.io.targets import Targets


def _hour_knots(region: Region, hour: int) -> list[str]:
    """An hour's constant: a knot of every activity's start curve, in the hour's middle."""
    time = format_time(region.clock.day_start + 60 * hour + 30).replace(":", "")
    return [f"{name_key(activity)}.start.h{time}" for activity in region.activities]


def _usual_names(region: Region, by: str, position: int) -> list[str]:
    if by == "hour":
        return _hour_knots(region, position)
    owners = {"mode": region.modes, "purpose": region.activities}
    chosen = [owners[by][position]] if by in owners else region.modes
    return [f"{name_key(name)}.constant" for name in chosen]


def _with_knots(region: Region, names: list[str]) -> tuple[Region, dict[str, str]]:
    """Add knots without changing any curve. It also gives the name that each has in the table."""
    old, added, own_name = region.parameters, {}, {}
    curves = knots_by_curve(old.names, region.clock)
    table = old.table
    for curve, wanted in knots_by_curve(names, region.clock).items():
        known = dict(curves.get(curve, []))
        values = table[[old.names.index(name) for name in known.values()]].T
        for time, name in wanted:
            own_name[name] = known.get(time, name)
            if time not in known:
                added[name] = [np.interp(time, [*known], own) if known else 0 for own in values]
    for column, segment in enumerate(region.owners):
        rows = {name: own[column] for name, own in added.items() if own[column] or not column}
        region = set_parameters(region, rows, segment) if rows else region
    return region, own_name


class Constants:
    """One direction among the parameters for each target. `region` has the rows to move."""

    def __init__(self, region: Region, targets: Targets) -> None:
        chosen = zip(targets.parameter, targets.by, targets.position, strict=True)
        names = [[own] if own else _usual_names(region, by, at) for own, by, at in chosen]
        if any(
            by == "hour" and not own for by, own in zip(targets.by, targets.parameter, strict=True)
        ):
            # With a knot in every hour, moving one leaves the rest of the day alone.
            region, _ = _with_knots(
                region, [name for hour in range(24) for name in _hour_knots(region, hour)]
            )
        moved = []
        for row, (own, segments) in enumerate(zip(names, targets.segments, strict=True)):
            segment = EVERYONE if segments.all() else region.segments[segments.argmax()]
            try:
                region, renamed = _with_knots(
                    region, [name for name in own if KNOT.fullmatch(name)]
                )
                rows = [(renamed.get(name, name), segment) for name in own]
                if absent := [
                    name for name, _ in rows if (name, segment) not in region.on_host.parameter_rows
                ]:
                    region = set_parameters(region, dict.fromkeys(absent, 0), segment)
            except InputError as error:
                targets.table.fail(str(error).partition(": ")[2], row)
            moved.append(rows)
        self.region = region
        self.cells = Cells(region, dict.fromkeys(row for own in moved for row in own))
        self.directions = np.array(
            [[row in own for row in self.cells.rows] for own in moved], float
        )
        self.labels = [
            own[0][0]
            if len(own) == 1
            else re.sub(r".*?(?=\.(start|constant))", "*", own[0][0], count=1)
            for own in moved
        ]

    def changes(self) -> Parameters:
        """The directions, stacked along a first axis."""
        return jax.tree.map(
            lambda units: np.tensordot(self.directions, units, 1), self.cells.units()
        )

    def moved_by(self, amounts: Float[np.ndarray, "targets"]) -> Region:
        values = self.cells.read(self.region.parameters) + amounts @ self.directions
        return self.region.replace(parameters=self.cells.written(values))
