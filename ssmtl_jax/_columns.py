"""Reads the label and task columns, and refuses values that could be read two ways."""

import numbers
import unicodedata
from typing import Any

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._warn import warn

UNLABELED = -1
"""The class index of a row that has no label."""

_MISSING_WORDS = {"", "nan", "-1", "-1.0", "na", "n/a", "#n/a", "<na>", "null", "?", "-"}


def as_column(values: Any, name: str, num_rows: int | None = None) -> np.ndarray:
    """A (rows,) array in which missing entries are still NaN or None, never the text "nan"."""
    if np.ma.isMaskedArray(values):
        column = np.array(values.tolist(), dtype=object)
    else:
        column = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array with one value for each row, but has shape "
            f"{column.shape}. Stack the tasks' rows, with a task id for each row."
        )
    if num_rows is not None and len(column) != num_rows:
        hint = " Mark unlabeled rows with NaN or None." if name == "y" else ""
        raise ValueError(
            f"X has {num_rows:,} rows but {name} has {len(column):,}; they must match.{hint}"
        )
    return column


def missing_entries(column: np.ndarray) -> np.ndarray:
    """Which entries (rows,) are NaN, None or pandas' NA."""
    if column.dtype.kind in "fmM":
        return np.isnan(column)
    if column.dtype.kind not in "OT":
        return np.zeros(len(column), bool)
    return np.array(
        [value is None or type(value).__name__ == "NAType" or value != value for value in column],
        dtype=bool,
    )


def read_task_ids(task: Any, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted task ids (tasks,), and each row's position among them (rows,)."""
    if task is None:
        return np.zeros(1, int), np.zeros(num_rows, np.int32)
    if isinstance(task, str | numbers.Integral):
        task = np.full(num_rows, task)
    column = as_column(task, "task", num_rows)
    missing = missing_entries(column)
    if not missing.any():
        column = _uniform(column, "task")
        if column.dtype.kind == "U":
            missing = np.strings.strip(column) == ""
    if missing.any():
        raise ValueError(
            f"The task id of row {missing.argmax()} is missing. pandas reads ids such as NA, None "
            "and null as missing unless given keep_default_na=False, and merged spreadsheet "
            "cells leave blanks that ffill() fills."
        )
    if column.dtype.kind == "f":
        fractional = ~np.isfinite(column) | (column != np.round(column))
        if fractional.any():
            row = fractional.argmax()
            raise ValueError(
                f"The task id of row {row} is {column[row]}, not a whole number or a string. "
                "A scaler probably transformed the task column: pass that column through as it is."
            )
        column = column.astype(np.int64)
    ids, index = np.unique(column, return_inverse=True)
    limits.check_count(
        len(ids), limits.MAX_TASKS, "tasks", "Check that the task column is not a row id."
    )
    check_spelling(ids, "task ids")
    return ids, index.astype(np.int32)


def read_classes(
    column: np.ndarray, labeled: np.ndarray, unlabeled: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes (classes,), and each row's class index or `UNLABELED` (rows,)."""
    labeled = labeled & ~marked_entries(column, unlabeled)
    values = _uniform(column[labeled], "y")
    classes, codes = np.unique(values, return_inverse=True)
    if classes.dtype.kind == "f":
        fractional = ~np.isfinite(values) | (values != np.round(values))
        if fractional.any():
            raise ValueError(
                f"Unknown label type: y is continuous or infinite ({values[fractional][0]} in row "
                f"{np.flatnonzero(labeled)[fractional][0]}). Give classes, or use NOTAM2Regressor."
            )
    limits.check_count(
        len(classes), limits.MAX_CLASSES, "classes", "Check that y is not a row id or a quantity."
    )
    if _is_auto(unlabeled):
        _refuse_ambiguous_marker(classes)
    check_spelling(classes, "classes")
    labels = np.full(len(column), UNLABELED, np.int32)
    labels[labeled] = codes
    return classes, labels


def read_targets(column: np.ndarray, labeled: np.ndarray, unlabeled: Any) -> np.ndarray:
    """Real-valued targets (rows,), NaN where there is none."""
    labeled = labeled & ~marked_entries(column, unlabeled)
    values = _uniform(column[labeled], "y")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"y holds text, such as {values.item(0)!r}, but regression needs numbers.")
    targets = np.full(len(column), np.nan)
    targets[labeled] = values
    if np.isinf(targets).any():
        raise ValueError(
            f"y is infinity in row {np.isinf(targets).argmax()}. Mark unlabeled rows with NaN."
        )
    return targets


def marked_entries(column: np.ndarray, unlabeled: Any) -> np.ndarray:
    """Which entries (rows,) are missing, or equal to one of the user's markers."""
    marked = missing_entries(column)
    if unlabeled is None or _is_auto(unlabeled):
        return marked
    present = column[~marked].astype(object)
    markers = unlabeled if isinstance(unlabeled, list | tuple | set) else [unlabeled]
    marked[~marked] = np.any([present == marker for marker in markers], axis=0)
    return marked


def check_spelling(names: np.ndarray, what: str) -> None:
    """Catch one name that was typed in two ways, which would silently count as two."""
    if names.dtype.kind != "U":
        return
    seen: dict[str, str] = {}
    for name in names.tolist():
        other = seen.setdefault(_as_seen(name).casefold().rstrip(".,;"), name)
        if other == name:
            continue
        if _as_seen(other) == _as_seen(name):
            raise ValueError(
                f"The {what} {other!a} and {name!a} differ only in white space or Unicode form. "
                "Make them one, for instance with .str.strip().str.normalize('NFKC')."
            )
        warn(
            f"The {what} {other!r} and {name!r} differ only in case or final punctuation, and are "
            "kept apart. If they are the same, spell them alike."
        )


def _as_seen(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _is_auto(unlabeled: Any) -> bool:
    return isinstance(unlabeled, str) and unlabeled == "auto"


def _uniform(values: np.ndarray, name: str) -> np.ndarray:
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
    return uniform


def _refuse_ambiguous_marker(classes: np.ndarray) -> None:
    if classes.dtype.kind == "U":
        suspects = [name for name in classes.tolist() if name.strip().lower() in _MISSING_WORDS]
        if set(classes.tolist()) == {"+", "-"}:
            suspects = []
    else:
        suspects = [-1] if len(classes) > 2 and -1 in classes.tolist() else []
    if suspects:
        marker = suspects[0] if len(suspects) == 1 else suspects
        raise ValueError(
            f"y holds {marker!r} among the values {classes.tolist()[:10]}, which is ambiguous. "
            f"Pass unlabeled={marker!r} if it marks unlabeled rows, or unlabeled=None if it is "
            "a class."
        )
