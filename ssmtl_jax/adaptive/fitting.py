"""Fits the adaptive model to `Tasks`, and takes in more labels. All on the host."""

import dataclasses
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Key
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.members import fit_members
from ssmtl_jax.adaptive.model import AdaptiveModel, locate, with_fitted_classes
from ssmtl_jax.adaptive.prepare import prepare
from ssmtl_jax.adaptive.problem import Problem
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.ledger import Ledger, Mode, with_tasks
from ssmtl_jax.data.matrix_ledger import MatrixLedger
from ssmtl_jax.data.targets import joined_classes, recode
from ssmtl_jax.data.tasks import Tasks


def fit(key: Key, tasks: Tasks, *, progress: bool = False) -> AdaptiveModel:
    """Fit the adaptive model: `init`, then `update`. `key` seeds the subsamples of rows.

    On the host.

    Example:
        >>> import jax, numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> model = sj.adaptive.fit(jax.random.key(0), tasks)
        >>> sj.adaptive.predict(model, tasks).probabilities.argmax(axis=1).tolist()
        [0, 1, 0, 1]
    """
    return update(init(key, tasks), tasks, progress=progress)


def init(key: Key, tasks: Tasks) -> AdaptiveModel:
    """Find all that needs no label. Of the labels in `tasks`, only their classes are used.

    On the host.
    """
    if tasks.classes is None:
        raise ValueError("This needs classes. For numbers, use AdaptiveMTLRegressor.")
    kinds = ColumnKinds(tasks.features.shape[1], {})
    return start(key, tasks, kinds, "classes", additive.Config())


def start(
    key: Key,
    tasks: Tasks,
    kinds: ColumnKinds,
    target: Any,
    config: additive.Config,
    views: dict[Any, list[int]] | None = None,
) -> AdaptiveModel:
    """`init` for any columns and any target."""
    prepared = prepare(key, tasks, kinds, views)
    if "counts" in prepared.maps.blocks and "minmax" not in dict(config.terms):
        config = dataclasses.replace(
            config, terms=(*config.terms, ("minmax", config.minmax_scales))
        )
    held = (Ledger if tasks.outputs is None else MatrixLedger).for_table(tasks)
    return AdaptiveModel(Problem(target, config, prepared, held))


def update(
    model: AdaptiveModel, tasks: Tasks, *, mode: Mode = "auto", progress: bool = False
) -> AdaptiveModel:
    """Take in the labels in `tasks`, and any new tasks, and learn from all labels again.

    The features stay as they are. A new task should come with its unlabeled rows, which say which
    tasks it is like. A new class is added, with a warning if there were two. Until it has labels
    of two classes, a model can only `suggest`. On the host.

    Args:
        mode: "add" takes each label as that of a new row. "correct" changes the labels of rows
            that have one, and "withdraw" takes them back. "replace" keeps these labels and no
            others. "auto" corrects the rows that it knows, and adds the rest. It knows a row by
            its id. Without ids it knows an equal row if the whole table is sent again, or if no
            two rows of a task were ever equal; in other cases it adds the label and warns.
        progress: Whether to show a progress bar.
    """
    if model.problem.target == "classes" and tasks.outputs is None and mode != "withdraw":
        model = with_classes(model, known_classes(model, tasks, unlabeled=None), "classes")
    old, (given, new) = model.problem, locate(model, with_fitted_classes(model, tasks))
    held = with_tasks(old.held.after(given, mode), given.ids)
    prepared = dataclasses.replace(old.prepared, means=old.prepared.means.joined(new, given.ids))
    return learn(dataclasses.replace(old, prepared=prepared, held=held), progress)


def known_classes(model: AdaptiveModel, tasks: Tasks, unlabeled: Any) -> Any:
    """The model's classes with those of `tasks`. A label matrix is read with both."""
    if tasks.outputs is not None:
        return tasks.classes
    if tasks.classes is None or model.problem.is_matrix:
        return model.labeled.classes
    return joined_classes(model.labeled.classes, tasks.classes, unlabeled)


def with_classes(model: AdaptiveModel, classes: Any, target: Any) -> AdaptiveModel:
    """A model still to be trained, whose labels are numbered among these `classes`."""
    problem, rows = model.problem, model.labeled
    if problem.is_matrix:
        columns = zip(rows.labels.T, rows.classes, classes, strict=True)
        labels = np.column_stack([recode(*column) for column in columns])
    else:
        labels = recode(rows.labels, rows.classes, classes)
    rows = dataclasses.replace(rows, labels=labels, classes=classes)
    held = dataclasses.replace(problem.held, rows=rows)
    return AdaptiveModel(dataclasses.replace(problem, target=target, held=held))


def learn(problem: Problem, progress: bool = False) -> AdaptiveModel:
    if not problem.is_learnable:
        return AdaptiveModel(problem)
    members, candidates = fit_members(problem, progress)
    return AdaptiveModel(problem, tuple(members), tuple(candidates))


def current(model: AdaptiveModel) -> AdaptiveModel:
    """One from format 1 is learnt again, since it can only predict."""
    return learn(model.problem) if model.version1 is not None and model.candidates else model
