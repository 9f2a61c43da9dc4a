"""Each method maps a problem and a mask of labeled rows to a score for every row.

Penalties are chosen by cross-validation on the labeled rows, by log loss.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.semi_supervised import LabelSpreading

from experiments.suites.scoreboard import dp_mixture
from experiments.suites.scoreboard.cases import Problem
from ssmtl_jax.model_selection import TaskKFold

LOGIT_VARIANCES = (0.1, 0.5, 2.5, 12, 60, 300, 1500)
"""The grid for C, as the prior variance of a typical row's logit, so that it suits any scale."""

_NEIGHBOURS = 10
_TUNED_TASKS = 12


def unit_features(problem: Problem, labeled: np.ndarray) -> Any:
    """The prepared rows at a mean squared norm of one, less the words that no label has."""
    x = problem.prepared
    if sparse.issparse(x):
        return x[:, np.unique(x[labeled].indices)]
    return (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0).sum())


def logistic(x: Any, y: np.ndarray, queries: Any, c: float) -> np.ndarray:
    if np.ptp(y) == 0:
        return np.full(queries.shape[0], (y.sum() + 0.5) / (len(y) + 1))
    return LogisticRegression(C=c, max_iter=500).fit(x, y).predict_proba(queries)[:, 1]


def cross_validated(
    problem: Problem, labeled: np.ndarray, predict: Callable[..., np.ndarray], grid: Sequence[Any]
) -> Any:
    """The setting of `grid` with which `predict(train, test, setting)` has the least log loss."""
    rows, y = np.flatnonzero(labeled), problem.data.y
    folds = list(TaskKFold(4).split(rows[:, None], y[rows], problem.index[rows]))

    def loss(setting: Any) -> float:
        pairs = (
            (y[rows[test]], predict(rows[train], rows[test], setting)) for train, test in folds
        )
        return -sum(np.log(np.where(truth, p, 1 - p).clip(1e-6)).sum() for truth, p in pairs)

    return min(grid, key=loss)


def per_task_logistic(problem: Problem, labeled: np.ndarray) -> np.ndarray:
    """One C for all tasks, since one task's labels are too few to choose it."""
    x, y, index = unit_features(problem, labeled), problem.data.y, problem.index

    def predict(train: np.ndarray, test: np.ndarray, c: float) -> np.ndarray:
        chances = np.zeros(len(test))
        for task in np.unique(index[test]):
            own, asked = train[index[train] == task], index[test] == task
            used = np.unique(x[own].indices) if sparse.issparse(x) else slice(None)
            chances[asked] = logistic(x[own][:, used], y[own], x[test[asked]][:, used], c)
        return chances

    c = cross_validated(problem, labeled & (index < _TUNED_TASKS), predict, LOGIT_VARIANCES)
    return predict(np.flatnonzero(labeled), np.arange(len(y)), c)


def pooled_logistic(problem: Problem, labeled: np.ndarray) -> np.ndarray:
    x, y = unit_features(problem, labeled), problem.data.y

    def predict(train: np.ndarray, test: np.ndarray, c: float) -> np.ndarray:
        return logistic(x[train], y[train], x[test], c)

    c = cross_validated(problem, labeled, predict, LOGIT_VARIANCES)
    return predict(np.flatnonzero(labeled), np.arange(len(y)), c)


def hierarchical_logistic(problem: Problem, labeled: np.ndarray) -> np.ndarray:
    """Shared weights plus each task's own, with Gaussian priors on both."""
    shared, y = sparse.csr_array(unit_features(problem, labeled)), problem.data.y
    own = sparse.hstack([np.full((len(y), 1), 0.5), shared], "coo")
    columns = own.col + own.shape[1] * problem.index[own.row]
    own = sparse.csr_array((own.data, (own.row, columns)))
    own = own[:, np.unique(own[labeled].indices)]
    tables = {
        share: sparse.hstack([np.sqrt(share) * shared, np.sqrt(1 - share) * own], "csr")
        for share in (0.3, 0.7, 0.95)
    }

    def predict(train: np.ndarray, test: np.ndarray, setting: tuple[float, float]) -> np.ndarray:
        return logistic(tables[setting[0]][train], y[train], tables[setting[0]][test], setting[1])

    _, c = cross_validated(problem, labeled, predict, [(0.7, c) for c in LOGIT_VARIANCES])
    best = cross_validated(problem, labeled, predict, [(share, c) for share in tables])
    return predict(np.flatnonzero(labeled), np.arange(len(y)), best)


