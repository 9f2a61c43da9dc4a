"""The estimators for Yang and He's multi-task multi-view model."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax import notam2
from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax._core.warnings import warn
from ssmtl_jax._display.table import Table
from ssmtl_jax._scoring import task_scorer
from ssmtl_jax.columns import Category, Ignored, Number, Text, Vector
from ssmtl_jax.data.codes import usual_ranges, without_codes
from ssmtl_jax.data.extremes import warn_of_unlike_targets
from ssmtl_jax.data.multiclass import class_probabilities, one_versus_rest
from ssmtl_jax.data.settings import check_choice, check_count, read_tails
from ssmtl_jax.data.targets import recode
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.estimators.any_table import AnyTableEstimator
from ssmtl_jax.estimators.base import MultitaskClassifier
from ssmtl_jax.notam2.inputs import likeness
from ssmtl_jax.notam2.inputs.names import coefficient_names
from ssmtl_jax.notam2.inputs.views import fit_to_kinds
from ssmtl_jax.notam2.modelling.design import with_labels
from ssmtl_jax.notam2.posterior import calibration
from ssmtl_jax.notam2.posterior.classes import class_intervals
from ssmtl_jax.notam2.posterior.draws import end_to_end
from ssmtl_jax.notam2.sampling import diagnostics, new_tasks, sampler
from ssmtl_jax.relations.rows import TaskMeans
from ssmtl_jax.storage.records import for_estimator, parts

_SLOW_OPERATIONS = 5e13


@dataclasses.dataclass(eq=False, repr=False)
class _NOTAM2(AnyTableEstimator):
    """Views may hold categories, text and blank cells. Columns in no view are not used.

    A view that a row lacks is blank in all its columns, and is inferred from the row's other views.
    A task that was not in the fit is predicted from its rows, or from labels too: see `add_tasks`.

    Args:
        views: A list of column lists, or a dict of them by name. Columns are names, or
            positions in X as given. Default: one view of all features.
        mode: "learned", "graph" or "literal"; see `notam2.Settings`.
        atoms: "auto", "full" or "isotropic".
        truncation: The number of atoms.
        rank: The rank of the task relations that are learnt from labels.
        links: False ties no view to another. For this, `spike_probability`, `alpha_prior`,
            `sigma2_prior` and `beta_prior`, see `notam2.Settings`.
        num_chains: How many chains to run.
        num_warmup: Sweeps of each chain that tune the sampler.
        num_samples: Sweeps that are used. Default: 1,000, or 2,500 for classes.
        categorical_features: And
        column_kinds: as for `AdaptiveMTLClassifier`.
        task_column: The name or position of the column of X that holds the task.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the sampler.

    Attributes:
        tasks_: (tasks,), the sorted task ids, followed by any that were added.
        views_: The views' names, or their numbers.
        sharing_: (tasks, tasks), the posterior mean of the tasks' correlations.
        view_inclusion_: (views,), the probability that each view is used.
        view_links_: (views, views), the probability that two views' features are tied one to one.
            It is one half where the labels say nothing.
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
    links: bool = notam2.Settings.links
    spike_probability: float = notam2.Settings.spike_probability
    alpha_prior: Any = notam2.Settings.alpha_prior
    sigma2_prior: Any = notam2.Settings.sigma2_prior
    beta_prior: Any = notam2.Settings.beta_prior
    num_chains: int = 4
    num_warmup: int = 250
    num_samples: int | None = None

    _infers_new_tasks = True

    def fit(self, X: Any, y: Any, task: Any = None) -> Self:
        """Fit on `X` (rows, columns), `y` (rows,) with NaN or None for no label, and `task`."""
        with self._all_or_nothing():
            views = self._decide_columns(X, self.views, task)
            self._fit(self._read_training(X, self._first_numbers(y), task), views)
            self.named_coefficients_ = coefficient_names(self.scaler_, self.table_kinds_, X)
        return self

    def add_tasks(self, X: Any, y: Any = None, task: Any = None) -> Self:
        """Add tasks that were not in the fit, from their rows and any labels, with no new chains.

        The stored draws are conditioned on them, and say the same of the other tasks as before.
        """
        tasks = self._read_labels(X, self._numbers(y), task, None)
        if (is_known := tasks.index < len(self.tasks_)).any():
            raise ValueError(
                f"The model already has the task {tasks.ids.item(tasks.index[is_known][0])!r}. "
                "Pass the rows of new tasks only, or fit again to change a task's labels."
            )
        with self._all_or_nothing():
            draws = self._draws_for(self._as_fitted(tasks))
            self.draws_: list[notam2.Draws] = draws
            self.tasks_ = tasks.ids
            self.sharing_ = np.mean([own.task_correlations for own in draws], axis=0)
        return self

    def _fit(self, tasks: Tasks, views: dict[Any, list[int]] | None) -> Self:
        names = (field.name for field in dataclasses.fields(notam2.Settings))
        settings = notam2.Settings(**{name: getattr(self, name) for name in names})
        check_count("num_chains", self.num_chains)
        check_count("num_warmup", self.num_warmup, 0)
        if self.num_samples is not None:
            check_count("num_samples", self.num_samples, 8)
        kinds = self.table_kinds_.among_features()
        for kind in kinds.special.values():
            if not isinstance(kind, Number | Category | Text | Vector | Ignored):
                raise ValueError(f"NOTAM² does not take columns of the kind {kind.name!r}.")
        self.usual_ranges_ = usual_ranges(
            tasks.features, [*kinds.numbers, *kinds.positions(Number)]
        )
        tasks = self._without_codes(tasks)
        self.scaler_ = fit_to_kinds(tasks, views or {0: list(range(kinds.width))}, kinds)
        problems = [None] if self._regression else self._problems(tasks)
        graph_key, *keys = jax.random.split(self._key(), 1 + len(problems))
        options: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("num_chains", "num_warmup", "num_samples", "progress")
        }
        design = notam2.prepare(graph_key, tasks, self.scaler_, settings, labels=problems[0])
        self._warn_if_slow(design, len(problems))
        self.draws_ = [
            notam2.sample(key, with_labels(design, tasks, labels), **options)
            for key, labels in zip(keys, problems, strict=True)
        ]

        self.diagnostics_ = [notam2.diagnose(draws) for draws in self.draws_]
        if advice := diagnostics.combined(self.diagnostics_).advice:
            warn(" ".join(advice), ConvergenceWarning)
        self.views_ = list(self.scaler_.names)
        self.view_inclusion_ = np.mean([draws.view_inclusion for draws in self.draws_], axis=0)
        self.view_links_ = np.mean([draws.link_probabilities for draws in self.draws_], axis=0)
        self.view_correlations_ = np.mean([d.mean_view_correlations for d in self.draws_], axis=0)
        self.sharing_ = np.mean([draws.task_correlations for draws in self.draws_], axis=0)
        self.labeled_rows_ = tasks.order[tasks.labeled[tasks.order]]
        self.task_means_ = parts(likeness.mean_rows(self.scaler_, tasks), "means counts scatter")
        return self

    def _read_query(self, X: Any, task: Any, **labels: Any) -> Tasks:
        return self._without_codes(super()._read_query(X, task, **labels))

    def _without_codes(self, tasks: Tasks) -> Tasks:
        features = without_codes(tasks.features, self.usual_ranges_)
        return dataclasses.replace(tasks, features=features)

    def _problems(self, tasks: Tasks) -> Any:
        """The labels of each of `draws_`."""
        raise NotImplementedError

    def _as_fitted(self, tasks: Tasks) -> Tasks:
        """New tasks, with their labels coded as those of the fit were."""
        raise NotImplementedError

    def _draws_for(self, tasks: Tasks) -> list[notam2.Draws]:
        """`draws_`, with any new ones among the `tasks`."""
        if (new := tasks.beyond(len(self.tasks_))) is None:
            return self.draws_
        if self.task_means_ is None:
            raise ValueError(
                f"Task {new.ids.item(0)!r} was not in the fit, which did not keep its tasks' mean "
                "rows, so cannot place a new one. Fit again."
            )
        rows = new.order[new.labeled[new.order]]
        x, means = self.scaler_(new)[rows], likeness.mean_rows(self.scaler_, new)
        chances = likeness.likeness(TaskMeans(*self.task_means_), means)
        return [
            new_tasks.add_tasks(draws, x, new.index[rows], labels[rows], chances)
            for draws, labels in zip(self.draws_, self._problems(new), strict=True)
        ]

    def to_arviz(self, problem: int = 0) -> Any:
        """`draws_[problem]` for ArviZ, with the names of the tasks and views.

        Its log likelihood, for `arviz.loo`, names each label by its row's position in X.
        """
        check_is_fitted(self)
        rows = getattr(self, "labeled_rows_", None)
        return self.draws_[problem].to_arviz(self.tasks_.tolist(), self.views_, rows)

    def coefficients(self, level: float = 0.9, *, of_class: Any = None) -> Table:
        """Each task's coefficients: the change in y, or in the probit, for one more of a column.

        A category's are for each level against the average row. Counts of words are left out.

        Args:
            of_class: Of more than two, the one whose coefficients against the rest to give.

        Returns:
            For each `task`, `view` and `column`, an `estimate`, `low` and `high`.
        """
        check_is_fitted(self)
        if not getattr(self, "named_coefficients_", None):
            raise ValueError("This fit kept no coefficient that has a column's name and unit.")
        positions, views, names, spans = map(list, zip(*self.named_coefficients_, strict=True))
        weights = end_to_end(self._draws_of(of_class).weights)[..., 1:][..., positions] / spans
        if (units := getattr(self, "target_units_", None)) is not None:
            weights = weights * units[1][:, None]
        low, high = np.quantile(weights, read_tails(level), axis=0)
        ends = {"estimate": weights.mean(axis=0), "low": low, "high": high}
        columns = {
            "task": np.repeat(self.tasks_, len(names)),
            "view": [self.views_[view] for view in views] * len(self.tasks_),
            "column": names * len(self.tasks_),
        }
        unit = f"Change in {'y' if self._regression else 'the probit'} for one more unit"
        return Table(columns | {k: v.ravel() for k, v in ends.items()}, "Coefficients", unit, "")

    def _draws_of(self, of_class: Any) -> notam2.Draws:
        """Those of one class against the rest, if there are over two."""
        classes = [] if self._regression else self.classes_.tolist()
        allowed = classes if len(classes) > 2 else [None, *classes[1:]]
        if of_class not in allowed:
            raise ValueError(f"of_class must be one of {allowed[:30]}, not {of_class!r}.")
        return self.draws_[allowed.index(of_class) if len(classes) > 2 else 0]

    def _warn_if_slow(self, design: notam2.Design, num_problems: int) -> None:
        sweeps = self.num_warmup + (self.num_samples or sampler.default_num_samples(design))
        operations = 40 * design.operations * sweeps * self.num_chains * num_problems
        if operations > _SLOW_OPERATIONS:
            warn(
                f"This fit may take about {operations / 5e10 / 60:.0f} minutes on two cores. Pass "
                "progress=True to follow it, or lower num_samples."
            )


