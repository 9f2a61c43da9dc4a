"""The estimator for the semi-supervised multitask learner of Liu et al."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import float_dtype, is_sparse, row_blocks
from ssmtl_jax._core.compiling import lean_jit
from ssmtl_jax._core.devices import local_devices
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.shapes import (
    Array,
    Matrix,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.columns import Ignored, Number
from ssmtl_jax.columns.table import decide_kinds
from ssmtl_jax.data import tables
from ssmtl_jax.data.codes import refuse_codes
from ssmtl_jax.data.extremes import warn_of_extremes
from ssmtl_jax.data.multiclass import class_probabilities, positive_classes
from ssmtl_jax.data.settings import check_choice, check_count, check_positive
from ssmtl_jax.data.targets import is_auto
from ssmtl_jax.data.tasks import Tasks, read_rows
from ssmtl_jax.estimators.base import MultitaskClassifier
from ssmtl_jax.features.basis import rbf_basis
from ssmtl_jax.features.linear import linear_design, taskwise_products
from ssmtl_jax.features.scaling import column_scaler
from ssmtl_jax.ssmtl import em
from ssmtl_jax.ssmtl.graph import Walk, random_walk
from ssmtl_jax.ssmtl.likelihood import Likelihood, class_likelihoods
from ssmtl_jax.ssmtl.order import in_turn, turns_by_data
from ssmtl_jax.ssmtl.outputs import output_likelihoods
from ssmtl_jax.ssmtl.priors import Independent, Pooled, Prior, SoftDP, sharing_matrix
from ssmtl_jax.ssmtl.sharding import shard
from ssmtl_jax.ssmtl.updates import Newton, TaskByTask, Update
from ssmtl_jax.storage.records import for_estimator

_UPDATES: dict[str, Update] = {"joint": Newton(), "task_by_task": TaskByTask()}
_sharing = lean_jit(sharing_matrix)
_PAPERS_WIDTH = 5.0
_MOST_FOR_PAPERS_WIDTH = 12  # columns
_MOST_FOR_RBF = 32
_USUAL_DEVIATIONS = 30  # Further out, a value such as -999 is a code.
_BRIEF_ENTRIES = 2**20  # An unoptimized step over so many takes about 10 ms.
_SHARDED_ENTRIES = 2**24  # With fewer, talking between devices costs more than they save.


@dataclasses.dataclass(eq=False, repr=False)
class SSMTLClassifier(MultitaskClassifier):
    """Neighbourhood classifiers under a soft Dirichlet process, with the paper's settings.

    Those suit about ten columns. So past 12, the RBF's width is by default the median's. Past 32,
    where its few centres miss too much and the walk spreads each label evenly, the default model is
    linear and supervised.

    Features are standardized over all tasks. More than two classes are fitted one against the rest.
    For a label matrix, each output of each task is one of the prior's tasks, and all outputs use
    one basis and one graph. `classes_` and `label_distributions_` are then lists by output, and
    `coef_` and `intercept_` have an axis for the outputs after that of the tasks.

    Args:
        prior: "soft_dp" shares between tasks, "independent" does not, "pooled" fits one model.
            Or a prior of your own, with `log_density` and `coupling`.
        basis: "rbf", "linear" or "auto".
        semi_supervised: Whether labels spread over the random walk's neighbourhoods, or "auto".
        alpha: The soft DP's concentration. A larger one means less sharing.
        v: The standard deviation of the base prior, a scalar or (tasks,).
        eta: The standard deviation of the soft delta, a scalar or (tasks, tasks).
        beta: A row's bandwidth in the walk, as a share of its nearest distance.
        walk_steps: The walk's length. Default: half a task's rows, at most 1,024.
        num_centres: The most RBF centres to use.
        centres: "fisher" or "kmeans".
        kernel_width: The RBF is exp(-d² / kernel_width). "median" adapts it to the table, and
            the paper's is 5.
        update: "joint" steps on all tasks together; "task_by_task" is the paper's Table I.
        max_steps: The cap on EM steps.
        tolerance: The change in the weights at which EM stops. The default follows the dtype.
        task_column: The name or position of the column of X that holds the task.
        unlabeled: What marks unlabeled rows beside NaN and None; see `make_tasks`.
        progress: Whether to show a progress bar.
        random_state: Seeds the choice of centres.

    Attributes:
        tasks_: (tasks,), the sorted task ids.
        turns_: (tasks,), each one's place in the soft DP's order: the most labels come first.
        classes_: (classes,).
        coef_: (tasks, weights) on the standardized features or the basis, or (tasks, classes,
            weights) beyond two classes.
        intercept_: (tasks,) or (tasks, classes).
        original_coef_: With the linear basis, `coef_` in the columns' own units, and
        original_intercept_: the intercept that goes with it.
        centres_: With the RBF basis, (weights, columns): each weight's centre, in those units.
        sharing_: (tasks, tasks), exp(-|θ_m - θ_l|² / 2), averaged over classes and outputs.
        outputs_: For a label matrix, its columns' names or positions, and
        output_sharing_: (outputs, outputs), `sharing_` between them, averaged over tasks.
        label_distributions_: (rows, classes), for the training rows, using the graph.
        results_: The `FitResult` of each binary problem, with its history and status.
        prior_: The prior that they maximized, together with `likelihoods`.

    Example:
        >>> X, task = [[-1.0], [1.0], [-2.0], [2.0]], ["a", "a", "b", "b"]
        >>> model = SSMTLClassifier(basis="linear").fit(X, ["no", "yes", None, None], task)
        >>> model.predict(X, task).tolist()
        ['no', 'yes', 'no', 'yes']
    """

    prior: Any = "soft_dp"
    basis: str = "auto"
    semi_supervised: Any = "auto"
    _: dataclasses.KW_ONLY
    alpha: float = 0.3
    v: Any = 1.0
    eta: Any = 1.0
    beta: float = 1 / 3
    walk_steps: int | None = None
    num_centres: int = 30
    centres: Any = "fisher"
    kernel_width: Any = "auto"
    update: str = "joint"
    max_steps: int = 1000
    tolerance: float | None = None

    _takes_label_matrices = True

    def fit(self, X: Any, y: Any, task: Any = None) -> Self:
        """Fit on `X` (rows, columns), `y` (rows,) or (rows, outputs) with blanks, and `task`."""
        with self._all_or_nothing():
            self._decide_columns(X)
            return self._fit(self._read_training(X, y, task))

    def _decide_columns(self, X: Any) -> None:
        kinds = decide_kinds(X, tables.task_columns(self.task_column, X), {})
        self.table_kinds_, names = kinds, tables.column_names(X) or range(kinds.width)
        for column, kind in kinds.special.items():
            if not isinstance(kind, Number | Ignored):
                raise ValueError(
                    f"Column {names[column]!r} holds text or the like, but features must be "
                    "numbers. If it is the label, drop it from X; if the task, pass it as "
                    "task_column; if a category, one-hot encode it, or use AdaptiveMTLClassifier."
                )

    def _rows(self, X: Any, task: Any) -> Tasks:
        if tables.checked_table(X)[0].shape[1] != self.table_kinds_.width:
            self._check_columns(X)
        known = getattr(self, "tasks_", ())
        return read_rows(X, task, self.task_column, None, False, self.table_kinds_.read, known)

    def _read_query(self, X: Any, task: Any, **labels: Any) -> Tasks:
        tasks = super()._read_query(X, task, **labels)
        usual = self.scaler_.mean + _USUAL_DEVIATIONS * self.scaler_.scale * np.array([[-1], [1]])
        refuse_codes(tasks.features, tasks.feature_names, usual)
        return tasks

    def likelihoods(self, X: Any, y: Any, task: Any = None) -> list[Likelihood]:
        """The `Likelihood` behind each of `results_`, given the table and labels of the fit.

        Example:
            >>> import ssmtl_jax as sj
            >>> X, y = [[-1.0], [1.0], [-2.0], [2.0]], ["no", "yes", None, None]
            >>> model = SSMTLClassifier(basis="linear").fit(X, y)
            >>> (likelihood,), (result,) = model.likelihoods(X, y), model.results_
            >>> sj.laplace(likelihood, model.prior_, result.params).covariance.shape
            (1, 2, 1, 2)
        """
        tasks = self._read_query(X, task, y=y, row_ids=None)
        fitted = self.classes_ if hasattr(self, "outputs_") else [self.classes_]
        if not all(map(np.array_equal, tasks.output_classes, fitted)) or not tasks.sizes.all():
            raise ValueError("These rows lack some of the fit's tasks or classes. Pass its table.")
        has_walk = self._suited_to(tasks.features.shape[1])[1]
        return list(self._likelihoods(tasks, self._scaled(tasks), has_walk)[0])

    @property
    def prior_(self) -> Prior:
        check_is_fitted(self)
        hidden_weights = 1 + self.coef_.shape[-1] - self.results_[0].params.shape[1]
        return self._make_prior(hidden_weights, getattr(self, "turns_", None))

    @property
    def original_coef_(self) -> Float[Array, "tasks ... columns"]:
        self._require_basis("linear", "Each weight belongs to one of centres_.")
        varies = True if self.scaler_.varies is None else self.scaler_.varies
        return self.coef_ * varies / self.scaler_.scale

    @property
    def original_intercept_(self) -> Float[Array, "tasks ..."]:
        return self.intercept_ - self.original_coef_ @ self.scaler_.mean - self.coef_ @ self.offset_

    @property
    def centres_(self) -> Float[Array, "weights columns"]:
        self._require_basis("rbf", "See original_coef_.")
        centres: Array = self.basis_.centres  # type: ignore[union-attr]
        return self.scaler_.mean + self.scaler_.scale * np.asarray(centres)

    def _require_basis(self, basis: str, advice: str) -> None:
        check_is_fitted(self)
        if (self.basis_ is None) != (basis == "linear"):
            raise AttributeError(f"This attribute needs a fit with basis={basis!r}. {advice}")

    def _fit(self, tasks: Tasks) -> Self:
        self._check_parameters()
        basis, has_walk, width = self._suited_to(tasks.features.shape[1])
        problems = positive_classes(tasks.most_classes)
        self._check_size(tasks, len(problems), basis)
        refuse_codes(tasks.features, tasks.feature_names)
        warn_of_extremes(tasks.features, tasks.feature_names)
        with tqdm(total=2 + len(problems), desc="basis", disable=not self.progress) as bar:
            self.scaler_ = column_scaler(tasks.features)
            x = self._scaled(tasks)
            self.turns_, self.basis_ = turns_by_data(tasks, x), None
            if basis == "rbf":
                options = {"num_centres": self.num_centres, "width": width, "centres": self.centres}
                self.basis_ = rbf_basis(self._key(), in_turn(tasks, self.turns_), x, **options)
            else:
                # The scaler leaves a wide sparse table uncentred.
                self.offset_ = x.mean(axis=0, dtype=float) if is_sparse(x) else np.zeros(x.shape[1])
            bar.update()

            bar.set_description("walk")
            likelihoods, design, walk = self._likelihoods(tasks, x, has_walk)
            if walk is not None:
                _warn_if_mixed(tasks, walk)
            bar.update()

            bar.set_description("EM")
            prior = self._make_prior(design.hidden_weights if design else 0, self.turns_)
            self.results_ = []
            for likelihood in likelihoods:
                self.results_.append(self._solve(likelihood, prior, len(problems)))
                bar.update()

        params = [np.asarray(result.params) for result in self.results_]
        weights = np.stack([design.expand(own) if design else own for own in params], axis=1)
        weights = weights[:, 0] if len(params) == 1 else weights
        sharing = np.mean([_sharing(own) for own in params], axis=0)
        self.__dict__.pop("output_sharing_", None)
        if tasks.outputs is not None:
            sizes = tasks.num_outputs, tasks.num_tasks
            weights = weights.reshape(*sizes, *weights.shape[1:]).swapaxes(0, 1)
            self.output_sharing_ = np.einsum("otpt->op", sharing.reshape(2 * sizes)) / sizes[1]
            sharing = np.einsum("osot->st", sharing.reshape(2 * sizes)) / sizes[0]
        self.intercept_, self.coef_, self.sharing_ = weights[..., 0], weights[..., 1:], sharing
        self.label_distributions_ = self._probabilities(tasks, walk)
        return self

    def _scaled(self, tasks: Tasks) -> Matrix:
        x = self.scaler_(tasks.features)
        return x.astype(float_dtype(x))

    def _likelihoods(
        self, tasks: Tasks, x: Matrix, has_walk: bool
    ) -> tuple[Iterator[Likelihood], Any, Walk | None]:
        """One for each binary problem, with any linear design and any walk that they are on."""
        used, rows = (tasks, x) if has_walk else (tasks.subset(tasks.labeled), x[tasks.labeled])
        design = linear_design(rows, self.offset_) if self.basis_ is None else None
        features = design.features if design else self.basis_(rows)  # type: ignore[misc]
        walk = None
        if has_walk:
            walk = random_walk(tasks, x, beta=float(self.beta), steps=self.walk_steps)
        build = class_likelihoods if tasks.outputs is None else output_likelihoods
        return build(used, features, walk, tasks.most_classes), design, walk

    def _suited_to(self, num_columns: int) -> tuple[str, bool, Any]:
        """The basis, whether there is a walk, and the RBF's width."""
        basis, has_walk, width = self.basis, self.semi_supervised, self.kernel_width
        is_wide, has_width = num_columns > _MOST_FOR_RBF, not is_auto(width)
        if is_auto(basis):
            has_centres = self.num_centres != SSMTLClassifier.num_centres
            basis = "linear" if is_wide and not (has_width or has_centres) else "rbf"
        if is_auto(has_walk):
            has_walk = not is_wide or self.walk_steps is not None
        if not has_width:
            width = _PAPERS_WIDTH if num_columns <= _MOST_FOR_PAPERS_WIDTH else "median"
        return basis, bool(has_walk), width

    def _check_parameters(self) -> None:
        check_choice("basis", self.basis, ("auto", "rbf", "linear"))
        check_choice("semi_supervised", self.semi_supervised, ("auto", True, False))
        check_choice("update", self.update, _UPDATES)
        check_count("max_steps", self.max_steps)
        check_count("num_centres", self.num_centres)
        check_positive("beta", self.beta)
        if self.tolerance is not None:
            check_positive("tolerance", self.tolerance)
        self._make_prior(0, None)

    def _check_size(self, tasks: Tasks, num_problems: int, basis: str) -> None:
        weights = self.num_centres if basis == "rbf" else tasks.features.shape[1]
        num_problems *= tasks.num_outputs
        pairs = tasks.num_tasks * tasks.num_outputs
        limits.check_count(
            pairs, limits.MAX_TASKS, "outputs of tasks", "Use AdaptiveMTLClassifier."
        )
        limits.check_memory(
            24.0 * tasks.num_tasks * num_problems * weights,
            f"Holding {num_problems * weights:,} weights for each of {tasks.num_tasks:,} tasks",
            "Select fewer features, or use AdaptiveMTLClassifier.",
        )

    def _make_prior(self, hidden_weights: int, turns: Any) -> Prior:
        if hasattr(self.prior, "log_density"):
            return self.prior
        check_choice("prior", self.prior, ("soft_dp", "independent", "pooled"))
        count, num_outputs = len(self.tasks_), len(getattr(self, "outputs_", [0]))
        if self.prior == "pooled":
            return Pooled(check_positive("v", self.v))

        def for_each_output(values: Any) -> Any:
            return values if num_outputs == 1 else np.tile(values, (num_outputs,) * np.ndim(values))

        v = for_each_output(check_positive("v", self.v, (count,)))
        if self.prior == "independent":
            return Independent(v)
        eta = for_each_output(check_positive("eta", self.eta, (count, count)))
        if turns is not None:  # Outputs follow one another, each with its tasks in that order.
            turns = np.add.outer(count * np.arange(num_outputs), turns).ravel()
        return SoftDP(check_positive("alpha", self.alpha), v, eta, hidden_weights, turns)

    def _solve(self, likelihood: Any, prior: Prior, num_problems: int) -> em.FitResult:
        entries = sum(leaf.size for leaf in jax.tree.leaves(likelihood))
        if entries > _SHARDED_ENTRIES and jax.process_count() == 1 and len(local_devices()) > 1:
            likelihood = shard(likelihood, local_devices())
        work = num_problems * (entries + 16 * likelihood.num_tasks**2)
        is_brief = self.update == "joint" and work < _BRIEF_ENTRIES
        options = _UPDATES[self.update], int(self.max_steps), self.tolerance
        result = (em.brief_fit if is_brief else em.lean_fit)(likelihood, prior, *options)
        if int(result.status) != em.Status.CONVERGED:
            warn(em.Status(int(result.status)).advice, ConvergenceWarning)
        return result

    def _probabilities(self, tasks: Tasks, walk: Walk | None = None) -> Any:
        blocks = row_blocks(tasks.num_rows, tasks.features.shape[1] + self.coef_.shape[-1])
        logits = [self._logits(tasks.features[rows], tasks.index[rows]) for rows in blocks]
        classes = self.classes_ if hasattr(self, "outputs_") else [self.classes_]
        found = []
        for names, own in zip(
            classes, np.hsplit(np.concatenate(logits), len(classes)), strict=True
        ):
            chances = class_probabilities(own[:, : len(names)])
            if walk is not None:
                chances = walk.average(chances).astype(np.float64)
                chances = chances / chances.sum(axis=1, keepdims=True)
            found.append(require_finite(chances, "probabilities"))
        return found if hasattr(self, "outputs_") else found[0]

    def _logits(self, table: Matrix, task: np.ndarray) -> np.ndarray:
        coefficients = self.coef_.reshape(len(self.tasks_), -1, self.coef_.shape[-1])
        intercepts = self.intercept_.reshape(len(self.tasks_), -1)
        x = self.scaler_(table)
        if self.basis_ is None:
            intercepts = intercepts - coefficients @ self.offset_
        else:
            x = self.basis_(x)[:, 1:]
        return taskwise_products(x, coefficients, task) + intercepts[task]


def _warn_if_mixed(tasks: Tasks, walk: Walk) -> None:
    """A walk that has forgotten where it started averages noise to a constant in each task."""
    noise = np.random.default_rng(0).normal(size=tasks.num_rows).astype(np.float32)
    averaged = walk.average(noise)
    spreads = [averaged[rows].std() for rows in tasks.task_rows if len(rows) >= 50]
    if spreads and np.median(spreads) < 0.01:
        warn(
            "The walk spreads each label evenly over its task, as it does when all distances are "
            "alike in a wide table, so the fit can learn little. Pass walk_steps=1 or "
            "semi_supervised=False, or use AdaptiveMTLClassifier."
        )


SCHEMAS = (for_estimator("ssmtl_classifier", SSMTLClassifier),)
