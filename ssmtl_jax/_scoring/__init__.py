"""Scores that skip unlabeled rows, and weigh each task alike."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float
from sklearn import metrics
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.concordance import somers_d
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax._core.warnings import warn
from ssmtl_jax._scoring.others import read_metric, scorer_of_rows
from ssmtl_jax.columns.targets import read_written
from ssmtl_jax.data import targets
from ssmtl_jax.data.columns import as_column, check_aligned, read_weights
from ssmtl_jax.data.ids import read_task_ids
from ssmtl_jax.data.matrices import output_columns
from ssmtl_jax.data.tables import take_tasks

_CLASS_METRICS = ("roc_auc", "neg_log_loss", "accuracy")
_REAL_METRICS = ("r2", "neg_root_mean_squared_error")


@runtime_checkable
class _ReadsLabelParts(Protocol):
    """A model whose labels may be several numbers, such as a censored value's two ends."""

    def _label_ends(self, y: Any) -> Float[Array, "rows 2"] | None: ...


@dataclasses.dataclass(frozen=True)
class TaskScorer:
    """Call it as `scorer(model, X, y, task=None)`. Build one with `task_scorer`."""

    metric: Any
    task_column: Any = None
    unlabeled: Any = "auto"

    @property
    def name(self) -> str:
        return self.metric if isinstance(self.metric, str) else "Score"

    def __call__(
        self, model: Any, X: Any, y: Any, task: Any = None, sample_weight: Any = None
    ) -> float:
        scores = np.array(list(self.by_task(model, X, y, task, sample_weight).values()))
        if np.isnan(scores).all():
            raise ValueError(
                f"No task has the two different labels that {self.metric} needs. Use fewer folds, "
                "or a metric that needs one label only, such as neg_log_loss."
            )
        return float(np.nanmean(scores))

    def get_metadata_routing(self) -> MetadataRequest:
        """With scikit-learn's metadata routing on, ask for `task`."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="task", alias=True)
        return request

    def by_task(
        self, model: Any, X: Any, y: Any, task: Any = None, sample_weight: Any = None
    ) -> dict[Any, float]:
        """The score of each task that has labels, by its id. NaN where it is undefined.

        For a label matrix it is the mean over the outputs.
        """
        return _means(self._scores(model, X, y, task, sample_weight), 0)

    def by_output(
        self, model: Any, X: Any, y: Any, task: Any = None, sample_weight: Any = None
    ) -> dict[Any, float]:
        """The same for each output of a label matrix, as the mean over the tasks."""
        return _means(self._scores(model, X, y, task, sample_weight), 1)

    def _scores(
        self, model: Any, X: Any, y: Any, task: Any, sample_weight: Any
    ) -> dict[tuple[Any, Any], float]:
        """By task and output."""
        check_aligned(X=X, y=y, task=task, sample_weight=sample_weight)
        groups = task if self.task_column is None else take_tasks(X, self.task_column)
        model, X = _unwrap(model, X)
        is_ours = takes_task(model.predict)
        predictions = self._predict(model, X, {"task": task} if is_ours else {})
        if groups is None and getattr(model, "task_column", None) is not None:
            groups = take_tasks(X, model.task_column)
        elif groups is None and is_ours:
            groups = model.tasks_[0]
        elif groups is None:
            warn(
                "All rows are scored as one task. To score task by task, give task_scorer a "
                "task_column, or pass task=. If there is only one, pass task=0."
            )
        num_rows, names = len(predictions[0]), getattr(model, "outputs_", range(len(predictions)))
        ids, index = read_task_ids(groups, num_rows, getattr(model, "tasks_", ()))
        weights, found = read_weights(sample_weight, num_rows), {}
        if not hasattr(model, "classes_"):
            formats = dict(getattr(model, "target_formats_", ()))
            y = read_written(y, getattr(model, "unlabeled", self.unlabeled), formats)[0]
        ends = model._label_ends(y) if isinstance(model, _ReadsLabelParts) else None
        if ends is not None and (ends[:, 0] < ends[:, 1]).any():
            by_task = self._of_censored(ends, predictions[0], weights, index)
            return {(ids.item(position), 0): score for position, score in by_task.items()}
        y = y if ends is None else ends[:, 0]
        if len(names) > 1:
            columns = output_columns(y, num_rows, tuple(names))
        else:
            columns = {0: as_column(y, "y", num_rows)}
        for name, classes, predicted in zip(
            names, _classes(model, len(names)), predictions, strict=True
        ):
            truth, is_labeled = self._read_truth(model, columns[name], classes)
            rows = np.flatnonzero(is_labeled & (weights > 0))
            score = self._scorer(classes, truth[rows], predicted[rows], weights[rows])
            for position, own in group_rows(index[rows]):
                found[ids.item(position), name] = float(score(own))
        if not found:
            raise ValueError("No row has a label to score: y is missing everywhere.")
        return found

    def _of_censored(
        self, ends: Float[Array, "rows 2"], predicted: Column, weights: Column, index: Positions
    ) -> dict[int, float]:
        """Somers' D in each task, which stands in for R²."""
        if self.metric != "r2":
            raise ValueError(
                f"{self.name} needs each label's value, but some are censored. Score with 'r2', "
                "which for censored labels gives Somers' D: twice the concordance, less one."
            )
        rows = np.flatnonzero(~np.isnan(ends).any(axis=1) & (weights > 0))
        return {
            position: somers_d(ends[rows[own]], predicted[rows[own]], weights[rows[own]])
            for position, own in group_rows(index[rows])
        }

    def _predict(self, model: Any, X: Any, options: dict[str, Any]) -> list[np.ndarray]:
        """For each output: means (rows,), or class scores (rows, classes + 2).

        The last two of those are for classes that were never seen, and the predicted class.
        """
        has_chances = hasattr(model, "predict_proba")
        is_classifier = has_chances or hasattr(model, "classes_")
        needs_chances = self.metric in ("neg_log_loss", "neg_brier_score", "roc_auc_ovr")
        is_misfit = self.metric in (_REAL_METRICS if is_classifier else _CLASS_METRICS)
        if is_misfit or (needs_chances and not has_chances):
            raise ValueError(f"{self.metric} does not suit a {type(model).__name__}.")
        columns = []
        if not is_classifier or self.metric not in ("roc_auc", "neg_log_loss"):
            predicted = np.asarray(model.predict(X, **options))
            columns = list(predicted.reshape(len(predicted), -1).T)
        if not is_classifier:
            return columns
        pairs = zip(columns, _classes(model, len(columns)), strict=False)
        scores = is_picked = [column[:, None] == classes for column, classes in pairs]
        if self.metric != "accuracy" and has_chances:
            chances = model.predict_proba(X, **options)
            scores = chances if isinstance(chances, list) else [chances]
        elif self.metric != "accuracy" and hasattr(model, "decision_function"):
            margins = model.decision_function(X)
            scores = [np.c_[-margins, margins] if margins.ndim == 1 else margins]
        return [
            np.c_[np.asarray(own, float), np.zeros(len(own)), np.argmax(picked, axis=1)]
            for own, picked in zip(scores, is_picked or scores, strict=True)
        ]

    def _read_truth(self, model: Any, y: np.ndarray, fitted: Any) -> tuple[np.ndarray, np.ndarray]:
        """Targets or positions in the `fitted` classes (rows,), and which rows (rows,) have one."""
        unlabeled = getattr(model, "unlabeled", self.unlabeled)
        if not len(fitted):
            values = targets.read_targets(y, np.ones(len(y), bool), unlabeled)
            return values, ~np.isnan(values)
        classes, labels = targets.read_classes(y, np.ones(len(y), bool), unlabeled)
        labels = targets.recode(labels, classes, fitted, unknown=len(fitted))
        if strangers := set(classes.tolist()) - set(fitted.tolist()):
            targets.check_markers([*fitted.tolist(), *strangers], unlabeled)
        return labels, labels != targets.UNLABELED

    def _scorer(
        self, classes: np.ndarray, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray
    ) -> Callable[[np.ndarray], float]:
        """It scores any of these rows."""
        if self.metric in _CLASS_METRICS + _REAL_METRICS or not len(truth):
            return lambda rows: self._score(truth[rows], predicted[rows], weights[rows])
        return scorer_of_rows(self.metric, classes, truth, predicted, weights)

    def _score(self, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> Any:
        if self.metric in ("accuracy", "neg_log_loss"):
            own = predicted[np.arange(len(truth)), truth]
            values = own if self.metric == "accuracy" else np.log(own.clip(1e-15))
            return np.average(values, weights=weights)
        if self.metric == "neg_root_mean_squared_error":
            return -metrics.root_mean_squared_error(truth, predicted, sample_weight=weights)
        if np.ptp(truth) == 0:
            return np.nan
        if self.metric == "r2":
            return metrics.r2_score(truth, predicted, sample_weight=weights)
        pairs = [(truth == c, predicted[:, c]) for c in set(truth)]
        return np.mean([metrics.roc_auc_score(*pair, sample_weight=weights) for pair in pairs])


def _classes(model: Any, num_outputs: int) -> list[np.ndarray]:
    """Each output's, which for a regressor are none."""
    if not hasattr(model, "classes_"):
        return [np.zeros(0)] * num_outputs
    return list(map(np.asarray, model.classes_ if num_outputs > 1 else [model.classes_]))


def _means(scores: dict[tuple[Any, Any], float], axis: int) -> dict[Any, float]:
    """Of the defined scores, by one part of their keys."""
    defined: dict[Any, list[float]] = {key[axis]: [] for key in scores}
    for key, score in scores.items():
        defined[key[axis]] += [] if np.isnan(score) else [score]
    return {name: float(np.mean(own or np.nan)) for name, own in defined.items()}


def task_scorer(
    metric: Any = "roc_auc", *, task_column: Any = None, unlabeled: Any = "auto"
) -> TaskScorer:
    """A scorer that skips unlabeled rows, scores each task apart, and averages over tasks.

    Args:
        metric: The name of any of scikit-learn's scorers, such as "f1", "average_precision" or
            "neg_root_mean_squared_error"; a scorer; or a metric function. Larger is better, so
            errors and losses are negated. "roc_auc" takes each class against the rest. A task
            whose labels leave the metric undefined is skipped.
        task_column: For another library's model, the column of X that holds the task.
        unlabeled: For another library's model, what marks unlabeled rows beside NaN and None.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
        >>> task_scorer("accuracy").by_task(LogisticRegression().fit(X, y), X, y, list("abab"))
        {'a': 1.0, 'b': 1.0}
    """
    return TaskScorer(read_metric(metric), task_column, unlabeled)


def takes_task(method: Callable[..., Any]) -> bool:
    return "task" in inspect.signature(method).parameters


def final_step(model: Any) -> Any:
    return final_step(model[-1]) if isinstance(model, Pipeline) else model


def _unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """The estimator within searches and pipelines, and the table that it gets."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return model, X
    return _unwrap(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
