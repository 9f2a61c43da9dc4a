"""The centres and spreads of a host table's columns, in float64."""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import (
    Array,
    Table,
)


def column_moments(x: Table) -> tuple[Float[Array, " features"], Float[Array, " features"]]:
    """Each column's mean and standard deviation."""
    if is_sparse(x):
        x = x.tocsr()
        num_rows, width = x.shape
        mean = np.bincount(x.indices, x.data, width) / num_rows
        zeros = num_rows - np.bincount(x.indices, minlength=width)
        squares = np.bincount(x.indices, (x.data - mean[x.indices]) ** 2, width) + zeros * mean**2
        return mean, np.sqrt(squares / num_rows)
    x = np.asarray(x)
    mean = x[0] + (x - x[0]).mean(axis=0, dtype=np.float64)
    return mean, x.std(axis=0, dtype=np.float64, mean=mean[None])


def usable_scale(mean: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deviations, with 1 for a column that is constant up to rounding, and which ones vary."""
    varies = deviation > 1e-12 * np.abs(mean)
    return np.where(varies, deviation, 1.0), varies


def column_scales(x: Table) -> Float[Array, " features"]:
    return usable_scale(*column_moments(x))[0]


def correlations(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    deviations = np.sqrt(covariance.diagonal())
    return covariance / deviations / deviations[:, None]
