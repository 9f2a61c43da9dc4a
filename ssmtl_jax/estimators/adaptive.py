"""The adaptive model for classes, on tables as they come."""

import copy
import dataclasses
import functools
from typing import Any, Self

import numpy as np
from jaxtyping import Shaped
from scipy.special import expit, ndtri

from ssmtl_jax import adaptive
from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.shapes import Array
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.adaptive import additive, fitting
from ssmtl_jax.adaptive.inputs.training import Recipe
from ssmtl_jax.adaptive.predicting.predictions import class_probabilities, predict_classes
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.matrices import declared_orders, output_ranks, side_by_side
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.data.targets import class_ranks, recode, with_ordered_classes
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.adaptive_base import AdaptiveEstimator
from ssmtl_jax.estimators.base import MultitaskClassifier
from ssmtl_jax.storage.records import for_estimator

_MOST_KEPT_ENTRIES = 2**23  # A table of fewer is scored only once its scores are asked for.


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdaptiveMTLClassifier(MultitaskClassifier, AdaptiveEstimator):
    """An additive Gaussian process over the columns and the tasks, which needs no tuning.

    Columns may hold numbers, categories, dates, free text and blanks. It finds which of them
    matter, which tasks to relate (from their rows and from their labels), and how strongly. A task
    that was not in the fit is placed by the rows that are given for it, so predict them together.

    Args:
        ordered: True if the classes are in their sorted order, or a list of them in order. By
            default they are ordered only if `y` is an ordered categorical.
        categorical_features: Numeric columns that are really categories or ids.
        family: An `adaptive.additive.Family` of your own, whose labels are the numbers 0, 1, ...
            of the classes: in their order if they have one, and otherwise sorted.
        column_kinds: Overrides, as a dict from a column to "number", "category", "text",
            "ignored", "termsonly" or a `ColumnKind`. Columns are names, or positions in X as given.
            Or a list of `ColumnKind`s, which are tried on each column before the built-in ones.
        terms: A list of `adaptive.additive.Term`s, which join the default ones.
        default_terms: False leaves those out, so that `terms` is the whole model.
        solver: An `adaptive.additive.Solver`. Default: the one that suits the number of labels.
        config: An `adaptive.additive.Config`. Default: the tuned one.
        views: A list of column lists, or a dict of them by name. Each view's weight is learnt. A
            row lacks a view that is blank in all its columns. Columns in no view are not used.
        weight_kind: "counts" takes a `sample_weight` of 2 for two labels. "relative" weights, such
            as a survey's, may have any scale. "auto" takes whole numbers for counts, and others for
            relative.
        task_column: The name or position of the column of X that holds the task. Or a list of
            groupings, nested or crossed, of which the first is the task.
        id_column: The name or position of the row ids, which say which row is which within its
            task. Or pass `row_ids` to `fit`, `update` and `suggest`.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the subsamples of rows.

    Attributes:
        tasks_: (tasks,), the sorted task ids.
        classes_: (classes,), sorted, whatever `ordered` says, and then `unseen_classes_`. For a
            label matrix, it and `label_distributions_` are lists by output.
        unseen_classes_: Those that `ordered` names, but no label has yet. A label matrix has none.
        column_kinds_: What each column was taken for.
        feature_importances_: (columns,), for those of `column_kinds_`. They sum to one, and are
            computed on each access; see `explain.importances`.
        sharing_: (tasks, tasks), the correlations between the tasks' rules, whatever their levels.
        candidates_: What was compared and chosen: a dict for each `adaptive.Candidate`, the
            heaviest first. `pandas.DataFrame(model.candidates_)` shows it as a table.
        terms_: The heaviest candidate's `Term`s, with their kernels' fields as learnt.
        label_distributions_: (rows, classes), for the rows of the last `fit` or `update`.
        outputs_: For a label matrix, its columns' names or positions.
        output_correlations_: (outputs, outputs), between the latent values of a row's outputs.
        grouping_scales_: With several groupings, how far each one's levels differ: a dict of
            standard deviations of the latent value. A pair of names stands for their combinations.
        views_: The views' names or numbers, and
        view_weights_: (views,), their shares of the rules' variance.
        model_: The `adaptive.AdaptiveModel`.

    Example:
        >>> X, task = [[-1.0], [1.0], [-2.0], [2.0]], ["a", "a", "b", "b"]
        >>> model = AdaptiveMTLClassifier().fit(X, ["no", "yes", None, None], task)
        >>> model.predict(X, task).tolist()
        ['no', 'yes', 'no', 'yes']
    """

    ordered: Any = None
    family: additive.Family | None = None

    @public_call
    def predict_interval(self, X: Any, task: Any = None, level: float = 0.9) -> Any:
        """A central interval (rows, 2) for the probability of the second class.

        With more classes it is (rows, classes, 2), for each class against the rest. A label matrix
        gives a list of them by output.
        """
        tasks, found = self._read_query(X, task), []
        for _, mean, deviation in predict_classes(self.model_, tasks):
            bounds = expit(mean[..., None] + deviation[..., None] * ndtri(read_tails(level)))
            found.append(bounds[:, 0] if bounds.shape[1] == 1 else bounds)
        return _one_or_all(found)

    def predict_draws(
        self, X: Any, task: Any = None, count: int = 100, random_state: Any = 0
    ) -> Shaped[Array, "rows ... count"]:
        """Joint draws of each row's class. Rows share the model's doubt, as in a count of them."""
        positions = self._draw_labels(X, task, count, random_state).swapaxes(0, 1)
        pairs = zip(self.model_.labeled.output_classes, positions, strict=True)
        return self._as_fitted(side_by_side([classes[drawn] for classes, drawn in pairs]))

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.family, additive.Family | None):
            raise ValueError(f"family must be an adaptive.additive.Family, not {self.family!r}.")

    def _read_training(self, X: Any, y: Any, task: Any, row_ids: Any = None) -> Tasks:
        tasks = super()._read_training(X, y, task, row_ids)
        self.__dict__.pop("unseen_classes_", None)
        if tasks.outputs is not None:
            return tasks
        self.classes_ = self._with_unseen(tasks.classes)
        return dataclasses.replace(tasks, classes=self.classes_)

    def _with_unseen(self, seen: np.ndarray) -> np.ndarray:
        classes = with_ordered_classes(seen, self.ordered, self.unlabeled)
        self.unseen_classes_ = classes[len(seen) :].tolist()
        return classes

    def _recipe(self, y: Any, tasks: Tasks) -> Recipe:
        self.declared_orders_ = declared_orders(y)
        return Recipe("classes", self._ranks(tasks), self.family)

    def _ranks(self, tasks: Tasks) -> tuple[tuple[int, ...], ...] | None:
        if tasks.outputs is not None:
            return output_ranks(self.ordered, self.declared_orders_, tasks)
        ranks = class_ranks(self.ordered, self.declared_orders_.get(None), tasks.classes)
        return (ranks,) if ranks else None

    def _ready_for(self, y: Any, tasks: Tasks, mode: Mode) -> adaptive.AdaptiveModel:
        classes = fitting.known_classes(self.model_, tasks, self.unlabeled)
        has_more = _count(classes) > _count(self.model_.labeled.classes)
        if has_more and mode == "withdraw":
            raise ValueError("y holds a class that no label has, so there is none to withdraw.")
        if tasks.outputs is None:
            is_seen = ~np.isin(classes, getattr(self, "unseen_classes_", []))
            is_seen[recode(np.arange(len(tasks.classes)), tasks.classes, classes)] = True
            classes = self._with_unseen(classes[is_seen])
            has_more = not np.array_equal(classes, self.classes_)
        if not has_more:
            return self.model_
        self.declared_orders_ = self.declared_orders_ | declared_orders(y)
        self.classes_ = classes if tasks.outputs is None else list(classes)
        ranks = self._ranks(dataclasses.replace(tasks, classes=classes))
        return fitting.with_classes(self.model_, classes, ranks)

    def _keep(self, model: adaptive.AdaptiveModel, tasks: Tasks) -> Self:
        super()._keep(model, tasks)
        self.__dict__.pop("label_distributions_", None)
        self.__dict__.pop("_last_rows", None)
        if model.candidates and tasks.features.size > _MOST_KEPT_ENTRIES:
            self.label_distributions_ = self._probabilities(tasks)
        elif model.candidates:
            self._last_rows = copy.deepcopy(tasks)  # They may be views of the caller's arrays.
        return self

    @functools.cached_property
    def label_distributions_(self) -> Any:
        self._require(hasattr(self, "_last_rows"), "labels of two classes")
        return self._probabilities(self._last_rows)

    def _stored_attributes(self) -> dict[str, Any]:
        late = {}
        if hasattr(self, "_last_rows"):
            late = {"label_distributions_": self.label_distributions_}
        return {name: v for name, v in vars(self).items() if name != "_last_rows"} | late

    @public_call
    def _probabilities(self, tasks: Tasks) -> Any:
        if len(self.classes_) == 1:
            warn(f"All labels so far are {self.classes_.item(0)!r}, so each row gets that.")
            return np.ones((tasks.num_rows, 1))
        return _one_or_all(class_probabilities(self.model_, tasks))


def _count(classes: Any) -> int:
    return sum(map(len, classes)) if isinstance(classes, tuple) else len(classes)


def _one_or_all(by_output: list[np.ndarray]) -> Any:
    return by_output[0] if len(by_output) == 1 else by_output


SCHEMAS = (for_estimator("adaptive_classifier", AdaptiveMTLClassifier),)