class NOTAM2Classifier(MultitaskClassifier, _NOTAM2):
    __doc__ = f"""NOTAM² with a probit likelihood, and one class against the rest beyond two.

    On wide views the probabilities are calibrated by leaving out each label. `sharpness_` then
    holds the factors on the two parts of the log odds: the task's level, and what the row adds.

    {_NOTAM2.__doc__}"""

    def predict_interval(self, X: Any, task: Any = None, level: float = 0.9) -> np.ndarray:
        """A central interval (rows, 2) for the probability of the second class.

        With more classes it is (rows, classes, 2), and holds what `predict_proba` gives.
        """
        tasks = self._read_query(X, task)
        x, by_class = self.scaler_(tasks), self._draws_for(tasks)
        if len(by_class) > 1:
            chances = self._probabilities(tasks, by_class)
            return class_intervals(by_class, x, tasks.index, chances, level)
        bounds = by_class[0].interval(x, tasks.index, level)
        if (sharpness := self.sharpness_) is not None:
            shift = calibration.log_odds_parts(by_class[0], x, tasks.index) @ (sharpness - 1)
            bounds = expit(logit(bounds) + shift[:, None])
        return bounds

    def _fit(self, tasks: Tasks, views: dict[Any, list[int]] | None) -> Self:
        super()._fit(tasks, views)
        wide = [own for own in self.draws_ if isinstance(own, calibration.LabelSpaceDraws)]
        is_calibrated = wide and self.mode != "literal"
        self.sharpness_ = calibration.fit_sharpness(wide) if is_calibrated else None
        self.label_distributions_ = self._probabilities(tasks)
        return self

    def _problems(self, tasks: Tasks) -> Any:
        return one_versus_rest(tasks.labels, len(self.classes_))

    def _as_fitted(self, tasks: Tasks) -> Tasks:
        labels = recode(tasks.labels, tasks.classes, self.classes_)
        return dataclasses.replace(tasks, labels=labels, classes=self.classes_)

    def _probabilities(self, tasks: Tasks, problems: Any = None) -> np.ndarray:
        x, problems = self.scaler_(tasks), problems or self._draws_for(tasks)
        if (sharpness := self.sharpness_) is None:
            return class_probabilities(np.stack([d.log_odds(x, tasks.index) for d in problems], 1))
        both = np.stack([calibration.log_odds_parts(d, x, tasks.index) for d in problems], 1)
        return np.exp(calibration.log_probabilities(both @ sharpness))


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
        (draws,) = self._draws_for(tasks)
        return self._in_units(draws.mean(self.scaler_(tasks), tasks.index), tasks)

    def predict_interval(self, X: Any, task: Any = None, level: float = 0.9) -> np.ndarray:
        """A central interval (rows, 2) for a new target."""
        tasks = self._read_query(X, task)
        (draws,) = self._draws_for(tasks)
        return self._in_units(draws.interval(self.scaler_(tasks), tasks.index, level).T, tasks).T

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """R² on the labeled rows within each task, averaged over the tasks whose y varies."""
        return task_scorer("r2")(self, X, y, task, sample_weight)

    def _fit(self, tasks: Tasks, views: dict[Any, list[int]] | None) -> Self:
        check_choice("target_scaling", self.target_scaling, ("shared", "task"))
        self.target_units_ = np.zeros((2, 0)) if self.target_scaling == "task" else None
        tasks = self._as_fitted(tasks)
        warn_of_unlike_targets(tasks.labels[tasks.labeled], tasks.index[tasks.labeled], tasks.ids)
        super()._fit(tasks, views)
        if (units := self.target_units_) is not None:
            (draws,), scales = self.draws_, units[1, tasks.index[self.labeled_rows_]]
            in_units = draws.log_likelihood - np.log(scales, dtype=np.float32)
            self.draws_ = [dataclasses.replace(draws, log_likelihood=in_units)]
        return self

    def _problems(self, tasks: Tasks) -> Any:
        return [tasks.labels]

    def _as_fitted(self, tasks: Tasks) -> Tasks:
        if (units := self.target_units_) is None:
            return tasks
        self.target_units_ = np.c_[units, _units_by_task(tasks.beyond(units.shape[1]))]
        mean, scale = self.target_units_[:, tasks.index]
        return dataclasses.replace(tasks, labels=(tasks.labels - mean) / scale)

    def _in_units(self, values: np.ndarray, tasks: Tasks) -> np.ndarray:
        if (units := self.target_units_) is None:
            return values
        if tasks.num_tasks > units.shape[1]:
            raise ValueError(
                f"Task {tasks.ids.item(units.shape[1])!r} was not in the fit, so its units are "
                "unknown. Give a few of its labels to add_tasks first."
            )
        return units[0, tasks.index] + units[1, tasks.index] * values


def _units_by_task(tasks: Any) -> Float[Array, "2 tasks"]:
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
