"""The features of a table whose columns come in views, which a row may lack. On the host."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import Array, Key, Mask, Table
from ssmtl_jax.data.cells import BLANK_LEVEL
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.features.encoding import Blocks
from ssmtl_jax.features.maps import EMBEDDING_WIDTH, TableMaps, fit_table_maps


@dataclasses.dataclass(frozen=True)
class View:
    """`columns` holds the view's `width` columns of the table, and then any counts of words."""

    name: Any
    columns: Int[Array, " columns"]
    width: int
    maps: TableMaps


@dataclasses.dataclass(frozen=True)
class ViewMaps:
    """As `TableMaps`, of which each view has its own. Those of a missing view give zeros."""

    views: tuple[View, ...]

    @property
    def manifold_log_odds(self) -> float:
        return max(view.maps.manifold_log_odds for view in self.views)

    @property
    def minmax_log_odds(self) -> float:
        return min(view.maps.minmax_log_odds for view in self.views)

    @property
    def has_words(self) -> bool:
        return any(view.maps.has_words for view in self.views)

    @property
    def blocks(self) -> list[str]:
        return list(dict.fromkeys(name for view in self.views for name in view.maps.blocks))

    def missing(self, table: Table) -> Bool[Array, "rows views"]:
        return np.column_stack([_is_blank(table[:, v.columns[: v.width]]) for v in self.views])

    def __call__(self, table: Table, dtype: Any) -> tuple[dict[str, Array], Int[Array, "rows _"]]:
        found = [view.maps(table[:, view.columns], dtype) for view in self.views]
        pairs = list(zip((own for own, _ in found), ~self.missing(table).T[..., None], strict=True))
        blocks = {
            name: np.hstack([own[name] * is_present for own, is_present in pairs if name in own])
            for name in self.blocks
        }
        return blocks, np.hstack([codes for _, codes in found])

    def sources(self) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """As for a table, with the same relevance for each view, however wide it is."""
        owners, codes, relevance = zip(*(view.maps.sources() for view in self.views), strict=True)
        starts = np.cumsum([0, *map(len, relevance)])

        def joined(numbers: Any) -> np.ndarray:
            return np.concatenate(
                [own + start for own, start in zip(numbers, starts, strict=False)]
            )

        blocks = {name: joined(own[name] for own in owners) for name in Blocks._fields}
        return blocks, joined(codes), np.concatenate([own / own.sum() for own in relevance])

    def owners(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The view of each source, and of each feature in the blocks that have no sources."""
        numbers = np.arange(len(self.views))
        blocks = {
            name: np.repeat(numbers, [view.maps.widths.get(name, 0) for view in self.views])
            for name in self.blocks
            if name not in Blocks._fields
        }
        return np.repeat(numbers, [len(view.maps.sources()[2]) for view in self.views]), blocks

    def embed(self, table: Table) -> Float[Array, "rows components"]:
        found = [view.maps.embed(table[:, view.columns]) for view in self.views]
        is_present = ~self.missing(table).T[..., None]
        most = -(-EMBEDDING_WIDTH // len(found))
        return np.hstack([x[:, :most] * has for x, has in zip(found, is_present, strict=True)])


def fit_view_maps(
    key: Key, sample: Table, kinds: ColumnKinds, views: dict[Any, list[int]], num_rows: int
) -> ViewMaps:
    """Each view's maps, from the rows of the sample that have it."""
    fitted = []
    for name, positions in views.items():
        own, columns = kinds.select(positions)
        is_present = ~_is_blank(sample[:, columns[: own.width]])
        if not is_present.any():
            raise ValueError(f"View {name!r} is blank or ignored in every row. Leave it out.")
        maps = fit_table_maps(key, sample[is_present][:, columns], own, num_rows * len(views))
        fitted.append(View(name, columns, own.width, maps))
    return ViewMaps(tuple(fitted))


def _is_blank(table: Table) -> Mask:
    """Which rows are blank in every column."""
    if not is_sparse(table):
        return (np.isnan(table) | (table == BLANK_LEVEL)).all(axis=1)
    so_far = np.r_[0, np.cumsum(np.isnan(table.data) | (table.data == BLANK_LEVEL))]
    return np.diff(so_far[table.indptr]) == table.shape[1]
