"""Progress bars, which appear only once a task has taken a while."""

import math
from typing import Any

from tqdm import tqdm

from ddcm_jax.training.driver import Budget


def progress_bar(total: float | None, shown: bool, **style: Any) -> tqdm:
    return tqdm(total=total, delay=2, mininterval=0.5, leave=False, disable=not shown, **style)


def training_bar(budget: Budget, shown: bool) -> tqdm:
    total = budget.rounds if budget.seconds == math.inf else None
    style = "{l_bar}{bar}| {elapsed}<{remaining}" if total else "{n:.0f} iterations, {elapsed}"
    return progress_bar(total, shown, desc="training", bar_format=style)
