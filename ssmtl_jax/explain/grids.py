"""The values of one column at which its effect is taken."""

import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.inspection import importance
from ssmtl_jax.columns import ColumnKind, Ignored
from ssmtl_jax.columns.category import Levels, OneHot
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import missing_entries
from ssmtl_jax.data.extremes import extreme_values
from ssmtl_jax.data.groups import typed_column
from ssmtl_jax.data.targets import declared_levels
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.mixed.design import Regressor

_GRID_POINTS = 15
_MOST_LEVELS = 24


class Grid(NamedTuple):
    name: Any
    kind: ColumnKind
    feature: int  # the column's position among the features
    part: Int[Array, " features"]  # zero for the features that move with it
    rows: Int[Array, " points"]  # one that has each value
    shown: Shaped[Array, " points"]  # those values, as the user wrote them
    nearest: Positions  # each row's point, or one past the last

    def counts(self, rows: Any = slice(None)) -> Int[Array, " points"]:
        return np.bincount(self.nearest[rows], minlength=len(self.rows) + 1)[:-1]

    @property
    def shares(self) -> Float[Array, " points"]:
        return self.counts() / self.counts().sum()


def read_grid(model: Any, X: Any, tasks: Tasks, column: Any) -> Grid:
    """For an estimator, its table `X`, and the same rows as read."""
    kinds, names = model.table_kinds_, getattr(model, "feature_names_in_", None)
    names = None if names is None else names.tolist()
    place = tables.find_column(column, names, kinds.width, "This explanation")
    kind = kinds[place]
    if place in kinds.apart or not has_curve(kind):
        what = "a task or an id" if place in kinds.apart else kind.name
        raise ValueError(
            f"Column {column!r} is {what}, so has no curve. See task_offsets for the tasks, and "
            "importances or breakdown for text."
        )
    values = tasks.column(j := kinds.feature_number(place))
    rows, nearest = _level_grid(values) if kind.has_levels else _number_grid(values)
    shown = tables.column_at(tables.as_table(X), place)[rows]
    if kind.has_levels:
        declared = declared_levels(typed_column(X, column), only_ordered=False)
        order = _natural_order(shown, declared)
        rows, shown, nearest = (
            rows[order],
            shown[order],
            np.r_[np.argsort(order), len(rows)][nearest],
        )
    if kind.has_levels or len(rows) <= 2:
        shown = np.where(missing_entries(shown), "(blank)", shown.astype(object))
    elif shown.dtype.kind not in "iufM" and not isinstance(shown[0], str):
        shown = _as_typed(shown, values[rows])
    part = importance.parts(kinds.among_features(), np.array([j]))
    return Grid(list(model.column_kinds_)[j], kind, j, part, rows, shown, nearest)


def has_curve(kind: ColumnKind) -> bool:
    return kind.width == 1 and not isinstance(kind, Ignored)


def read_regressor(
    tasks: Tasks, feature: int, kind: ColumnKind, turns_at_zero: bool = False
) -> Regressor:
    """A number turns at its mean, or if that is wanted and it reaches zero, there."""
    values = tasks.column(feature)
    rows, nearest = _level_grid(values) if kind.has_levels else _number_grid(values)
    points = values[rows][~np.isnan(values[rows])].astype(float)
    if kind.has_levels or len(points) < 2:
        return Regressor(feature, points, True)
    usual = values[nearest < len(points)].astype(float)
    origin = 0.0 if turns_at_zero and usual.min() <= 0 <= usual.max() else usual.mean()
    return Regressor(feature, points, False, origin, usual.std())


def grouping_names(model: Any) -> list[Any]:
    """Of the tasks, the further groupings and the large categories, as `levels_of` has them."""
    names, views = list(model.column_kinds_), model.model_.training.prepared.features.views
    large = [
        names[encoder.column]
        for view in views
        for encoder in view.encoders
        if isinstance(encoder, Levels) and not isinstance(encoder, OneHot)
    ]
    return [*model.grouping_scales_, *large]


def _natural_order(levels: Column, declared: list[Any]) -> Positions:
    """As their type declares them, or else with "week 2" before "week 10". A blank is last."""
    ranks, is_blank = {level: rank for rank, level in enumerate(declared)}, missing_entries(levels)

    def key(number: int) -> tuple:
        if is_blank[number]:
            return (True,)
        level = levels.item(number)
        words = enumerate(re.split(r"(\d+)", str(level).casefold()))
        parts = [int(word) if turn % 2 else word for turn, word in words]
        return False, ranks.get(level, 0), ["", level] if isinstance(level, int | float) else parts

    return np.array(sorted(range(len(levels)), key=key))


def _as_typed(cells: Column, numbers: Column) -> Column:
    """Objects as dates if that is what they are, and otherwise as the numbers that were read."""
    return cells.astype("datetime64[s]") if hasattr(cells[0], "isoformat") else numbers


def _number_grid(values: Column) -> tuple[Int[Array, " points"], Positions]:
    """A row for each point of the curve, and each row's nearest point, or one past the last."""
    is_blank = np.isnan(values)
    present = np.sort(values[~is_blank])
    usual = present[~np.isin(present, extreme_values(present))] if len(present) else present
    points = np.unique(usual)
    if len(points) > _GRID_POINTS:
        points = np.unique(
            np.quantile(usual, np.linspace(0.02, 0.98, _GRID_POINTS), method="lower")
        )
    rows = [np.argmax(values == point) for point in points]
    rows += [is_blank.argmax()] if is_blank.any() else []
    nearest = np.where(
        is_blank, len(points), np.searchsorted((points[1:] + points[:-1]) / 2, values)
    )
    return np.array(rows), np.where(is_blank | np.isin(values, usual), nearest, len(rows))


def _level_grid(codes: Column) -> tuple[Int[Array, " points"], Positions]:
    _, rows, level, counts = np.unique_all(codes)
    order = np.argsort(-counts, kind="stable")
    return rows[order[:_MOST_LEVELS]], np.argsort(order)[level].clip(max=_MOST_LEVELS)
