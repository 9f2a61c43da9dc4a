"""Families for classes, whose labels are the numbers 0, 1, and so on. All traceable."""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.arrays import static
from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents


class Bernoulli(Family):
    """Two classes, 0 and 1, with the log odds f."""

    unit = 1.8
    matches_moments = True

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.nn.log_sigmoid((2 * y - 1) * f[0])

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return jax.random.bernoulli(key, jax.nn.sigmoid(f[0])).astype(int)


class Softmax(Family):
    """Classes 0, 1, ..., with a latent value for each."""

    num_latents: int = static()

    unit = 1.5

    @property
    def matches_moments(self) -> bool:  # type: ignore[override]
        return self.num_latents <= 4  # The quadrature is too coarse for the moments of more.

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.nn.log_softmax(f)[y.astype(int)]

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return jax.random.categorical(key, f)

    def class_information(self, f: Latents, task: Scalar, classes: Array) -> Latents:
        chances = jax.nn.softmax(f)
        return chances * (1 - chances)


class Ordinal(Family):
    """Ordered classes: P(y ≤ k) = σ(c_k - f), where the cutpoints c are centred on zero."""

    log_gaps: Float[Array, " gaps"]  # two fewer than the classes

    unit = 1.8
    matches_moments = True

    @property
    def cutpoints(self) -> Float[Array, " _"]:
        cuts = jnp.pad(jnp.cumsum(jnp.exp(self.log_gaps)), (1, 0))
        return cuts - cuts.mean()

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return jnp.sum(f[0] + jax.random.logistic(key, dtype=f.dtype) > self.cutpoints)

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        cuts = jnp.pad(self.cutpoints, 1, constant_values=(-1e4, 1e4))
        low, high = cuts[y.astype(int)], cuts[y.astype(int) + 1]
        # σ(a) - σ(b) = σ(a) σ(-b) (1 - exp(b - a)), in which nothing cancels.
        inside = jax.nn.log_sigmoid(high - f[0]) + jax.nn.log_sigmoid(f[0] - low)
        return inside + jnp.log(-jnp.expm1(low - high))

    def log_prior(self) -> Scalar:
        return -jnp.sum((self.log_gaps / 1.5) ** 2) / 2
