"""Compare several estimations of one survey, with tests that hold under weights."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from ddcm_jax.api.estimation.estimate import Estimate
from ddcm_jax.api.estimation.scoring import per_diary
from ddcm_jax.core.errors import InputError
from ddcm_jax.core.names import name_key
from ddcm_jax.day.utility import KNOT, LENGTH_KNOT
from ddcm_jax.io.estimates import label
from ddcm_jax.io.files import frame_table
from ddcm_jax.io.folder import Columns, read_tables, table_files
from ddcm_jax.io.parameters import row_owners

COUNTS = ("weight", "held_out", "diaries", "trips")
FILES: Columns = {
    "parameters": (("parameter", "value", "fixed"), ()),
    "covariance": (("parameter",), ()),
    "person_fit": (("person", "household", *COUNTS, "log_likelihood"), ()),
}


class _Run(NamedTuple):
    parameters: pd.DataFrame  # `value` and `free`, by label
    covariance: pd.DataFrame
    scores: pd.DataFrame  # by person


def _read(name: str, source: Estimate | str | PathLike[str]) -> _Run:
    if isinstance(source, Estimate):
        frames = (source.parameters, source.covariance.reset_index(), source.persons)
        tables = {key: frame_table(name, own) for key, own in zip(FILES, frames, strict=True)}
    elif (folder := Path(source).expanduser()).is_dir():
        tables = read_tables({**table_files(folder, FILES)}, str(folder), FILES, ["covariance"])
    else:
        raise InputError(f"runs: {str(source)!r} is not the folder of an estimation")
    rows, matrix, persons = tables.values()
    labels = [
        name_key(label(*row)) for row in zip(rows.cells("parameter"), row_owners(rows), strict=True)
    ]
    parameters = {"value": rows.numbers("value", signed=True), "free": ~rows.flags("fixed")}
    matrix.require(covered := [*map(name_key, matrix.cells("parameter"))])
    covariance = {own: matrix.numbers(own, signed=True) for own in covered}
    scores = {own: persons.numbers(own, signed=True) for own in (*COUNTS, "log_likelihood")}
    return _Run(
        pd.DataFrame(parameters, labels),
        pd.DataFrame(covariance, covered),
        pd.DataFrame(
            scores | {"household": persons.cells("household")}, persons.identifiers("person")
        ).sort_index(),
    )


def _curve(name: str) -> str | None:
    return name.rpartition(".")[0] if KNOT.fullmatch(name) or LENGTH_KNOT.fullmatch(name) else None


def _wald(first: _Run, run: _Run) -> dict[str, float]:
    """Test the restrictions that make a run the first one, if they only set some of its rows."""
    old, new = first.parameters, run.parameters
    freed = new.index[new.free & ~new.index.isin(old.index[old.free])]
    absent = new.index.difference(old.index)
    restricted = old.value.reindex(new.index).fillna(
        pd.Series(new.index.str.endswith(".scale") * 1.0, new.index)
    )
    is_nested = old.index.isin(new.index).all() and new.free[old.index[old.free]].all()
    if (
        not (is_nested and len(freed) and freed.isin(run.covariance.index).all())
        or (restricted != new.value)[~new.free].any()
        or {*map(_curve, absent)} & {*map(_curve, old.index)} - {None}  # its null value is not 0
        or absent.str.contains("[class:", regex=False).any()  # then memberships have no null value
    ):
        return {}
    change = (new.value - restricted)[freed].to_numpy()
    statistic = change @ np.linalg.lstsq(run.covariance.loc[freed, freed], change)[0]
    return {
        "wald": statistic,
        "restrictions": len(freed),
        "wald_p": scipy.stats.chi2.sf(statistic, len(freed)),
    }


def compare_estimates(runs: Mapping[str, Estimate | str | PathLike[str]]) -> pd.DataFrame:
    """Tabulate several estimations of the same diaries, and test each against the first.

    A likelihood ratio has no χ² distribution under weights or clusters, so neither test is one.

    Args:
        runs: Results of `estimate`, or the folders of `task=estimate`, by name.

    Returns:
        A row for each run, with its fit, its `gain` per diary over the first, and a `wald`
        test if the first is a restriction of it. The gain is on any held-out households.
    """
    if len(runs) < 2:
        raise InputError("runs: give at least two estimations, as in runs=[runs/plain,runs/nested]")
    read = {name: _read(name, source) for name, source in runs.items()}
    (first_name, first), rows = next(iter(read.items())), []
    for name, run in read.items():
        scores = run.scores
        ours, theirs = (own[[*COUNTS]].round(6) for own in first.scores.align(scores))
        for person in ours.index[(ours != theirs).any(axis=1)][:1]:
            raise InputError(
                f"runs: {name} and {first_name} differ in diaries, weights or holdout, as for "
                f"the person {person!r}, so their likelihoods cannot be compared"
            )
        fitted, held = scores[scores.held_out == 0], scores[scores.held_out > 0]
        row = {"run": name, "free_parameters": int(run.parameters.free.sum())}
        row["log_likelihood_per_diary"] = per_diary(fitted, fitted.log_likelihood)[0]
        if len(held):
            row["holdout_log_likelihood_per_diary"] = per_diary(held, held.log_likelihood)[0]
        if run is not first:
            judged = held if len(held) else fitted
            gain, error = per_diary(
                judged, judged.log_likelihood - first.scores.log_likelihood[judged.index]
            )
            row |= {"gain": gain, "gain_std_error": error, **(wald := _wald(first, run))}
            if error > 0 and (len(held) or not wald):  # in the sample, a restriction can only lose
                row["gain_p"] = 2 * scipy.stats.norm.sf(abs(gain) / error)
        rows.append(row)
    return pd.DataFrame(rows)
