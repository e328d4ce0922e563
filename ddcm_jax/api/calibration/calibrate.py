"""Calibrate by Newton's method: the totals are exact, and their slopes come from drawn days."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ddcm_jax.api.calibration.constants import Constants
from ddcm_jax.api.simulation import check_run, time_metrics
from ddcm_jax.core.errors import InputError
from ddcm_jax.day.types import Region
from ddcm_jax.engine.exact import solve_population
from ddcm_jax.engine.features import drawn_features
from ddcm_jax.engine.trip_totals import ExpectingBySegment
from ddcm_jax.io.estimates import parameter_table, search_space
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.folder import TableSource
from ddcm_jax.io.output import Metrics
from ddcm_jax.io.targets import Targets, read_targets
from ddcm_jax.runtime.devices import device_name
from ddcm_jax.runtime.journal import work_seconds
from ddcm_jax.runtime.progress import progress_bar

TOLERANCE, MAX_PASSES = 1e-3, 10
MAX_STEP = 3.0  # in utility, of one constant or of a typical day that has its feature
DRAWN_DAYS, DRAWN_PERSONS = 30_000, 4_000
NEAR = 0.1  # a relative error below which the last slopes are kept


@dataclass(frozen=True, repr=False)
class Calibration:
    """The constants that meet the targets, as `calibrate` returns them.

    Attributes:
        region: The region with the calibrated parameters.
        parameters: Its whole parameter table, with each row's `change`.
        targets: Each `target` beside the model's value `before` and `after`, and what was moved.
        metrics: The figures that `ddcm` writes to `metrics.json`.
    """

    region: Region
    parameters: pd.DataFrame
    targets: pd.DataFrame
    metrics: Metrics


def _counted(region: Region, targets: Targets) -> Bool[np.ndarray, "2 targets segments columns"]:
    """The cells of `ExpectingBySegment` that each target adds up, and that it is a share of."""
    modes, column = len(region.modes), np.arange(len(region.modes) + len(region.activities) + 24)
    first = {"mode": 0, "purpose": modes, "hour": modes + len(region.activities)}
    own = [
        column == first[by] + at if by in first else column < modes
        for by, at in zip(targets.by, targets.position, strict=True)
    ]
    among = targets.segments | np.equal(targets.by, "segment")[:, None]
    whole = (among & targets.is_share[:, None])[:, :, None] & (column < modes)
    return np.stack([targets.segments[:, :, None] & np.array(own)[:, None], whole])


def _slopes(
    region: Region,
    constants: Constants,
    counted: Bool[np.ndarray, "2 targets segments columns"],
    batch_size: int | None,
) -> tuple[Float[np.ndarray, "targets targets"], Float[np.ndarray, "targets"]]:
    """The slopes of the targets' logarithms by their constants, and each feature's size."""
    persons, days = region.persons, max(DRAWN_DAYS // len(region.person_ids), 2)
    features, trips, _ = drawn_features(region, constants.changes(), days, 0, batch_size)
    size = np.sqrt((features**2).sum(axis=(0, 1)) / np.count_nonzero(features, axis=(0, 1)).clip(1))
    features = (features - features.mean(axis=1, keepdims=True)) * days / (days - 1)
    modes, hour = len(region.modes), region.rules.clock.hour(trips.depart)
    columns = (trips.mode, modes + trips.activities(region), modes + len(region.activities) + hour)
    of_trip = np.column_stack([features[trips.person, trips.day], np.ones(len(hour))])
    sums = np.zeros((*counted.shape[2:], of_trip.shape[1]))
    for column in columns:
        np.add.at(
            sums,
            (persons.segment[trips.person], column),
            persons.weight[trips.person, None] * of_trip,
        )
    sums = np.tensordot(counted, sums, 2)
    # A trip that is too rare to be drawn responds to its own constant alone, with a slope of 1.
    one_trip = persons.weight.mean()
    own = (sums[0, :, :-1] + one_trip * np.eye(len(size))) / (sums[0, :, -1:] + one_trip)
    return own - sums[1, :, :-1] / (sums[1, :, -1:] + one_trip), np.where(size > 0, size, 1)


def calibrate(
    region: Region, targets: TableSource, *, batch_size: int | None = None, progress: bool = False
) -> Calibration:
    """Move constants until the expected trips match observed totals or shares, within 0.1%.

    Args:
        region: The region, without discounting. Totals use its persons' weights.
        targets: The observed totals and shares, as a file or a frame.
        batch_size: How many persons to solve at a time. None chooses automatically.
        progress: Whether to show a progress bar.

    Returns:
        The new parameters. A target that ten passes cannot meet raises `InputError` instead.
    """
    check_run(region, batch_size)
    if region.discount < 1:
        raise InputError("model.discount: calibration needs a discount of 1")
    started, wanted = work_seconds(), read_targets(region, targets)
    constants, counted = Constants(region, wanted), _counted(region, wanted)
    amounts, history = np.zeros(len(wanted.value)), []
    step, errors = amounts, [np.zeros(0)]
    with progress_bar(None, progress, desc="calibrating", unit=" persons") as bar:
        for _ in range(MAX_PASSES):
            region = constants.moved_by(amounts := amounts + step)
            outcome = solve_population(
                region, work := ExpectingBySegment(region, bar.update), batch_size
            )
            own, whole = np.tensordot(counted, work.by_segment, 2)
            for row in np.flatnonzero(own <= 0)[:1]:
                wanted.table.fail(
                    "this target cannot be met, because nobody can make such a trip", int(row)
                )
            history.append(own / np.where(wanted.is_share, whole, 1))
            errors.append(error := np.log(wanted.value / history[-1]))
            if (worst := np.abs(history[-1] / wanted.value - 1)).max() <= TOLERANCE:
                break
            if len(history) == 1 or np.abs(error).max() > NEAR:
                drawn = region.take_persons(
                    np.flatnonzero(np.isfinite(outcome.logsum))
                ).sample_persons(DRAWN_PERSONS)
                slopes, size = _slopes(drawn, constants, counted, batch_size)
            else:  # Broyden's update
                slopes += (
                    np.outer(errors[-2] - error - slopes @ step, step * size**2)
                    / ((step * size) ** 2).sum()
                )
            # Shares that add up to 1 leave a direction free, along which this does not move.
            step = np.linalg.lstsq(slopes / size, error, rcond=5e-3)[0]
            step = step * min(1, MAX_STEP / max(np.abs(step).max(), 1e-9)) / size
        else:
            row = int(worst.argmax())
            wanted.table.fail(
                f"this target cannot be met: after {MAX_PASSES} passes the model gives "
                f"{history[-1][row]:.6g} against {wanted.value[row]:.6g}. It may contradict the "
                f"others, or hardly depend on {constants.labels[row]}",
                row,
            )

    table = search_space(region).astype({"fixed": int})
    table["change"] = table.value - search_space(constants.region).value
    table = parameter_table(table)
    named = {name: wanted.table.cells(name, "") for name in ("by", "name", "segment")}
    values = {
        "measure": np.where(wanted.is_share, "share", "trips"),
        "target": wanted.value,
        "before": history[0],
        "after": history[-1],
    }
    metrics: Metrics = {
        "targets": len(amounts),
        "passes": len(history),
        "largest_error": float(worst.max()),
        "seconds": work_seconds() - started,
        **time_metrics(region.clock),
        "device": device_name(),
    }
    met = pd.DataFrame(named | values | {"parameter": constants.labels, "change": amounts})
    return Calibration(
        region.with_table("parameters", frame_table("the calibration", table)), table, met, metrics
    )
