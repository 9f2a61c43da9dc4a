"""The bases of equation (4), shared by all tasks. Column 0 of each is the constant."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._arrays import (
    Array,
    Matrix,
    float_dtype,
    host_rng,
    is_sparse,
    is_traced,
    like,
    map_rows,
    namespace,
    pytree,
)
from ssmtl_jax._warn import warn
from ssmtl_jax.distances import (
    host_squared_distances,
    inner_products,
    median_squared_distance,
    squared_distances,
)
from ssmtl_jax.tasks import Tasks, fingerprints

_MAX_CANDIDATES = 1024
_MAX_SAMPLE = 4096
_MAX_EXACT_FEATURES = 256
_VANISHED = 0.01


class VanishingBasisWarning(UserWarning):
    """Most rows are far from every centre, so the model is close to a constant."""


def linear_basis(x: Array) -> Array:
    """(rows, 1 + features): a constant beside the features `x` (rows, features)."""
    if is_sparse(x):
        raise ValueError("A wide sparse table is never made dense: use gram_basis for it.")
    xp = namespace(x)
    table = xp.asarray(x)
    features = xp.concatenate([xp.ones_like(table[:, :1]), table], axis=1)
    return like(features.astype(float_dtype(table)), x)


@pytree
class RBFBasis:
    """φ_d(x) = exp(-|x - c_d|² / width). Call it on (rows, features) for (rows, 1 + centres)."""

    centres: Array  # (centres, features)
    width: Array

    def __call__(self, x: Matrix) -> Array:
        dtype = float_dtype(x)
        if is_sparse(x) or (x.shape[1] > _MAX_EXACT_FEATURES and not is_traced(self, x)):
            distances = host_squared_distances(x, self.centres)
            return like(linear_basis(np.exp(-distances / float(self.width)).astype(dtype)), x)
        return map_rows(partial(_evaluate, self), x.astype(dtype))


@jax.jit
def _evaluate(basis: RBFBasis, x: Array) -> Array:
    distances = squared_distances(x, basis.centres.astype(x.dtype))
    return linear_basis(jnp.exp(-distances / basis.width).astype(x.dtype))


def rbf_basis(
    key: Array,
    tasks: Tasks,
    x: Matrix,
    *,
    num_centres: int = 30,
    width: float | Literal["median"] = 5.0,
    centres: Literal["fisher", "kmeans"] = "fisher",
) -> RBFBasis:
    """Choose radial basis functions from the rows of all tasks, without labels.

    Args:
        key: Seeds the subsample of rows.
        tasks: The rows' tasks.
        x: (rows, features), standardized.
        num_centres: The most centres to use.
        width: The divisor of the squared distance, or "median" for the median squared distance.
        centres: "fisher" for `fisher_centres`, or "kmeans".
    """
    if not (isinstance(num_centres, int | np.integer) and num_centres >= 1):
        raise ValueError(f"num_centres must be a whole number >= 1, not {num_centres!r}.")
    count = min(num_centres, x.shape[0], _MAX_SAMPLE)
    limits.check_memory(
        16.0 * count * sum(x.shape),
        f"A basis of {count:,} centres on {x.shape[0]:,} rows of {x.shape[1]:,} features",
        "Lower num_centres.",
    )
    rng = host_rng(key)
    sample = (x if is_sparse(x) else np.asarray(x))[tasks.sample_rows(key, _MAX_SAMPLE)]
    candidates = sample[rng.permutation(sample.shape[0])[: max(_MAX_CANDIDATES, num_centres)]]
    if width == "median":
        width = median_squared_distance(candidates)
    if isinstance(width, str) or not 0 < width < np.inf:
        raise ValueError(f"The kernel width must be positive or 'median', not {width!r}.")

    if centres == "fisher":
        columns = np.exp(-host_squared_distances(sample, candidates) / width)
        chosen = candidates[fisher_centres(columns, num_centres)]
    elif centres == "kmeans":
        chosen = _kmeans_centres(sample, num_centres, int(rng.integers(2**31)))
    else:
        raise ValueError(f"centres must be 'fisher' or 'kmeans', not {centres!r}.")
    chosen = chosen.toarray() if is_sparse(chosen) else chosen
    _warn_if_vanishing(host_squared_distances(candidates, chosen), width)
    return RBFBasis(chosen.astype(float_dtype(x)), float(width))


def fisher_centres(columns: np.ndarray, num_centres: int, threshold: float = 1e-6) -> np.ndarray:
    """Greedily pick the kernel columns (rows, candidates) that add most to log det ΦᵀΦ.

    Adding a column multiplies the determinant by its squared residual after the constant and
    the chosen columns are projected out. The search stops once that is below `threshold` a row.

    Returns:
        (at most num_centres,), candidate numbers in the order chosen.
    """
    centred = columns - columns.mean(axis=0)
    residual_gram = centred.T @ centred / len(columns)
    chosen: list[int] = []
    while len(chosen) < num_centres:
        gains = residual_gram.diagonal()
        # Among gains that differ only by rounding, take the first.
        best = int(np.argmax(gains >= gains.max() * (1 - 1e-7)))
        if gains[best] < threshold:
            break
        chosen.append(best)
        residual_gram -= np.outer(residual_gram[best], residual_gram[best] / gains[best])
    return np.array(chosen or [0])


def _kmeans_centres(sample: Matrix, num_centres: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    count = min(num_centres, len(np.unique(fingerprints(sample))))
    return KMeans(count, n_init=1, random_state=seed).fit(sample).cluster_centers_


def _warn_if_vanishing(distances: np.ndarray, width: float) -> None:
    # A row that is itself a centre says nothing of how far the basis reaches.
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    typical = np.exp(-np.median(nearest) / width)
    if typical < _VANISHED and np.isfinite(nearest).all():
        warn(
            f"With kernel width {width:g}, a typical row's largest basis function is "
            f"{typical:.1g}, so predictions will be nearly constant. Use "
            'kernel_width="median" or basis="linear".',
            VanishingBasisWarning,
        )


@pytree
class GramBasis:
    """Orthonormal coordinates for the span of a few rows of a wide table.

    Under an isotropic prior the fitted weights lie in the span of the rows that the likelihood
    touches, so a linear model loses nothing by working there.
    """

    rows: Matrix  # (rank, features)
    offset: Array  # (features,), subtracted from every row without making it dense
    factor: Array  # (rank, rank), the lower Cholesky factor of the rows' Gram matrix

    def __call__(self, x: Matrix) -> np.ndarray:
        """(rows, 1 + rank): a constant beside the coordinates of x - offset."""
        from scipy.linalg import solve_triangular

        products = _centred_products(self.rows, x if is_sparse(x) else np.asarray(x), self.offset)
        coordinates = solve_triangular(self.factor, products, lower=True).T
        return like(linear_basis(coordinates.astype(float_dtype(x))), x)

    def expand(self, weights: Array) -> np.ndarray:
        """Weights (k, rank) on the coordinates as weights (k, features) on the features."""
        from scipy.linalg import solve_triangular

        dual = solve_triangular(self.factor, np.asarray(weights).T, lower=True, trans="T")
        return (self.rows.T @ dual).T - np.outer(dual.sum(axis=0), self.offset)


def gram_basis(rows: Matrix, offset: np.ndarray | None = None) -> GramBasis:
    """The basis that spans `rows` (rows, features), dense or sparse, less `offset` (features,)."""
    from scipy.linalg.lapack import dpstrf

    limits.check_memory(
        32 * rows.shape[0] ** 2,
        f"A linear model on {rows.shape[0]:,} rows of {rows.shape[1]:,} features",
        "Use semi_supervised=False, which needs the labeled rows only, or AdaptiveMTLClassifier.",
    )
    rows = rows.astype(np.float64) if is_sparse(rows) else np.asarray(rows, np.float64)
    offset = np.zeros(rows.shape[1]) if offset is None else offset
    gram = _centred_products(rows, rows, offset)
    factor, pivots, rank, _ = dpstrf(gram, lower=True, tol=1e-10 * gram.diagonal().max())
    if rank == 0:
        return GramBasis(rows[:1], offset, np.ones((1, 1)))
    return GramBasis(rows[pivots[:rank] - 1], offset, np.tril(factor[:rank, :rank]))


def _centred_products(a: Matrix, b: Matrix, offset: np.ndarray) -> np.ndarray:
    return inner_products(a, b) - (a @ offset)[:, None] - b @ offset + offset @ offset
