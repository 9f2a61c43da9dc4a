"""Cross-validation for tasks with few labels: hide labels, keep rows, and score task by task."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from sklearn import metrics
from sklearn.model_selection import BaseCrossValidator
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state

from ssmtl_jax import _columns, _tables
from ssmtl_jax.estimators.base import check_choice, check_count
from ssmtl_jax.matching import class_positions

_CLASS_METRICS = ("roc_auc", "neg_log_loss", "accuracy")
_REAL_METRICS = ("r2", "neg_root_mean_squared_error")


class TaskKFold(BaseCrossValidator):
    """Folds over the labeled rows. Unlabeled rows are always trained on, and never scored.

    A split can only drop rows. To keep a fold's rows in the graph with their labels hidden, as
    rows to be predicted usually are, pass the table through `with_unlabeled_copies` first.

    Args:
        n_splits: The number of folds.
        hold_out: "labels" deals each task's labels over the folds, class by class. "tasks"
            holds out all labels of whole tasks; their unlabeled rows stay.
        task_column: The column of X that holds the task. Or pass the tasks as `groups`.
        unlabeled: What marks unlabeled rows beside NaN and None.
        random_state: Seeds the folds.

    Example:
        >>> X, y = [[0], [1], [2], [3], [4]], ["a", "b", None, "a", "b"]
        >>> [(2 in train, len(test)) for train, test in TaskKFold(2).split(X, y)]
        [(True, 2), (True, 2)]
    """

    __metadata_request__split = {"groups": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        hold_out: Literal["labels", "tasks"] = "labels",
        task_column: Any = None,
        unlabeled: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        check_count("n_splits", n_splits, 2)
        check_choice("hold_out", hold_out, ("labels", "tasks"))
        self.n_splits = n_splits
        self.hold_out = hold_out
        self.task_column = task_column
        self.unlabeled = unlabeled
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the row numbers to train on and those to score."""
        folds = self._folds(X, y, groups)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)

    def _folds(self, X: Any, y: Any, groups: Any) -> np.ndarray:
        """Each row's fold (rows,), or -1 if it has no label."""
        values = _columns.as_column(y, "y", np.shape(X)[0])
        task = groups if self.task_column is None else _tables.take_column(X, self.task_column)
        _, index = _columns.read_task_ids(task, len(values))
        rows = np.flatnonzero(~_columns.marked_entries(values, self.unlabeled))
        rng = check_random_state(self.random_state)
        if self.hold_out == "tasks":
            names, own = np.unique(index[rows], return_inverse=True)
            places = rng.permutation(len(names))[own]
        else:
            classes = np.unique(values[rows].astype(str), return_inverse=True)[1]
            places = np.argsort(np.lexsort((rng.permutation(len(rows)), classes, index[rows])))
        if len(set(places)) < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need as many {self.hold_out}, but there are "
                f"{len(set(places))}. Lower n_splits, and check that task_column is set."
            )
        folds = np.full(len(values), -1)
        folds[rows] = places % self.n_splits
        return folds

    def with_unlabeled_copies(
        self, X: Any, y: Any, groups: Any = None
    ) -> tuple[Any, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """`X`, `y` and `cv` for a search in which every fit sees every row exactly once.

        Each labeled row gets a copy without its label, which stands in for it while it is
        scored. Search with `refit=False`, and fit the best settings on the original table.
        """
        from sklearn.utils import _safe_indexing

        folds = self._folds(X, y, groups)
        labeled = np.flatnonzero(folds >= 0)
        rows, copies = np.r_[: len(folds), labeled], len(folds) + np.arange(len(labeled))
        labels = np.r_[_columns.as_column(y, "y").astype(object), [None] * len(labeled)]
        splits = [
            (
                np.r_[np.flatnonzero(folds != k), copies[folds[labeled] == k]],
                np.flatnonzero(folds == k),
            )
            for k in range(self.n_splits)
        ]
        return _safe_indexing(X, rows), labels, splits


@dataclasses.dataclass(frozen=True)
class TaskScorer:
    """Call it as `scorer(model, X, y, task=None)`. Build one with `task_scorer`."""

    metric: str

    def __call__(self, model: Any, X: Any, y: Any, task: Any = None) -> float:
        scores = [s for s in self.by_task(model, X, y, task).values() if not np.isnan(s)]
        if not scores:
            raise ValueError(
                f"No task has the two different labels that {self.metric} needs. Use fewer folds, "
                "or a metric that needs one label only, such as neg_log_loss."
            )
        return float(np.mean(scores))

    def by_task(self, model: Any, X: Any, y: Any, task: Any = None) -> dict[Any, float]:
        """The score of each task that has labels, by its id. NaN where it is undefined."""
        model = getattr(model, "best_estimator_", model)
        if isinstance(model, Pipeline):
            X = model[:-1].transform(X) if len(model) > 1 else X
            return self.by_task(model[-1], X, y, task)
        if model._regression != (self.metric in _REAL_METRICS):
            raise ValueError(f"{self.metric} does not suit a {type(model).__name__}.")
        tasks = model._read_query(X, task, y)
        if model._regression:
            truth, predicted = tasks.labels, model._means(tasks)
        else:
            # A class that the fit never saw has probability zero: the extra last column.
            truth = class_positions(model.classes_, tasks, unknown=len(model.classes_))
            predicted = np.pad(model._probabilities(tasks), ((0, 0), (0, 1)))
        rows = np.flatnonzero(tasks.labeled)
        rows = rows[np.argsort(tasks.index[rows], kind="stable")]
        present, starts = np.unique(tasks.index[rows], return_index=True)
        return {
            tasks.ids.item(position): float(self._score(truth[own], predicted[own]))
            for position, own in zip(present, np.split(rows, starts[1:]), strict=True)
        }

    def _score(self, truth: np.ndarray, predicted: np.ndarray) -> Any:
        if self.metric == "accuracy":
            return np.mean(predicted.argmax(axis=1) == truth)
        if self.metric == "neg_log_loss":
            return np.log(predicted[np.arange(len(truth)), truth].clip(1e-15)).mean()
        if self.metric == "neg_root_mean_squared_error":
            return -metrics.root_mean_squared_error(truth, predicted)
        if np.ptp(truth) == 0:
            return np.nan
        if self.metric == "r2":
            return metrics.r2_score(truth, predicted)
        return np.mean([metrics.roc_auc_score(truth == c, predicted[:, c]) for c in set(truth)])


def task_scorer(metric: str = "roc_auc") -> TaskScorer:
    """A scorer that skips unlabeled rows, scores each task apart, and averages over tasks.

    Args:
        metric: "roc_auc" (each class against the rest), "neg_log_loss" or "accuracy" for
            classifiers; "r2" or "neg_root_mean_squared_error" for regressors. Larger is better.
            "roc_auc" and "r2" skip a task whose labels are all alike.
    """
    check_choice("metric", metric, _CLASS_METRICS + _REAL_METRICS)
    return TaskScorer(metric)
