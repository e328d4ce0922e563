"""Whole estimations from zeros, with standard errors, through the command."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from profiling.measure import Row, report, run_ddcm

MAX_GRADIENTS = 25


def rows(regions: Sequence[str]) -> Iterator[Row]:
    for name in regions:
        source = Path(name).resolve() if Path(name).is_dir() else name
        with TemporaryDirectory() as folder:
            settings = f"task=estimate region={source} estimate.from_zeros=true hydra.run.dir=out"
            seconds, peak = run_ddcm(settings, folder)
            metrics = json.loads(Path(folder, "out/metrics.json").read_text())
        row = {
            "region": Path(name).name,
            "diaries": f"{metrics['diaries_used']:,}",
            "free parameters": str(metrics["free_parameters"]),
            "gradients": str(metrics["gradients"]),
            "estimating s": f"{metrics['seconds']:.0f}",
            "the whole command, cold s": f"{seconds:.0f}",
            "peak GB": f"{peak:.1f}",
        }
        is_quick = metrics["converged"] and metrics["gradients"] <= MAX_GRADIENTS
        yield row, [f"{name}: not converged in {MAX_GRADIENTS} gradients"] * (not is_quick)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regions", nargs="*", default=["sf25"], help="with diaries")
    report(rows(parser.parse_args().regions))
