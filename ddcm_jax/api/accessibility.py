"""The day's logsum as a measure of accessibility, for one kind of person in every zone."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from ddcm_jax.api.simulation import check_run, time_metrics
from ddcm_jax.core.cells import parse_time
from ddcm_jax.core.errors import InputError, suggestion
from ddcm_jax.core.names import name_key
from ddcm_jax.core.settings import ClockTime, Settings, between, checked
from ddcm_jax.day.clock import DAY_MINUTES
from ddcm_jax.day.persons import Agenda, Persons
from ddcm_jax.day.rules import stay_steps_of
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.work import Work
from ddcm_jax.io.output import Metrics
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.progress import progress_bar


@dataclass
class AccessibilitySettings(Settings):
    """The `accessibility.*` settings, which describe the kind of person."""

    segment: str | None = None
    vehicles: list[str] = field(default_factory=list)
    pairs: bool = True
    activity: str = "work"
    earliest_start: ClockTime = "07:00"
    latest_start: ClockTime = "09:00"
    minutes: Annotated[float, between(0, DAY_MINUTES)] = 480.0


@dataclass(frozen=True, repr=False)
class Accessibility:
    """The logsums that `accessibility` returns. They are −∞ where no day is feasible.

    Attributes:
        homes: For each `home_zone`, the `logsum` of a day without an agenda.
        pairs: For each `home_zone` and `work_zone`, the `logsum` of a working day, or None.
        metrics: The figures that `ddcm` writes to `metrics.json`.
        region: The region.
    """

    homes: pd.DataFrame
    pairs: pd.DataFrame | None
    metrics: Metrics
    region: Region | None = None


def _position(setting: str, name: str, known: tuple[str, ...], advice: str = "") -> int:
    if name_key(name) not in (keys := [name_key(own) for own in known]):
        hint = suggestion(name, known) or f" It has {', '.join(known) or 'none'}."
        raise InputError(f"accessibility.{setting}: the region has no {name!r}.{hint}{advice}")
    return keys.index(name_key(name))


def _agenda(
    region: Region, settings: AccessibilitySettings, zone: Int[np.ndarray, "persons"]
) -> Agenda:
    """One item in each person's zone, and none where that is −1."""
    clock, activity = region.rules.clock, 1
    if settings.pairs:
        advice = " To do without a working day, set accessibility.pairs=false."
        activity += _position("activity", settings.activity, region.activities[1:], advice)
    earliest = clock.since_start(parse_time(settings.earliest_start))
    latest = clock.deadline(parse_time(settings.latest_start))
    if not earliest <= latest <= DAY_MINUTES:
        raise InputError(
            f"accessibility.latest_start: {settings.latest_start} is not between earliest_start "
            f"and the day's end at {region.clock.label(region.clock.steps)}"
        )
    first, last = clock.window_steps(earliest, latest)
    shape = (len(zone), 1)
    return Agenda(
        length=(zone >= 0).astype(np.int32),
        activity=np.full(shape, activity * settings.pairs, np.int32),
        zone=zone.clip(0)[:, None],
        first_start=np.full(shape, first),
        last_start=np.full(shape, last),
        min_steps=np.full(shape, stay_steps_of(clock, settings.minutes), np.int32),
        preferred_start=np.full(shape, (earliest + latest) / 2),
    )


def accessibility(
    region: Region, *, batch_size: int | None = None, progress: bool = False, **settings: object
) -> Accessibility:
    """Compute the day's logsum for every home zone, and for every pair of home and work zone.

    This is activity-based accessibility, after Dong, Ben-Akiva, Bowman and Walker (2006).

    Args:
        region: The region. Its persons give only the means of their columns.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.
        **settings: The person's `segment` and `vehicles`. Whether `pairs` are wanted, and their
            agenda item's `activity`, `earliest_start`, `latest_start` and `minutes`.

    Returns:
        The logsums.
    """
    chosen = checked("accessibility", settings, AccessibilitySettings)
    zones = len(region.zones)
    given, real = region, region.persons
    segment = int(np.bincount(real.segment, real.weight).argmax())
    if chosen.segment is not None:
        segment = _position("segment", chosen.segment, region.segments)
    owned = [0, *(1 + _position("vehicles", name, region.vehicles) for name in chosen.vehicles)]
    work, home = np.indices((1 + zones * chosen.pairs, zones), np.int32).reshape(2, -1)
    alike = real.segment == segment
    factors = {name: own[alike].mean() for name, own in real.factors.items()}
    for number, vehicle in enumerate(region.vehicles, 1):
        if (column := f"has_{name_key(vehicle)}") in factors:
            factors[column] = float(number in owned)
    persons = Persons(
        identifier_hash=np.zeros((len(home), 2), np.uint32),
        segment=np.full(len(home), segment, np.int32),
        home=home,
        owns=np.tile(np.isin(np.arange(region.rules.classes), owned), (len(home), 1)),
        weight=np.ones(len(home)),
        columns={name: np.full(len(home), own[alike].mean()) for name, own in real.columns.items()},
        agenda=_agenda(region, chosen, work - 1),
        factors={name: np.full(len(home), own) for name, own in factors.items()},
    )
    host = replace(region.on_host, person_ids=np.arange(len(home)))
    check_run(
        region := region.replace(
            persons=persons, host=host, rules=region.rules.replace(sites=None)
        ),
        batch_size,
    )
    with progress_bar(len(home), progress, unit=" persons") as bar:
        outcome = solve_population(region, Work(bar.update), batch_size)
    logsum: Float[np.ndarray, "works zones"] = outcome.logsum.reshape(-1, zones)
    index = pd.MultiIndex.from_product([region.zones] * 2, names=["home_zone", "work_zone"])
    metrics: Metrics = {
        "segment": region.segments[segment],
        "infeasible": len(outcome.reasons),
        "seconds": outcome.timing.seconds,
        "compile_seconds": outcome.timing.compile_seconds,
        **time_metrics(region.clock),
        "device": device_name(),
    }
    return Accessibility(
        pd.DataFrame({"home_zone": region.zones, "logsum": logsum[0]}),
        pd.DataFrame({"logsum": logsum[1:].T.ravel()}, index).reset_index()
        if chosen.pairs
        else None,
        metrics,
        given,
    )
