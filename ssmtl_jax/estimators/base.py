"""What the estimators share: reading their input, finding tasks, and scoring."""

import dataclasses
import numbers
from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ssmtl_jax import _tables, limits
from ssmtl_jax._arrays import Array
from ssmtl_jax.matching import locate_ids
from ssmtl_jax.tasks import Tasks, make_tasks


class MultitaskEstimator(BaseEstimator):
    """Subclasses have the parameters `task_column`, `unlabeled` and `random_state`."""

    task_column: Any
    unlabeled: Any
    random_state: Any

    _regression = False
    _allows_missing_views = False
    _infers_new_tasks = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sharing_")

    def _key(self) -> Array:
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def _read(self, X: Any, y: Any, task: Any) -> Tasks:
        return make_tasks(
            X,
            y,
            task,
            task_column=self.task_column,
            unlabeled=self.unlabeled,
            regression=self._regression,
            allow_nan=self._allows_missing_views,
        )

    def _read_training(self, X: Any, y: Any, task: Any) -> Tasks:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        tasks = self._read(X, y, task)
        if tasks.classes is not None and len(tasks.classes) < 2:
            raise ValueError(
                f"The labels hold one class only, {tasks.classes.item(0)!r}. Label a row of "
                "another class, in any task."
            )
        if tasks.classes is not None:
            limits.check_memory(
                40.0 * tasks.num_rows * len(tasks.classes),
                f"Scoring {tasks.num_rows:,} rows in {len(tasks.classes):,} classes",
                "Fit on a subsample of the unlabeled rows, and predict the rest in parts.",
            )
        # From here on the earlier fit is gone, even if this one fails.
        if hasattr(self, "sharing_"):
            del self.sharing_
        validate_data(self, X, skip_check_array=True)
        self.feature_columns_ = tasks.feature_names
        self.tasks_ = tasks.ids
        if tasks.classes is not None:
            self.classes_ = tasks.classes
        return tasks

    def _read_query(self, X: Any, task: Any, y: Any = None) -> Tasks:
        """Rows for a fitted model. Their `ids` are `tasks_`, followed by any new ones."""
        check_is_fitted(self)
        if task is None and self.task_column is None:
            if len(self.tasks_) > 1:
                raise ValueError(
                    f"This model has {len(self.tasks_)} tasks, so it needs each row's task. Pass "
                    "task=, or fit with task_column, which also works in Pipeline and GridSearchCV."
                )
            task = self.tasks_.item(0)
        if _tables.column_names(X) is not None:
            self._check_columns(X)
        tasks = self._read(X, y, task)
        if tasks.feature_names is None:
            self._check_columns(X)
        elif self.feature_columns_ not in (None, tasks.feature_names):
            raise ValueError(
                f"X has the columns {tasks.feature_names}, but the fit had "
                f"{self.feature_columns_}. Select those, in that order."
            )
        return self._locate(tasks)

    def _check_columns(self, X: Any) -> None:
        try:
            validate_data(self, X, skip_check_array=True, reset=False)
        except ValueError as error:
            names = getattr(self, "feature_names_in_", np.array([])).tolist()
            remedy = f"Pass the columns of the fit, in their order{f': {names[:30]}' * bool(names)}"
            raise ValueError(f"{str(error).rstrip()}\n{remedy}.") from None

    def _locate(self, tasks: Tasks) -> Tasks:
        ids, index = locate_ids(self.tasks_, tasks.ids)
        if len(ids) > len(self.tasks_) and not self._infers_new_tasks:
            known = self.tasks_.tolist()
            raise ValueError(
                f"Task {ids.item(len(known))!r} was not in the fit, which had {known[:10]}"
                f"{' and more' * (len(known) > 10)}. Fit again with its rows, labeled or not, or "
                "use AdaptiveMTLClassifier, which infers a new task from its rows."
            )
        return dataclasses.replace(tasks, ids=ids, index=index[tasks.index])


class MultitaskClassifier(ClassifierMixin, MultitaskEstimator):
    def _probabilities(self, tasks: Tasks) -> np.ndarray:
        raise NotImplementedError

    def predict_proba(self, X: Any, task: Any = None) -> np.ndarray:
        """Class probabilities (rows, classes). Every row is treated as new."""
        return self._probabilities(self._read_query(X, task))

    def predict(self, X: Any, task: Any = None) -> np.ndarray:
        """The most probable class, (rows,)."""
        best = self.predict_proba(X, task).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, task: Any = None) -> float:
        """Accuracy on the labeled rows within each task, averaged over tasks."""
        from ssmtl_jax.model_selection import task_scorer

        return task_scorer("accuracy")(self, X, y, task)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value)
    is_positive = array.dtype.kind in "iuf" and (np.isfinite(array) & (array > 0)).all()
    if not is_positive or array.shape not in ((), *shapes):
        forms = "".join(f", or an array of them with shape {shape}" for shape in shapes)
        raise ValueError(f"{name} must be a positive number{forms}, not {value!r}.")
    return array.astype(np.float64)
