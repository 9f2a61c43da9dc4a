"""Categories, and the further groupings of the rows."""

import dataclasses
import re
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import namespace, static, to_dense
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Table
from ssmtl_jax.columns.base import BY_COLUMN, Blocks, Cells, ColumnKind, Encoder
from ssmtl_jax.data.cells import BLANK_LEVEL, level_codes
from ssmtl_jax.data.columns import check_exact
from ssmtl_jax.data.names import name_key, spelling_matters

MAX_ONE_HOT = 32

_OTHER = np.iinfo(np.int32).max
"""The level that stands for all those which the fit did not have."""


@dataclasses.dataclass(frozen=True)
class Category(ColumnKind):
    """Read as a code that depends on the cell's text alone, so that any level has one.

    Attributes:
        verbatim: Whether case and leading zeros tell levels apart. By default they do so only if
            the fit has levels such as AA and Aa, or 01 and 1.
        has_words: Whether the fit's levels were words, so that numbers cannot be among them.
    """

    verbatim: bool | None = None
    has_words: bool = False

    has_levels = True

    @property
    def name(self) -> str:
        return "category"

    def recognizes(self, cells: Cells) -> bool:
        return True

    def settled(self, cells: Cells) -> Self:
        verbatim, keys = self.verbatim, map(name_key, cells.counts)
        if verbatim is None:
            remedy = "give the column the kind Category(verbatim=True)"
            verbatim = spelling_matters(cells.distinct[0], f"levels of column {cells.name}", remedy)
        has_words = bool(cells.counts) and not any(re.fullmatch(r"-?[\d.]+", key) for key in keys)
        return dataclasses.replace(self, verbatim=verbatim, has_words=has_words)

    def read(self, cells: Cells) -> Column:
        if cells.values.dtype.kind == "f":
            check_exact(cells.values, f"levels of column {cells.name}")
        if self.has_words and cells.values.dtype.kind in "biuf" and cells.first is not None:
            raise ValueError(
                f"Column {cells.name} held words in the fit, but now holds numbers, such as "
                f"{cells.first}. Give its levels as the fit had them."
            )
        texts, index = cells.distinct
        return self.codes(texts)[index]

    def codes(self, texts: list[str]) -> Float[Array, " texts"]:
        return level_codes(texts if self.verbatim else list(map(name_key, texts)))

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        encoders: list[Encoder] = []
        for (column,) in columns:
            levels, counts = np.unique(_codes(sample, column), return_counts=True)
            if len(levels) > MAX_ONE_HOT:
                encoders.append(Levels(int(column), levels))
            elif len(levels) > 1:
                levels, shares = np.append(levels, _OTHER), np.append(counts / counts.sum(), 0)
                encoders.append(OneHot(int(column), levels.astype(np.int32), shares))
        return encoders


@dataclasses.dataclass(frozen=True)
class Group(Category):
    """A further grouping. It gives no features: each of its levels has terms of its own."""

    @property
    def name(self) -> str:
        return "group"

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        return []


class Levels(Encoder):
    """Levels that are compared by equality.

    In `x` a level is its position among the sorted `levels`, since float32 cannot hold its code.
    Unseen ones follow them, and a blank is NaN.
    """

    column: int = static()
    levels: Int[Array, " levels"]

    @property
    def slots(self) -> Int[Array, " slots"]:
        return np.array([self.column])

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        codes = _codes(table, self.column)
        positions = np.searchsorted(self.levels, codes).clip(max=len(self.levels) - 1)
        if (is_unseen := self.levels[positions] != codes).any():
            positions[is_unseen] = len(self.levels) + np.unique_inverse(codes[is_unseen])[1]
        return np.where(codes == BLANK_LEVEL, np.nan, positions)[:, None]

    def codes(self, values: Float[Array, "rows encoded"]) -> Positions:
        """Those of unseen levels are negative."""
        xp = namespace(values)
        positions = xp.nan_to_num(values[:, 0]).astype(np.int32)
        known = xp.take(self.levels, positions, mode="clip")
        codes = xp.where(positions < len(self.levels), known, -1 - positions)
        return xp.where(xp.isnan(values[:, 0]), BLANK_LEVEL, codes).astype(np.int32)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        return {"codes": self.codes(values)[:, None]}

    def knowing(self, table: Table) -> Self:
        return dataclasses.replace(self, levels=np.union1d(self.levels, _codes(table, self.column)))


class OneHot(Levels):
    shares: Float[Array, " levels"]

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        features = centred_one_hot(self.codes(values), self.levels, self.shares)
        return dict.fromkeys(BY_COLUMN, features)

    def covers(self, table: Table) -> bool:
        return bool(np.isin(_codes(table, self.column), self.levels).all())

    def has_each_level(self, table: Table) -> bool:
        """Whether these rows have all the levels that the fit had."""
        return bool(np.isin(self.levels[self.shares > 0], _codes(table, self.column)).all())

    def knowing(self, table: Table) -> Self:
        return self


def centred_one_hot(codes: Column, levels: Array, shares: Array) -> Float[Array, "rows levels"]:
    """An unseen level is `_OTHER`. Without that among the `levels`, it is their mean: zero."""
    xp, is_level = namespace(codes), codes[:, None] == levels
    is_level |= (levels == _OTHER) & ~is_level.any(axis=1, keepdims=True)
    return (is_level - shares) * is_level.any(axis=1, keepdims=True) / one_hot_spread(shares, xp)


def one_hot_spread(shares: Float[Array, " levels"], xp: Any = np) -> Float[Array, ""]:
    """What a category's indicators are divided by, so that together they vary as one column."""
    return xp.sqrt(xp.maximum(1 - xp.sum(shares**2), 0.25))


def _codes(table: Table, column: int) -> Positions:
    return to_dense(table[:, [column]])[:, 0].astype(np.int32)
