"""Brings a table to a common scale, whatever its columns' units."""

import dataclasses

import numpy as np

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.shapes import (
    Matrix,
)
from ssmtl_jax.features.scaling import (
    MAX_NARROW_COLUMNS,
    Scaler,
    column_scaler,
    is_text_like,
    unit_rows,
)

_MAX_WORDS = 100_000
_MAX_DENSE_COLUMNS = 20_000
_TAIL = 0.002


@dataclasses.dataclass(frozen=True)
class TableNormalizer:
    """Gives the columns one range, leaving out their extremes, and draws in what lies beyond.

    Unlike one variance, one range does not blow up a column that is nearly constant.
    """

    to_range: Scaler
    length: float

    def __call__(self, x: Matrix) -> np.ndarray:
        return _soften(self.to_range(_dense(x))) / self.length


@dataclasses.dataclass(frozen=True)
class TextNormalizer:
    """Log counts times inverse document frequency, in rows of length one. It stays sparse."""

    columns: np.ndarray  # (words,), those that fill at least two rows
    units: np.ndarray  # (words,), the geometric mean of a column's entries
    rarity: np.ndarray  # (words,)

    def __call__(self, x: Matrix) -> Matrix:
        from scipy import sparse

        x = sparse.csr_array(x)[:, self.columns].astype(np.float64)
        sizes = np.log1p(np.abs(x.data) / self.units[x.indices])
        x.data = np.sign(x.data) * sizes * self.rarity[x.indices]
        return unit_rows(x)


def fit_normalizer(x: Matrix) -> TableNormalizer | TextNormalizer:
    """For the rows `x` (rows, features). The result has a mean squared row norm of about one."""
    # A narrower table of zeros is one-hot categories, whose rare ones deserve no extra weight.
    is_text = x.shape[1] > MAX_NARROW_COLUMNS and is_text_like(x)
    if is_text or (is_sparse(x) and x.shape[1] > _MAX_DENSE_COLUMNS):
        return _fit_text(x)
    x = _dense(x)
    standard = column_scaler(x)
    low, high = np.quantile(x, [_TAIL, 1 - _TAIL], axis=0)
    # A column with one value but for a few rows has no such range.
    half_range = np.where(high - low > 1e-6 * standard.scale, (high - low) / 2, 3 * standard.scale)
    to_range = Scaler(x.clip(low, high).mean(axis=0), half_range, standard.varies)
    length = np.sqrt(np.sum(_soften(to_range(x)) ** 2) / len(x))
    return TableNormalizer(to_range, float(max(length, 1e-3)))


def _fit_text(x: Matrix) -> TextNormalizer:
    from scipy import sparse

    x = sparse.csr_array(x)
    filled = np.bincount(x.indices, minlength=x.shape[1])
    commonest = np.argsort(-filled, kind="stable")
    columns = np.sort(commonest[: np.clip(np.sum(filled > 1), 1, _MAX_WORDS)])
    log_sizes = np.bincount(x.indices, np.log(np.abs(x.data)), x.shape[1])[columns]
    units = np.exp(log_sizes / np.maximum(filled[columns], 1))
    return TextNormalizer(columns, units, 1 + np.log((1 + x.shape[0]) / (1 + filled[columns])))


def _dense(x: Matrix) -> np.ndarray:
    return np.asarray(to_dense(x), np.float64)


def _soften(z: np.ndarray) -> np.ndarray:
    """Close to z within the range, and logarithmic far out."""
    return 3 * np.arcsinh(z / 3)
