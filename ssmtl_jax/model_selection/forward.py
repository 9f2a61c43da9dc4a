"""Folds that train on the past and test on the future."""

from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Mask, Positions
from ssmtl_jax.columns.table import read_times
from ssmtl_jax.columns.targets import entries_with_labels
from ssmtl_jax.data.columns import check_aligned
from ssmtl_jax.data.settings import check_count
from ssmtl_jax.model_selection.folds import TaskKFold, read_labels


class ForwardKFold(TaskKFold):
    """Each fold is a stretch of the last times, and is predicted from the labels before it.

    Args:
        time_column: The column of X that holds dates or numbers.
        n_splits: The number of folds.
        horizon: How many distinct times a fold has. By default the folds share the later half.
        task_column: As in `TaskKFold`, like `unlabeled`.

    Example:
        >>> X, y = [[2001], [2002], [2003], [2004]], [1.5, 2.5, 3.5, 4.5]
        >>> [(train.tolist(), test.tolist()) for train, test in ForwardKFold(0, 2).split(X, y)]
        [([0, 1], [2]), ([0, 1, 2], [3])]
    """

    def __init__(
        self,
        time_column: Any,
        n_splits: int = 3,
        *,
        horizon: int | None = None,
        task_column: Any = None,
        unlabeled: Any = "auto",
    ) -> None:
        check_count("n_splits", n_splits)
        check_count("horizon", 1 if horizon is None else horizon)
        self.time_column, self.n_splits, self.horizon = time_column, n_splits, horizon
        self.task_column, self.unlabeled = task_column, unlabeled

    def _folds(self, X: Any, y: Any, groups: Any) -> Positions:
        """Labels before the first fold get the number `n_splits`."""
        check_aligned(X=X, y=y, groups=groups)
        times = read_times(X, self.time_column)
        columns = read_labels(y, len(times)).reshape(len(times), -1).T
        is_labeled = np.any([entries_with_labels(own, self.unlabeled) for own in columns], axis=0)
        if np.isnan(times[is_labeled]).any():
            raise ValueError(f"Column {self.time_column!r} is blank in a labeled row. Drop those.")
        distinct, position = np.unique(times[is_labeled], return_inverse=True)
        horizon = self.horizon or max(len(distinct) // (2 * self.n_splits), 1)
        if (first := len(distinct) - horizon * self.n_splits) < 1:
            raise ValueError(
                f"{self.n_splits} folds of {horizon} times need more than the labels' "
                f"{len(distinct)}. Lower n_splits or horizon."
            )
        folds = np.full(len(times), -1)
        folds[is_labeled] = np.where(position < first, self.n_splits, (position - first) // horizon)
        return folds

    def _teaching(self, folds: Positions, fold: int) -> Mask:
        return (folds == self.n_splits) | ((folds >= 0) & (folds < fold))
