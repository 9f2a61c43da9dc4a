"""What the two adaptive estimators share: reading any table, fitting, and the labelling loop."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax import adaptive
from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.adaptive import additive, fitting
from ssmtl_jax.adaptive.inputs.training import Recipe
from ssmtl_jax.adaptive.inspection import importance, structure
from ssmtl_jax.adaptive.predicting.draws import draw_labels
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.columns.base import Cells
from ssmtl_jax.columns.category import Group
from ssmtl_jax.columns.table import IGNORED, NUMBER, recognize
from ssmtl_jax.columns.unused import Ignored
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import check_aligned, read_weights
from ssmtl_jax.data.groups import read_groups
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.matrices import with_label_matrix
from ssmtl_jax.data.settings import check_choice, check_count
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.data.weights import WEIGHT_KINDS
from ssmtl_jax.estimators.any_table import AnyTableEstimator
from ssmtl_jax.relations.groupings import TASK

_MOST_DRAWS = 10_000
_SHOWN = "features likelihood sharing strength scale weight log_evidence loo_log_likelihood"


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveEstimator(AnyTableEstimator):
    config: additive.Config | None = None
    terms: Any = None
    default_terms: bool = True
    solver: additive.Solver | None = None
    id_column: Any = None
    views: Any = None
    weight_kind: str = "auto"

    if TYPE_CHECKING:
        model_: adaptive.AdaptiveModel = dataclasses.field(init=False)

    _infers_new_tasks = True
    _starts_without_labels = True
    _takes_groupings = True
    _takes_label_matrices = True

    @public_call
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

        `y` may also be (rows, outputs). For `sample_weight`, see the setting `weight_kind`.
        With no label, or one class so far, the model is ready to `suggest` and `update`.
        """
        self._check_settings()
        with self._all_or_nothing():
            views, y = self._decide_columns(X, self.views, task), self._first_numbers(y)
            tasks = self._read_training(X, self._first_part(y), task, row_ids)
            tasks = self._checked(tasks, X, y, sample_weight)
            recipe = dataclasses.replace(
                self._recipe(y, tasks),
                config=self.config or additive.Config(),
                terms=tuple(self._located(term, X) for term in self.terms or ()),
                has_default_terms=self.default_terms,
                solver=self.solver,
                weight_kind=self.weight_kind,
            )
            training = fitting.gather(
                self._key(), tasks, self.table_kinds_.among_features(), recipe, views
            )
            return self._keep(fitting.learn(training), tasks)

    @public_call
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
        """Add, correct or withdraw labels, or add rows, tasks and classes.

        Give a new task with its unlabeled rows. A blank in `y` never takes a label back, and
        without `sample_weight` a known row keeps its weight.

        Args:
            row_ids: (rows,), which row is which within its task.
            mode: "add" takes each label as that of a new row. "correct" changes the labels of
                rows that have one, and "withdraw" takes them back. "replace" keeps these labels
                and no others. "auto" corrects the rows that it knows, adds the rest, and raises if
                a row may be either; see `adaptive.update`.
        """
        check_is_fitted(self)
        with self._all_or_nothing():
            self._decide_silent_columns(X)
            y = self._numbers(y, settles=True)
            tasks = self._read_as_fitted(X, y, task, sample_weight, row_ids)
            model = self._ready_for(y, tasks, mode)
            model = adaptive.update(model, tasks, mode=mode, progress=self.progress)
            return self._keep(model, tasks)

    @public_call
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
        goal: str = "predictions",
        of_class: Any = None,
        by: Any = None,
    ) -> Any:
        """Positions of the rows of `X` to label next, as a diverse batch, the best first.

        For a label matrix they are (count, 2): each cell's row and output.
        Rows whose labels the model holds are skipped. It knows them as `update` does.

        Args:
            count: One budget for all tasks, or with `per_task` the number for each.
            exclude: Rows that you passed over, as positions or a mask. For a label matrix, cells.
            return_gain: Whether to also return each label's gain.
            goal: "predictions" cuts the variance of all predictions, and "means" that of
                `explain.group_means`. A gain is the share of it that a label should take away.
                "highest" and "lowest" seek such labels. A gain is then the label that is expected,
                or the probability of the class.
            of_class: The class that those three goals are about. Of two, it is the second.
            by: For "means", the groups as `group_means` takes them.
        """
        check_aligned(X=X, exclude=exclude)
        tasks = self._read_labels(X, None, task, row_ids)
        options = {"per_task": per_task, "exclude": exclude, "return_gain": return_gain}
        groups = None if by is None else read_groups(by, X, tasks.num_rows)[1]
        options |= {"goal": goal, "of_class": of_class, "groups": groups}
        return adaptive.suggest(self.model_, tasks, count, **options)

    def encode(self, X: Any, task: Any = None) -> tuple[Float[Array, "rows encoded"], Positions]:
        """The two arrays that `predictor()` takes: `x`, and each task's position in `tasks_`.

        `x` has the columns of `column_kinds_`, in their order. Numbers are in their own units, and
        a blank is NaN. A level is a whole number. What stands for texts follows the columns, and
        for a label matrix which labeled row each is. Encode again after an `update`.
        """
        tasks = self._read_query(X, task)
        return Query(self.model_, tasks).encode(np.arange(tasks.num_rows))[:2]

    def predictor(self) -> adaptive.Predictor:
        """The fitted model as a JAX function and a pytree.

        Example:
            >>> import jax
            >>> from ssmtl_jax.estimators import AdaptiveMTLRegressor
            >>> X = np.linspace(0, 100, 40)[:, None]
            >>> model = AdaptiveMTLRegressor().fit(X, 3 * X[:, 0])
            >>> x, position = model.encode([[50.0]])
            >>> round(float(jax.grad(lambda x: model.predictor()(x, position)[0])(x)[0, 0]))
            3
        """
        check_is_fitted(self)
        return self.model_.predictor

    @public_call
    def _draw_labels(self, X: Any, task: Any, count: int, random_state: Any) -> Array:
        """(rows, outputs, count)."""
        check_count("count", count, 1, _MOST_DRAWS)
        tasks = self._read_query(X, task)
        key = jax.random.key(check_random_state(random_state).randint(2**31 - 1))
        return draw_labels(Query(self.model_, tasks), key, count)

    def _as_fitted(self, values: Float[Array, "rows outputs ..."]) -> Array:
        """Without the axis for the outputs, unless the labels were a matrix."""
        return values if hasattr(self, "outputs_") else values[:, 0]

    @property
    def feature_importances_(self) -> Float[Array, " columns"]:
        check_is_fitted(self)
        self._require(bool(self.model_.candidates), "labels")
        return importance.Swaps.among_labels(self.model_, self.table_kinds_.among_features()).shares

    @property
    def candidates_(self) -> list[dict[str, Any]]:
        check_is_fitted(self)
        return [{name: getattr(c, name) for name in _SHOWN.split()} for c in self.model_.candidates]

    @property
    def terms_(self) -> list[additive.Term]:
        check_is_fitted(self)
        self._require(bool(self.model_.candidates), "labels")
        return list(self.model_.processes[0][1].covariance.terms)

    @property
    def output_correlations_(self) -> Float[Array, "outputs outputs"]:
        self._require(hasattr(self, "outputs_"), "a y of several columns")
        return structure.output_correlations(self.model_)

    @property
    def grouping_scales_(self) -> dict[Any, float]:
        check_is_fitted(self)
        self._require(bool(self.model_.candidates), "labels")
        names, first = list(self.column_kinds_), self.task_column
        if self.model_.training.prepared.groupings or isinstance(first, list):
            first = next(iter(first))
        first = "task" if first is None else first
        groupings = [
            tuple(first if column == TASK else names[column] for column in grouping)
            for grouping in self.model_.training.prepared.groupings
        ]
        keys = [first, *(own[0] if len(own) == 1 else own for own in groupings)]
        return dict(zip(keys, structure.grouping_scales(self.model_).tolist(), strict=True))

    @property
    def views_(self) -> list[Any]:
        features = self.model_.training.prepared.features
        self._require(features.has_views, "views")
        return [view.name for view in features.views]

    @property
    def view_weights_(self) -> Float[Array, " views"]:
        self._require(hasattr(self, "views_"), "views")
        return structure.view_weights(self.model_)

    def _ready_for(self, y: Any, tasks: Tasks, mode: Mode) -> adaptive.AdaptiveModel:
        """The model that is to take these labels."""
        return self.model_

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise AttributeError(f"This attribute needs a fit with {what}.")

    def _check_settings(self) -> None:
        if not isinstance(self.config, additive.Config | None):
            raise ValueError(f"config must be an adaptive.additive.Config, not {self.config!r}.")
        terms = [] if self.terms is None else self.terms
        if not isinstance(terms, list | tuple) or not all(
            isinstance(t, additive.Term) for t in terms
        ):
            raise ValueError(
                f"terms must be a list such as [Term(kernel, columns=[...])], not {terms!r}."
            )
        if not isinstance(self.solver, additive.Solver | None):
            raise ValueError(f"solver must be an adaptive.additive.Solver, not {self.solver!r}.")
        check_choice("default_terms", self.default_terms, (True, False))
        check_choice("weight_kind", self.weight_kind, WEIGHT_KINDS)

    def _recipe(self, y: Any, tasks: Tasks) -> Recipe:
        """With what is particular to the target."""
        raise NotImplementedError

    def _first_part(self, y: Any) -> Any:
        """Of labels that have several."""
        return y

    def _located(self, term: additive.Term, X: Any) -> additive.Term:
        """With its columns as positions among the features."""
        kinds, names, places = self.table_kinds_, tables.checked_table(X)[1], []
        for column in term.columns or ():
            j = tables.find_column(column, names, kinds.width, f"The term {term.title!r}")
            if j in kinds.apart or kinds[j].has_levels or isinstance(kinds[j], Ignored):
                kind = "a task or an id" if j in kinds.apart else f"of the kind {kinds[j].name!r}"
                raise ValueError(
                    f"The term {term.title!r} needs numbers, but column {column!r} is {kind}. For "
                    "numbers that only your terms are to see, give it the kind 'termsonly'."
                )
            places.append(kinds.feature_number(j))
        return dataclasses.replace(term, columns=term.columns and places)

    def _decide_silent_columns(self, X: Any) -> None:
        """Decide again the kind of each column that has said nothing so far, but now does.

        It was blank throughout, or was ignored as no value recurred.
        """
        (table, names), kinds = tables.checked_table(X), self.table_kinds_
        if (
            is_sparse(table)
            or table.shape[1] != kinds.width
            or (names is None and table.dtype != object)
        ):
            return
        if names is not None:
            self._check_columns(X)
        prepared, special = self.model_.training.prepared, dict(kinds.special)
        is_blank = prepared.kinds.is_blank(
            prepared.sample.features, np.arange(prepared.kinds.width)
        )
        settled = {*kinds.apart, *kinds.positions(Group), *self._chosen_kinds(X, self.views)}
        for j in set(range(kinds.width)) - settled:
            was_blank = len(is_blank) and is_blank[:, kinds.feature_number(j)].all()
            if was_blank or kinds[j] == IGNORED:
                cells = Cells(tables.column_at(table, j), repr(j))
                if cells.first is None:
                    continue
                if was_blank or 2 * len(cells.distinct[0]) <= table.shape[0]:
                    special[j] = recognize(table, j, names, self._kinds_to_try())
        changed = dataclasses.replace(
            kinds, special={j: k for j, k in special.items() if k != NUMBER}
        )
        if changed != kinds:
            self.table_kinds_, self.model_ = (
                changed,
                fitting.with_kinds(self.model_, changed.among_features()),
            )

    def _read_as_fitted(
        self, X: Any, y: Any, task: Any, sample_weight: Any = None, row_ids: Any = None
    ) -> Tasks:
        """Rows for a fitted model, with all parts of their labels."""
        tasks = self._read_labels(X, self._first_part(y), task, row_ids)
        return self._checked(tasks, X, y, sample_weight)

    def _read_labels(self, X: Any, y: Any, task: Any, row_ids: Any) -> Tasks:
        if not hasattr(self, "outputs_"):
            return super()._read_labels(X, y, task, row_ids)
        check_aligned(X=X, y=y, task=task)
        tasks = self._read_query(X, task, y=None, row_ids=row_ids)
        return with_label_matrix(tasks, y, self.unlabeled, self._regression, self.model_.labeled)

    def _read_query(self, X: Any, task: Any, **labels: Any) -> Tasks:
        if hasattr(self, "outputs_") and not labels:
            labels = {"y": None, "row_ids": None}  # Ids say whose known outputs are whose.
        return super()._read_query(X, task, **labels)

    def _checked(self, tasks: Tasks, X: Any, y: Any, sample_weight: Any) -> Tasks:
        if sample_weight is None:
            return tasks
        check_aligned(X=X, sample_weight=sample_weight)
        return dataclasses.replace(tasks, weights=read_weights(sample_weight, tasks.num_rows))

    def _keep(self, model: adaptive.AdaptiveModel, tasks: Tasks) -> Self:
        if not all(c.converged for c in model.candidates if c.weight > 0):
            warn(
                "The fit stopped early on a step that was not finite, so predictions may be rough. "
                "Look for extreme targets or weights, or fit within jax.enable_x64().",
                ConvergenceWarning,
            )
        self.model_ = model
        self.tasks_, self.sharing_ = model.labeled.ids, model.task_correlations
        return self
