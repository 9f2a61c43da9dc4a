"""A column's effect as one number, or one for each level: a mixed model's fixed effects."""

from typing import Any

import numpy as np

from ssmtl_jax._display.table import Table
from ssmtl_jax.columns import Ignored
from ssmtl_jax.explain.calculations import effects
from ssmtl_jax.explain.grids import read_grid
from ssmtl_jax.explain.subject import read_subject, with_interval

_MOST_COLUMNS = 100


def slopes(
    model: Any,
    X: Any,
    columns: Any = None,
    task: Any = None,
    *,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """The change in the mean prediction for one more unit of a column, with the others held.

    It is the slope of the line that best fits the column's `effect` over the rows of `X`. The unit
    of a date is a day, and of ordered levels a step. The other arguments are as in `importances`.

    Args:
        columns: One, or a list. By default, all that are numbers and vary in `X`.

    Returns:
        For each `column`, an `estimate`, `low` and `high`.
    """
    fitted, quantity, unit = read_subject(model, output, of_class)
    tasks, kinds = model._read_query(X, task), model.table_kinds_.among_features()
    if columns is None:
        columns = [
            name
            for j, name in enumerate(model.column_kinds_)
            if not (kinds[j].has_levels or kinds[j].width > 1 or isinstance(kinds[j], Ignored))
            and _varies(tasks.column(j))
        ]
    columns = columns if isinstance(columns, list | tuple) else [columns]
    if not 0 < len(columns) <= _MOST_COLUMNS:
        raise ValueError(
            f"slopes takes 1 to {_MOST_COLUMNS} columns of numbers, not {len(columns)}."
        )
    names, found = [], []
    for column in columns:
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
        names.append(grid.name)
        found.append(
            effects.curves(fitted, tasks, [tasks.order], grid.part, grid.rows, line, quantity)
        )
    estimates = with_interval(effects.Estimates(*np.reshape(found, (-1, 2)).T), level)
    return Table({"column": names} | estimates, "Slopes", f"Change in {unit} for one more unit")


def contrasts(
    model: Any,
    X: Any,
    column: Any,
    task: Any = None,
    *,
    reference: Any = None,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """The change in the mean prediction if all rows of `X` took a level, in place of `reference`.

    It compares the values that `effect` shows. The other arguments are those of `importances`.

    Args:
        reference: By default the commonest level, or a number's least value.

    Returns:
        For each other `value`, how many `rows` have it, and an `estimate`, `low` and `high`.
    """
    fitted, quantity, unit = subject = read_subject(model, output, of_class)
    tasks = model._read_query(X, task)
    grid = read_grid(model, X, tasks, column)
    values = grid.shown.tolist()
    if len(values) < 2:
        raise ValueError(f"Column {column!r} has one value in X, so there is none to compare.")
    if reference is not None and reference not in values:
        raise ValueError(f"reference must be one of {values}, not {reference!r}.")
    base = 0 if reference is None else values.index(reference)
    others, each = np.delete(np.arange(len(values)), base), np.eye(len(values))
    sums = each[others] - each[base]
    found = effects.curves(fitted, tasks, [tasks.order], grid.part, grid.rows, sums, quantity)
    columns = {"value": grid.shown[others], "rows": grid.counts()[others]}
    title = f"Each value of {grid.name} against {values[base]}"
    columns |= with_interval(found, level, subject.change_bounds)
    return Table(columns, title, f"Change in {unit}")


def _varies(values: np.ndarray) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 1
