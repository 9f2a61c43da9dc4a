"""The labels' Gaussian density with the weights integrated out, in two equal forms.

Weights are (tasks, 1 + features): an intercept, then the coefficients of the real columns.
"""

from collections.abc import Callable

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
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Key,
    Positions,
    Scalar,
    Weights,
)
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.parameters import Factors, Parameters


def log_marginal(
    design: Design,
    params: Parameters,
    values: Column,
    covariance: Float[Array, "labels labels"] | None = None,
) -> Scalar:
    """log N(values | 0, C), for `values` that are zero in the padding. C may be given."""
    if design.form == "row":
        covariance = row_covariance(design, params) if covariance is None else covariance
        energy = gaussian_energy(covariance, values)
    else:
        energy = sum(_Elimination(design, params).terms(values))
    return -(energy + design.is_real.sum() * jnp.log(2 * jnp.pi)) / 2


def row_covariance(design: Design, params: Parameters) -> Float[Array, "labels labels"]:
    """C. Padding gets rows of the identity."""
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
    """Each row's noise variance: its task's, and that of what it lacks. One for padding."""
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
    """What the `unknown` part of a row adds to its signal, with the coefficients integrated out."""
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

    def mixed(factors: Factors, noise: Array) -> Array:
        own, shared = noise[:num_tasks], noise[num_tasks:]
        return jnp.sqrt(factors.own) * own + matmul(factors.loadings, shared)

    root = inverse_cholesky(params.precision)
    coefficients = _across_views(design, root, mixed(rules, noise[:, 1:]))
    return jnp.hstack([mixed(levels, noise[:, :1]), coefficients]) * _is_used(design, params)


def weight_sampler(design: Design, params: Parameters) -> Callable[[Array, Array], Array]:
    """A function from a key and `values` (labels,) to an exact posterior draw of the weights.

    It corrects a prior draw by the posterior mean for what that draw leaves unexplained.
    """
    if design.form == "row":
        covariance = row_covariance(design, params)

        def mean(values: Array) -> Array:
            pulls = design.rows.gather(solve(covariance, values), len(params.loadings))
            padded = jnp.zeros((len(pulls), len(design.widths) * max(design.widths)), pulls.dtype)
            padded = padded.at[:, _slots(design)].set(pulls[:, 1:])
            coefficients = _across_views(design, params.view_covariance, padded)
            intercepts = params.level_factors.times(pulls[:, :1])
            return jnp.hstack([intercepts, params.rule_factors.times(coefficients)])

    else:
        system = _Elimination(design, params)
        inverse, _ = invert(system.schur)

        def mean(values: Array) -> Array:
            pulls = system.pulls(values)
            return system.expand(pulls, matmul(inverse, system.reduce(pulls)))[0]

    def draw(key: Key, values: Array) -> Array:
        weight_key, noise_key = jax.random.split(key)
        guess = prior_weights(weight_key, design, params)
        noise = draw_noise(noise_key, design, params)
        return guess + mean(design.is_real * (values - design.rows.times(guess) - noise))

    return draw


class _Elimination:
    """The coefficient form, in time linear in the tasks.

    A task's weights are its loadings times a few shared vectors, plus a part of its own. The
    own parts are integrated out one task at a time, which leaves a system in the shared ones.
    """

    def __init__(self, design: Design, params: Parameters) -> None:
        self.design, self.noise = design, row_noise(design, params)
        self.is_used = _is_used(design, params)
        levels, rules = params.level_factors, params.rule_factors
        # The intercept and the coefficients each have their own loadings.
        self.parts = (levels.loadings, slice(0, 1)), (rules.loadings, slice(1, None))
        precision, log_det = invert(_on_columns(design, invert(params.precision)[0]))
        self.precision = jax.scipy.linalg.block_diag(jnp.ones_like(log_det), precision)
        width, num_factors = len(self.precision), rules.loadings.shape[1]
        own_variance = jnp.where(np.arange(width) == 0, levels.own, rules.own)
        self.own_precision = self.precision / own_variance

        self.grams = self._weighted_grams(params) * (self.is_used * self.is_used[:, None])
        remainders, self.inverses, log_dets = _share_of_data(self.grams, self.own_precision)
        self.log_det = (
            jnp.sum(log_dets + log_det + jnp.log(own_variance).sum())
            + num_factors * log_det
            + jnp.log(self.noise).sum()
        )
        # A - A Q⁻¹ A is written as the product A Q⁻¹ P, so that nothing cancels.
        blocks = [
            [
                einsum("tkl,tde->klde", a[:, :, None] * b[:, None], remainders[:, down, across])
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

    def pulls(self, values: Column) -> Weights:
        """Xᵀ values / noise."""
        return self.design.rows.gather(values / self.noise, len(self.grams)) * self.is_used

    def common(self, shared: Float[Array, "factors weights"]) -> Weights:
        """What the shared vectors give each task."""
        return jnp.hstack([matmul(loadings, shared[:, part]) for loadings, part in self.parts])

    def reduce(self, pulls: Weights) -> Float[Array, " shared"]:
        """The right-hand side for the shared vectors, flattened."""
        left = matmul(einsum("tde,te->td", self.inverses, pulls), self.own_precision)
        sums = [matmul(loadings.T, left[:, part]) for loadings, part in self.parts]
        return jnp.hstack(sums).ravel()

    def expand(self, pulls: Weights, shared: Float[Array, " shared"]) -> tuple[Weights, Weights]:
        """The weights, and their own parts, that are best given the shared vectors."""
        common = self.common(shared.reshape(-1, pulls.shape[1]))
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
        weights = (self.common(shared) + own) * self.is_used
        error = jnp.sum((values - self.design.rows.times(weights)) ** 2 / self.noise)
        penalty = jnp.sum(own * matmul(own, self.own_precision))
        penalty += jnp.sum(shared * matmul(shared, self.precision))
        return error + penalty, self.log_det + log_det


@jax.custom_jvp
def _share_of_data(
    grams: Float[Array, "tasks weights weights"], precision: Float[Array, "weights weights"]
) -> tuple[Array, Array, Float[Array, " tasks"]]:
    """A Q⁻¹, Q⁻¹ and log det Q, for each task's Q = A + P."""
    inverses, log_dets = invert(grams + precision)
    return matmul(grams, inverses), inverses, log_dets


@_share_of_data.defjvp
def _share_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[tuple, tuple]:
    # Two products for the share, where the chain rule takes four. They are most of a gradient.
    (shares, inverses, _), change = (found := _share_of_data(*primals)), tangents[0] + tangents[1]
    return found, (
        einsum("tij,tkj->tik", tangents[0] - matmul(shares, change), inverses),
        -matmul(inverses, matmul(change, inverses)),
        jnp.sum(inverses * change, axis=(1, 2)),
    )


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
