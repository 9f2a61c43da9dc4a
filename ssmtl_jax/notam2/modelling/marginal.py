"""The labels' Gaussian density with the weights integrated out, in two equal forms.

The row form factors C, the covariance of the labeled rows, so it is cubic in the labels. The
coefficient form works with each task's Gram matrix, so it is cubic in the features.

Weights are (tasks, 1 + features): an intercept, then the coefficients. Ψ pads each view to the
widest, but the weights have no such padding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import einsum, matmul
from ssmtl_jax._core.linalg import (
    gaussian_energy,
    inverse_cholesky,
    invert,
    solve,
    solve_with_log_det,
)
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Scalar, Weights
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.parameters import Factors, Parameters
from ssmtl_jax.notam2.modelling.rows import DenseRows, SparseRows


def log_marginal(
    design: Design,
    params: Parameters,
    values: Column,
    covariance: Float[Array, "labels labels"] | None = None,
) -> Scalar:
    """log N(values | 0, C). `values` are zero in the padding. Pass C if it is already built."""
    if design.form == "row":
        covariance = row_covariance(design, params) if covariance is None else covariance
        energy = gaussian_energy(covariance, values)
    else:
        energy = sum(_Elimination(design, params).terms(values))
    return -(energy + design.is_real.sum() * jnp.log(2 * jnp.pi)) / 2


def row_covariance(design: Design, params: Parameters) -> Float[Array, "labels labels"]:
    """C, the covariance of u between the labeled rows. Padding gets rows of the identity."""
    if design.view_grams is None:
        x = design.rows.values[:, 1:]
        products = matmul(x, matmul(_on_columns(design, params.view_covariance), x.T))
    else:
        pairs = np.tril_indices(len(design.widths))
        products = einsum("p,pij->ij", params.view_covariance[pairs], design.view_grams)
    task = design.rows.task
    levels = params.levels_between(task, task) * design.is_real * design.is_real[:, None]
    rules = params.rule_factors.between(task, task) * products
    return rules + levels + row_noise(design, params) * jnp.eye(len(task), dtype=rules.dtype)


def row_noise(design: Design, params: Parameters) -> Column:
    """Each row's noise variance: its task's, plus what its gaps add. One for padding."""
    variance = task_noise(params, design.rows.task)
    if design.unknown is not None:
        variance += unknown_variance(params, design.rows.task, design.unknown)
    return jnp.where(design.is_real > 0, variance, 1)


def task_noise(params: Parameters, task: Positions) -> Column:
    factors = jnp.ones_like(task) if params.noise_factors is None else params.noise_factors[task]
    return (params.noise_scale * factors) ** 2


def unknown_variance(
    params: Parameters, task: Positions, unknown: Float[Array, "rows views"]
) -> Column:
    """The variance that a row's gaps add to its signal, averaged over the coefficients' prior."""
    return params.rule_factors.variances(task) * matmul(unknown, params.view_variances)


def draw_noise(key: Key, design: Design, params: Parameters) -> Column:
    variance = row_noise(design, params)
    return jnp.sqrt(variance) * jax.random.normal(key, variance.shape, variance.dtype)


def prior_weights(key: Key, design: Design, params: Parameters) -> Weights:
    """A draw of the weights from their prior given `params`."""
    levels, rules = params.level_factors, params.rule_factors
    (num_tasks, num_factors), dtype = rules.loadings.shape, rules.loadings.dtype
    padded = len(design.widths) * max(design.widths)
    noise = jax.random.normal(key, (num_tasks + num_factors, 1 + padded), dtype)

    def across_tasks(factors: Factors, noise: Array) -> Array:
        independent, shared = noise[:num_tasks], noise[num_tasks:]
        return jnp.sqrt(factors.own) * independent + matmul(factors.loadings, shared)

    root = inverse_cholesky(params.precision)
    coefficients = _across_views(design, root, across_tasks(rules, noise[:, 1:]))
    return jnp.hstack([across_tasks(levels, noise[:, :1]), coefficients]) * _is_used(design, params)


def weight_sampler(design: Design, params: Parameters) -> Callable[[Array, Array], Array]:
    """A function from a key and `values` (labels,) to an exact posterior draw of the weights.

    It draws weights and noise from the prior, and adds the posterior mean of the weights given the
    residuals that they leave (Matheron's rule).
    """
    if design.form == "row":
        covariance = row_covariance(design, params)

        def mean(values: Array) -> Array:
            projections = design.rows.gather(solve(covariance, values), len(params.loadings))
            width = len(design.widths) * max(design.widths)
            padded = jnp.zeros((len(projections), width), projections.dtype)
            padded = padded.at[:, _padded_positions(design)].set(projections[:, 1:])
            coefficients = _across_views(design, params.view_covariance, padded)
            intercepts = params.level_factors.times(projections[:, :1])
            return jnp.hstack([intercepts, params.rule_factors.times(coefficients)])

    else:
        system = _Elimination(design, params)
        inverse, _ = invert(system.schur)

        def mean(values: Array) -> Array:
            projections = system.project(values)
            return system.expand(projections, matmul(inverse, system.reduce(projections)))[0]

    def draw(key: Key, values: Array) -> Array:
        weight_key, noise_key = jax.random.split(key)
        prior_draw = prior_weights(weight_key, design, params)
        noise = draw_noise(noise_key, design, params)
        return prior_draw + mean(design.is_real * (values - design.rows.times(prior_draw) - noise))

    return draw


class _Elimination:
    """The coefficient form, in time linear in the tasks.

    A task's weights are its loadings times a few shared vectors, plus a part of its own. The
    own parts are integrated out one task at a time, which leaves a linear system in the shared
    vectors, with the matrix `schur`. Below, A is a task's Xᵀ X / noise, P is the prior precision
    of its own part, and Q = A + P is that part's posterior precision.
    """

    def __init__(self, design: Design, params: Parameters) -> None:
        self.design, self.noise = design, row_noise(design, params)
        self.is_used = _is_used(design, params)
        levels, rules = params.level_factors, params.rule_factors
        self.loadings = levels.loadings, rules.loadings
        # Pairs of loadings and the columns that they apply to: the intercept, and the coefficients.
        self.parts = (levels.loadings, slice(0, 1)), (rules.loadings, slice(1, None))
        precision, log_det = invert(_on_columns(design, invert(params.precision)[0]))
        self.precision = jax.scipy.linalg.block_diag(jnp.ones_like(log_det), precision)
        width, num_factors = len(self.precision), rules.loadings.shape[1]
        own_variance = jnp.where(np.arange(width) == 0, levels.own, rules.own)
        self.own_precision = self.precision / own_variance

        self.grams = self._weighted_grams(params) * (self.is_used * self.is_used[:, None])
        data_shares, self.inverses, log_dets = _data_shares(self.grams, self.own_precision)
        self.log_det = (
            jnp.sum(log_dets + log_det + jnp.log(own_variance).sum())
            + num_factors * log_det
            + jnp.log(self.noise).sum()
        )
        # A - A Q⁻¹ A is computed as A Q⁻¹ P, which is equal and loses no digits to subtraction.
        blocks = [
            [
                einsum("tkl,tde->klde", a[:, :, None] * b[:, None], data_shares[:, down, across])
                for b, across in self.parts
            ]
            for a, down in self.parts
        ]
        schur = matmul(jnp.block(blocks), self.own_precision)
        schur += jnp.eye(num_factors, dtype=schur.dtype)[..., None, None] * self.precision
        schur = schur.swapaxes(1, 2).reshape(num_factors * width, num_factors * width)
        self.schur = (schur + schur.T) / 2

    def _weighted_grams(self, params: Parameters) -> Float[Array, "tasks weights weights"]:
        """Each task's Xᵀ X / noise."""
        design, num_tasks = self.design, len(params.loadings)
        if design.gram_rows is None:
            return design.task_grams / task_noise(params, jnp.arange(num_tasks))[:, None, None]
        grams = design.task_grams / self.noise[design.gram_rows, None, None]
        return jax.ops.segment_sum(grams, design.rows.task[design.gram_rows], num_tasks)

    def project(self, values: Column) -> Weights:
        """Each task's Xᵀ values / noise."""
        return self.design.rows.gather(values / self.noise, len(self.grams)) * self.is_used

    def reduce(self, projections: Weights) -> Float[Array, " shared"]:
        """The right-hand side of the system in the shared vectors, flattened."""
        remaining = matmul(einsum("tde,te->td", self.inverses, projections), self.own_precision)
        sums = [matmul(loadings.T, remaining[:, columns]) for loadings, columns in self.parts]
        return jnp.hstack(sums).ravel()

    def expand(
        self, projections: Weights, shared: Float[Array, " shared"]
    ) -> tuple[Weights, Weights]:
        """The posterior means of the weights and of their own parts, given the shared vectors."""
        common = _common_part(*self.loadings, shared.reshape(-1, projections.shape[1]))
        remaining = projections - einsum("tde,te->td", self.grams, common)
        own_part = einsum("tde,te->td", self.inverses, remaining)
        return (common + own_part) * self.is_used, own_part

    def terms(self, values: Column) -> tuple[Scalar, Scalar]:
        """valuesᵀ C⁻¹ values, and log det C."""
        projections = self.project(values)
        shared, log_det = solve_with_log_det(self.schur, self.reduce(projections))
        own_part = self.expand(projections, shared)[1]
        fit = _PenalizedFit(
            self.design.rows,
            values,
            self.noise,
            self.is_used,
            *self.loadings,
            self.own_precision,
            self.precision,
        )
        minimum = _minimum(fit, shared.reshape(-1, own_part.shape[1]), own_part)
        return minimum, self.log_det + log_det


class _PenalizedFit(NamedTuple):
    """Squared error plus penalty, whose minimum over the weights is valuesᵀ C⁻¹ values."""

    rows: DenseRows | SparseRows
    values: Column
    noise: Column
    is_used: Float[Array, " weights"]
    level_loadings: Float[Array, "tasks factors"]
    rule_loadings: Float[Array, "tasks factors"]
    own_precision: Float[Array, "weights weights"]
    shared_precision: Float[Array, "weights weights"]

    def loss(self, shared: Float[Array, "factors weights"], own_part: Weights) -> Scalar:
        common = _common_part(self.level_loadings, self.rule_loadings, shared)
        residuals = self.values - self.rows.times((common + own_part) * self.is_used)
        penalty = jnp.sum(own_part * matmul(own_part, self.own_precision))
        penalty += jnp.sum(shared * matmul(shared, self.shared_precision))
        return jnp.sum(residuals**2 / self.noise) + penalty


def _common_part(
    level_loadings: Float[Array, "tasks factors"],
    rule_loadings: Float[Array, "tasks factors"],
    shared: Float[Array, "factors weights"],
) -> Weights:
    """The part of each task's weights that comes from the `shared` vectors."""
    return jnp.hstack([matmul(level_loadings, shared[:, :1]), matmul(rule_loadings, shared[:, 1:])])


@jax.custom_jvp
def _minimum(
    fit: _PenalizedFit, shared: Float[Array, "factors weights"], own_part: Weights
) -> Scalar:
    """The loss at the weights that minimize it, where rounding in them hardly matters."""
    return fit.loss(shared, own_part)


@_minimum.defjvp
def _minimum_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Scalar, Scalar]:
    # At a minimum the slope in the weights is zero, so a gradient can skip their derivatives. A
    # second derivative needs them, and gets them through `best`; `stop_gradient` would lose them.
    fit, *best = primals
    return _minimum(*primals), jax.jvp(lambda own: own.loss(*best), (fit,), tangents[:1])[1]


