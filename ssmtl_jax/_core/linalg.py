"""Factorizations of positive definite matrices (..., n, n).

On a CPU, jaxlib 0.10 spreads a batch of LAPACK calls over its own threads and waits for them,
so two batches at once hang a machine with two cores. Here a CPU takes a batch one matrix at a
time, also under `vmap`.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, lu_factor, lu_solve, solve_triangular
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.shapes import (
    Array,
    PyTree,
    Scalar,
)


def _one_at_a_time(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Extend `function(matrix, *others)` to leading axes that all its arguments share."""

    @jax.custom_batching.custom_vmap
    def batched(*arrays: Array) -> PyTree:
        if arrays[0].ndim == 2:
            return function(*arrays)
        together = function
        for _ in arrays[0].shape[:-2]:
            together = jax.vmap(together)
        return jax.lax.platform_dependent(
            *arrays, cpu=lambda *a: jax.lax.map(lambda one: batched(*one), a), default=together
        )

    @batched.def_vmap
    def _(size: int, is_mapped: list[bool], *arrays: Array) -> tuple[PyTree, PyTree]:
        pairs = zip(arrays, is_mapped, strict=True)
        result = batched(*(a if m else jnp.broadcast_to(a, (size, *a.shape)) for a, m in pairs))
        return result, jax.tree.map(lambda _: True, result)

    return batched


_factor = partial(jnp.linalg.cholesky, symmetrize_input=False)


@_one_at_a_time
def solve(matrix: Float[Array, "n n"], target: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """matrix⁻¹ target. Not differentiable."""
    return cho_solve((_factor(matrix), True), target)


@_one_at_a_time
def solve_indefinite(matrix: Float[Array, "n n"], target: Float[Array, " n"]) -> Float[Array, " n"]:
    """`solve` for any invertible matrix."""
    return lu_solve(lu_factor(matrix), target)


@jax.custom_jvp
@_one_at_a_time
def cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower triangular L, with matrix = LLᵀ."""
    return _factor(matrix)


@jax.custom_jvp
@_one_at_a_time
def inverse_cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """L⁻¹, so that matrix⁻¹ = L⁻ᵀL⁻¹."""
    return solve_triangular(_factor(matrix), jnp.eye(len(matrix), dtype=matrix.dtype), lower=True)


def _relative_change(inverse_factor: Array, change: Array) -> Array:
    """L⁻¹ dL: the lower triangle of L⁻¹ · change · L⁻ᵀ, with half of its diagonal."""
    identity = jnp.eye(change.shape[-1], dtype=change.dtype)
    whitened = matmul(inverse_factor, matmul(change, inverse_factor.mT))
    return jnp.tril(whitened) * (1 - identity / 2)


@cholesky.defjvp
def _cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = cholesky(*primals)
    return factor, matmul(factor, _relative_change(inverse_cholesky(*primals), *tangents))


@inverse_cholesky.defjvp
def _inverse_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = inverse_cholesky(*primals)
    return inverse, -matmul(_relative_change(inverse, *tangents), inverse)


@jax.custom_jvp
def invert(
    matrix: Float[Array, "*batch n n"],
) -> tuple[Float[Array, "*batch n n"], Float[Array, "*batch"]]:
    """The inverse and the log determinant, with derivatives that reuse the inverse."""
    root = inverse_cholesky(matrix)
    diagonal = jnp.diagonal(root, axis1=-2, axis2=-1)
    return matmul(root.mT, root), -2 * jnp.log(diagonal).sum(axis=-1)


@invert.defjvp
def _invert_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[PyTree, PyTree]:
    (inverse, log_det), (change,) = invert(*primals), tangents
    slopes = -matmul(inverse, matmul(change, inverse)), jnp.sum(inverse * change, axis=(-2, -1))
    return (inverse, log_det), slopes


@jax.custom_jvp
@_one_at_a_time
def solve_with_log_det(
    matrix: Float[Array, "n n"], target: Float[Array, " n"]
) -> tuple[Float[Array, " n"], Scalar]:
    """matrix⁻¹ target for a vector `target`, and the log determinant.

    The inverse is formed only if derivatives are asked for.
    """
    factor = _factor(matrix)
    return cho_solve((factor, True), target), 2 * jnp.log(jnp.diagonal(factor)).sum()


@solve_with_log_det.defjvp
def _solve_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[PyTree, PyTree]:
    (matrix, target), (matrix_change, target_change) = primals, tangents
    inverse, log_det = invert(matrix)
    solution = matmul(inverse, target)
    change = matmul(inverse, target_change - matmul(matrix_change, solution))
    return (solution, log_det), (change, jnp.sum(inverse * matrix_change))


@jax.custom_jvp
@_one_at_a_time
def gaussian_energy(matrix: Float[Array, "n n"], values: Float[Array, " n"]) -> Scalar:
    """valuesᵀ matrix⁻¹ values + log det matrix. Only derivatives form the inverse."""
    # A symmetric matrix is its transpose, which is already laid out as LAPACK wants it.
    factor = _factor(matrix.T)
    whitened = solve_triangular(factor, values, lower=True)
    return jnp.sum(whitened**2 + 2 * jnp.log(jnp.diagonal(factor)))


@jax.custom_jvp
@_one_at_a_time
def _invert_by_halves(matrix: Float[Array, "n n"]) -> tuple[Float[Array, "n n"], Scalar]:
    """`invert`, with most of the work moved from triangular solves, which are slow, to products."""
    factor, half = _factor(matrix.T), len(matrix) // 2
    first, last = (
        solve_triangular(block, jnp.eye(len(block), dtype=block.dtype), lower=True)
        for block in (factor[:half, :half], factor[half:, half:])
    )
    # L⁻¹ has the rows [first, 0] above these.
    below = jnp.hstack([-matmul(last, matmul(factor[half:, :half], first)), last])
    inverse = matmul(below.T, below) + jnp.pad(matmul(first.T, first), (0, len(last)))
    return inverse, 2 * jnp.log(jnp.diagonal(factor)).sum()


_invert_by_halves.defjvp(_invert_jvp)


@gaussian_energy.defjvp
def _energy_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Scalar, Scalar]:
    (matrix, values), (matrix_change, value_change) = primals, tangents
    inverse, log_det = _invert_by_halves(matrix)
    duals = matmul(inverse, values)
    slope = jnp.sum((inverse - duals[:, None] * duals) * matrix_change)
    return jnp.sum(duals * values) + log_det, slope + 2 * jnp.sum(duals * value_change)
