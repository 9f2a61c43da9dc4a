"""One class against the rest."""

import numpy as np


def one_versus_rest(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Binary problems (problems, rows) from class positions (rows,). Two classes make one."""
    return labels == positive_classes(num_classes)[:, None]


def positive_classes(num_classes: int) -> np.ndarray:
    """(problems,), the class that each binary problem takes as positive."""
    return np.arange(num_classes) if num_classes > 2 else np.array([1])


def class_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """(rows, classes) in float64, from each problem's log odds (rows, problems)."""
    log_odds = np.asarray(log_odds, np.float64)
    if log_odds.shape[1] == 1:
        log_odds = np.concatenate([-log_odds, log_odds], axis=1)
    log_probabilities = -np.logaddexp(0, -log_odds)
    probabilities = np.exp(log_probabilities - log_probabilities.max(axis=1, keepdims=True))
    return probabilities / probabilities.sum(axis=1, keepdims=True)
