"""The estimator that needs no tuning."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, ndtri
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax import adaptive
from ssmtl_jax._core.shapes import (
    Array,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.base import MultitaskClassifier
from ssmtl_jax.storage.records import for_estimator

_SHOWN = (
    "features",
    "sharing",
    "strength",
    "scale",
    "weight",
    "log_evidence",
    "loo_log_likelihood",
)


@dataclasses.dataclass(eq=False, repr=False)
class AdaptiveMTLClassifier(MultitaskClassifier):
    """An average of multitask logistic models, weighted by the training labels alone.

    It finds which features to use (linear, RBF or manifold), which tasks to relate (from their
    rows and from their labels), and how strongly. Features need no scaling. A task that was not
    in the fit is inferred from the rows that are given for it, so predict them together.

    Args:
        task_column: The name or position of the column of X that holds the task.
        id_column: The same for the row ids, which say which row is which within its task. Or
            pass `row_ids` to `fit`, `update` and `suggest`.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the subsamples of rows.

    Attributes:
        tasks_: (tasks,), the sorted task ids.
        classes_: (classes,).
        sharing_: (tasks, tasks), the correlations between the tasks' weights.
        candidates_: What was compared and chosen: a dict for each `adaptive.Candidate`, the
            heaviest first. `pandas.DataFrame(model.candidates_)` shows it as a table.
        label_distributions_: (rows, classes), for the rows of the last `fit` or `update`.
        model_: The `adaptive.AdaptiveModel`.

    Example:
        >>> X, task = [[-1.0], [1.0], [-2.0], [2.0]], ["a", "a", "b", "b"]
        >>> model = AdaptiveMTLClassifier().fit(X, ["no", "yes", None, None], task)
        >>> model.predict(X, task).tolist()
        ['no', 'yes', 'no', 'yes']
    """

    _: dataclasses.KW_ONLY
    id_column: Any = None

    _infers_new_tasks = True

    def fit(self, X: Any, y: Any, task: Any = None, *, row_ids: Any = None) -> Self:
        """Fit on `X` (rows, columns), `y` (rows,) with NaN or None for no label, and `task`."""
        with self._all_or_nothing():
            tasks = self._read_training(X, y, task, row_ids)
            return self._keep(adaptive.fit(self._key(), tasks, progress=self.progress), tasks)

    def update(
        self, X: Any, y: Any = None, task: Any = None, *, row_ids: Any = None, mode: Mode = "auto"
    ) -> Self:
        """Add, correct or withdraw labels, or add tasks, keeping the features of the fit.

        Give a new task with its unlabeled rows. A blank in `y` never takes a label back.

        Args:
            row_ids: (rows,), which row is which within its task.
            mode: "add" takes each label as that of a new row. "correct" changes the labels of
                rows that have one, and "withdraw" takes them back. "replace" keeps these labels
                and no others. "auto" corrects the rows that it knows, and adds the rest; see
                `adaptive.update`.
        """
        tasks = self._read_labels(X, y, task, row_ids)
        model = adaptive.update(self.model_, tasks, mode=mode, progress=self.progress)
        with self._all_or_nothing():
            return self._keep(model, tasks)

    def suggest(
        self,
        X: Any,
        task: Any = None,
        *,
        count: int = 1,
        per_task: bool = False,
        row_ids: Any = None,
    ) -> Int[Array, " count"]:
        """Positions of the rows of `X` to label next, as a diverse batch, the best first.

        `count` is one budget for all tasks, or with `per_task` the number for each. Rows whose
        labels the model holds are skipped. It knows them as `update` does.
        """
        tasks = self._read_labels(X, None, task, row_ids)
        return adaptive.suggest(self.model_, tasks, count, per_task=per_task)

    def predict_interval(
        self, X: Any, task: Any = None, level: float = 0.9
    ) -> Float[Array, "rows ... 2"]:
        """A central interval for the probability of the second class.

        With more classes it is (rows, classes, 2), for each class against the rest.
        """
        tasks = self._read_query(X, task)
        _, mean, deviation = adaptive.predict(self.model_, tasks)
        bounds = expit(mean[..., None] + deviation[..., None] * ndtri(read_tails(level)))
        return bounds[:, 0] if bounds.shape[1] == 1 else bounds

    @property
    def candidates_(self) -> list[dict[str, Any]]:
        check_is_fitted(self)
        return [{name: getattr(c, name) for name in _SHOWN} for c in self.model_.candidates]

    def _keep(self, model: adaptive.AdaptiveModel, tasks: Tasks) -> Self:
        if not all(c.converged for c in model.candidates if c.weight > 0):
            warn(
                "A model in the average did not converge, so probabilities may be rough. Look for "
                "extreme values in X, or fit within jax.enable_x64().",
                ConvergenceWarning,
            )
        self.label_distributions_ = adaptive.predict(model, tasks).probabilities
        self.model_, self.tasks_, self.sharing_ = model, model.labeled.ids, model.task_correlations
        return self

    def _probabilities(self, tasks: Tasks) -> np.ndarray:
        return adaptive.predict(self.model_, tasks).probabilities


SCHEMAS = (for_estimator("adaptive_classifier", AdaptiveMTLClassifier),)
