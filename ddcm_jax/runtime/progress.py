"""Progress bars, which appear only once a task has taken a while."""

import math
from collections.abc import Sized
from typing import Any

from tqdm import tqdm


def progress_bar(total: float | None, shown: bool, **style: Any) -> tqdm:
    return tqdm(total=total, delay=2, mininterval=0.5, leave=False, disable=not shown, **style)


def training_bar(rounds: int, seconds: float, shown: bool) -> tqdm:
    total = rounds if seconds == math.inf else None
    style = "{l_bar}{bar}| {elapsed}<{remaining}" if total else "{n:.0f} iterations, {elapsed}"
    return progress_bar(total, shown, desc="training", bar_format=style)


def persons_bar(persons: Sized, shown: bool) -> tqdm:
    return progress_bar(len(persons), shown, unit=" persons")
