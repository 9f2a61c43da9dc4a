"""Reads a feature table (array, list, frame or sparse matrix) and says what is wrong with it."""

import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import (
    Column,
    Matrix,
    Table,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data.columns import as_column, missing_entries

Reader = Callable[[Any, np.ndarray, list[Any] | None], Matrix]
"""From a table, the positions of its features and its column names, to numbers."""


def as_table(table: Any) -> Any:
    """A narwhals frame, which keeps its columns' types; or a sparse or NumPy array."""
    if (frame := _as_frame(table)) is not None:
        return frame
    return table if is_sparse(table) else _as_array(table)


def _as_frame(table: Any) -> Any:
    if isinstance(table, np.ndarray):
        return None  # narwhals would take longer to say so than one row takes to predict.
    import narwhals.stable.v2 as nw  # here, to keep `import ssmtl_jax` quick

    frame = nw.from_native(table, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def column_names(table: Any) -> list[Any] | None:
    """The column labels of a pandas, polars or pyarrow table, or None for anything else."""
    return getattr(_as_frame(table), "columns", None)


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """Those rows of a table, of the same kind."""
    table = as_table(table)
    if _as_frame(table) is not None:
        return table[rows].to_native()
    return (table.tocsr() if is_sparse(table) else table)[rows]


def find_column(column: Any, names: Sequence[Any] | None, width: int, purpose: str) -> int:
    """The position of a column that is given by name or by position."""
    if names is not None and column in names:
        return list(names).index(column)
    is_position = isinstance(column, numbers.Integral) and not isinstance(column, bool)
    if is_position and -width <= int(column) < width:
        return int(column) % width
    known = f"columns {list(names)[:20]}" if names else f"{width} columns and no column names"
    raise ValueError(f"{purpose} names the unknown column {column!r}: X has {known}.")


def take_column(table: Any, column: Any, purpose: str = "task_column") -> Column:
    """One column of a table whose other columns need not be numbers."""
    table, names = as_table(table), column_names(table)
    return column_at(table, find_column(column, names, table.shape[1], purpose))


def task_columns(task_column: Any, table: Any) -> list[Any]:
    """The groupings that `task_column` names: none, one or several. The first is the task."""
    is_name = isinstance(task_column, tuple) and task_column in (column_names(table) or ())
    if task_column is None:
        return []
    if is_name or isinstance(task_column, str) or not hasattr(task_column, "__len__"):
        return [task_column]
    if not 0 < len(task_column) <= limits.MAX_GROUPINGS or isinstance(task_column, set | Mapping):
        raise ValueError(
            f"task_column must name a column, or list 1 to {limits.MAX_GROUPINGS} of them. To give "
            "each row's task, pass task= to fit."
        )
    return task_column.tolist() if hasattr(task_column, "tolist") else list(task_column)


def take_tasks(table: Any, task_column: Any) -> Column:
    """Each row's task, which is its first grouping."""
    return take_column(table, task_columns(task_column, table)[0])


def column_at(table: Any, position: int) -> Column:
    """One column of what `as_table` gives."""
    if _as_frame(table) is not None:
        return as_column(table.get_column(table.columns[position]), "X")
    return table.tocsr()[:, [position]].toarray()[:, 0] if is_sparse(table) else table[:, position]


def checked_table(table: Any) -> tuple[Any, list[Any] | None]:
    """`as_table` and `column_names`, once the shape is known to be right and within the limits."""
    table = as_table(table)
    _check_shape(table.shape, is_sparse(table))
    if is_sparse(table):
        from scipy import sparse

        table = sparse.csr_array(table)
    return table, column_names(table)


def read_numbers(table: Any, kept: np.ndarray, names: list[Any] | None) -> Matrix:
    """The columns `kept`, which must hold numbers."""
    if is_sparse(table) or (names is None and table.dtype.kind in "biufc"):
        return table if len(kept) == table.shape[1] else table[:, kept]
    shown = names or range(table.shape[1])
    return np.stack([_numeric(column_at(table, j), repr(shown[j])) for j in kept.tolist()], axis=1)


def read_table(
    table: Any, apart: Mapping[str, Any], read: Reader
) -> tuple[Matrix, tuple[str, ...] | None, dict[str, np.ndarray]]:
    """Split a table into features, which `read` gives, their names, and the columns `apart`.

    `apart` maps a purpose, such as "task_column", to a column or None. Missing entries come back
    as NaN; see `check_finite`.
    """
    table, names = checked_table(table)
    apart = {purpose: column for purpose, column in apart.items() if column is not None}
    taken = {purpose: take_column(table, column, purpose) for purpose, column in apart.items()}
    width = table.shape[1]
    kept = np.delete(np.arange(width), [find_column(c, names, width, "") for c in apart.values()])
    # Groups alone make a model, if the reader can do without columns.
    if not len(kept) and read is read_numbers:
        raise ValueError(f"X has no features beside its {' and '.join(apart).replace('_', ' ')}.")
    kept_names = None if names is None else tuple(str(names[j]) for j in kept)
    return _as_float(read(table, kept, names)), kept_names, taken


def check_finite(
    features: Table, names: Sequence[str] | None, row_tasks: Column, allow_nan: bool = False
) -> None:
    """Raise on the first NaN or infinity, naming its task, row and column."""
    values = features.data if is_sparse(features) else features.ravel()
    is_bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if not is_bad.any():
        return
    first = int(is_bad.argmax())
    if is_sparse(features):
        row, column = np.searchsorted(features.indptr, first, "right") - 1, features.indices[first]
    else:
        row, column = divmod(first, features.shape[1])
    raise ValueError(
        f"X has {'NaN' if np.isnan(values[first]) else 'infinity'} in row {row}, column "
        f"{repr(names[column]) if names else column} (task {row_tasks.item(row)!r}), and "
        f"{is_bad.sum():,} such entries in all. Drop those rows, or fill them in first, for "
        "instance with sklearn.impute.SimpleImputer."
    )


def warn_of_total_row(features: np.ndarray) -> None:
    """A spreadsheet's last row may hold its columns' sums, and would pass for an outlier."""
    body, last = features[:-1], features[-1]
    if len(body) < 5 or not last.any():
        return
    is_sum = np.isclose(np.nansum(body, axis=0), last, rtol=1e-4, atol=0)
    # Text and dates have no total, and a sum of a few cells may be there by chance.
    is_telling = is_sum & (np.count_nonzero(body, axis=0) >= 10) & (np.abs(last) > 2 * body.max(0))
    if is_sum.all() or is_telling.mean() >= 0.1:
        warn("The last row of X is the sum of the others. If it is a total, drop it.")


def _as_array(table: Any) -> np.ndarray:
    _refuse_other_containers(table)
    if np.ma.isMaskedArray(table):
        return np.array(table.tolist(), dtype=object)
    if not isinstance(table, list | tuple):
        return np.asarray(table)
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise ValueError("The rows of X have unequal lengths; give one value a column.") from error
    # NumPy would turn the numbers that stand beside a text column into text as well.
    return np.array(table, dtype=object) if array.dtype.kind in "US" else array


def _refuse_other_containers(table: Any) -> None:
    first = table[0] if isinstance(table, list | tuple) and table else None
    has_fields = getattr(getattr(table, "dtype", None), "names", None)
    if isinstance(table, Mapping) or isinstance(first, Mapping) or has_fields:
        raise ValueError("X holds named fields, but is no frame. Pass pandas.DataFrame(X).")
    if isinstance(table, str | os.PathLike):
        raise ValueError("X is a file name or text. Read the table first, as with pandas.read_csv.")
    if isinstance(table, Iterator) or hasattr(table, "collect"):
        raise ValueError("X is lazy. Pass list(X) for an iterator, or X.collect() for a frame.")
    if len(getattr(first, "shape", ())) == 2:
        raise ValueError("X is a list of tables. Stack their rows, and pass each row's task=.")


def _check_shape(shape: tuple[int, ...], sparse: bool) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but has shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) for one feature, or stack the tasks' rows and pass task=."
        )
    for size, what in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
    subsample = "Subsample the unlabeled rows, and predict the others afterwards."
    limits.check_count(shape[0], limits.MAX_ROWS, "rows", subsample)
    limits.check_count(shape[1], limits.MAX_FEATURES, "features", "Hash or select the features.")
    if not sparse:
        limits.check_count(shape[0] * shape[1], limits.MAX_DENSE_ENTRIES, "entries", subsample)


