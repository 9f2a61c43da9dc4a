"""Ridge and logistic regression, tuned by cross-validation, on the views as NOTAM² scales them."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

import ssmtl_jax as sj
from experiments.notam2.cases import Case
from experiments.suites.scoreboard import peers
from experiments.suites.scoreboard.cases import Problem
from ssmtl_jax import notam2

_PENALTIES = np.logspace(-3, 3, 19)


def error(case: Case, predictions: np.ndarray) -> float:
    """Mean AUC over tasks, or for real targets the RMSE, on the unlabeled rows."""
    if case.is_binary:
        return float(np.mean(Problem("", case.data).aucs(predictions, ~case.labeled)))
    return float(np.sqrt(np.mean((predictions - case.data.y)[~case.labeled] ** 2)))


def linear(case: Case, views: Any) -> dict[str, float]:
    """The scores of the per-task and the pooled model on `views`."""
    data, labeled = case
    tasks = sj.make_tasks(data.X, task=data.task, allow_nan=True)
    x = notam2.fit_view_scaler(tasks, views)(tasks).values
    if case.is_binary:
        problem = Problem("", dataclasses.replace(data, X=x))
        problem.prepared = x
        with warnings.catch_warnings(action="ignore"):
            found = {
                "per-task": peers.per_task_logistic(problem, labeled),
                "pooled": peers.pooled_logistic(problem, labeled),
            }
    else:
        found = {"per-task": np.zeros(len(x)), "pooled": _ridge(x, data.y, labeled)}
        for rows in tasks.task_rows:
            found["per-task"][rows] = _ridge(x[rows], data.y[rows], labeled[rows])
    return {name: error(case, predictions) for name, predictions in found.items()}


def _ridge(x: np.ndarray, y: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    return RidgeCV(_PENALTIES).fit(x[labeled], y[labeled]).predict(x)
