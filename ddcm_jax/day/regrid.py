"""Move a region in continuous time to another resolution, or to the grid."""

from dataclasses import replace

import jax
import numpy as np

from ddcm_jax.core.errors import InputError
from ddcm_jax.day.clock import GRID_MINUTES
from ddcm_jax.day.rules import make_rules, stay_steps_of, travel_steps_of
from ddcm_jax.day.types import Region


def at_resolution(region: Region, minutes: float) -> Region:
    """The same continuous model, computed in steps of another length."""
    clock = replace(region.clock, step_minutes=minutes)
    return region.replace(clock=clock, zone_times=region.on_host.zone_times.on(clock))


def on_grid(region: Region) -> Region:
    """The region as `step_minutes=15` would load it, unless it is on a grid already."""
    if not region.clock.continuous:
        return region
    if isinstance(region.rules.period, jax.Array) or region.host is None:
        raise InputError("under jit, the step kernels need a region loaded with step_minutes")
    rules, agenda, seconds = region.rules, region.persons.agenda, 60 * GRID_MINUTES
    clock = replace(region.clock, step_minutes=GRID_MINUTES, continuous=False)
    grid_rules = make_rules(
        clock,
        rules.period[::seconds],
        travel_steps_of(clock, region.skims["minutes"], rules.exists),
        rules.mode_class,
        rules.open[1:, ::seconds],
        rules.present[1:],
        np.array(rules.min_steps[1:]) / 60,
    )
    first, last = clock.window_steps(agenda.first_start / 60, agenda.last_start / 60)
    min_steps = stay_steps_of(clock, agenda.min_steps / 60).astype(np.int32)
    agenda = agenda.replace(first_start=first, last_start=last, min_steps=min_steps)
    return region.replace(
        clock=clock,
        rules=grid_rules,
        zone_times=region.on_host.zone_times.on(clock),
        persons=region.persons.replace(agenda=agenda),
    )
