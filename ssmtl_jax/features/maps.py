"""All the features of a table, none of which needs a label. On the host."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.shapes import Array, Key, Table
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.features.components import principal_axes
from ssmtl_jax.features.counts import UnaryCode, fit_unary_code
from ssmtl_jax.features.encoding import Blocks, TableEncoder, fit_table_encoder
from ssmtl_jax.features.geometry import Geometry, fit_geometry

EMBEDDING_WIDTH = 48


@dataclasses.dataclass(frozen=True)
class TableMaps:
    encoder: TableEncoder
    geometry: Geometry | None
    step_axes: Float[Array, "steps components"]
    counts: UnaryCode | None = None

    @property
    def manifold_log_odds(self) -> float:
        return -np.inf if self.geometry is None else self.geometry.manifold_log_odds

    @property
    def minmax_log_odds(self) -> float:
        return -np.inf if self.counts is None else self.counts.log_odds

    @property
    def has_words(self) -> bool:
        return bool(self.encoder.words)

    @property
    def blocks(self) -> list[str]:
        return [*Blocks._fields, *self.widths]

    @property
    def widths(self) -> dict[str, int]:
        """Of the blocks that are not made column by column."""
        widths = {} if self.geometry is None else self.geometry.widths
        return widths | ({} if self.counts is None else {"counts": self.counts.width})

    def __call__(self, table: Table, dtype: Any) -> tuple[dict[str, Array], Int[Array, "rows _"]]:
        """The blocks of features, by name, and the codes of large categories."""
        blocks, codes = self.encoder(table, dtype)
        if self.geometry is not None:
            blocks |= {name: x.astype(dtype) for name, x in self.geometry(table).items()}
        if self.counts is not None:
            blocks["counts"] = self.counts(table).astype(dtype)
        return blocks, codes

    def sources(self) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        return self.encoder.sources()

    def embed(self, table: Table) -> Float[Array, "rows components"]:
        """A task's mean of these soft steps is its columns' distribution functions."""
        return self.encoder(table, np.float32)[0]["steps"] @ self.step_axes


def fit_table_maps(key: Key, sample: Table, kinds: ColumnKinds, num_rows: int) -> TableMaps:
    """From a sample of the table's `num_rows` rows, as `kinds` read them."""
    encoder = fit_table_encoder(key, sample, kinds)
    step_axes = principal_axes(key, encoder(sample, np.float64)[0]["steps"], EMBEDDING_WIDTH)
    counts = fit_unary_code(key, sample, kinds.numbers, num_rows)
    return TableMaps(encoder, fit_geometry(key, sample, encoder), step_axes, counts)
