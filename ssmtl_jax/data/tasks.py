"""The user's rows, checked once and kept flat on the host with a task index."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from ssmtl_jax._core.arrays import host_rng, is_sparse, to_dense, without_nan
from ssmtl_jax._core.moments import column_scales
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Key,
    Mask,
    Positions,
    Table,
)
from ssmtl_jax.data import columns, tables, targets
from ssmtl_jax.data.ids import read_row_ids, read_task_ids
from ssmtl_jax.data.targets import UNLABELED

ROW_FIELDS = {
    "index": 0,
    "labels": UNLABELED,
    "row_ids": "",
    "weights": 1.0,
    "exposure": 1.0,
    "further_parts": np.nan,
}
"""The fields of `Tasks` that have an entry for each row, and what stands for none."""


@dataclasses.dataclass(frozen=True, eq=False)
class Tasks:
    """Validated rows of several tasks, in the order given. Build one with `make_tasks`.

    This is a host object, not a pytree: close over it in jitted code.

    Attributes:
        features: A NumPy array or a SciPy CSR array.
        index: Each row's position in `ids`.
        ids: The sorted task ids.
        labels: Each row's position in `classes`, or -1 if it has no label. For
            regression, the targets, with NaN for no label.
        classes: Sorted. None for regression.
        feature_names: The column names, if the table had any.
        row_ids: As text, if they were given. Among a model's labeled rows, one that came
            without an id has "".
        weights: The labels' weights, and
        exposure: the rows' exposures, for the regressor. None stands for ones.
        outputs: The names of a label matrix's columns, within an estimator. `labels` is then
            (rows, outputs), and `classes` a tuple with those of each output.
        further_parts: Where a label has several parts, such as successes and trials, all but the
            first.
    """

    features: Table
    index: Positions
    ids: Shaped[Array, " tasks"]
    labels: Shaped[Array, "rows ..."]
    classes: Any
    feature_names: tuple[str, ...] | None = None
    row_ids: Column | None = None
    weights: Column | None = None
    exposure: Column | None = None
    outputs: tuple | None = None
    further_parts: Float[Array, "rows parts"] | None = None

    @property
    def num_rows(self) -> int:
        return len(self.index)

    @property
    def num_tasks(self) -> int:
        return len(self.ids)

    @property
    def sizes(self) -> Int[Array, " tasks"]:
        """The number of rows in each task."""
        return np.bincount(self.index, minlength=self.num_tasks)

    @property
    def num_outputs(self) -> int:
        return 1 if self.outputs is None else len(self.outputs)

    @property
    def output_classes(self) -> tuple[np.ndarray, ...]:
        return (self.classes,) if self.outputs is None else self.classes

    @property
    def most_classes(self) -> int:
        """Of any output."""
        return max(map(len, self.output_classes))

    @property
    def weights_or_ones(self) -> Column:
        return np.ones(self.num_rows) if self.weights is None else self.weights

    @property
    def exposure_or_ones(self) -> Column:
        return np.ones(self.num_rows) if self.exposure is None else self.exposure

    def column(self, number: int) -> Column:
        return to_dense(self.features[:, [number]])[:, 0]

    @property
    def blank(self) -> float:
        """What stands in `labels` for no label."""
        return np.nan if self.classes is None else UNLABELED

    @property
    def label_matrix(self) -> Shaped[Array, "rows outputs"]:
        return self.labels.reshape(self.num_rows, self.num_outputs)

    @property
    def has_label(self) -> Bool[Array, "rows outputs"]:
        labels = self.label_matrix
        return ~np.isnan(labels) if self.classes is None else labels != UNLABELED

    @property
    def labeled(self) -> Mask:
        """Whether each row has a label."""
        return self.has_label.any(axis=1)

    def output(self, number: int) -> "Tasks":
        """One column of a label matrix, on the same array of features."""
        classes = None if self.classes is None else self.output_classes[number]
        labels = self.label_matrix[:, number]
        return dataclasses.replace(self, labels=labels, classes=classes, outputs=None)

    @cached_property
    def order(self) -> Positions:
        """The row numbers sorted by task and then by content.

        Subsamples and ties go by this order, so results do not depend on how the table was
        sorted or on its columns' units.
        """
        features = without_nan(self.features)
        keys = fingerprints(features, 1 / column_scales(features))
        return np.lexsort((*np.atleast_2d(self.labels.T), keys, self.index))

    @cached_property
    def task_rows(self) -> list[np.ndarray]:
        """For each task, its row numbers as they come in `order`."""
        return np.split(self.order, np.cumsum(self.sizes)[:-1])

    def subset(self, rows: np.ndarray | slice) -> "Tasks":
        """The rows that a mask or row numbers select, with all task ids and classes kept."""
        columns = {name: getattr(self, name) for name in ("features", *ROW_FIELDS)}
        kept: dict[str, Any] = {name: v[rows] for name, v in columns.items() if v is not None}
        return dataclasses.replace(self, **kept)

    def followed_by(self, other: "Tasks") -> "Tasks":
        """These rows and then those, which must number their tasks and classes alike."""
        from scipy import sparse

        tables, dtype, columns = (self, other), self.features.dtype, dict[str, Any]()
        for name, default in ROW_FIELDS.items():
            parts = [getattr(table, name) for table in tables]
            if present := [part for part in parts if part is not None]:
                blanks = (np.full((t.num_rows, *present[0].shape[1:]), default) for t in tables)
                pairs = zip(parts, blanks, strict=True)
                columns[name] = np.concatenate([b if part is None else part for part, b in pairs])
        if is_sparse(self.features) or is_sparse(other.features):
            features = sparse.vstack([sparse.csr_array(t.features) for t in tables], "csr", dtype)
        else:
            features = np.vstack([self.features, other.features], dtype=dtype)
        return dataclasses.replace(self, features=features, **columns)

    def with_sorted_tasks(self, ids: np.ndarray) -> "Tasks":
        """Numbered by the sorted order of `ids`, which names these tasks and then any new ones."""
        order = np.argsort(ids)
        index = np.argsort(order)[self.index].astype(np.int32)
        return dataclasses.replace(self, index=index, ids=ids[order])

    def beyond(self, count: int) -> "Tasks | None":
        """The tasks after the first `count`, with their rows, or None if there are none."""
        if self.num_tasks == count:
            return None
        rows = self.subset(self.index >= count)
        return dataclasses.replace(rows, index=rows.index - count, ids=self.ids[count:])

    def sample_rows(self, key: Key, size: int) -> Positions:
        """At most `size` distinct row numbers, drawn from all tasks."""
        if size >= self.num_rows:
            return self.order
        return self.order[np.sort(host_rng(key).choice(self.num_rows, size, replace=False))]

    def binary_labels(self) -> Mask:
        """True where the row is labeled with the second of two classes."""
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
    row_ids: Any = None,
    id_column: Any = None,
) -> Tasks:
    """Check a table and its labels. Every function and estimator takes its input through here.

    On the host.

    Args:
        X: (rows, columns), an array, list, SciPy sparse matrix, or pandas, polars or pyarrow table.
        y: (rows,), with NaN or None for unlabeled rows. Leave it out for rows to predict.
        task: (rows,), strings or integers, or one id for all rows. Default: a single task.
        task_column: The name or position of the column of `X` that holds the task.
        labeled: (rows,), a boolean mask. Labels outside it are ignored.
        unlabeled: A value, or list of values, that also marks unlabeled rows. "auto" refuses
            values that may or may not be such a marker; None takes them as classes.
        regression: Whether `y` holds real numbers rather than classes.
        allow_nan: Whether to let NaN features through, for models with missing views.
        row_ids: (rows,), strings or integers that say which row is which within its task, for
            `adaptive.update` and `adaptive.suggest`.
        id_column: The name or position of the column of `X` that holds the row ids.

    Example:
        >>> tasks = make_tasks([[0.1], [0.7], [0.4]], ["no", "yes", None], ["b", "a", "b"])
        >>> tasks.ids.tolist(), tasks.index.tolist(), tasks.labels.tolist()
        (['a', 'b'], [1, 0, 1], [0, 1, -1])
    """
    columns.check_aligned(X=X, y=y, task=task, labeled=labeled, row_ids=row_ids)
    tasks = with_row_ids(
        read_rows(X, task, task_column, id_column, allow_nan), X, row_ids, id_column
    )
    return with_labels(tasks, y, labeled, unlabeled, regression)


def with_row_ids(tasks: Tasks, X: Any, row_ids: Any, id_column: Any) -> Tasks:
    if row_ids is not None and id_column is not None:
        raise ValueError("Give the row ids once: either row_ids= or id_column, not both.")
    if id_column is not None:
        row_ids = tables.take_column(X, id_column, "id_column")
    if row_ids is None:
        return tasks
    return dataclasses.replace(tasks, row_ids=read_row_ids(row_ids, tasks.index))


def with_labels(tasks: Tasks, y: Any, labeled: Any, unlabeled: Any, regression: bool) -> Tasks:
    num_rows = tasks.num_rows
    values = np.full(num_rows, np.nan) if y is None else columns.as_column(y, "y", num_rows)
    mask = np.ones(num_rows, bool)
    if labeled is not None:
        mask = np.array(columns.as_column(labeled, "labeled", num_rows).tolist())
        if mask.dtype != bool:
            raise ValueError("labeled must be a boolean mask, not row numbers.")
    if regression:
        classes, labels = None, targets.read_targets(values, mask, unlabeled)
    else:
        classes, labels = targets.read_classes(values, mask, unlabeled)
    tasks = dataclasses.replace(tasks, labels=labels, classes=classes)
    if y is not None and not tasks.labeled.any():
        raise ValueError("No row has a label: y is missing or masked everywhere. Label a few rows.")
    return tasks


def read_rows(
    X: Any,
    task: Any,
    task_column: Any,
    id_column: Any,
    allow_nan: bool,
    read: tables.Reader = tables.read_numbers,
    known_ids: Any = (),
) -> Tasks:
    """Rows to predict: they have no labels, and their ids are dropped unread."""
    if task is not None and task_column is not None:
        raise ValueError("Give the tasks once: either task= or task_column, not both.")
    first, *others = tables.task_columns(task_column, X) or [None]
    if others:
        raise ValueError(
            "This takes one task_column. For several groupings, use AdaptiveMTLClassifier or "
            "AdaptiveMTLRegressor."
        )
    apart = {"task_column": first, "id_column": id_column}
    features, names, taken = tables.read_table(X, apart, read)
    ids, index = read_task_ids(taken.get("task_column", task), features.shape[0], known_ids)
    tables.check_finite(features, names, ids[index], allow_nan)
    if names is not None and not is_sparse(features):
        tables.warn_of_total_row(features)
    return Tasks(features, index, ids, np.full(len(index), np.nan), None, names)


def fingerprints(features: Table, weights: Any = 1.0) -> Column:
    """One float64 that is equal for equal rows and, almost surely, for no others."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, features.shape[1]) * weights
    if is_sparse(features):
        return features @ direction
    # Unlike BLAS, einsum rounds a row the same way wherever it stands.
    return np.einsum("rf,f->r", features, direction)
