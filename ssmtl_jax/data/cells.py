"""Reads the cells of one column of any type: as numbers, dates, levels or words."""

import datetime
import hashlib
import numbers
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.data.columns import missing_entries

BLANK_WORDS = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "nat", "?", "-", ".", "none"}
BLANK_WORDS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?"}
"""What stands for no value among numbers or dates. Among levels, each is a level."""

PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
_EPOCH = datetime.datetime(1970, 1, 1)


def distinct_cells(column: Column) -> tuple[list[str], np.ndarray]:
    """The distinct cells as text, and each row's position among them.

    Equal values get one spelling whatever their type, and a blank is "".
    """
    if column.dtype.kind != "O":
        values, index = np.unique(column, return_inverse=True)
        is_blank = missing_entries(values)
    else:
        place: dict[Any, int] = {}
        column = np.where(missing_entries(column), "", column)
        index = np.array([place.setdefault(cell, len(place)) for cell in column], int)
        values, is_blank = np.fromiter(place, object), np.zeros(len(place), bool)
    spelt = ["" if blank else _spell(value) for value, blank in zip(values, is_blank, strict=True)]
    position = {text: number for number, text in enumerate(sorted(set(spelt)))}
    return list(position), np.array([position[text] for text in spelt], int)[index]


def _spell(value: Any) -> str:
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        value = np.timedelta64(value) / np.timedelta64(1, "D")
    if isinstance(value, numbers.Real | np.bool_ | Decimal):
        return str(int(value)) if float(value).is_integer() else str(value)  # type: ignore[arg-type]
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime.date):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, str | bytes | datetime.time):
        raise TypeError(f"A cell's argument must be a string or a number, not {value!r}.")
    text = value.decode() if isinstance(value, bytes) else str(value)
    return " ".join(unicodedata.normalize("NFKC", text).split())


def read_numbers(column: Column, name: str) -> Column:
    """Floats, with NaN for a blank. Dates and durations are in days."""
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    if column.dtype.kind in "mM":
        start = np.zeros((), column.dtype)
        return (column - start) / np.timedelta64(1, "D")
    cells, index = distinct_cells(column)
    values = [_read_number(cell) for cell in cells]
    if None in values:
        row = int(np.isin(index, [i for i, value in enumerate(values) if value is None]).argmax())
        raise ValueError(
            f"Column {name} holds numbers or dates, but {cells[index[row]]!r} in row {row} is "
            "written otherwise. Read the file with the right decimal=, thousands=, na_values= and "
            "parse_dates=, and take out signs, units and any row of them. If the column is "
            "a category, name it in categorical_features."
        )
    return np.array(values)[index]


def _read_number(cell: str) -> float | None:
    if cell.casefold() in BLANK_WORDS:
        return np.nan
    if PLAIN_NUMBER.fullmatch(cell) or cell.casefold().lstrip("+-") in ("inf", "infinity"):
        return float(cell)
    try:
        time = datetime.datetime.fromisoformat(cell if ISO_DATE.fullmatch(cell) else "")
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.casefold())
    naive = time.replace(tzinfo=None) - (time.utcoffset() or datetime.timedelta())
    return (naive - _EPOCH) / datetime.timedelta(days=1)


def read_levels(column: Column) -> Column:
    """A code for each cell that depends on its text alone, so that any level has one."""
    cells, index = distinct_cells(column)
    return np.array([_level_code(cell) for cell in cells], np.float64)[index]


def _level_code(cell: str) -> int:
    return int.from_bytes(hashlib.blake2b(cell.encode(), digest_size=4).digest()) >> 1


BLANK_LEVEL = _level_code("")


def read_words(column: Column, width: int) -> Array:
    """Sparse counts of each cell's words, hashed into `width` columns."""
    from sklearn.feature_extraction.text import HashingVectorizer

    cells, index = distinct_cells(column)
    return HashingVectorizer(n_features=width, norm=None, alternate_sign=False).transform(cells)[
        index
    ]
