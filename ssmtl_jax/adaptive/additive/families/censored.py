"""The family for values that are only known to lie between two ends. All traceable."""

import jax
import jax.numpy as jnp
from jax.scipy.special import log_ndtr

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Latents, PredictsAsInner
from ssmtl_jax.adaptive.additive.families.warped import Warped

OPEN = 1e30
"""An end at least this far from zero is open."""


class Censored(PredictsAsInner):
    """y is a low and a high end, which are equal for a value that was seen.

    What is predicted is the value itself, as `inner` has it.
    """

    inner: Warped

    num_parts = 2  # type: ignore[assignment]
    is_gaussian = False  # type: ignore[assignment]

    def _known_ends(self, y: Array) -> Array:
        """With the other end in place of an open one."""
        return jnp.where(jnp.abs(y) < OPEN, y, y[::-1])

    def log_prob(self, f: Latents, y: Array, task: Scalar) -> Scalar:
        return self.log_predictive(f, jnp.zeros_like(f), y, task)

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        known, is_seen = self._known_ends(y), y[0] == y[1]
        low, high = self.inner.score(mean, variance, known, task)
        low, high = (
            jnp.where(is_seen | (y[0] <= -OPEN), jnp.minimum(high, 0) - 30, low),
            jnp.where(is_seen | (y[1] >= OPEN), jnp.maximum(low, 0) + 30, high),
        )
        # Φ(high) - Φ(low), mirrored into the lower tail, where it does not cancel.
        low, high = jnp.where(low + high > 0, jnp.stack([-high, -low]), jnp.stack([low, high]))
        gap = jnp.minimum(log_ndtr(low) - log_ndtr(high), -1e-6)
        between = log_ndtr(high) + jnp.log(-jnp.expm1(gap))
        return jnp.where(
            is_seen, self.inner.log_predictive(mean, variance, known[0], task), between
        )

    def given(self, key: Key, f: Latents, y: Array, task: Scalar) -> Scalar:
        ends = self.inner.score(f, jnp.zeros_like(f), self._known_ends(y), task)
        low, high = jnp.where(jnp.abs(y) < OPEN, ends, jnp.sign(y) * jnp.inf).clip(-5, 5)
        score = jax.random.truncated_normal(key, low - 1e-3, high + 1e-3, dtype=f.dtype)
        return self.inner.unwarp(f[0] + self.inner.noise(task) * score).clip(y[0], y[1])

    def guess(self, y: Array) -> Scalar:
        return self.inner.warp(self._known_ends(y)).mean()
