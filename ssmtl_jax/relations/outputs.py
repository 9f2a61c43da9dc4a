"""A first guess at how outputs relate, from the rows that have two of them. On the host."""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array

_PRIOR_ROWS = 50
_PRIOR_CORRELATION = 0.2


def output_loadings(
    values: Float[Array, "rows outputs"], rank: int
) -> Float[Array, "outputs rank"]:
    """The main factors of the correlations, with a mean squared length of one. NaN is no label."""
    is_known = ~np.isnan(values)
    counts = is_known.sum(axis=0).clip(1)
    centred = np.nan_to_num(values - np.nansum(values, axis=0) / counts)
    scores = centred / np.sqrt(np.sum(centred**2, axis=0) / counts).clip(1e-12)
    pairs = is_known.T.astype(float) @ is_known
    correlations = (scores.T @ scores + _PRIOR_ROWS * _PRIOR_CORRELATION) / (pairs + _PRIOR_ROWS)
    # On the diagonal goes what an output shares, for which its largest correlation stands.
    np.fill_diagonal(correlations, 0)
    np.fill_diagonal(correlations, np.abs(correlations).max(axis=1))
    variances, axes = np.linalg.eigh(correlations)
    loadings = (axes * np.sqrt(variances.clip(1e-4)))[:, ::-1][:, :rank]
    loadings *= np.where(loadings.sum(axis=0) < 0, -1, 1)
    return loadings / np.sqrt(np.sum(loadings**2, axis=1).mean())
