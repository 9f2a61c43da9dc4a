"""What the estimators that take categories, text and blank cells share: each column's kind."""

import dataclasses
from typing import Any

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax.data import tables
from ssmtl_jax.data.kinds import ColumnKinds, decide_kinds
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
        kinds, names = self._kinds(), getattr(self, "feature_names_in_", range(self.n_features_in_))
        kept = [j for j in range(kinds.width) if j not in kinds.apart]
        return {names[j]: kinds.special.get(j, "number") for j in kept}

    def _kinds(self) -> ColumnKinds:
        if hasattr(self, "table_kinds_"):
            return self.table_kinds_
        names = list(getattr(self, "feature_names_in_", range(self.n_features_in_)))
        apart = [] if self.task_column is None else [self.task_column]  # A fit from format 1.
        places = (tables.find_column(column, names, len(names), "task_column") for column in apart)
        return ColumnKinds(len(names), {}, tuple(places))

    def _decide_columns(self, X: Any, views: Any) -> dict[Any, list[int]] | None:
        """Set each column's kind, and give any views as positions among the features."""
        groupings = tables.task_columns(self.task_column, X)
        apart = groupings[:1] + ([] if self.id_column is None else [self.id_column])
        chosen = self._chosen_kinds()
        if views is not None:
            table, names = tables.checked_table(X)
            views = read_views(views, names, table.shape[1])
            if not is_sparse(table):
                unused = set(range(table.shape[1])).difference(*views.values())
                chosen |= {names[j] if names else j: "ignored" for j in sorted(unused)}
        self.table_kinds_ = kinds = decide_kinds(X, apart, chosen, groupings[1:])
        if views is None:
            return None
        kept_out = [*kinds.apart, *kinds.positions("group")]
        refuse_columns(views, kept_out, "a task or id column")
        return among_features(views, kinds.apart)

    def _chosen_kinds(self) -> dict[Any, str]:
        named = () if self.categorical_features is None else self.categorical_features
        chosen = dict.fromkeys([named] if isinstance(named, str) else named, "category")
        return chosen | (self.column_kinds or {})

    def _rows(self, X: Any, task: Any) -> Tasks:
        if not hasattr(self, "table_kinds_"):
            return super()._rows(X, task)  # A fit from format 1 takes numbers only.
        if tables.checked_table(X)[0].shape[1] != self.table_kinds_.width:
            self._check_columns(X)
        column = self.task_column
        if self._takes_groupings:
            column = next(iter(tables.task_columns(column, X)), None)
        return read_rows(X, task, column, self.id_column, True, self.table_kinds_.read)
