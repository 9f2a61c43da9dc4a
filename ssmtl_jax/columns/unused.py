"""Columns that give no features."""

import dataclasses
import re

import numpy as np

from ssmtl_jax._core.shapes import Column, Key, Table
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.columns.base import FEW_LEVELS, Cells, ColumnKind, Encoder
from ssmtl_jax.columns.number import read_numbers

_ROW_NUMBER_NAME = re.compile(
    r"(?i:|unnamed: \d+|index|idx|level_0|row ?_?(names?|numbers?|num|nr|no|index)?|obs|serial"
    r"|(.*[ _.]|row|u)?id)|.*[a-z]I[Dd]|\.\.\.1|__index_level_0__"
)
_FEWEST_ROW_NUMBERS = 10


@dataclasses.dataclass(frozen=True)
class Ignored(ColumnKind):
    """Read as zeros. Text that differs in nearly every row is taken for this, with a warning."""

    def recognizes(self, cells: Cells) -> bool:
        if len(cells.counts) <= max(FEW_LEVELS, 0.95 * sum(cells.counts.values())):
            return False
        warn(
            f"Column {cells.name} has another value in nearly every row, such as "
            f"{next(iter(cells.counts))!r}, so it is ignored. If it identifies the rows, name it "
            "as id_column. If it holds numbers or dates, convert it."
        )
        return True

    def read(self, cells: Cells) -> Column:
        return np.zeros(len(cells.values))

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        return []


@dataclasses.dataclass(frozen=True)
class RowNumber(Ignored):
    """Whole numbers that never recur, under a name such as id. A sorted table leaks by them."""

    @property
    def name(self) -> str:
        return "ignored"

    def recognizes(self, cells: Cells) -> bool:
        values, is_named = cells.values, cells.name[0] in "'\""
        if not (is_named and _ROW_NUMBER_NAME.fullmatch(cells.name[1:-1])):
            return False
        if values.dtype.kind not in "iuf" or len(values) < _FEWEST_ROW_NUMBERS:
            return False
        # R names the rows of a reshaped table 1.1, 1.2 and so on.
        if (values % 1).any() and not re.fullmatch(r"(?i)row ?_?names?", cells.name[1:-1]):
            return False
        return len(np.unique(values)) > 0.9 * len(values)


@dataclasses.dataclass(frozen=True)
class Exposure(Ignored):
    """A row's time or size at risk. `Tasks.exposure` holds it, and `x` has it in its place."""

    @property
    def name(self) -> str:
        return "ignored"


@dataclasses.dataclass(frozen=True)
class TermsOnly(ColumnKind):
    """Numbers that only your own terms see, such as positions in a precomputed kernel."""

    def read(self, cells: Cells) -> Column:
        return read_numbers(cells)

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        return []
