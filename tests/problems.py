"""Small seeded problems that several test files share."""

import numpy as np

import ssmtl_jax as sj
from tests import oracle


def table(seed=0, sizes=(14, 23, 9), width=2, labels=5):
    """X, y with NaN for no label, task, and the whole truth."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(task), width))
    weights = 1.5 + 0.5 * rng.normal(size=(len(sizes), width))
    truth = np.sum(X * weights[task], axis=1) + 0.5 * rng.normal(size=len(task)) > 0
    is_labeled = np.concatenate([np.arange(size) < labels for size in sizes])
    return X, np.where(is_labeled, truth, np.nan), task, truth


def likelihood(seed=0, walk=True, **options):
    X, y, task, _ = table(seed, **options)
    tasks = sj.make_tasks(X, y, task)
    return sj.pnbc(tasks, sj.linear_basis(X), sj.random_walk(tasks, X, beta=0.8) if walk else None)


def for_oracle(seed=0, walk=True, **options):
    X, y, task, _ = table(seed, **options)
    problem = []
    for own in (task == t for t in np.unique(task)):
        b = oracle.walk(X[own], beta=0.8) if walk else np.eye(own.sum())
        problem.append((np.c_[np.ones(own.sum()), X[own]], b, np.nan_to_num(2 * y[own] - 1)))
    return problem
