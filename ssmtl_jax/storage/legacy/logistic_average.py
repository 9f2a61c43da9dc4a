"""The predictions of format 1: an average of logistic models, each with Laplace's posterior."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import group_rows, row_blocks, to_dense
from ssmtl_jax._core.distances import host_squared_distances, inner_products, squared_norms
from ssmtl_jax._core.shapes import Array, Column, Matrix, Positions, TaskMatrix
from ssmtl_jax.adaptive import Candidate
from ssmtl_jax.data.multiclass import class_probabilities, one_versus_rest
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import RowRelatedness, TaskMeans
from ssmtl_jax.storage.legacy.first_features import FeatureMaps

_COMMON_SHARE = 0.1

Marginals = Callable[[Matrix, Positions], tuple[Column, Column]]
"""From rows' features and tasks to their logits' means and variances."""


@dataclasses.dataclass(frozen=True)
class LogisticCandidate(Candidate):
    """Both fields are (problems, labels): the fitted logits, and those from the other labels."""

    logits: Any = None
    loo_log_odds: Any = None


@dataclasses.dataclass(frozen=True)
class Sharing:
    """What the fitted tasks' rows and labels said of how they are related."""

    means: TaskMeans
    rows: RowRelatedness
    labels: LabelRelatedness | None

    def loadings(
        self, candidate: LogisticCandidate, new: TaskMeans | None = None
    ) -> Float[Array, "t f"]:
        """Of the fitted tasks, then of any `new` ones."""
        groups = [self.means] if new is None else [self.means, new]
        count = sum(len(group.counts) for group in groups)
        loadings = np.ones((count, int(candidate.sharing != "none")))
        if candidate.sharing == "rows":
            alike = np.vstack([self.rows.loadings(group.means, group.counts) for group in groups])
            loadings = np.c_[np.sqrt(_COMMON_SHARE) * loadings, np.sqrt(1 - _COMMON_SHARE) * alike]
        elif candidate.sharing == "labels":
            assert self.labels is not None
            fitted = self.labels.loadings
            loadings = np.r_[fitted, np.tile(self.labels.typical, (count - len(fitted), 1))]
        return np.sqrt(candidate.strength) * loadings

    def task_correlations(self, candidates: Sequence[LogisticCandidate]) -> TaskMatrix:
        loadings = np.hstack([np.sqrt(c.weight) * self.loadings(c) for c in candidates])
        correlations = loadings @ loadings.T
        np.fill_diagonal(correlations, 1)
        return correlations


