"""Reads one column, such as the labels or the tasks, into an array of one type."""

import itertools
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import (
    Column,
    Mask,
)
from ssmtl_jax._core.warnings import warn


def as_column(values: Any, name: str, num_rows: int | None = None) -> Column:
    """An array in which missing entries are still NaN or None, never the text "nan"."""
    import narwhals.stable.v2 as nw  # here, to keep `import ssmtl_jax` quick

    if not isinstance(values, np.ndarray):  # narwhals is slow to say that an array is no series
        values = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(values, nw.Series):
        # On the way to NumPy, times lose their zones and pyarrow's categories their blanks.
        is_lossy = getattr(values.dtype, "time_zone", None) or values.dtype == nw.Categorical
        if values.dtype.is_integer() and 0 < values.null_count() < len(values):
            is_lossy = max(values.max(), -int(values.min())) >= 2**53  # They would become floats.
        if is_lossy or values.dtype.is_nested():
            values = np.fromiter(values.to_list(), object, len(values))
        else:
            values = values.to_numpy()
    values = values.tolist() if np.ma.isMaskedArray(values) else values
    column = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array with one value for each row, but has shape "
            f"{column.shape}. Stack the tasks' rows, with a task id for each row, and join an "
            "id of several parts into one string."
        )
    if num_rows is not None and len(column) != num_rows:
        hint = " Mark unlabeled rows with NaN or None." if name == "y" else ""
        raise ValueError(
            f"X has {num_rows:,} rows but {name} has {len(column):,}; they must match.{hint}"
        )
    return column


def missing_entries(column: Column) -> Mask:
    """Which entries are NaN, None or pandas' NA."""
    if column.dtype.kind in "fmM":
        return np.isnan(column)
    if column.dtype.kind not in "OT":
        return np.zeros(len(column), bool)
    import pandas as pd

    return pd.isna(column.astype(object, copy=False))


def with_one_type(values: Column, name: str) -> Column:
    """Give an object column, which has no missing entry, the dtype of its values."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if values.dtype.kind not in "OT":
        return values.astype(str) if values.dtype.kind == "S" else values
    items = values.tolist()
    is_text = np.array([isinstance(item, str) for item in items], dtype=bool)
    if is_text.any() and not is_text.all():
        number = items[is_text.argmin()]
        hint = f" If it marks unlabeled rows, pass unlabeled={number!r}." if name == "y" else ""
        raise ValueError(
            f"{name} mixes text ({items[is_text.argmax()]!r}) with other values ({number!r}). "
            f"Use one type.{hint}"
        )
    uniform = np.array(items)
    if uniform.dtype == object or uniform.ndim != 1:
        uniform = np.array([str(item) for item in items])
    return uniform.astype(str) if uniform.dtype.kind == "S" else uniform


def check_exact(values: np.ndarray, what: str) -> None:
    """Refuse floats so large that their neighbours have been rounded onto them."""
    limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    if (is_blurred := np.abs(values) >= limit).any():
        raise ValueError(
            f"The {what} include {values[is_blurred][0]:.0f} as {values.dtype}, which cannot keep "
            f"whole numbers apart from {limit:,.0f} on. Read them as integers or strings, and "
            "keep them out of any array of floats."
        )


def check_aligned(**arguments: Any) -> None:
    """Rows are matched by position, which is wrong if pandas objects were sorted or cut apart."""
    indexes = {name: getattr(value, "index", None) for name, value in arguments.items()}
    named: list[tuple[str, Any]]
    named = [(name, index) for name, index in indexes.items() if hasattr(index, "equals")]
    for (first, left), (second, right) in itertools.combinations(named, 2):
        if len(left) != len(right) or left.equals(right):
            continue
        left, right = left.to_flat_index(), right.to_flat_index()
        is_shared = left.isin(right)
        is_moved = is_shared & (left.to_numpy(object) != right.to_numpy(object))
        if not is_moved.any():
            continue
        starts = [_start_of_range(index.to_numpy()) for index in (left, right)]
        message = (
            f"{first} and {second} hold rows of their pandas index, such as "
            f"{left[is_moved].tolist()[0]!r}, in different orders. If they are right by position, "
            "as when only one index was reset, pass them with .to_numpy(). If they are right by "
            f"index, pass {second}.loc[{first}.index]."
        )
        is_shifted = None not in starts and is_shared.mean() > 0.5
        # An index of 0, 1, 2, ... may only say that its owner was built from an array.
        if is_shared.all() or is_shifted or 0 not in starts:
            raise ValueError(message)
        warn(f"{message} They were matched by position.")


def _start_of_range(index: np.ndarray) -> int | None:
    is_range = index.dtype.kind in "iu" and (np.diff(index) == 1).all()
    return int(index[0]) if is_range else None


def read_weights(sample_weight: Any, num_rows: int, name: str = "sample_weight") -> Column:
    if sample_weight is None:
        return np.ones(num_rows)
    weights = as_column(sample_weight, name, num_rows).astype(float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"{name} must hold finite numbers of zero or more.")
    return weights
