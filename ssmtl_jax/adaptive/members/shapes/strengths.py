"""How much each expert counts, by labels that it was not shown. On the host."""

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize
from scipy.special import log_softmax

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.adaptive.members.shapes.experts import LINEAR

Strengths = Float[Array, " experts"]

_TYPICAL = np.array([1.5, 0.4, 1.3, 0.3])  # of the first four experts, before any sharpening
_NEAREST_MEAN = 0.1  # It counts little until held-out labels speak for it.
_COMMON_SPREAD, _OWN_SPREAD = 0.4, 0.9  # of their logarithms
_SHARPENING, _SHARPEST, _FLATTEST = 5.0, 2.2, 0.2


def typical_strengths(scores: Float[Array, "experts nodes classes"]) -> Strengths:
    """Sharper the more often the linear rule agrees with the sum, beyond chance.

    That rule errs in other ways than a graph does, so agreement foretells accuracy without a label.
    """
    summed, chance = np.tensordot(_TYPICAL, scores[: len(_TYPICAL)], 1), 1 / scores.shape[2]
    agreement = np.mean(summed.argmax(axis=1) == scores[LINEAR].argmax(axis=1))
    beyond_chance = max(agreement - chance, 0) / (1 - chance)
    sharpness = np.clip(_SHARPENING * beyond_chance**2, _FLATTEST, _SHARPEST) * (1 - chance)
    return np.r_[sharpness * _TYPICAL, 1, sharpness * _NEAREST_MEAN]


def most_probable(
    typical: Strengths,
    scores: Float[Array, "experts labels classes"],
    y: Int[Array, " labels"],
    weights: Column,
) -> Strengths:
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

    logs = optimize.minimize(loss, 0 * typical, jac=True, bounds=[(-8, 8)] * len(typical)).x
    return typical * np.exp(logs)
