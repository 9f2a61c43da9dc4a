"""Priors over the tasks' weights, an array (tasks, weights).

A prior is any pytree with a `log_density`. Newton updates also need its `coupling`: a matrix C
(tasks, tasks) such that the quadratic with Hessian -C ⊗ I that touches the log density at the
given weights lies nowhere above it.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, Shaped

from ssmtl_jax._core.arrays import matmul, pytree
from ssmtl_jax._core.distances import squared_distances
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import (
    Array,
    Scalar,
    TaskMatrix,
    Weights,
)

_MAX_EXACT_ENTRIES = 2**22


class Prior(Protocol):
    def log_density(self, weights: Weights) -> Scalar:
        """Constants matter only to `laplace`'s evidence."""


@pytree
class Independent:
    """Single-task learning: θ_m ~ N(0, v_m² I), with `v` a scalar or (tasks,)."""

    v: Shaped[Array, "*tasks"] = 1.0

    def log_density(self, weights: Weights) -> Scalar:
        return _log_normal(jnp.sum(weights**2, axis=1), self.v, weights.shape[1]).sum()

    def coupling(self, weights: Weights) -> TaskMatrix:
        return jnp.eye(len(weights), dtype=weights.dtype) / jnp.square(self.v)


@pytree
class Pooled(Independent):
    """One θ ~ N(0, v² I) for all tasks, each of which keeps its own walk.

    `fit` ties the tasks together when it is given this prior.
    """


@pytree
class SoftDP:
    """The soft Dirichlet process of equations (7) and (8).

    p(θ_m | earlier tasks) ∝ α N(θ_m; 0, v_m² I) + Σ_{l<m} N(θ_m; θ_l, η_ml² I)

    Unlike a Dirichlet process, it depends on the order of the tasks.

    Attributes:
        alpha: The weight of the base distribution. A larger one means less sharing.
        v: Its standard deviation, a scalar or (tasks,).
        eta: The soft delta's standard deviation, a scalar or (tasks, tasks). Only entries
            below the diagonal are used.
        hidden_weights: How many weights a change of basis has left out. They are zero at the
            optimum, but count in the normal densities' constants.
        turns: Each task's place in the order. By default it is the task's position.
    """

    alpha: Scalar = 0.3
    v: Shaped[Array, "*tasks"] = 1.0
    eta: Scalar | TaskMatrix = 1.0
    hidden_weights: Scalar = 0
    turns: Int[Array, " tasks"] | None = None

    def log_density(self, weights: Weights) -> Scalar:
        earlier_tasks = jnp.arange(len(weights), dtype=weights.dtype)
        mixtures = jax.nn.logsumexp(self._log_terms(weights), axis=1)
        return jnp.sum(mixtures - jnp.log(self.alpha + earlier_tasks))

    def responsibilities(self, weights: Weights) -> TaskMatrix:
        """ξ: equation (14) on the diagonal and (15) for earlier tasks. Rows sum to one."""
        return jax.nn.softmax(self._log_terms(weights), axis=1)

    def coupling(self, weights: Weights) -> TaskMatrix:
        """A graph Laplacian plus a diagonal. It holds each θ_m's terms as a later task's mean."""
        precisions = self.responsibilities(weights) / self._deviations(weights) ** 2
        pulls = precisions * self._is_earlier(len(weights))
        return jnp.diag(precisions.sum(axis=1) + pulls.sum(axis=0)) - pulls - pulls.T

    def _is_earlier(self, num_tasks: int) -> Bool[Array, "tasks tasks"]:
        """Whether the column's task comes before the row's."""
        turns = jnp.arange(num_tasks) if self.turns is None else jnp.asarray(self.turns)
        return turns < turns[:, None]

    def _deviations(self, weights: Weights) -> TaskMatrix:
        eta = jnp.where(jnp.tri(len(weights), dtype=bool), self.eta, jnp.transpose(self.eta))
        own = jnp.reshape(self.v, (-1, 1))
        return jnp.where(self._is_earlier(len(weights)), eta, own).astype(weights.dtype)

    def _log_terms(self, weights: Weights) -> TaskMatrix:
        """The logarithms of the terms of (8), with the base distribution's on the diagonal."""
        num_tasks, dimension = weights.shape
        is_base = jnp.eye(num_tasks, dtype=bool)
        distances = jnp.where(is_base, jnp.sum(weights**2, axis=1), _pairwise(weights))
        deviations = self._deviations(weights)
        terms = _log_normal(distances, deviations, dimension) + is_base * jnp.log(self.alpha)
        terms -= self.hidden_weights * jnp.log(deviations)
        return jnp.where(is_base | self._is_earlier(num_tasks), terms, -jnp.inf)


