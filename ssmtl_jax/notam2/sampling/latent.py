"""The Gibbs block for the probit's variables."""

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import Array, Column, Key
from ssmtl_jax.notam2.modelling import marginal
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.model import Sites, gaussian_values, latent_scale
from ssmtl_jax.notam2.modelling.parameters import Parameters

_COEFFICIENT_ROUNDS = 10
_ROW_PASSES = 3


def update_latent(key: Key, design: Design, sites: Sites) -> Sites:
    """Redraw the probit's variables, each on its label's side of zero."""
    params = design.parameters(sites)
    values = redraw_values(key, design, params, gaussian_values(design, params, sites["latent"]))
    latent = jnp.abs(values + design.label_mean) / latent_scale(design, params)
    return {"latent": jnp.where(design.is_real > 0, latent, 1)}


def redraw_values(key: Key, design: Design, params: Parameters, values: Column) -> Column:
    """A few Gibbs passes over u - u₀. The offset u₀ may differ from row to row."""
    update = _one_row_at_a_time if design.form == "row" else _through_weights
    return design.is_real * update(key, design, params, values)


def _through_weights(key: Key, design: Design, params: Parameters, values: Column) -> Column:
    """Albert and Chib's rounds: the weights given u, then u given the weights."""
    draw_weights = marginal.weight_sampler(design, params)
    deviations = jnp.sqrt(marginal.row_noise(design, params))

    def one_round(values: Array, key: Key) -> tuple[Array, None]:
        weight_key, noise_key = jax.random.split(key)
        means = design.rows.times(draw_weights(weight_key, values))
        bounds = -design.labels * (means + design.label_mean) / deviations
        noise = normal_above(bounds, _open_uniform(noise_key, values.shape, values.dtype))
        return means + design.labels * deviations * noise, None

    return jax.lax.scan(one_round, values, jax.random.split(key, _COEFFICIENT_ROUNDS))[0]


def _one_row_at_a_time(key: Key, design: Design, params: Parameters, values: Column) -> Column:
    """Draw each u given the others, with the weights integrated out.

    Given the weights, u could move only by about the noise's deviation of one. Here it moves by its
    conditional deviation, which is far larger when the weights outnumber the labels.
    """
    precision, _ = invert(marginal.row_covariance(design, params))
    offsets = jnp.broadcast_to(design.label_mean, values.shape)

    def redraw(values: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        row, uniform = step
        variance, sign = 1 / precision[row, row], design.labels[row]
        mean = values[row] - variance * matmul(precision[row], values)
        noise = normal_above(-sign * (mean + offsets[row]) / jnp.sqrt(variance), uniform)
        return values.at[row].set(mean + sign * jnp.sqrt(variance) * noise), None

    rows = jnp.tile(jnp.arange(len(values)), _ROW_PASSES)
    return jax.lax.scan(redraw, values, (rows, _open_uniform(key, rows.shape, values.dtype)))[0]


def normal_above(bound: Array, uniform: Array) -> Array:
    """A standard normal, given that it exceeds `bound`, by inverting its distribution."""
    exact = -ndtri(uniform * ndtr(-jnp.minimum(bound, 10)))
    # Far out, the tail's probability underflows in float32. Past 10, use Rayleigh's similar tail.
    return jnp.where(
        bound < 10, jnp.maximum(exact, bound), jnp.sqrt(bound**2 - 2 * jnp.log(uniform))
    )


def _open_uniform(key: Key, shape: tuple[int, ...], dtype: Array) -> Array:
    return jax.random.uniform(
        key, shape, dtype, jnp.finfo(dtype).epsneg, 1 - jnp.finfo(dtype).epsneg
    )
