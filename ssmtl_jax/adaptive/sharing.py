"""The ways in which tasks may share, and the one that is learnt from their labels."""

import dataclasses

import numpy as np

from ssmtl_jax.adaptive.gaussian import Rows
from ssmtl_jax.relations.rows import RowRelatedness, TaskMeans

STRENGTHS = (0.8, 0.98, 0.4)

_COMMON_SHARE = 0.1
_RANK = 3
_MAX_COMPONENTS = 96
_ITERATIONS = 30


@dataclasses.dataclass(frozen=True)
class LabelRelatedness:
    """Loadings of length at most one, whose products say how far two tasks' labels agree."""

    loadings: np.ndarray  # (tasks, factors)
    typical: np.ndarray  # (factors,), for a task without labels
    log_cost: float  # Occam's factor: what fitting these to the labels takes from the evidence


@dataclasses.dataclass(frozen=True)
class Sharing:
    """What the fitted tasks' rows and labels say of how they are related."""

    means: TaskMeans
    rows: RowRelatedness
    labels: LabelRelatedness | None

    @property
    def separation(self) -> float:
        """The squared distance between tasks' means, over the variance within tasks."""
        return self.rows.width / max(self.means.scatter.trace() / self.means.counts.sum(), 1e-12)

    @property
    def choices(self) -> list[tuple[str, float]]:
        """The pairs of `Candidate.sharing` and `strength` that are worth fitting."""
        if len(self.means.counts) == 1:
            return [("all", STRENGTHS[0])]
        kinds = ["rows", "all"] if self.rows.tasks_differ else ["all"]
        found = [(kind, strength) for kind in kinds for strength in STRENGTHS]
        return [*found, ("none", 0.0), *([("labels", 0.9)] if self.labels else [])]

    def loadings(self, kind: str, strength: float, new: TaskMeans | None = None) -> np.ndarray:
        """(tasks, factors), followed by those of `new` tasks, which have no labels."""
        groups = [self.means] if new is None else [self.means, new]
        count = sum(len(group.counts) for group in groups)
        loadings = np.ones((count, int(kind != "none")))
        if kind == "rows":
            alike = np.vstack([self.rows.loadings(group) for group in groups])
            loadings = np.c_[np.sqrt(_COMMON_SHARE) * loadings, np.sqrt(1 - _COMMON_SHARE) * alike]
        elif kind == "labels":
            assert self.labels is not None
            loadings = loadings * self.labels.typical
            loadings[: len(self.labels.loadings)] = self.labels.loadings
        return np.sqrt(strength) * loadings


def fit_label_relatedness(labeled: Rows, problems: np.ndarray, num_tasks: int) -> LabelRelatedness:
    """Variational Bayes for θ_t = W λ_t, with the labels standing in as noisy real targets.

    It finds groups and opposites among tasks whose rows look alike. Integrating over both W and
    λ keeps a task with few labels near the typical one.

    Args:
        labeled: With dense features, the most informative first.
        problems: (problems, labels), boolean. All share the λ.
    """
    grams, pulls = _statistics(labeled, problems, num_tasks)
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

    volume = num_tasks * np.log(spread).sum() - np.linalg.slogdet(uncertainty)[1].sum()
    cost = (np.sum((loadings - centre) ** 2 / spread) + volume) / 2
    loadings /= np.sqrt(np.sum(loadings**2, axis=1) + np.einsum("tjj->t", uncertainty))[:, None]
    # Only λ's direction is kept, so the cost is at most tasks · (log 2 + axes - 1) + log tasks.
    axes = np.sum(np.linalg.svd(loadings, compute_uv=False) ** 2 > 0.1 * num_tasks)
    cost = min(cost, num_tasks * (np.log(2) + max(axes - 1, 0))) + np.log(num_tasks)
    typical = centre / np.sqrt(centre @ centre + spread.sum())
    return LabelRelatedness(loadings, typical, float(cost))


def _statistics(labeled: Rows, problems: np.ndarray, num_tasks: int) -> tuple[np.ndarray, ...]:
    """XᵀR⁻¹X and XᵀR⁻¹y for each task. R is its noise, intercept and own part of the weights."""
    x = labeled.x[:, :_MAX_COMPONENTS]
    targets = (problems.T - problems.mean(axis=1)) / np.maximum(problems.std(axis=1), 1e-3)
    width = x.shape[1]
    grams, pulls = np.zeros((num_tasks, width, width)), np.zeros((num_tasks, width, len(problems)))
    own_precision = np.diag(np.r_[1 / 0.3, np.full(width, 1 / 0.1)])
    for task, rows in labeled.groups:
        design = np.c_[np.ones(len(rows)), x[rows]]
        products = design.T @ np.c_[design, targets[rows]] / 0.5
        gram = products[:, : 1 + width]
        left = own_precision @ np.linalg.solve(own_precision + gram, products)
        grams[task], pulls[task] = left[1:, 1 : 1 + width], left[1:, 1 + width :]
    return grams, pulls


def _agreement_axes(pulls: np.ndarray, rank: int) -> np.ndarray:
    """A start (tasks, rank): the main directions in which the tasks' labels pull."""
    axes = np.linalg.svd(pulls, full_matrices=False)[0][:, :rank]
    return np.sqrt(len(pulls)) * np.pad(axes, ((0, 0), (0, rank - axes.shape[1])))
