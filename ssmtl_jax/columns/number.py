"""Numbers. The kinds that read them from other forms are subclasses, and share their features."""

import dataclasses
import datetime
import re

import numpy as np

from ssmtl_jax._core.shapes import Column, Key, Table
from ssmtl_jax.columns.base import Cells, ColumnKind, Encoder
from ssmtl_jax.columns.category import MAX_ONE_HOT
from ssmtl_jax.columns.scores import fit_scores
from ssmtl_jax.columns.text import fit_words

MAX_NARROW_COLUMNS = 512
"""More columns than this that are mostly zero are never made dense."""

_RARELY_FILLED = 0.15
_TRUTHS = {"true": 1.0, "false": 0.0}


@dataclasses.dataclass(frozen=True)
class Number(ColumnKind):
    """Plain numbers, typed or written. Given dates or durations, it counts their days."""

    @property
    def name(self) -> str:
        return "number"

    @property
    def encoded_as(self) -> ColumnKind:
        return Number()

    def recognizes(self, cells: Cells) -> bool:
        if cells.values.dtype.kind in "biufc":
            return True
        if any(plain_number(text) is None or text.isalpha() for text in cells.counts):
            return False
        # Leading zeros mark codes, such as postal ones.
        return bool(cells.counts) and not any(re.fullmatch(r"0\d+", text) for text in cells.counts)

    def read(self, cells: Cells) -> Column:
        return read_numbers(cells)

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        numbers = np.ravel(columns)
        fullness = np.ravel((sample != 0).sum(axis=0))[numbers] / (_RARELY_FILLED * sample.shape[0])
        is_rare, relevance, words = fullness < 1, np.ones(len(numbers)), None
        if is_rare.sum() > MAX_NARROW_COLUMNS:
            # Hundreds of columns that are mostly zero are counts of words, or one-hot codes.
            words = fit_words(key, sample, numbers[is_rare])
            numbers, relevance = numbers[~is_rare], relevance[~is_rare]
        elif (is_rare := is_rare & (fullness > 0)).sum() > MAX_ONE_HOT:
            # Dozens stay single columns, but must not drown a few measurements beside them.
            relevance[is_rare] = fullness[is_rare].mean()
        encoders = fit_scores(sample, numbers, relevance), words
        return [encoder for encoder in encoders if encoder is not None]


def read_numbers(cells: Cells) -> Column:
    """Floats, with NaN for a blank. Dates and durations are in days."""
    column = cells.values
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    if column.dtype.kind in "mM":
        return (column - np.zeros((), column.dtype)) / np.timedelta64(1, "D")
    numbers = {text: plain_number(text) for text in cells.counts}
    numbers |= {text: _iso_days(text) for text, number in numbers.items() if number is None}
    return cells.each_row(numbers, "plain numbers")


def plain_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)  # Python would read 1_2 as twelve.
    except ValueError:
        return _TRUTHS.get(text.casefold())


def _iso_days(text: str) -> float | None:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp() / 86_400
