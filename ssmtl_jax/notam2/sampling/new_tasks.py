"""Adds tasks to stored draws, one draw at a time and with no new chains.

In each draw a new task takes its loadings from a fitted task, more likely one whose rows are like
its own, or else fresh ones. Its labels choose among such candidates, and its weights then follow
from the Gaussian given the other tasks' weights. The fitted tasks' draws do not change.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.compiling import safe_jit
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
_MIN_FRESH_PROBABILITY = 0.1

_Stored = TypeVar("_Stored", bound=Draws)


class Candidate(NamedTuple):
    """The parameters that a new task adds to a draw."""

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
        fitted_design, known = draws.design, end_to_end(draws.values)
    else:
        size = 12.0 * draws.weights[:, :, 0].size * (draws.num_tasks + len(likeness))
        limits.check_memory(size, f"Drawing {len(likeness):,} new tasks", "Take them in parts.")
        fitted_design, known = None, end_to_end(draws.weights) / scale
        known[..., 0] -= offset / scale

    candidates, weights, values = [], [], np.zeros((len(keys), len(labels)), known.dtype)
    for number, chances in enumerate(likeness.astype(known.dtype)):
        rows = np.flatnonzero(task == number)
        if fitted_design is not None and not len(rows):
            candidates.append(_propose_each(keys, parameters, chances))
            continue
        task_design = _one_task_design(draws, x[rows], labels[rows])
        candidate, task_weights, task_values = _condition_each(
            keys, parameters, known, fitted_design, task_design, chances
        )
        candidates.append(candidate)
        weights.append(task_weights)
        values[:, rows] = np.asarray(task_values)[:, : len(rows)]

    def by_chain(arrays: Any) -> np.ndarray:
        return np.stack(arrays, axis=1).reshape(*draws.noise_scale.shape, -1, *arrays[0].shape[1:])

    new = Candidate(*map(by_chain, zip(*candidates, strict=True)))
    if isinstance(draws, LabelSpaceDraws):
        return _with_labels(_with_candidates(draws, new), x, draws.num_tasks + task, labels, values)
    added = draws.in_units(by_chain(weights))
    return _with_candidates(draws, new, weights=np.concatenate([draws.weights, added], axis=2))


def _one_task_design(draws: Draws, x: ScaledViews, labels: Column) -> Design:
    """A design that holds one new task's labeled rows and nothing else."""
    params: Any = draws.parameters
    settings = Settings(atoms="full" if params.precision.shape[-1] > len(x.widths) else "isotropic")
    offset = draws.label_units[0] if draws.is_binary else 0.0  # type: ignore[index]
    graph = TaskGraph(np.zeros((1, 0)), np.zeros(0), np.float64(0))
    blank = without_rows((offset, 1), graph, x.widths, draws.is_binary, settings)
    form = choose_form("auto", len(labels), 1, x.widths, settings)
    task = np.zeros(len(labels), int)
    return with_rows(blank, x.completed, x.unknown, task, labels, form, params.loadings.dtype)


def _propose(key: Key, params: Parameters, chances: Float[Array, " fitted"]) -> Candidate:
    """Draw a candidate from its prior: a fitted task's loadings or fresh ones, and a noise."""
    pick_key, fresh_key, coin_key, noise_key = jax.random.split(key, 4)
    fitted, dtype = params.loadings[: len(chances)], params.loadings.dtype
    copied = fitted[jax.random.categorical(pick_key, jnp.log(chances))]
    fresh = jnp.sqrt(jnp.mean(fitted**2, axis=0)) * jax.random.normal(
        fresh_key, copied.shape, dtype
    )
    if params.has_common_rule:
        fresh = fresh.at[0].set(copied[0])
    is_fresh = jax.random.bernoulli(coin_key, max(1 / (1 + len(chances)), _MIN_FRESH_PROBABILITY))
    spread = 0 if params.noise_spread is None else params.noise_spread
    noise = noise_factor(spread * jax.random.t(noise_key, NOISE_FREEDOM, (), dtype))
    return Candidate(jnp.where(is_fresh, fresh, copied), noise)


_propose_each = jax.jit(jax.vmap(_propose, (0, 0, None)))


@safe_jit
def _condition_each(
    keys: Key,
    parameters: Parameters,
    known: Array,
    fitted_design: Design | None,
    task_design: Design,
    chances: Float[Array, " fitted"],
) -> tuple[Candidate, Array, Array]:
    """Run `_condition` in each stored draw.

    `known` holds the fitted tasks' weights. A wide model stores none, so it passes its
    `fitted_design` and its values, from which the weights are drawn.
    """

    def one_draw(key: Key, params: Parameters, known: Array) -> tuple[Candidate, Array, Array]:
        weight_key, key = jax.random.split(key)
        if fitted_design is None:
            return _condition(key, params, known, task_design, chances)
        weights = marginal.weight_sampler(fitted_design, params)(weight_key, known)
        candidate, _, values = _condition(key, params, weights, task_design, chances)
        return candidate, jnp.zeros(0), values

    return jax.lax.map(lambda draw: one_draw(*draw), (keys, parameters, known))


