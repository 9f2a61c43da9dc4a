"""The estimators for Yang and He's multi-task multi-view model."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax import notam2
from ssmtl_jax._core.shapes import (
    Array,
    Column,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax._scoring import task_scorer
from ssmtl_jax.data import tables
from ssmtl_jax.data.extremes import warn_of_unlike_targets
from ssmtl_jax.data.multiclass import class_probabilities, one_versus_rest
from ssmtl_jax.data.settings import check_choice, check_count
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.data.views import among_features, read_views, refuse_columns
from ssmtl_jax.estimators.base import MultitaskClassifier, MultitaskEstimator
from ssmtl_jax.storage.records import for_estimator

_SLOW_OPERATIONS = 5e13


@dataclasses.dataclass(eq=False, repr=False)
class _NOTAM2(MultitaskEstimator):
    """A view that a row lacks is NaN in all its columns. Columns in no view are not used.

    Args:
        views: A list of column lists, or a dict of them by name. Columns are names, or
            positions in X as given. Default: one view of all features.
        mode: "learned", "graph" or "literal"; see `notam2.Settings`.
        atoms: "auto", "full" or "isotropic".
        truncation: The number of atoms.
        rank: The rank of the task relations that are learnt from labels.
        num_chains: How many chains to run.
        num_warmup: Sweeps of each chain that tune the sampler.
        num_samples: Sweeps that are used. Default: 1,000, or 2,500 for classes.
        task_column: The name or position of the column of X that holds the task.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the sampler.

    Attributes:
        tasks_: (tasks,), the sorted task ids.
        views_: The views' names, or their numbers.
        sharing_: (tasks, tasks), the posterior mean of the tasks' correlations.
        view_inclusion_: (views,), the probability that each view is used.
        view_links_: (views, views), the probability that two views' features are tied one to one.
        view_correlations_: (views, views), the posterior mean, which gives the links' signs.
        draws_: A list of `notam2.Draws`: one, or one for each of more than two classes. The
            summaries above are averaged over it.
        diagnostics_: A `notam2.Diagnostics` for each of `draws_`.
    """

    views: Any = None
    _: dataclasses.KW_ONLY
    mode: Any = "learned"
    atoms: Any = "auto"
    truncation: int = 20
    rank: int = 3
    num_chains: int = 4
    num_warmup: int = 500
    num_samples: int | None = None

    _allows_missing_views = True

    def fit(self, X: Any, y: Any, task: Any = None) -> Self:
        """Fit on `X` (rows, columns), `y` (rows,) with NaN or None for no label, and `task`."""
        with self._all_or_nothing():
            return self._fit(X, self._read_training(X, y, task))

    def _fit(self, X: Any, tasks: Tasks) -> Self:
        settings = notam2.Settings(self.mode, self.atoms, self.truncation, self.rank)
        check_count("num_chains", self.num_chains)
        check_count("num_warmup", self.num_warmup, 0)
        if self.num_samples is not None:
            check_count("num_samples", self.num_samples, 8)
        self.scaler_ = notam2.fit_view_scaler(tasks, self._feature_views(X, tasks))
        problems = [None] if self._regression else one_versus_rest(tasks.labels, len(self.classes_))
        graph_key, *keys = jax.random.split(self._key(), 1 + len(problems))
        options: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("num_chains", "num_warmup", "num_samples", "progress")
        }
        self.draws_: list[notam2.Draws] = []
        for key, labels in zip(keys, problems, strict=True):
            design = notam2.prepare(graph_key, tasks, self.scaler_, settings, labels=labels)
            if not self.draws_:
                self._warn_if_slow(design, len(problems))
            self.draws_.append(notam2.sample(key, design, **options))

        self.diagnostics_ = [notam2.diagnose(draws) for draws in self.draws_]
        if advice := next((found.advice for found in self.diagnostics_ if found.advice), None):
            warn(" ".join(advice), ConvergenceWarning)
        self.views_ = list(self.scaler_.names)
        self.view_inclusion_ = np.mean([draws.view_inclusion for draws in self.draws_], axis=0)
        self.view_links_ = np.mean([draws.link_probabilities for draws in self.draws_], axis=0)
        self.view_correlations_ = np.mean([d.view_correlations for d in self.draws_], (0, 1, 2))
        self.sharing_ = np.mean([draws.task_correlations for draws in self.draws_], axis=0)
        if isinstance(self, NOTAM2Classifier):
            self.label_distributions_ = self._probabilities(tasks)
        return self

    def predict_interval(self, X: Any, task: Any = None, level: float = 0.9) -> np.ndarray:
        """A central interval (rows, 2) for y, or for the probability of the second class.

        With more classes it is (rows, classes, 2), for each class against the rest.
        """
        tasks = self._read_query(X, task)
        x = self.scaler_(tasks)
        bounds = [draws.interval(x, tasks.index, level) for draws in self.draws_]
        return bounds[0] if len(bounds) == 1 else np.stack(bounds, axis=1)

    def to_arviz(self, problem: int = 0) -> Any:
        """`draws_[problem]` for ArviZ, with the names of the tasks and views."""
        check_is_fitted(self)
        return self.draws_[problem].to_arviz(self.tasks_.tolist(), self.views_)

    def _feature_views(self, X: Any, tasks: Tasks) -> dict[Any, list[int]] | None:
        """`views` as positions among the features, which do not count the task column."""
        if self.views is None:
            return None
        names, width = tables.column_names(X), tasks.features.shape[1]
        if self.task_column is None:
            return read_views(self.views, names, width)
        (column,) = tables.task_columns(self.task_column, X)
        skipped = [tables.find_column(column, names, width + 1, "task_column")]
        views = read_views(self.views, names, width + 1)
        refuse_columns(views, skipped, "the task column")
        return among_features(views, skipped)

    def _warn_if_slow(self, design: notam2.Design, num_problems: int) -> None:
        sweeps = self.num_warmup + (self.num_samples or (2500 if design.is_binary else 1000))
        operations = 40 * design.operations * sweeps * self.num_chains * num_problems
        if operations > _SLOW_OPERATIONS:
            warn(
                f"This fit may take about {operations / 5e10 / 60:.0f} minutes on two cores. Pass "
                "progress=True to follow it, or lower num_samples."
            )


class NOTAM2Classifier(MultitaskClassifier, _NOTAM2):
    __doc__ = f"""NOTAM² with a probit likelihood, and one class against the rest beyond two.

    {_NOTAM2.__doc__}"""

    def _probabilities(self, tasks: Tasks) -> np.ndarray:
        x = self.scaler_(tasks)
        return class_probabilities(np.stack([d.log_odds(x, tasks.index) for d in self.draws_], 1))


@dataclasses.dataclass(eq=False, repr=False)
class NOTAM2Regressor(RegressorMixin, _NOTAM2):
    __doc__ = f"""NOTAM² for real-valued targets.

    With `target_scaling="task"`, each task's targets are standardized apart, for tasks that have
    their own units. Predictions are in those units, and `draws_` in the standardized ones.

    {_NOTAM2.__doc__}"""

    _: dataclasses.KW_ONLY
    target_scaling: str = "shared"

    _regression = True

    def predict(self, X: Any, task: Any = None) -> Column:
        """The predictive mean."""
        tasks = self._read_query(X, task)
        return self._in_units(self.draws_[0].mean(self.scaler_(tasks), tasks.index), tasks)

    def predict_interval(self, X: Any, task: Any = None, level: float = 0.9) -> np.ndarray:
        """A central interval (rows, 2) for a new target."""
        tasks = self._read_query(X, task)
        bounds = self.draws_[0].interval(self.scaler_(tasks), tasks.index, level)
        return self._in_units(bounds.T, tasks).T

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """R² on the labeled rows within each task, averaged over the tasks whose y varies."""
        return task_scorer("r2")(self, X, y, task, sample_weight)

    def _fit(self, X: Any, tasks: Tasks) -> Self:
        check_choice("target_scaling", self.target_scaling, ("shared", "task"))
        self.target_units_: np.ndarray | None = None
        if self.target_scaling == "task":
            self.target_units_ = _units_by_task(tasks)
            mean, scale = self.target_units_[:, tasks.index]
            tasks = dataclasses.replace(tasks, labels=(tasks.labels - mean) / scale)
        warn_of_unlike_targets(tasks.labels[tasks.labeled], tasks.index[tasks.labeled], tasks.ids)
        return super()._fit(X, tasks)

    def _in_units(self, values: np.ndarray, tasks: Tasks) -> np.ndarray:
        if (units := getattr(self, "target_units_", None)) is None:
            return values
        return units[0, tasks.index] + units[1, tasks.index] * values


def _units_by_task(tasks: Tasks) -> Float[Array, "2 tasks"]:
    """The mean and the deviation of each task's targets."""
    units = np.zeros((2, tasks.num_tasks))
    for task, rows in enumerate(tasks.task_rows):
        targets = tasks.labels[rows[tasks.labeled[rows]]]
        if len(np.unique(targets)) < 2:
            raise ValueError(
                f"Task {tasks.ids.item(task)!r} has fewer than two different targets, so its "
                "units are unknown. Label more of its rows, or use target_scaling='shared'."
            )
        units[:, task] = targets.mean(), targets.std()
    return units


SCHEMAS = (
    for_estimator("notam2_classifier", NOTAM2Classifier),
    for_estimator("notam2_regressor", NOTAM2Regressor),
)
