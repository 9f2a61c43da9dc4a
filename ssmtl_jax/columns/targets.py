"""Reads targets that are written as text, such as "$4,008.64", as a column would be read."""

import dataclasses
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Column, Mask
from ssmtl_jax.columns.base import Cells, UnreadableCell
from ssmtl_jax.columns.number import Number, plain_number
from ssmtl_jax.columns.quantity import Quantity
from ssmtl_jax.data import tables
from ssmtl_jax.data.cells import BLANK_WORDS
from ssmtl_jax.data.columns import as_column
from ssmtl_jax.data.matrices import is_matrix, output_columns, side_by_side
from ssmtl_jax.data.names import tidy
from ssmtl_jax.data.targets import labeled_entries, marked_entries

Formats = dict[Any, Quantity]
"""How a model's targets are written: by the name or position of their column in `y`."""


def read_written(y: Any, unlabeled: Any, formats: Formats) -> tuple[Any, Formats]:
    """`y` with numbers in place of its texts, and the `formats` with any that it has settled."""
    if y is None or getattr(y, "dtype", None) in (float, int):
        return y, formats
    given = output_columns(y, len(y)) if is_matrix(y) else {0: as_column(y, "y")}
    read, formats = {}, dict(formats)
    for key, column in given.items():
        cells = _texts(column, unlabeled, f"{key!r} of y" if len(given) > 1 else "y")
        if cells is None or (kind := formats.get(key) or _recognized(cells)) is None:
            continue
        try:
            if isinstance(kind, Quantity) and key not in formats:
                # A word that recurs may stand for a value, as "<0.5" does, so is no blank.
                kind = formats[key] = dataclasses.replace(kind.settled(cells), blanks=())
            numbers = kind.read(cells)
        except UnreadableCell as error:
            raise ValueError(
                f"{error.cause} Convert y to numbers. If a word marks unlabeled rows, pass it as "
                "unlabeled=."
            ) from None
        read[key] = np.where(_is_text(column), numbers.astype(object), column)
    return (_rebuilt(y, given | read) if read else y), formats


def entries_with_labels(column: Column, unlabeled: Any) -> Mask:
    """For a column of classes or of numbers, which may be written."""
    if (cells := _texts(column, unlabeled, "y")) is None or _recognized(cells) is None:
        return labeled_entries(column, unlabeled)
    is_blank = [isinstance(cell, str) and tidy(cell).casefold() in BLANK_WORDS for cell in column]
    return ~(marked_entries(column, unlabeled) | is_blank)


def _is_text(column: Column) -> Mask:
    return np.array([isinstance(cell, str) for cell in column.tolist()], bool)


def _texts(column: Column, unlabeled: Any, name: str) -> Cells | None:
    """The column with blanks for all but its texts. A typed 1.234 must meet no locale."""
    if column.dtype.kind not in "OUT" or not (is_text := _is_text(column)).any():
        return None
    is_read = is_text & ~marked_entries(column, unlabeled)
    return Cells(np.where(is_read, column.astype(object), None), name)  # type: ignore[call-overload]


def _recognized(cells: Cells) -> Number | None:
    if all(plain_number(text) is not None for text in cells.counts):
        return Number()
    return Quantity() if Quantity().recognizes(cells) else None


def _rebuilt(y: Any, columns: dict[Any, Column]) -> Any:
    """With the names of `y`, and its pandas index, by which its rows are checked against X's."""
    import pandas as pd

    index = y.index if isinstance(y, pd.Series | pd.DataFrame) else None
    if len(columns) == 1:
        (column,) = columns.values()
        return column if index is None else pd.Series(column, index, name=getattr(y, "name", None))
    if index is not None:
        return pd.DataFrame(columns, index)
    if tables.column_names(y) is None:
        return side_by_side(list(columns.values()))
    frame = tables.as_table(y)
    numbers = {name: np.array(column, float) for name, column in columns.items()}
    return type(frame).from_dict(numbers, backend=frame.implementation).to_native()
