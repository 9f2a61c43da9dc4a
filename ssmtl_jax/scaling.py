"""Standardization over the rows of all tasks together."""

import dataclasses

import numpy as np

from ssmtl_jax._arrays import Array, Matrix, is_sparse, pytree
from ssmtl_jax.data.extremes import warn_of_extremes
from ssmtl_jax.distances import squared_norms

MAX_NARROW_COLUMNS = 512
"""A sparse table with more columns than this is wide, and is never made dense."""

# Far enough out that every prediction has saturated, near enough that squares fit in float32.
_FARTHEST = 1e12


@pytree
class Scaler:
    """Maps a table to (x - mean) / scale. Each attribute is (features,).

    A column for which `varies` is False maps to zero: a fit has learnt nothing about it.
    """

    mean: Array
    scale: Array
    varies: Array | None = None

    def __call__(self, x: Matrix) -> Matrix:
        varies = True if self.varies is None else self.varies
        if is_sparse(x) and x.shape[1] > MAX_NARROW_COLUMNS and not self.mean.any():
            return x.multiply(varies / self.scale).tocsr().astype(x.dtype)
        if is_sparse(x):
            x = x.toarray()
        scaled = ((x - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST) * varies
        return scaled.astype(x.dtype) if x.dtype == np.float32 else scaled


def fit_scaler(x: Matrix) -> Scaler:
    """Zero mean and unit variance for each column of `x` (rows, features), found in float64.

    A column that is constant, up to rounding, is ignored from then on. One whose spread is set by
    extreme values gives a warning. A wide sparse table is not centred, so that it stays sparse:
    distances do not need that, and `gram_basis` can do it.
    """
    warn_of_extremes(x)
    return column_scaler(x)


def column_scaler(x: Matrix) -> Scaler:
    """`fit_scaler` without its warning."""
    is_wide = is_sparse(x) and x.shape[1] > MAX_NARROW_COLUMNS
    if is_sparse(x):
        x = x.tocsr()
        num_rows, width = x.shape
        mean = np.bincount(x.indices, x.data, width) / num_rows
        zeros = num_rows - np.bincount(x.indices, minlength=width)
        squares = np.bincount(x.indices, (x.data - mean[x.indices]) ** 2, width) + zeros * mean**2
        deviation = np.sqrt(squares / num_rows)
    else:
        x = np.asarray(x)
        mean = x[0] + (x - x[0]).mean(axis=0, dtype=np.float64)
        deviation = x.std(axis=0, dtype=np.float64, mean=mean[None])
    scaler = scaler_from_moments(mean, deviation)
    return dataclasses.replace(scaler, mean=np.zeros_like(mean)) if is_wide else scaler


def scaler_from_moments(mean: np.ndarray, deviation: np.ndarray) -> Scaler:
    varies = deviation > 1e-12 * np.abs(mean)
    return Scaler(mean, np.where(varies, deviation, 1.0), varies)


def is_text_like(x: Matrix) -> bool:
    """Whether `x` is wide and mostly zero, as word counts are, however it is stored.

    Standardizing such a table would blow up its rare columns.
    """
    filled = np.count_nonzero(x.data if is_sparse(x) else x)
    return x.shape[1] >= 128 and filled <= 0.15 * x.shape[0] * x.shape[1]


def unit_rows(x: Matrix) -> Matrix:
    """Each row of `x` (rows, features) at length one, unless it is zero."""
    norms = np.sqrt(squared_norms(x))[:, None]
    norms[norms == 0] = 1
    return x.multiply(1 / norms).tocsr() if is_sparse(x) else x / norms
