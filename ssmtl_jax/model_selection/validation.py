"""Fits with some labels hidden, for our models and for other libraries'."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import (
    Mask,
    Positions,
)
from ssmtl_jax._display.table import Table
from ssmtl_jax._scoring import TaskScorer, final_step, takes_task, task_scorer
from ssmtl_jax.columns.targets import read_written
from ssmtl_jax.data.columns import with_one_type
from ssmtl_jax.data.ids import read_task_ids
from ssmtl_jax.data.settings import check_choice, check_count
from ssmtl_jax.data.tables import take_rows
from ssmtl_jax.data.targets import is_auto, read_classes, recode
from ssmtl_jax.model_selection.folds import TaskKFold, read_labels

_FEW_CLASSES = 20


def task_cross_val_predict(
    model: Any, X: Any, y: Any, task: Any = None, *, cv: Any = 5, method: str = "predict"
) -> Any:
    """Predict each row of `X` by a fit that has not seen its label, if it has one.

    Each fit keeps all rows, and hides one fold's labels. Another library's model is fitted on the
    labeled rows alone. Unlabeled rows are dealt over the folds.

    Args:
        model: An estimator, or a `Pipeline` that ends in one.
        task: (rows,), for an estimator that has no `task_column`.
        cv: A `TaskKFold`, or its number of folds.
        method: "predict" for (rows,), or "predict_proba" for (rows, classes), the classes sorted.
            For a label matrix these are (rows, outputs), and a list by output.
    """
    check_choice("method", method, ("predict", "predict_proba"))
    cv = _as_folds(cv, model)
    folds = cv._folds(X, y, task)
    if folds.max() >= cv.n_splits:
        raise ValueError("These folds never predict the first times. Use task_cross_val_score.")
    values = read_labels(y, len(folds))
    turns = np.where(folds >= 0, folds, np.cumsum(folds < 0) % cv.n_splits)
    options = _options(model, task)
    parts = []
    for fold in range(cv.n_splits):
        fitted = _fit_on(model, X, y, task, cv._teaching(folds, fold))
        predicted = getattr(fitted, method)(X, **options)
        if method == "predict_proba":
            predicted = _on_all_classes(predicted, fitted, values, cv.unlabeled)
        else:
            predicted = [predicted]
        parts.append([own[turns == fold] for own in predicted])
    order = np.argsort(np.argsort(turns, kind="stable"))
    found = [np.concatenate(own)[order] for own in zip(*parts, strict=True)]
    return found if len(found) > 1 else found[0]


def task_cross_val_score(
    model: Any, X: Any, y: Any, task: Any = None, *, scoring: Any = None, cv: Any = 5
) -> np.ndarray:
    """The score on each fold, averaged over tasks. Any library's model gets the same folds.

    Args:
        scoring: What `task_scorer` takes or gives. Default: "roc_auc", or for numbers
            "neg_root_mean_squared_error".
        cv: As in `task_cross_val_predict`, like the rest.
    """
    cv = _as_folds(cv, model)
    folds = cv._folds(X, y, task)
    scorer = _as_scorer(scoring, model, cv)
    return np.array(
        [
            _held_out_score(model, X, y, task, cv._teaching(folds, k), folds == k, scorer)
            for k in range(cv.n_splits)
        ]
    )


def learning_curves(
    models: Any,
    X: Any,
    y: Any,
    task: Any = None,
    *,
    label_counts: Sequence[int] | None = None,
    scoring: Any = None,
    trials: int = 3,
    random_state: Any = 0,
) -> Table:
    """Scores against the labels in each task, on draws that all models share.

    Each trial scores a random third of each task's labels, and draws from the rest.

    Args:
        models: An estimator of any library, or a dict of them by name. The first of ours lends
            its `task_column` and `unlabeled` to the others.
        label_counts: The most labels that a task gets. Default: up to five, spread evenly in logs.
        scoring: As in `task_cross_val_score`.

    Returns:
        A `Table` with a `plot` method. Each `model` and number of `labels` has an `estimate`, and
        the `low` and `high` of its 90% interval over the trials.
    """
    models = dict(models) if isinstance(models, Mapping) else {type(models).__name__: models}
    check_count("trials", trials)
    first = max(models.values(), key=lambda model: takes_task(final_step(model).fit))
    cv = _as_folds(3, first)
    cv.random_state = check_random_state(random_state)
    index = read_task_ids(cv._tasks(X, task), np.shape(X)[0])[1]
    draws = [_draw(cv, X, y, task, index) for _ in range(trials)]
    if label_counts is None:
        most = np.median(np.bincount(index[np.isfinite(draws[0][0])]).clip(2))
        label_counts = np.unique(np.geomspace(2, most, 5).round().astype(int)).tolist()
    for count in label_counts:
        check_count("Each of label_counts", count)
    scorer = _as_scorer(scoring, first, cv)
    scores = np.array(
        [
            [_held_out_score(model, X, y, task, turn < count, test, scorer) for turn, test in draws]
            for model in models.values()
            for count in label_counts
        ]
    )
    mean, error = scores.mean(axis=1), scores.std(axis=1) / np.sqrt(max(trials - 1, 1))
    margin = stats.t.ppf(0.95, trials - 1) * error
    columns = {
        "model": [name for name in models for _ in label_counts],
        "labels": np.tile(label_counts, len(models)),
    } | {"estimate": mean, "low": mean - margin, "high": mean + margin}
    return Table(columns, "Learning curves", scorer.name, "curves", "Labels in each task")


def _draw(cv: TaskKFold, X: Any, y: Any, task: Any, index: Positions) -> tuple[np.ndarray, Mask]:
    """Each row's turn to be labeled within its task, or infinity; and the rows to score."""
    folds = cv._folds(X, y, task)
    rows = cv.random_state.permutation(np.flatnonzero(folds > 0))
    turn = np.full(len(folds), np.inf)
    for _, own in group_rows(index[rows]):
        turn[rows[own]] = np.arange(len(own))
    # Other libraries' classifiers need each class, so the first row of a missing one comes early.
    labels = read_labels(y, len(folds)).reshape(len(folds), -1)[rows, 0].astype(str)
    if len(classes := np.unique(labels)) <= _FEW_CLASSES:
        for name in np.setdiff1d(classes, labels[turn[rows] == 0]):
            turn[rows[np.argmax(labels == name)]] = 0
    return turn, folds == 0


