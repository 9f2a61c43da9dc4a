"""Reads task ids and row ids, and finds those of a new table among a fit's."""

import datetime
import re
from typing import Any

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Positions,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data.columns import (
    as_column,
    check_exact,
    missing_entries,
    with_one_type,
)
from ssmtl_jax.data.names import one_spelling

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d.*)?")


def read_task_ids(
    task: Any, num_rows: int, known: Any = ()
) -> tuple[Shaped[Array, " tasks"], Positions]:
    """The sorted task ids, spelt as any `known` ones are, and each row's position among them."""
    if task is None:
        return np.zeros(1, int), np.zeros(num_rows, np.int32)
    if np.isscalar(task) or isinstance(task, datetime.date):
        task = np.full(num_rows, task)
    ids, index = np.unique(_read_ids(task, "task", num_rows), return_inverse=True)
    limits.check_count(
        len(ids), limits.MAX_TASKS, "tasks", "Check that the task column is not a row id."
    )
    ids, index = one_spelling(ids, index, "task ids", known)
    # One day may have come both as a date and as a timestamp.
    _, first, same = np.unique(_canonical(ids), return_index=True, return_inverse=True)
    kept, position = np.unique(first[same], return_inverse=True)
    return ids[kept], position[index].astype(np.int32)


def read_row_ids(row_ids: Any, task: Positions) -> Column:
    """Each row's id as text, so that 7, 7.0 and "7" are one id."""
    ids = np.strings.strip(_canonical(_read_ids(row_ids, "row", len(task))))
    order = np.lexsort((ids, task))
    is_repeat = (ids[order[1:]] == ids[order[:-1]]) & (np.diff(task[order]) == 0)
    if is_repeat.any():
        first, second = order[is_repeat.argmax() :][:2]
        raise ValueError(
            f"Rows {first} and {second} are of one task, and have the same row id, "
            f"{ids.item(first)!r}. Give each row of a task an id of its own."
        )
    return ids


def _read_ids(values: Any, what: str, num_rows: int) -> np.ndarray:
    name = "task" if what == "task" else "row_ids"
    column = as_column(values, name, num_rows)
    missing = missing_entries(column)
    if not missing.any():
        column = with_one_type(column, name)
        if column.dtype.kind == "U":
            missing = np.strings.strip(column) == ""
    if missing.any():
        raise ValueError(
            f"The {what} id of row {missing.argmax()} is missing. pandas reads ids such as NA, "
            "None and null as missing unless given keep_default_na=False, and merged spreadsheet "
            "cells leave blanks that ffill() fills."
        )
    if column.dtype.kind != "f":
        return column
    fractional = ~np.isfinite(column) | (column != np.round(column))
    if fractional.any():
        row = fractional.argmax()
        raise ValueError(
            f"The {what} id of row {row} is {column[row]}, not a whole number or a string. "
            "If a scaler transformed that column, pass it through as it is. If these are the ids, "
            "give them as text, with .astype(str)."
        )
    check_exact(column, f"{what} ids")
    return column.astype(np.int64)


def _canonical(ids: Column) -> Column:
    """Text that is equal for equal ids, whatever type held them."""
    if ids.dtype.kind in "biu":
        return np.array(list(map(str, (ids + 0).tolist())), str)
    if ids.dtype.kind == "m":
        return (ids / np.timedelta64(1, "s")).astype(str)
    if ids.dtype.kind == "M":
        ids = np.datetime_as_string(ids, "ns")
    return np.array([_as_time(name) or name for name in ids.tolist()], str)


def _as_time(text: str) -> str | None:
    """One spelling of a date or a time, in UTC if it has a zone. None for other text."""
    if not _ISO_TIME.fullmatch(text):
        return None
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    # Python stops at microseconds.
    finer = "".join(re.findall(r"\.\d{6}(\d+)", text)).rstrip("0")
    offset = time.utcoffset() or datetime.timedelta()
    return (time.replace(tzinfo=None) - offset).isoformat() + finer


def _kind(ids: np.ndarray) -> str:
    if ids.dtype.kind in "bium":
        return "durations" if ids.dtype.kind == "m" else "numbers"
    if not all(map(_as_time, _canonical(ids).tolist())):
        return "text"
    return "times in a zone" if re.search(r"Z|:\d\d[+-]", str(ids[0])) else "dates"


def locate_ids(known: np.ndarray, given: Column) -> tuple[Shaped[Array, " tasks"], Positions]:
    """The `known` ids followed by any new ones, and the position of each of `given` among them."""
    if given.dtype.kind == "U":
        spelt, place = one_spelling(given, np.arange(len(given)), "task ids", known)
        given = spelt[place]
    position = {name: place for place, name in enumerate(_canonical(known).tolist())}
    index = np.array([position.get(name, -1) for name in _canonical(given).tolist()], np.int32)
    if index.min() >= 0 and (known.dtype.kind in "MU") == (given.dtype.kind in "MU"):
        return known, index
    kinds = _kind(known), _kind(given)
    if kinds[0] != kinds[1]:
        message = (
            f"Task {str(given[0])!r} was not in the fit, whose task ids are of another type: "
            f"{kinds[0]}, such as {str(known[0])!r}, not {kinds[1]}. Convert the ids to that type."
        )
        if "text" not in kinds or not known.dtype.kind == given.dtype.kind == "U":
            raise ValueError(message)
        if kinds[1] == "text":
            warn(message)
    new = given[index < 0]
    index[index < 0] = len(known) + np.arange(len(new))
    ids = _append(known, new)
    if ids.dtype.kind == "U":
        _warn_of_typos(known.tolist(), ids[len(known) :].tolist())
    return ids, index


def _append(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    if known.dtype.kind in "MU":
        new = new.astype("datetime64" if known.dtype.kind == "M" else str)
    # NumPy would join signed and unsigned integers as floats.
    if np.result_type(known, new).kind == "f":
        return _read_ids([*known.tolist(), *new.tolist()], "task", len(known) + len(new))
    return np.concatenate([known, new])


def _warn_of_typos(known: list[str], new: list[str]) -> None:
    """A new id may be a known one with a letter dropped, added, or swapped with the next.

    Other slips pass, since real ids often differ in one letter or digit: "site_a", "site_b".
    """

    def slips(name: str) -> list[str]:
        places = [i for i, letter in enumerate(name) if letter.isalpha() and 4 < len(name) < 80]
        dropped = [name[:i] + name[i + 1 :] for i in places]
        return dropped + [name[:i] + name[i : i + 2][::-1] + name[i + 2 :] for i in places]

    pairs = [(slip, name) for name in known for slip in slips(name)]
    pairs += [(name, slip) for name in new for slip in slips(name)]
    is_new, is_known = set(new), set(known)
    for given, meant in pairs:
        if given in is_new and meant in is_known:
            warn(f"Task {given!r} was not in the fit. Is it a misspelling of {meant!r}?")
            return
