"""The family for numbers that are often zero. All traceable."""

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Latents, Wrapper
from ssmtl_jax.adaptive.additive.families.robust import Robust
from ssmtl_jax.adaptive.additive.families.warped import Warped
from ssmtl_jax.adaptive.additive.learnable import fixed


class Hurdle(Wrapper):
    """One latent value says whether y differs from zero, and the `inner` family's by how much.

    Attributes:
        log_odds: Of a label other than zero, where the second latent value is zero.
        log_steepness: The log of the factor on that value.
    """

    inner: Warped | Robust
    log_odds: Scalar = fixed(default=0.0)
    log_steepness: Scalar = 0.5

    num_latents = 2  # type: ignore[assignment]
    is_gaussian = False  # type: ignore[assignment]

    def _logit(self, f: Array) -> Array:
        return self.log_odds + jnp.exp(self.log_steepness) * f

    def _chance(self, mean: Latents, variance: Latents) -> Scalar:
        """MacKay's approximation to the mean of the sigmoid."""
        doubt = jnp.pi / 8 * jnp.exp(2 * self.log_steepness) * variance[1]
        return jax.nn.sigmoid(self._logit(mean[1]) / jnp.sqrt(1 + doubt))

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        amount = self.inner.log_prob(f[:1], jnp.where(y != 0, y, 1), task)
        return self._log_chance(f[1], y) + jnp.where(y != 0, amount, 0)

    def expected_log_prob(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        """Each part has one latent value, so neither needs a quadrature over both."""
        amount = self.inner.expected_log_prob(mean[:1], variance[:1], jnp.where(y != 0, y, 1), task)
        nodes, weights = self.inner.at_nodes(mean[1:], variance[1:])
        return jnp.sum(weights * self._log_chance(nodes[:, 0], y)) + jnp.where(y != 0, amount, 0)

    def _log_chance(self, f: Array, y: Scalar) -> Array:
        """That a label is zero, or is not, as `y` is."""
        return jax.nn.log_sigmoid(jnp.where(y != 0, 1, -1) * self._logit(f))

    def log_prior(self) -> Scalar:
        return self.inner.log_prior() - ((self.log_steepness - 0.5) / 0.7) ** 2 / 2

    def guess(self, y: Scalar) -> Latents:
        return jnp.stack([jnp.where(y != 0, self.inner.guess(jnp.where(y != 0, y, 1)), 0), 0 * y])

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        amount_key, key = jax.random.split(key)
        occurs = jax.random.bernoulli(key, jax.nn.sigmoid(self._logit(f[1])))
        return occurs * self.inner.sample(amount_key, f[:1], task)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return self._chance(mean, variance) * self.inner.mean(mean[:1], variance[:1], task)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        chance = self._chance(mean, variance)
        above = self.inner.survival(mean[:1], variance[:1], task, jnp.zeros_like(mean[0]))
        is_below, is_above = level < chance * (1 - above), 1 - level < chance * above
        own_level = jnp.where(is_below, level / chance, 1 - (1 - level) / chance)
        amount = self.inner.quantile(mean[:1], variance[:1], task, own_level.clip(1e-6))
        return jnp.where(is_below | is_above, amount, 0)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        chance = self._chance(mean, variance)
        amount = self.inner.survival(mean[:1], variance[:1], task, y)
        return jnp.where(y < 0, 1 - chance * (1 - amount), chance * amount)

    def information(self, f: Latents, task: Scalar) -> Latents:
        chance = jax.nn.sigmoid(self._logit(f[1]))
        of_occurring = (1 - chance) * jnp.exp(2 * self.log_steepness)
        return chance * jnp.append(self.inner.information(f[:1], task), of_occurring)
