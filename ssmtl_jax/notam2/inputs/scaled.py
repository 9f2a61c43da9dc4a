"""Rows as NOTAM² sees them: centred and scaled views, and what the rows lack. On the host."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from ssmtl_jax._core.shapes import Array, Table
from ssmtl_jax.notam2.inputs.factored import Factored
from ssmtl_jax.notam2.inputs.imputation import Gaps


@dataclasses.dataclass(frozen=True)
class ScaledViews:
    """The scaled views, side by side.

    To keep `values` sparse, the centring is held apart: subtract `offset` in the views that a row
    has. What a row lacks is zero in `values`, and `gaps` holds its conditional mean.
    """

    values: Table  # sparse if any view is text-like
    present: Bool[Array, "rows views"]
    offset: Float[Array, " features"]  # the centring that would have made `values` dense
    widths: tuple[int, ...]
    gaps: Gaps | None = None

    @property
    def view_offsets(self) -> Float[Array, "views features"]:
        """The centred table is values - present @ view_offsets."""
        return np.repeat(np.eye(len(self.widths)), self.widths, axis=1) * self.offset

    @property
    def completed(self) -> Factored:
        """The centred table, with its gaps filled in."""
        left, right = -1.0 * self.present, sparse.csr_array(self.view_offsets)
        if self.gaps is not None:
            left = np.hstack([left, self.gaps.filled])
            right = sparse.vstack([right, self.gaps.imputer.basis], "csr")
        return Factored(self.values, left, right)

    @property
    def unknown(self) -> Float[Array, "rows views"]:
        """The variance of what was filled in, summed over each view's columns."""
        return 0.0 * self.present if self.gaps is None else self.gaps.by_view(self.present)

    def __getitem__(self, rows: Any) -> "ScaledViews":
        has_gaps = self.gaps is not None and self.gaps.is_unknown[rows].any()
        gaps = self.gaps[rows] if self.gaps is not None and has_gaps else None
        return ScaledViews(self.values[rows], self.present[rows], self.offset, self.widths, gaps)

    def inferred(self, infers: bool) -> "ScaledViews":
        """These rows as they are, or if not `infers`, with column means in their gaps."""
        return self if infers else dataclasses.replace(self, gaps=None)

    def times(self, weights: Float[Array, "features k"]) -> Float[Array, "rows k"]:
        """The centred and completed table times `weights`."""
        return self.completed.times(weights)

    def variance(self, weights: Float[Array, "features k"]) -> Float[Array, "rows k"]:
        """The variance of `times(weights)` that comes from the filled-in values."""
        if self.gaps is None:
            return np.zeros((len(self.present), weights.shape[1]))
        return self.gaps.along(weights, self.present)
