"""The adaptive model for numbers and counts, on tables as they come."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax._core.warnings import warn
from ssmtl_jax._scoring import task_scorer
from ssmtl_jax.adaptive import additive, queries, regression
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import check_aligned, read_weights
from ssmtl_jax.data.kinds import decide_kinds, read_exposure
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.settings import check_choice, check_count, read_tails
from ssmtl_jax.data.targets import check_counts
from ssmtl_jax.data.tasks import Tasks, read_rows
from ssmtl_jax.estimators.base import MultitaskEstimator
from ssmtl_jax.storage.records import for_estimator


@dataclasses.dataclass(eq=False, repr=False)
class AdaptiveMTLRegressor(RegressorMixin, MultitaskEstimator):
    """An additive Gaussian process over the columns and the tasks, which needs no tuning.

    Columns may hold numbers, categories, dates, free text and blanks. A task that was not in the
    fit is placed by the rows that are given for it, so predict them together.

    Args:
        target: "real", "count", or an `adaptive.additive.Family` of your own.
        categorical_features: Numeric columns that are really categories or ids.
        column_kinds: Overrides, as a dict from a column to "number", "category", "text" or
            "ignored". Columns are names, or positions in X as given.
        exposure_column: For counts, the column that holds each row's time or size at risk.
        config: An `adaptive.additive.Config`. Default: the tuned one.
        task_column: The name or position of the column of X that holds the task.
        id_column: The same for the row ids. Or pass `row_ids` to `fit`, `update` and `suggest`.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the subsample of a large table's rows.

    Attributes:
        tasks_: (tasks,), the sorted task ids.
        sharing_: (tasks, tasks), the correlations between the tasks' rules, whatever their levels.
        column_kinds_: What each column was taken for.
        model_: Its `labeled` has the rows whose labels the model holds.

    Example:
        >>> X = [["oak", 1.0], ["ash", 2.0], ["oak", None], ["ash", 4.0], ["oak", 5.0]]
        >>> model = AdaptiveMTLRegressor().fit(X, [1.0, 2.1, None, 3.9, 5.2], list("aabbb"))
        >>> model.column_kinds_, bool(2 < model.predict([["elm", 3.0]], "a")[0] < 4)
        ({0: 'category', 1: 'number'}, True)
    """

    target: Any = "real"
    _: dataclasses.KW_ONLY
    categorical_features: Any = None
    column_kinds: Any = None
    exposure_column: Any = None
    config: additive.Config | None = None
    id_column: Any = None

    _regression = True
    _infers_new_tasks = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.positive_only = self.target == "count"
        return tags

    def fit(
        self, X: Any, y: Any, task: Any = None, sample_weight: Any = None, *, row_ids: Any = None
    ) -> Self:
        """Fit on `X` (rows, columns), `y` (rows,) with NaN or None for no label, and `task`.

        A label with a `sample_weight` of 2 counts as two labels.
        """
        if not isinstance(self.target, additive.Family):
            check_choice("target", self.target, ("real", "count"))
        if self.exposure_column is not None and self.target == "real":
            raise ValueError("An exposure is for counts. Pass target='count' too.")
        with self._all_or_nothing():
            apart = [column for column in (self.task_column, self.id_column) if column is not None]
            self.table_kinds_ = decide_kinds(X, apart, self._chosen_kinds())
            tasks = self._checked(self._read_training(X, y, task, row_ids), X, sample_weight)
            kinds, config = self.table_kinds_.among_features(), self.config or additive.Config()
            return self._keep(
                regression.fit(self._key(), tasks, kinds, self.target, config, self.progress)
            )

    def update(
        self,
        X: Any,
        y: Any = None,
        task: Any = None,
        sample_weight: Any = None,
        *,
        row_ids: Any = None,
        mode: Mode = "auto",
    ) -> Self:
        """Add, correct or withdraw labels, or add tasks, as `AdaptiveMTLClassifier.update` does.

        The columns keep their kinds and encoding, and all else is learnt again.
        """
        tasks = self._checked(self._read_labels(X, y, task, row_ids), X, sample_weight)
        return self._keep(regression.update(self.model_, tasks, mode, self.progress))

    def suggest(
        self,
        X: Any,
        task: Any = None,
        *,
        count: int = 1,
        per_task: bool = False,
        row_ids: Any = None,
    ) -> Int[Array, " count"]:
        """Positions of the rows of `X` to label next, as `AdaptiveMTLClassifier.suggest` gives."""
        tasks = self._read_labels(X, None, task, row_ids)
        return queries.suggest(self.model_, tasks, count, per_task)

    def predict(self, X: Any, task: Any = None) -> Column:
        """The predictive mean."""
        tasks = self._read_query(X, task)
        return queries.predict(self.model_, tasks)[:, 0]

    def predict_interval(
        self, X: Any, task: Any = None, level: float = 0.9
    ) -> Float[Array, "rows 2"]:
        """A central interval for a new target, noise included."""
        return self.predict_quantiles(X, task, read_tails(level))

    def predict_quantiles(
        self, X: Any, task: Any = None, quantiles: Any = (0.1, 0.5, 0.9)
    ) -> Float[Array, "rows quantiles"]:
        """Quantiles of a new target."""
        levels = np.atleast_1d(np.asarray(quantiles, float))
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be numbers between 0 and 1, not {quantiles!r}.")
        tasks = self._read_query(X, task)
        return queries.predict(self.model_, tasks, levels)

    def predict_draws(
        self, X: Any, task: Any = None, count: int = 100, random_state: Any = 0
    ) -> Float[Array, "rows count"]:
        """Draws of a new target for each row. They are independent between rows."""
        check_count("count", count, 1, 1000)
        tasks = self._read_query(X, task)
        levels = check_random_state(random_state).uniform(1e-6, 1 - 1e-6, (tasks.num_rows, count))
        return queries.predict(self.model_, tasks, levels)

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """R² on the labeled rows within each task, averaged over the tasks whose y varies."""
        return task_scorer("r2")(self, X, y, task, sample_weight)

    @property
    def column_kinds_(self) -> dict[Any, str]:
        check_is_fitted(self)
        kinds = self.table_kinds_
        names = getattr(self, "feature_names_in_", range(kinds.width))
        return {
            name: kinds.special.get(j, "number")
            for j, name in enumerate(names)
            if j not in kinds.apart
        }

    def _chosen_kinds(self) -> dict[Any, str]:
        named = () if self.categorical_features is None else self.categorical_features
        chosen = dict.fromkeys([named] if isinstance(named, str) else named, "category")
        chosen |= self.column_kinds or {}
        return (
            chosen if self.exposure_column is None else chosen | {self.exposure_column: "ignored"}
        )

    def _rows(self, X: Any, task: Any) -> Tasks:
        if hasattr(self, "n_features_in_") and tables.as_table(X).shape[1:] != (
            self.table_kinds_.width,
        ):
            tables.checked_table(X)
            self._check_columns(X)
        tasks = read_rows(X, task, self.task_column, self.id_column, True, self.table_kinds_.read)
        if self.exposure_column is None:
            return tasks
        return dataclasses.replace(tasks, exposure=read_exposure(X, self.exposure_column))

    def _checked(self, tasks: Tasks, X: Any, sample_weight: Any) -> Tasks:
        check_aligned(X=X, sample_weight=sample_weight)
        if self.target == "count":
            check_counts(tasks.labels)
        return dataclasses.replace(tasks, weights=read_weights(sample_weight, tasks.num_rows))

    def _keep(self, model: regression.RegressionModel) -> Self:
        if model.failed:
            warn(
                "The fit stopped early on a step that was not finite, so predictions may be rough. "
                "Look for extreme targets or weights, or fit within jax.enable_x64().",
                ConvergenceWarning,
            )
        self.model_, self.tasks_, self.sharing_ = model, model.labeled.ids, model.task_correlations
        return self


SCHEMAS = (for_estimator("adaptive_regressor", AdaptiveMTLRegressor),)
