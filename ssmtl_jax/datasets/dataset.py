"""A fully labeled multitask data set, and random draws of its labels."""

import dataclasses

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Mask,
    Table,
)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The rows of all tasks, stacked.

    Attributes:
        X: Dense or sparse.
        y: 0/1 for two classes, names for more, real for regression. A matrix's blanks are NaN.
        task: Each row's task id.
        views: For multi-view data, each view's columns.
        outputs: For a label matrix, each output's name.
    """

    X: Table
    y: Shaped[Array, "rows ..."]
    task: Column
    views: dict[str, list[int]] | None = None
    outputs: list[str] | None = None

    def draw_labeled(self, per_task: int, seed: int | list[int] = 0) -> Mask:
        """A mask of `per_task` random rows of each task.

        With two classes, a draw is uniform among those that hold both, if the task has both.
        """
        rng = np.random.default_rng(seed)
        is_binary = self.y.ndim == 1 and len(np.unique(self.y)) == 2
        mask = np.zeros(len(self.y), bool)
        ids, index, sizes = np.unique(self.task, return_inverse=True, return_counts=True)
        if not 1 <= per_task <= sizes.min():
            raise ValueError(
                f"Cannot draw {per_task} labels a task: task {ids.item(sizes.argmin())!r} has "
                f"{sizes.min()} rows. Ask for a number from 1 to that."
            )
        for _, rows in group_rows(index):
            needs_both = is_binary and per_task > 1 and np.ptp(self.y[rows].astype(float)) > 0
            drawn = rng.choice(rows, per_task, replace=False)
            while needs_both and (self.y[drawn] == self.y[drawn[0]]).all():
                drawn = rng.choice(rows, per_task, replace=False)
            mask[drawn] = True
        return mask

    def hide_labels(self, per_task: int, seed: int | list[int] = 0) -> Shaped[Array, "rows ..."]:
        """`y` with NaN outside `draw_labeled`, ready for an estimator's `fit`."""
        return np.where(self.draw_labeled(per_task, seed), self.y.T, np.nan).T

    def subset(self, rows: np.ndarray) -> "Dataset":
        """The rows that a mask or an array of row numbers selects."""
        return dataclasses.replace(self, X=self.X[rows], y=self.y[rows], task=self.task[rows])
