"""Infers what a row lacks from what it has, by a Gaussian learnt from all rows. On the host.

The Gaussian is over *coordinates*: a narrow view's columns, and a wide one's principal components.
"""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.components import principal_axes
from ssmtl_jax._core.moments import column_moments
from ssmtl_jax._core.shapes import Array, Matrix, Table

_MAX_COORDINATES = 512
_MAX_NARROW = 127
_MAX_COMPONENTS = 32
_EM_STEPS = 15


@dataclasses.dataclass(frozen=True)
class Imputer:
    """The fitted Gaussian, and the map from the views' columns to its coordinates."""

    basis: Float[Matrix, "coordinates features"]  # sparse, with orthonormal rows
    owners: Int[Array, " coordinates"]  # the view that each coordinate belongs to
    leftover: Float[Matrix, "views features"]  # sparse: each column's variance outside the basis
    mean: Float[Array, " coordinates"]
    precision: Float[Array, "coordinates coordinates"]
    overfit: Float[Array, " coordinates"]  # about d/n: d coordinates, n rows that had this one

    def __call__(self, coordinates: Float[Array, "rows coordinates"]) -> "Gaps | None":
        """Fill in the NaN among the `coordinates`, if there is any."""
        is_unknown = np.isnan(coordinates)
        if not is_unknown.any():
            return None
        filled = np.zeros(coordinates.shape)
        for rows, lacks in _patterns(is_unknown):
            expected, _ = _conditional(self.mean, self.precision, coordinates[rows], lacks)
            filled[np.ix_(rows, lacks)] = expected
        return Gaps(self, is_unknown, filled)

    def covariance(self, lacks: Bool[Array, " coordinates"]) -> Float[Array, "lacking lacking"]:
        """The covariance of the coordinates that a new row `lacks`, given those that it has."""
        # A regression on d columns of n rows has a squared error of about 1 - d/n times the noise
        # variance on those rows, and 1 + d/n times on new ones. Scale from one to the other.
        overfit = self.overfit[lacks] * np.mean(~lacks)
        root = np.sqrt((1 + overfit) / (1 - overfit))
        return np.linalg.inv(self.precision[np.ix_(lacks, lacks)]) * root * root[:, None]


@dataclasses.dataclass(frozen=True)
class Gaps:
    """The unknown coordinates of some rows. `filled` has their conditional means, else zero."""

    imputer: Imputer
    is_unknown: Bool[Array, "rows coordinates"]
    filled: Float[Array, "rows coordinates"]

    def __getitem__(self, rows: Array) -> "Gaps":
        return Gaps(self.imputer, self.is_unknown[rows], self.filled[rows])

    def by_view(self, present: Bool[Array, "rows views"]) -> Float[Array, "rows views"]:
        """The conditional variance of what each row lacks, summed over each view's columns."""
        unknown = ~present * self.imputer.leftover.sum(axis=1)
        for rows, lacks in _patterns(self.is_unknown):
            variances = self.imputer.covariance(lacks).diagonal()
            unknown[rows] += np.bincount(self.imputer.owners[lacks], variances, present.shape[1])
        return unknown

    def along(
        self, weights: Float[Array, "features k"], present: Bool[Array, "rows views"]
    ) -> Float[Array, "rows k"]:
        """The conditional variance of each row's product with each column of `weights`."""
        variance = ~present @ (self.imputer.leftover @ weights**2)
        projected = self.imputer.basis @ weights
        for rows, lacks in _patterns(self.is_unknown):
            on_unknown = projected[lacks]
            variance[rows] += np.sum(
                on_unknown * (self.imputer.covariance(lacks) @ on_unknown), axis=0
            )
        return variance


