"""The matrix stick-breaking process over pairs of views, kept in logarithms throughout.

A stick is γ = 1 - exp(-ξ/α) with ξ ~ Exponential(1), so γ ~ Beta(1, α). γ itself is never
stored: in float32 it often rounds to one.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Float, Int

from ssmtl_jax._core.shapes import Array, Key, Scalar

_ALPHA_STEPS = 8
_ALPHA_REACH = 1.7  # the longest Metropolis step in log α


@jax.jit
def log_weights(alpha: Scalar, xi: Float[Array, "views sticks"]) -> Float[Array, "pairs sticks+1"]:
    """The log prior probability of each atom for each pair of views, in `tril_indices` order."""
    v, w = np.tril_indices(len(xi))
    log_stick, log_rest = _log_sticks(alpha, xi)
    # 1 - γ_v γ_w = (1 - γ_v) + γ_v (1 - γ_w)
    passed = jnp.cumsum(jnp.logaddexp(log_rest[v], log_stick[v] + log_rest[w]), axis=1)
    return jnp.pad(log_stick[v] + log_stick[w], ((0, 0), (0, 1))) + jnp.pad(
        passed, ((0, 0), (1, 0))
    )


def resample(
    key: Key,
    alpha: Scalar,
    xi: Float[Array, "views sticks"],
    choices: Int[Array, " pairs"],
    alpha_prior: tuple[float, float] = (1.0, 1.0),
) -> tuple[Scalar, Float[Array, "views sticks"]]:
    """Update α and ξ given each pair's atom, `choices`. No likelihood is needed.

    A pair stops at an atom when two coins, one for each of its views, both land heads. Given
    the coins, the sticks are Beta distributed and can be integrated out of α's update.
    """
    # A view tosses two coins for its own pair, and one for each other view.
    most_heads = len(xi) + 1
    shapes = (len(choices), xi.shape[1]), (2, _ALPHA_STEPS), (most_heads + 1, *xi.shape)
    uniform = partial(jax.random.uniform, key, dtype=xi.dtype)
    for_coins, for_alpha, for_sticks = draw_together(uniform, *shapes)
    heads, tails = _toss_coins(for_coins, alpha, xi, choices)

    def log_density(log_alpha: Array) -> Array:
        a = jnp.exp(log_alpha)
        # This is log α + log B(1 + heads, α + tails), which is zero for a stick without coins.
        terms = log_alpha + gammaln(a + tails) - gammaln(1 + heads + a + tails)
        return (
            alpha_prior[0] * log_alpha
            - alpha_prior[1] * a
            + jnp.sum(jnp.where(heads + tails > 0, terms, 0))
        )

    def metropolis(current: Array, noise: tuple[Array, Array]) -> tuple[Array, None]:
        proposal = current + noise[0]
        accept = log_density(current) - log_density(proposal) < noise[1]
        return jnp.where(accept, proposal, current), None

    noise = _ALPHA_REACH * (2 * for_alpha[0] - 1), -jnp.log1p(-for_alpha[1])
    alpha = jnp.exp(jax.lax.scan(metropolis, jnp.log(alpha), noise)[0])
    # For γ ~ Beta(1 + h, b), -log(1 - γ) is a sum of exponentials with the rates b, ..., b + h.
    j = jnp.arange(most_heads + 1, dtype=xi.dtype)[:, None, None]
    waits = jnp.where(j <= heads, -jnp.log1p(-for_sticks) / (alpha + tails + j), 0)
    return alpha, jnp.maximum(alpha * waits.sum(axis=0), jnp.finfo(xi.dtype).tiny)


def draw_together(draw: Callable[[tuple[int]], Array], *shapes: tuple[int, ...]) -> list[Array]:
    """Random arrays of these shapes from one call of `draw`, since each call is slow to compile."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    return list(map(jnp.reshape, jnp.split(draw((ends[-1],)), ends[:-1]), shapes))


def categorical(uniforms: Array, logits: Array) -> Array:
    """Draws along the last axis of `logits`, one for each of the `uniforms` in [0, 1)."""
    below = jnp.cumsum(jax.nn.softmax(logits), axis=-1)[..., :-1]
    return jnp.sum(uniforms[..., None] >= below, axis=-1)


def _log_sticks(alpha: Array, xi: Array) -> tuple[Array, Array]:
    """log γ and log(1 - γ)."""
    rate = jnp.maximum(xi / alpha, jnp.finfo(xi.dtype).tiny)
    return jnp.log(-jnp.expm1(-rate)), -rate


def _toss_coins(uniforms: Array, alpha: Array, xi: Array, choices: Array) -> tuple[Array, Array]:
    """Counts (views, atoms - 1) of heads and of tails, up to where each pair stopped."""
    v, w = np.tril_indices(len(xi))
    log_head, log_tail = _log_sticks(alpha, xi)
    ways_to_pass = jnp.stack(
        [log_head[v] + log_tail[w], log_tail[v] + log_head[w], log_tail[v] + log_tail[w]]
    )
    outcome = categorical(uniforms, jnp.moveaxis(ways_to_pass, 0, -1))
    atom = jnp.arange(xi.shape[1])
    passed, stopped = atom < choices[:, None], atom == choices[:, None]
    is_head = jnp.stack([outcome == 0, outcome == 1]) & passed | stopped
    is_tail = (passed | stopped) & ~is_head
    views = np.stack([v, w])
    heads, tails = (
        jnp.zeros_like(xi).at[views].add(c.astype(xi.dtype)) for c in (is_head, is_tail)
    )
    return heads, tails
