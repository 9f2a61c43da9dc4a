"""Gives the cells of a column of any type one spelling, and each spelling a code."""

import datetime
import hashlib
import numbers
from decimal import Decimal
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.data.columns import missing_entries
from ssmtl_jax.data.names import tidy

BLANK_WORDS = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "nat", "?", "-", ".", "none"}
BLANK_WORDS |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!"}
BLANK_WORDS |= {"#error!", "--", "—", "–"}
BLANK_WORDS |= {"unknown", "missing", "not available", "not applicable", "no data", "n.a.", ".."}
"""What stands for no value among numbers or dates. Among levels, each is a level."""


def distinct_cells(column: Column) -> tuple[list[str], np.ndarray]:
    """The distinct cells as text, and each row's position among them.

    Equal values get one spelling whatever their type, and a blank is "".
    """
    if column.dtype.kind != "O":
        values, index = np.unique(column, return_inverse=True)
        is_blank = missing_entries(values)
    else:
        import pandas as pd

        try:
            index, values = pd.factorize(column, use_na_sentinel=False)
        except TypeError:  # A cell is a list or the like, which `_spell` refuses by name.
            index, values = np.arange(len(column)), column
        is_blank = missing_entries(values)
    spelt = ["" if blank else _spell(value) for value, blank in zip(values, is_blank, strict=True)]
    position = {text: number for number, text in enumerate(sorted(set(spelt)))}
    return list(position), np.array([position[text] for text in spelt], int)[index]


def _spell(value: Any) -> str:
    if type(value) is str:
        return tidy(value)
    value = getattr(value, "start_time", value)  # pandas' periods
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        value = np.timedelta64(value) / np.timedelta64(1, "D")
    if isinstance(value, numbers.Real | np.bool_ | Decimal):
        return str(int(value)) if float(value).is_integer() else str(value)  # type: ignore[arg-type]
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime.date):
        return str(value).removesuffix(" 00:00:00")
    if np.ndim(value) or isinstance(value, dict | set):
        raise TypeError(f"A cell's argument must be a string or a number, not {value!r:.60}.")
    return tidy(value.decode() if isinstance(value, bytes) else str(value))


def level_codes(texts: list[str]) -> Column:
    """For each text a code of 31 bits, which depends on that text alone."""
    digests = (hashlib.blake2b(text.encode(), digest_size=4).digest() for text in texts)
    return np.array([int.from_bytes(digest) >> 1 for digest in digests], np.float64)


BLANK_LEVEL = int(level_codes([""])[0])
