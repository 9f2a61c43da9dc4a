"""Stops a fit whose features include its own target."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ssmtl_jax._core.arrays import is_sparse, thinned
from ssmtl_jax.data import tables
from ssmtl_jax.data.cells import distinct_cells
from ssmtl_jax.data.columns import missing_entries
from ssmtl_jax.data.names import name_key, tidy
from ssmtl_jax.data.tasks import Tasks

_COMPARED = 1000
_FEWEST = 8
_MANY_VALUES = 10
_MANY_OUTSIDE_COMMONEST = 30


def refuse_target_among_features(
    X: Any, y: Any, tasks: Tasks, skipped: set[int], feature_number: Callable[[int], int]
) -> None:
    """A column may equal the labels by merit, so it must also show that it is a copy of them.

    It does so by its name, by being blank where they are, or in a frame by more than chance allows.
    """
    table, names = tables.checked_table(X)
    if is_sparse(table) or (names is None and not _has_blanks(table)):
        return
    targets = tasks.outputs or [getattr(y, "name", None)]
    for output, target in enumerate(targets):
        column = tasks.output(output)
        rows = thinned(np.flatnonzero(column.labeled), _COMPARED)
        if len(rows) < _FEWEST:
            continue
        labels = column.labels[rows]
        keys = _keys(labels if column.classes is None else column.classes[labels])
        counts = np.unique_counts(keys).counts
        is_telling = (
            len(counts) >= _MANY_VALUES or len(rows) - counts.max() >= _MANY_OUTSIDE_COMMONEST
        )
        compared = tables.as_table(tables.take_rows(X, rows))
        for j in set(range(table.shape[1])) - skipped if len(counts) > 1 else ():
            cells = tables.column_at(compared, j)
            if column.classes is None and isinstance(cells[0], str):
                cells = tasks.column(feature_number(j))[rows]  # as read, since y has been too
            if not _equals(cells, keys):
                continue
            is_blank = missing_entries(tables.column_at(table, j))
            is_masked = 2 * is_blank.sum() > np.sum(~column.labeled) >= _FEWEST
            if is_masked or (names is not None and (is_telling or names[j] == target)):
                raise ValueError(
                    f"Column {names[j] if names else j!r} of X equals y in every labeled row, so "
                    "it seems to be the target itself, and any score would flatter the model. Drop "
                    "it from X. If it is a real feature, name its kind in column_kinds."
                )


def _has_blanks(table: np.ndarray) -> bool:
    return table.dtype == object or (table.dtype.kind == "f" and bool(np.isnan(table).any()))


def _equals(cells: np.ndarray, keys: np.ndarray) -> bool:
    # Most columns differ at once, and a cell that is a vector has no spelling.
    if np.ndim(cells[0]) or isinstance(cells[0], dict):
        return False
    return _keys(cells[:1])[0] == keys[0] and np.array_equal(_keys(cells), keys)


def _keys(cells: np.ndarray) -> np.ndarray:
    texts, index = distinct_cells(cells)
    return np.array([name_key(tidy(text)) for text in texts])[index]
