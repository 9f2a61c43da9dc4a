"""Each maps a table, its labeled rows and the groups to estimates, lows and highs."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import linalg, optimize, stats
from sklearn import ensemble, linear_model
from sklearn.model_selection import KFold

from experiments.suites.tables.cases import Table

_UPPER = 0.95


def labels_alone(table: Table, labeled: np.ndarray, group: np.ndarray) -> np.ndarray:
    return _sample_means(table.y.astype(float), labeled, group)


def _sample_means(values: np.ndarray, labeled: np.ndarray, group: np.ndarray) -> np.ndarray:
    """With the variance within groups pooled. A group without labels is taken for a typical one."""
    by_group = pd.Series(np.where(labeled, values, np.nan)).groupby(group)
    means, counts, sizes = by_group.mean(), by_group.count(), by_group.size()
    freedom = (counts - 1).clip(0).sum()
    within = (by_group.var() * (counts - 1)).sum() / freedom
    between = max(means.var() - (within / counts[counts > 0]).mean(), 0) if len(means) > 1 else 0
    sampling = within * (1 / counts.clip(1) - 1 / sizes)
    variances = np.where(counts > 0, sampling, between + within / sizes)
    return _with_interval(means.fillna(means.mean()).to_numpy(), variances, freedom)


def eblup(table: Table, labeled: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Battese, Harter and Fuller's nested-error model, with its variances by REML.

    The slopes are random too, which is a tuned ridge: some tables have more columns than labels.
    """
    centre, scale = table.y[labeled].mean(), table.y[labeled].std()
    x, y = table.coded - table.coded.mean(axis=0), (table.y[labeled] - centre) / scale
    num_tasks = table.task.max() + 1
    design = np.c_[np.ones(len(x)), x, np.eye(num_tasks)[table.task]]
    gram, pull = design[labeled].T @ design[labeled], design[labeled].T @ y

    def solve(log_ratios: np.ndarray) -> tuple[float, tuple, np.ndarray, float]:
        ratios = np.repeat(np.exp([10, *log_ratios]), [1, x.shape[1], num_tasks])
        factor = linalg.cho_factor(gram + np.diag(1 / ratios))
        effects = linalg.cho_solve(factor, pull)
        noise = (y @ y - pull @ effects) / (len(y) - 1)
        volume = 2 * np.log(factor[0].diagonal()).sum() + np.log(ratios).sum()
        return volume + (len(y) - 1) * np.log(noise), factor, effects, noise

    best = optimize.minimize(lambda own: solve(own)[0], [-2, -2], bounds=[(-12, 6)] * 2)
    _, factor, effects, noise = solve(best.x)
    shares = np.eye(group.max() + 1)[group].T / np.bincount(group)[:, None]
    hidden = shares[:, ~labeled] @ design[~labeled]
    doubt = np.sum(hidden * linalg.cho_solve(factor, hidden.T).T, axis=1)
    variances = noise * (doubt + np.sum(shares[:, ~labeled] ** 2, axis=1))
    means = shares[:, labeled] @ y + hidden @ effects
    return centre + scale * _with_interval(means, variances, len(y) - 1)


def prediction_powered(table: Table, labeled: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The mean prediction, corrected by the mean error on labels that the model had not seen.

    The model is the mean of ridge regression and extra trees, in five folds.
    """
    rows, x, y = np.flatnonzero(labeled), table.coded, table.y.astype(float)
    predicted = np.zeros(len(y))
    for train, check in KFold(5, shuffle=True, random_state=0).split(rows):
        ridge = linear_model.RidgeCV(np.logspace(-1.5, 3, 10))
        trees = ensemble.ExtraTreesRegressor(50, min_samples_leaf=3, random_state=0)
        own = np.mean([m.fit(x[rows[train]], y[rows[train]]).predict(x) for m in (ridge, trees)], 0)
        predicted[~labeled] += own[~labeled] / 5
        predicted[rows[check]] = own[rows[check]]
    errors = _sample_means(y - predicted, labeled, group)
    return np.bincount(group, predicted) / np.bincount(group) + errors


def _with_interval(means: np.ndarray, variances: np.ndarray, freedom: float) -> np.ndarray:
    return means + np.outer([0, -1, 1], stats.t.ppf(_UPPER, freedom) * np.sqrt(variances))


PEERS: dict[str, Callable[[Table, np.ndarray, np.ndarray], np.ndarray]] = {
    "labels alone": labels_alone,
    "EBLUP": eblup,
    "PPI": prediction_powered,
}
