"""The adaptive model for numbers and counts, on tables as they come."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_random_state

from ssmtl_jax._core.shapes import Array
from ssmtl_jax._scoring import task_scorer
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.predictions import predict_numbers
from ssmtl_jax.data.kinds import read_exposure
from ssmtl_jax.data.settings import check_choice, check_count, read_tails
from ssmtl_jax.data.targets import check_counts
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.adaptive_base import AdaptiveEstimator
from ssmtl_jax.storage.records import for_estimator


@dataclasses.dataclass(eq=False, repr=False)
class AdaptiveMTLRegressor(RegressorMixin, AdaptiveEstimator):
    """The model of `AdaptiveMTLClassifier`, for numbers and counts.

    It has the same settings and attributes, less those about classes, and these.

    Args:
        target: "real", "count", or an `adaptive.additive.Family` of your own.
        exposure_column: For counts, the column that holds each row's time or size at risk.

    Example:
        >>> X = [["oak", 1.0], ["ash", 2.0], ["oak", None], ["ash", 4.0], ["oak", 5.0]]
        >>> model = AdaptiveMTLRegressor().fit(X, [1.0, 2.1, None, 3.9, 5.2], list("aabbb"))
        >>> model.column_kinds_, bool(2 < model.predict([["elm", 3.0]], "a")[0] < 4)
        ({0: 'category', 1: 'number'}, True)
    """

    target: Any = "real"
    _: dataclasses.KW_ONLY
    exposure_column: Any = None

    _regression = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.target == "count"
        return tags

    def predict(self, X: Any, task: Any = None) -> Float[Array, "rows ..."]:
        """The predictive mean. With a label matrix, each method's second axis is the outputs."""
        tasks = self._read_query(X, task)
        return predict_numbers(self.model_, tasks)[..., 0]

    def predict_interval(
        self, X: Any, task: Any = None, level: float = 0.9
    ) -> Float[Array, "rows ... 2"]:
        """A central interval for a new target, noise included."""
        return self.predict_quantiles(X, task, read_tails(level))

    def predict_quantiles(
        self, X: Any, task: Any = None, quantiles: Any = (0.1, 0.5, 0.9)
    ) -> Float[Array, "rows ... quantiles"]:
        """Quantiles of a new target."""
        levels = np.atleast_1d(np.asarray(quantiles, float))
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be numbers between 0 and 1, not {quantiles!r}.")
        tasks = self._read_query(X, task)
        return predict_numbers(self.model_, tasks, levels)

    def predict_draws(
        self, X: Any, task: Any = None, count: int = 100, random_state: Any = 0
    ) -> Float[Array, "rows ... count"]:
        """Draws of a new target for each row. They are independent between rows and outputs."""
        check_count("count", count, 1, 1000)
        tasks = self._read_query(X, task)
        shape = tasks.num_rows, *self.model_.labeled.labels.shape[1:], count
        levels = check_random_state(random_state).uniform(1e-6, 1 - 1e-6, shape)
        return predict_numbers(self.model_, tasks, levels)

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """R² on the labeled rows within each task, averaged over the tasks whose y varies."""
        return task_scorer("r2")(self, X, y, task, sample_weight)

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.target, additive.Family):
            check_choice("target", self.target, ("real", "count"))
        if self.exposure_column is not None and self.target == "real":
            raise ValueError("An exposure is for counts. Pass target='count' too.")

    def _target(self, y: Any, tasks: Tasks) -> Any:
        return self.target

    def _chosen_kinds(self) -> dict[Any, str]:
        exposure = {} if self.exposure_column is None else {self.exposure_column: "ignored"}
        return super()._chosen_kinds() | exposure

    def _rows(self, X: Any, task: Any) -> Tasks:
        tasks = super()._rows(X, task)
        if self.exposure_column is None:
            return tasks
        return dataclasses.replace(tasks, exposure=read_exposure(X, self.exposure_column))

    def _checked(self, tasks: Tasks, X: Any, sample_weight: Any) -> Tasks:
        if self.target == "count":
            check_counts(tasks.labels)
        return super()._checked(tasks, X, sample_weight)


SCHEMAS = (for_estimator("adaptive_regressor", AdaptiveMTLRegressor),)
