"""Scores the predictions of labels that were left out.

Skill is 1 - loss / that of the best constant. The loss is squared error for numbers, Poisson
deviance for counts, Brier's score for classes, and the ranked probability score for ordered ones.
Where some values are censored, it is the weight of the pairs that are put in the wrong order.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, Shaped
from scipy.special import xlogy

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.concordance import discordance
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.adaptive.inputs.likelihoods import LIKELIHOODS
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.explain.calculations.leaving_out import FORWARD_FOLDS, LEVELS, LeftOut


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Holds the labels, numbered row by row, and scores predictions of them."""

    problem: Problem
    is_forward: bool = False  # Only the labels of a panel's last times are then scored.
    factors: Column | float = 1.0  # on the weights of labels that were chosen

    @property
    def training(self) -> TrainingSet:
        return self.problem.training

    @functools.cached_property
    def ends(self) -> Shaped[Array, "labels 2"]:
        """Between which each label's value lies. NaN for one that says nothing."""
        rows = self.training.labeled
        if rows.further_parts is None:
            return np.c_[(rows.label_matrix[tuple(self.training.cells)],) * 2]
        return LIKELIHOODS[self.training.recipe.target].ends(np.c_[rows.labels, rows.further_parts])

    @property
    def is_censored(self) -> Mask:
        return self.ends[:, 0] < self.ends[:, 1]

    @functools.cached_property
    def labels(self) -> Column:
        """Of a censored one, an end that is not open."""
        return np.nan_to_num(np.where(np.isinf(self.ends[:, 0]), *self.ends.T[::-1]))

    @functools.cached_property
    def task(self) -> Positions:
        return self.training.labeled.index[self.training.cells[0]]

    @functools.cached_property
    def weights(self) -> Column:
        """Each label stands for a share of its task's rows. They sum to one."""
        rows, sizes = self.training.labeled, self.training.prepared.means.counts
        weights = (sizes / np.maximum(rows.sizes, 1))[self.task] * ~np.isnan(self.ends[:, 0])
        weights = weights * self.factors
        if self.is_forward:
            weights = weights * (self.training.forward_folds(FORWARD_FOLDS) >= 0)
        if rows.weights is not None:
            weights = weights * rows.weights[self.training.cells[0]]
        return weights / weights.sum()

    @functools.cached_property
    def truth(self) -> Float[Array, "labels k"]:
        count = self.problem.targets.ranks.shape[1]
        return np.eye(count)[self.labels] if count else self.labels[:, None]

    def losses(self, expected: Float[Array, "labels k"] | None) -> Column:
        """Of those predictions, or of the best constant; in units of its mean, in each output."""
        if self.is_censored.any():
            predicted = 0 * self.labels if expected is None else expected[:, 0]
            return np.nan_to_num(discordance(self.ends, predicted, self.weights))
        found, rows = np.zeros(len(self.labels)), self.training.labeled
        exposure = rows.exposure_or_ones
        for output, cells in group_rows(self.training.cells[1]):
            weights, at_risk = self.weights[cells] + 1e-300, exposure[self.training.cells[0, cells]]
            constant = np.outer(at_risk, weights @ self.truth[cells] / (weights @ at_risk))
            unit = np.average(self._loss(self.truth[cells], constant, output), weights=weights)
            guesses = constant if expected is None else expected[cells]
            found[cells] = self._loss(self.truth[cells], guesses, output) / (unit or np.inf)
        return found

    def _loss(self, truth: Array, expected: Array, output: int) -> Column:
        recipe = self.training.recipe
        if recipe.target == "count":
            expected = expected.clip(1e-3)
            return 2 * np.sum(xlogy(truth, truth / expected) - truth + expected, axis=1)
        gaps = truth - expected
        if recipe.ranks is not None:
            gaps = gaps[:, np.argsort(self.problem.targets.ranks[output])].cumsum(axis=1)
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

    def are_held(self, quantiles: Float[Array, "labels levels"]) -> Float[Array, "labels pairs"]:
        """Whether each central interval holds each label, the narrowest interval first.

        For a censored label it is the chance of that, given its ends, as the quantiles have it.
        """
        half, y = len(LEVELS) // 2, self.labels[:, None]
        held = ((quantiles[:, :half] <= y) & (y <= quantiles[:, :half:-1])).astype(float)
        for n in np.flatnonzero(self.is_censored):
            # Beyond the outer quantiles, an end counts as halfway into the tail.
            levels = np.interp(self.ends[n], quantiles[n], LEVELS, LEVELS[0] / 2, 1 - LEVELS[0] / 2)
            low, high = np.where(np.isinf(self.ends[n]), [0, 1], levels + [-1e-6, 1e-6])
            inside = np.minimum(high, LEVELS[:half:-1]) - np.maximum(low, LEVELS[:half])
            held[n] = inside.clip(0) / (high - low)
        return held[:, ::-1]

    def surprise(self, found: LeftOut) -> Column:
        """Minus a class's log probability, or a number's error in units of its 95% margin."""
        if not found.quantiles.size:
            return -np.log(np.sum(found.expected * self.truth, axis=1).clip(1e-12))
        low, median, high = found.quantiles[:, [0, len(LEVELS) // 2, -1]].T
        errors = median.clip(*np.nan_to_num(self.ends).T) - median
        margins = np.where(errors > 0, high - median, median - low)
        # Where one value has nearly all the chance, as zero may, there is no margin.
        if self.training.recipe.target == "count":
            return np.abs(errors) / margins.clip(1)
        usual = np.median(margins[margins > 0]) if margins.any() else 1
        return np.abs(errors) / np.where(margins > 0, margins, usual)
