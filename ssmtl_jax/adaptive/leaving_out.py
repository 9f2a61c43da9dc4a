"""Predicts each label from the others, by switching its site off. On the host."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.members import fit_members
from ssmtl_jax.adaptive.model import AdaptiveModel
from ssmtl_jax.adaptive.predictions import expectations, numbers
from ssmtl_jax.adaptive.problem import Problem
from ssmtl_jax.adaptive.queries import Query

LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])


class LeftOut(NamedTuple):
    expected: Float[Array, "labels k"]  # each class's probability, or the mean
    quantiles: Float[Array, "labels levels"]  # at `LEVELS`, for numbers


def leave_out(model: AdaptiveModel) -> LeftOut:
    """Each fold from the others, at the cost of one factoring. The hyperparameters saw them all."""
    return _predict([model, model])


def cross_fit(problem: Problem, only: str | None = None, progress: bool = False) -> LeftOut:
    """The same, but with hyperparameters from the half of the labels that a fold is not in."""
    halves = [fit_members(problem, progress, only, _folds(problem) % 2 != half) for half in (0, 1)]
    return _predict([AdaptiveModel(problem, tuple(own), tuple(all_)) for own, all_ in halves])


def _folds(problem: Problem) -> Positions:
    """Each task's labels are dealt over ten, or over four past the exact posterior's size."""
    shuffled = np.random.default_rng(0).permutation(problem.num_labels)
    task = problem.held.rows.index[problem.cells[0, shuffled]]
    turn = np.argsort(shuffled[np.argsort(task, kind="stable")])
    return turn % (10 if problem.solver.is_exact else 4)


def _predict(models: list[AdaptiveModel]) -> LeftOut:
    """The first model predicts the even folds, and the second the odd ones."""
    problem = models[0].problem
    (row, output), count, folds = problem.cells, problem.num_labels, _folds(problem)
    expected = np.zeros((count, max(problem.coding.num_classes, 1)))
    quantiles = np.zeros((count, 0 if problem.coding.num_classes else len(LEVELS)))
    for fold in np.unique(folds):
        is_out, model = folds == fold, models[fold % 2]
        kept = np.where(is_out, -1, np.arange(count))
        members = (dataclasses.replace(m, sites=m.sites.take(kept)) for m in model.members)
        without = dataclasses.replace(model, members=tuple(members))
        rows, place = np.unique(row[is_out], return_inverse=True)
        query = Query(without, problem.held.rows.subset(rows), rows)
        expected[is_out] = expectations(query)[place, output[is_out]]
        if quantiles.size:
            found = numbers(query, LEVELS).reshape(len(rows), -1, len(LEVELS))
            quantiles[is_out] = found[place, output[is_out]]
    return LeftOut(expected, quantiles)
