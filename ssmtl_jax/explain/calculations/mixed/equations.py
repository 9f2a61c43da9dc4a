"""A linear mixed model: z = Xβ + Zu + ε, with ε ~ N(0, σ² / precision).

Each coefficient is normal about zero, with the variance of its component. The largest grouping's
are in Z, and are eliminated level by level, so the cost is linear in its levels.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg, sparse

from ssmtl_jax._core.shapes import Array, Column, Positions

NOISE = 0
"""The component whose variance is σ²."""

ByComponent = Float[Array, " components"]
Coefficients = Float[Array, "coefficients sums"]

_PRIOR_SPREAD = 4.0  # of a log variance. It only keeps one that the labels cannot tell finite.
_FREEDOM = 3
_MOST_STEPS, _LONGEST_STEP, _TOLERANCE = 30, 2.0, 1e-3


@dataclasses.dataclass(frozen=True)
class Matrix:
    """[X Z] for some rows. Z has the `values` of each row in the columns of its `level`."""

    dense: Float[Array, "rows columns"]
    values: Float[Array, "rows width"]
    level: Positions
    num_levels: int

    @functools.cached_property
    def blocks(self) -> sparse.csr_array:
        count, width = self.values.shape
        columns = width * self.level[:, None] + np.arange(width)
        entries = self.values.ravel(), columns.ravel(), width * np.arange(count + 1)
        return sparse.csr_array(entries, (count, width * self.num_levels))

    @functools.cached_property
    def transposed_blocks(self) -> sparse.csc_array:
        return self.blocks.T

    def times(self, coefficients: Array) -> Array:
        dense, grouped = np.split(coefficients, [self.dense.shape[1]])
        return self.dense @ dense + self.blocks @ grouped

    def transposed_times(self, values: Array) -> Array:
        return np.concatenate([self.dense.T @ values, self.transposed_blocks @ values])


@dataclasses.dataclass(frozen=True)
class Prior:
    """Attributes:
    component: Of each coefficient.
    typical: Each component's log variance, which stays so unless it `is_learnt`.
    weak: For a coefficient with a Student's t prior, its squared scale as a share of its
        component's variance. Zero for any other.
    widening: Of those, in the normal prior that stands in for it.
    """

    component: Int[Array, " coefficients"]
    typical: ByComponent
    is_learnt: Bool[Array, " components"]
    weak: Float[Array, " coefficients"]
    widening: Float[Array, " coefficients"] | float = 1.0

    def variances(self, logs: ByComponent) -> Float[Array, " coefficients"]:
        return np.exp(logs)[self.component] * np.where(self.weak, self.weak * self.widening, 1)

    def given(self, mean: Float[Array, " coefficients"]) -> "Prior":
        """A step of EM for the t priors, which give way to an effect that the labels insist on."""
        squares = mean**2 / dataclasses.replace(self, widening=1.0).variances(self.typical)
        return dataclasses.replace(self, widening=(_FREEDOM + squares) / (_FREEDOM + 1))

    def summed(self, values: Array) -> Array:
        """Over each component's coefficients."""
        return (self.component == np.arange(len(self.typical))[:, None]) @ values


@dataclasses.dataclass(frozen=True)
class Equations:
    """Attributes:
    count: How many labels the rows stand for.
    """

    matrix: Matrix
    z: Column
    precision: Column
    count: float
    prior: Prior

    @functools.cached_property
    def products(self) -> tuple[Array, Array, Array]:
        """XᵀTX, ZᵀTX and ZᵀTZ, the last two by level."""
        matrix = self.matrix
        dense, values, count = matrix.dense, matrix.values, matrix.num_levels
        weighted, own = dense * self.precision[:, None], np.zeros((count, *[values.shape[1]] * 2))
        np.add.at(
            own, matrix.level, values[:, None] * (values * self.precision[:, None])[..., None]
        )
        crossed = (matrix.transposed_blocks @ weighted).reshape(count, values.shape[1], -1)
        return weighted.T @ dense, crossed, own

    def maximized(self, start: ByComponent, is_free: Array, steps: int = _MOST_STEPS) -> "Solution":
        """By Newton's steps on the free log variances, with the average information."""
        best = Solution(self, start)
        for _ in range(steps if is_free.any() else 0):
            step = best.spread(is_free) @ best.slope
            if step @ best.slope < _TOLERANCE:
                break
            step = step / max(np.abs(step).max() / _LONGEST_STEP, 1)
            tried = (Solution(self, best.logs + step / 3**n) for n in range(4))
            if (better := next((s for s in tried if s.objective > best.objective), None)) is None:
                break
            best = better
        return best


