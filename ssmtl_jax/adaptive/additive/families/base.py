"""The seam for likelihoods. All traceable."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.shapes import Array, Key, PyTree, Scalar
from ssmtl_jax.adaptive.additive.learnable import Learnable

Latents = Float[Array, " latents"]

_SIMULATED_LABELS = 4096
_SOBOL_POINTS = 64


class Family(Learnable):
    """Subclass it with `log_prob` and `sample`. Annotated attributes are its learnt fields.

    Each method sees one label, of the task at position `task`, and its latent values f. Unless you
    write them too, `mean` and `quantile` come from 4,096 simulated labels. A fit may move a field
    to any real value, so hold a positive one as its logarithm.

    Example:
        >>> class Exponential(Family):
        ...     def log_prob(self, f, y, task):
        ...         return -f[0] - y * jnp.exp(-f[0])
        ...
        ...     def sample(self, key, f, task):
        ...         return jnp.exp(f[0]) * jax.random.exponential(key)
        >>> round(float(Exponential().mean(jnp.log(jnp.array([3.0])), jnp.zeros(1), 0)))
        3
    """

    num_latents = 1
    """How many latent values a label has, such as two for a mean and a log noise."""
    num_parts = 1
    """How many numbers a label is, such as successes and trials. With several, y is a vector."""
    unit = 1.0
    """The typical spread of the latent values."""
    is_gaussian = False
    """Whether `log_prob` is quadratic in f. The sites are then exact, with no sweeps."""
    matches_moments = False
    """Whether sites move by expectation propagation, and not along the natural gradient.

    It suits a bounded likelihood, for which the gradient's lower bound undervalues large scales.
    """
    shares_precision = False
    """Whether a label tells each of its latent values as much. They then share a factorization."""

    def log_prob(self, f: Latents, y: Array, task: Scalar) -> Scalar:
        raise NotImplementedError(f"{type(self).__name__} needs a log_prob(self, f, y, task).")

    def expected_log_prob(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        """The mean of `log_prob` if f ~ N(mean, variance), which is what the fit climbs."""
        latents, weights = self.at_nodes(mean, variance)
        return matmul(weights, jax.vmap(self.log_prob, (0, None, None))(latents, y, task))

    def class_log_probs(self, f: Latents, classes: Array, task: Scalar) -> Array:
        """`log_prob` of each of these labels."""
        return jax.vmap(self.log_prob, (None, 0, None))(f, classes, task)

    @property
    def quadrature(self) -> tuple[Float[Array, "nodes latents"], Float[Array, " nodes"]]:
        """Nodes and weights for the mean over standard normal latent values."""
        return _quadrature(self.num_latents)

    def at_nodes(self, mean: Latents, variance: Array) -> tuple[Array, Array]:
        """The quadrature's latent values (nodes, latents) for one label, and their weights."""
        nodes, weights = (part.astype(mean.dtype) for part in self.quadrature)
        return mean + jnp.sqrt(variance) * nodes, weights

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        """One new label, or for a label of several parts the number that is to be predicted."""
        if type(self).quantile is Family.quantile:
            raise NotImplementedError(
                f"To predict, {type(self).__name__} needs a sample(self, key, f, task)."
            )
        level = jax.random.uniform(key, dtype=f.dtype, minval=1e-6, maxval=1 - 1e-6)
        return self.quantile(f, jnp.zeros_like(f), task, level)

    def given(self, key: Key, f: Latents, y: Array, task: Scalar) -> Scalar:
        """As `sample`, for a row whose label of several parts is `y`. Group means use it."""
        return self.sample(key, f, task)

    def log_prior(self) -> Scalar:
        """Of the fields, up to a constant. By default it is flat."""
        return 0.0

    def step_sizes(self) -> dict[str, PyTree]:
        """For each learnt field, a factor on the learning rate."""
        return jax.tree.map(lambda _: 1.0, self.learnt())

    def guess(self, y: Array) -> Array | None:
        """Latent values that suit `y`, at which its site starts. With none, it starts at zero."""
        return None

    def start(self, y: Array, task: Scalar) -> Array | None:
        """`guess`, for a family in which that depends on the task."""
        return self.guess(y)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        """Of a new label, if f ~ N(mean, variance)."""
        f, labels = self._simulate(mean, variance, task)
        if jnp.issubdtype(labels.dtype, jnp.floating) or self.num_parts > 1:
            return labels.mean()
        # Whole numbers carry no gradient, so it comes from their probabilities. The ratios are one.
        labels = labels.astype(mean.dtype)
        log_probs = jax.vmap(self.log_prob, (0, 0, None))(f, labels, task)
        ratios = jnp.exp(log_probs - jax.lax.stop_gradient(log_probs))
        return jnp.average(labels, weights=ratios)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        """Of a new label, if f ~ N(mean, variance)."""
        labels = self._simulate(mean, variance, task)[1].astype(mean.dtype)
        return jnp.quantile(labels, level, method="nearest")

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        """The probability that a new label is above `y`, if f ~ N(mean, variance)."""
        if type(self).quantile is Family.quantile:
            return jnp.mean(self._simulate(mean, variance, task)[1] > y, dtype=mean.dtype)
        low, high = jnp.array([1e-6, 1 - 1e-6], mean.dtype)
        return 1 - bisect(
            lambda level: self.quantile(mean, variance, task, level) <= y, low, high, 16
        )

    def log_predictive(self, mean: Latents, variance: Latents, y: Array, task: Scalar) -> Scalar:
        """log p(y), if f ~ N(mean, variance)."""
        latents, weights = self.at_nodes(mean, variance)
        log_chances = jax.vmap(self.log_prob, (0, None, None))(latents, y, task)
        return jax.nn.logsumexp(log_chances + jnp.log(weights))

    def noisier(self, log_factor: Scalar) -> Self:
        """With the deviation of its noise so many times as large, if it has one that is learnt."""
        return self

    def information(self, f: Latents, task: Scalar) -> Latents:
        """The precision that a new label would add to each latent value, by which `suggest` goes.

        It is the mean curvature of `log_prob` at three quantiles. A label of several parts is not
        known well enough for that, so counts as a typical one.
        """
        if self.num_parts > 1:
            return jnp.ones_like(f) / self.unit**2
        levels = jnp.array([1, 3, 5], f.dtype) / 6
        labels = jax.vmap(self.quantile, (None, None, None, 0))(f, jnp.zeros_like(f), task, levels)
        curvatures = jax.vmap(jax.hessian(self.log_prob), (None, 0, None))(f, labels, task)
        return jnp.maximum(-curvatures.mean(axis=0).diagonal(), 1e-6)

    def class_information(self, f: Latents, task: Scalar, classes: Array) -> Latents:
        """Fisher's `information`, for labels that are among these `classes`."""
        each_class = jax.vmap(jax.value_and_grad(self.log_prob), (None, 0, None))
        log_chances, slopes = each_class(f, classes, task)
        return matmul(jnp.exp(log_chances), slopes**2)

    def _simulate(self, mean: Latents, variance: Latents, task: Scalar) -> tuple[Array, Array]:
        """Latent values and labels. They are the same draws each time, so predictions repeat."""
        normals = _stratified_normals(len(mean)).astype(mean.dtype)
        f = mean + jnp.sqrt(variance + 1e-20) * normals
        keys = jax.random.split(jax.random.key(0), _SIMULATED_LABELS)
        return f, jax.vmap(self.sample, (0, 0, None))(keys, f, task)


