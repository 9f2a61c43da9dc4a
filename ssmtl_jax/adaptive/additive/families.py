"""Likelihoods of one label given its latent values. All traceable.

A family's leaves are learnt with the kernel's hyperparameters.
"""

from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammainc, gammaln, ndtri
from jaxtyping import Float

from ssmtl_jax._core.arrays import pytree, static
from ssmtl_jax._core.shapes import Array, Scalar

Latents = Float[Array, " latents"]

_BISECTIONS = 40
_MOST_SKEW = 0.6


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Family:
    """Subclass it with a `log_prob`. Annotated attributes become its fields, and its leaves.

    Each method sees one label, of the task at position `task`. For `AdaptiveMTLRegressor`, also
    give it `mean` and `quantile`, as `Count` has them.
    """

    num_latents = 1
    unit = 1.0
    """The typical spread of the latent values."""
    matches_moments = False
    """Whether sites move by expectation propagation, and not along the natural gradient.

    It suits a bounded likelihood, for which the gradient's lower bound undervalues large scales.
    """

    def __init_subclass__(cls) -> None:
        pytree(cls)

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        raise NotImplementedError

    def log_prior(self) -> Scalar:
        """Of the leaves."""
        return 0.0

    def guess(self, y: Scalar) -> Scalar:
        """A latent value that suits `y`, at which its site starts."""
        return jnp.zeros_like(y)


class Gaussian(Family):
    """y ~ N(f, exp(log_noise)²), for which the posterior is exact."""

    log_noise: Scalar = -0.7

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.scipy.stats.norm.logpdf(y, f[0], jnp.exp(self.log_noise))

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

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        log_slope = jnp.sign(y) * (self.power - 1) * jnp.log1p(jnp.abs(y))
        return jax.scipy.stats.norm.logpdf(self.warp(y), f[0], self.noise(task)) + log_slope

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


class Count(Family):
    """Negative binomial, with mean μ = exp(f) and variance μ + μ² / exp(log_shape)."""

    log_shape: Scalar = 1.5

    unit = 0.7

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        shape, log_odds = jnp.exp(self.log_shape), f[0] - self.log_shape
        ways = -_log_beta(shape, y + 1) - jnp.log(y + shape)
        return ways + y * jax.nn.log_sigmoid(log_odds) + shape * jax.nn.log_sigmoid(-log_odds)

    def log_prior(self) -> Scalar:
        return -(((self.log_shape - 1.5) / 2) ** 2) / 2

    def guess(self, y: Scalar) -> Scalar:
        return jnp.log(y + 0.5)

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


class Bernoulli(Family):
    """Two classes, 0 and 1, with the log odds f."""

    unit = 1.8
    matches_moments = True

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.nn.log_sigmoid((2 * y - 1) * f[0])


class Softmax(Family):
    """Classes 0, 1, ..., with a latent value for each."""

    num_latents: int = static()

    unit = 1.5

    @property
    def matches_moments(self) -> bool:  # type: ignore[override]
        return self.num_latents <= 4  # The quadrature is too coarse for the moments of more.

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return jax.nn.log_softmax(f)[y.astype(int)]


class Ordinal(Family):
    """Ordered classes: P(y ≤ k) = σ(c_k - f), where the cutpoints c are centred on zero."""

    log_gaps: Float[Array, " gaps"]  # two fewer than the classes

    unit = 1.8
    matches_moments = True

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        cuts = jnp.pad(jnp.cumsum(jnp.exp(self.log_gaps)), (1, 0))
        cuts = jnp.pad(cuts - cuts.mean(), 1, constant_values=(-1e4, 1e4))
        low, high = cuts[y.astype(int)], cuts[y.astype(int) + 1]
        # σ(a) - σ(b) = σ(a) σ(-b) (1 - exp(b - a)), in which nothing cancels.
        inside = jax.nn.log_sigmoid(high - f[0]) + jax.nn.log_sigmoid(f[0] - low)
        return inside + jnp.log(-jnp.expm1(low - high))

    def log_prior(self) -> Scalar:
        return -jnp.sum((self.log_gaps / 1.5) ** 2) / 2


class EachOutput(Family):
    """One family for each output of a label matrix. Its methods take the output for the task."""

    stacked: Family  # whose leaves have a leading axis for the outputs

    @property
    def num_latents(self) -> int:  # type: ignore[override]
        return self.stacked.num_latents

    @property
    def unit(self) -> float:  # type: ignore[override]
        return self.stacked.unit

    @property
    def matches_moments(self) -> bool:  # type: ignore[override]
        return self.stacked.matches_moments

    def _of(self, output: Scalar) -> Any:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[output], self.stacked)

    def log_prob(self, f: Latents, y: Scalar, task: Scalar) -> Scalar:
        return self._of(task).log_prob(f, y, 0)

    def log_prior(self) -> Scalar:
        if not jax.tree.leaves(self.stacked):
            return 0.0
        return jax.vmap(lambda family: family.log_prior())(self.stacked).sum()

    def guess(self, y: Scalar) -> Scalar:
        return self._of(0).guess(y)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return self._of(task).mean(mean, variance, 0)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return self._of(task).quantile(mean, variance, 0, level)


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
