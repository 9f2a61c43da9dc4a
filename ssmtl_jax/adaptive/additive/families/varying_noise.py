"""The family for noise that depends on the row. All traceable."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jax.scipy.stats import norm
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Latents, Wrapper, bisect
from ssmtl_jax.adaptive.additive.families.warped import Warped

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


class VaryingNoise(Wrapper):
    """As `inner`, with a second latent value that moves the logarithm of its noise."""

    inner: Warped
    log_steepness: Scalar = 0.0

    num_latents = 2  # type: ignore[assignment]
    is_gaussian = False  # type: ignore[assignment]

    def _noise(self, f: Array, task: Scalar) -> Array:
        # The bound keeps a row far from all labels from getting any noise at all, or no end of it.
        change = 2.5 * jnp.tanh(jnp.exp(self.log_steepness) * f / 2.5)
        return self.inner.varied_noise(task, jnp.exp(change))

    def _mixture(
        self, mean: Latents, variance: Latents, task: Scalar
    ) -> tuple[Float[Array, " nodes"], Float[Array, " nodes"]]:
        """A new label is, once warped, a mixture of normals with these deviations and weights."""
        # Taking the two latent values for independent leaves the noise's too certain. Beside
        # NUTS's, its variance is as little as half.
        deviation = jnp.sqrt(2 * variance[1] + 1e-12)
        noise = self._noise(mean[1] + deviation * _NODES.astype(mean.dtype), task)
        return jnp.sqrt(variance[0] + noise**2), (_WEIGHTS / _WEIGHTS.sum()).astype(mean.dtype)

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        density = norm.logpdf(self.inner.warp(y), f[0], self._noise(f[1], task))
        return density + self.inner.log_slope(y)

    def expected_log_prob(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        """Only the noise's latent value needs a quadrature."""
        nodes, weights = self.inner.at_nodes(mean[1:], variance[1:])
        noise = self._noise(nodes[:, 0], task)
        densities = norm.logpdf(self.inner.warp(y), mean[0], noise) - variance[0] / (2 * noise**2)
        return jnp.sum(weights * densities) + self.inner.log_slope(y)

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        deviations, weights = self._mixture(mean, variance, task)
        densities = norm.logpdf(self.inner.warp(y), mean[0], deviations)
        return jax.nn.logsumexp(densities, b=weights) + self.inner.log_slope(y)

    def log_prior(self) -> Scalar:
        return self.inner.log_prior() - (self.log_steepness / 0.6) ** 2 / 2

    def guess(self, y: Scalar) -> Latents:
        return jnp.stack([self.inner.guess(y), 0 * y])

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        noise = self._noise(f[1], task) * jax.random.normal(key, dtype=f.dtype)
        return self.inner.unwarp(f[0] + noise)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        deviations, weights = self._mixture(mean, variance, task)
        nodes, of_nodes = np.polynomial.hermite_e.hermegauss(12)
        values = self.inner.unwarp(mean[0] + deviations[:, None] * nodes.astype(mean.dtype))
        return jnp.sum(weights * jnp.average(values, 1, of_nodes))

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        deviations, weights = self._mixture(mean, variance, task)
        reach = 6 * deviations.max()
        shift = bisect(lambda x: jnp.sum(weights * ndtr(x / deviations)) < level, -reach, reach, 22)
        return self.inner.unwarp(mean[0] + shift)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        deviations, weights = self._mixture(mean, variance, task)
        return self.inner.within_range(
            y, lambda warped: jnp.sum(weights * ndtr((mean[0] - warped) / deviations))
        )

    def information(self, f: Latents, task: Scalar) -> Latents:
        # `suggest` is to learn the mean, so the noise's latent value counts for next to nothing.
        return jnp.stack([self._noise(f[1], task) ** -2, 1e-6])
