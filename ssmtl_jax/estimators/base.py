"""What the estimators share: reading their input, finding tasks, and scoring."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Shaped
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ssmtl_jax import limits
from ssmtl_jax._core.compiling import make_room
from ssmtl_jax._core.shapes import Array
from ssmtl_jax._scoring import task_scorer
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.columns.targets import read_written
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import as_column, check_aligned
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.leaks import refuse_target_among_features
from ssmtl_jax.data.matrices import is_matrix, side_by_side, with_label_matrix
from ssmtl_jax.data.targets import marked_entries, with_declared_classes
from ssmtl_jax.data.tasks import Tasks, with_labels, with_row_ids
from ssmtl_jax.data.wrappers import refuse_wrapper_that_counts_marker
from ssmtl_jax.storage.codec import from_pickled, to_pickled


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MultitaskEstimator(BaseEstimator):
    """Settings are dataclass fields, whose defaults also fill in for older pickles."""

    task_column: Any = None
    unlabeled: Any = "auto"
    progress: bool = False
    random_state: Any = 0

    # With scikit-learn's metadata routing on, a `task` reaches these methods unasked.
    __metadata_request__fit = {"task": True}
    __metadata_request__predict = {"task": True}
    __metadata_request__predict_proba = {"task": True}
    __metadata_request__score = {"task": True}

    if TYPE_CHECKING:
        table_kinds_: ColumnKinds = dataclasses.field(init=False)

    id_column = None  # a setting only where labels can be updated
    _regression = False
    _infers_new_tasks = False
    _starts_without_labels = False
    _takes_label_matrices = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._takes_label_matrices
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sharing_")

    def __getstate__(self) -> dict[str, Any]:
        return to_pickled(self._stored_attributes())

    def _stored_attributes(self) -> dict[str, Any]:
        """What a file or a pickle holds."""
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_pickled(state))

    def _key(self) -> Array:
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Keep the earlier fit if this one fails or is interrupted."""
        make_room()
        earlier = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = earlier
            raise

    def _rows(self, X: Any, task: Any) -> Tasks:
        """Its task ids are spelt as those of any fit were."""
        raise NotImplementedError

    def _vouched_columns(self, X: Any) -> set[int]:
        """Those that are no features, or whose kind the user has named."""
        return set(self.table_kinds_.apart)

    def _numbers(self, y: Any, settles: bool = False) -> Any:
        """A regressor's `y`, read in the formats of its earlier labels. It `settles` new ones."""
        if not self._regression:
            return y
        y, formats = read_written(y, self.unlabeled, dict(getattr(self, "target_formats_", ())))
        if settles and formats:
            self.target_formats_ = list(formats.items())
        return y

    def _first_numbers(self, y: Any) -> Any:
        """The same for a new fit."""
        self.__dict__.pop("target_formats_", None)
        return self._numbers(y, settles=True)

    def _read(self, X: Any, y: Any, task: Any, row_ids: Any) -> Tasks:
        check_aligned(X=X, y=y, task=task, row_ids=row_ids)
        tasks = with_row_ids(self._rows(X, task), X, row_ids, self.id_column)
        if self._takes_label_matrices and is_matrix(y):
            return with_label_matrix(tasks, y, self.unlabeled, self._regression)
        tasks = with_labels(tasks, y, None, self.unlabeled, self._regression)
        if self._regression:
            return tasks
        classes, labels = with_declared_classes(tasks.classes, tasks.labels, y, self.unlabeled)
        return dataclasses.replace(tasks, classes=classes, labels=labels)

    def _read_labels(self, X: Any, y: Any, task: Any, row_ids: Any) -> Tasks:
        return self._read_query(X, task, y=self._unless_blank(y), row_ids=row_ids)

    def _unless_blank(self, y: Any, num_rows: int | None = None) -> Any:
        is_blank = y is None or marked_entries(as_column(y, "y", num_rows), self.unlabeled).all()
        return None if is_blank else y

    def _read_training(self, X: Any, y: Any, task: Any, row_ids: Any = None) -> Tasks:
        if y is None and not self._starts_without_labels:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        if not self._regression:
            refuse_wrapper_that_counts_marker(y, self.unlabeled)
        if self._starts_without_labels and not is_matrix(y):
            check_aligned(X=X, y=y)
            y = self._unless_blank(y, tables.checked_table(X)[0].shape[0])
        self.__dict__.pop("tasks_", None)
        tasks = self._read(X, y, task, row_ids)
        vouched = self._vouched_columns(X)
        refuse_target_among_features(X, y, tasks, vouched, self.table_kinds_.feature_number)
        if tasks.outputs is None and not (self._regression or self._starts_without_labels):
            first, *others = np.unique(tasks.labels[tasks.labeled])
            if not others:
                raise ValueError(
                    f"The labels hold one class only, {tasks.classes.item(first)!r}. Label a row "
                    "of another class, in any task."
                )
        if tasks.classes is not None:
            count = tasks.num_outputs * tasks.most_classes
            limits.check_memory(
                40.0 * tasks.num_rows * count,
                f"Scoring {tasks.num_rows:,} rows in {count:,} classes",
                "Fit on a subsample of the unlabeled rows, and predict the rest in parts.",
            )
        validate_data(self, X, skip_check_array=True)
        self.feature_columns_ = tasks.feature_names
        self.tasks_ = tasks.ids
        if tasks.classes is not None:
            self.classes_: Any = tasks.classes if tasks.outputs is None else list(tasks.classes)
        self.__dict__.pop("outputs_", None)
        if tasks.outputs is not None:
            self.outputs_ = list(tasks.outputs)
        return tasks

    def _read_query(self, X: Any, task: Any, **labels: Any) -> Tasks:
        """Rows for a fitted model. Their `ids` are `tasks_`, followed by any new ones.

        `labels` holds `y` and `row_ids`, for the methods that need them.
        """
        check_is_fitted(self)
        if task is None and self.task_column is None:
            if len(self.tasks_) > 1:
                raise ValueError(
                    f"This model has {len(self.tasks_)} tasks, so it needs each row's task. Pass "
                    "task=, or fit with task_column, which also works in Pipeline and GridSearchCV."
                )
            task = self.tasks_[0]
        if tables.column_names(X) is not None:
            self._check_columns(X)
        if labels:
            tasks = self._read(X, task=task, **labels)
        else:
            check_aligned(X=X, task=task)
            tasks = self._rows(X, task)
        if tasks.feature_names is None:
            self._check_columns(X)
        elif self.feature_columns_ not in (None, tasks.feature_names):
            raise ValueError(
                f"X has the columns {tasks.feature_names}, but the fit had "
                f"{self.feature_columns_}. Select those, in that order."
            )
        return self._locate(tasks)

    def _check_columns(self, X: Any) -> None:
        try:
            validate_data(self, X, skip_check_array=True, reset=False)
        except ValueError as error:
            names = getattr(self, "feature_names_in_", np.array([])).tolist()
            remedy = f"Pass the columns of the fit, in their order: {names[:30] or 'unnamed'}."
            raise ValueError(f"{str(error).rstrip()}\n{remedy}") from None

    def _locate(self, tasks: Tasks) -> Tasks:
        ids, index = locate_ids(self.tasks_, tasks.ids)
        if len(ids) > len(self.tasks_) and not self._infers_new_tasks:
            known = self.tasks_.tolist()
            raise ValueError(
                f"Task {ids.item(len(known))!r} was not in the fit, which had {len(known)} tasks, "
                f"such as {known[:10]}. Fit again with its rows, labeled or not, or "
                "use AdaptiveMTLClassifier, which infers a new task from its rows."
            )
        return dataclasses.replace(tasks, ids=ids, index=index[tasks.index])


class MultitaskClassifier(ClassifierMixin, MultitaskEstimator):
    def _probabilities(self, tasks: Tasks) -> Any:
        raise NotImplementedError

    def predict_proba(self, X: Any, task: Any = None) -> Any:
        """Class probabilities (rows, classes), or for a label matrix a list of them by output.

        Every row is treated as new, except that the adaptive model uses a row's known outputs.
        """
        return self._probabilities(self._read_query(X, task))

    def predict(self, X: Any, task: Any = None) -> Shaped[Array, "rows ..."]:
        """The most probable class: (rows,), or (rows, outputs) for a label matrix."""
        chances = self.predict_proba(X, task)
        if not isinstance(chances, list):
            return self.classes_[chances.argmax(axis=1)]
        pairs = zip(self.classes_, chances, strict=True)
        return side_by_side([classes[own.argmax(axis=1)] for classes, own in pairs])

    def score(self, X: Any, y: Any, task: Any = None, sample_weight: Any = None) -> float:
        """Accuracy on the labeled rows within each task, averaged over outputs and tasks."""
        return task_scorer("accuracy")(self, X, y, task, sample_weight)