@jax.custom_jvp
def _data_shares(
    grams: Float[Array, "tasks weights weights"], precision: Float[Array, "weights weights"]
) -> tuple[Array, Array, Float[Array, " tasks"]]:
    """A Q⁻¹, Q⁻¹ and log det Q, for each task's Q = A + P."""
    inverses, log_dets = invert(grams + precision)
    return matmul(grams, inverses), inverses, log_dets


@_data_shares.defjvp
def _data_shares_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple, tuple]:
    # The derivative of A Q⁻¹ takes two matrix products here, and four by automatic differentiation.
    # These products are most of a gradient's cost.
    shares, inverses, log_dets = _data_shares(*primals)
    change = tangents[0] + tangents[1]
    return (shares, inverses, log_dets), (
        einsum("tij,tkj->tik", tangents[0] - matmul(shares, change), inverses),
        -matmul(inverses, matmul(change, inverses)),
        jnp.sum(inverses * change, axis=(1, 2)),
    )


def _padded_positions(design: Design) -> Int[Array, " features"]:
    """Each feature's position once all views are padded to the widest."""
    return np.flatnonzero(np.arange(max(design.widths)) < np.array(design.widths)[:, None])


def _is_used(design: Design, params: Parameters) -> Float[Array, " weights"]:
    """One for each weight, or zero if its view is off."""
    is_on = params.view_on[_padded_positions(design) // max(design.widths)]
    return jnp.pad(is_on, (1, 0), constant_values=True).astype(params.precision.dtype)


def _on_columns(design: Design, covariance: Array) -> Float[Array, "features features"]:
    """Expand a covariance that is laid out like Ψ to one over the features, without padding."""
    copies = len(design.widths) * max(design.widths) // len(covariance)
    if copies == 1 and len(covariance) == sum(design.widths):
        return covariance
    block, within = divmod(_padded_positions(design), copies)
    return covariance[block][:, block] * (within == within[:, None])


def _across_views(
    design: Design, matrix: Array, padded: Float[Array, "tasks _"]
) -> Float[Array, "tasks features"]:
    """`padded` times a matrix laid out like Ψ, without the padding."""
    product = einsum("tai,ab->tbi", padded.reshape(len(padded), len(matrix), -1), matrix)
    return product.reshape(len(padded), -1)[:, _padded_positions(design)]
