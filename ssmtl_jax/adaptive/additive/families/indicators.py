"""The family for dozens or hundreds of classes. All traceable."""

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax._core.arrays import static
from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents
from ssmtl_jax.adaptive.additive.learnable import fixed

_NODES = 16


class Indicators(Family):
    """Classes 0, 1, ..., fitted by least squares on their indicators, scaled to unit variance.

    A softmax needs a factorization for each class, and this one for all. A latent value then
    estimates its class's probability, but with noise about zero. So probabilities are in proportion
    to softplus((f - threshold) / softness), which a calibration of f then corrects.
    """

    num_latents: int = static()
    log_noise: Scalar = -0.3
    threshold: Scalar = fixed(default=0.5)
    log_softness: Scalar = fixed(default=-1.0)

    is_gaussian = True
    shares_precision = True

    def expected_log_prob(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        """That of the least squares, which stand in for `log_prob`."""
        count, noise = self.num_latents, 0.03 + jnp.exp(self.log_noise)
        indicators = ((jnp.arange(count) == y).astype(mean.dtype) - 1 / count) * count**0.5
        at_mean = jax.scipy.stats.norm.logpdf(indicators, mean, noise)
        return jnp.sum(at_mean - variance / (2 * noise**2))

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.nn.log_softmax(self._logits(f))[y.astype(int)]

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return jax.random.categorical(key, self._logits(f))

    def class_information(self, f: Latents, task: Scalar, classes: Array) -> Latents:
        logits, slopes = jax.jvp(self._logits, (f,), (jnp.ones_like(f),))
        return jax.nn.softmax(logits) * (1 - jax.nn.softmax(logits)) * slopes**2

    def log_prior(self) -> Scalar:
        return -((self.log_noise + 0.3) ** 2) / 2

    @property
    def quadrature(self) -> tuple[Array, Array]:
        """Each class has the same nodes, in an order of its own, so that none is favoured."""
        from scipy.special import ndtri

        nodes = ndtri((np.arange(_NODES) + 0.5) / _NODES)
        repeated = np.tile(nodes / nodes.std(), (self.num_latents, 1))
        return np.random.default_rng(0).permuted(repeated, axis=1).T, np.full(_NODES, 1 / _NODES)

    def _logits(self, f: Latents) -> Latents:
        excess = (f - self.threshold) / jnp.exp(self.log_softness)
        # Far below zero, softplus is the exponential, which would underflow.
        return jnp.where(excess < -15, excess, jnp.log(jax.nn.softplus(jnp.maximum(excess, -16))))
