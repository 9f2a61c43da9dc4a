"""Weighted sums of predictions, in the target's units and with their uncertainty.

Every explanation is such a sum, over rows that are made by mixing the columns of real ones.
"""

import dataclasses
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
from ssmtl_jax.adaptive.additive.pieces import piece
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.predictor import expectation
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks

BLOCK = 1024
"""The most rows in one call."""


class Quantity(NamedTuple):
    """What is predicted: an output's mean, or its probability of the class at `position`."""

    output: int = 0
    position: int = 0


class Contrasts(NamedTuple):
    values: Column  # each row's prediction
    mean: Float[Array, " sums"]
    variance: Float[Array, " sums"]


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
    targets, dtype, output = predictor.targets, predictor.encoding.dtype, quantity.output
    place = predictor.place(query.position)
    centre, scale = targets.centres[place, output], targets.scales[place, output]
    x, position, placed = query.encode(np.arange(count), BLOCK)
    told, offset = (grid[:, output] for grid in predictor.places_and_offsets(x, position))
    rank = targets.ranks[output, quantity.position : quantity.position + 1].astype(dtype)
    sums, by_member = pad_to(weights * scale, len(weights), BLOCK).astype(dtype), []
    for voter, rows in zip(predictor.voters, predictor.rows(x, position, placed), strict=True):
        points: Points = rows
        of_rules = points
        if predictor.encoding.has_outputs:
            points = Cells(rows, np.arange(BLOCK), np.full(BLOCK, output))
            # Made-up rows are copies of one another, so a row's own effect cancels in a difference.
            of_rules = dataclasses.replace(points, has_row_effects=False)
        mean, variance = map(np.asarray, voter.posterior.marginals(points))
        values, slopes = _with_slopes(voter.family, mean + offset, variance, told, rank)
        values = centre + scale * require_finite(values[:count], "predictions")
        values = values.clip(*targets.bounds[:, output])
        variance = voter.posterior.variances_of_sums(of_rules, sums * slopes.T[:, None])
        variance = require_finite(np.asarray(variance), "variances of estimates").clip(0)
        by_member.append((values, weights @ values, variance))
    values, means, variances = map(np.array, zip(*by_member, strict=True))
    mean = predictor.average(means)
    return Contrasts(
        predictor.average(values), mean, predictor.average(variances + (means - mean) ** 2)
    )


@piece
def _with_slopes(
    family: Family, mean: ByLatent, variance: ByLatent, place: Positions, rank: Float[Array, " _"]
) -> tuple[Column, Float[Array, "rows latents"]]:
    """The predictions, and their gradients in the latent means."""

    def predict(f: Latents, spread: Latents, task: Scalar) -> Scalar:
        return expectation(family, f, spread, task, rank)[0]

    return jax.vmap(jax.value_and_grad(predict))(mean.T, variance.T, place)
