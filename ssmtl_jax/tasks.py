"""The user's rows, checked once and kept flat on the host with a task index."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from ssmtl_jax import _columns, _tables
from ssmtl_jax._arrays import Array, Matrix, host_rng, is_sparse
from ssmtl_jax._columns import UNLABELED
from ssmtl_jax.scaling import fit_scaler


@dataclasses.dataclass(frozen=True, eq=False)
class Tasks:
    """Validated rows of several tasks, in the order given. Build one with `make_tasks`.

    This is a host object, not a pytree: close over it in jitted code.

    Attributes:
        features: (rows, features), a NumPy array or a SciPy CSR array.
        index: (rows,), each row's position in `ids`.
        ids: (tasks,), the sorted task ids.
        labels: (rows,), each row's position in `classes`, or -1 if it has no label. For
            regression, the targets, with NaN for no label.
        classes: (classes,), sorted. None for regression.
        feature_names: The column names, if the table had any.
    """

    features: Matrix
    index: np.ndarray
    ids: np.ndarray
    labels: np.ndarray
    classes: np.ndarray | None
    feature_names: tuple[str, ...] | None = None

    @property
    def num_rows(self) -> int:
        return len(self.index)

    @property
    def num_tasks(self) -> int:
        return len(self.ids)

    @property
    def sizes(self) -> np.ndarray:
        """(tasks,), the number of rows in each task."""
        return np.bincount(self.index, minlength=self.num_tasks)

    @property
    def labeled(self) -> np.ndarray:
        """(rows,), whether each row has a label."""
        return ~np.isnan(self.labels) if self.classes is None else self.labels != UNLABELED

    @cached_property
    def order(self) -> np.ndarray:
        """(rows,), the row numbers sorted by task and then by content.

        Subsamples and ties go by this order, so results do not depend on how the table was
        sorted or on its columns' units.
        """
        features = self.features
        if np.isnan(features.data if is_sparse(features) else features).any():
            features = _zero_nan(features)
        keys = fingerprints(features, 1 / fit_scaler(features).scale)
        return np.lexsort((self.labels, keys, self.index))

    @cached_property
    def task_rows(self) -> list[np.ndarray]:
        """For each task, its row numbers as they come in `order`."""
        return np.split(self.order, np.cumsum(self.sizes)[:-1])

    def subset(self, rows: np.ndarray) -> "Tasks":
        """The rows that a mask or row numbers select, with all task ids and classes kept."""
        return dataclasses.replace(
            self, features=self.features[rows], index=self.index[rows], labels=self.labels[rows]
        )

    def sample_rows(self, key: Array, size: int) -> np.ndarray:
        """At most `size` distinct row numbers, drawn from all tasks."""
        if size >= self.num_rows:
            return self.order
        return self.order[np.sort(host_rng(key).choice(self.num_rows, size, replace=False))]

    def binary_labels(self) -> np.ndarray:
        """(rows,), True where the row is labeled with the second of two classes."""
        if self.classes is None or len(self.classes) != 2:
            found = "real-valued targets" if self.classes is None else self.classes.tolist()
            raise ValueError(
                f"Two classes are needed here, but y has {found}. Pass "
                "labels=(tasks.labels == k) to fit class k against the rest."
            )
        return self.labels == 1


def make_tasks(
    X: Any,
    y: Any = None,
    task: Any = None,
    *,
    task_column: Any = None,
    labeled: Any = None,
    unlabeled: Any = "auto",
    regression: bool = False,
    allow_nan: bool = False,
) -> Tasks:
    """Check a table and its labels. Every function and estimator takes its input through here.

    Args:
        X: (rows, columns), an array, list, SciPy sparse matrix, or pandas or polars frame.
        y: (rows,), with NaN or None for unlabeled rows. Leave it out for rows to predict.
        task: (rows,), strings or integers, or one id for all rows. Default: a single task.
        task_column: The name or position of the column of `X` that holds the task.
        labeled: (rows,), a boolean mask. Labels outside it are ignored.
        unlabeled: A value, or list of values, that also marks unlabeled rows. "auto" refuses
            values that may or may not be such a marker; None takes them as classes.
        regression: Whether `y` holds real numbers rather than classes.
        allow_nan: Whether to let NaN features through, for models with missing views.

    Example:
        >>> tasks = make_tasks([[0.1], [0.7], [0.4]], ["no", "yes", None], ["b", "a", "b"])
        >>> tasks.ids.tolist(), tasks.index.tolist(), tasks.labels.tolist()
        (['a', 'b'], [1, 0, 1], [0, 1, -1])
    """
    if task is not None and task_column is not None:
        raise ValueError("Give the tasks once: either task= or task_column, not both.")
    _check_aligned(X, y=y, task=task)
    features, names, column = _tables.read_table(X, task_column)
    num_rows = features.shape[0]
    ids, index = _columns.read_task_ids(task if column is None else column, num_rows)
    _tables.check_finite(features, names, ids[index], allow_nan)
    if names is not None:
        _tables.warn_of_total_row(features)

    values = np.full(num_rows, np.nan) if y is None else _columns.as_column(y, "y", num_rows)
    mask = np.ones(num_rows, bool)
    if labeled is not None:
        mask = np.array(_columns.as_column(labeled, "labeled", num_rows).tolist())
        if mask.dtype != bool:
            raise ValueError("labeled must be a boolean mask, not row numbers.")
    if regression:
        classes, labels = None, _columns.read_targets(values, mask, unlabeled)
    else:
        classes, labels = _columns.read_classes(values, mask, unlabeled)
    tasks = Tasks(features, index, ids, labels, classes, names)
    if y is not None and not tasks.labeled.any():
        raise ValueError("No row has a label: y is missing or masked everywhere. Label a few rows.")
    return tasks


def fingerprints(features: Matrix, weights: Any = 1.0) -> np.ndarray:
    """One float64 (rows,) that is equal for equal rows and, almost surely, for no others."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, features.shape[1]) * weights
    if is_sparse(features):
        return features @ direction
    # Unlike BLAS, einsum rounds a row the same way wherever it stands.
    return np.einsum("rf,f->r", features, direction)


def _zero_nan(features: Matrix) -> Matrix:
    if not is_sparse(features):
        return np.nan_to_num(features)
    features = features.copy()
    features.data = np.nan_to_num(features.data)
    return features


def _check_aligned(X: Any, **columns: Any) -> None:
    """Rows are matched by position, which is wrong if one pandas object was sorted apart."""
    rows: Any = getattr(X, "index", None)
    for name, column in columns.items():
        other: Any = getattr(column, "index", None)
        if not (hasattr(rows, "equals") and hasattr(other, "equals")) or rows.equals(other):
            continue
        if len(rows) == len(other) and rows.isin(other).all():
            raise ValueError(
                f"X and {name} have the same pandas index in different orders. Pass "
                f"{name}.loc[X.index] to match rows by index, or {name}.to_numpy() by position."
            )
