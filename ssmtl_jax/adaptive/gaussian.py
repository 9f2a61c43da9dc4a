"""The Laplace posterior of one candidate, in weight space or in label space.

Near its mode, a label's likelihood is a Gaussian in its logit: a site, with a `precision` and a
`pull` (precision times mean). Given the sites, both spaces give the same posterior.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ssmtl_jax._core.arrays import group_rows, to_dense
from ssmtl_jax._core.distances import host_squared_distances, inner_products, squared_norms
from ssmtl_jax._core.shapes import (
    Matrix,
)


@dataclasses.dataclass(frozen=True)
class LinearPrior:
    """Task t's logit is intercept_scale b_t + scale w_t·x, with unit-variance b and w.

    Between tasks these have the correlations loadings @ loadings.T.
    """

    loadings: np.ndarray  # (tasks, factors), of length below one
    scale: float

    @property
    def own_variance(self) -> np.ndarray:
        return 1 - np.sum(self.loadings**2, axis=1)

    @property
    def intercept_scale(self) -> float:
        return max(1.0, self.scale / 3)

    def design(self, x: Matrix) -> np.ndarray:
        """(rows, 1 + features), on which the weights have unit variance."""
        x = to_dense(x)
        return np.hstack([np.full((len(x), 1), self.intercept_scale), self.scale * x])

    def covariance(self, products: np.ndarray, task: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Of logits, (n, m), from their rows' inner `products` (n, m) and tasks (n,), (m,)."""
        related = self.loadings[task] @ self.loadings[other].T
        related[task[:, None] == other] = 1
        return related * (self.intercept_scale**2 + self.scale**2 * products)


class Rows:
    """Rows in one family's features. All candidates of the family share their products.

    With a `width`, the products are those of an RBF kernel, so only label space can be used.
    """

    def __init__(self, x: Matrix, task: np.ndarray, width: float | None = None) -> None:
        self.x, self.task, self.width = x, task, width
        self._products: dict[Rows | None, np.ndarray] = {}
        self.groups = group_rows(task)

    @property
    def squared_norms(self) -> np.ndarray:
        return squared_norms(self.x) if self.width is None else np.ones(len(self.task))

    def products(self, other: "Rows") -> np.ndarray:
        key = None if other is self else other
        if key not in self._products:
            if self.width is None:
                self._products[key] = inner_products(self.x, other.x)
            else:
                self._products[key] = np.exp(-host_squared_distances(self.x, other.x) / self.width)
        return self._products[key]


class Logits(NamedTuple):
    """The posterior of some rows' logits, less the model's offset."""

    mean: np.ndarray  # (rows,)
    variance: np.ndarray  # (rows,)
    covariance: Callable[[], np.ndarray]  # (rows, rows), formed on demand


class WeightSpace:
    """Integrates out each task's own weights, which leaves a system in the shared ones."""

    def __init__(self, prior: LinearPrior, labeled: Rows, precision: np.ndarray, pull: np.ndarray):
        self.prior, design = prior, prior.design(labeled.x)
        (count, factors), width = prior.loadings.shape, design.shape[1]
        curvatures, pulls = np.zeros((count, width, width)), np.zeros((count, width))
        for task, rows in labeled.groups:
            curvatures[task] = (design[rows].T * precision[rows]) @ design[rows]
            pulls[task] = pull[rows] @ design[rows]
        own = prior.own_variance[:, None, None]
        self._shrink, own_log_det = _invert(np.eye(width) + own * curvatures)
        pairs = prior.loadings[:, :, None] * prior.loadings[:, None]
        system = np.tensordot(pairs, curvatures @ self._shrink, (0, 0)).swapaxes(1, 2)
        size = factors * width
        self._shared, log_det = _invert(np.eye(size) + system.reshape(size, size))
        self.log_det = own_log_det + log_det
        """Of the posterior's precision over the prior's."""
        blocks = self._shared.reshape(factors, width, factors, width)
        common = np.tensordot(pairs, blocks, ((1, 2), (0, 2)))
        self._covariances = own * self._shrink + self._shrink @ common @ self._shrink
        shrunk = np.einsum("tij,tj->ti", self._shrink, pulls)
        shared = (self._shared @ (prior.loadings.T @ shrunk).ravel()).reshape(factors, width)
        self.weights = np.einsum(
            "tij,tj->ti", self._shrink, own[:, 0] * pulls + prior.loadings @ shared
        )

    def at(self, rows: Rows) -> Logits:
        design = self.prior.design(rows.x)
        variance = np.zeros(len(design))
        for task, own in rows.groups:
            variance[own] = np.einsum(
                "rw,rw->r", design[own] @ self._covariances[task], design[own]
            )

        def covariance() -> np.ndarray:
            shrunk, own_part = np.zeros_like(design), np.zeros((len(design), len(design)))
            for task, own in rows.groups:
                shrunk[own] = design[own] @ self._shrink[task]
                own_part[np.ix_(own, own)] = shrunk[own] @ design[own].T
            reach = self.prior.loadings[rows.task, :, None] * shrunk[:, None]
            reach = reach.reshape(len(design), len(self._shared))
            return self.prior.own_variance[rows.task] * own_part + reach @ self._shared @ reach.T

        return Logits(np.einsum("rw,rw->r", design, self.weights[rows.task]), variance, covariance)


class LabelSpace:
    """The same posterior as a Gaussian process over the labeled rows."""

    def __init__(self, prior: LinearPrior, labeled: Rows, precision: np.ndarray, pull: np.ndarray):
        self.prior, self._labeled, root = prior, labeled, np.sqrt(precision)
        kernel = prior.covariance(labeled.products(labeled), labeled.task, labeled.task)
        inverse, self.log_det = _invert(np.eye(len(root)) + root[:, None] * kernel * root)
        self._explained = root[:, None] * inverse * root
        self.duals = pull - self._explained @ (kernel @ pull)

    def at(self, rows: Rows) -> Logits:
        prior, labeled = self.prior, self._labeled
        cross = prior.covariance(rows.products(labeled), rows.task, labeled.task)
        before = prior.intercept_scale**2 + prior.scale**2 * rows.squared_norms
        variance = before - np.einsum("rl,rl->r", cross @ self._explained, cross)

        def covariance() -> np.ndarray:
            own = prior.covariance(rows.products(rows), rows.task, rows.task)
            return own - cross @ self._explained @ cross.T

        return Logits(cross @ self.duals, np.maximum(variance, 0), covariance)


def operations(num_rows: int, num_labels: int, num_tasks: int, width: int, factors: int) -> tuple:
    """Roughly the arithmetic of one candidate in weight space, and in label space."""
    rows, labels, width = float(num_rows), float(num_labels), width + 1
    in_weights = (factors * width) ** 3 + width**2 * (30 * num_tasks * width + 20 * labels + rows)
    return in_weights, labels**2 * (4 * labels + rows)


def _invert(matrices: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverses of positive definite (..., n, n), and their summed log determinants.

    Both are NaN if a matrix is not positive definite, and its candidate is then dropped.
    """
    from scipy.linalg.lapack import dpotrf, dpotri

    inverses, log_det = np.empty_like(matrices), 0.0
    for position in np.ndindex(matrices.shape[:-2]) if matrices.size else ():
        factor, failed = dpotrf(matrices[position], lower=True)
        if failed:
            return np.full_like(matrices, np.nan), np.nan
        log_det += 2 * np.log(factor.diagonal()).sum()
        inverses[position] = dpotri(factor, lower=True, overwrite_c=True)[0]
    return inverses + np.tril(inverses, -1).swapaxes(-1, -2), log_det
