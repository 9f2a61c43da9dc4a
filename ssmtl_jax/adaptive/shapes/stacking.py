"""How much each expert counts, by labels that it was not shown. On the host."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize
from scipy.special import log_softmax

from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.shapes.experts import LINEAR, Experts

Strengths = Float[Array, " experts"]

_FOLDS = 5
_TYPICAL = np.array([1.5, 0.4, 1.3, 0.3])  # of the four experts, before any sharpening
_COMMON_SPREAD, _OWN_SPREAD = 0.4, 0.9  # of their logarithms
_SHARPENING, _SHARPEST, _FLATTEST = 5.0, 2.2, 0.2


class Stack(NamedTuple):
    """`left_out` is the summed log probability of the `num_labels` that could be held out."""

    strengths: Strengths
    left_out: float
    num_labels: float


def fit_stack(experts: Experts) -> Stack:
    """A class's only label is never held out, so with one of each the prior alone decides."""
    typical, folds = typical_strengths(experts.at_nodes(experts.opinions())), _folds(experts.y)
    scores = np.zeros((len(typical), len(folds), len(experts.classes)))
    for fold in np.unique(folds[folds >= 0]):
        is_out = folds == fold
        scores[:, is_out] = experts.at_labels(experts.opinions(~is_out), is_out)
    used = folds >= 0
    return most_probable(typical, scores[:, used], experts.y[used], experts.weights[used])


def typical_strengths(scores: Float[Array, "experts nodes classes"]) -> Strengths:
    """Sharper the more often the linear rule agrees with the sum, beyond chance.

    That rule errs in other ways than a graph does, so agreement foretells accuracy without a label.
    """
    summed, chance = np.tensordot(_TYPICAL, scores[:-1], 1), 1 / scores.shape[2]
    agreement = np.mean(summed.argmax(axis=1) == scores[LINEAR].argmax(axis=1))
    beyond_chance = max(agreement - chance, 0) / (1 - chance)
    sharpness = np.clip(_SHARPENING * beyond_chance**2, _FLATTEST, _SHARPEST) * (1 - chance)
    return np.r_[sharpness * _TYPICAL, 1]


def most_probable(
    typical: Strengths,
    scores: Float[Array, "experts labels classes"],
    y: Int[Array, " labels"],
    weights: Column,
) -> Stack:
    precision = np.linalg.inv(_COMMON_SPREAD**2 + _OWN_SPREAD**2 * np.eye(len(typical)))
    known = np.eye(scores.shape[2])[y]

    def left_out(strengths: Strengths) -> tuple[float, Strengths]:
        log_chances = log_softmax(np.tensordot(strengths, scores, 1), axis=1)
        errors = weights[:, None] * (known - np.exp(log_chances))
        return weights @ log_chances[known > 0], np.tensordot(scores, errors, 2)

    def loss(logs: Strengths) -> tuple[float, Strengths]:
        strengths = typical * np.exp(logs)
        value, slope = left_out(strengths)
        return logs @ precision @ logs / 2 - value, precision @ logs - strengths * slope

    logs = optimize.minimize(loss, 0 * typical, jac=True, bounds=[(-8, 4)] * len(typical)).x
    # It pays for having tuned its strengths to the labels that score it.
    return Stack(typical * np.exp(logs), -loss(logs)[0], weights.sum())


def _folds(y: Int[Array, " labels"]) -> Positions:
    """Each class's labels are dealt over the folds. An only one is in none, which is -1."""
    turn = np.argsort(np.lexsort((np.random.default_rng(0).random(len(y)), y)))
    return np.where(np.bincount(y)[y] > 1, turn % _FOLDS, -1)