@pytree
class TaskCovariance:
    """A Gaussian with Cov(θ_m, θ_l) = covariance[m, l] I, for a positive definite matrix."""

    covariance: TaskMatrix

    def log_density(self, weights: Weights) -> Scalar:
        precision, log_det = invert(jnp.asarray(self.covariance, weights.dtype))
        quadratic = jnp.sum(weights * matmul(precision, weights))
        return -(quadratic + weights.shape[1] * log_det + weights.size * jnp.log(2 * jnp.pi)) / 2

    def coupling(self, weights: Weights) -> TaskMatrix:
        return invert(jnp.asarray(self.covariance, weights.dtype))[0]


@pytree
class TaskFactors:
    """`TaskCovariance` for loadings @ loadings.T + diag(own_variance), in time linear in the tasks.

    Attributes:
        own_variance: Positive.
    """

    loadings: Float[Array, "tasks factors"]
    own_variance: Float[Array, " tasks"]

    def log_density(self, weights: Weights) -> Scalar:
        scaled, inverse, log_det = self._woodbury()
        shared = matmul(inverse, matmul(scaled.T, weights))
        # A sum of squares, where Woodbury's difference would cancel for nearly pooled tasks.
        own = (weights - matmul(self.loadings, shared)) ** 2 / self.own_variance[:, None]
        constant = weights.shape[1] * log_det + weights.size * jnp.log(2 * jnp.pi)
        return -(own.sum() + jnp.sum(shared**2) + constant) / 2

    def coupling(self, weights: Weights) -> "LowRankCoupling":
        scaled, inverse, _ = self._woodbury()
        return LowRankCoupling(1 / self.own_variance, scaled, matmul(scaled, inverse))

    def _woodbury(self) -> tuple[Array, Array, Array]:
        scaled = self.loadings / self.own_variance[:, None]
        identity = jnp.eye(scaled.shape[1], dtype=jnp.result_type(scaled))
        inverse, log_det = invert(identity + matmul(self.loadings.T, scaled))
        return scaled, inverse, log_det + jnp.log(self.own_variance).sum()


@pytree
class LowRankCoupling:
    """Stands for the matrix diag(own) - left @ right.T, (tasks, tasks)."""

    own: Float[Array, " tasks"]
    left: Float[Array, "tasks factors"]
    right: Float[Array, "tasks factors"]

    def diagonal(self) -> Float[Array, " tasks"]:
        return self.own - jnp.sum(self.left * self.right, axis=1)


def couple(coupling: Array | LowRankCoupling, weights: Weights) -> Weights:
    """coupling @ weights."""
    if isinstance(coupling, LowRankCoupling):
        shared = matmul(coupling.left, matmul(coupling.right.T, weights))
        return coupling.own[:, None] * weights - shared
    return matmul(coupling, weights)


@jax.jit
def sharing_matrix(weights: Weights) -> TaskMatrix:
    """The paper's exp(-|θ_m - θ_l|² / 2). Traceable."""
    return jnp.exp(-_pairwise(weights) / 2)


def _log_normal(squared_distance: Array, deviation: Array, dimension: int) -> Array:
    variance = jnp.square(deviation)
    return -(squared_distance / variance + dimension * jnp.log(2 * jnp.pi * variance)) / 2


def _pairwise(weights: Weights) -> TaskMatrix:
    if len(weights) * weights.size <= _MAX_EXACT_ENTRIES:
        return squared_distances(weights, weights)
    centred = weights - weights.mean(axis=0)
    products = matmul(centred, centred.T)
    norms = jnp.diagonal(products)
    return jnp.maximum(norms[:, None] + norms - 2 * products, 0)
