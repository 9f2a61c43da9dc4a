"""What the families share in which some rising function of the label is normal. All traceable."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Key, PyTree, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents
from ssmtl_jax.adaptive.additive.learnable import fixed


class Warped(Family):
    """warp(y) ~ N(f, σ_task²). Subclass it with `warp` and `unwarp`."""

    task_noise: Float[Array, " tasks"]  # log σ_task - log σ
    log_noise: Scalar = -0.7

    is_gaussian = True

    def warp(self, y: Array) -> Array:
        raise NotImplementedError

    def unwarp(self, warped: Array) -> Array:
        raise NotImplementedError

    def log_slope(self, y: Scalar) -> Scalar:
        return jnp.log(jax.grad(self.warp)(y))

    def noise(self, task: Scalar) -> Scalar:
        # The floor keeps the sites' precisions within what float32 can factor.
        return 0.01 + jnp.exp(self.log_noise + jnp.take(self.task_noise, task, mode="clip"))

    def varied_noise(self, task: Scalar, factor: Array) -> Array:
        return 0.01 + self.noise(task) * factor

    def noisier(self, log_factor: Scalar) -> Self:
        return dataclasses.replace(self, log_noise=self.log_noise + log_factor)

    def deviation(self, variance: Latents, task: Scalar) -> Scalar:
        """Of a new label, warped."""
        return jnp.sqrt(variance[0] + self.noise(task) ** 2)

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return self.log_predictive(f, jnp.zeros_like(f), y, task)

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        return norm.logpdf(self.warp(y), mean[0], self.deviation(variance, task)) + self.log_slope(
            y
        )

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return self.unwarp(f[0] + self.noise(task) * jax.random.normal(key, dtype=f.dtype))

    def log_prior(self) -> Scalar:
        # Heavy tails keep most tasks at the common noise, and let a few go far from it.
        tasks = jax.scipy.stats.t.logpdf(self.task_noise, 3, scale=0.2).sum()
        return tasks - ((self.log_noise + 0.7) / 1.5) ** 2 / 2

    def step_sizes(self) -> dict[str, PyTree]:
        # If a large task's own noise moved first, the common one would take up the small tasks'
        # levels, and those would be pooled away.
        return super().step_sizes() | {"task_noise": 0.35}

    def guess(self, y: Scalar) -> Scalar:
        return self.warp(y)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        nodes, weights = np.polynomial.hermite_e.hermegauss(16)
        warped = mean[0] + self.deviation(variance, task) * nodes
        return jnp.average(self.unwarp(warped), weights=weights)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return self.unwarp(mean[0] + self.deviation(variance, task) * ndtri(level))

    def information(self, f: Latents, task: Scalar) -> Latents:
        return jnp.full_like(f, self.noise(task) ** -2)

    def score(self, mean: Latents, variance: Latents, y: Scalar, task: Scalar) -> Scalar:
        """How far `y` lies above what is expected, in deviations."""
        return (self.warp(y) - mean[0]) / self.deviation(variance, task)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        deviation = self.deviation(variance, task)
        return self.within_range(y, lambda warped: ndtr((mean[0] - warped) / deviation))

    def within_range(self, y: Scalar, chance_above: Callable[[Scalar], Scalar]) -> Scalar:
        """A survival function, from that of warped labels. Past the warp's range it is 0 or 1."""
        low, high = self.unwarp(jnp.array([-1e4, 1e4], y.dtype))
        chance = chance_above(self.warp(y.clip(low, high)))
        return jnp.where(y < low, 1, jnp.where(y >= high, 0, chance))


class Standardized(Warped):
    """For labels in their own units: the warp is (y - centre) / spread."""

    centre: Scalar = fixed(default=0.0)
    spread: Scalar = fixed(default=1.0)

    def warp(self, y: Array) -> Array:
        return (y - self.centre) / self.spread

    def unwarp(self, warped: Array) -> Array:
        return self.centre + self.spread * warped
