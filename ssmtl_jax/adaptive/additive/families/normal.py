"""Families for real numbers. All traceable."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents
from ssmtl_jax.adaptive.additive.families.warped import Warped
from ssmtl_jax.adaptive.additive.learnable import fixed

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

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        return ndtr((mean[0] - y) / jnp.sqrt(variance[0] + jnp.exp(2 * self.log_noise)))

    def noisier(self, log_factor: Scalar) -> Self:
        return dataclasses.replace(self, log_noise=self.log_noise + log_factor)

    def log_prior(self) -> Scalar:
        return -((self.log_noise + 0.7) ** 2) / 2


class Real(Warped):
    """For standardized targets, with Yeo and Johnson's warp, which can undo a mild skew.

    Its power stays within 0.4 and 1.6, as a near logarithm would blow small errors in f up into
    large ones in y. Predictions are cut off at any `ends`.

    Attributes:
        rounding: The deviation of the labels' rounding error, which is part of the noise. Without
            it, many equal labels would give a fit with no noise a density without bound.
    """

    skew: Scalar = 0.0
    ends: Float[Array, " 2"] | None = fixed(default=None)
    rounding: Scalar | None = fixed(default=None)

    @property
    def power(self) -> Scalar:
        return 1 + _MOST_SKEW * jnp.tanh(self.skew)

    def noise(self, task: Scalar) -> Scalar:
        return self._with_rounding(super().noise(task))

    def varied_noise(self, task: Scalar, factor: Array) -> Array:
        return self._with_rounding(0.01 + super().noise(task) * factor)

    def _with_rounding(self, noise: Array) -> Array:
        return noise if self.rounding is None else jnp.hypot(noise, self.rounding)

    def log_slope(self, y: Scalar) -> Scalar:
        return jnp.sign(y) * (self.power - 1) * jnp.log1p(jnp.abs(y))

    def log_prior(self) -> Scalar:
        return super().log_prior() - (self.skew / 0.5) ** 2 / 2

    def warp(self, y: Array) -> Array:
        sign, power = self._branch(y)
        return sign * jnp.expm1(power * jnp.log1p(sign * y)) / power

    def unwarp(self, warped: Array) -> Array:
        sign, power = self._branch(warped)
        y = sign * jnp.expm1(jnp.log1p(power * sign * warped) / power)
        return y if self.ends is None else y.clip(self.ends[0], self.ends[1])

    def _branch(self, values: Array) -> tuple[Array, Array]:
        sign = jnp.where(values < 0, -1, 1).astype(values.dtype)
        return sign, 1 + sign * (self.power - 1)
