"""Weighted sums of predictions, in the target's units and with their uncertainty. On the host.

Every explanation is such a sum, over rows that are made by mixing the columns of real ones.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import bucket, full_precision, is_sparse, matmul, pad_to, to_dense
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions, Table
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows
from ssmtl_jax.adaptive.additive.kernels import Covariance
from ssmtl_jax.adaptive.additive.sites import at_nodes
from ssmtl_jax.adaptive.model import AdaptiveModel
from ssmtl_jax.adaptive.queries import Query
from ssmtl_jax.data.identity import NONE
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.groupings import TASK

BLOCK = 1024
"""The most rows in one call."""

_OFF = -20  # the log of a scale that switches its term off


class Quantity(NamedTuple):
    """What is predicted: an output's mean, or its probability of the class at `position`."""

    output: int = 0
    position: int = 0


class Contrasts(NamedTuple):
    values: Column  # each row's prediction
    mean: Float[Array, " sums"]
    variance: Float[Array, " sums"]


def mixed(
    base: Table, donor: Table, takes: Bool[Array, "rows parts"], part: Int[Array, " features"]
) -> Table:
    """Rows of `base` with the `donor`'s values in some parts. `part` is each column's."""
    if not is_sparse(base):
        return np.where(takes[:, part], to_dense(donor), base)
    from scipy import sparse

    kept = []
    for table, is_donor in ((base, False), (donor, True)):
        entries = sparse.coo_array(table)
        entries.data = np.where(takes[entries.row, part[entries.col]] == is_donor, entries.data, 0)
        kept.append(entries.tocsr())
    return kept[0] + kept[1]


def contrast(
    model: AdaptiveModel,
    tasks: Tasks,
    weights: Float[Array, "sums rows"],
    quantity: Quantity,
    is_average: Mask | bool = False,
    loadings: list[Array] | None = None,
) -> Contrasts:
    """`weights` times the predictions, with the delta method's variance.

    Args:
        is_average: Which rows to put in the average task, which has no terms of its own.
        loadings: Each member's, if a new task is not to be placed by these made-up rows.
    """
    query, coding = Query(model, tasks, NONE), model.problem.coding.of(quantity.output)
    query.loadings = loadings or query.loadings
    count, dtype = tasks.num_rows, model.problem.dtype
    numbers = np.resize(np.arange(count), BLOCK)
    is_average = np.broadcast_to(is_average, count)[numbers]
    task = np.where(is_average, model.labeled.num_tasks, query.place[numbers])
    zero, one = coding.decode(np.tile([0.0, 1.0], (BLOCK, 1)), task).T
    scaled = pad_to(weights * (one - zero)[:count], bucket(len(weights), 64), BLOCK)
    given = (
        np.full(BLOCK, quantity.output) if model.problem.is_matrix else task,
        coding.offsets(query.tasks)[numbers].astype(dtype),
        scaled.astype(dtype),
        coding.ranks[quantity.position : quantity.position + 1].astype(dtype),
    )
    found = []
    points = query.points(numbers * query.num_outputs + quantity.output)
    for member, posterior, own, placed in zip(
        model.members, model.posteriors, points, query.loadings, strict=True
    ):
        own = _in_average_task(model, own, is_average, placed)
        values, variance = _linearized(posterior, member.family, own, *given)
        values = (zero + (one - zero) * values)[:count]
        found.append((values, weights @ values, np.maximum(variance[: len(weights)], 0)))
    shares = np.array([member.weight for member in model.members])
    values, means, variances = map(np.array, zip(*found, strict=True))
    mean = shares @ means
    return Contrasts(shares @ values, mean, shares @ (variances + (means - mean) ** 2))


def _in_average_task(
    model: AdaptiveModel, points: Rows | Cells, is_average: Mask, loadings: Array
) -> Rows | Cells:
    """Move those points to the task of `_with_average_task`, which has the mean loadings."""
    if isinstance(points, Cells):
        is_average = np.bincount(points.row, is_average, len(points.rows.task)) > 0
        rows: Any = _in_average_task(model, points.rows, is_average, loadings)
        return dataclasses.replace(points, rows=rows)
    prepared, last = model.problem.prepared, model.problem.prepared.sources.num_tasks + 1
    mean = loadings[: model.labeled.num_tasks].mean(axis=0).astype(points.loadings.dtype)
    # A group within a task is the task's own, so each such row gets one that nobody has.
    unknown = -1 - np.arange(len(is_average), dtype=np.int32)
    pairs = zip(prepared.groupings, points.groups, strict=True)
    return dataclasses.replace(
        points,
        task=np.where(is_average, last, np.minimum(points.task, last - 1)),
        loadings=np.where(is_average[:, None], mean, points.loadings),
        groups=tuple(np.where(is_average & (TASK in own), unknown, level) for own, level in pairs),
    )


@jax.jit
@full_precision
def _linearized(
    posterior: Any,
    family: Any,
    points: Rows | Cells,
    place: Positions,
    offset: Column,
    weights: Float[Array, "sums rows"],
    rank: Float[Array, " _"],
) -> tuple[Column, Float[Array, " sums"]]:
    posterior = _edited(posterior, _with_average_task)
    of_rules = _edited(posterior, _without_row_effects)
    mean, variance = posterior.marginals(points)
    predict = jax.vmap(jax.value_and_grad(partial(_prediction, family, rank)))
    values, slopes = predict((mean + offset).T, variance.T, place)

    def one_latent(latent: Array) -> Array:
        own = weights * slopes[:, latent]
        return jnp.sum(matmul(own, of_rules.joint(points, latent[None])[0]) * own, axis=1)

    return values, jax.lax.map(one_latent, jnp.arange(len(mean))).sum(axis=0)


def _prediction(family: Any, rank: Array, mean: Array, variance: Array, place: Array) -> Array:
    if not len(rank):
        return family.mean(mean, variance, place)
    latents, weights = at_nodes(mean, variance)
    chances = jnp.exp(jax.vmap(family.log_prob, (0, None, None))(latents, rank[0], place))
    return matmul(weights, chances)


def _edited(posterior: Any, edit: Callable[[Covariance], Covariance]) -> Any:
    leaves, structure = jax.tree.flatten(posterior, lambda node: isinstance(node, Covariance))
    edited = [edit(own) if isinstance(own, Covariance) else own for own in leaves]
    return jax.tree.unflatten(structure, edited)


def _with_average_task(covariance: Covariance) -> Covariance:
    # The place just past the tasks' must keep its scale: `parts` evaluates their own terms there.
    scales = jnp.append(jnp.pad(covariance.task_scales, (0, 1), "edge"), _OFF)
    return dataclasses.replace(covariance, task_scales=scales)


def _without_row_effects(covariance: Covariance) -> Covariance:
    """Made-up rows are copies of one another, so what is a row's own cancels in a difference."""
    if covariance.outputs is None:
        return covariance
    outputs = dataclasses.replace(covariance.outputs, row_scale=covariance.outputs.row_scale + _OFF)
    return dataclasses.replace(covariance, outputs=outputs)
