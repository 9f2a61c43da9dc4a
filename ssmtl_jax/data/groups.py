"""Reads which group each row is in, from columns of the table or from ids given beside it."""

from typing import Any

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import Column, Positions
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import as_column, check_aligned, missing_entries, with_one_type
from ssmtl_jax.data.names import one_spelling
from ssmtl_jax.data.targets import declared_levels


def read_groups(by: Any, X: Any, num_rows: int) -> tuple[dict[Any, Column], Positions]:
    """Each group's value in each column of `by`, in order; and each row's group."""
    group, found = np.zeros(num_rows, np.int64), {}
    for name, given in _columns(by, X).items():
        order = declared_levels(given, only_ordered=True)
        levels, level = found[name] = _levels(as_column(given, "by", num_rows), order, name)
        group = np.unique_inverse(group * len(levels) + level)[1]
    first = np.unique(group, return_index=True)[1]
    return {name: levels[level[first]] for name, (levels, level) in found.items()}, group


def _columns(by: Any, X: Any) -> dict[Any, Any]:
    is_few = isinstance(by, list | tuple) and len(by) <= limits.MAX_GROUPINGS
    if is_few or np.isscalar(by):
        return {name: typed_column(X, name) for name in (by if is_few else [by])}
    check_aligned(X=X, by=by)
    if names := tables.column_names(by):
        return {name: typed_column(by, name) for name in names}
    return {getattr(by, "name", None) or "group": by}


def typed_column(table: Any, name: Any) -> Any:
    """A categorical as the table holds it, and any other column as an array."""
    column = tables.take_column(table, name, "by")
    if name in (tables.column_names(table) or ()) and declared_levels(table[name], False):
        return table[name]
    return column


def _levels(column: Column, order: list[Any], name: Any) -> tuple[Column, Positions]:
    """In the declared order, or else sorted. The blanks are a level of their own, and the last."""
    is_blank = missing_entries(column)
    present = with_one_type(column[~is_blank], f"by={name!r}")
    levels, place = one_spelling(*np.unique_inverse(present), f"the values of {name!r}")
    ranks = {value: rank for rank, value in enumerate(order)}
    moved = np.argsort([ranks.get(value, 0) for value in levels.tolist()], kind="stable")
    levels, place = levels[moved], np.argsort(moved)[place]
    level = np.full(len(column), len(levels))
    level[~is_blank] = place
    return np.append(levels.astype(object), "(blank)") if is_blank.any() else levels, level
