"""Scores the predictions of labels that were left out. On the host.

Skill is 1 - loss / that of the best constant. The loss is squared error for numbers, Poisson
deviance for counts, Brier's score for classes, and the ranked probability score for ordered ones.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float
from scipy.special import xlogy

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.leaving_out import LEVELS, LeftOut
from ssmtl_jax.adaptive.problem import Problem


@dataclasses.dataclass(frozen=True)
class Judge:
    """Holds the labels, numbered row by row, and judges predictions of them."""

    problem: Problem

    @functools.cached_property
    def labels(self) -> Column:
        rows = self.problem.held.rows
        return rows.labels.reshape(rows.num_rows, -1)[tuple(self.problem.cells)]

    @functools.cached_property
    def task(self) -> Positions:
        return self.problem.held.rows.index[self.problem.cells[0]]

    @functools.cached_property
    def weights(self) -> Column:
        """Each label stands for a share of its task's rows. They sum to one."""
        rows, sizes = self.problem.held.rows, self.problem.prepared.means.counts
        weights = (sizes / np.maximum(rows.sizes, 1))[self.task]
        if rows.weights is not None:
            weights = weights * rows.weights[self.problem.cells[0]]
        return weights / weights.sum()

    @functools.cached_property
    def truth(self) -> Float[Array, "labels k"]:
        count = self.problem.coding.num_classes
        return np.eye(count)[self.labels] if count else self.labels[:, None]

    def losses(self, expected: Float[Array, "labels k"] | None) -> Column:
        """Of those predictions, or of the best constant; in units of its mean, in each output."""
        found, rows = np.zeros(len(self.labels)), self.problem.held.rows
        exposure = np.ones(rows.num_rows) if rows.exposure is None else rows.exposure
        for output, own in group_rows(self.problem.cells[1]):
            weights, at_risk = self.weights[own] + 1e-300, exposure[self.problem.cells[0, own]]
            constant = np.outer(at_risk, weights @ self.truth[own] / (weights @ at_risk))
            unit = np.average(self._loss(self.truth[own], constant, output), weights=weights)
            guesses = constant if expected is None else expected[own]
            found[own] = self._loss(self.truth[own], guesses, output) / (unit or np.inf)
        return found

    def _loss(self, truth: Array, expected: Array, output: int) -> Column:
        target = self.problem.target
        if target == "count":
            expected = expected.clip(1e-3)
            return 2 * np.sum(xlogy(truth, truth / expected) - truth + expected, axis=1)
        gaps = truth - expected
        if isinstance(target, tuple):
            gaps = gaps[:, np.argsort(self.problem.coding.of(output).ranks)].cumsum(axis=1)
        return np.sum(gaps**2, axis=1)

    def corrected(self, left_out: Column, cross_fitted: Column) -> Column:
        """Losses as new rows would have them.

        Tuning lowers the loss of the labels that it saw by some d, and raises that of others by d.
        Tuning on half as many raises it by 2d, so the truth lies two thirds of the way there.
        """
        taught = np.isin(np.arange(len(left_out)), self.problem.learning_labels())
        return left_out + taught * 2 / 3 * (cross_fitted - left_out)

    def ratio(self, losses: Column, baseline: Column) -> tuple[float, float]:
        """The mean of `losses` over that of `baseline`, and its standard error."""
        scale = self.weights @ baseline or np.inf
        ratio = self.weights @ losses / scale
        return ratio, np.linalg.norm(self.weights * (losses - ratio * baseline)) / scale

    def surprise(self, found: LeftOut) -> Column:
        """Minus a class's log probability, or a number's error in units of its 95% margin."""
        if not found.quantiles.size:
            return -np.log(np.sum(found.expected * self.truth, axis=1).clip(1e-12))
        low, median, high = found.quantiles[:, [0, len(LEVELS) // 2, -1]].T
        margins = np.where(self.labels > median, high - median, median - low)
        return np.abs(self.labels - median) / np.maximum(margins, self.problem.target == "count")
