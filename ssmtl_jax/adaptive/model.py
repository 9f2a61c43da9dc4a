"""The fitted model: a weighted average of a few members. On the host."""

import dataclasses
import functools
from importlib import import_module
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ssmtl_jax._core.shapes import Array, TaskMatrix
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.candidates import Candidate
from ssmtl_jax.adaptive.members import Member, before_labels
from ssmtl_jax.adaptive.prepare import Prepared
from ssmtl_jax.adaptive.problem import Problem
from ssmtl_jax.adaptive.version1.average import Sharing
from ssmtl_jax.adaptive.version1.features import FeatureMaps
from ssmtl_jax.data.identity import NONE, has_repeats, value_keys
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.multiclass import base_log_odds, one_versus_rest
from ssmtl_jax.data.targets import recode
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.rows import TaskMeans


def __getattr__(name: str) -> Any:
    # Released pickles look for this class here.
    if name == "Prediction":
        return import_module("ssmtl_jax.adaptive").Prediction
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@dataclasses.dataclass(frozen=True)
class AdaptiveModel:
    """What `fit` returns.

    Attributes:
        candidates: Every `Candidate` that was compared, the heaviest first.
        sharpness: What the averaged log odds are multiplied by. It is one, except in a model
            from format 1.

    The other fields are not public.
    """

    problem: Problem
    members: tuple[Member, ...] = ()  # of the candidates that have weight
    candidates: tuple[Candidate, ...] = ()
    sharpness: float = 1.0
    version1: Sharing | None = None  # in place of members, until such a model is updated

    def __setstate__(self, state: dict[str, Any]) -> None:
        is_version1 = "maps" in state
        vars(self).update(vars(from_version1(**state)) if is_version1 else state)

    @property
    def labeled(self) -> Tasks:
        """The labeled rows, with all task ids and classes."""
        return self.problem.held.rows

    def check_trained(self) -> None:
        if not self.candidates:
            has = "labels of one class only" if self.labeled.num_rows else "had no labels yet"
            raise ValueError(
                f"This model has {has}. Ask suggest which rows to label, and give their labels "
                "to update."
            )

    @property
    def problems(self) -> Bool[Array, "problems labels"]:
        """One class against the rest."""
        assert self.labeled.classes is not None
        return one_versus_rest(self.labeled.labels, len(self.labeled.classes))

    @property
    def offsets(self) -> Float[Array, " problems"]:
        """The smoothed log odds of each base rate."""
        return base_log_odds(self.problems)

    @property
    def task_correlations(self) -> TaskMatrix:
        """The prior correlations of the tasks' rules, whatever their levels."""
        if self.version1 is not None:
            return self.version1.task_correlations(self.candidates)
        members = self.members or [before_labels(self.problem)]
        return sum(m.weight * m.task_correlations(self.problem.prepared) for m in members)

    @functools.cached_property
    def posteriors(self) -> list[Any]:
        """One for each member, with `marginals` and `joint`."""
        return [member.posterior(self.problem) for member in self.members]


def locate(model: AdaptiveModel, tasks: Tasks) -> tuple[Tasks, TaskMeans | None]:
    """`tasks`, numbered after the model's, and where any new ones lie."""
    fitted, width = model.labeled, tasks.features.shape[1]
    if width != fitted.features.shape[1]:
        raise ValueError(f"X has {width} features, but the fit had {fitted.features.shape[1]}.")
    if fitted.feature_names and tasks.feature_names not in (None, fitted.feature_names):
        raise ValueError(f"X has the columns {tasks.feature_names}, not {fitted.feature_names}.")
    ids, index = locate_ids(fitted.ids, tasks.ids)
    given = dataclasses.replace(tasks, ids=ids, index=index[tasks.index])
    new = given.beyond(fitted.num_tasks)
    return given, None if new is None else model.problem.prepared.embed(new)


def with_fitted_classes(model: AdaptiveModel, tasks: Tasks) -> Tasks:
    """`tasks`, with any classes numbered as the model's are."""
    classes = model.labeled.classes
    if model.problem.is_matrix and tasks.outputs is None:
        raise ValueError("This model has several outputs. Use its estimator's methods.")
    if classes is None or model.problem.is_matrix:
        return tasks
    if tasks.classes is None:
        raise ValueError("This model needs classes, not real-valued targets.")
    labels = recode(tasks.labels, tasks.classes, classes)
    return dataclasses.replace(tasks, labels=labels, classes=classes)


def from_version1(
    labeled: Tasks,
    maps: FeatureMaps,
    sharing: Sharing,
    candidates: tuple[Candidate, ...],
    sharpness: float,
) -> AdaptiveModel:
    # Format 1 kept no record of equal rows, but its graph has one node for each distinct row.
    had_equal = sharing.means.counts.max() > len(maps.manifold.nodes)
    had_equal = had_equal or has_repeats(*value_keys(labeled))
    held = Ledger(labeled, np.full(labeled.num_rows, NONE), bool(had_equal))
    prepared = Prepared(maps, sharing.means, int(sharing.means.counts.sum()))
    problem = Problem("classes", additive.Config(), prepared, held)
    return AdaptiveModel(problem, (), candidates, sharpness, sharing)
