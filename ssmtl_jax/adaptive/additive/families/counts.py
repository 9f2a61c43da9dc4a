"""The family for counts. All traceable."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammainc, gammaln, ndtr

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents
from ssmtl_jax.adaptive.additive.families.log_link import growth
from ssmtl_jax.adaptive.additive.learnable import fixed

_PRECISION = 1e-6  # of a large quantile, as a share of it
_MOST_LOG_SHAPE = 10.0  # Past this, float32 loses the gamma functions.
_NEARLY_NORMAL = 1e5  # Past this rate, float32 is too coarse for Poisson's sampler.


class Count(Family):
    """Negative binomial, with mean μ = exp(f) and variance μ + μ² / exp(log_shape).

    Attributes:
        largest: The count past which μ grows slowly; see `log_link`.
    """

    log_shape: Scalar = 1.5
    largest: Scalar = fixed(default=1e30)

    unit = 0.7

    def log_rate(self, f: Array) -> Array:
        beyond = jnp.maximum(f - jnp.log(self.largest), 0)
        return f - beyond + jnp.log(growth(beyond))

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        log_shape = jnp.minimum(self.log_shape, _MOST_LOG_SHAPE)
        shape, log_odds = jnp.exp(log_shape), self.log_rate(f[0]) - log_shape
        ways = -_log_beta(shape, y + 1) - jnp.log(y + shape)
        return ways + y * jax.nn.log_sigmoid(log_odds) + shape * jax.nn.log_sigmoid(-log_odds)

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        gamma_key, count_key = jax.random.split(key)
        shape = jnp.exp(self.log_shape)
        rate = jax.random.gamma(gamma_key, shape, dtype=f.dtype) / shape
        rate *= jnp.exp(self.log_rate(f[0]))
        large = jnp.round(rate + jnp.sqrt(rate) * jax.random.normal(count_key, dtype=f.dtype))
        small = jax.random.poisson(count_key, jnp.minimum(rate, _NEARLY_NORMAL))
        return jnp.where(rate > _NEARLY_NORMAL, large, small)

    def log_prior(self) -> Scalar:
        return -(((self.log_shape - 1.5) / 3) ** 2) / 2

    def guess(self, y: Scalar) -> Scalar:
        return jnp.log(y + 0.5)

    def information(self, f: Latents, task: Scalar) -> Latents:
        return 1 / (jnp.exp(-f) + jnp.exp(-self.log_shape))

    def noisier(self, log_factor: Scalar) -> Self:
        return dataclasses.replace(self, log_shape=self.log_shape - 2 * log_factor)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        latents, weights = self.at_nodes(mean, variance + 1e-20)
        return jnp.average(jnp.exp(self.log_rate(latents[:, 0])), weights=weights)

    def matched_shape(self, mean: Latents, variance: Latents) -> Scalar:
        """Of the negative binomial that has a new label's mean and variance."""
        latents, weights = self.at_nodes(mean, variance + 1e-20)
        rates = jnp.exp(self.log_rate(latents[:, 0]) - self.log_rate(mean[0]))
        spread = jnp.average(
            (rates / jnp.average(rates, weights=weights) - 1) ** 2, weights=weights
        )
        return 1 / (spread + (1 + spread) * jnp.exp(-self.log_shape))

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        rate, shape = self.mean(mean, variance, task), self.matched_shape(mean, variance)
        return jnp.where(y < 0, 1, 1 - _cumulative(rate, shape, jnp.floor(y).clip(0)))

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        rate, shape = self.mean(mean, variance, task), self.matched_shape(mean, variance)
        deviation = _deviation(rate, shape)

        def halve(ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
            middle = jnp.floor((ends[0] + ends[1]) / 2)
            is_low = _cumulative(rate, shape, middle) < level
            return jnp.where(is_low, middle, ends[0]), jnp.where(is_low, ends[1], middle)

        def are_apart(ends: tuple[Scalar, Scalar]) -> Scalar:
            return ends[1] - ends[0] > jnp.maximum(1, _PRECISION * ends[1])

        # By Cantelli's inequality, the quantile lies between these.
        low = jnp.maximum(jnp.floor(rate - deviation * jnp.sqrt(1 / level - 1)), 0) - 1
        high = jnp.ceil(rate + deviation * jnp.sqrt(level / (1 - level)))
        return jax.lax.while_loop(are_apart, halve, (low, high))[1]


def _deviation(rate: Scalar, shape: Scalar) -> Scalar:
    return jnp.sqrt(rate) * jnp.sqrt(1 + rate / shape)


def _cumulative(rate: Scalar, shape: Scalar, count: Scalar) -> Scalar:
    """Past 1,000, float32 loses the beta function. A gamma with three equal moments will do."""
    deviation = _deviation(rate, shape)
    score, order = (count + 0.5 - rate) / deviation, (2 * deviation / (1 + 2 * rate / shape)) ** 2
    gamma = gammainc(jnp.minimum(order, 1e3), jnp.maximum(order + score * order**0.5, 0))
    far = jnp.where(order > 1e3, ndtr(score), gamma)
    near = betainc(shape, jnp.minimum(count, 1000) + 1, shape / (shape + rate))
    return jnp.where(count > 1000, far, near)


def _log_beta(a: Scalar, b: Scalar) -> Scalar:
    """log B(a, b). Past b = 1,000, float32 cannot take the difference of two log gammas."""
    far = -a * jnp.log(b) - (a + b - 0.5) * jnp.log1p(a / b) + a
    return gammaln(a) + jnp.where(b > 1000, far, gammaln(b) - gammaln(a + b))