def _numeric(column: np.ndarray, name: str) -> np.ndarray:
    if column.dtype.kind in "biufc":
        return column
    if column.dtype.kind in "mM":
        raise ValueError(f"Column {name} holds dates or durations. Make it a number, or drop it.")
    column = np.where(missing_entries(column), np.nan, column.astype(object))
    plain = (numbers.Real, np.bool_, Decimal)
    others = [row for row, value in enumerate(column) if not isinstance(value, plain)]
    if not others:
        return column.astype(np.float64)
    # One stray entry makes pandas read a whole column as text, so point at that entry.
    row = next((row for row in others if not _looks_numeric(column[row])), others[0])
    if not isinstance(column[row], str | bytes):
        raise TypeError(
            f"Column {name} holds {column[row]!r} in row {row}; a feature argument must be free "
            "of any string or object that is not a number."
        )
    raise ValueError(
        f"Column {name} holds text, such as {column[row]!r} in row {row}, but features must be "
        "numbers. If it is the label, drop it from X; if the task, pass it as task_column; if a "
        "category, one-hot encode it; if a number, read the file with the right decimal=, "
        "thousands= and na_values=."
    )


def _looks_numeric(value: Any) -> bool:
    return re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", str(value)) is not None


def _as_float(table: Matrix) -> Matrix:
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported: give real and imaginary parts as columns.")
    dtype = np.float32 if table.dtype == np.float32 else np.float64
    if not is_sparse(table):
        return np.ascontiguousarray(table, dtype=dtype)
    table = table.astype(dtype, copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    return table
