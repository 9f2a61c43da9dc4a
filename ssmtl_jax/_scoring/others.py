"""Applies any of scikit-learn's metrics to predictions that were made already."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ssmtl_jax._core.shapes import Column, Positions


def read_metric(metric: Any) -> Any:
    """A scorer's name, or a scorer. A metric function is known by its name, if it has a scorer."""
    names = metrics.get_scorer_names()
    if not callable(metric):
        if metric not in names:
            raise ValueError(
                "metric must be a name in sklearn.metrics.get_scorer_names(), such as 'f1' or "
                f"'neg_root_mean_squared_error', a scorer or a metric function; not {metric!r}."
            )
        return metric
    if hasattr(metric, "get_metadata_routing") or _takes_three(metric):
        return metric
    name = getattr(getattr(metric, "func", metric), "__name__", "")
    stem = name.replace("_score_loss", "_score ").removesuffix("_score").strip()
    if getattr(metrics, name, None) is metric and (known := {stem, f"neg_{stem}"} & set(names)):
        return known.pop()
    second = list(inspect.signature(metric).parameters)[1]
    wants_chances = second in ("y_score", "y_prob", "y_proba") or name == "log_loss"
    return metrics.make_scorer(
        metric,
        response_method="predict_proba" if wants_chances else "predict",
        greater_is_better=not name.endswith(("_error", "_loss", "_deviance")),
    )


def _takes_three(function: Callable[..., Any]) -> bool:
    """As a scorer does: an estimator, X and y."""
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD for p in parameters) == 3


class _Numbers(RegressorMixin, BaseEstimator):
    """Stands in for a model, on a table of row numbers."""

    def __init__(self, predicted: np.ndarray) -> None:
        self.predicted = predicted

    def predict(self, rows: Positions) -> Column:
        return self.predicted[rows]


class _Classes(ClassifierMixin, BaseEstimator):
    def __init__(self, classes: Column, picked: Positions, chances: np.ndarray) -> None:
        self.classes_ = self.classes = classes
        self.picked, self.chances = picked, chances

    def predict(self, rows: Positions) -> Column:
        return self.classes_[self.picked[rows]]

    def predict_proba(self, rows: Positions) -> np.ndarray:
        return self.chances[rows]


def scorer_of_rows(
    metric: Any, classes: Column, truth: Column, predicted: np.ndarray, weights: Column
) -> Callable[[Positions], float]:
    """`truth` and `predicted` are as `TaskScorer` has them, with the pick as a last column.

    A named metric sees the classes as 0, 1, ..., so the second of two is the positive one.
    """
    if len(classes):
        classes = np.arange(len(classes)) if isinstance(metric, str) else classes
        model: Any = _Classes(classes, predicted[:, -1].astype(int), predicted[:, :-2])
        if truth.max() == len(classes):  # A class that the fit never saw needs a name of its own.
            classes = np.append(classes, max(classes) + ("?" if classes.dtype.kind in "UO" else 1))
        truth = classes[truth]
    else:
        model = _Numbers(predicted)
    scorer = metrics.get_scorer(metric)

    def score(rows: Positions) -> float:
        options = {} if (weights[rows] == 1).all() else {"sample_weight": weights[rows]}
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            found = scorer(model, rows, truth[rows], **options)
        return np.nan if complaints and len(set(truth[rows])) == 1 else found

    score(np.arange(len(truth)))  # A metric that does not suit the target raises here.

    def score_if_defined(rows: Positions) -> float:
        try:
            return score(rows)
        except ValueError:
            if len(set(truth[rows])) == len(set(truth)):
                raise
            return np.nan  # The task lacks a class that the metric needs.

    return score_if_defined
