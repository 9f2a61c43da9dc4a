"""The adaptive model for classes, on tables as they come."""

import dataclasses
from typing import Any, Self

import numpy as np
from scipy.special import expit, ndtri

from ssmtl_jax import adaptive
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.adaptive import fitting
from ssmtl_jax.adaptive.predictions import predict_classes
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.matrices import declared_orders, output_ranks
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.data.targets import class_ranks
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.adaptive_base import AdaptiveEstimator
from ssmtl_jax.estimators.base import MultitaskClassifier
from ssmtl_jax.storage.records import for_estimator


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
        column_kinds: Overrides, as a dict from a column to "number", "category", "text" or
            "ignored". Columns are names, or positions in X as given.
        config: An `adaptive.additive.Config`. Default: the tuned one.
        views: A list of column lists, or a dict of them by name. Each view's weight is learnt. A
            row lacks a view that is blank in all its columns. Columns in no view are not used.
        task_column: The name or position of the column of X that holds the task. Or a list of
            groupings, nested or crossed, of which the first is the task.
        id_column: The name or position of the row ids, which say which row is which within its
            task. Or pass `row_ids` to `fit`, `update` and `suggest`.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the subsamples of rows.

    Attributes:
        tasks_: (tasks,), the sorted task ids.
        classes_: (classes,), sorted, whatever `ordered` says. For a label matrix, this and
            `label_distributions_` are lists by output.
        column_kinds_: What each column was taken for.
        feature_importances_: (columns,), for those of `column_kinds_`. They sum to one, and are
            computed on each access; see `explain.importances`.
        sharing_: (tasks, tasks), the correlations between the tasks' rules, whatever their levels.
        candidates_: What was compared and chosen: a dict for each `adaptive.Candidate`, the
            heaviest first. `pandas.DataFrame(model.candidates_)` shows it as a table.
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

    def _target(self, y: Any, tasks: Tasks) -> Any:
        self.declared_orders_ = declared_orders(y)
        return self._ranks(tasks)

    def _ranks(self, tasks: Tasks) -> Any:
        declared = self.declared_orders_
        if tasks.outputs is not None:
            return output_ranks(self.ordered, declared, tasks) or "classes"
        return class_ranks(self.ordered, declared.get(None), tasks.classes) or "classes"

    def _ready_for(self, y: Any, tasks: Tasks, mode: Mode) -> adaptive.AdaptiveModel:
        classes = fitting.known_classes(self.model_, tasks, self.unlabeled)
        if _count(classes) == _count(self.model_.labeled.classes):
            return self.model_
        if mode == "withdraw":
            raise ValueError("y holds a class that no label has, so there is none to withdraw.")
        self.declared_orders_ = getattr(self, "declared_orders_", {}) | declared_orders(y)
        self.classes_ = classes if tasks.outputs is None else list(classes)
        target = self._ranks(dataclasses.replace(tasks, classes=classes))
        return fitting.with_classes(self.model_, classes, target)

    def _keep(self, model: adaptive.AdaptiveModel, tasks: Tasks) -> Self:
        super()._keep(model, tasks)
        self.__dict__.pop("label_distributions_", None)
        if model.candidates:
            self.label_distributions_ = self._probabilities(tasks)
        return self

    def _probabilities(self, tasks: Tasks) -> Any:
        if len(self.classes_) == 1:
            warn(f"All labels so far are {self.classes_.item(0)!r}, so each row gets that.")
            return np.ones((tasks.num_rows, 1))
        return _one_or_all([own.probabilities for own in predict_classes(self.model_, tasks)])


def _count(classes: Any) -> int:
    return sum(map(len, classes)) if isinstance(classes, tuple) else len(classes)


def _one_or_all(by_output: list[np.ndarray]) -> Any:
    return by_output[0] if len(by_output) == 1 else by_output


SCHEMAS = (for_estimator("adaptive_classifier", AdaptiveMTLClassifier),)
