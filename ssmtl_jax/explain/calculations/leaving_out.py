"""Predicts each label from the others, by switching its site off."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.stats import norm

from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.adaptive.additive.prior.covariance import OWN
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inputs.likelihoods import LIKELIHOODS
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members import fit_members
from ssmtl_jax.adaptive.predicting.predictions import expectations, quantiles
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.shape_weight import with_shapes

FORWARD_FOLDS = 2
LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])


class LeftOut(NamedTuple):
    expected: Float[Array, "labels k"]  # each class's probability, or the mean
    quantiles: Float[Array, "labels levels"]  # at `LEVELS`, for numbers


def leave_out(model: AdaptiveModel, is_forward: bool = False) -> LeftOut:
    """Each fold from the others, at the cost of one factoring. The hyperparameters saw them all.

    If it `is_forward`, the folds are a panel's last times, and only earlier labels predict them.
    """
    return _predict([model, model], is_forward)


def cross_fit(
    training: TrainingSet, only: int | None = None, progress: bool = False, is_forward: bool = False
) -> LeftOut:
    """The same, but with hyperparameters from the half of the labels that a fold is not in."""

    def taught_by(teaches: Mask) -> AdaptiveModel:
        model = AdaptiveModel(training, *fit_members(training, progress, only, teaches))
        return model if only == OWN else with_shapes(model, teaches)

    if is_forward:
        return _predict([taught_by(training.forward_folds(FORWARD_FOLDS) < 0)] * 2, is_forward)
    return _predict([taught_by(_folds(training) % 2 != half) for half in (0, 1)], is_forward)


def _folds(training: TrainingSet) -> Positions:
    """Each task's labels are dealt over ten, or over four past the exact posterior's size."""
    shuffled = np.random.default_rng(0).permutation(training.num_labels)
    task = training.labeled.index[training.cells[0, shuffled]]
    turn = np.argsort(shuffled[np.argsort(task, kind="stable")])
    return turn % (10 if training.solver.is_exact else 4)


def _predict(models: list[AdaptiveModel], is_forward: bool) -> LeftOut:
    """The first model predicts the even folds, and the second the odd ones."""
    training = models[0].training
    (row, output), count, folds = training.cells, training.num_labels, _folds(training)
    folds = training.forward_folds(FORWARD_FOLDS) if is_forward else folds
    expected = np.zeros((count, max(training.targets.ranks.shape[1], 1)))
    bounds = np.zeros((count, 0 if training.targets.has_classes else len(LEVELS)))
    for fold in np.unique(folds[folds >= 0]):
        is_out, model = folds == fold, models[fold % 2]
        kept = np.where(folds >= fold if is_forward else is_out, -1, np.arange(count))
        members = (dataclasses.replace(m, sites=m.sites.take(kept)) for m in model.members)
        shapes = model.shapes and model.shapes.on_labels(training, kept >= 0)
        without = AdaptiveModel(training, tuple(members), model.candidates, shapes=shapes)
        rows, place = np.unique(row[is_out], return_inverse=True)
        query = Query(without, training.labeled.subset(rows), rows)
        expected[is_out] = expectations(query)[place, output[is_out]]
        if bounds.size:
            bounds[is_out] = quantiles(query, LEVELS)[place, output[is_out]]
    return LeftOut(expected, _with_own_errors(training, expected[:, 0], bounds))


def _with_own_errors(
    training: TrainingSet, expected: Column, bounds: Float[Array, "labels levels"]
) -> Float[Array, "labels levels"]:
    """A label of few trials, or with a standard error, strays further than its true value."""
    rows = training.labeled
    if rows.further_parts is None or training.recipe.family is not None:
        return bounds
    likelihood, scores = LIKELIHOODS[training.recipe.target], norm.ppf(LEVELS)
    errors = likelihood.errors(np.c_[rows.labels, rows.further_parts], expected)
    median = bounds[:, [len(LEVELS) // 2]]
    wider = median + np.sign(scores) * np.hypot(bounds - median, np.outer(errors, scores))
    return wider.clip(*training.targets.bounds[:, 0])
