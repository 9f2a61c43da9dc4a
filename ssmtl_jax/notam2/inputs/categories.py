"""Turns a view's categories and texts into columns of numbers. On the host."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ssmtl_jax._core.arrays import is_sparse, to_dense
from ssmtl_jax._core.shapes import Array, Mask, Matrix, Table
from ssmtl_jax.columns.category import Category, OneHot, centred_one_hot
from ssmtl_jax.columns.table import ColumnKinds

MAX_LEVELS = 256
"""A category keeps this many of its commonest levels. The rest are treated as unseen."""


@dataclasses.dataclass(frozen=True)
class Categories:
    """The columns of one view that `ColumnKinds` reads as codes, and the words of its texts."""

    codes: Int[Array, " codes"]
    levels: tuple[OneHot, ...]
    words: Int[Array, " words"]

    @property
    def num_levels(self) -> int:
        return sum(len(encoder.levels) for encoder in self.levels)

    def beside(
        self, numbers: Float[Matrix, "rows numbers"], features: Table
    ) -> Float[Matrix, "rows columns"]:
        """The view's table: its `numbers`, then its counts of words, then its categories."""
        blocks = [numbers, features[:, self.words]]
        blocks += [
            centred_one_hot(
                to_dense(features[:, [category.column]])[:, 0], category.levels, category.shares
            )
            for category in self.levels
        ]
        if is_sparse(features):
            return sparse.hstack([sparse.csr_array(block) for block in blocks], "csr")
        return np.hstack(blocks)


def fit_categories(
    features: Table, kinds: ColumnKinds, columns: list[int], has_view: Mask
) -> Categories | None:
    """Find the levels and the recurring words of a view, from the rows that have it.

    Returns None if all of its `columns` are numbers.
    """
    codes = [j for j in columns if kinds[j].has_levels]
    if not codes:
        return None
    features, encoders = features[has_view], []
    for j in (j for j in codes if isinstance(kinds[j], Category)):
        levels, counts = np.unique(to_dense(features[:, [j]]), return_counts=True)
        kept = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
        encoders.append(OneHot(j, levels[kept], counts[kept] / counts[kept].sum()))
    words = np.concatenate([kinds.features_of(j)[1:] for j in sorted(codes)])
    recurs = np.ravel((features[:, words] != 0).sum(axis=0)) > 1
    return Categories(np.array(codes), tuple(encoders), words[recurs])