@dataclasses.dataclass(frozen=True)
class _Logistic:
    """Task t's logit is intercept · b_t + scale · w_t·x, and the loadings correlate the tasks."""

    candidate: LogisticCandidate
    loadings: Float[Array, "tasks factors"]
    x: Matrix
    task: Positions

    @property
    def intercept(self) -> float:
        return max(1.0, self.candidate.scale / 3)

    def posterior(self, positive: Column, offset: float, logits: Column) -> Marginals:
        chance = (1 + np.tanh((logits + offset) / 2)) / 2
        precision = chance * (1 - chance)
        space = self._in_labels if self.candidate.in_label_space else self._in_weights
        return space(precision, precision * logits + positive - chance)

    def _in_labels(self, precision: Column, pull: Column) -> Marginals:
        scale, is_rbf = self.candidate.scale, self.candidate.features == "kernel"

        def covariance(x: Matrix, task: Positions) -> Array:
            near = (
                np.exp(-host_squared_distances(x, self.x)) if is_rbf else inner_products(x, self.x)
            )
            related = self.loadings[task] @ self.loadings[self.task].T
            related[task[:, None] == self.task] = 1
            return related * (self.intercept**2 + scale**2 * near)

        kernel, root = covariance(self.x, self.task), np.sqrt(precision)
        inverse = np.linalg.inv(np.eye(len(root)) + root[:, None] * kernel * root)
        explained = root[:, None] * inverse * root
        duals = pull - explained @ (kernel @ pull)

        def marginals(x: Matrix, task: Positions) -> tuple[Column, Column]:
            cross = covariance(x, task)
            before = self.intercept**2 + scale**2 * (1 if is_rbf else squared_norms(x))
            return cross @ duals, np.maximum(before - np.sum(cross @ explained * cross, axis=1), 0)

        return marginals

    def _design(self, x: Matrix) -> Array:
        return np.c_[np.full(x.shape[0], self.intercept), self.candidate.scale * to_dense(x)]

    def _in_weights(self, precision: Column, pull: Column) -> Marginals:
        """Integrates out each task's own weights, which leaves a system in the shared ones."""
        design, loadings = self._design(self.x), self.loadings
        (count, factors), width = loadings.shape, design.shape[1]
        curvatures, pulls = np.zeros((count, width, width)), np.zeros((count, width))
        for task, rows in group_rows(self.task):
            curvatures[task] = (design[rows].T * precision[rows]) @ design[rows]
            pulls[task] = pull[rows] @ design[rows]
        own = (1 - np.sum(loadings**2, axis=1))[:, None, None]
        shrink = np.linalg.inv(np.eye(width) + own * curvatures)
        pairs, size = loadings[:, :, None] * loadings[:, None], factors * width
        system = np.tensordot(pairs, curvatures @ shrink, (0, 0)).swapaxes(1, 2)
        shared = np.linalg.inv(np.eye(size) + system.reshape(size, size))
        blocks = shared.reshape(factors, width, factors, width)
        covariances = own * shrink + shrink @ np.tensordot(pairs, blocks, ((1, 2), (0, 2))) @ shrink
        common = shared @ (loadings.T @ np.einsum("tij,tj->ti", shrink, pulls)).ravel()
        reach = own[:, 0] * pulls + loadings @ common.reshape(factors, width)
        weights = np.einsum("tij,tj->ti", shrink, reach)

        def marginals(x: Matrix, task: Positions) -> tuple[Column, Column]:
            design, variance = self._design(x), np.zeros(len(task))
            for position, rows in group_rows(task):
                variance[rows] = np.sum(design[rows] @ covariances[position] * design[rows], axis=1)
            return np.sum(design * weights[task], axis=1), variance

        return marginals


def base_log_odds(problems: Array) -> Float[Array, " problems"]:
    """Smoothed, so that they are finite."""
    positives = problems.sum(axis=1)
    return np.log((positives + 0.5) / (problems.shape[1] - positives + 0.5))


def predict(
    labeled: Tasks,
    maps: FeatureMaps,
    candidates: Sequence[LogisticCandidate],
    loadings: Sequence[Array],
    sharpness: float,
    tasks: Tasks,
) -> tuple[Array, Array, Array]:
    """The fields of a `Prediction`, from the `candidates` that have weight and their `loadings`."""
    assert labeled.classes is not None
    problems = one_versus_rest(labeled.labels, len(labeled.classes))
    offsets, names = base_log_odds(problems), {candidate.features for candidate in candidates}
    known, totals = (
        maps.families(labeled.features, names),
        np.zeros((3, tasks.num_rows, len(offsets))),
    )
    for problem, (positive, offset) in enumerate(zip(problems, offsets, strict=True)):
        posteriors = [
            _Logistic(c, own, known[c.features], labeled.index).posterior(
                positive, offset, c.logits[problem]
            )
            for c, own in zip(candidates, loadings, strict=True)
        ]
        for rows in row_blocks(tasks.num_rows, 512 + min(labeled.num_rows, 4096)):
            x = maps.families(tasks.features[rows], names)
            for candidate, marginals in zip(candidates, posteriors, strict=True):
                mean, variance = marginals(x[candidate.features], tasks.index[rows])
                # MacKay's approximation to the log odds of E σ(z).
                moderated = (offset + mean) / np.sqrt(1 + np.pi / 8 * variance) - offset
                moments = np.stack([moderated, mean, mean**2 + variance])
                totals[:, rows, problem] += candidate.weight * moments
    log_odds, mean, square = totals
    deviation = sharpness * np.sqrt(np.maximum(square - mean**2, 0))
    return (
        class_probabilities(offsets + sharpness * log_odds),
        offsets + sharpness * mean,
        deviation,
    )
