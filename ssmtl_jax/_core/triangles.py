"""Stacks of lower triangular matrices: by SciPy for NumPy's arrays, and otherwise by JAX.

SciPy needs no compilation for a new size, and skips the zeros, which halves the arithmetic.
"""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ssmtl_jax._core.arrays import einsum, matmul
from ssmtl_jax._core.linalg import cholesky, inverse_cholesky
from ssmtl_jax._core.shapes import Array

Stack = Float[Array, "matrices n n"]

_STRIP = 32

# LAPACK reads memory by columns, so it is given each matrix's transpose, and sees an upper one.


def factor(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The L of LLᵀ, or NaN if it is not positive definite. It may overwrite the matrix."""
    if not isinstance(matrix, np.ndarray):
        return cholesky(matrix)
    from scipy.linalg import get_lapack_funcs

    upper, has_failed = get_lapack_funcs("potrf", (matrix,))(matrix.T, overwrite_a=True)
    return np.full_like(matrix, np.nan) if has_failed else upper.T


def solve(lower: Float[Array, "n n"], values: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """L⁻¹ · values."""
    if not isinstance(lower, np.ndarray):
        return solve_triangular(lower, values, lower=True)
    from scipy import linalg

    return linalg.solve_triangular(lower, values, lower=True, check_finite=False)


def inverse_factors(matrices: Stack) -> Stack:
    """L⁻¹ for each LLᵀ, or NaN for one that is not positive definite. It may overwrite them."""
    if not isinstance(matrices, np.ndarray):
        return inverse_cholesky(matrices)
    from scipy.linalg import get_lapack_funcs

    invert = get_lapack_funcs("trtri", (matrices,))
    for matrix in matrices:
        matrix.T[:] = invert(factor(matrix).T, overwrite_c=True)[0]
    return matrices


def summed_squares(lower: Stack) -> Float[Array, "n n"]:
    """Σ LᵀL."""
    if not isinstance(lower, np.ndarray):
        return einsum("lki,lkj->ij", lower, lower)
    from scipy.linalg import get_lapack_funcs

    square = get_lapack_funcs("lauum", (lower,))
    return _mirrored(functools.reduce(operator.iadd, (square(matrix.T)[0] for matrix in lower)).T)


def _mirrored(lower: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Made symmetric in place. A whole transpose would miss the cache, and take as long as LᵀL."""
    for start in range(0, len(lower), _STRIP):
        strip = slice(start, start + _STRIP)
        lower[strip, strip] += np.tril(lower[strip, strip], -1).T
        lower[:start, strip] = lower[strip, :start].T
    return lower


def products(lower: Stack, values: Float[Array, "n m"]) -> Float[Array, "matrices n m"]:
    """L · values."""
    if not isinstance(lower, np.ndarray) or not isinstance(values, np.ndarray):
        return matmul(lower, values)
    if values.shape[1] == 1:
        return lower @ values
    from scipy.linalg import get_blas_funcs

    multiply = get_blas_funcs("trmm", (lower, values))
    return np.stack([multiply(1.0, matrix.T, values.T, side=1).T for matrix in lower])


def squared_norms(columns: Float[Array, "matrices n m"]) -> Float[Array, "matrices m"]:
    """Of each matrix's columns."""
    if isinstance(columns, np.ndarray):
        return np.einsum("lij,lij->lj", columns, columns)
    return jnp.sum(columns**2, axis=1)
