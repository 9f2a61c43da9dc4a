"""Lengths of time and times of day, as numbers of days."""

import dataclasses
import datetime
import re
from typing import Self

import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.columns.base import Cells
from ssmtl_jax.columns.number import Number

_CLOCK = re.compile(r"(-?\d+ days?,? \+?)?\d+:[0-5]\d(:[0-5]\d)?(\.\d+)?( ?[AaPp][Mm])?")
_SAMPLE = 200


@dataclasses.dataclass(frozen=True)
class Duration(Number):
    """Such as a timedelta, "09:30", "1:02:03" or "9:30 PM". Two parts are hours and minutes."""

    def recognizes(self, cells: Cells) -> bool:
        if cells.values.dtype.kind in "biufcmM":
            return cells.values.dtype.kind == "m"
        if isinstance(cells.first, datetime.timedelta | datetime.time):
            return True
        texts = cells.sample(_SAMPLE)
        return sum(bool(_CLOCK.fullmatch(text)) for text in texts) > 0.9 * len(texts)

    def settled(self, cells: Cells) -> Self:
        if isinstance(cells.first, str):
            by_parts = {text.count(":"): text for text in cells.counts if _CLOCK.fullmatch(text)}
            if len(by_parts) > 1:
                raise ValueError(
                    f"Column {cells.name} holds {by_parts[2]!r}, so {by_parts[1]!r} may be hours "
                    "and minutes, or minutes and seconds. Write all three parts in every cell."
                )
        return self

    def read(self, cells: Cells) -> Column:
        if cells.values.dtype.kind == "m" or isinstance(cells.first, datetime.timedelta):
            return super().read(cells)
        return cells.each_row({text: _days(text) for text in cells.counts}, "times such as 09:30")


def _days(text: str) -> float | None:
    import pandas as pd

    if (clock := _CLOCK.fullmatch(text)) is None:
        return None
    if clock[4]:
        moment = pd.to_datetime(f"1970-01-01 {text}", errors="coerce")
        length = moment - pd.Timestamp("1970-01-01")
    elif clock[2]:
        length = pd.to_timedelta(text.replace(",", ""), errors="coerce")
    else:
        # A fraction shows that the parts are minutes and seconds.
        first, second = text.split(":")
        units = ("min", "s") if clock[3] else ("h", "min")
        length = pd.to_timedelta(f"{first}{units[0]} {second}{units[1]}", errors="coerce")
    return None if length is pd.NaT else float(length / np.timedelta64(1, "D"))
