"""Columns whose cells are vectors, such as embeddings."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import namespace, project, to_dense
from ssmtl_jax._core.components import principal_axes
from ssmtl_jax._core.shapes import Array, Key, Table
from ssmtl_jax.columns.base import BY_COLUMN, Blocks, Cells, ColumnKind, Encoder
from ssmtl_jax.data.columns import missing_entries

_COMPONENTS = 127


@dataclasses.dataclass(frozen=True)
class Vector(ColumnKind):
    """One column with one relevance. Its entries keep their scales beside one another."""

    width: int = 0

    def recognizes(self, cells: Cells) -> bool:
        first = cells.first
        return np.ndim(first) == 1 and np.asarray(first).dtype.kind in "biuf"

    def settled(self, cells: Cells) -> Self:
        return dataclasses.replace(self, width=self.width or np.size(cells.first))

    def read(self, cells: Cells) -> Float[Array, "rows width"]:
        values = np.full((len(cells.values), self.width), np.nan)
        for row in np.flatnonzero(~missing_entries(cells.values)):
            vector = np.asarray(cells.values[row])
            is_vector = vector.shape == (self.width,) and vector.dtype.kind in "biuf"
            if not is_vector or np.isinf(vector).any():
                raise ValueError(
                    f"Column {cells.name} holds vectors of {self.width} finite numbers, but row "
                    f"{row} has {str(cells.values[row])[:40]!r}, of the shape {vector.shape}."
                )
            values[row] = vector
        return values

    def fit(self, key: Key, sample: Table, columns: list[np.ndarray]) -> list[Encoder]:
        encoders: list[Encoder] = []
        for positions in columns:
            values = to_dense(sample[:, positions]).astype(np.float64)
            values = values[~np.isnan(values).any(axis=1)]
            if len(values) and (spread := np.sqrt(values.var(axis=0).sum())) > 0:
                centre = values.mean(axis=0)
                axes = principal_axes(key, (values - centre) / spread, _COMPONENTS)
                encoders.append(Components(positions, centre, axes / spread))
        return encoders


class Components(Encoder):
    """The principal components of vectors, with a variance of about one in all."""

    columns: Int[Array, " width"]
    centre: Float[Array, " width"]
    axes: Float[Array, "width components"]

    has_components = True

    @property
    def slots(self) -> Int[Array, " slots"]:
        return self.columns[:1]

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        return to_dense(table[:, self.columns]).astype(np.float64)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        xp = namespace(values)
        centred = xp.where(xp.isnan(values), 0, values - self.centre)
        return dict.fromkeys(BY_COLUMN, project(centred, self.axes))
