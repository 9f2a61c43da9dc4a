"""Formats 1 and 2 kept no record of the unlabeled rows, so their table is known by its labels."""

import dataclasses

import numpy as np

from ssmtl_jax._core.shapes import Positions
from ssmtl_jax.data.ledger import NONE, Ledger
from ssmtl_jax.data.ledger.keys import Pairing, occurrences, with_numbers
from ssmtl_jax.data.ledger.matching import Call
from ssmtl_jax.data.ledger.seen import SeenRows
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.storage.records import by_attributes

_MOST_CORRECTED = 0.1


@dataclasses.dataclass(frozen=True)
class OldLedger(Ledger):
    """It becomes a plain `Ledger` once it is given its whole table. It has `seen` its labels only.

    Attributes:
        old_places: For each row that it was loaded with, its row number in the table if the labels
            are a matrix, and otherwise which of the table's equal rows it is; or `NONE`.
        table_rows: How many rows the table has.
        had_equal_rows: Whether two rows of a task were ever equal.
    """

    old_places: Positions
    table_rows: int
    had_equal_rows: bool

    @property
    def share_of_equal_pairs(self) -> float:  # type: ignore[override]
        at_least_one = self.had_equal_rows * 2 / self.table_rows**2
        return max(super().share_of_equal_pairs, at_least_one)

    @property
    def num_table_rows(self) -> int:
        return self.table_rows

    def places_if_table(self, call: Call) -> Positions | None:
        if call.given.num_rows < self.table_rows or not self._is_as_loaded():
            return None
        if self.rows.outputs is None:
            pairing = Pairing.empty(self.rows.num_rows, call.given.num_rows)
            # Where no rows were ever equal, each is the first of its kind.
            turns = self.old_places if self.had_equal_rows else np.zeros_like(self.old_places)
            pairing.extend(
                with_numbers(call.stored_keys, turns),
                with_numbers(call.keys, occurrences(call.keys)),
            )
            places, is_placed = pairing.partner, turns != NONE
        else:
            places = np.where(self.old_places < call.given.num_rows, self.old_places, NONE)
            is_placed = self.old_places != NONE
        is_there = (places != NONE) & (call.keys[places] == call.stored_keys)
        if not is_placed.any() or not is_there[is_placed].all():
            return None
        # Any long enough batch has each kind of equal row, so it must have their labels too.
        again, differs = call.labels_at(places)
        needs_labels = self.rows.outputs is None and self.had_equal_rows
        if needs_labels and again.sum() - differs.sum() < (1 - _MOST_CORRECTED) * is_placed.sum():
            return None
        return places

    def _is_as_loaded(self) -> bool:
        """Whether `old_places` is still in step with the rows."""
        return np.array_equal(self.sums, self.seen.sums[: self.seen.table_rows])


def old_ledger(
    rows: Tasks, width: int, places: Positions, table_rows: int, had_equal_rows: bool
) -> OldLedger:
    rows = dataclasses.replace(rows, weights=rows.weights_or_ones)
    seen = SeenRows.of_table(rows, width)
    return OldLedger(rows, np.full(rows.num_rows, NONE), seen, places, table_rows, had_equal_rows)


SCHEMAS = (
    by_attributes("old_ledger", OldLedger, "rows places seen old_places table_rows had_equal_rows"),
)
