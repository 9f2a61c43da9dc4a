"""Reads which group each row is in, from columns of the table or from ids given beside it."""

from typing import Any

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import Column, Positions
from ssmtl_jax.data import tables
from ssmtl_jax.data.columns import as_column, check_aligned, missing_entries, with_one_type
from ssmtl_jax.data.names import one_spelling


def read_groups(by: Any, X: Any, num_rows: int) -> tuple[dict[Any, Column], Positions]:
    """Each group's value in each column of `by`, in sorted order; and each row's group."""
    group, found = np.zeros(num_rows, np.int64), {}
    for name, column in _columns(by, X, num_rows).items():
        levels, level = found[name] = _levels(column, name)
        group = np.unique_inverse(group * len(levels) + level)[1]
    first = np.unique(group, return_index=True)[1]
    return {name: levels[level[first]] for name, (levels, level) in found.items()}, group


def _columns(by: Any, X: Any, num_rows: int) -> dict[Any, Column]:
    is_few = isinstance(by, list | tuple) and len(by) <= limits.MAX_GROUPINGS
    if is_few or np.isscalar(by):
        return {name: tables.take_column(X, name, "by") for name in (by if is_few else [by])}
    check_aligned(X=X, by=by)
    if names := tables.column_names(by):
        return {name: as_column(tables.take_column(by, name), "by", num_rows) for name in names}
    return {getattr(by, "name", None) or "group": as_column(by, "by", num_rows)}


def _levels(column: Column, name: Any) -> tuple[Column, Positions]:
    """The blanks are a level of their own, and the last."""
    is_blank = missing_entries(column)
    present = with_one_type(column[~is_blank], f"by={name!r}")
    levels, place = one_spelling(*np.unique_inverse(present), f"the values of {name!r}")
    level = np.full(len(column), len(levels))
    level[~is_blank] = place
    return np.append(levels.astype(object), "(blank)") if is_blank.any() else levels, level
