"""Pairs the rows of a call with the labeled rows of a ledger, where that is sure."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from ssmtl_jax._core.arrays import row_blocks, to_dense
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.data.ledger.keys import NONE, Pairing, id_keys, repeats, value_keys, with_numbers
from ssmtl_jax.data.tasks import Tasks

if TYPE_CHECKING:
    from ssmtl_jax.data.ledger.labels import Ledger

UNLIKELY = 0.005
"""What would happen by chance less often than this is taken to be no chance."""

# How far a row's sum may move, in standard deviations: without rounding, and with it.
_EQUAL, _ROUNDED = 1e-4, 0.1


class Call:
    """Stored and given rows, paired at first by their ids alone.

    Attributes:
        lacks_id: For each stored row, whether ids cannot say which given row it is.
        is_table: Whether `pair_by_places` found that the call is the model's table.
    """

    def __init__(self, ledger: "Ledger", given: Tasks) -> None:
        self.ledger, self.stored, self.given = ledger, ledger.rows, given
        self.pairing = Pairing.empty(self.stored.num_rows, given.num_rows)
        self.lacks_id, self.is_table = np.ones(self.stored.num_rows, bool), False
        if self.stored.row_ids is not None and given.row_ids is not None:
            self.lacks_id = self.stored.row_ids == ""
            keys = id_keys((self.stored.row_ids, self.stored.index), (given.row_ids, given.index))
            self.pairing.extend(keys[0], keys[1], ~self.lacks_id)
        self.sums = ledger.seen.summed(given)
        self.stored_keys, self.keys = value_keys(self.stored, given)
        if self.stored.num_rows:
            self.keys, self.stored_keys = (
                self._forgiving_last_digits(given, self.sums, self.keys),
                self._forgiving_last_digits(self.stored, ledger.sums, self.stored_keys),
            )

    def _forgiving_last_digits(self, rows: Tasks, sums: Column, keys: Column) -> Column:
        """A trip through CSV can change them. Each row takes the key of its first stored twin."""
        far_apart, near = 1000.0, 1e-7  # The first keeps the tasks' sums from mingling.
        stored, sums = (
            self.ledger.sums + far_apart * self.stored.index,
            sums + far_apart * rows.index,
        )
        order = np.argsort(stored)
        twin = order[np.searchsorted(stored[order], sums - near).clip(max=len(order) - 1)]
        differs = np.flatnonzero(
            (np.abs(stored[twin] - sums) <= near) & (self.stored_keys[twin] != keys)
        )
        keys = keys.copy()
        for block in (differs[part] for part in row_blocks(len(differs), rows.features.shape[1])):
            before, after = (
                to_dense(self.stored.features[twin[block]]),
                to_dense(rows.features[block]),
            )
            same = block[np.all(np.isclose(before, after, 1e-13, 1e-15, equal_nan=True), axis=1)]
            keys[same] = self.stored_keys[twin[same]]
        return keys

    @property
    def is_open(self) -> Mask:
        """Which stored rows are still to be found, and have no id to be found by."""
        return self.lacks_id & ~self.pairing.is_paired

    @property
    def is_new_label(self) -> Mask:
        """Which given rows bring a label, and have no partner."""
        return self.given.labeled & ~self.pairing.is_taken

    def pair_by_places(self) -> None:
        if (places := self.table_places) is not None:
            self.is_table = True
            self.pairing.extend(places, np.arange(self.given.num_rows), self.lacks_id)

    @functools.cached_property
    def table_places(self) -> Positions | None:
        return self.ledger.places_if_table(self)

    def pair_by_values(self) -> None:
        """Pair equal rows, if neither has a twin."""
        is_single = (repeats(self.stored_keys) == 1) & ~self.ledger.seen.is_repeated(
            self.stored.index, self.ledger.sums
        )
        self.pairing.extend(
            self.stored_keys, self.keys, self.lacks_id & is_single, repeats(self.keys) == 1
        )

    @property
    def values_identify(self) -> bool:
        """Whether no new label is likely to be on a row that equals a stored one by chance."""
        chance = max(self.ledger.share_of_equal_pairs, self.ledger.seen.coincidence)
        return chance * self.stored.num_rows * max(self.given.labeled.sum(), 1) < 2 * UNLIKELY

    def labels_at(self, places: Positions) -> tuple[Bool[Array, "stored outputs"], ...]:
        """Which stored cells have a label at those given rows too, and which have another one."""
        is_there = (places != NONE)[:, None]
        again = is_there & self.stored.has_label & self.given.has_label[places]
        return again, again & (self.stored.label_matrix != self.given.label_matrix[places])

    def refuse(self, rows: Mask, problem: str) -> None:
        """Raise if any of the given `rows` is set."""
        if rows.any():
            raise ValueError(
                f"Row {rows.argmax()} ({rows.sum():,} in all) {problem} No label was changed."
            )


def places_if_table(call: Call) -> Positions | None:
    """Each stored row's number in the call, if that starts with the model's table; or `None`.

    The batches that came since count too, if they follow in their order with the same labels.
    """
    seen, places = call.ledger.seen, call.ledger.places
    if not _starts_with(call, 0, seen.table_rows):
        return None
    if seen.table_rows < len(seen.task) and _starts_with(call, seen.table_rows, len(seen.task)):
        later = places >= seen.table_rows
        again, differs = call.labels_at(np.where(later, places, NONE))
        if (again == call.stored.has_label)[later].all() and not differs.any():
            return places
    return np.where(places < seen.table_rows, places, NONE)


def _starts_with(call: Call, start: int, stop: int) -> bool:
    """Whether the call's rows from `start` to `stop` are those seen there, and not by chance."""
    seen, places, rows = call.ledger.seen, call.ledger.places, slice(start, stop)
    if call.given.num_rows < stop or (call.given.index[rows] != seen.task[rows]).any():
        return False
    moved = np.abs(call.sums[rows] - seen.sums[rows]).max(initial=0)
    if moved > _ROUNDED:
        return False
    labeled = np.flatnonzero((start <= places) & (places < stop))
    before = seen.cells(call.stored.subset(labeled))
    after = seen.cells(call.given.subset(places[labeled]))
    differs = ~np.isclose(before, after, 1e-13, 0, equal_nan=True)
    if not differs.any() and moved > _EQUAL:
        return False
    is_slight = np.abs(before - after) < _ROUNDED * seen.spreads
    if not (is_slight[differs].all() and _is_rounding(before[differs], after[differs]).all()):
        return False
    kinds = with_numbers(call.given.index, call.sums)
    return _log_chance_of_order(kinds, rows) < np.log(UNLIKELY) or call.values_identify


def _is_rounding(first: Column, second: Column) -> Mask:
    """Whether one of each pair is the other at fewer decimals, or in float32."""
    is_rounded = first.astype(np.float32) == second.astype(np.float32)
    for decimals in range(-9, 16):
        for fine, coarse in ((first, second), (second, first)):
            is_coarse = np.isclose(coarse.round(decimals), coarse, 1e-13, 0)
            is_rounded |= is_coarse & (np.abs(fine - coarse) <= 0.5001 * 10.0**-decimals)
    return is_rounded


def _log_chance_of_order(kinds: Column, rows: slice) -> float:
    """That other rows would come in this order. Sorted tables have runs, so each counts once."""
    shares, kinds = (repeats(kinds) / len(kinds))[rows], kinds[rows]
    starts = np.flatnonzero(np.r_[True, kinds[1:] != kinds[:-1]])
    return float(np.log(shares[starts]).sum() - np.log(np.diff(starts)).sum())
