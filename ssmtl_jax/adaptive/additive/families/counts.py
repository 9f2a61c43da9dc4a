"""The family for counts. All traceable."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammainc, gammaln

from ssmtl_jax._core.shapes import Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents

_BISECTIONS = 40
_NEARLY_NORMAL = 1e5  # Past this rate, float32 is too coarse for Poisson's sampler.


class Count(Family):
    """Negative binomial, with mean μ = exp(f) and variance μ + μ² / exp(log_shape)."""

    log_shape: Scalar = 1.5

    unit = 0.7

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        shape, log_odds = jnp.exp(self.log_shape), f[0] - self.log_shape
        ways = -_log_beta(shape, y + 1) - jnp.log(y + shape)
        return ways + y * jax.nn.log_sigmoid(log_odds) + shape * jax.nn.log_sigmoid(-log_odds)

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        gamma_key, count_key = jax.random.split(key)
        shape = jnp.exp(self.log_shape)
        rate = jnp.exp(f[0]) * jax.random.gamma(gamma_key, shape, dtype=f.dtype) / shape
        large = jnp.round(rate + jnp.sqrt(rate) * jax.random.normal(count_key, dtype=f.dtype))
        small = jax.random.poisson(count_key, jnp.minimum(rate, _NEARLY_NORMAL))
        return jnp.where(rate > _NEARLY_NORMAL, large, small)

    def log_prior(self) -> Scalar:
        return -(((self.log_shape - 1.5) / 2) ** 2) / 2

    def guess(self, y: Scalar) -> Scalar:
        return jnp.log(y + 0.5)

    def information(self, f: Latents, task: Scalar) -> Latents:
        return 1 / (jnp.exp(-f) + jnp.exp(-self.log_shape))

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return jnp.exp(mean[0] + variance[0] / 2)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        """Of the negative binomial that has the predictive mean and variance."""
        rate = self.mean(mean, variance, task)
        shape = 1 / jnp.expm1(variance[0] + jax.nn.softplus(-self.log_shape))

        def cumulative(count: Scalar) -> Scalar:
            # Past 1,000, float32 loses the beta function, and the count is all but a gamma's.
            far = gammainc(shape, (count + (shape + 1) / 2) * jnp.log1p(shape / rate))
            near = betainc(shape, jnp.minimum(count, 1000) + 1, shape / (shape + rate))
            return jnp.where(count > 1000, far, near)

        # By Markov's inequality, the quantile is at most rate / (1 - level).
        ends = jnp.zeros_like(rate), rate / (1 - level) + 1
        count = _bisect(lambda x: cumulative(jnp.floor(x)) < level, *ends)
        return jnp.round(count)


def _log_beta(a: Scalar, b: Scalar) -> Scalar:
    """log B(a, b). Past b = 1,000, float32 cannot take the difference of two log gammas."""
    far = -a * jnp.log(b) - (a + b - 0.5) * jnp.log1p(a / b) + a
    return gammaln(a) + jnp.where(b > 1000, far, gammaln(b) - gammaln(a + b))


def _bisect(is_too_low: Callable[[Scalar], Scalar], low: Scalar, high: Scalar) -> Scalar:
    def halve(_: Scalar, ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle = (ends[0] + ends[1]) / 2
        rises = is_too_low(middle)
        return jnp.where(rises, middle, ends[0]), jnp.where(rises, ends[1], middle)

    return jax.lax.fori_loop(0, _BISECTIONS, halve, (low, high))[1]
