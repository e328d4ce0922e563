"""The two arithmetics that one Bellman recursion runs in.

`Linear` carries exp(V), so a log-sum is a sum and a trip is a matrix product. It needs γ = 1.
`Log` carries V itself, for any γ and any size of utility.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

MAX_SPELLED_OUT = 36


@dataclass(frozen=True)
class Linear:
    dtype: str
    lists: bool = False  # whether a sparse trip matrix is listed, which suits a processor only
    smooth: bool = False  # whether `lower` has a finite derivative at 0, which is slower
    zero: ClassVar[float] = 0.0

    @property
    def end(self) -> float:
        """The weight of a completed day. Weights only shrink from it, so float32 starts high."""
        return 2.0**110 if self.dtype == "float32" else 1.0

    @property
    def lowest_trusted(self) -> float:
        """Above this `lower`ed value, all that underflow can have lost is negligible."""
        return math.log(np.finfo(self.dtype).tiny) - math.log(self.end) + 30

    def rounding(self, steps: int) -> float:
        """The rounding error per unit of utility met in a day."""
        return 2 * float(np.finfo(self.dtype).eps)

    def lift(self, utility: ArrayLike) -> Array:
        # A weight that underflows could still matter next to a value near `end`. NaN then spoils
        # every result that depends on it, and those persons go on to a wider arithmetic.
        smallest = math.log(np.finfo(self.dtype).tiny)
        matters = jnp.less(utility, smallest) & jnp.greater(utility, smallest - math.log(self.end))
        return jnp.where(matters, jnp.nan, jnp.exp(utility))

    @property
    def log_end(self) -> float:
        return math.log(self.end)

    def lower(self, value: Array) -> Array:
        return (self.finite_log(value) if self.smooth else jnp.log(value)) - self.log_end

    def finite_log(self, weight: Array) -> Array:
        """The inverse of `lift`, with finite derivatives of every order, and `Log.zero` for 0."""
        frozen = lax.stop_gradient(safe := jnp.where(weight != 0, weight, 1))
        return jnp.where(weight != 0, jnp.log(frozen) + jnp.log(safe / frozen), Log.zero)

    def from_log(self, log: Array) -> Array:
        return jnp.exp(log)

    def plus(self, a: Array, b: Array) -> Array:
        return a + b

    def sum(self, values: Array, axes: tuple[int, ...]) -> Array:
        return values.sum(axis=axes)

    def times(self, a: Array, b: Array) -> Array:
        return a * b

    def scaled(self, value: Array, share: Array | None) -> Array:
        return value if share is None else value * share

    def discounted(self, value: Array, discount: ArrayLike) -> Array:
        return value


@dataclass(frozen=True)
class Log:
    dtype: str
    counting: bool = False  # whether derivatives are expected counts at any γ
    # Finite, because −∞ gives NaN derivatives. Anything below half of it is impossible.
    zero: ClassVar[float] = -1e30
    end: ClassVar[float] = 0.0
    log_end: ClassVar[float] = 0.0
    lowest_trusted: ClassVar[float] = -math.inf

    def rounding(self, steps: int) -> float:
        """As for `Linear`, but here every step rounds the whole value."""
        return math.sqrt(steps) / 2 * float(np.finfo(self.dtype).eps)

    def possible(self, value: Array) -> Array:
        return ~(value < self.zero / 2)

    def lift(self, utility: ArrayLike) -> Array:
        return jnp.maximum(utility, self.zero)

    def lower(self, value: Array) -> Array:
        return jnp.where(self.possible(value), value, -jnp.inf)

    def finite_log(self, weight: Array) -> Array:
        return jnp.maximum(weight, self.zero)

    from_log = finite_log

    def scaled(self, value: Array, share: Array | None) -> Array:
        """Multiply by a plain number. A share of 0 keeps a trace, so that it has a derivative."""
        return value if share is None else value + jnp.log(share + 1e-30)

    def plus(self, a: Array, b: Array) -> Array:
        return jnp.logaddexp(a, b)

    def sum(self, values: Array, axes: tuple[int, ...]) -> Array:
        return jax.nn.logsumexp(values, axis=axes)

    def times(self, a: Array, b: Array) -> Array:
        return a + b

    def discounted(self, value: Array, discount: ArrayLike) -> Array:
        scaled = _counting_product(discount, value) if self.counting else discount * value
        return jnp.where(self.possible(value), scaled, self.zero)


@jax.custom_jvp
def _counting_product(discount: ArrayLike, value: Array) -> Array:
    """With a derivative of 1, not γ, the chain rule pushes probabilities forward.

    An outer derivative sees only the rule's own arithmetic, and so is the true one.
    """
    return jnp.multiply(discount, value)


_counting_product.defjvp(lambda inputs, tangents: (inputs[0] * inputs[1], tangents[1]))


type Arithmetic = Linear | Log


def counting(arithmetic: Arithmetic) -> Arithmetic:
    """The same arithmetic, in which a logsum's derivative by a utility is that event's count."""
    return Log(arithmetic.dtype, counting=True) if isinstance(arithmetic, Log) else arithmetic


def total(arithmetic: Arithmetic, terms: list[Array]) -> Array:
    """The sum of a few arrays. Spelled out, it fuses into one loop, which a reduction would not."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return arithmetic.plus(total(arithmetic, terms[:half]), total(arithmetic, terms[half:]))


