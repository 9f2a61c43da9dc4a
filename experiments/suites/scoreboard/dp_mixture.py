"""A variational Dirichlet-process mixture of logistic tasks, after Xue et al. (2007).

Tasks in one cluster have the same weights. The approximation is mean-field, with truncated
sticks and Jaakkola and Jordan's quadratic bound on each label's likelihood.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, entr, expit, softmax

_CONCENTRATION = 1.0


class Mixture(NamedTuple):
    memberships: np.ndarray  # (tasks, clusters)
    means: np.ndarray  # (clusters, weights)
    covariances: np.ndarray  # (clusters, weights, weights)
    bounds: list[float]  # the evidence lower bound after each round

    def predict(self, x: np.ndarray, task: np.ndarray) -> np.ndarray:
        """(rows,), for `x` (rows, weights) and task numbers (rows,)."""
        variances = np.sum(x @ self.covariances * x, axis=2).T
        chances = expit(x @ self.means.T / np.sqrt(1 + np.pi / 8 * variances))
        return np.sum(self.memberships[task] * chances, axis=1)


def fit(
    x: np.ndarray, y: np.ndarray, task: np.ndarray, memberships: np.ndarray, variance: float
) -> Mixture:
    """Coordinate ascent from `memberships` (tasks, clusters), under the base N(0, variance I)."""
    (num_tasks, clusters), width = memberships.shape, x.shape[1]
    touch, bounds = np.ones((len(x), clusters)), list[float]()
    while len(bounds) < 3 or (bounds[-1] - bounds[-2] > 0.05 and len(bounds) < 60):
        weights = memberships[task].T
        curvatures = weights * _curvature(touch).T
        precisions = (x.T * curvatures[:, None]) @ x + np.eye(width) / variance
        covariances = np.linalg.inv(precisions)
        means = np.einsum("kij,kj->ki", covariances, (weights * (y - 0.5)) @ x)
        logits = x @ means.T
        touch = np.sqrt(logits**2 + np.sum(x @ covariances * x, axis=2).T)
        fits = np.zeros((num_tasks, clusters))
        np.add.at(fits, task, (y[:, None] - 0.5) * logits - np.logaddexp(touch / 2, -touch / 2))

        sizes = memberships.sum(axis=0)
        a, b = 1 + sizes[:-1], _CONCENTRATION + np.cumsum(sizes[::-1])[::-1][1:]
        taken, left = digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)
        fits += np.r_[taken, 0] + np.r_[0, np.cumsum(left)]
        memberships = softmax(fits, axis=1)

        stick_cost = (a - 1) * taken + (b - _CONCENTRATION) * left - betaln(a, b)
        spread = np.sum(means**2) + np.einsum("kii->", covariances)
        log_ratio = np.linalg.slogdet(variance * precisions)[1].sum()
        weight_cost = (spread / variance - means.size + log_ratio) / 2
        gain = np.sum(memberships * fits + entr(memberships))
        bounds.append(gain - np.sum(stick_cost - np.log(_CONCENTRATION)) - weight_cost)
    return Mixture(memberships, means, covariances, bounds)


def _curvature(touch: np.ndarray) -> np.ndarray:
    return np.tanh(touch / 2) / (2 * touch)