def _condition(
    key: Key,
    params: Parameters,
    weights: Weights,
    task_design: Design,
    chances: Float[Array, " fitted"],
) -> tuple[Candidate, Float[Array, " weights"], Column]:
    """Draw the new task's candidate, weights and values, given the fitted tasks' `weights`."""
    levels = _shared_vectors(params.level_factors, weights[:, :1])
    rules = _shared_vectors(params.rule_factors, weights[:, 1:])
    problem_for = functools.partial(_centred_problem, params, task_design, levels, rules)

    def log_likelihood(candidate: Candidate, u: Column) -> Array:
        design, task_params, _ = problem_for(candidate)
        return marginal.log_marginal(design, task_params, design.is_real * (u - design.label_mean))

    def one_round(number: Array, state: tuple[Candidate, Array]) -> tuple[Candidate, Array]:
        candidate, u = state
        latent_key, rival_key, pick_key = jax.random.split(jax.random.fold_in(round_key, number), 3)
        if task_design.is_binary:
            design, task_params, _ = problem_for(candidate)
            values = design.is_real * (u - design.label_mean)
            u = redraw_values(latent_key, design, task_params, values) + design.label_mean
        # Choose by likelihood among the current candidate and draws from the prior. With the
        # current one among them, this step leaves the posterior invariant.
        rival_keys = jax.random.split(rival_key, _CANDIDATES)
        rivals = jax.vmap(_propose, (0, None, None))(rival_keys, params, chances)
        rivals = jax.tree.map(lambda many, current: many.at[0].set(current), rivals, candidate)
        chosen = jax.random.categorical(pick_key, jax.vmap(log_likelihood, (0, None))(rivals, u))
        return jax.tree.map(lambda many: many[chosen], rivals), u

    start_key, round_key, weight_key = jax.random.split(key, 3)
    candidate = _propose(start_key, params, chances)
    u = task_design.labels * (
        latent_scale(*problem_for(candidate)[:2]) if task_design.is_binary else 1
    )
    rounds = jnp.where(task_design.is_real.any(), _ROUNDS, 0)
    candidate, u = jax.lax.fori_loop(0, rounds, one_round, (candidate, u))
    design, task_params, expected = problem_for(candidate)
    drawn = marginal.weight_sampler(design, task_params)(weight_key, u - design.label_mean)
    return candidate, (expected + drawn)[0], task_design.is_real * (u - task_design.label_mean)


def _shared_vectors(factors: Factors, weights: Weights) -> tuple[Array, Array]:
    """The posterior of the vectors that the tasks load on, given the tasks' `weights`.

    Returns their mean, and their covariance divided by `factors.own`.
    """
    loadings = factors.loadings
    identity = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
    inverse, _ = invert(matmul(loadings.T, loadings) + factors.own * identity)
    return matmul(inverse, matmul(loadings.T, weights)), inverse


def _centred_problem(
    params: Parameters,
    task_design: Design,
    levels: tuple[Array, Array],
    rules: tuple[Array, Array],
    candidate: Candidate,
) -> tuple[Design, Parameters, Weights]:
    """A one-task model for the new task's weights less their mean given the fitted tasks.

    Returns that model's design and parameters, and the mean.
    """
    params = dataclasses.replace(
        params, loadings=candidate.loadings[None], noise_factors=candidate.noise_factor[None]
    )

    def moments(factors: Factors, mean: Array, inverse: Array) -> tuple[Array, Array]:
        from_shared = jnp.sum(factors.loadings * matmul(factors.loadings, inverse))
        return matmul(factors.loadings, mean), factors.own * (1 + from_shared)

    level, level_variance = moments(params.level_factors, *levels)
    rule, rule_variance = moments(params.rule_factors, *rules)
    expected, unknown = jnp.hstack([level, rule]), task_design.unknown
    if unknown is not None:
        # A gap multiplies the whole coefficients, whose variance is more than the centred ones'.
        unknown *= params.rule_factors.variances(jnp.zeros(1, int)) / rule_variance
    design = dataclasses.replace(
        task_design,
        label_mean=task_design.label_mean + task_design.rows.times(expected),
        unknown=unknown,
    )
    task_params = dataclasses.replace(
        params,
        loadings=0 * params.loadings[:, :0],
        own_variance=rule_variance,
        intercept_scale=jnp.sqrt(level_variance / rule_variance),
        shares_coefficients=True,
        common_level=None,
    )
    return design, task_params, expected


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
    """Append the new tasks' labeled rows, and their `values`, to a wide model's draws."""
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
