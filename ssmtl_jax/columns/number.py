"""Numbers, and dates and durations as numbers of days."""

import dataclasses
import datetime
import re

import numpy as np

from ssmtl_jax._core.shapes import Column, Key, Table
from ssmtl_jax.columns.base import Cells, ColumnKind, Encoder
from ssmtl_jax.columns.category import MAX_ONE_HOT
from ssmtl_jax.columns.scores import fit_scores
from ssmtl_jax.columns.text import fit_words
from ssmtl_jax.data.cells import BLANK_WORDS

FEW_LEVELS = 30
MAX_NARROW_COLUMNS = 512
"""More columns than this that are mostly zero are never made dense."""

_RARELY_FILLED = 0.15
_EPOCH = datetime.datetime(1970, 1, 1)
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?")
_DIGITS = r"[-+−]?\d[\d.,' ]*"
_SIGN = r"[$€£¥₹%]|USD|EUR|GBP|CHF|JPY|kr"
_UNIT = r"(?!st$|nd$|rd$|th$)[a-zA-Z°µ/]{1,5}"
_DRESSED_NUMBER = re.compile(rf"[-(<>~]? ?({_SIGN})? ?{_DIGITS} ?({_SIGN}|{_UNIT})?\)?")
_DRESSED_DATE = re.compile(
    r"(\d{1,4}[./-]\d\d?[./-]\d{2,4}"  # 31/01/2024
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}"  # 31 Jan 2024
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})( .*)?"  # Jan 31, 2024
)


@dataclasses.dataclass(frozen=True)
class Number(ColumnKind):
    def recognizes(self, cells: Cells) -> bool:
        """Reading it then raises if any cell is written in a way that could mean two things."""
        if cells.values.dtype.kind in "biufcmM":
            return True
        return bool(cells.counts) and _are_quantities(cells.counts)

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
    texts, index = cells.distinct
    values = [_read_number(text) for text in texts]
    if None in values:
        row = int(np.isin(index, [i for i, value in enumerate(values) if value is None]).argmax())
        raise ValueError(
            f"Column {cells.name} holds numbers or dates, but {texts[index[row]]!r} in row {row} "
            "is written otherwise. Read the file with the right decimal=, thousands=, na_values= "
            "and parse_dates=, and take out signs, units and any row of them. If the column is "
            "a category, name it in categorical_features."
        )
    return np.array(values)[index]


def _read_number(cell: str) -> float | None:
    if cell.casefold() in BLANK_WORDS:
        return np.nan
    if _PLAIN_NUMBER.fullmatch(cell) or cell.casefold().lstrip("+-") in ("inf", "infinity"):
        return float(cell)
    try:
        time = datetime.datetime.fromisoformat(cell if _ISO_DATE.fullmatch(cell) else "")
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.casefold())
    naive = time.replace(tzinfo=None) - (time.utcoffset() or datetime.timedelta())
    return (naive - _EPOCH) / datetime.timedelta(days=1)


def _are_quantities(counts: dict[str, int]) -> bool:
    """Whether these cells, with how often each occurs, are meant as numbers or dates."""
    plain = {t for t in counts if _PLAIN_NUMBER.fullmatch(t) or _ISO_DATE.fullmatch(t)}
    dressed = {t for t in counts if _DRESSED_NUMBER.fullmatch(t) or _DRESSED_DATE.fullmatch(t)}
    if any(re.fullmatch(r"0\d+", text) for text in plain) and len(plain) == len(counts):
        return False  # Leading zeros mark codes, such as postal ones.
    if sum(counts[text] for text in plain | dressed) < sum(counts.values()) / 2:
        return False
    # A few levels that recur, such as "1", "2" and "3+", are a category. Stray cells are not.
    are_strays = all(counts[text] == 1 for text in counts.keys() - plain)
    is_marked = any(re.search(r"\d[.,/]\d|[$€£¥₹%]", text) for text in dressed - plain)
    return are_strays or is_marked or len(counts) > FEW_LEVELS
