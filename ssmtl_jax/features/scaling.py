"""Standardization over the rows of all tasks together."""

import numpy as np
from jaxtyping import Bool, Float, Shaped

from ssmtl_jax._core.arrays import from_all_hosts, is_sparse, pytree, to_dense
from ssmtl_jax._core.moments import column_moments, usable_scale
from ssmtl_jax._core.shapes import Array, Matrix, Table
from ssmtl_jax.columns.number import MAX_NARROW_COLUMNS
from ssmtl_jax.data.extremes import warn_of_extremes

# Far enough out that every prediction has saturated, near enough that squares fit in float32.
_FARTHEST = 1e12


@pytree
class Scaler:
    """Maps a table to (x - mean) / scale. Each attribute is (features,).

    A column for which `varies` is False maps to zero: a fit has learnt nothing about it.
    """

    mean: Float[Array, " features"]
    scale: Float[Array, " features"]
    varies: Bool[Array, " features"] | None = None

    def __call__(self, x: Shaped[Matrix, "... features"]) -> Shaped[Matrix, "... features"]:
        varies = True if self.varies is None else self.varies
        if is_sparse(x) and x.shape[1] > MAX_NARROW_COLUMNS and not self.mean.any():
            return x.multiply(varies / self.scale).tocsr().astype(x.dtype)
        x = to_dense(x)
        scaled = ((x - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST) * varies
        return scaled.astype(x.dtype) if x.dtype == np.float32 else scaled


def fit_scaler(x: Table) -> Scaler:
    """Zero mean and unit variance for each column of `x`, found in float64.

    A column that is constant, up to rounding, is ignored from then on. One whose spread is set by
    extreme values gives a warning. A wide sparse table is not centred, so that it stays sparse:
    distances do not need that, and `gram_basis` can do it. On the host.

    Example:
        >>> x = np.array([[1.0, 7.0], [3.0, 7.0]])
        >>> fit_scaler(x)(x).tolist()
        [[-1.0, 0.0], [1.0, 0.0]]
    """
    warn_of_extremes(x)
    return column_scaler(x)


def column_scaler(x: Table) -> Scaler:
    """`fit_scaler` without its warning."""
    mean, deviation = column_moments(x)
    is_wide = is_sparse(x) and x.shape[1] > MAX_NARROW_COLUMNS
    return Scaler(np.zeros_like(mean) if is_wide else mean, *usable_scale(mean, deviation))


def fit_global_scaler(x: Table) -> Scaler:
    """`fit_scaler` for the dense rows `x` of all processes together. On each process's host."""
    if is_sparse(x):
        raise ValueError("fit_global_scaler needs a dense table.")
    x = np.asarray(x, np.float64)
    mean = fit_scaler(x).mean
    own = np.stack([np.full(len(mean), len(x)), mean, np.mean((x - mean) ** 2, axis=0)])
    # Sent as bytes, since JAX would round float64 to float32 on the way.
    counts, means, variances = from_all_hosts(own.view(np.uint8)).view(np.float64).swapaxes(0, 1)
    mean = np.average(means, axis=0, weights=counts)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
    return Scaler(mean, *usable_scale(mean, deviation))


def is_text_like(x: Table) -> bool:
    """Whether `x` is wide and mostly zero, as word counts are, however it is stored.

    Standardizing such a table would blow up its rare columns.
    """
    filled = np.count_nonzero(x.data if is_sparse(x) else x)
    return x.shape[1] >= 128 and filled <= 0.15 * x.shape[0] * x.shape[1]
