"""The Gibbs blocks. Each takes a key, the design and all sites, and returns its new values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Key,
    Scalar,
)
from ssmtl_jax.notam2 import marginal, sticks
from ssmtl_jax.notam2.design import Design
from ssmtl_jax.notam2.model import (
    KIND_PROBABILITIES,
    gaussian_values,
    latent_scale,
    site_log_likelihood,
)
from ssmtl_jax.notam2.parameters import Parameters

Sites = dict[str, Array]

_CHOICE_PASSES = 3
_COEFFICIENT_ROUNDS = 10
_ROW_PASSES = 3


def update_sticks(key: Key, design: Design, sites: Sites) -> Sites:
    alpha, xi = sticks.resample(key, sites["alpha"], sites["xi"], sites["choices"])
    return {"alpha": alpha, "xi": xi}


def update_structure(key: Key, design: Design, sites: Sites) -> Sites:
    """Which atom each pair of views takes, then each atom's kind."""

    def log_likelihood(choices: Array, kinds: Array) -> Array:
        value = site_log_likelihood(design, sites | {"choices": choices, "kinds": kinds})
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)

    choice_key, kind_key = jax.random.split(key)
    weights, kinds = sticks.log_weights(sites["alpha"], sites["xi"]), sites["kinds"]
    choices, value = update_choices(choice_key, log_likelihood, weights, sites["choices"], kinds)
    log_prior = jnp.log(jnp.array(KIND_PROBABILITIES, value.dtype))
    kinds = update_kinds(kind_key, log_likelihood, log_prior, choices, kinds, value)
    return {"choices": choices, "kinds": kinds}


def update_choices(
    key: Key,
    log_likelihood: Callable[..., Array],
    log_weights: Float[Array, "pairs atoms"],
    choices: Int[Array, " pairs"],
    kinds: Int[Array, " atoms"],
) -> tuple[Int[Array, " pairs"], Scalar]:
    """Metropolis steps that propose from the prior `log_weights`."""
    pairs = jnp.tile(jnp.arange(len(choices)), _CHOICE_PASSES)
    proposal_key, accept_key = jax.random.split(key)
    proposals = jax.random.categorical(proposal_key, log_weights[pairs]).astype(choices.dtype)
    allowances = jax.random.exponential(accept_key, pairs.shape, log_weights.dtype)

    def attempt(carry: tuple[Array, Array], step: tuple[Array, ...]) -> tuple[tuple, None]:
        (choices, value), (pair, atom, allowance) = carry, step
        proposal = choices.at[pair].set(atom)
        is_same = (atom == choices[pair]) | ((kinds[atom] == 0) & (kinds[choices[pair]] == 0))
        new = jax.lax.cond(is_same, lambda: value, lambda: log_likelihood(proposal, kinds))
        accept = value - new < allowance
        return (jnp.where(accept, proposal, choices), jnp.where(accept, new, value)), None

    start = (choices, log_likelihood(choices, kinds))
    return jax.lax.scan(attempt, start, (pairs, proposals, allowances))[0]


def update_kinds(
    key: Key,
    log_likelihood: Callable[..., Array],
    log_prior: Float[Array, "3"],
    choices: Int[Array, " pairs"],
    kinds: Int[Array, " atoms"],
    value: Scalar,
) -> Int[Array, " atoms"]:
    """Draw each atom's kind from its conditional. `value` is the current log-likelihood."""

    def draw(carry: tuple[Array, Array], step: tuple[Array, Array]) -> tuple[tuple, None]:
        (kinds, value), (atom, noise) = carry, step

        def under(kind: Array) -> Array:
            is_same = (kind == kinds[atom]) | (choices != atom).all()
            changed = kinds.at[atom].set(kind)
            return jax.lax.cond(is_same, lambda: value, lambda: log_likelihood(choices, changed))

        values = jax.lax.map(under, jnp.arange(3, dtype=kinds.dtype))
        kind = jnp.argmax(values + log_prior + noise).astype(kinds.dtype)
        return (kinds.at[atom].set(kind), values[kind]), None

    gumbels = jax.random.gumbel(key, (len(kinds), 3), value.dtype)
    return jax.lax.scan(draw, (kinds, value), (jnp.arange(len(kinds)), gumbels))[0][0]


def update_latent(key: Key, design: Design, sites: Sites) -> Sites:
    """The probit's variables, each on its label's side of zero."""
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
    """Each u given the others. Unlike steps through the weights, these are not of size one."""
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
    # Further out that probability underflows in float32, and the tail is all but Rayleigh's.
    return jnp.where(
        bound < 10, jnp.maximum(exact, bound), jnp.sqrt(bound**2 - 2 * jnp.log(uniform))
    )


def _open_uniform(key: Key, shape: tuple[int, ...], dtype: Array) -> Array:
    return jax.random.uniform(
        key, shape, dtype, jnp.finfo(dtype).epsneg, 1 - jnp.finfo(dtype).epsneg
    )
