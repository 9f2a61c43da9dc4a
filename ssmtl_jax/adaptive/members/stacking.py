"""The weights under which a mixture of the members best predicts held-out labels. On the host.

They are posterior medians, so a member that adds nothing gets next to none. The prior is a
Dirichlet distribution, which rules while labels are few. A proper score of the mixture stands in
for the log likelihood.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from ssmtl_jax._core.shapes import Array, Column, Positions

Weights = Float[Array, " members"]
Score = Callable[[Float[Array, "draws members"]], Float[Array, " draws"]]
"""Of the mixtures with these weights. Higher is better."""

_CONCENTRATION = 2.0
_EVEN_SHARE = 0.04  # of the prior, so that some of its draws favour even the least likely member
_PRIOR_DRAWS = 4096
_BLOCKS = 64  # of those draws, so that each one's scores stay in the cache


def stack(log_odds: Weights, score: Score) -> Weights:
    shares = (1 - _EVEN_SHARE) * softmax(log_odds) + _EVEN_SHARE / len(log_odds)
    draws = np.random.default_rng(0).dirichlet(_CONCENTRATION * shares, _PRIOR_DRAWS) + 1e-12
    order = np.argsort(draws, axis=0)
    chances, ordered = softmax(score(draws))[order], np.take_along_axis(draws, order, axis=0)
    below = chances.cumsum(axis=0) - chances / 2
    medians = np.array([np.interp(0.5, *own) for own in zip(below.T, ordered.T, strict=True)])
    return medians / medians.sum()


def log_score(log_probs: Float[Array, "members labels"], weights: Column) -> Score:
    relative = np.exp(log_probs - log_probs.max(axis=0))

    def of_block(draws: Float[Array, "draws members"]) -> Float[Array, " draws"]:
        return np.log(draws @ relative) @ weights

    return lambda draws: np.concatenate([*map(of_block, np.array_split(draws, _BLOCKS))])


def squared_score(
    means: Float[Array, "members labels"], y: Column, weights: Column, group: Positions
) -> Score:
    """A normal log likelihood of the mixture's mean, with a variance for each `group`.

    A score of the whole distribution hardly notices a long tail, on which the mean depends.
    """
    errors = means - y
    weights = _in_own_units(weights, np.mean(errors**2, axis=0), group)
    products = (errors * weights) @ errors.T
    return lambda draws: -np.sum(draws @ products * draws, axis=1) / 2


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
    weights = _in_own_units(weights, expected, group)
    errors, gaps = errors @ weights, gaps @ weights
    return lambda draws: np.sum(draws @ gaps * draws, axis=1) / 2 - draws @ errors


def _in_own_units(weights: Column, losses: Column, group: Positions) -> Column:
    unit = np.bincount(group, weights * losses)[group] / np.bincount(group, weights)[group]
    return weights / np.where(unit > 0, unit, np.inf)
