"""Adds tasks to stored draws, one draw at a time and with no new chains.

In each draw a new task takes its loadings from a fitted task, more likely one whose rows are like
its own, or else fresh ones. Its labels choose among such candidates, and its weights then follow
from the Gaussian given the other tasks' weights. What the draw holds on those tasks is kept.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core import limits
from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Weights
from ssmtl_jax.notam2.inputs.scaled import ScaledViews
from ssmtl_jax.notam2.modelling import marginal
from ssmtl_jax.notam2.modelling.design import Design, choose_form, with_rows, without_rows
from ssmtl_jax.notam2.modelling.model import latent_scale
from ssmtl_jax.notam2.modelling.parameters import (
    NOISE_FREEDOM,
    Factors,
    Parameters,
    Settings,
    TaskGraph,
    noise_factor,
)
from ssmtl_jax.notam2.posterior.draws import Draws, end_to_end
from ssmtl_jax.notam2.posterior.label_space import LabelSpaceDraws
from ssmtl_jax.notam2.sampling.latent import redraw_values

_ROUNDS = 6
_CANDIDATES = 8
_LEAST_FRESH = 0.1

_Stored = TypeVar("_Stored", bound=Draws)


class Candidate(NamedTuple):
    loadings: Float[Array, "*draws factors"]
    noise_factor: Float[Array, "*draws"]


def add_tasks(
    draws: Draws,
    x: ScaledViews,
    task: Positions,
    labels: Column,
    likeness: Float[Array, "new fitted"],
) -> Draws:
    """`draws` with new tasks after their own. On the host.

    Args:
        x: The new tasks' labeled rows.
        task: Their positions among the new tasks.
        labels: Their targets, or whether they are of the positive class.
        likeness: The chance that each new task takes after each task of the fit.
    """
    offset, scale = draws.label_units  # type: ignore[misc]
    x = x.inferred(draws.infers_views)
    labels = 2.0 * labels - 1 if draws.is_binary else (labels - offset) / scale
    parameters = end_to_end(draws.parameters)
    keys = jax.random.split(jax.random.key(0), draws.noise_scale.size)
    if isinstance(draws, LabelSpaceDraws):
        fitted, known = draws.design, end_to_end(draws.values)
    else:
        size = 12.0 * draws.weights[:, :, 0].size * (draws.num_tasks + len(likeness))
        limits.check_memory(size, f"Drawing {len(likeness):,} new tasks", "Take them in parts.")
        fitted, known = None, end_to_end(draws.weights) / scale
        known[..., 0] -= offset / scale

    candidates, weights, values = [], [], np.zeros((len(keys), len(labels)), known.dtype)
    for number, chances in enumerate(likeness.astype(known.dtype)):
        rows = np.flatnonzero(task == number)
        if fitted is not None and not len(rows):
            candidates.append(_propose_each(keys, parameters, chances))
            continue
        alone = _alone(draws, x[rows], labels[rows])
        found = _condition_each(keys, parameters, known, fitted, alone, chances)
        candidates.append(found[0])
        weights.append(found[1])
        values[:, rows] = np.asarray(found[2])[:, : len(rows)]

    def by_chain(parts: Any) -> np.ndarray:
        return np.stack(parts, axis=1).reshape(*draws.noise_scale.shape, -1, *parts[0].shape[1:])

    new = Candidate(*map(by_chain, zip(*candidates, strict=True)))
    if isinstance(draws, LabelSpaceDraws):
        return _with_labels(_with_candidates(draws, new), x, draws.num_tasks + task, labels, values)
    added = draws.in_units(by_chain(weights))
    return _with_candidates(draws, new, weights=np.concatenate([draws.weights, added], axis=2))


def _alone(draws: Draws, x: ScaledViews, labels: Column) -> Design:
    """The design of one task."""
    params: Any = draws.parameters
    settings = Settings(atoms="full" if params.precision.shape[-1] > len(x.widths) else "isotropic")
    offset = draws.label_units[0] if draws.is_binary else 0.0  # type: ignore[index]
    graph = TaskGraph(np.zeros((1, 0)), np.zeros(0), np.float64(0))
    blank = without_rows((offset, 1), graph, x.widths, draws.is_binary, settings)
    form = choose_form("auto", len(labels), 1, x.widths, settings)
    task = np.zeros(len(labels), int)
    return with_rows(blank, x.completed, x.unknown, task, labels, form, params.loadings.dtype)


def _propose(key: Key, params: Parameters, chances: Float[Array, " fitted"]) -> Candidate:
    pick_key, fresh_key, coin_key, noise_key = jax.random.split(key, 4)
    fitted, dtype = params.loadings[: len(chances)], params.loadings.dtype
    copied = fitted[jax.random.categorical(pick_key, jnp.log(chances))]
    fresh = jnp.sqrt(jnp.mean(fitted**2, axis=0)) * jax.random.normal(
        fresh_key, copied.shape, dtype
    )
    is_fresh = jax.random.bernoulli(coin_key, max(1 / (1 + len(chances)), _LEAST_FRESH))
    spread = 0 if params.noise_spread is None else params.noise_spread
    noise = noise_factor(spread * jax.random.t(noise_key, NOISE_FREEDOM, (), dtype))
    return Candidate(jnp.where(is_fresh, fresh, copied), noise)


_propose_each = jax.jit(jax.vmap(_propose, (0, 0, None)))


@jax.jit
def _condition_each(
    keys: Key,
    parameters: Parameters,
    known: Array,
    fitted: Design | None,
    alone: Design,
    chances: Float[Array, " fitted"],
) -> tuple[Candidate, Array, Array]:
    """`known` holds each draw's weights, or with the design `fitted`, its values."""

    def one(key: Key, params: Parameters, known: Array) -> tuple[Candidate, Array, Array]:
        weight_key, key = jax.random.split(key)
        if fitted is None:
            return _condition(key, params, known, alone, chances)
        weights = marginal.weight_sampler(fitted, params)(weight_key, known)
        candidate, _, values = _condition(key, params, weights, alone, chances)
        return candidate, jnp.zeros(0), values

    return jax.lax.map(lambda draw: one(*draw), (keys, parameters, known))


