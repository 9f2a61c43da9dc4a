"""Predicts each label from the others, by switching its site off."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.stats import norm

from ssmtl_jax._core.progress import tracked_if_slow
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inputs.likelihoods import LIKELIHOODS
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.members.roster import fit_members
from ssmtl_jax.adaptive.predicting.predictions import expectations, quantiles
from ssmtl_jax.adaptive.predicting.queries import Query

FORWARD_FOLDS = 2
LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])


class LeftOut(NamedTuple):
    expected: Float[Array, "labels k"]  # each class's probability, or the mean
    quantiles: Float[Array, "labels levels"]  # at `LEVELS`, for numbers


def leave_out(model: AdaptiveModel, is_forward: bool = False) -> LeftOut:
    """Each fold from the others, at the cost of one factoring. The hyperparameters saw them all.

    If it `is_forward`, the folds are a panel's last times, and only earlier labels predict them.
    """
    return _predict([model, model], is_forward, has_quantiles=True)


def cross_fit(
    model: AdaptiveModel, only: int | None = None, is_forward: bool = False
) -> Float[Array, "labels k"]:
    """The same expectations, with hyperparameters from the half of the labels that lacks a fold."""
    training, members = model.training, tuple(member for member, *_ in model.members)
    problems = {member.problem.targets.name: member.problem for member in members}

    def taught_by(is_usable: Mask) -> AdaptiveModel:
        fitted = fit_members([*problems.values()], False, only, is_usable, members)
        return AdaptiveModel(training, *fitted)

    if is_forward:
        models = [taught_by(training.forward_folds(FORWARD_FOLDS) < 0)] * 2
    else:
        models = [taught_by(_folds(model.problem) % 2 != half) for half in (0, 1)]
    return _predict(models, is_forward, has_quantiles=False).expected


def _folds(problem: Problem) -> Positions:
    """Each task's labels are dealt over ten, or over four past the exact posterior's size."""
    training = problem.training
    shuffled = np.random.default_rng(0).permutation(training.num_labels)
    task = training.labeled.index[training.cells[0, shuffled]]
    turn = np.argsort(shuffled[np.argsort(task, kind="stable")])
    return turn % (10 if problem.solver.is_exact else 4)


def _predict(models: list[AdaptiveModel], is_forward: bool, has_quantiles: bool) -> LeftOut:
    """The first model predicts the even folds, and the second the odd ones."""
    problem, training = models[0].problem, models[0].training
    (row, output), count, folds = training.cells, training.num_labels, _folds(problem)
    folds = training.forward_folds(FORWARD_FOLDS) if is_forward else folds
    expected = np.zeros((count, max(problem.targets.ranks.shape[1], 1)))
    bounds = np.zeros((count, len(LEVELS) * (has_quantiles and not problem.targets.has_classes)))
    for fold in tracked_if_slow(np.unique(folds[folds >= 0]), "leaving out"):
        is_out, model = folds == fold, models[fold % 2]
        without = model.predictor_given(folds < fold if is_forward else ~is_out)
        rows, place = np.unique(row[is_out], return_inverse=True)
        query = Query(model, training.labeled.subset(rows), rows, without)
        expected[is_out] = expectations(query)[place, output[is_out]]
        if bounds.size:
            bounds[is_out] = quantiles(query, LEVELS)[place, output[is_out]]
    return LeftOut(expected, _with_own_errors(problem, expected[:, 0], bounds))


def _with_own_errors(
    problem: Problem, expected: Column, bounds: Float[Array, "labels levels"]
) -> Float[Array, "labels levels"]:
    """A label of few trials, or with a standard error, strays further than its true value."""
    training, rows = problem.training, problem.training.labeled
    if rows.further_parts is None or training.recipe.family is not None or not bounds.size:
        return bounds
    likelihood, scores = LIKELIHOODS[training.recipe.target], norm.ppf(LEVELS)
    errors = likelihood.errors(np.c_[rows.labels, rows.further_parts], expected)
    median = bounds[:, [len(LEVELS) // 2]]
    wider = median + np.sign(scores) * np.hypot(bounds - median, np.outer(errors, scores))
    return wider.clip(*problem.targets.bounds[:, 0])
