"""TD errors, generalised advantage estimation (GAE) and step sizes, for one episode."""

import chex
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float


def td_errors(
    reward: Float[Array, "steps"], discount: Float[Array, "steps"], value: Float[Array, "steps"]
) -> Float[Array, "steps"]:
    """δ_t = r_t + γ_t V_{t+1} − V_t, for an episode that has finished by its last step."""
    chex.assert_rank([reward, discount, value], 1)
    return reward + discount * jnp.append(value[1:], 0) - value


def traced_errors(
    error: Float[Array, "steps"], discount: Float[Array, "steps"], trace_decay: ArrayLike
) -> Float[Array, "steps"]:
    """Compute GAE, A_t = δ_t + γ_t λ A_{t+1}, which is the λ-return less V_t.

    Σ A_t ∇V_t equals Σ δ_t e_t, with the eligibility trace e_t = γ_{t−1} λ e_{t−1} + ∇V_t. This
    way round, the recursion carries one number instead of one for each weight.
    """
    chex.assert_rank([error, discount], 1)

    def earlier(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        total = now[0] + now[1] * trace_decay * later
        return total, total

    return lax.scan(earlier, jnp.zeros_like(error[0]), (error, discount), reverse=True)[1]


def harmonic_step_size(
    update: ArrayLike, first: ArrayLike, scale: ArrayLike, power: ArrayLike
) -> Float[Array, ""]:
    """α₀ (a / (a + n − 1))^b at update n = 1, 2, … With α₀ = a^(1−b) it is a / (a + n − 1)^b."""
    return jnp.multiply(first, jnp.power(jnp.divide(scale, jnp.add(scale, update) - 1), power))
