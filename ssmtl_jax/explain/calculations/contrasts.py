"""Weighted sums of predictions, in the target's units and with their uncertainty.

Every explanation is such a sum, over rows that are made by mixing the columns of real ones.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import pad_to
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions, Scalar
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.inputs import AVERAGE_TASK, Cells, Points
from ssmtl_jax.adaptive.additive.pieces import TILE, piece
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.members.predictive import expectation
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks

BLOCK = 5 * TILE
"""The most rows in one call."""


class Quantity(NamedTuple):
    """What is predicted: an output's mean, or its probability of the class at `position`."""

    output: int = 0
    position: int = 0


class Contrasts(NamedTuple):
    values: Column  # each row's prediction
    mean: Float[Array, " sums"]
    variance: Float[Array, " sums"]
    freedom: Float[Array, " sums"]  # the degrees of a Student's t
    skew: Float[Array, " sums"]  # as `Estimates` has it


def contrast(
    model: AdaptiveModel,
    tasks: Tasks,
    weights: Float[Array, "sums rows"],
    quantity: Quantity,
    is_average: Mask | bool = False,
    new_loadings: Array | None = None,
) -> Contrasts:
    """`weights` times the predictions, with the delta method's variance.

    Args:
        is_average: Which rows to put in the average task, which has no terms of its own.
        new_loadings: As `Query` has them, if a new task is not to be placed by these made-up rows.
    """
    query, predictor, count = Query(model, tasks, NONE), model.predictor, tasks.num_rows
    query.position = np.where(is_average, AVERAGE_TASK, query.position)
    if new_loadings is not None:
        query.new_loadings = new_loadings
    size = TILE if count <= TILE else BLOCK
    x, position, placed = query.encode(np.arange(count), size)
    dtype, task, output = (
        predictor.encoding.dtype,
        predictor.task(position),
        np.full(size, quantity.output),
    )
    weights, by_member = pad_to(weights, len(weights), size), []
    for component, rows in zip(
        predictor.components, predictor.rows(x, position, placed), strict=True
    ):
        posterior, targets = component.posterior, component.targets
        points: Points = rows
        of_rules = points
        if predictor.encoding.has_outputs:
            points = Cells(rows, np.arange(size), output)
            # Made-up rows are copies of one another, so a row's own effect cancels in a difference.
            of_rules = dataclasses.replace(points, has_row_effects=False)
        given = *posterior.marginals(points), predictor.encoding.log_exposure(x), task, output
        values, slopes = predictions_with_slopes(targets, *given, quantity.position, dtype)
        variance = posterior.variances_of_sums(
            of_rules, (weights * slopes.T[:, None]).astype(dtype)
        )
        variance = require_finite(np.asarray(variance), "variances of estimates").clip(0)
        by_member.append((values[:count], weights @ values, variance))
    values, means, variances = map(np.array, zip(*by_member, strict=True))
    average = functools.partial(np.average, axis=0, weights=predictor.weights)
    mean = average(means)
    variance = average(variances + (means - mean) ** 2)
    return Contrasts(average(values), mean, variance, np.full(len(mean), np.inf), 0 * mean)


def predictions_with_slopes(
    targets: Targets,
    mean: ByLatent,
    variance: ByLatent,
    log_exposure: Column,
    task: Positions,
    output: Positions,
    position: int,
    dtype: np.dtype,
) -> tuple[Column, Float[Array, "rows latents"]]:
    """Of the mean, or the class at that `position`. The slopes are in the latent means."""
    mean = np.asarray(mean + targets.offset(log_exposure, output), dtype)
    rank = targets.ranks[output[0], position:][:1].astype(dtype)
    place = targets.place(task, output).astype(np.int32)
    values, slopes = map(
        np.asarray, _with_slopes(targets.family, mean, np.asarray(variance, dtype), place, rank)
    )
    values = targets.decode(require_finite(values, "predictions")[:, None], task, output)[:, 0]
    return values, slopes * targets.units(task, output)[1]


@piece
def _with_slopes(
    family: Family, mean: ByLatent, variance: ByLatent, place: Positions, rank: Float[Array, " _"]
) -> tuple[Column, Float[Array, "rows latents"]]:
    """The predictions, and their gradients in the latent means."""

    def predict(f: Latents, spread: Latents, task: Scalar) -> Scalar:
        return expectation(family, f, spread, task, rank)[0]

    return jax.vmap(jax.value_and_grad(predict))(mean.T, variance.T, place)
