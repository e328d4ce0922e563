"""Train several seeds side by side. One seed has no axis, so it compiles as it would alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, UInt32

from ddcm_jax.core.sampling import seed_key, seed_words
from ddcm_jax.training.driver import CurvePoint


def each_seed(function: Callable[..., Any], seeds: UInt32[Array, "*seeds 2"], *rest: Any) -> Any:
    """`function(key, *rest)`. With several seeds, `rest` and the result have a row for each."""

    def of_seed(seed: Array, *rest: Any) -> Any:
        return function(seed_key(seed), *rest)

    return (jax.vmap(of_seed) if seeds.ndim > 1 else of_seed)(seeds, *rest)


def seed_rows(seeds: Sequence[int]) -> UInt32[np.ndarray, "*seeds 2"]:
    return np.array([*map(seed_words, seeds)]) if len(seeds) > 1 else seed_words(seeds[0])


def by_seed(
    marks: list[CurvePoint], weights: Any, seeds: int
) -> list[tuple[list[CurvePoint], Any]]:
    """Take apart what was learned side by side."""

    def of_seed(nth: int) -> tuple[list[CurvePoint], Any]:
        own = partial(jax.tree.map, lambda part: part[nth] if seeds > 1 else part)
        kept = [m._replace(figures=m.figures[:, [nth]], weights=own(m.weights)) for m in marks]
        return kept, own(weights)

    return [*map(of_seed, range(seeds))]
