"""Which tasks differ, and which share with which."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax._core.calls import public_call
from ssmtl_jax._display.table import Table
from ssmtl_jax.adaptive.additive.solvers.components import levels_of
from ssmtl_jax.adaptive.ensemble import locate
from ssmtl_jax.data import tables
from ssmtl_jax.data.ids import locate_ids, read_task_ids
from ssmtl_jax.data.settings import check_count
from ssmtl_jax.estimators.adaptive_base import AdaptiveEstimator
from ssmtl_jax.explain.calculations import effects
from ssmtl_jax.explain.calculations.mixed.design import Background
from ssmtl_jax.explain.calculations.mixed.refit import Refit
from ssmtl_jax.explain.calculations.mixed.responses import read_response
from ssmtl_jax.explain.grids import grouping_names
from ssmtl_jax.explain.subject import Subject, read_subject, trained_model, with_interval


@public_call
def task_offsets(
    model: Any,
    X: Any = None,
    task: Any = None,
    *,
    by: Any = None,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """How far each task lies above the average one on its labeled rows, the highest first.

    It is a mixed model's random intercept, in the units of the prediction. The other arguments are
    those of `importances`.

    Args:
        by: Another of the columns in `task_column`, for its levels' offsets. That needs `X`, the
            table of the fit, from which they take their names.

    Returns:
        For each `task`, its `labels`, and an `estimate`, `low` and `high`.
    """
    fitted, quantity, unit = subject = read_subject(model, output, of_class)
    if by is not None and by != next(iter(model.grouping_scales_)):
        return _grouping_offsets(model, subject, X, task, by, level)
    found, labeled = effects.offsets(fitted, quantity), fitted.labeled
    counts = np.bincount(
        labeled.index[labeled.has_label[:, quantity.output]], None, len(labeled.ids)
    )
    columns = {"task": labeled.ids, "labels": counts}
    columns |= with_interval(found, level, subject.change_bounds)
    table = Table(columns, "How the tasks differ from the average one", f"Offset in {unit}")
    return table.take(np.argsort(-found.mean, kind="stable"))


def _grouping_offsets(
    model: Any, subject: Subject, X: Any, task: Any, by: Any, level: float
) -> Table:
    fitted, quantity, unit = subject
    names = grouping_names(model)
    if by not in names:
        raise ValueError(f"by must be one of {names}, not {by!r}.")
    if X is None:
        raise ValueError(f"Pass the table of the fit as X, which names the levels of {by!r}.")
    refit = Refit(fitted, Background(fitted), read_response(fitted, quantity, "response"))
    groups, found = effects.grouping_offsets(refit, names.index(by))
    given = levels_of(refit.background.encoded(locate(fitted, model._read_query(X, task))))
    levels, firsts = np.unique(given[names.index(by)], return_index=True)
    wanted = levels_of(refit.seen.rows)[names.index(by)][[rows[0] for rows in groups]]
    if not np.isin(wanted, levels).all():
        raise ValueError(f"X lacks some labeled levels of {by!r}. Pass the table of the fit.")
    rows = firsts[np.searchsorted(levels, wanted)]
    parts = [
        tables.take_column(X, own, "by")[rows] for own in (by if isinstance(by, tuple) else [by])
    ]
    shown = (
        parts[0]
        if len(parts) == 1
        else [", ".join(map(str, own)) for own in zip(*parts, strict=True)]
    )
    columns = {"level": shown, "labels": [*map(len, groups)]}
    columns |= with_interval(found, level, subject.change_bounds)
    table = Table(
        columns, f"How the levels of {by} differ from the average one", f"Offset in {unit}"
    )
    return table.take(np.argsort(-found.mean, kind="stable"))


@public_call
def related_tasks(model: Any, task: Any, count: int = 5) -> Table:
    """The `count` tasks whose rules are most like that of `task`, and then the least like it.

    It takes any of our estimators. A negative `estimate` marks an opposed task. For an adaptive
    one it is the correlation of the two tasks' predictions on the same rows, and `sharing` is their
    entry in `sharing_`: how much each borrows from the other. For the others it is that entry.
    """
    check_is_fitted(model)
    check_count("count", count)
    own = find_task(model.tasks_, task)
    sharing = np.asarray(model.sharing_[own], float)
    columns, unit = {"task": model.tasks_, "estimate": sharing}, "Sharing"
    if isinstance(model, AdaptiveEstimator):
        columns |= {"estimate": effects.agreement(trained_model(model), own), "sharing": sharing}
        unit = "Correlation of their predictions"
    order = np.argsort(-columns["estimate"], kind="stable")
    order = order[order != own]
    if len(order) > 2 * count:
        order = np.r_[order[:count], order[-count:]]
    return Table(columns, f"The tasks most and least like {model.tasks_[own]}", unit).take(order)


def find_task(ids: np.ndarray, task: Any) -> int:
    position = int(locate_ids(ids, read_task_ids([task], 1)[0])[1][0])
    if position >= len(ids):
        raise ValueError(f"There is no task {task!r}. The tasks include {ids[:10].tolist()}.")
    return position
