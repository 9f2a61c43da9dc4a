"""Families for real numbers. All traceable."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents

_MOST_SKEW = 0.6


class Gaussian(Family):
    """y ~ N(f, exp(log_noise)²), for which the posterior is exact."""

    log_noise: Scalar = -0.7

    is_gaussian = True

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.scipy.stats.norm.logpdf(y, f[0], jnp.exp(self.log_noise))

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return f[0] + jnp.exp(self.log_noise) * jax.random.normal(key, dtype=f.dtype)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return mean[0]

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return mean[0] + jnp.sqrt(variance[0] + jnp.exp(2 * self.log_noise)) * ndtri(level)

    def log_prior(self) -> Scalar:
        return -((self.log_noise + 0.7) ** 2) / 2


class Real(Family):
    """For standardized targets: warp(y) ~ N(f, σ_task²).

    The warp is Yeo and Johnson's, so it can undo a skew. Its power stays within 0.4 and 1.6, as a
    near logarithm would blow small errors in f up into large ones in y. The noise is not Student's
    t, which writes real peaks off as outliers.
    """

    task_noise: Float[Array, " tasks"]  # log σ_task - log σ
    log_noise: Scalar = -0.7
    skew: Scalar = 0.0

    is_gaussian = True

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        log_slope = jnp.sign(y) * (self.power - 1) * jnp.log1p(jnp.abs(y))
        return jax.scipy.stats.norm.logpdf(self.warp(y), f[0], self.noise(task)) + log_slope

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return self.unwarp(f[0] + self.noise(task) * jax.random.normal(key, dtype=f.dtype))

    def log_prior(self) -> Scalar:
        # Heavy tails keep most tasks at the common noise, and let a few go far from it.
        tasks = jax.scipy.stats.t.logpdf(self.task_noise, 3, scale=0.2).sum()
        return tasks - (((self.log_noise + 0.7) / 1.5) ** 2 + (self.skew / 0.5) ** 2) / 2

    def guess(self, y: Scalar) -> Scalar:
        return self.warp(y)

    @property
    def power(self) -> Scalar:
        return 1 + _MOST_SKEW * jnp.tanh(self.skew)

    def noise(self, task: Scalar) -> Scalar:
        # The floor keeps the sites' precisions within what float32 can factor.
        return 0.01 + jnp.exp(self.log_noise + jnp.take(self.task_noise, task, mode="clip"))

    def warp(self, y: Array) -> Array:
        sign, power = self._branch(y)
        return sign * jnp.expm1(power * jnp.log1p(sign * y)) / power

    def unwarp(self, warped: Array) -> Array:
        sign, power = self._branch(warped)
        return sign * jnp.expm1(jnp.log1p(power * sign * warped) / power)

    def _branch(self, values: Array) -> tuple[Array, Array]:
        sign = jnp.where(values < 0, -1, 1).astype(values.dtype)
        return sign, 1 + sign * (self.power - 1)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        """Of a new label, if f ~ N(mean, variance)."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(16)
        warped = mean[0] + self._deviation(variance, task) * nodes
        return jnp.average(self.unwarp(warped), weights=weights)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return self.unwarp(mean[0] + self._deviation(variance, task) * ndtri(level))

    def _deviation(self, variance: Latents, task: Scalar) -> Scalar:
        return jnp.sqrt(variance[0] + self.noise(task) ** 2)
