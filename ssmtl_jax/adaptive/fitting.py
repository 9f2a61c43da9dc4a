"""Fits the adaptive model to `Tasks`, and takes in more labels. All on the host."""

import dataclasses
from typing import Any

import numpy as np

from ssmtl_jax._core.calls import running
from ssmtl_jax._core.shapes import Key
from ssmtl_jax.adaptive.additions import with_additions
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, locate, with_fitted_classes
from ssmtl_jax.adaptive.inputs.preparation import prepare
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import Recipe, TrainingSet
from ssmtl_jax.adaptive.members.roster import fit_members
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger import Ledger, Mode
from ssmtl_jax.data.targets import joined_classes, recode
from ssmtl_jax.data.tasks import Tasks


def fit(key: Key, tasks: Tasks, *, progress: bool = False) -> AdaptiveModel:
    """Fit the adaptive model, as `init` and then `update` do. `key` seeds the subsamples of rows.

    On the host.

    Example:
        >>> import jax, numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> model = sj.adaptive.fit(jax.random.key(0), tasks)
        >>> sj.adaptive.predict(model, tasks).probabilities.argmax(axis=1).tolist()
        [0, 1, 0, 1]
    """
    with running(progress):
        return learn(_gather_classes(key, tasks))


def init(key: Key, tasks: Tasks) -> AdaptiveModel:
    """Find all that needs no label. Of the labels in `tasks`, only their classes are used.

    On the host.
    """
    unlabeled = dataclasses.replace(tasks, labels=np.full_like(tasks.labels, tasks.blank))
    return AdaptiveModel(_gather_classes(key, unlabeled))


def _gather_classes(key: Key, tasks: Tasks) -> TrainingSet:
    if tasks.classes is None:
        raise ValueError("This needs classes. For numbers, use AdaptiveMTLRegressor.")
    return gather(key, tasks, ColumnKinds(tasks.features.shape[1], {}), Recipe())


def gather(
    key: Key, tasks: Tasks, kinds: ColumnKinds, recipe: Recipe, views: dict[Any, Any] | None = None
) -> TrainingSet:
    """The features and labels of a first table."""
    prepared = prepare(key, tasks, kinds, views, tasks.num_rows, tasks.subset(tasks.labeled))
    return TrainingSet(recipe, prepared, Ledger.of_table(tasks, kinds.width))


def learn(training: TrainingSet) -> AdaptiveModel:
    if not training.is_learnable:
        return AdaptiveModel(training)
    problems = [Problem.of(training, targets) for targets in training.possible_targets()]
    may_vary = training.recipe.target == "real" and training.recipe.family is None
    members, candidates = fit_members(problems, may_vary)
    return AdaptiveModel(training, members, candidates, np.zeros(training.num_labels, bool))


def update(
    model: AdaptiveModel, tasks: Tasks, *, mode: Mode = "auto", progress: bool = False
) -> AdaptiveModel:
    """Take in the rows and labels in `tasks`, and learn from them.

    The features are found again if the new rows are many, or of a new kind. The hyperparameters are
    learnt again unless the labels since they last were are few, and only add to the others. A new
    task should come with its unlabeled rows, which say which tasks it is like. A new class is
    added, with a warning if there were two. Until it has labels of two classes, a model can only
    `suggest`. On the host.

    Args:
        mode: "add" takes each label as that of a new row. "correct" changes the labels of rows
            that have one, and "withdraw" takes them back. "replace" keeps these labels and no
            others. "auto" corrects the rows that it knows, and adds the rest. It knows a row by
            its id, by its place if the call is the model's table in its order, or by values so
            fine that no other row would have them. If a row may be either, it raises.
        progress: Whether to show a progress bar.
    """
    recipe = model.training.recipe
    if recipe.target == "classes" and recipe.ranks is None and mode != "withdraw":
        model = with_classes(model, known_classes(model, tasks, unlabeled=None), None)
    earlier, given = model.training, locate(model, with_fitted_classes(model, tasks))
    ledger = earlier.ledger.after(given, mode).with_tasks(given.ids)
    is_new = earlier.ledger.seen.is_new(given) & (mode != "withdraw")
    is_table = mode == "auto" and earlier.labeled.num_rows > 0 and ledger.seen.is_table(given)
    prepared = earlier.prepared.after(given, is_new, ledger.rows, is_table)
    training = TrainingSet(earlier.recipe, prepared, ledger)
    with running(progress):
        return with_additions(model, training) or learn(training)


def known_classes(model: AdaptiveModel, tasks: Tasks, unlabeled: Any) -> Any:
    """The model's classes with those of `tasks`. A label matrix is read with both."""
    if tasks.outputs is not None:
        return tasks.classes
    if tasks.classes is None or model.labeled.outputs is not None:
        return model.labeled.classes
    return joined_classes(model.labeled.classes, tasks.classes, unlabeled)


def with_classes(model: AdaptiveModel, classes: Any, ranks: Any) -> AdaptiveModel:
    """With its labels numbered among these `classes`. If they are new, it is untrained."""
    training, rows = model.training, model.labeled
    renamed = dataclasses.replace(rows, classes=classes)
    is_same = all(map(np.array_equal, renamed.output_classes, rows.output_classes))
    if is_same and ranks == training.recipe.ranks:
        return model
    columns = zip(rows.label_matrix.T, rows.output_classes, renamed.output_classes, strict=True)
    labels = np.column_stack([recode(*column) for column in columns]).reshape(rows.labels.shape)
    ledger = dataclasses.replace(training.ledger, rows=dataclasses.replace(renamed, labels=labels))
    recipe = dataclasses.replace(training.recipe, ranks=ranks)
    return AdaptiveModel(TrainingSet(recipe, training.prepared, ledger))


def with_kinds(model: AdaptiveModel, kinds: ColumnKinds) -> AdaptiveModel:
    """A model still to be trained, in which the columns whose `kinds` differ are blank so far."""
    prepared, ledger = model.training.prepared, model.training.ledger

    def converted(rows: Tasks) -> Tasks:
        return dataclasses.replace(rows, features=kinds.converted(rows.features, prepared.kinds))

    changed = [j for j in range(kinds.width) if kinds[j] != prepared.kinds[j]]
    ledger = dataclasses.replace(
        ledger, rows=converted(ledger.rows), seen=ledger.seen.with_blanks(changed)
    )
    prepared = prepared.found_again(
        converted(prepared.sample), kinds, prepared.num_rows, ledger.rows
    )
    return AdaptiveModel(TrainingSet(model.training.recipe, prepared, ledger))
