"""Finds all that needs no label: the features, and where the tasks lie. On the host."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt32

from ssmtl_jax._core.arrays import pad_to
from ssmtl_jax._core.shapes import Array, Key, Mask
from ssmtl_jax.columns.category import Group
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger.keys import union_of_rows
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.table import TableFeatures, fit_table_features
from ssmtl_jax.relations.groupings import TASK, Grouping, find_groupings
from ssmtl_jax.relations.rows import (
    MAX_FACTORS,
    RowRelatedness,
    TaskMeans,
    fit_row_relatedness,
    task_means,
)

_MOST_ROWS = 20_000
_FEWEST_ROWS = 4096
_FITTED_ENTRIES = 2**24
_KEPT_ENTRIES = 2**21
_GROWTH = 0.25  # The features are found again once the rows have grown by this share.


@dataclasses.dataclass(frozen=True)
class Prepared:
    """What a model has found without labels, and what it needs to find that again.

    Attributes:
        groupings: Beside the tasks.
        sample: The rows so far without their labels, or some of each task's if they are many.
        num_rows: How many there had been when the features were found.
        added_rows: How many have come since.
        seed: The data of the key that chooses the subsamples.
    """

    kinds: ColumnKinds
    features: TableFeatures
    means: TaskMeans
    groupings: tuple[Grouping, ...]
    sample: Tasks
    num_rows: int
    added_rows: int
    seed: UInt32[Array, " _"]

    @functools.cached_property
    def relatedness(self) -> RowRelatedness:
        return fit_row_relatedness(self.means)

    @functools.cached_property
    def task_loadings(self) -> Float[Array, "tasks factors"]:
        return row_loadings(self.relatedness, self.means.means, self.means.counts)

    def embed(self, tasks: Tasks) -> TaskMeans:
        return _embed(self.features, tasks)

    def after(self, given: Tasks, is_new: Mask, labeled: Tasks, is_table: bool) -> "Prepared":
        """With the `given` rows, whose tasks follow the fitted ones. The result sorts the tasks.

        The features are found again if the new rows are many, or are of a kind that they miss.
        """
        new_tasks = given.beyond(len(self.means.counts))
        sample, rows = (
            self.sample.with_sorted_tasks(given.ids),
            bare(given.with_sorted_tasks(given.ids)),
        )
        new, num_rows = rows.subset(is_new), self.num_rows + self.added_rows + int(is_new.sum())
        is_covered = not new.num_rows or self.features.covers(new.features, sample.features)
        if self.kinds.time_column is not None and labeled.num_rows:
            # A panel's features have not seen its future, though they were given its rows.
            is_covered = is_covered and self.features.covers(labeled.features, sample.features)
        if not is_covered or num_rows > (1 + _GROWTH) * self.num_rows:
            earlier = sample.subset(rows.sizes[sample.index] == 0) if is_table else sample
            table = union_of_rows(rows, earlier, bare(labeled))
            # A manifold needs many rows, so it is never traded for one found from far fewer.
            is_enough = 2 * table.num_rows >= min(self.num_rows, _FEWEST_ROWS)
            if is_enough or not (
                is_covered or np.isfinite(self.features.log_odds("manifold")).any()
            ):
                return self.found_again(
                    table, self.kinds, table.num_rows if is_table else num_rows, labeled
                )
        return dataclasses.replace(
            self,
            means=self.means.joined(self.embed(new_tasks) if new_tasks else None, given.ids),
            sample=_kept_sample(sample.followed_by(new)) if new.num_rows else sample,
            added_rows=num_rows - self.num_rows,
        )

    def found_again(
        self, table: Tasks, kinds: ColumnKinds, num_rows: int, labeled: Tasks
    ) -> "Prepared":
        views = None
        if self.features.has_views:
            views = {view.name: view.columns for view in self.features.views}
        return prepare(jax.random.wrap_key_data(self.seed), table, kinds, views, num_rows, labeled)


def prepare(
    key: Key,
    tasks: Tasks,
    kinds: ColumnKinds,
    views: dict[Any, Any] | None,
    num_rows: int,
    labeled: Tasks,
) -> Prepared:
    """Fit the features to a sample of the `tasks`, which stand for `num_rows`, and place them."""
    past = _until_last_label(tasks, labeled, kinds.time_column)
    sample = past.sample_rows(key, _affordable_rows(past, _FITTED_ENTRIES))
    features = fit_table_features(
        key, past.features[sample], kinds, views, num_rows, past.index[sample]
    )
    codes = {column: tasks.column(column).astype(np.int32) for column in kinds.positions(Group)}
    return Prepared(
        kinds=kinds,
        features=features,
        means=_embed(features, past),
        groupings=find_groupings(codes | {TASK: tasks.index}),
        sample=_kept_sample(tasks),
        num_rows=num_rows,
        added_rows=0,
        seed=np.asarray(jax.random.key_data(key)),
    )


def _until_last_label(tasks: Tasks, labeled: Tasks, column: int | None) -> Tasks:
    """Without a panel's future, so that a forecast is the same if its rows were in the fit."""
    if column is None or not labeled.num_rows:
        return tasks
    is_past = ~(tasks.column(column) > np.nanmax(labeled.column(column), initial=-np.inf))
    # Labels from the first few times alone would leave too little to find features in.
    return tasks.subset(is_past) if len(np.unique(tasks.column(column)[is_past])) > 2 else tasks


def row_loadings(
    relatedness: RowRelatedness, means: Float[Array, "tasks features"], counts: Array
) -> Float[Array, "tasks factors"]:
    """Of tasks with those mean rows. They are zero if all tasks' rows look alike. Traceable."""
    loadings = relatedness.loadings(means, counts) * relatedness.tasks_differ
    return pad_to(loadings, loadings.shape[0], MAX_FACTORS)


def _affordable_rows(tasks: Tasks, entries: int) -> int:
    row_entries = tasks.features.size // tasks.num_rows + 1  # a sparse table counts those it stores
    return int(np.clip(entries // row_entries, _FEWEST_ROWS, _MOST_ROWS))


def bare(tasks: Tasks) -> Tasks:
    """Without labels, ids and the like."""
    return Tasks(tasks.features, tasks.index, tasks.ids, np.full(tasks.num_rows, np.nan), None)


def _kept_sample(tasks: Tasks) -> Tasks:
    """The largest tasks are thinned first, so that the small ones can still be placed."""
    rng, most = np.random.default_rng(0), _affordable_rows(tasks, _KEPT_ENTRIES)
    rows = np.concatenate([rng.permutation(rows) for rows in tasks.task_rows])
    turn = np.concatenate([np.arange(size) for size in tasks.sizes])
    return bare(tasks.subset(rows[np.argsort(turn, kind="stable")[: max(most, tasks.num_tasks)]]))


def _embed(features: TableFeatures, tasks: Tasks) -> TaskMeans:
    features = features.of_inputs()

    def embed(rows: np.ndarray) -> np.ndarray:
        return features.embed(features.encode(tasks.features[rows]))

    # The key only thins large tasks, and is fixed so that predictions repeat.
    return task_means(jax.random.key(0), tasks, embed)