def _condition(
    key: Key, params: Parameters, weights: Weights, alone: Design, chances: Float[Array, " fitted"]
) -> tuple[Candidate, Float[Array, " weights"], Column]:
    """One draw of the new task's candidate, weights and values."""
    levels = _shared_vectors(params.level_factors, weights[:, :1])
    rules = _shared_vectors(params.rule_factors, weights[:, 1:])
    pose = functools.partial(_pose, params, alone, levels, rules)

    def log_likelihood(candidate: Candidate, u: Column) -> Array:
        design, own, _ = pose(candidate)
        return marginal.log_marginal(design, own, design.is_real * (u - design.label_mean))

    def one_round(number: Array, state: tuple[Candidate, Array]) -> tuple[Candidate, Array]:
        candidate, u = state
        latent_key, rival_key, pick_key = jax.random.split(jax.random.fold_in(round_key, number), 3)
        if alone.is_binary:
            design, own, _ = pose(candidate)
            values = design.is_real * (u - design.label_mean)
            u = redraw_values(latent_key, design, own, values) + design.label_mean
        # Importance resampling among proposals from the prior and the present one is exact.
        rival_keys = jax.random.split(rival_key, _CANDIDATES)
        rivals = jax.vmap(_propose, (0, None, None))(rival_keys, params, chances)
        rivals = jax.tree.map(lambda many, one: many.at[0].set(one), rivals, candidate)
        chosen = jax.random.categorical(pick_key, jax.vmap(log_likelihood, (0, None))(rivals, u))
        return jax.tree.map(lambda many: many[chosen], rivals), u

    start_key, round_key, weight_key = jax.random.split(key, 3)
    candidate = _propose(start_key, params, chances)
    u = alone.labels * (latent_scale(*pose(candidate)[:2]) if alone.is_binary else 1)
    rounds = jnp.where(alone.is_real.any(), _ROUNDS, 0)
    candidate, u = jax.lax.fori_loop(0, rounds, one_round, (candidate, u))
    design, own, expected = pose(candidate)
    drawn = marginal.weight_sampler(design, own)(weight_key, u - design.label_mean)
    return candidate, (expected + drawn)[0], alone.is_real * (u - alone.label_mean)