def extra_trees(problem: Problem, labeled: np.ndarray) -> np.ndarray:
    x, tasks = unit_features(problem, labeled), np.eye(len(problem.task_rows))[problem.index]
    x = sparse.hstack([x, tasks], "csr") if sparse.issparse(x) else np.c_[x, tasks]
    forest = ExtraTreesClassifier(300, random_state=0).fit(x[labeled], problem.data.y[labeled])
    return forest.predict_proba(x)[:, 1]


def dp_mixture_logistic(problem: Problem, labeled: np.ndarray) -> np.ndarray:
    """The base variance and the start are those with the best lower bound."""
    x, y, index = unit_features(problem, labeled), problem.data.y, problem.index
    if x.shape[1] > labeled.sum():
        gram = x[labeled] @ x[labeled].T
        values, vectors = np.linalg.eigh(gram.toarray() if sparse.issparse(gram) else gram)
        x = x @ (x[labeled].T @ (vectors[:, values > 1e-8] / np.sqrt(values[values > 1e-8])))
    x, count = np.c_[np.ones(len(y)), x], len(problem.task_rows)

    def fit(memberships: np.ndarray, variance: float) -> dp_mixture.Mixture:
        return dp_mixture.fit(x[labeled], y[labeled], index[labeled], memberships, variance)

    variance = max(LOGIT_VARIANCES[1:6], key=lambda v: fit(np.ones((count, 1)), v).bounds[-1])
    clusters, rng = min(count, 8), np.random.default_rng(0)
    starts = [rng.dirichlet(np.full(clusters, spread), count) for spread in (0.2, 2)]
    fits = [fit(start, variance) for start in (np.eye(clusters)[[0] * count], *starts)]
    return max(fits, key=lambda mixture: mixture.bounds[-1]).predict(x, index)


def _within_tasks(problem: Problem, labeled: np.ndarray, method: Callable[..., Any]) -> np.ndarray:
    scores = np.zeros(len(labeled))
    for rows in problem.task_rows:
        y = np.where(labeled[rows], problem.data.y[rows], -1)
        has_both = len(set(y[y >= 0])) == 2
        scores[rows] = method(problem.prepared[rows], y) if has_both else y.max()
    return scores


def label_spreading(problem: Problem, labeled: np.ndarray) -> np.ndarray:
    def spread(x: Any, y: np.ndarray) -> np.ndarray:
        model = LabelSpreading("knn", n_neighbors=_NEIGHBOURS, alpha=0.9, max_iter=200).fit(x, y)
        reached = model.label_distributions_.sum(axis=1) > 0
        return np.where(reached, model.label_distributions_[:, 1], y[y >= 0].mean())

    return _within_tasks(problem, labeled, spread)


def _graph_learning(name: str, problem: Problem, labeled: np.ndarray) -> np.ndarray:
    import graphlearning

    def solve(x: Any, y: np.ndarray) -> np.ndarray:
        distances, nearest = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1).fit(x).kneighbors(x)
        # Duplicate rows would otherwise give a bandwidth of zero.
        found = nearest, distances + 1e-9
        graph = graphlearning.weightmatrix.knn(None, _NEIGHBOURS, knn_data=found)
        values = getattr(graphlearning.ssl, name)(graph).fit(np.flatnonzero(y >= 0), y[y >= 0])
        return np.nan_to_num((1 + values[:, 1] - values[:, 0]) / 2, nan=0.5)

    return _within_tasks(problem, labeled, solve)


PEERS: dict[str, Callable[[Problem, np.ndarray], np.ndarray]] = {
    "per-task logistic": per_task_logistic,
    "pooled logistic": pooled_logistic,
    "hierarchical logistic": hierarchical_logistic,
    "DP mixture": dp_mixture_logistic,
    "extra trees": extra_trees,
    "LabelSpreading": label_spreading,
    "Poisson": functools.partial(_graph_learning, "poisson"),
    "Laplace": functools.partial(_graph_learning, "laplace"),
}
