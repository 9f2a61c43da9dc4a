"""Speeds EM up by L-BFGS, with the bound's Newton step as the first guess of the inverse Hessian.

The bound is more curved than the log-posterior, so EM creeps along some directions. How the
gradient changed over the last few steps tells the true curvature there (Nocedal 1980).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Weights

_MEMORY = 6
_LEAST_CURVATURE = 0.2
_FAR = 0.3


class Secants(NamedTuple):
    """The last steps s and the falls y of the gradient over them, both divided by √(s·y)."""

    pairs: Float[Array, "memory 2 tasks weights"]  # the newest first, and zero where there is none
    anchor: Weights
    gradient: Weights


def no_secants(weights: Weights) -> Secants:
    return Secants(jnp.zeros((_MEMORY, 2, *weights.shape), weights.dtype), weights, 0 * weights)


def remember(old: Secants, anchor: Weights, gradient: Weights) -> Secants:
    """Add the step that led to `anchor`."""
    step, fall = anchor - old.anchor, old.gradient - gradient
    curvature, expected = jnp.sum(step * fall), jnp.sum(step * old.gradient)
    # Powell's damping. Where the log-posterior is flat or convex, steps grow at a bounded rate.
    shortfall = jnp.maximum(_LEAST_CURVATURE - curvature / expected, 0)
    pair = jnp.stack([step, fall + shortfall * old.gradient])
    pair *= jax.lax.rsqrt(curvature + shortfall * expected)
    # Over a long step the curvature changes, and Newton's own guess is the better one.
    is_useful = (expected > 0) & (jnp.abs(step).max() < _FAR)
    pairs = jnp.where(is_useful, jnp.concatenate([pair[None], old.pairs[:-1]]), 0)
    return Secants(pairs, anchor, gradient)


def direction(secants: Secants, solve: Callable[[Array], Array]) -> Weights:
    """The two-loop recursion around `solve`, which applies the bound's inverse curvature."""

    def take_out(rest: Array, pair: Array) -> tuple[Array, Array]:
        share = jnp.sum(pair[0] * rest)
        return rest - share * pair[1], share

    def put_back(found: Array, known: tuple[Array, Array]) -> tuple[Array, None]:
        pair, share = known
        return found + (share - jnp.sum(pair[1] * found)) * pair[0], None

    rest, shares = jax.lax.scan(take_out, secants.gradient, secants.pairs)
    return jax.lax.scan(put_back, solve(rest), (secants.pairs, shares), reverse=True)[0]
