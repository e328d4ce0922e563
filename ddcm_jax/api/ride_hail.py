"""A fleet from a region's expected ride-hail trips."""

import numpy as np

from ddcm_jax.api.simulation import check_run, time_metrics
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import checked
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.expectations import Expecting
from ddcm_jax.io.importers.demand import DemandSettings, Sums, fleet_from, group_zones
from ddcm_jax.io.importers.imported import Imported
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.places import any_places
from ddcm_jax.io.skims import MAX_SKIM_CELLS
from ddcm_jax.runtime.progress import persons_bar

TRACE = 1e-12  # of a trip, so that a pair which nobody uses still has its skim's time


def make_fleet(
    region: Region,
    mode: str = "ride_hail",
    *,
    cars: int | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    **demand: object,
) -> Imported:
    """Make a fleet whose demand is a region's exact expected trips by one mode.

    Args:
        region: The region whose trips become requests.
        mode: The mode that the fleet serves.
        cars: The fleet's size. None gives a quarter more than riders keep busy at the peak.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.
        **demand: Any of `start`, `end`, `period_minutes`, `scale` and `groups`.

    Returns:
        The tables for `load_fleet`, with a summary.
    """
    check_run(region, batch_size)
    settings = checked("demand", demand, DemandSettings)
    clock = region.rules.clock
    rules = region.rules
    if name_key(mode) not in (keys := [name_key(name) for name in region.modes]):
        raise InputError(f"mode: the region has no mode {mode!r}.{suggestion(mode, region.modes)}")
    start, edges = settings.edges(clock.day_start)
    if not clock.continuous and ((start - clock.day_start + edges) % clock.step_minutes).any():
        raise InputError(
            f"demand: its periods must lie on the region's steps of {clock.step_minutes} minutes"
        )
    periods, own = len(edges) - 1, keys.index(name_key(mode))
    group, zones = group_zones(region.zones, settings.groups, periods)
    places, _ = any_places(region.on_host.tables["zones"])

    # Flows come by the skims' periods, so those are cut at the fleet's.
    minute = (clock.day_start + clock.elapsed - start) % DAY_MINUTES
    both = rules.period * len(edges) + np.searchsorted(edges, minute, side="right") - 1
    pairs, new = np.unique(both, return_inverse=True)
    old, period = np.divmod(pairs, len(edges))
    if len(old) * rules.travel_steps[0].size > MAX_SKIM_CELLS:
        raise InputError(
            f"demand.period_minutes: {periods} periods of these skims are past the limit of "
            f"{MAX_SKIM_CELLS:,} cells"
        )
    new_period = new.ravel().astype(np.int32)
    cut = region.replace(
        periods=tuple(region.periods[at] for at in old),
        rules=rules.replace(period=new_period, travel_steps=rules.travel_steps[old]),
        skims={name: column[old] for name, column in region.skims.items()},
    )
    with persons_bar(region.person_ids, progress) as bar:
        work = Expecting(cut, bar.update)
        outcome = solve_population(cut, work, batch_size)

    member = (group == np.arange(len(zones))[:, None]) * 1.0
    sums = np.zeros((3, periods + 1, len(zones), len(zones)))
    for at, flows, later in zip(old, work.flows[:, own], period, strict=True):
        skims = {name: column[at, own] for name, column in region.skims.items()}
        riding = np.maximum(skims["minutes"] - skims.get("wait", 0), 0.01)
        trips = np.maximum(flows, TRACE) * (rules.travel_steps[at, own] >= clock.shortest_trip)
        totals = np.stack([trips, trips * riding, trips * skims.get("cost", 0)])
        sums[:, later] += member @ totals @ member.T
    everything, kept = work.flows[:, own].sum(), sums[0, :periods].sum()
    if kept < 1e-3:
        raise InputError(f"mode: nobody goes by {mode} in those hours and zones")
    used = f"{kept:,.1f} of them in these hours and zones"
    lines = [f"{everything:,.1f} trips a day by {mode}, {used}."]
    lines.append(f"The day is modelled in {region.clock.description}.")
    if outcome.reasons:
        lines.append(f"{len(outcome.reasons):,} persons have no feasible day, and make none.")
    trips, minutes, fares = sums[:, :periods]
    found = Sums(trips, minutes, fares.clip(0) if fares.any() else None)
    metrics: Metrics = {"expected_trips": float(everything), **time_metrics(region.clock)}
    places = places and places.grouped(group, zones)
    return fleet_from(found, zones, settings, clock.day_start, cars, lines, metrics, places)
