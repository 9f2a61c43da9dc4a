"""The family for successes out of trials. All traceable."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, betaln, logit

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents, bisect


class Binomial(Family):
    """y is successes and trials. A row's own rate is a beta variable with the mean σ(f).

    What is predicted is that rate. The less its `log_concentration`, the more overdispersed.
    """

    log_concentration: Scalar = 3.0

    num_parts = 2
    unit = 1.2

    def _shapes(self, f: Latents) -> tuple[Scalar, Scalar]:
        concentration = jnp.exp(jnp.minimum(self.log_concentration, 9))
        return concentration * jax.nn.sigmoid(f[0]), concentration * jax.nn.sigmoid(-f[0])

    def log_prob(self, f: Latents, y: Array, task: Scalar) -> Scalar:
        (a, b), successes, failures = self._shapes(f), y[0], y[1] - y[0]
        ways = -betaln(successes + 1, failures + 1) - jnp.log1p(y[1])
        return ways + betaln(a + successes, b + failures) - betaln(a, b)

    def log_prior(self) -> Scalar:
        return -(((self.log_concentration - 3) / 2) ** 2) / 2

    def noisier(self, log_factor: Scalar) -> Self:
        return dataclasses.replace(self, log_concentration=self.log_concentration - 2 * log_factor)

    def guess(self, y: Array) -> Scalar:
        return logit((y[0] + 0.5) / (y[1] + 1))

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return jax.random.beta(key, *self._shapes(f), dtype=f.dtype)

    def given(self, key: Key, f: Latents, y: Array, task: Scalar) -> Scalar:
        return jnp.where(y[1] > 0, y[0] / y[1], self.sample(key, f, task))

    def _moments(self, mean: Latents, variance: Latents) -> tuple[Scalar, Scalar]:
        """The rate's mean, and its mean square."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(16)
        a, b = self._shapes(mean[:, None] + jnp.sqrt(variance[0] + 1e-12) * nodes)
        rates = a / (a + b)
        return jnp.average(rates, 0, weights), jnp.average(
            rates * (a + 1) / (a + b + 1), 0, weights
        )

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return self._moments(mean, variance)[0]

    def _matched_shapes(self, mean: Latents, variance: Latents) -> tuple[Scalar, Scalar]:
        """Of the beta distribution that has the rate's mean and variance."""
        rate, square = self._moments(mean, variance)
        concentration = jnp.maximum((rate - square) / jnp.maximum(square - rate**2, 1e-9), 1e-3)
        return concentration * rate, concentration * (1 - rate)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        a, b = self._matched_shapes(mean, variance)
        return bisect(lambda x: betainc(a, b, x) < level, 0 * a, 0 * a + 1, 24)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        return 1 - betainc(*self._matched_shapes(mean, variance), y.clip(0, 1))
