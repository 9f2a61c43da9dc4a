"""A table with a low-rank correction, so that centring and imputing keep it sparse. On the host."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse

from ssmtl_jax._core.arrays import to_dense
from ssmtl_jax._core.distances import inner_products
from ssmtl_jax._core.shapes import Array, Matrix, Table


@dataclasses.dataclass(frozen=True)
class Factored:
    """The matrix table + left @ right, kept in these three pieces so that it is never dense."""

    table: Table
    left: Float[Array, "rows rank"]
    right: Float[Matrix, "rank features"]  # sparse

    def times(self, weights: Float[Array, "features k"]) -> Float[Array, "rows k"]:
        return self.table @ weights + self.left @ (self.right @ weights)

    def dense(self) -> Float[Array, "rows features"]:
        return to_dense(self.table) + self.left @ self.right

    def above(self, other: "Factored") -> "Factored":
        """These rows, and then the `other`'s."""
        stack: Any = sparse.vstack if sparse.issparse(self.table) else np.vstack
        return Factored(
            stack([self.table, other.table]),
            sparse.block_diag([self.left, other.left]).toarray(),
            sparse.vstack([self.right, other.right], "csr"),
        )

    def columns(self, start: int, count: int) -> "Factored":
        chosen = slice(start, start + count)
        return Factored(self.table[:, chosen], self.left, self.right[:, chosen])

    def products(self, other: "Factored") -> Float[Array, "n m"]:
        """The inner products of these rows with the `other`'s."""
        corrections = inner_products(self.right, other.table)
        corrections += inner_products(self.right, other.right) @ other.left.T
        stored = inner_products(self.table, other.table)
        stored += inner_products(self.table, other.right) @ other.left.T
        return stored + self.left @ corrections


def view_products(a: Factored, b: Factored, widths: tuple[int, ...]) -> Float[Array, "pairs n m"]:
    """The inner products of the rows of `a` with those of `b`, for each pair of views v ≥ w.

    For v = w this is ⟨a_v, b_v⟩, and otherwise ⟨a_v, b_w⟩ + ⟨a_w, b_v⟩.
    """
    starts = np.cumsum([0, *widths])

    def between(v: int, w: int) -> np.ndarray:
        # The narrower view is padded with zeros, so only the leading columns meet.
        count = min(widths[v], widths[w])
        return a.columns(starts[v], count).products(b.columns(starts[w], count))

    pairs = [(v, w) for v in range(len(widths)) for w in range(v + 1)]
    return np.stack([between(v, w) + (between(w, v) if v != w else 0) for v, w in pairs])
