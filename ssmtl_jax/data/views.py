"""Checks which columns make up each view."""

from collections.abc import Mapping, Sequence
from typing import Any

from ssmtl_jax import limits
from ssmtl_jax.data.tables import find_column


def read_views(views: Any, names: Sequence[Any] | None, width: int) -> dict[Any, list[int]]:
    """Each view's column positions, from a list of column lists or a dict of them by name."""
    if views is None:
        return {0: list(range(width))}
    if isinstance(views, str) or not hasattr(views, "__len__") or not len(views):
        raise ValueError(f"views must be a list of column lists, or a dict of them, not {views!r}.")
    limits.check_count(len(views), limits.MAX_VIEWS, "views", "A view is a group of columns.")
    found: dict[Any, list[int]] = {}
    owner: dict[int, Any] = {}
    for view, columns in views.items() if isinstance(views, Mapping) else enumerate(views):
        if isinstance(columns, str) or not hasattr(columns, "__len__"):
            raise ValueError(f"View {view!r} must be a list of columns, such as [{columns!r}].")
        if not len(columns):
            raise ValueError(f"View {view!r} is empty. Give it a column, or leave it out.")
        found[view] = [find_column(column, names, width, f"View {view!r}") for column in columns]
        for column, position in zip(columns, found[view], strict=True):
            if position in owner:
                raise ValueError(
                    f"Views overlap: column {column!r} is in view {owner[position]!r} and again "
                    f"in view {view!r}. List each column once."
                )
            owner[position] = view
    return found


def among_features(views: dict[Any, list[int]], apart: Sequence[int]) -> dict[Any, list[int]]:
    """`views` as positions in the table without the columns `apart`, which hold tasks or ids."""
    return {
        name: [j - sum(skipped < j for skipped in apart) for j in columns]
        for name, columns in views.items()
    }


def refuse_columns(views: dict[Any, list[int]], columns: Sequence[int], what: str) -> None:
    for name, own in views.items():
        if set(own) & set(columns):
            raise ValueError(f"View {name!r} holds {what}. Take it out of the view.")
