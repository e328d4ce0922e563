"""Recognise the numbers that stand for no answer or no path, such as −9 and 9999."""

import re

import numpy as np
from jaxtyping import Float

CODE = re.compile(r"9{2,}[6-9](\.9+)?|8{3,}|7{3,}|32767|65535|21474836\d\d|42949672\d\d")
NEGATIVE_CODE = re.compile(r"[1-9]|9+[6-9](\.9+)?|8+|7+|32768|21474836\d\d")
APART, HUGE = 3, 1e6
MIN_LEVELS = 10  # among fewer values, −1 may be meant


def _text(number: float) -> str:
    return f"{number:.2f}".rstrip("0").removesuffix(".")


def codes_among(values: Float[np.ndarray, "*cells"], least: float = 997) -> list[float]:
    """List the extreme values that look like codes, and from `least` on if they are positive.

    A negative code counts only if no other value is negative, and one of three digits only if it
    lies far above the rest.
    """
    negative, found = np.unique(values[values < 0]).tolist(), list[float]()
    if all(NEGATIVE_CODE.fullmatch(_text(-own)) or own <= -HUGE for own in negative):
        is_scale = max(negative, default=-9) > -7 and len(np.unique(values)) <= MIN_LEVELS
        found += [] if is_scale else negative
    top = values.max(initial=0, where=np.isfinite(values))
    while top >= least and (top >= HUGE or CODE.fullmatch(_text(top))):
        below = values.max(initial=0, where=values < top)
        is_code = CODE.fullmatch(_text(top)) and (top > 1000 or below > 990 or top > APART * below)
        if not below or not (is_code or top > 1000 * below):
            break
        found, top = [*found, float(top)], below
    return found


def listed(codes: list[float]) -> str:
    return ", ".join(f"{own:.10g}" for own in sorted(codes))
