"""How alike the tasks are, from their labels. On the host."""

import dataclasses

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import Array, Positions

_RANK = 3
_MAX_COMPONENTS = 48
_ITERATIONS = 30


@dataclasses.dataclass(frozen=True)
class LabelRelatedness:
    """Loadings of length at most one, whose products say how far two tasks' labels agree.

    Attributes:
        typical: Those of a task without labels.
    """

    loadings: Float[Array, "tasks factors"]
    typical: Float[Array, " factors"]

    @property
    def disagreement(self) -> float:
        """From 0, if all tasks agree or their labels say nothing, to 1."""
        return float(self.loadings.var(axis=0).sum())


def fit_label_relatedness(
    x: Float[Array, "rows features"],
    y: Float[Array, "rows targets"],
    task: Positions,
    num_tasks: int,
) -> LabelRelatedness:
    """Variational Bayes for θ_t = W λ_t, in a linear model of `y`, whose columns share the λ.

    It finds groups and opposites among tasks whose rows look alike. Integrating over both W and
    λ keeps a task with few labels near the typical one.
    """
    grams, pulls = _statistics(_components(x), y, task, num_tasks)
    (_, width, count), rank = pulls.shape, min(_RANK, num_tasks)
    loadings = _agreement_axes(pulls.reshape(num_tasks, -1), rank)
    uncertainty, centre, spread = np.zeros((num_tasks, rank, rank)), np.zeros(rank), np.ones(rank)
    for _ in range(_ITERATIONS):
        moments = loadings[:, :, None] * loadings[:, None] + uncertainty
        precision = np.tensordot(moments, grams, (0, 0)).swapaxes(1, 2).reshape(rank * width, -1)
        covariance = np.linalg.inv(precision + np.eye(rank * width))
        shared = covariance @ np.tensordot(loadings, pulls, (0, 0)).reshape(rank * width, count)
        squares = (count * covariance + shared @ shared.T).reshape(rank, width, rank, width)
        uncertainty = np.linalg.inv(
            np.tensordot(grams, squares, ((1, 2), (1, 3))) + np.diag(1 / spread)
        )
        evidence = np.tensordot(pulls, shared.reshape(rank, width, count), ((1, 2), (1, 2)))
        loadings = np.einsum("tjk,tk->tj", uncertainty, evidence + centre / spread)
        centre = loadings.mean(axis=0)
        spread = loadings.var(axis=0) + np.einsum("tjj->j", uncertainty) / num_tasks + 1e-4

    loadings /= np.sqrt(np.sum(loadings**2, axis=1) + np.einsum("tjj->t", uncertainty))[:, None]
    typical = centre / np.sqrt(centre @ centre + spread.sum())
    return LabelRelatedness(loadings, typical)


def _components(x: Array) -> Array:
    """The leading principal components, with a mean squared norm of one."""
    x = x - x.mean(axis=0, dtype=np.float64)
    if x.shape[1] > len(x):
        left, singular, _ = np.linalg.svd(x, full_matrices=False)
        x = (left * singular)[:, :_MAX_COMPONENTS]
    else:
        x = x @ np.linalg.eigh(x.T @ x)[1][:, -_MAX_COMPONENTS:]
    return x / np.sqrt(max(x.var(axis=0).sum(), 1e-6))


def _statistics(x: Array, y: Array, task: Positions, num_tasks: int) -> tuple[Array, Array]:
    """XᵀR⁻¹X and XᵀR⁻¹y for each task. R is its noise, intercept and own part of the weights."""
    targets = (y - y.mean(axis=0)) / np.maximum(y.std(axis=0), 1e-3)
    width = x.shape[1]
    grams, pulls = np.zeros((num_tasks, width, width)), np.zeros((num_tasks, width, y.shape[1]))
    own_precision = np.diag(np.r_[1 / 0.3, np.full(width, 1 / 0.1)])
    for own, rows in group_rows(task):
        design = np.c_[np.ones(len(rows)), x[rows]]
        products = design.T @ np.c_[design, targets[rows]] / 0.5
        gram = products[:, : 1 + width]
        left = own_precision @ np.linalg.solve(own_precision + gram, products)
        grams[own], pulls[own] = left[1:, 1 : 1 + width], left[1:, 1 + width :]
    return grams, pulls


def _agreement_axes(pulls: np.ndarray, rank: int) -> np.ndarray:
    """A start (tasks, rank): the main directions in which the tasks' labels pull."""
    axes = np.linalg.svd(pulls, full_matrices=False)[0][:, :rank]
    return np.sqrt(len(pulls)) * np.pad(axes, ((0, 0), (0, rank - axes.shape[1])))
