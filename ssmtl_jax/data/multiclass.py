"""One class against the rest."""

import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.shapes import Array, Column


def one_versus_rest(labels: Column, num_classes: int) -> Bool[Array, "problems rows"]:
    """Binary problems from class positions. Two classes make one."""
    return labels == positive_classes(num_classes)[:, None]


def positive_classes(num_classes: int) -> Int[Array, " problems"]:
    """The class that each binary problem takes as positive."""
    return np.arange(num_classes) if num_classes > 2 else np.array([1])


def class_probabilities(log_odds: Float[Array, "rows problems"]) -> Float[Array, "rows classes"]:
    """In float64, from each problem's log odds."""
    log_odds = np.asarray(log_odds, np.float64)
    if log_odds.shape[1] == 1:
        log_odds = np.concatenate([-log_odds, log_odds], axis=1)
    log_probabilities = -np.logaddexp(0, -log_odds)
    probabilities = np.exp(log_probabilities - log_probabilities.max(axis=1, keepdims=True))
    return probabilities / probabilities.sum(axis=1, keepdims=True)
