"""Folds over the labeled rows."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from ssmtl_jax._core.shapes import (
    Mask,
    Positions,
)
from ssmtl_jax.columns.targets import entries_with_labels
from ssmtl_jax.data.columns import as_column, check_aligned
from ssmtl_jax.data.ids import read_task_ids
from ssmtl_jax.data.matrices import is_matrix, output_columns, side_by_side
from ssmtl_jax.data.settings import check_choice, check_count
from ssmtl_jax.data.tables import take_rows, take_tasks
from ssmtl_jax.data.wrappers import refuse_wrapper_that_counts_marker


class TaskKFold(BaseCrossValidator):
    """Folds over the labeled rows. Unlabeled rows are always trained on, and never scored.

    A row of a label matrix goes to one fold with all its outputs.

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
            yield (
                np.flatnonzero((folds < 0) | self._teaching(folds, fold)),
                np.flatnonzero(folds == fold),
            )

    def _teaching(self, folds: Positions, fold: int) -> Mask:
        """The labeled rows that predict that fold."""
        return (folds >= 0) & (folds != fold)

    def _tasks(self, X: Any, groups: Any) -> Any:
        return groups if self.task_column is None else take_tasks(X, self.task_column)

    def _folds(self, X: Any, y: Any, groups: Any) -> Positions:
        """Each row's fold, or -1 if it has no label."""
        refuse_wrapper_that_counts_marker(y, self.unlabeled)
        check_aligned(X=X, y=y, groups=groups)
        values = read_labels(y, np.shape(X)[0])
        _, index = read_task_ids(self._tasks(X, groups), len(values))
        columns = values.reshape(len(values), -1).T
        has_label = [entries_with_labels(own, self.unlabeled) for own in columns]
        rows = np.flatnonzero(np.any(has_label, axis=0))
        rng = check_random_state(self.random_state)
        if self.hold_out == "tasks":
            names, own = np.unique(index[rows], return_inverse=True)
            places = rng.permutation(len(names))[own]
        else:
            classes = np.unique(columns[0, rows].astype(str), return_inverse=True)[1]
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
        folds = self._folds(X, y, groups)
        labeled = np.flatnonzero(folds >= 0)
        rows, copies = np.r_[: len(folds), labeled], len(folds) + np.arange(len(labeled))
        labels = read_labels(y, len(folds)).astype(object)[rows]
        labels[copies] = None
        splits = [
            (
                np.r_[
                    np.flatnonzero((folds < 0) | self._teaching(folds, k)),
                    copies[~self._teaching(folds, k)[labeled]],
                ],
                np.flatnonzero(folds == k),
            )
            for k in range(self.n_splits)
        ]
        return take_rows(X, rows), labels, splits


def read_labels(y: Any, num_rows: int) -> np.ndarray:
    """(rows,) or (rows, outputs)."""
    if is_matrix(y):
        return side_by_side(list(output_columns(y, num_rows).values()))
    return as_column(y, "y", num_rows)
