"""The adaptive model for numbers and counts, on tables as they come."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax import adaptive
from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.shapes import Array
from ssmtl_jax._scoring import task_scorer
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.families.censored import OPEN
from ssmtl_jax.adaptive.inputs.likelihoods import LIKELIHOODS
from ssmtl_jax.adaptive.inputs.training import Recipe
from ssmtl_jax.adaptive.predicting.predictions import expectations, survival
from ssmtl_jax.adaptive.predicting.predictions import quantiles as quantiles_of
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.columns.table import EXPOSURE, read_exposure
from ssmtl_jax.data.columns import check_aligned
from ssmtl_jax.data.ledger import Mode
from ssmtl_jax.data.matrices import is_matrix, output_columns
from ssmtl_jax.data.settings import check_choice, read_tails
from ssmtl_jax.data.targets import check_for_codes, read_targets
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.adaptive_base import AdaptiveEstimator
from ssmtl_jax.storage.records import for_estimator


@dataclasses.dataclass(eq=False, repr=False)
class AdaptiveMTLRegressor(RegressorMixin, AdaptiveEstimator):
    """The model of `AdaptiveMTLClassifier`, for numbers and counts.

    It has the same settings and attributes, less those about classes, and these.

    Args:
        target: "real" mixes whichever suit the labels of "normal", "positive", "often_zero",
            "share", "robust" and "varying_noise", which can also be named. Or "count".
            Or, with two columns
            in `y`: "binomial" (successes, trials), "censored" (low, high, either of which may be
            infinite) or "measured" (estimate, standard error). Or an `adaptive.additive.Family`.
        exposure_column: For counts, the column that holds each row's time or size at risk.

    Attributes:
        likelihood_: That of the heaviest member, such as "positive" or "positive, robust".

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
        tags.target_tags.positive_only = self.target in ("count", "positive", "often_zero", "share")
        return tags

    @public_call
    def predict(self, X: Any, task: Any = None) -> Float[Array, "rows ..."]:
        """The predictive mean. With a label matrix, each method's second axis is the outputs."""
        tasks = self._read_query(X, task)
        return self._as_fitted(expectations(Query(self.model_, tasks))[..., 0])

    def predict_interval(
        self, X: Any, task: Any = None, level: float = 0.9
    ) -> Float[Array, "rows ... 2"]:
        """A central interval for a new target, noise included."""
        return self.predict_quantiles(X, task, read_tails(level))

    @public_call
    def predict_quantiles(
        self, X: Any, task: Any = None, quantiles: Any = (0.1, 0.5, 0.9)
    ) -> Float[Array, "rows ... quantiles"]:
        """Quantiles of a new target."""
        levels = np.atleast_1d(np.asarray(quantiles, float))
        if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be numbers between 0 and 1, not {quantiles!r}.")
        tasks = self._read_query(X, task)
        return self._as_fitted(quantiles_of(Query(self.model_, tasks), levels))

    @public_call
    def predict_survival(
        self, X: Any, task: Any = None, *, times: Any
    ) -> Float[Array, "rows ... times"]:
        """The probability that a new target is above each of `times`, whatever it measures."""
        values = np.atleast_1d(np.asarray(times, float))
        if values.ndim > 1 or not values.size or not np.isfinite(values).all():
            raise ValueError(f"times must be finite numbers, not {times!r}.")
        tasks = self._read_query(X, task)
        return self._as_fitted(survival(Query(self.model_, tasks), values))

    @property
    def likelihood_(self) -> str:
        check_is_fitted(self)
        self._require(bool(self.model_.candidates), "labels")
        return self.model_.problem.targets.name

    def predict_draws(
        self, X: Any, task: Any = None, count: int = 100, random_state: Any = 0
    ) -> Float[Array, "rows ... count"]:
        """Joint draws of a new target for each row, noise included.

        Rows share the model's doubt, so a sum over them has the spread that it should.
        """
        return self._as_fitted(self._draw_labels(X, task, count, random_state))

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """R² on the labeled rows within each task, averaged over the tasks whose y varies.

        Of trials, it is that of their rates. If a label is censored it is Somers' D, which is
        twice the concordance less one: the values that were seen would be a biased sample.
        """
        return task_scorer("r2")(self, X, y, task, sample_weight)

    def _label_ends(self, y: Any) -> Float[Array, "rows 2"] | None:
        """For scorers: where each value lies, if labels have several parts. NaN without a label."""
        if (parts := self._parts(y)) is None:
            return None
        columns = [read_targets(part, np.ones(len(part), bool), None) for part in parts]
        return LIKELIHOODS[self.model_.training.recipe.target].ends(np.column_stack(columns))

    def _check_settings(self) -> None:
        super()._check_settings()
        if not isinstance(self.target, additive.Family):
            check_choice("target", self.target, LIKELIHOODS)
        if (
            self.exposure_column is not None
            and self.target != "count"
            and isinstance(self.target, str)
        ):
            raise ValueError("An exposure is for counts. Pass target='count' too.")

    def _recipe(self, y: Any, tasks: Tasks) -> Recipe:
        return (
            Recipe(self.target)
            if isinstance(self.target, str)
            else Recipe("real", family=self.target)
        )

    def _ready_for(self, y: Any, tasks: Tasks, mode: Mode) -> adaptive.AdaptiveModel:
        # A few new labels alone would not show that one of them stands apart.
        for held, given in zip(
            self.model_.labeled.label_matrix.T, tasks.label_matrix.T, strict=True
        ):
            if mode in ("auto", "add", "correct"):
                check_for_codes(np.r_[held[~np.isin(held, given)], given], self.unlabeled)
        return self.model_

    def _named_kinds(self) -> dict[Any, Any]:
        exposure = {} if self.exposure_column is None else {self.exposure_column: EXPOSURE}
        return super()._named_kinds() | exposure

    def _parts(self, y: Any) -> list[Any] | None:
        """The columns of `y`, if the family's labels have several parts."""
        count = (
            LIKELIHOODS[self.target] if isinstance(self.target, str) else self.target
        ).num_parts
        if count == 1 or y is None:
            return None
        if not is_matrix(y) or np.shape(y)[1] != count:
            raise ValueError(f"y must have a column for each of the {count} parts of a label.")
        parts = [*output_columns(y, len(y)).values()]
        return [*map(_with_open_ends, parts)] if self.target == "censored" else parts

    def _first_part(self, y: Any) -> Any:
        return (self._parts(y) or [y])[0]

    def _rows(self, X: Any, task: Any) -> Tasks:
        tasks = super()._rows(X, task)
        if self.exposure_column is None:
            return tasks
        return dataclasses.replace(tasks, exposure=read_exposure(X, self.exposure_column))

    def _checked(self, tasks: Tasks, X: Any, y: Any, sample_weight: Any) -> Tasks:
        if parts := self._parts(y):
            check_aligned(X=X, y=y)
            further = np.column_stack(
                [read_targets(part, tasks.labeled, None) for part in parts[1:]]
            )
            if (lacks_one := np.isnan(further).any(axis=1) & tasks.labeled).any():
                raise ValueError(f"The label in row {lacks_one.argmax()} lacks one of its parts.")
            tasks = dataclasses.replace(tasks, further_parts=further)
        if isinstance(self.target, str):
            _check_possible(tasks, self.target)
        return super()._checked(tasks, X, y, sample_weight)


def _with_open_ends(ends: np.ndarray) -> np.ndarray:
    is_infinite = np.isin(ends, (-np.inf, np.inf))
    return np.where(is_infinite, np.where(ends == np.inf, OPEN, -OPEN), ends)


def _check_possible(tasks: Tasks, target: str) -> None:
    row, output = np.nonzero(tasks.has_label)
    y, likelihood = tasks.label_matrix[row, output, None], LIKELIHOODS[target]
    y = y if tasks.further_parts is None else np.c_[y, tasks.further_parts[row]]
    if len(y) and (is_bad := ~likelihood.allows(y)).any():
        raise ValueError(
            f"y is {', '.join(map('{:g}'.format, y[is_bad][0]))} in row {row[is_bad][0]}, but "
            f"for target={target!r} labels are {likelihood.rule}. If this value marks unlabeled "
            "rows, pass it as unlabeled=."
        )


SCHEMAS = (for_estimator("adaptive_regressor", AdaptiveMTLRegressor),)
