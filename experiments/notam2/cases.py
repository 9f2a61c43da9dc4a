"""The problems, each with a view of pure noise, and a draw of labels for each trial."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ssmtl_jax import datasets
from ssmtl_jax.datasets import Dataset

PLANTED_SIGNS = np.array([1, 1, 1, -1, -1])


class Case(NamedTuple):
    data: Dataset
    labeled: np.ndarray  # (rows,)

    @property
    def is_binary(self) -> bool:
        return len(np.unique(self.data.y)) == 2

    @property
    def y(self) -> np.ndarray:
        return np.where(self.labeled, self.data.y, np.nan)


def planted(trial: int) -> Case:
    """A new simulated data set, with 15 to 30 labels a task."""
    data = datasets.make_planted_views(seed=trial)
    counts = np.random.default_rng([1, trial]).integers(15, 31, 6)
    return Case(data, np.arange(len(data.y)) % 530 < counts[data.task - 1])


def planted_missing(trial: int) -> Case:
    """The same, with each view of each row missing three times in ten."""
    data, labeled = planted(trial)
    is_missing = np.random.default_rng([2, trial]).random((len(data.y), 4)) < 0.3
    X = np.where(np.repeat(is_missing, 5, axis=1), np.nan, data.X)
    return Case(dataclasses.replace(data, X=X), labeled)


def school(trial: int) -> Case:
    """Eight random schools of those with at least 40 pupils, with 20 labels each."""
    data = _with_noise("school")
    ids, sizes = np.unique(data.task, return_counts=True)
    chosen = np.random.default_rng([3, trial]).choice(ids[sizes >= 40], 8, replace=False)
    data = data.subset(np.isin(data.task, chosen))
    return Case(data, data.draw_labeled(20, trial))


def webkb(trial: int) -> Case:
    return Case(_with_noise("webkb"), _with_noise("webkb").draw_labeled(20, trial))


def mfeat(trial: int) -> Case:
    return Case(_with_noise("mfeat"), _with_noise("mfeat").draw_labeled(10, trial))


CASES = {
    "planted": planted,
    "planted-missing": planted_missing,
    "school": school,
    "webkb": webkb,
    "mfeat": mfeat,
}


@functools.cache
def _with_noise(name: str) -> Dataset:
    """The noise is the first view with its rows shuffled, so it looks like a real one."""
    data = getattr(datasets, f"load_{name}")()
    noise = data.X[:, next(iter(data.views.values()))]
    noise = noise[np.random.default_rng(0).permutation(len(data.y))]
    X = sparse.hstack([data.X, noise], "csr") if sparse.issparse(noise) else np.c_[data.X, noise]
    views = data.views | {"noise": list(range(data.X.shape[1], X.shape[1]))}
    return dataclasses.replace(data, X=X, views=views)
