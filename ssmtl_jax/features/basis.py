"""The bases of equation (4), shared by all tasks. Column 0 of each is the constant."""

from functools import partial
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import (
    float_dtype,
    host_rng,
    is_sparse,
    is_traced,
    like,
    map_rows,
    namespace,
    pytree,
    to_dense,
)
from ssmtl_jax._core.compiling import lean_jit
from ssmtl_jax._core.distances import (
    host_squared_distances,
    inner_products,
    median_squared_distance,
    needs_host_distances,
    squared_distances,
)
from ssmtl_jax._core.shapes import (
    Array,
    Key,
    Matrix,
    Scalar,
    Table,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data.settings import check_choice, check_count
from ssmtl_jax.data.tasks import Tasks, fingerprints

_MAX_CANDIDATES = 1024
_MAX_SAMPLE = 4096
_VANISHED = 0.01


class VanishingBasisWarning(UserWarning):
    """Most rows are far from every centre, so the model is close to a constant."""


def linear_basis(x: Table) -> Float[Array, "rows features+1"]:
    """A constant beside the features `x`. Traceable, and NumPy rows stay on the host.

    Example:
        >>> linear_basis(np.array([[5.0], [7.0]])).tolist()
        [[1.0, 5.0], [1.0, 7.0]]
    """
    if is_sparse(x):
        raise ValueError("A wide sparse table is never made dense: use gram_basis for it.")
    xp = namespace(x)
    table = xp.asarray(x)
    features = xp.concatenate([xp.ones_like(table[:, :1]), table], axis=1)
    return like(features.astype(float_dtype(table)), x)


@pytree
class RBFBasis:
    """φ_d(x) = exp(-|x - c_d|² / width). Call it on (rows, features) for (rows, 1 + centres)."""

    centres: Float[Array, "centres features"]
    width: Scalar

    def __call__(self, x: Table) -> Float[Array, "rows weights"]:
        dtype = float_dtype(x)
        if needs_host_distances(x, is_traced(self, x)):
            distances = host_squared_distances(x, self.centres)
            return like(linear_basis(np.exp(-distances / float(self.width)).astype(dtype)), x)
        return map_rows(partial(_evaluate, self), x.astype(dtype))


@lean_jit
def _evaluate(basis: RBFBasis, x: Table) -> Float[Array, "rows weights"]:
    distances = squared_distances(x, basis.centres.astype(x.dtype))
    return linear_basis(jnp.exp(-distances / basis.width).astype(x.dtype))


def rbf_basis(
    key: Key,
    tasks: Tasks,
    x: Table,
    *,
    num_centres: int = 30,
    width: float | Literal["median"] = 5.0,
    centres: Literal["fisher", "kmeans"] = "fisher",
) -> RBFBasis:
    """Choose radial basis functions from the rows of all tasks, without labels.

    On the host, though the basis that it returns is traceable.

    Args:
        key: Seeds the subsample of rows.
        tasks: The rows' tasks.
        x: Standardized.
        num_centres: The most centres to use.
        width: The divisor of the squared distance, or "median" for the median squared distance.
        centres: "fisher" for `fisher_centres`, or "kmeans".

    Example:
        >>> import jax, numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> rbf_basis(jax.random.key(0), tasks, x, num_centres=2)(x).shape
        (4, 3)
    """
    check_count("num_centres", num_centres)
    check_choice("centres", centres, ("fisher", "kmeans"))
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
    else:
        chosen = _kmeans_centres(sample, num_centres, int(rng.integers(2**31)))
    _warn_if_vanishing(host_squared_distances(candidates, to_dense(chosen)), width)
    return RBFBasis(to_dense(chosen).astype(float_dtype(x)), float(width))


def fisher_centres(
    columns: Float[Array, "rows candidates"], num_centres: int, threshold: float = 1e-6
) -> Int[Array, " centres"]:
    """Greedily pick the kernel columns that add most to log det ΦᵀΦ.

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

    rows: Shaped[Matrix, "rank features"]
    offset: Float[Array, " features"]  # subtracted from every row without making it dense
    factor: Float[Array, "rank rank"]  # the lower Cholesky factor of the rows' Gram matrix

    def __call__(self, x: Table) -> Float[Array, "rows weights"]:
        """A constant beside the coordinates of x - offset."""
        from scipy.linalg import solve_triangular

        products = _centred_products(self.rows, x if is_sparse(x) else np.asarray(x), self.offset)
        coordinates = solve_triangular(self.factor, products, lower=True).T
        return like(linear_basis(coordinates.astype(float_dtype(x))), x)

    def expand(self, weights: Float[Array, "k rank"]) -> Float[Array, "k features"]:
        """Weights on the coordinates as weights on the features."""
        from scipy.linalg import solve_triangular

        dual = solve_triangular(self.factor, np.asarray(weights).T, lower=True, trans="T")
        return (self.rows.T @ dual).T - np.outer(dual.sum(axis=0), self.offset)


def gram_basis(rows: Table, offset: Float[Array, " features"] | None = None) -> GramBasis:
    """The basis that spans `rows`, dense or sparse, less `offset`. On the host."""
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
