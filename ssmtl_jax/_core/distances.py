"""Squared distances and nearest neighbours that get duplicate rows right."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Matrix,
    Table,
)

_MAX_TREE_FEATURES = 12


def squared_distances(
    a: Float[Array, "*batch n features"], b: Float[Array, "*batch m features"]
) -> Float[Array, "*batch n m"]:
    """By exact differences. Traceable, unlike the rest of this module."""
    return jnp.sum((a[..., :, None, :] - b[..., None, :, :]) ** 2, axis=-1)


def squared_norms(x: Table) -> Column:
    """For a dense or sparse host table."""
    return np.ravel(x.multiply(x).sum(axis=1)) if is_sparse(x) else np.einsum("rf,rf->r", x, x)


def inner_products(
    a: Shaped[Matrix, "n features"], b: Shaped[Matrix, "m features"]
) -> Shaped[Array, "n m"]:
    """The dense matrix a bᵀ, for dense or sparse host tables."""
    product = a @ b.T
    return product.toarray() if is_sparse(product) else np.asarray(product)


def host_squared_distances(
    a: Shaped[Matrix, "n features"], b: Shaped[Matrix, "m features"]
) -> Float[Array, "n m"]:
    """In float64, by one matrix product, for tables that are wide or sparse.

    What is left of a duplicate's distance after rounding is set to exactly zero.
    """
    a, b = (x.astype(np.float64) if is_sparse(x) else np.asarray(x, np.float64) for x in (a, b))
    if not (is_sparse(a) or is_sparse(b)):
        centre = b.mean(axis=0)
        a, b = a - centre, b - centre
    norms = squared_norms(a)[:, None] + squared_norms(b)
    distances = norms - 2 * inner_products(a, b)
    distances[distances <= 1e-13 * norms] = 0
    return distances


def median_squared_distance(x: Table) -> float:
    """The median over pairs of distinct rows of `x`, or 1 if all rows coincide."""
    distances = host_squared_distances(x, x)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def nearest_neighbours(
    points: Table, queries: Shaped[Matrix, "queries features"], count: int
) -> tuple[Float[Array, "queries count"], Int[Array, "queries count"]]:
    """Squared distances to, and numbers of, each query's nearest points."""
    if not is_sparse(points) and points.shape[1] <= _MAX_TREE_FEATURES:
        from scipy.spatial import KDTree

        tree = KDTree(points, leafsize=32)
        distances, nearest = tree.query(queries, np.arange(1, count + 1), workers=-1)
    else:
        from sklearn.neighbors import NearestNeighbors

        search = NearestNeighbors(n_neighbors=count, algorithm="brute")
        search.fit(points.astype(np.float64))
        distances, nearest = search.kneighbors(queries.astype(np.float64))
    return distances**2, nearest.astype(np.int32)
