"""What the estimators that take categories, text and blank cells share: each column's kind."""

import dataclasses
from typing import Any

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax.columns import ColumnKind, Ignored, TermsOnly
from ssmtl_jax.columns.category import Group
from ssmtl_jax.columns.table import IGNORED, as_kind, decide_kinds
from ssmtl_jax.data import tables
from ssmtl_jax.data.ids import read_task_ids
from ssmtl_jax.data.tasks import Tasks, read_rows
from ssmtl_jax.data.views import among_features, read_views, refuse_columns
from ssmtl_jax.estimators.base import MultitaskEstimator


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AnyTableEstimator(MultitaskEstimator):
    categorical_features: Any = None
    column_kinds: Any = None

    _takes_groupings = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def column_kinds_(self) -> dict[Any, str]:
        check_is_fitted(self)
        kinds, names = (
            self.table_kinds_,
            getattr(self, "feature_names_in_", range(self.n_features_in_)),
        )
        return {names[j]: kinds[j].name for j in range(kinds.width) if j not in kinds.apart}

    def _decide_columns(self, X: Any, views: Any, task: Any) -> dict[Any, list[int]] | None:
        """Set each column's kind, and give any views as positions among the features."""
        groupings = tables.task_columns(self.task_column, X)
        apart = groupings[:1] + ([] if self.id_column is None else [self.id_column])
        chosen = self._chosen_kinds(X, views)
        task = tables.take_column(X, groupings[0]) if groupings else task
        index = read_task_ids(task, tables.checked_table(X)[0].shape[0])[1]
        kinds = self.table_kinds_ = decide_kinds(
            X, apart, chosen, groupings[1:], self._kinds_to_try(), index
        )
        if views is None:
            return None
        views = read_views(views, tables.checked_table(X)[1], kinds.width)
        refuse_columns(views, [*kinds.apart, *kinds.positions(Group)], "a task or id column")
        return among_features(views, kinds.apart)

    def _kinds_to_try(self) -> list[ColumnKind]:
        """`column_kinds` as a list. They are tried on each column before the built-in ones."""
        is_list = isinstance(self.column_kinds, list | tuple)
        return [as_kind(kind) for kind in self.column_kinds] if is_list else []

    def _named_kinds(self) -> dict[Any, Any]:
        named = () if self.categorical_features is None else self.categorical_features
        chosen = dict.fromkeys([named] if isinstance(named, str) else named, "category")
        return chosen if self._kinds_to_try() else chosen | dict(self.column_kinds or {})

    def _chosen_kinds(self, X: Any, views: Any) -> dict[int, ColumnKind]:
        """By position: those that the user has named, and the columns that are in no view."""
        table, names = tables.checked_table(X)
        chosen = {
            tables.find_column(column, names, table.shape[1], "A column's kind"): as_kind(kind)
            for column, kind in self._named_kinds().items()
        }
        if views is not None and not is_sparse(table):
            unused = set(range(table.shape[1])).difference(
                *read_views(views, names, table.shape[1]).values()
            )
            chosen |= {
                j: IGNORED for j in unused if not isinstance(chosen.get(j), Ignored | TermsOnly)
            }
        return chosen

    def _vouched_columns(self, X: Any) -> set[int]:
        kinds = self.table_kinds_
        return {*kinds.apart, *kinds.positions(Ignored), *self._chosen_kinds(X, None)}

    def _rows(self, X: Any, task: Any) -> Tasks:
        if tables.checked_table(X)[0].shape[1] != self.table_kinds_.width:
            self._check_columns(X)
        column = self.task_column
        if self._takes_groupings:
            column = next(iter(tables.task_columns(column, X)), None)
        return read_rows(
            X,
            task,
            column,
            self.id_column,
            True,
            self.table_kinds_.read,
            getattr(self, "tasks_", ()),
        )