class Solution:
    """The posterior of the coefficients, given the components' log variances `logs`."""

    def __init__(self, equations: Equations, logs: ByComponent) -> None:
        self.equations, self.logs, matrix = equations, logs, equations.matrix
        self.variances = equations.prior.variances(logs)
        self.precision = equations.precision / np.exp(logs[NOISE])
        dense, crossed, own = (part / np.exp(logs[NOISE]) for part in equations.products)
        of_dense, of_levels = np.split(1 / self.variances, [len(dense)])
        own = own + of_levels.reshape(*own.shape[:2], 1) * np.eye(own.shape[1])
        self._own = np.linalg.inv(own)
        self._coupling = (self._own @ crossed).reshape(-1, len(dense))
        schur = dense + np.diag(of_dense) - crossed.reshape(-1, len(dense)).T @ self._coupling
        # The jitter is for labels without noise, whose products would lose the prior in rounding.
        factor = linalg.cholesky(schur + 1e-13 * np.diag(dense.diagonal()), lower=True)
        self._root = linalg.lapack.dtrtri(factor, lower=True)[0]
        self._log_det = 2 * np.log(factor.diagonal()).sum() + np.linalg.slogdet(own)[1].sum()
        self.mean = self.solve(matrix.transposed_times(self.precision * equations.z)[:, None])[:, 0]
        self.residuals = equations.z - matrix.times(self.mean)

    def solve(self, sums: Coefficients) -> Coefficients:
        """The posterior covariance times `sums`."""
        dense, grouped = np.split(sums, [len(self._root)])
        dense = self._root.T @ (self._root @ (dense - self._coupling.T @ grouped))
        own = self._own @ grouped.reshape(*self._own.shape[:2], -1)
        return np.concatenate([dense, own.reshape(grouped.shape) - self._coupling @ dense])

    @functools.cached_property
    def label_variances(self) -> Column:
        """Of each row's fitted value."""
        matrix = self.equations.matrix
        shared = (matrix.dense - matrix.blocks @ self._coupling) @ self._root.T
        own = np.einsum("np,npq,nq->n", matrix.values, self._own[matrix.level], matrix.values)
        return np.sum(shared**2, axis=1) + own

    @functools.cached_property
    def log_likelihood(self) -> float:
        misfit = self.precision @ self.residuals**2 + np.sum(self.mean**2 / self.variances)
        scales = self.equations.count * self.logs[NOISE] + np.log(self.variances).sum()
        return -float(misfit + scales + self._log_det) / 2

    @property
    def objective(self) -> float:
        gaps = (self.logs - self.equations.prior.typical) / _PRIOR_SPREAD
        return self.log_likelihood - gaps @ gaps / 2

    @property
    def slope(self) -> ByComponent:
        """Of the `objective`."""
        return self.likelihood_slope - (self.logs - self.equations.prior.typical) / _PRIOR_SPREAD**2

    @functools.cached_property
    def likelihood_slope(self) -> ByComponent:
        prior = self.equations.prior
        own = self._own.diagonal(0, 1, 2).ravel() + np.sum((self._coupling @ self._root.T) ** 2, 1)
        known = 1 - np.r_[np.sum(self._root**2, axis=0), own] / self.variances
        slope = prior.summed(self.mean**2 / self.variances - known)
        slope[NOISE] = self.precision @ self.residuals**2 - self.equations.count + known.sum()
        return slope / 2

    @functools.cached_property
    def _information(self) -> Float[Array, "components components"]:
        matrix, prior = self.equations.matrix, self.equations.prior
        parts = matrix.times(
            (prior.component[:, None] == np.arange(len(self.logs))) * self.mean[:, None]
        )
        parts[:, NOISE] = self.residuals
        weighted = self.precision[:, None] * parts
        pulled = matrix.transposed_times(weighted)
        return (parts.T @ weighted - pulled.T @ self.solve(pulled)) / 2

    def spread(self, is_free: Array) -> Float[Array, "components components"]:
        """The covariance of the estimates of those log variances, and zero for the others."""
        both = np.outer(is_free, is_free)
        return both * np.linalg.inv(both * self._information + np.eye(len(both)) / _PRIOR_SPREAD**2)
