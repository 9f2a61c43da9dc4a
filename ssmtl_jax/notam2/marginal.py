"""The labels' Gaussian density with the weights integrated out, in two equal forms.

Weights are (tasks, 1 + features): an intercept, then the coefficients of the real columns.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import einsum, matmul
from ssmtl_jax._core.linalg import inverse_cholesky, invert, solve, solve_with_log_det
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Key,
    Scalar,
    Weights,
)
from ssmtl_jax.notam2.design import Design
from ssmtl_jax.notam2.parameters import Parameters


def log_marginal(design: Design, params: Parameters, values: Column) -> Scalar:
    """log N(values | 0, C), for `values` that are zero in the padding."""
    if design.form == "row":
        duals, log_det = solve_with_log_det(row_covariance(design, params), values)
        quadratic = jnp.sum(duals * values)
    else:
        quadratic, log_det = _Elimination(design, params).terms(values)
    return -(quadratic + log_det + design.is_real.sum() * jnp.log(2 * jnp.pi)) / 2


def row_covariance(design: Design, params: Parameters) -> Float[Array, "labels labels"]:
    """C. Padding gets rows of the identity."""
    if design.view_grams is None:
        x = design.rows.values[:, 1:]
        products = matmul(x, matmul(_on_columns(design, params.view_covariance), x.T))
    else:
        pairs = np.tril_indices(len(design.widths))
        products = einsum("p,pij->ij", params.view_covariance[pairs], design.view_grams)
    # A product with indicators has a cheaper gradient than indexing, which needs a scatter.
    member = jax.nn.one_hot(design.rows.task, design.num_tasks, dtype=products.dtype)
    member *= design.is_real[:, None]
    related = matmul(member, matmul(params.task_covariance, member.T))
    shared = related if params.shares_coefficients else matmul(member, member.T)
    noise = jnp.where(design.is_real > 0, params.noise_scale**2, 1)
    return shared * products + params.intercept_scale**2 * related + jnp.diag(noise)


def prior_weights(key: Key, design: Design, params: Parameters) -> Weights:
    """A draw of the weights from their prior given `params`."""
    (num_tasks, num_factors), dtype = params.loadings.shape, params.loadings.dtype
    padded = len(design.widths) * max(design.widths)
    noise = jax.random.normal(key, (num_tasks + num_factors, 1 + padded), dtype)
    own, shared = noise[:num_tasks], noise[num_tasks:]
    mixed = jnp.sqrt(params.own_variance) * own + matmul(params.loadings, shared)
    white = (mixed if params.shares_coefficients else own)[:, 1:]
    coefficients = _across_views(design, inverse_cholesky(params.precision), white)
    weights = jnp.hstack([params.intercept_scale * mixed[:, :1], coefficients])
    return weights * _is_used(design, params)


def weight_sampler(design: Design, params: Parameters) -> Callable[[Array, Array], Array]:
    """A function from a key and `values` (labels,) to an exact posterior draw of the weights.

    It corrects a prior draw by the posterior mean for what that draw leaves unexplained.
    """
    if design.form == "row":
        covariance = row_covariance(design, params)

        def mean(values: Array) -> Array:
            pulls = design.rows.gather(solve(covariance, values), design.num_tasks)
            padded = jnp.zeros((len(pulls), len(design.widths) * max(design.widths)), pulls.dtype)
            padded = padded.at[:, _slots(design)].set(pulls[:, 1:])
            coefficients = _across_views(design, params.view_covariance, padded)
            intercepts = params.intercept_scale**2 * matmul(params.task_covariance, pulls[:, :1])
            return jnp.hstack(
                [intercepts, matmul(params.coefficient_task_covariance, coefficients)]
            )

    else:
        system = _Elimination(design, params)
        inverse, _ = invert(system.schur)

        def mean(values: Array) -> Array:
            pulls = system.pulls(values)
            return system.expand(pulls, matmul(inverse, system.reduce(pulls)))[0]

    def draw(key: Key, values: Array) -> Array:
        weight_key, noise_key = jax.random.split(key)
        guess = prior_weights(weight_key, design, params)
        noise = params.noise_scale * jax.random.normal(noise_key, values.shape, values.dtype)
        return guess + mean(design.is_real * (values - design.rows.times(guess) - noise))

    return draw


class _Elimination:
    """The coefficient form, in time linear in the tasks.

    A task's weights are its loadings times a few shared vectors, plus a part of its own. The
    own parts are integrated out one task at a time, which leaves a system in the shared ones.
    """

    def __init__(self, design: Design, params: Parameters) -> None:
        self.design, self.loadings, self.noise = design, params.loadings, params.noise_scale**2
        self.is_used = _is_used(design, params)
        precision, log_det = invert(_on_columns(design, invert(params.precision)[0]))
        self.precision = jax.scipy.linalg.block_diag(params.intercept_scale**-2, precision)
        log_det = -log_det - 2 * jnp.log(params.intercept_scale)
        width, num_factors = len(self.precision), self.loadings.shape[1]
        self.is_shared = (np.arange(width) == 0) | params.shares_coefficients
        own_variance = jnp.where(self.is_shared, params.own_variance, 1)
        self.own_precision = self.precision / own_variance

        self.grams = design.task_grams * (self.is_used * self.is_used[:, None] / self.noise)
        self.inverses, log_dets = invert(self.grams + self.own_precision)
        self.log_det = (
            jnp.sum(log_dets - log_det + jnp.log(own_variance).sum())
            - num_factors * log_det
            + design.is_real.sum() * jnp.log(self.noise)
        )
        # A - A Q⁻¹ A, written as a product so that nothing cancels.
        remainders = matmul(self.grams, self.inverses)
        pairs = self.loadings[:, :, None] * self.loadings[:, None]
        schur = matmul(einsum("tkl,tde->klde", pairs, remainders), self.own_precision)
        schur *= self.is_shared & self.is_shared[:, None]
        schur += jnp.eye(num_factors, dtype=schur.dtype)[..., None, None] * self.precision
        schur = schur.swapaxes(1, 2).reshape(num_factors * width, num_factors * width)
        self.schur = (schur + schur.T) / 2

    def pulls(self, values: Column) -> Weights:
        """Xᵀ values / s²."""
        return self.design.rows.gather(values, len(self.loadings)) * (self.is_used / self.noise)

    def reduce(self, pulls: Weights) -> Float[Array, " shared"]:
        """The right-hand side for the shared vectors, flattened."""
        left = matmul(einsum("tde,te->td", self.inverses, pulls), self.own_precision)
        return (matmul(self.loadings.T, left) * self.is_shared).ravel()

    def expand(self, pulls: Weights, shared: Float[Array, " shared"]) -> tuple[Weights, Weights]:
        """The weights, and their own parts, that are best given the shared vectors."""
        common = matmul(self.loadings, shared.reshape(-1, pulls.shape[1])) * self.is_shared
        left = pulls - einsum("tde,te->td", self.grams, common)
        own = einsum("tde,te->td", self.inverses, left)
        return (common + own) * self.is_used, own

    def terms(self, values: Column) -> tuple[Scalar, Scalar]:
        """valuesᵀ C⁻¹ values, and log det C."""
        pulls = self.pulls(values)
        shared, log_det = solve_with_log_det(self.schur, jax.lax.stop_gradient(self.reduce(pulls)))
        # The quadratic form is the least penalized error. At that minimum, rounding in the
        # solution hardly matters, and the solution's own gradient not at all.
        shared, own = jax.lax.stop_gradient((shared, self.expand(pulls, shared)[1]))
        shared = shared.reshape(-1, own.shape[1])
        weights = (matmul(self.loadings, shared) * self.is_shared + own) * self.is_used
        error = jnp.sum((values - self.design.rows.times(weights)) ** 2) / self.noise
        penalty = jnp.sum(own * matmul(own, self.own_precision))
        penalty += jnp.sum(shared * matmul(shared, self.precision))
        return error + penalty, self.log_det + log_det


def _slots(design: Design) -> Int[Array, " features"]:
    """Each real column's place once all views are padded to the widest."""
    return np.flatnonzero(np.arange(max(design.widths)) < np.array(design.widths)[:, None])


def _is_used(design: Design, params: Parameters) -> Float[Array, " weights"]:
    """Zero for the columns of views that are off."""
    is_on = params.view_on[_slots(design) // max(design.widths)]
    return jnp.pad(is_on, (1, 0), constant_values=True).astype(params.precision.dtype)


def _on_columns(design: Design, covariance: Array) -> Float[Array, "features features"]:
    """A covariance laid out like Ψ, for the real columns alone."""
    copies = len(design.widths) * max(design.widths) // len(covariance)
    if copies == 1 and len(covariance) == sum(design.widths):
        return covariance
    block, within = divmod(_slots(design), copies)
    return covariance[block][:, block] * (within == within[:, None])


def _across_views(
    design: Design, matrix: Array, padded: Float[Array, "tasks _"]
) -> Float[Array, "tasks features"]:
    """`padded` times a matrix laid out like Ψ, without the padding."""
    product = einsum("tai,ab->tbi", padded.reshape(len(padded), len(matrix), -1), matrix)
    return product.reshape(len(padded), -1)[:, _slots(design)]
