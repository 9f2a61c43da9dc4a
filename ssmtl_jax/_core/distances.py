"""Squared distances that get duplicate rows right."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from ssmtl_jax._core import devices
from ssmtl_jax._core.arrays import is_sparse, is_traced, namespace
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Matrix,
    Table,
)

_MAX_EXACT_FEATURES = 256


def squared_distances(
    a: Float[Array, "*batch n features"], b: Float[Array, "*batch m features"]
) -> Float[Array, "*batch n m"]:
    """By exact differences. Traceable."""
    return jnp.sum((a[..., :, None, :] - b[..., None, :, :]) ** 2, axis=-1)


def needs_host_distances(x: Table, is_tracer: bool) -> bool:
    """A sparse table is never made dense, and a CPU is slow at a wide one's exact differences."""
    is_slow = x.shape[1] > _MAX_EXACT_FEATURES and not devices.on_accelerator()
    return is_sparse(x) or (is_slow and not is_tracer)


def squared_norms(x: Table) -> Column:
    """For a dense or sparse host table."""
    return np.ravel(x.multiply(x).sum(axis=1)) if is_sparse(x) else np.einsum("rf,rf->r", x, x)


def unit_rows(x: Table) -> Table:
    """Each row of `x` at length one, unless it is zero. Traceable, if `x` is dense."""
    xp = namespace(x)
    squares = (xp.sum(x**2, axis=1) if is_traced(x) else squared_norms(x))[:, None]
    norms = xp.sqrt(xp.where(squares == 0, 1, squares))
    return x.multiply(1 / norms).tocsr() if is_sparse(x) else x / norms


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
