"""Adds the shape member to a fitted model, with the weight that it earns. On the host."""

import dataclasses

import numpy as np
from scipy.special import expit

from ssmtl_jax._core.shapes import Mask
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, Candidate
from ssmtl_jax.adaptive.shapes.member import find_geometry, fit_shapes
from ssmtl_jax.adaptive.shapes.stacking import Stack

_MOST_WEIGHT = 0.97  # The additive members keep the rest, as only they know the tasks.
_PRICE, _FEW_CLASSES_PRICE = 0.5, 4.0


def with_shapes(model: AdaptiveModel, teaches: Mask | bool = True) -> AdaptiveModel:
    """`teaches` marks the labels that it may see, as it did for the additive members."""
    training = model.training
    geometry = find_geometry(training)
    if geometry is None or geometry.manifold_log_odds < 0:
        return model
    if (found := fit_shapes(training, geometry, teaches)) is None:
        return model
    (member, stack), numbers = found, training.learning_labels()
    is_scored = (numbers >= 0) & np.full(training.num_labels, teaches)[numbers]
    count = training.weighed.weights_or_ones[numbers[is_scored]].sum()
    rival = model.candidates[0].loo_log_likelihood / count
    weight = _weight(
        stack,
        rival,
        float(geometry.manifold_log_odds),
        training.targets.class_counts[0],
        training.config.effective_labels,
    )
    weight *= weight > training.config.least_weight
    left_out = stack.left_out / stack.num_labels * count if stack.num_labels else np.nan
    own = Candidate("shapes", "all", 1.0, np.nan, False, np.nan, left_out, weight, True)
    others = [dataclasses.replace(c, weight=c.weight * (1 - weight)) for c in model.candidates]
    return dataclasses.replace(
        model,
        candidates=tuple(sorted([*others, own], key=lambda candidate: -candidate.weight)),
        shapes=dataclasses.replace(member, weight=weight) if weight else None,
    )


def _weight(
    stack: Stack, rival: float, manifold_log_odds: float, num_classes: int, effective_labels: int
) -> float:
    """`rival` is the heaviest additive member's mean log probability of a left-out label."""
    # The more classes compete for each row, the more their shapes add to one smooth rule each.
    prior = manifold_log_odds - _PRICE - _FEW_CLASSES_PRICE / (num_classes - 1)
    tempering = min(1, np.sqrt(effective_labels / max(stack.num_labels, 1)))
    lead = stack.left_out - rival * stack.num_labels
    return float(min(expit(prior + tempering * lead), _MOST_WEIGHT))
