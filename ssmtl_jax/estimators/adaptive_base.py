"""What the two adaptive estimators share: reading any table, fitting, and the labelling loop."""

import dataclasses
from typing import Any, Self

from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax import adaptive
from ssmtl_jax._core.shapes import Array
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.adaptive import additive, findings, fitting, importance
from ssmtl_jax.data.columns import check_aligned, read_weights
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.matrices import with_label_matrix
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.any_table import AnyTableEstimator
from ssmtl_jax.features.views import ViewMaps
from ssmtl_jax.relations.groupings import TASK

_SHOWN = "features sharing strength scale weight log_evidence loo_log_likelihood"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveEstimator(AnyTableEstimator):
    config: additive.Config | None = None
    id_column: Any = None
    views: Any = None

    _infers_new_tasks = True
    _starts_without_labels = True
    _takes_groupings = True
    _takes_label_matrices = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        task: Any = None,
        sample_weight: Any = None,
        *,
        row_ids: Any = None,
    ) -> Self:
        """Fit on `X` (rows, columns), `y` (rows,) with NaN or None for no label, and `task`.

        `y` may also be (rows, outputs). A label with a `sample_weight` of 2 counts as two labels.
        With no label, or one class so far, the model is ready to `suggest` and `update`.
        """
        self._check_settings()
        with self._all_or_nothing():
            views = self._decide_columns(X, self.views)
            tasks = self._checked(self._read_training(X, y, task, row_ids), X, sample_weight)
            kinds, config = self.table_kinds_.among_features(), self.config or additive.Config()
            model = fitting.start(self._key(), tasks, kinds, self._target(y, tasks), config, views)
            return self._keep(adaptive.update(model, tasks, progress=self.progress), tasks)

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
        """Add, correct or withdraw labels, or add tasks, keeping the features of the fit.

        Give a new task with its unlabeled rows. A new class is added too. A blank in `y` never
        takes a label back.

        Args:
            row_ids: (rows,), which row is which within its task.
            mode: "add" takes each label as that of a new row. "correct" changes the labels of
                rows that have one, and "withdraw" takes them back. "replace" keeps these labels
                and no others. "auto" corrects the rows that it knows, and adds the rest; see
                `adaptive.update`.
        """
        tasks = self._checked(self._read_labels(X, y, task, row_ids), X, sample_weight)
        with self._all_or_nothing():
            model = self._ready_for(y, tasks, mode)
            model = adaptive.update(model, tasks, mode=mode, progress=self.progress)
            return self._keep(model, tasks)

    def suggest(
        self,
        X: Any,
        task: Any = None,
        *,
        count: int = 1,
        per_task: bool = False,
        row_ids: Any = None,
        exclude: Any = None,
        return_gain: bool = False,
    ) -> Any:
        """Positions of the rows of `X` to label next, as a diverse batch, the best first.

        For a label matrix they are (count, 2): each cell's row and output.
        Rows whose labels the model holds are skipped. It knows them as `update` does.

        Args:
            count: One budget for all tasks, or with `per_task` the number for each.
            exclude: Rows that you passed over, as positions or a mask. For a label matrix, cells.
            return_gain: Whether to also return the share of the predictions' variance that each
                label is expected to take away.
        """
        check_aligned(X=X, exclude=exclude)
        tasks = self._read_labels(X, None, task, row_ids)
        options = {"per_task": per_task, "exclude": exclude, "return_gain": return_gain}
        return adaptive.suggest(self.model_, tasks, count, **options)

    @property
    def feature_importances_(self) -> Float[Array, " columns"]:
        check_is_fitted(self)
        self._require(bool(self.model_.candidates), "labels")
        return importance.shares(fitting.current(self.model_), self._kinds().among_features())

    @property
    def candidates_(self) -> list[dict[str, Any]]:
        check_is_fitted(self)
        return [{name: getattr(c, name) for name in _SHOWN.split()} for c in self.model_.candidates]

    @property
    def output_correlations_(self) -> Float[Array, "outputs outputs"]:
        self._require(hasattr(self, "outputs_"), "a y of several columns")
        return findings.output_correlations(self.model_)

    @property
    def grouping_scales_(self) -> dict[Any, float]:
        self._require(bool(self.model_.problem.prepared.groupings), "several task columns")
        names, first = list(self.column_kinds_), next(iter(self.task_column))
        groupings = [
            tuple(first if column == TASK else names[column] for column in grouping)
            for grouping in self.model_.problem.prepared.groupings
        ]
        keys = [first, *(own[0] if len(own) == 1 else own for own in groupings)]
        return dict(zip(keys, findings.grouping_scales(self.model_).tolist(), strict=True))

    @property
    def views_(self) -> list[Any]:
        maps = self.model_.problem.prepared.maps
        self._require(isinstance(maps, ViewMaps), "views")
        return [view.name for view in maps.views]  # type: ignore[union-attr]

    @property
    def view_weights_(self) -> Float[Array, " views"]:
        self._require(hasattr(self, "views_"), "views")
        return findings.view_weights(self.model_)

    def _ready_for(self, y: Any, tasks: Tasks, mode: Mode) -> adaptive.AdaptiveModel:
        """The model that is to take these labels."""
        return self.model_

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise AttributeError(f"This attribute needs a fit with {what}.")

    def _check_settings(self) -> None:
        if not isinstance(self.config, additive.Config | None):
            raise ValueError(f"config must be an adaptive.additive.Config, not {self.config!r}.")

    def _target(self, y: Any, tasks: Tasks) -> Any:
        """As `adaptive.targets.fit_coding` takes it."""
        raise NotImplementedError

    def _read_labels(self, X: Any, y: Any, task: Any, row_ids: Any) -> Tasks:
        if not hasattr(self, "outputs_"):
            return super()._read_labels(X, y, task, row_ids)
        check_aligned(X=X, y=y, task=task)
        tasks = self._read_query(X, task, y=None, row_ids=row_ids)
        return with_label_matrix(tasks, y, self.unlabeled, self._regression, self.model_.labeled)

    def _read_query(self, X: Any, task: Any, **labels: Any) -> Tasks:
        if hasattr(self, "outputs_") and not labels:
            labels = {"y": None, "row_ids": None}  # Ids say whose known outputs are whose.
        tasks = super()._read_query(X, task, **labels)
        if hasattr(self, "table_kinds_"):
            self.table_kinds_.warn_of_other_case(X, tasks.features, self.model_.labeled.features)
        return tasks

    def _checked(self, tasks: Tasks, X: Any, sample_weight: Any) -> Tasks:
        check_aligned(X=X, sample_weight=sample_weight)
        return dataclasses.replace(tasks, weights=read_weights(sample_weight, tasks.num_rows))

    def _keep(self, model: adaptive.AdaptiveModel, tasks: Tasks) -> Self:
        if not all(c.converged for c in model.candidates if c.weight > 0):
            warn(
                "The fit stopped early on a step that was not finite, so predictions may be rough. "
                "Look for extreme targets or weights, or fit within jax.enable_x64().",
                ConvergenceWarning,
            )
        self.model_, self.tasks_, self.sharing_ = model, model.labeled.ids, model.task_correlations
        return self
