"""A column's effect as one number, or one for each level: a mixed model's fixed effects."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.progress import tracked
from ssmtl_jax._core.shapes import Array
from ssmtl_jax._display.table import Table
from ssmtl_jax.explain.calculations import effects
from ssmtl_jax.explain.grids import Grid, has_curve, read_grid
from ssmtl_jax.explain.questions import Question, rows_by_task
from ssmtl_jax.explain.subject import read_subject

_MOST_COLUMNS = 100
_MOST_COMPARED = 12  # levels of `by`


@public_call
def slopes(
    model: Any,
    X: Any,
    columns: Any = None,
    task: Any = None,
    *,
    by: Any = None,
    by_task: Any = False,
    scale: str = "response",
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """The change in the mean for one more unit of a column, with the others held.

    It is the slope of the line that best fits the column's `effect` over the rows of `X`, in the
    population that the groups come from. The unit of a date is a day, and of ordered levels a step.
    The other arguments are as in `importances`.

    Args:
        columns: One, or a list. By default, all that are numbers and vary in `X`.
        by: A column of a few levels, for the slope in each, and for how far each lies above the
            first one's. That is their interaction.
        by_task: True for each task's own slope, or a list of tasks.
        scale: "link" gives log odds ratios for classes, shares and trials, and log ratios for
            counts and amounts, with the `ratio`, `ratio_low` and `ratio_high` that they stand for.

    Returns:
        For each `column`, an `estimate`, `low` and `high`.
    """
    subject, tasks = read_subject(model, output, of_class), model._read_query(X, task)
    kinds = model.table_kinds_.among_features()
    if columns is None:
        columns = [
            name
            for j, name in enumerate(model.column_kinds_)
            if has_curve(kinds[j]) and not kinds[j].has_levels and name != by
            if _varies(tasks.column(j))
        ]
    columns = columns if isinstance(columns, list | tuple) else [columns]
    if not 0 < len(columns) <= _MOST_COLUMNS:
        raise ValueError(
            f"slopes takes 1 to {_MOST_COLUMNS} columns of numbers, not {len(columns)}."
        )
    question, parts = Question(model, subject, tasks, scale), []
    by = None if by is None else read_grid(model, X, tasks, by)
    for column in tracked(columns, "slopes"):
        grid = read_grid(model, X, tasks, column)
        values = tasks.column(grid.feature)[grid.rows].astype(float)
        if grid.kind.has_levels or not _varies(values):
            raise ValueError(
                f"Column {column!r} is no number that varies in X, so has no slope. For a "
                "category, use contrasts."
            )
        shares, values = np.where(np.isnan(values), 0, grid.shares), np.nan_to_num(values)
        values -= np.average(values, weights=shares)
        line = (shares * values / (shares @ values**2))[None]
        groups, found = _summed(question, grid, line, by, by_task)
        names = {"column": np.fromiter([grid.name] * found.mean.size, object)}
        parts.append(names | groups | question.columns(found, level, is_bounded=False))
    joined = {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}
    joined["column"] = joined["column"].tolist()
    return Table(joined, "Slopes", f"Change in {question.unit} for one more unit")


@public_call
def contrasts(
    model: Any,
    X: Any,
    column: Any,
    task: Any = None,
    *,
    reference: Any = None,
    by: Any = None,
    by_task: Any = False,
    scale: str = "response",
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """The change in the mean if all rows of `X` took a level, in place of `reference`.

    It compares the values that `effect` shows. The other arguments are those of `slopes`.

    Args:
        reference: By default the commonest level, or a number's least value.

    Returns:
        For each other `value`, how many `rows` have it, and an `estimate`, `low` and `high`.
    """
    subject, tasks = read_subject(model, output, of_class), model._read_query(X, task)
    grid = read_grid(model, X, tasks, column)
    values = grid.shown.tolist()
    if len(values) < 2:
        raise ValueError(f"Column {column!r} has one value in X, so there is none to compare.")
    if reference is not None and reference not in values:
        raise ValueError(f"reference must be one of {values}, not {reference!r}.")
    base = int(grid.counts().argmax()) if grid.kind.has_levels else 0
    base = base if reference is None else values.index(reference)
    others, each = np.delete(np.arange(len(values)), base), np.eye(len(values))
    question = Question(model, subject, tasks, scale)
    by = None if by is None else read_grid(model, X, tasks, by)
    groups, found = _summed(question, grid, each[others] - each[base], by, by_task)
    shown = np.tile(others, len(found.mean))
    columns = {"value": grid.shown[shown]} | (groups or {"rows": grid.counts()[shown]})
    columns |= question.columns(found, level, is_bounded=by is None)
    title = f"Each value of {grid.name} against {values[base]}"
    return Table(columns, title, f"Change in {question.unit}")


def _summed(
    question: Question, grid: Grid, sums: Float[Array, "sums grid"], by: Grid | None, by_task: Any
) -> tuple[dict[str, Array], effects.Estimates]:
    """Those `sums` of the column's curve in each group of rows, and any column that names them."""
    tasks, between, names = question.tasks, None, {}
    groups = [tasks.order]
    if by is not None:
        count = len(by.rows)
        if by_task is not False or by.feature == grid.feature or not 1 < count <= _MOST_COMPARED:
            raise ValueError(
                f"by takes another column that has 2 to {_MOST_COMPARED} values in X, and does not "
                "go with by_task. Cut a number into a few levels first."
            )
        groups = [tasks.order[by.nearest[tasks.order] == number] for number in range(count)]
        between, levels = (
            np.r_[np.eye(count), np.eye(count)[1:] - np.eye(count)[0]],
            by.shown.tolist(),
        )
        names["by"] = np.array(
            [*levels, *(f"{own} less {levels[0]}" for own in levels[1:])], object
        )
    elif by_task is not False:
        chosen, groups = rows_by_task(tasks, by_task)
        names["task"] = tasks.ids[chosen]
    summing = question.about(grid, by, in_own_task=by_task is not False)
    found = effects.curves(summing, tasks, groups, grid.part, grid.rows, sums, between)
    return {name: np.repeat(own, len(sums)) for name, own in names.items()}, found


def _varies(values: np.ndarray) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 1
