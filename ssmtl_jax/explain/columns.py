"""Which columns matter, what each does, and what each did for one row."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax._display.table import Table
from ssmtl_jax.adaptive.inspection import importance
from ssmtl_jax.adaptive.predicting.predictions import expectations
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.columns.unused import Exposure
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import missing_entries
from ssmtl_jax.data.settings import check_count
from ssmtl_jax.explain.calculations import effects
from ssmtl_jax.explain.grids import read_grid
from ssmtl_jax.explain.questions import Question, rows_by_task
from ssmtl_jax.explain.seasons import time_part
from ssmtl_jax.explain.subject import read_subject, trained_model, with_interval

_MOST_PARTS = 100


@public_call
def importances(
    model: Any, count: int = 15, *, output: Any = None, of_class: Any = None, level: float = 0.9
) -> Table:
    """The `count` columns that move the predictions most, as they take other rows' values.

    Args:
        output: For a label matrix, the one to explain.
        of_class: The class whose probability to explain. Of two, the default is the second.
        level: That of the intervals.

    Returns:
        For each `column`, its `share` in `feature_importances_`, which covers all classes; and
        the `estimate`, `low` and `high` of the prediction's standard deviation as that column
        alone varies.

    Example:
        >>> from ssmtl_jax.estimators import AdaptiveMTLRegressor
        >>> X = np.random.default_rng(0).normal(size=(60, 3))
        >>> model = AdaptiveMTLRegressor().fit(X, X[:, 2] + X[:, 0] / 3, np.arange(60) % 3)
        >>> importances(model)["column"].tolist()
        [2, 0, 1]
    """
    check_count("count", count, 1, _MOST_PARTS)
    fitted, quantity, unit = subject = read_subject(model, output, of_class)
    kinds, names = model.table_kinds_.among_features(), list(model.column_kinds_)
    swaps = importance.Swaps.among_labels(fitted, kinds)
    shares = swaps.shares
    top = _ranked(shares, kinds)[:count]
    changes = effects.typical_changes(swaps, top, quantity)
    found = with_interval(changes, level, (0, subject.change_bounds[1]))
    columns = {"column": [names[j] for j in top], "share": shares[top]} | found
    return Table(columns, "Which columns matter", f"Typical change in {unit}")


@public_call
def effect(
    model: Any,
    X: Any,
    column: Any,
    task: Any = None,
    *,
    by_task: Any = False,
    part: str | None = None,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """How the mean prediction for the rows of `X` changes if all take one value in `column`.

    It is less its mean over `X`, is for the population of groups, and is not shrunk. It holds the
    other columns as they are, which need not show a cause.

    Args:
        by_task: True for each task's own curve on its rows, which is the partial dependence of
            the model's predictions; or a list of tasks.
        part: For a time column, "trend" or one of its seasons: "day", "week" or "year".
        output: As in `importances`, like `of_class` and `level`.

    Returns:
        Up to 15 of a number's values and any blank, or a category's 24 commonest levels. Each
        `value` has how many `rows` lie nearest, and an `estimate`, `low` and `high`.
    """
    fitted, quantity, unit = subject = read_subject(model, output, of_class)
    tasks = model._read_query(X, task)
    grid = read_grid(model, X, tasks, column)
    if part is not None:
        if by_task is not False:
            raise ValueError("For one task's trend or season, pass that task's rows as X.")
        return time_part(subject, tasks, grid.feature, grid.name, part, level)
    columns: dict[str, Any] = {"value": grid.shown, "rows": grid.counts(tasks.order)}
    if by_task is False:
        groups, summing = [tasks.order], Question(model, subject, tasks, "response").about(grid)
    else:
        chosen, groups = rows_by_task(tasks, by_task)
        summing = effects.own_predictions(fitted, tasks, quantity)
        columns = {
            "task": np.repeat(tasks.ids[chosen], len(grid.rows)),
            "value": np.tile(grid.shown, len(chosen)),
            "rows": np.concatenate([grid.counts(rows) for rows in groups]),
        }
    centring = np.eye(len(grid.rows)) - grid.shares
    found = effects.curves(summing, tasks, groups, grid.part, grid.rows, centring)
    title = f"The effect of {grid.name}" + ("" if by_task is False else " in each task")
    columns |= with_interval(found, level, subject.change_bounds)
    return Table(columns, title, f"Change in {unit}", "curves", str(grid.name))


@public_call
def breakdown(
    model: Any,
    row: Any,
    task: Any = None,
    *,
    count: int = 10,
    output: Any = None,
    of_class: Any = None,
    level: float = 0.9,
) -> Table:
    """One prediction as a sum: a typical one, the task's level, and each column's Shapley value.

    All parts are for the row's own exposure, if counts have one.

    Args:
        row: A table of one row, such as `X.iloc[[7]]`.
        count: How many columns to show apart. The others make one part.
        of_class: By default, of more than two, the predicted class.
        output: As in `importances`, like `level`.

    Returns:
        For each `part`, the row's `value`; the `estimate`, `low` and `high` of what it adds; and
        how much of that is `shared` with the average task, and how much is this task's `own`.
        A label matrix has a last part for the row's known outputs, whose interval is blank.
    """
    check_count("count", count, 1, _MOST_PARTS)
    if len(shape := tables.as_table(row).shape) != 2 or shape[0] != 1:
        raise ValueError(f"breakdown takes one row as a table, such as X.iloc[[7]], not {shape}.")
    fitted, tasks = trained_model(model), model._read_query(row, task)
    predicted = expectations(Query(fitted, tasks))[0]
    if of_class is None and predicted.shape[0] == 1 and predicted.shape[1] > 2:
        of_class = model.classes_.item(predicted.argmax())
    _, quantity, unit = subject = read_subject(model, output, of_class)
    kinds, names = model.table_kinds_, list(model.column_kinds_)
    own_kinds, donors = kinds.among_features(), importance.typical_rows(fitted, 64).features
    changes = importance.Swaps(
        fitted, own_kinds, tasks.subset(np.zeros(64, int)), donors
    ).mean_squares
    ranked = _ranked(changes[:, quantity.output], own_kinds)
    top, has_rest = ranked[:count], len(ranked[:count]) < len(names)
    total, shared = effects.breakdown(
        fitted, tasks, importance.parts(own_kinds, top), len(top) + has_rest, quantity
    )
    places, table = np.delete(np.arange(kinds.width), kinds.apart)[top], tables.as_table(row)
    cells = [_cell(tables.column_at(table, place)) for place in places.tolist()]
    bounds = np.transpose([subject.bounds, *[subject.change_bounds] * (len(total.mean) - 1)])
    columns: dict[str, Any] = {
        "part": ["typical row", "task", *(names[j] for j in top), *["other columns"] * has_rest],
        "value": [None, tasks.ids.item(tasks.index[0]), *cells, *[None] * has_rest],
        **with_interval(total, level, (bounds[0], bounds[1])),
        "shared": shared,
        "own": total.mean - shared,
    }
    if fitted.training.encoding.has_outputs:
        rest = float(predicted[quantity] - total.mean.sum())
        last = "its known outputs", None, rest, np.nan, np.nan, rest, 0.0
        pairs = zip(columns.items(), last, strict=True)
        columns = {name: [*own, extra] for (name, own), extra in pairs}
    order = np.r_[0, 1, 2 + np.argsort(-np.abs(total.mean[2 : 2 + len(top)]), kind="stable")]
    title = f"The parts of a prediction of {predicted[quantity]:.4g}"
    found = Table(columns, title, f"Contribution to {unit}", "parts")
    is_only_exposure = has_rest and len(top) == len(ranked)
    return found.take(np.r_[order, len(order) + is_only_exposure : found.num_rows])


def _ranked(sizes: Float[Array, " columns"], kinds: ColumnKinds) -> Int[Array, " _"]:
    """The columns, the largest first. An exposure is no feature, and stays as each row has it."""
    order = np.argsort(-sizes, kind="stable")
    return order[~np.isin(order, kinds.positions(Exposure))]


def _cell(column: Column) -> Any:
    if missing_entries(column)[0]:
        return "(blank)"
    if column.dtype.kind == "M":
        return str(np.datetime_as_string(column[0], "auto"))
    value = column.item(0)
    return float(f"{value:.6g}") if isinstance(value, float) else value