class Wrapper(Family):
    """A family that is made of another, and is of the same sort."""

    inner: Family

    @property
    def num_latents(self) -> int:  # type: ignore[override]
        return self.inner.num_latents

    @property
    def num_parts(self) -> int:  # type: ignore[override]
        return self.inner.num_parts

    @property
    def is_gaussian(self) -> bool:  # type: ignore[override]
        return self.inner.is_gaussian

    @property
    def matches_moments(self) -> bool:  # type: ignore[override]
        return self.inner.matches_moments

    def log_prior(self) -> Scalar:
        return self.inner.log_prior()

    def step_sizes(self) -> dict[str, PyTree]:
        return super().step_sizes() | {"inner": self.inner.step_sizes()}

    def noisier(self, log_factor: Scalar) -> Self:
        return dataclasses.replace(self, inner=self.inner.noisier(log_factor))


class PredictsAsInner(Wrapper):
    """A family whose labels show the value that `inner` describes, but not faithfully."""

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return self.inner.sample(key, f, task)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return self.inner.mean(mean, variance, task)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return self.inner.quantile(mean, variance, task, level)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        return self.inner.survival(mean, variance, task, y)

    def information(self, f: Latents, task: Scalar) -> Latents:
        return self.inner.information(f, task)


def bisect(is_too_low: Callable[[Scalar], Scalar], low: Scalar, high: Scalar, count: int) -> Scalar:
    """The upper end of what is left after `count` halvings."""

    def halve(_: Scalar, ends: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        middle = (ends[0] + ends[1]) / 2
        rises = is_too_low(middle)
        return jnp.where(rises, middle, ends[0]), jnp.where(rises, ends[1], middle)

    return jax.lax.fori_loop(0, count, halve, (low, high))[1]


@functools.cache
def _stratified_normals(num_latents: int) -> Float[Array, "labels latents"]:
    from scipy.special import ndtri

    quantiles = ndtri((np.arange(_SIMULATED_LABELS) + 0.5) / _SIMULATED_LABELS)
    return np.random.default_rng(0).permuted(np.tile(quantiles, (num_latents, 1)), axis=1).T


@functools.cache
def _quadrature(num_latents: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite's, or whitened Sobol points."""
    if num_latents == 1:
        nodes, weights = np.polynomial.hermite_e.hermegauss(16)
        return nodes[:, None], weights / weights.sum()
    from scipy import stats

    nodes = stats.norm.ppf(stats.qmc.Sobol(num_latents, rng=0).random(_SOBOL_POINTS))
    nodes = np.r_[nodes, -nodes]
    moments = nodes.T @ nodes / len(nodes)
    if 2 * num_latents > _SOBOL_POINTS:
        moments = np.diag(moments.diagonal())  # So few points cannot decorrelate so many values.
    whitened = np.linalg.solve(np.linalg.cholesky(moments), nodes.T).T
    return whitened, np.full(len(nodes), 1 / len(nodes))
