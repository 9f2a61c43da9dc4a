"""Principal axes of a dense or sparse table. On the host."""

import numpy as np

from ssmtl_jax._core.arrays import host_rng
from ssmtl_jax._core.shapes import Key, Table

_MAX_EXACT_COLUMNS = 1024


def principal_axes(key: Key, x: Table, most: int) -> np.ndarray:
    """(columns, components), for the directions that have any variance, the largest first."""
    basis = None
    if x.shape[1] > _MAX_EXACT_COLUMNS:
        from sklearn.utils.extmath import randomized_svd

        seed = int(host_rng(key).integers(2**31))
        basis = randomized_svd(x, 1 + most, n_iter=4, random_state=seed)[2].T
        x = x @ basis
    mean, squares = np.ravel(x.mean(axis=0)), x.T @ x / x.shape[0]
    values, vectors = np.linalg.eigh(squares - np.outer(mean, mean))
    count = np.clip(np.sum(values > 1e-9), 1, most)
    axes = vectors[:, ::-1][:, :count]
    return np.ascontiguousarray(axes) if basis is None else (basis @ axes).astype(np.float32)
