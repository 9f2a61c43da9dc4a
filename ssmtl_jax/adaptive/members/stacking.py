"""The weights under which a mixture of the members best predicts held-out labels. On the host.

A proper score of the mixture stands in for the log likelihood. The prior on the weights' logarithms
is normal about the members' prior log odds, and rules while labels are few.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from ssmtl_jax._core.shapes import Array, Column, Positions

Weights = Float[Array, " members"]
Score = Callable[[Weights], tuple[float, Weights]]
"""Of the mixture with these weights, and its gradient. Higher is better."""

_PRIOR_DEVIATION = 1.5


def stack(log_odds: Weights, score: Score) -> Weights:
    from scipy import optimize

    def loss(logits: Weights) -> tuple[float, Weights]:
        weights, gaps = softmax(logits), (logits - log_odds) / _PRIOR_DEVIATION
        value, slope = score(weights)
        return gaps @ gaps / 2 - value, gaps / _PRIOR_DEVIATION - weights * (
            slope - weights @ slope
        )

    # A weight near zero has next to no gradient, so one search starts from even ones.
    starts = log_odds, np.full_like(log_odds, log_odds.mean())
    found = [optimize.minimize(loss, start, jac=True) for start in starts]
    return softmax(min(found, key=lambda own: own.fun).x)


def log_score(log_probs: Float[Array, "members labels"], weights: Column) -> Score:
    relative = np.exp(log_probs - log_probs.max(axis=0))

    def score(shares: Weights) -> tuple[float, Weights]:
        mixed = shares @ relative
        return np.log(mixed) @ weights, relative @ (weights / mixed)

    return score


def ranked_score(
    quantiles: Float[Array, "members labels levels"], y: Column, weights: Column, group: Positions
) -> Score:
    """Minus the continuous ranked probability score, E|X - y| - E|X - X'| / 2.

    Unlike densities, it compares members with and without a lump at zero, and one wild label
    cannot decide it. Each `group` is scored in units of the loss that the members expect in it.
    """
    errors = np.abs(quantiles - y[:, None]).mean(axis=2)
    gaps = np.array(
        [
            [np.abs(first[:, None] - second[..., None]).mean(axis=(1, 2)) for second in quantiles]
            for first in quantiles
        ]
    )
    expected = np.einsum("kkn->n", gaps) / (2 * len(quantiles))
    unit = np.bincount(group, weights * expected)[group] / np.bincount(group, weights)[group]
    weights = weights / np.where(unit > 0, unit, np.inf)
    errors, gaps = errors @ weights, gaps @ weights
    return lambda shares: (shares @ gaps @ shares / 2 - shares @ errors, gaps @ shares - errors)
