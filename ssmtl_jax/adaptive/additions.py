"""Takes a few more labels into a fitted model, which keeps its hyperparameters. On the host.

The posterior has every label either way. Hyperparameters move slowly, so they are learnt again only
once the labels that they have not seen could move them.
"""

import numpy as np

from ssmtl_jax._core.shapes import Mask, Positions
from ssmtl_jax.adaptive.additive.sites import first_sites
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.ledger.keys import Pairing, value_keys, with_numbers

_GROWTH = 0.15
_CLASS_GROWTH = 0.5
_FEW_IN_A_TASK = 8
_SURPRISE = 4.0  # in standard deviations


def with_additions(model: AdaptiveModel, training: TrainingSet) -> AdaptiveModel | None:
    """`model` on the labels of `training`, or None if it should learn from them afresh."""
    earlier = model.training
    if model.is_addition is None or training.prepared.features is not earlier.prepared.features:
        return None
    if training.labeled.num_tasks != earlier.labeled.num_tasks:
        return None
    source = _earlier_labels(earlier, training)
    is_new = source == NONE
    is_addition = is_new | model.is_addition[source]
    # A label that was corrected or withdrawn must leave no trace.
    if np.sum(~is_new) < earlier.num_labels or _are_many(training, is_addition):
        return None
    for member, *_ in model.members:
        targets, solver = member.problem.targets, member.problem.solver
        if not targets.allows(training.labeled.label_matrix):
            return None
        if type(Problem.of(training, targets).solver) is not type(solver):
            return None
    if _surprise(model, training, is_new):
        return None
    members = tuple(
        own._replace(member=own.member.with_labels(training, source)) for own in model.members
    )
    return AdaptiveModel(training, members, model.candidates, is_addition)


def _earlier_labels(earlier: TrainingSet, training: TrainingSet) -> Positions:
    """For each label, the number of an equal one in `earlier`, or `NONE`."""
    pairing, keys = Pairing.empty(earlier.num_labels, training.num_labels), []
    for some, row_keys in zip(
        (earlier, training), value_keys(earlier.labeled, training.labeled), strict=True
    ):
        rows, (row, output) = some.labeled, some.cells
        parts = () if rows.further_parts is None else rows.further_parts.T
        row_keys = with_numbers(row_keys, rows.weights_or_ones, rows.exposure_or_ones, *parts)
        keys.append(with_numbers(row_keys[row], output, rows.label_matrix[row, output]))
    pairing.extend(*keys)
    return pairing.source


def _are_many(training: TrainingSet, is_addition: Mask) -> bool:
    """Beside the labels that taught the hyperparameters: in all, or in a task, output or class."""
    labeled, (row, output) = training.labeled, training.cells
    weights = labeled.weights_or_ones[row]

    def outgrows(group: np.ndarray, growth: float, few: int = 0) -> bool:
        added, taught = (np.bincount(group, weights * mask) for mask in (is_addition, ~is_addition))
        return bool(np.any((added > growth * taught) & (np.bincount(group, is_addition) > few)))

    if outgrows(output, _GROWTH) or outgrows(labeled.index[row], 1.0, _FEW_IN_A_TASK):
        return True
    if labeled.classes is None:
        return False
    return outgrows(
        output * labeled.most_classes + labeled.label_matrix[row, output], _CLASS_GROWTH, 2
    )


def _surprise(model: AdaptiveModel, training: TrainingSet, is_new: Mask) -> bool:
    """Whether a new number is far from what the model expects. No class can be."""
    if training.labeled.classes is not None or not is_new.any():
        return False
    (_, process), numbers = model.processes[0], np.flatnonzero(is_new)
    (row, output), posterior = training.cells[:, numbers], model.predictor.components[0].posterior
    query = Query(model, training.labeled.subset(row))
    points = query.points(np.arange(len(row)) * query.num_outputs + output)[0]
    mean, variance = (np.asarray(part)[:, : len(row)] for part in posterior.marginals(points))
    labels = Problem.of(training, process.problem.targets).labels(numbers, process.like_labels)
    sites = first_sites(process.family, labels)
    gaps = np.abs(sites.pull / sites.precision - mean) / np.sqrt(variance + 1 / sites.precision)
    return bool(np.any(gaps > _SURPRISE))
