"""The paper's Table I in vectorized NumPy: the baseline that the solver is timed against.

Nothing loops over rows or labels. Gradients and Hessians are in closed form, and only the
sweep over tasks, which Table I prescribes, is a Python loop.
"""

import numpy as np
from scipy.special import expit, softmax


def fit(
    features: list[np.ndarray],
    labels: list[np.ndarray],
    walks: list[np.ndarray] | None,
    alpha: float = 0.3,
    tolerance: float = 1e-4,
    max_sweeps: int = 1000,
) -> tuple[np.ndarray, int]:
    """Soft-DP weights (tasks, weights) for v = η = 1, and the number of sweeps.

    Args:
        features: For each task (rows, weights); the labeled rows only, if there is no walk.
        labels: For each task (labels,), boolean.
        walks: For each task (labels, rows), the walk from its labeled rows.
    """
    num_tasks, identity = len(features), np.eye(features[0].shape[1])
    weights = np.zeros((num_tasks, len(identity)))
    split = [(b[y], b[~y]) for b, y in zip(walks, labels, strict=True)] if walks else None
    for sweep in range(1, max_sweeps + 1):
        previous = weights.copy()
        terms = -np.sum((weights[:, None] - weights) ** 2, axis=2) / 2
        np.fill_diagonal(terms, np.log(alpha) - np.sum(weights**2, axis=1) / 2)
        xi = softmax(np.where(np.tri(num_tasks), terms, -np.inf), axis=1)
        pulls = np.tril(xi, -1) + np.tril(xi, -1).T
        coupling = np.diag(pulls.sum(axis=1) + xi.diagonal()) - pulls

        for task, phi in enumerate(features):
            logits = phi @ weights[task]
            p = expit(logits)
            if split:
                from_positive, from_negative = split[task]
                q = expit(-logits)
                positive = p * ((1 / (from_positive @ p)) @ from_positive)
                total = positive + q * ((1 / (from_negative @ q)) @ from_negative)
            else:
                positive, total = labels[task], np.ones(len(p))
            pull, own = coupling[task] @ weights, coupling[task, task]
            gradient = (positive - total * p) @ phi - pull
            curvature = (phi.T * (total * p * (1 - p))) @ phi + own * identity
            step = np.linalg.solve(curvature, gradient)

            before = positive @ logits - total @ np.logaddexp(0, logits)
            for _ in range(30):
                moved = logits + phi @ step
                after = positive @ moved - total @ np.logaddexp(0, moved)
                gain = after - before - step @ (pull + own * step / 2)
                if gain >= 1e-4 * (gradient @ step) - 1e-12:
                    break
                step /= 2
            weights[task] += step
        if np.abs(weights - previous).max() <= tolerance:
            return weights, sweep
    return weights, max_sweeps