def weighted_sum(*factors: Float[Array, "rows ..."]) -> list[Array]:
    """The terms of a sum of products over the first axis. Many would be slow to compile."""
    if (rows := len(factors[0])) > MAX_SPELLED_OUT:
        return [reduce(jnp.multiply, factors).sum(axis=0)]
    return [reduce(jnp.multiply, (own[row] for own in factors)) for row in range(rows)]


def combined(
    arithmetic: Arithmetic, weights: Float[Array, "sums rows"], rows: Float[Array, "rows *rest"]
) -> Float[Array, "sums *rest"]:
    if isinstance(arithmetic, Linear):
        return jnp.tensordot(weights, rows, 1, precision="highest")
    return arithmetic.sum(weights.reshape(*weights.shape, *[1] * (rows.ndim - 1)) + rows, (1,))


def regrouped(
    arithmetic: Arithmetic, table: Bool[np.ndarray, "sums rows"], rows: Float[Array, "rows *rest"]
) -> Float[Array, "sums *rest"]:
    """Add up the rows that each row of a table marks."""
    if np.array_equal(table, np.eye(len(rows))):
        return rows
    rows = lax.optimization_barrier(rows)  # or each sum would work its rows out again
    nothing = [jnp.full_like(rows[0], arithmetic.zero)]
    marked = ([rows[row] for row in np.flatnonzero(own)] for own in table)
    return lax.optimization_barrier(
        jnp.stack([total(arithmetic, own or nothing) for own in marked])
    )


def quotient(top: Array, bottom: Array) -> Array:
    """0 where `bottom` is. Division's own derivative squares `bottom`, which may overflow."""
    bottom = jnp.where(usable := bottom > 0, bottom, 1)
    frozen = jax.lax.stop_gradient(bottom)
    change = bottom / frozen - 1  # 0, but with the derivatives of `bottom`
    return jnp.where(usable, top / frozen * (1 - change + change**2), 0)


def lifted(arithmetic: Arithmetic, utility: Array | None) -> Array | None:
    return None if utility is None else arithmetic.lift(utility)


def stay_or_leave(
    arithmetic: Arithmetic,
    later: Array,
    stay: Array,
    leave: Array,
    discount: ArrayLike,
    ends: Array | None = None,
) -> Array:
    """One step of the Bellman equation at an activity, with τ on the first axis.

    V(t, τ) = end(τ) ⊗ leave(t) ⊕ stay(t, τ) ⊗ V(t + 1, τ + 1)^γ, where the last τ is kept.
    """
    onward = arithmetic.discounted(jnp.concatenate([later[1:], later[-1:]]), discount)
    leave = leave if ends is None else arithmetic.times(ends, leave)
    return arithmetic.plus(leave, arithmetic.times(stay, onward))


def discount_loss(
    arithmetic: Log,
    discount: ArrayLike,
    stay: Float[Array, "visits steps+1"],
    leave: Float[Array, "visits steps+1"],
) -> Float[Array, "visits steps+1"]:
    """(γ − 1) V at each step. Over a visit, u + γV′ − V sums to its utility plus these."""

    def earlier(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        value = arithmetic.plus(now[0], now[1] + arithmetic.discounted(later, discount))
        return value, value

    past_the_end = jnp.full_like(stay[:, 0], arithmetic.zero)
    value = jax.lax.scan(earlier, past_the_end, (leave.T, stay.T), reverse=True)[1].T
    return jnp.where(arithmetic.possible(value), (discount - 1) * value, 0)