def _view_axes(table: Table, num_views: int) -> Float[Matrix, "axes columns"]:
    """One view's coordinates: its columns if they are few, or else its principal axes."""
    most = min(_MAX_COORDINATES // num_views, _MAX_NARROW)
    if table.shape[1] <= most:
        return sparse.eye_array(table.shape[1], format="csr")
    axes = principal_axes(jax.random.key(0), table, min(most, _MAX_COMPONENTS))
    return sparse.csr_array(axes.T)


def fit_imputer(
    tables: list[Matrix], offsets: list[Array], blanks: list[Bool[Array, "rows _"]]
) -> Imputer:
    """Fit to the scaled rows. Each list has an entry for each view, as in `coordinates_of`."""
    axes, leftover, coordinates = [], [], []
    for table, offset, is_blank in zip(tables, offsets, blanks, strict=True):
        has_view = ~is_blank.all(axis=1)
        axes.append(_view_axes(table[has_view], len(tables)))
        coordinates.append(coordinates_of(table, offset, is_blank, axes[-1]))
        within = np.nan_to_num(coordinates[-1][has_view]).var(axis=0) @ axes[-1] ** 2
        leftover.append(np.maximum(column_moments(table[has_view])[1] ** 2 - within, 0)[None])
    return Imputer(
        sparse.block_diag(axes, "csr"),
        np.repeat(np.arange(len(axes)), [view_axes.shape[0] for view_axes in axes]),
        sparse.block_diag([sparse.csr_array(variances) for variances in leftover], "csr"),
        *_fit_gaussian(np.hstack(coordinates)),
    )


def coordinates_of(
    table: Table,
    offset: Float[Array, " features"],
    is_blank: Bool[Array, "rows _"],
    axes: Float[Matrix, "axes features"],
) -> Float[Array, "rows axes"]:
    """The rows' coordinates in one view, with NaN where they are unknown.

    `is_blank` marks each blank cell, or has one column that marks rows without the view. In a
    wide view, a single blank cell is taken to be its column's mean.
    """
    coordinates = table @ axes.toarray().T - axes @ offset
    is_narrow = axes.shape[0] == axes.shape[1]
    return np.where(is_blank if is_narrow else is_blank.all(1, keepdims=True), np.nan, coordinates)


def _fit_gaussian(coordinates: Float[Array, "rows coordinates"]) -> tuple[Array, Array, Array]:
    """`Imputer`'s mean, precision and overfit. EM starts from pairwise-complete covariances."""
    is_unknown, (num_rows, size) = np.isnan(coordinates), coordinates.shape
    counts, filled = np.maximum((~is_unknown).sum(axis=0), 1), np.nan_to_num(coordinates)
    # Correlations are shrunk towards zero by about n² / (n² + d²), for n rows and d coordinates.
    kept_share = np.sqrt(0.9999 * counts**2 / (counts**2 + size**2))
    shrinkage = np.where(np.eye(size, dtype=bool), 1, np.outer(kept_share, kept_share))

    def inverse(covariance: np.ndarray) -> np.ndarray:
        return np.linalg.inv(covariance * shrinkage + 1e-12 * np.eye(size))

    mean, is_known = np.zeros(size), 1.0 - is_unknown
    values, vectors = np.linalg.eigh(filled.T @ filled / np.maximum(is_known.T @ is_known, 1))
    precision = inverse(vectors * np.abs(values) @ vectors.T)
    patterns = list(_patterns(is_unknown))
    for _ in range(_EM_STEPS if patterns else 0):
        conditional_scatter = np.zeros((size, size))
        for rows, lacks in patterns:
            expected, covariance = _conditional(mean, precision, coordinates[rows], lacks)
            filled[np.ix_(rows, lacks)] = expected
            conditional_scatter[np.ix_(lacks, lacks)] += len(rows) * covariance
        mean = filled.mean(axis=0)
        precision = inverse(((filled - mean).T @ (filled - mean) + conditional_scatter) / num_rows)
    return mean, precision, size / counts * kept_share**2


def _conditional(
    mean: np.ndarray, precision: np.ndarray, rows: np.ndarray, lacks: np.ndarray
) -> tuple[Float[Array, "rows lacking"], Float[Array, "lacking lacking"]]:
    """The mean and covariance of the coordinates that the `rows` lack, given the others."""
    covariance = np.linalg.inv(precision[np.ix_(lacks, lacks)])
    cross_terms = (rows - mean)[:, ~lacks] @ precision[np.ix_(~lacks, lacks)]
    return mean[lacks] - cross_terms @ covariance, covariance


def _patterns(is_unknown: Bool[Array, "rows coordinates"]) -> Iterator[tuple[Array, Array]]:
    """For each pattern of missing coordinates, its rows and its mask. Skips complete rows."""
    incomplete = np.flatnonzero(is_unknown.any(axis=1))
    packed = np.ascontiguousarray(np.packbits(is_unknown[incomplete], axis=1))
    _, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)
    for _, places in group_rows(pattern):
        yield incomplete[places], is_unknown[incomplete[places[0]]]
