"""What a model remembers of every row that it was given, so as to know its table again."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import row_blocks, thinned, to_dense
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.data.cells import BLANK_LEVEL
from ssmtl_jax.data.ledger.keys import NONE, Pairing, id_keys, repeats, with_numbers
from ssmtl_jax.data.tasks import Tasks

_MOST_COLUMNS = 256
_SAMPLED_ROWS = 4096
_BLANK_SCORE = 4.321  # where a blank lies, in standard deviations
_FINEST_COLUMNS = 3


@dataclasses.dataclass(frozen=True)
class SeenRows:
    """One number for each row: first those of the table, and then those of later batches.

    The number is a random weighted sum of the row's standardized cells. Unlike a hash, it barely
    moves when the cells are rounded.

    Attributes:
        width: How many of the features are the table's own columns. Word counts follow them.
        columns: The summed ones. They are the fullest of those that are not blank throughout.
        blank_columns: Those that are.
        table_rows: How many of the rows are the table's.
        ids: The rows' ids, if any were given, with "" for a row that has none.
        coincidence: The chance that two rows agree in the columns with the most distinct values.
    """

    width: int
    columns: Int[Array, " columns"]
    blank_columns: Int[Array, " blanks"]
    centres: Float[Array, " columns"]
    spreads: Float[Array, " columns"]
    weights: Float[Array, " columns"]
    sums: Column
    task: Positions
    ids: Column | None
    table_rows: int
    coincidence: float

    @classmethod
    def of_table(cls, table: Tasks, width: int) -> "SeenRows":
        sample = table.features[thinned(np.arange(table.num_rows), _SAMPLED_ROWS)][:, :width]
        fullness = np.ravel((sample != 0).sum(axis=0))
        columns = np.sort(np.argsort(-fullness, kind="stable")[:_MOST_COLUMNS])
        cells = to_dense(sample[:, columns]).astype(np.float64)
        is_used = ~_is_blank(cells).all(axis=0)
        columns, blank_columns, cells = columns[is_used], columns[~is_used], cells[:, is_used]
        centres, spreads = (
            (np.nanmean(cells, 0), np.nanstd(cells, 0)) if len(cells) else np.zeros((2, 0))
        )
        spreads = np.where(spreads > 1e-12 * np.abs(centres), spreads, 1)
        weights = (
            np.random.default_rng(0).uniform(0.5, 1.5, len(columns)) / max(len(columns), 1) ** 0.5
        )
        # Columns depend on one another, so a product over all of them would be far too small.
        pairs = len(cells) * (len(cells) - 1)
        agreeing = [(np.sum(repeats(column) - 1) + 2) / (pairs + 2) for column in cells.T]
        coincidence = float(np.prod(np.sort(agreeing)[:_FINEST_COLUMNS]))
        rest = np.zeros(table.num_rows), table.index, table.row_ids, table.num_rows, coincidence
        seen = cls(width, columns, blank_columns, centres, spreads, weights, *rest)
        return dataclasses.replace(seen, sums=seen.summed(table))

    def cells(self, rows: Tasks) -> Float[Array, "rows columns"]:
        return to_dense(rows.features[:, self.columns]).astype(np.float64)

    def summed(self, rows: Tasks) -> Column:
        sums = np.zeros(rows.num_rows)
        for block in row_blocks(rows.num_rows, len(self.columns)):
            scores = (to_dense(rows.features[block][:, self.columns]) - self.centres) / self.spreads
            # Unlike BLAS, einsum rounds a row the same way wherever it stands.
            sums[block] = np.einsum(
                "rc,c->r", np.nan_to_num(scores, nan=_BLANK_SCORE), self.weights
            )
        return sums

    @functools.cached_property
    def table_repeats(self) -> Positions:
        """For each of the table's rows, how many have its task and values."""
        return repeats(with_numbers(self.task, self.sums)[: self.table_rows])

    def is_repeated(self, task: Positions, sums: Column) -> Mask:
        """Whether the table has several rows with those tasks and values."""
        twins = np.flatnonzero(self.table_repeats > 1)
        return np.isin(with_numbers(task, sums), with_numbers(self.task[twins], self.sums[twins]))

    def is_new(self, rows: Tasks) -> Mask:
        """Whether no row so far had each one's task and values."""
        keys = with_numbers(rows.index, self.summed(rows))
        is_filled = ~_is_blank(to_dense(rows.features[:, self.blank_columns])).all(axis=1)
        return is_filled | ~np.isin(keys, with_numbers(self.task, self.sums))

    def is_table(self, rows: Tasks) -> bool:
        """Whether those are all the rows that it has."""
        return len(self.sums) == rows.num_rows and bool((self.summed(rows) == self.sums).all())

    def places_by_id(self, rows: Tasks) -> Positions:
        pairing = Pairing.empty(rows.num_rows, len(self.task))
        if rows.row_ids is not None and self.ids is not None:
            keys, seen_keys = id_keys((rows.row_ids, rows.index), (self.ids, self.task))
            pairing.extend(
                with_numbers(keys, self.summed(rows)),
                with_numbers(seen_keys, self.sums),
                rows.row_ids != "",
            )
        return pairing.partner

    def with_batch(self, rows: Tasks, places: Positions) -> tuple["SeenRows", Positions]:
        """With `rows` at their `places`, or else at the end; and where each now is."""
        is_added = places == NONE
        places = np.where(is_added, len(self.task) + np.cumsum(is_added) - 1, places)
        sums, ids = np.r_[self.sums, np.zeros(is_added.sum())], self.ids
        sums[places] = self.summed(rows)
        if ids is not None or rows.row_ids is not None:
            earlier = np.full(len(self.task), "") if ids is None else ids
            later = np.full(rows.num_rows, "") if rows.row_ids is None else rows.row_ids
            ids = np.r_[earlier, later[is_added]]
        task = np.r_[self.task, rows.index[is_added]]
        return dataclasses.replace(self, sums=sums, task=task, ids=ids), places

    def with_blanks(self, constant: list[int]) -> "SeenRows":
        """Take those columns for blank. As they were constant, they have added nothing to a sum."""
        kept = ~np.isin(self.columns, constant)
        fields = {
            name: getattr(self, name)[kept] for name in ("columns", "centres", "spreads", "weights")
        }
        return dataclasses.replace(
            self, blank_columns=np.union1d(self.blank_columns, constant), **fields
        )


def _is_blank(cells: np.ndarray) -> np.ndarray:
    return np.isnan(cells) | (cells == BLANK_LEVEL)
