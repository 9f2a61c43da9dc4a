"""Draws of a wide model, kept as a value for each label in place of a weight for each column.

Given a draw's parameters and values, the signal is a Gaussian process. Predictions use its exact
mean and variance, and so avoid the Monte Carlo error of drawing the weights.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import einsum, matmul, pad_to
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.linalg import inverse_cholesky
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.notam2.inputs.factored import view_products
from ssmtl_jax.notam2.inputs.scaled import ScaledViews
from ssmtl_jax.notam2.modelling import marginal
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.parameters import Parameters
from ssmtl_jax.notam2.posterior.draws import Draws, Signal, end_to_end

_BLOCK = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSpaceDraws(Draws):
    """`Draws` whose `weights` are drawn only when they are first asked for.

    Attributes:
        design: The labeled rows.
        values: The standardized targets, or the probit's variables less their offset.
        watched: A few of the weights, by which to judge convergence.
    """

    design: Design
    values: Float[Array, "chains draws labels"]
    watched: Float[Array, "chains draws _"]

    weights: ClassVar[Any]  # type: ignore[misc]

    @functools.cached_property  # type: ignore[no-redef]
    def weights(self) -> Float[Array, "chains draws tasks weights"]:
        shape = *self.task_loadings.shape[:3], 1 + sum(self.design.widths)
        limits.check_memory(8.0 * np.prod(shape), "Drawing the weights", "Use fewer features.")
        return self.in_units(np.asarray(_draw_weights(*self._design_and_draws)).reshape(shape))

    @property
    def checked_weights(self) -> Array:
        return self.watched

    @property
    def num_labels(self) -> int:
        return int(np.sum(self.design.is_real))

    def left_out(self) -> Signal:
        """The signal of each labeled row, given the other rows' values and not its own."""
        moments = _left_out(*self._design_and_draws)
        return self._signal(*(np.asarray(m, float)[:, : self.num_labels] for m in moments))

    @property
    def _design_and_draws(self) -> tuple[Design, Parameters, Float[Array, "draws labels"]]:
        return self.design, end_to_end(self.parameters), end_to_end(self.values)

    def _signal(self, mean: Array, variance: Array, level: Array) -> Signal:
        offset, scale = self.label_units  # type: ignore[misc]
        return Signal(offset + scale * mean.T, scale**2 * variance.T, offset + scale * level.T)

    def _signals(self, x: ScaledViews, task: Positions) -> Iterator[tuple[Array, Signal]]:
        labeled, size = self.design.rows.factored(self.num_labels), len(self.design.labels)
        states, dtype = self._design_and_draws, self.values.dtype
        for rows in np.array_split(np.arange(len(task)), -(-len(task) // _BLOCK)):
            block = x[rows].completed
            with_labeled = view_products(block, labeled, x.widths)
            with_itself = view_products(block, block, x.widths).diagonal(axis1=1, axis2=2)
            moments = _predict(
                *states,
                pad_to(task[rows], _BLOCK),
                pad_to(with_labeled, len(with_labeled), _BLOCK, size).astype(dtype),
                pad_to(with_itself, len(with_itself), _BLOCK).astype(dtype),
                pad_to(x[rows].unknown, _BLOCK).astype(dtype),
            )
            yield rows, self._signal(*(np.asarray(m, float)[:, : len(rows)] for m in moments))


@safe_jit
def _predict(
    design: Design,
    parameters: Parameters,
    values: Float[Array, "draws labels"],
    task: Int[Array, " block"],
    with_labeled: Float[Array, "pairs block labels"],
    with_itself: Float[Array, "pairs block"],
    unknown: Float[Array, "block views"],
) -> tuple[Float[Array, "draws block"], ...]:
    """The signal's mean, variance and level for new rows, in each draw.

    `with_labeled` and `with_itself` are each new row's `view_products`.
    """

    def one_draw(params: Parameters, values: Column) -> tuple[Array, ...]:
        pairs = params.view_covariance[np.tril_indices(len(design.widths))]
        levels, rules = params.level_factors, params.rule_factors
        from_levels = params.levels_between(task, design.rows.task) * design.is_real
        products = einsum("p,pij->ij", pairs, with_labeled)
        from_rules = rules.between(task, design.rows.task) * products
        root = inverse_cholesky(marginal.row_covariance(design, params))
        duals = matmul(root.T, matmul(root, values))
        prior_variance = levels.variances(task) + rules.variances(task) * matmul(pairs, with_itself)
        explained = jnp.sum(matmul(from_levels + from_rules, root.T) ** 2, axis=1)
        variance = jnp.maximum(prior_variance - explained, 0)
        variance += marginal.unknown_variance(params, task, unknown)
        return matmul(from_levels + from_rules, duals), variance, matmul(from_levels, duals)

    return jax.lax.map(lambda draw: one_draw(*draw), (parameters, values))


@safe_jit
def _left_out(
    design: Design, parameters: Parameters, values: Float[Array, "draws labels"]
) -> tuple[Float[Array, "draws labels"], ...]:
    """As `_predict`, for each labeled row given the others, in closed form."""

    def one_draw(params: Parameters, values: Column) -> tuple[Array, ...]:
        task, root = design.rows.task, inverse_cholesky(marginal.row_covariance(design, params))
        precision = matmul(root.T, root)
        duals = matmul(precision, values)
        errors = duals / precision.diagonal()
        # The duals are C⁻¹ values. Leaving out row i subtracts its error times row i of C⁻¹.
        duals_without = duals - errors[:, None] * precision
        level = jnp.sum(params.levels_between(task, task) * design.is_real * duals_without, axis=1)
        variance = 1 / precision.diagonal() - marginal.task_noise(params, task)
        return values - errors, jnp.maximum(variance, 0), level

    return jax.lax.map(lambda draw: one_draw(*draw), (parameters, values))


@safe_jit
def _draw_weights(
    design: Design, parameters: Parameters, values: Float[Array, "draws labels"]
) -> Float[Array, "draws tasks weights"]:
    def one_draw(key: Array, params: Parameters, values: Column) -> Array:
        return marginal.weight_sampler(design, params)(key, values)

    keys = jax.random.split(jax.random.key(0), len(values))
    return jax.lax.map(lambda draw: one_draw(*draw), (keys, parameters, values))
