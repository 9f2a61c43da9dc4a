"""The matrix stick-breaking process over pairs of views, kept in logarithms throughout.

A stick is γ = 1 - exp(-ξ/α) with ξ ~ Exponential(1), so γ ~ Beta(1, α). γ itself is never
stored: in float32 it often rounds to one.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Float, Int

from ssmtl_jax._core.shapes import (
    Array,
    Key,
    Scalar,
)

_ALPHA_STEPS = 8


@jax.jit
def log_weights(alpha: Scalar, xi: Float[Array, "views sticks"]) -> Float[Array, "pairs sticks+1"]:
    """log w for each pair and atom. Pairs are those of `np.tril_indices`."""
    v, w = np.tril_indices(len(xi))
    log_stick, log_rest = _log_sticks(alpha, xi)
    # 1 - γ_v γ_w = (1 - γ_v) + γ_v (1 - γ_w)
    passed = jnp.cumsum(jnp.logaddexp(log_rest[v], log_stick[v] + log_rest[w]), axis=1)
    return jnp.pad(log_stick[v] + log_stick[w], ((0, 0), (0, 1))) + jnp.pad(
        passed, ((0, 0), (1, 0))
    )


def resample(
    key: Key, alpha: Scalar, xi: Float[Array, "views sticks"], choices: Int[Array, " pairs"]
) -> tuple[Scalar, Float[Array, "views sticks"]]:
    """Update α and ξ given each pair's atom, `choices`. No likelihood is needed.

    A pair stops at an atom when two coins, one for each of its views, both land heads. Given
    the coins, the sticks are Beta distributed and can be integrated out of α's update.
    """
    coin_key, alpha_key, stick_key = jax.random.split(key, 3)
    heads, tails = _toss_coins(coin_key, alpha, xi, choices)

    def log_density(log_alpha: Array) -> Array:
        a = jnp.exp(log_alpha)
        # This is log α + log B(1 + heads, α + tails), which is zero for a stick without coins.
        terms = log_alpha + gammaln(a + tails) - gammaln(1 + heads + a + tails)
        return log_alpha - a + jnp.sum(jnp.where(heads + tails > 0, terms, 0))

    def metropolis(current: Array, noise: tuple[Array, Array]) -> tuple[Array, None]:
        proposal = current + noise[0]
        accept = log_density(current) - log_density(proposal) < noise[1]
        return jnp.where(accept, proposal, current), None

    step_key, accept_key = jax.random.split(alpha_key)
    steps = jax.random.normal(step_key, (_ALPHA_STEPS,), xi.dtype)
    allowances = jax.random.exponential(accept_key, (_ALPHA_STEPS,), xi.dtype)
    alpha = jnp.exp(jax.lax.scan(metropolis, jnp.log(alpha), (steps, allowances))[0])
    up, down = jax.random.loggamma(stick_key, jnp.stack([1 + heads, alpha + tails]), dtype=xi.dtype)
    return alpha, jnp.maximum(alpha * jax.nn.softplus(up - down), jnp.finfo(xi.dtype).tiny)


def _log_sticks(alpha: Array, xi: Array) -> tuple[Array, Array]:
    """log γ and log(1 - γ)."""
    rate = jnp.maximum(xi / alpha, jnp.finfo(xi.dtype).tiny)
    return jnp.log(-jnp.expm1(-rate)), -rate


def _toss_coins(key: Key, alpha: Array, xi: Array, choices: Array) -> tuple[Array, Array]:
    """Counts (views, atoms - 1) of heads and of tails, up to where each pair stopped."""
    v, w = np.tril_indices(len(xi))
    up, down = _log_sticks(alpha, xi)
    ways_to_pass = jnp.stack([up[v] + down[w], down[v] + up[w], down[v] + down[w]])
    outcome = jax.random.categorical(key, ways_to_pass, axis=0)
    atom = jnp.arange(xi.shape[1])
    passed, stopped = atom < choices[:, None], atom == choices[:, None]
    is_head = jnp.stack([outcome == 0, outcome == 1]) & passed | stopped
    is_tail = (passed | stopped) & ~is_head
    views = np.stack([v, w])
    heads, tails = (
        jnp.zeros_like(xi).at[views].add(c.astype(xi.dtype)) for c in (is_head, is_tail)
    )
    return heads, tails