def _shared_vectors(factors: Factors, weights: Weights) -> tuple[Array, Array]:
    """The mean of the vectors that the tasks load on, and their covariance over `factors.own`."""
    loadings = factors.loadings
    identity = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    inverse, _ = invert(matmul(loadings.T, loadings) + factors.own * identity)
    return matmul(inverse, matmul(loadings.T, weights)), inverse


def _pose(
    params: Parameters,
    alone: Design,
    levels: tuple[Array, Array],
    rules: tuple[Array, Array],
    candidate: Candidate,
) -> tuple[Design, Parameters, Weights]:
    """The problem of the new task's weights less their expected value, and that value."""
    params = dataclasses.replace(
        params, loadings=candidate.loadings[None], noise_factors=candidate.noise_factor[None]
    )

    def moments(factors: Factors, mean: Array, inverse: Array) -> tuple[Array, Array]:
        doubt = jnp.sum(factors.loadings * matmul(factors.loadings, inverse))
        return matmul(factors.loadings, mean), factors.own * (1 + doubt)

    level, level_variance = moments(params.level_factors, *levels)
    rule, rule_variance = moments(params.rule_factors, *rules)
    expected, unknown = jnp.hstack([level, rule]), alone.unknown
    if unknown is not None:  # It meets the whole rule, not just the task's own part.
        unknown *= params.rule_factors.variances(jnp.zeros(1, int)) / rule_variance
    design = dataclasses.replace(
        alone, label_mean=alone.label_mean + alone.rows.times(expected), unknown=unknown
    )
    own = dataclasses.replace(
        params,
        loadings=0 * params.loadings[:, :0],
        own_variance=rule_variance,
        intercept_scale=jnp.sqrt(level_variance / rule_variance),
        shares_coefficients=True,
        common_level=None,
    )
    return design, own, expected


def _with_candidates(draws: _Stored, new: Candidate, **changes: Array) -> _Stored:
    params: Any = draws.parameters
    loadings = np.concatenate([params.loadings, new.loadings], axis=2)
    params = dataclasses.replace(params, loadings=loadings)
    if params.noise_factors is not None:
        factors = np.concatenate([params.noise_factors, new.noise_factor], axis=2)
        params = dataclasses.replace(params, noise_factors=factors)
    variances = np.sum(loadings**2, axis=3, keepdims=True) + params.own_variance[..., None, None]
    return dataclasses.replace(
        draws, parameters=params, task_loadings=loadings / np.sqrt(variances), **changes
    )


def _with_labels(
    draws: LabelSpaceDraws,
    x: ScaledViews,
    task: Positions,
    labels: Column,
    values: Float[Array, "draws rows"],
) -> LabelSpaceDraws:
    if not len(labels):
        return draws
    old, count = draws.design, draws.num_labels
    unknown = np.zeros((count, len(x.widths))) if old.unknown is None else old.unknown[:count]
    design = with_rows(
        old,
        old.rows.factored(count).above(x.completed),
        np.r_[unknown, x.unknown],
        np.r_[old.rows.task[:count], task],
        np.r_[old.labels[:count], labels],
        choose_form("row", count + len(labels), draws.num_tasks, old.widths, old.settings),
        values.dtype,
    )
    joined = np.zeros((*draws.noise_scale.shape, len(design.labels)), values.dtype)
    joined[..., :count] = draws.values[..., :count]
    joined[..., count : count + len(labels)] = values.reshape(*joined.shape[:2], -1)
    return dataclasses.replace(draws, design=design, values=joined)
