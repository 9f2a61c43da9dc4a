"""Categories whose levels have an order."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import namespace, to_dense
from ssmtl_jax._core.shapes import Array, Key, Table
from ssmtl_jax._core.steps import soft_steps
from ssmtl_jax.columns.base import Blocks, Cells, Encoder
from ssmtl_jax.columns.category import MAX_ONE_HOT, Category, Levels, centred_one_hot
from ssmtl_jax.data.cells import distinct_cells

_MOST_STEPS = 15
# Of a column's variance, what each level has to itself, in case the order says nothing.
_OWN_SHARE = 0.3


@dataclasses.dataclass(frozen=True)
class Ordered(Category):
    """An ordered categorical. A level without a label is predicted from those beside it.

    Attributes:
        order: The levels, from low to high. By default they are as the column's type has them.
    """

    order: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)

    def recognizes(self, cells: Cells) -> bool:
        return len(cells.order) > 2

    def settled(self, cells: Cells) -> Self:
        levels = np.fromiter(self.order or cells.order, object)
        if not len(levels):
            raise ValueError(f"Column {cells.name} has no order. Give Ordered(order=[...]).")
        texts, index = distinct_cells(levels)
        order = tuple(texts[place] for place in index)
        return dataclasses.replace(super().settled(cells), order=order)

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        declared, encoders = self.codes(list(self.order)).astype(np.int32), list[Encoder]()
        for (column,) in columns:
            codes = to_dense(sample[:, [column]])[:, 0].astype(np.int32)
            levels = np.union1d(declared, codes)
            shares = np.bincount(np.searchsorted(levels, codes), minlength=len(levels)) / len(codes)
            ranks = np.full(len(levels), np.nan)
            ranks[np.searchsorted(levels, declared)] = np.arange(len(declared))
            if np.count_nonzero(shares) > 1:
                encoders.append(Ranks(int(column), levels, shares, *_features(ranks, shares)))
        return encoders


class Ranks(Levels):
    """Each level's standardized rank and steps along that, beside its identity."""

    shares: Float[Array, " levels"]
    scores: Float[Array, "levels 1"]
    steps: Float[Array, "levels steps"]

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        xp, codes = namespace(values), self.codes(values)
        place = xp.searchsorted(self.levels, codes).clip(max=len(self.levels) - 1)
        is_known = (xp.asarray(self.levels)[place] == codes)[:, None]
        blocks = {
            name: xp.asarray(table)[place] * is_known * (1 - _OWN_SHARE) ** 0.5
            for name, table in (("scores", self.scores), ("steps", self.steps))
        }
        if len(self.levels) > MAX_ONE_HOT:
            return blocks | {"codes": codes[:, None]}
        own = centred_one_hot(codes, self.levels, self.shares) * _OWN_SHARE**0.5
        return {name: xp.hstack([block, own]) for name, block in blocks.items()}

    def covers(self, table: Table) -> bool:
        codes = to_dense(table[:, [self.column]])[:, 0]
        return bool(np.isin(codes, self.levels[self.shares > 0]).all())

    def knowing(self, table: Table) -> Self:
        return self


def _features(ranks: Int[Array, " levels"], shares: Array) -> tuple[Array, Array]:
    """A blank, or a level outside the order, has the rank NaN and gets zeros."""
    weights = np.where(np.isnan(ranks), 0, shares + 1e-9)

    def standardized(features: Array) -> Array:
        features = features - np.average(np.nan_to_num(features), axis=0, weights=weights)
        variance = np.average(np.nansum(features**2, axis=1), weights=weights)
        return np.nan_to_num(features) / max(variance**0.5, 0.3)

    scores = standardized(ranks[:, None])
    count = min(int(np.nanmax(ranks)), _MOST_STEPS)
    thresholds = np.linspace(scores.min(), scores.max(), 2 * count + 1)[1::2]
    steps = np.where(np.isnan(ranks)[:, None], np.nan, soft_steps(scores[:, 0], thresholds))
    return scores, standardized(steps)
