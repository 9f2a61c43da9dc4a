"""Simulated problems, which need no download."""

import numpy as np

from ssmtl_jax.datasets.dataset import Dataset

_COVARIANCES = np.array(
    [[[0.3, 0.7], [0.7, 3.0]], [[3.0, 0.0], [0.0, 0.3]], [[3.0, -0.5], [-0.5, 0.3]]]
)
# For tasks 1-3 and for tasks 4-6: the mixture's means and covariances, and the other class's mean.
_GROUPS = (
    ([[1, 1], [3, 3], [5, 5]], _COVARIANCES, [2.5, 1.5]),
    ([[0.5, 0.5], [3, 2], [5, 5]], _COVARIANCES[[1, 2, 0]], [2, 3]),
)


def make_six_tasks(rows_per_task: int = 200, seed: int = 0) -> Dataset:
    """The two-dimensional tasks of Liu et al., section IV-A. Tasks 1-3 are alike, as are 4-6.

    Half of a task's rows come from a mixture of three Gaussians (label 1), and half from one.
    """
    rng = np.random.default_rng(seed)
    positives = rows_per_task // 2
    rows = []
    for task in range(6):
        means, covariances, other_mean = _GROUPS[task // 3]
        for component in rng.choice(3, positives, p=[0.3, 0.3, 0.4]):
            rows.append(rng.multivariate_normal(means[component], covariances[component]))
        rows.extend(rng.normal(other_mean, np.sqrt(0.5), (rows_per_task - positives, 2)))
    y = np.tile(np.arange(rows_per_task) < positives, 6).astype(int)
    return Dataset(np.array(rows), y, np.repeat(np.arange(1, 7), rows_per_task))


def make_planted_views(rows_per_task: int = 530, seed: int = 0) -> Dataset:
    """Six regression tasks on four views of five features, with known relations.

    The coefficients of tasks 1-3 correlate at 0.9, as do those of tasks 4-5, and the two groups
    at -0.9. Task 6 is unrelated. Those of views "a" and "b" correlate at 0.95, those of "c" are
    independent, and "noise" has none. Each task's signal has variance 1, the noise has standard
    deviation 0.5, and the intercepts 0.3.
    """
    rng = np.random.default_rng(seed)
    signs = np.array([1, 1, 1, -1, -1, 0])
    task_covariance = np.where(np.eye(6), 1, 0.9 * np.outer(signs, signs))
    view_covariance = np.array([[1, 0.95, 0], [0.95, 1, 0], [0, 0, 1]])
    factors = np.linalg.cholesky(task_covariance), np.linalg.cholesky(view_covariance)
    weights = np.einsum("ts,vw,swp->tvp", *factors, rng.normal(size=(6, 3, 5))).reshape(6, 15)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    task = np.repeat(np.arange(6), rows_per_task)
    X = rng.normal(size=(len(task), 20))
    signal = np.sum(X[:, :15] * weights[task], axis=1) + rng.normal(0, 0.3, 6)[task]
    views = {name: list(range(5 * v, 5 * v + 5)) for v, name in enumerate(["a", "b", "c", "noise"])}
    return Dataset(X, signal + rng.normal(0, 0.5, len(task)), task + 1, views)
