"""Predicts each label from the others, by switching its site off. On the host."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.model import AdaptiveModel
from ssmtl_jax.adaptive.predictions import expectations, numbers
from ssmtl_jax.adaptive.queries import Query

LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])


class LeftOut(NamedTuple):
    expected: Float[Array, "labels k"]  # each class's probability, or the mean
    quantiles: Float[Array, "labels levels"]  # at `LEVELS`, for numbers


def leave_out(model: AdaptiveModel) -> LeftOut:
    """Each task's labels are dealt over ten folds, or five past the exact posterior's size.

    A fold costs one factoring and no fit, since the hyperparameters stay as they are.
    """
    problem, labeled = model.problem, model.labeled
    (row, output), count = problem.cells, problem.num_labels
    shuffled = np.random.default_rng(0).permutation(count)
    dealt = shuffled[np.argsort(labeled.index[row[shuffled]], kind="stable")]
    folds = np.argsort(dealt) % (10 if problem.solver.is_exact else 5)
    expected = np.zeros((count, max(problem.coding.num_classes, 1)))
    quantiles = np.zeros((count, 0 if problem.coding.num_classes else len(LEVELS)))
    for fold in np.unique(folds):
        is_out = folds == fold
        kept = np.where(is_out, -1, np.arange(count))
        members = (dataclasses.replace(m, sites=m.sites.take(kept)) for m in model.members)
        without = dataclasses.replace(model, members=tuple(members))
        rows, place = np.unique(row[is_out], return_inverse=True)
        query = Query(without, labeled.subset(rows), rows)
        expected[is_out] = expectations(query)[place, output[is_out]]
        if quantiles.size:
            found = numbers(query, LEVELS).reshape(len(rows), -1, len(LEVELS))
            quantiles[is_out] = found[place, output[is_out]]
    return LeftOut(expected, quantiles)
