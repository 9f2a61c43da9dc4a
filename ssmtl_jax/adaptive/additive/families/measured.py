"""The family for estimates with known standard errors, as in a meta-analysis. All traceable."""

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Latents
from ssmtl_jax.adaptive.additive.families.warped import Standardized


class Measured(Standardized):
    """y is an estimate and its standard error. What is predicted is the row's true value.

    The learnt noise is how far true values differ beyond what the columns and tasks explain.
    """

    num_parts = 2

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        deviation = jnp.hypot(self.spread * self.deviation(variance, task), y[1])
        return norm.logpdf(y[0], self.unwarp(mean[0]), deviation)

    def given(self, key: Key, f: Latents, y: Array, task: Scalar) -> Scalar:
        expected, variance = self.unwarp(f[0]), (self.spread * self.noise(task)) ** 2
        pull = y[1] ** 2 / (y[1] ** 2 + variance)
        noise = jnp.sqrt(pull * variance) * jax.random.normal(key, dtype=f.dtype)
        return y[0] + pull * (expected - y[0]) + noise

    def guess(self, y: Array) -> Scalar:
        return self.warp(y[0])