def _as_folds(cv: Any, model: Any) -> TaskKFold:
    """What the folds leave unsaid about the task and the marker, they take from the model."""
    last = final_step(model)
    cv = copy.copy(cv) if isinstance(cv, TaskKFold) else TaskKFold(cv)
    if cv.task_column is None and last is model:
        cv.task_column = getattr(last, "task_column", None)
    marker = getattr(last, "unlabeled", "auto")
    if is_auto(cv.unlabeled):
        cv.unlabeled = marker
    elif not is_auto(marker) and _markers(marker) != _markers(cv.unlabeled):
        raise ValueError(
            f"The folds have unlabeled={cv.unlabeled!r}, but the model has unlabeled={marker!r}. "
            "Give them the same, or leave it out of the folds."
        )
    return cv


def _markers(unlabeled: Any) -> set[Any]:
    return (
        set(unlabeled)
        if isinstance(unlabeled, list | tuple | set | frozenset | np.ndarray)
        else {unlabeled}
    )


def _as_scorer(scoring: Any, model: Any, cv: TaskKFold) -> TaskScorer:
    if isinstance(scoring, TaskScorer):
        return scoring
    metric = scoring or ("roc_auc" if is_classifier(model) else "neg_root_mean_squared_error")
    return task_scorer(metric, task_column=cv.task_column, unlabeled=cv.unlabeled)


def _options(model: Any, task: Any) -> dict[str, Any]:
    return {"task": task} if task is not None and takes_task(final_step(model).fit) else {}


def _fit_on(model: Any, X: Any, y: Any, task: Any, is_known: Mask) -> Any:
    """Ours keep all rows. Another library's model gets the known ones alone."""
    values = read_labels(y, len(is_known))
    if takes_task(final_step(model).fit):
        return clone(model).fit(X, _only(y, values, is_known), **_options(model, task))
    if not is_classifier(model):
        values = read_labels(read_written(y, "auto", {})[0], len(is_known))
    known = with_one_type(values[is_known].ravel(), "y").reshape(-1, *values.shape[1:])
    return clone(model).fit(take_rows(X, np.flatnonzero(is_known)), known)


def _held_out_score(
    model: Any, X: Any, y: Any, task: Any, is_known: Mask, is_scored: Mask, scorer: TaskScorer
) -> float:
    hidden = _only(y, read_labels(y, len(is_scored)), is_scored)
    return scorer(_fit_on(model, X, y, task, is_known), X, hidden, task)


def _only(y: Any, values: np.ndarray, is_kept: np.ndarray) -> Any:
    """The labels of those rows, and blanks for the others."""
    if hasattr(y, "where") and hasattr(y, "iloc"):
        # pandas keeps its types, which may say that the classes are ordered.
        return y.where(np.broadcast_to(is_kept, y.shape[::-1]).T)
    kept = values.astype(object)
    kept[~is_kept] = None
    return kept


def _on_all_classes(chances: Any, model: Any, values: np.ndarray, unlabeled: Any) -> list[Any]:
    """For each output, in the columns of a fit on all labels.

    A class that this fold's `model` does not have has probability zero.
    """
    fitted, unseen = model.classes_, getattr(final_step(model), "unseen_classes_", [])
    if values.ndim == 1:
        chances, fitted, values = [chances], [fitted], values[:, None]
    found = []
    for own, classes, column in zip(chances, fitted, values.T, strict=True):
        wanted = read_classes(column, np.ones(len(column), bool), unlabeled)[0]
        if unseen:
            wanted = np.r_[wanted, classes[np.isin(classes, unseen) & ~np.isin(classes, wanted)]]
        if len(wanted) >= len(classes):
            own = own @ np.eye(len(wanted))[recode(np.arange(len(classes)), classes, wanted)]
        found.append(own)
    return found
