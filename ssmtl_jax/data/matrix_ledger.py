"""The cells of a label matrix that a model holds, and which rows of a table are theirs.

A row's cells inform one another, so a wrong match would do more harm than one wrong label. Equal
rows are therefore told apart by ids or by their places in the whole table, and never by a guess.
"""

import dataclasses
from typing import Self, get_args

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data import identity, ledger
from ssmtl_jax.data.identity import NONE, with_numbers
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import Tasks

_RARELY_EQUAL = 0.1
_MOST_CORRECTED = 0.25


@dataclasses.dataclass(frozen=True)
class MatrixLedger:
    """As `Ledger`.

    Attributes:
        rows: Those that have a label in any output.
        places: Each one's row number in the whole table, or `NONE`.
        table_ids: The id of each row of that table, or "".
    """

    rows: Tasks
    places: Int[Array, " labeled"]
    saw_equal_rows: bool
    table_ids: Column

    @classmethod
    def for_table(cls, tasks: Tasks) -> Self:
        empty = ledger.Ledger.for_table(tasks)
        return cls(empty.rows, empty.occurrences, empty.saw_equal_rows, np.zeros(0, str))

    def after(self, given: Tasks, mode: ledger.Mode) -> "MatrixLedger":
        """Each mode acts on cells, and a blank leaves its cell as it is."""
        return _apply(self, given, mode)

    def places_in(self, given: Tasks) -> Positions:
        return _recognize(self, given).pairing.partner


def find_rows(held: MatrixLedger, given: Tasks) -> Positions:
    """Each given row's number among the labeled ones, or `NONE`."""
    call = _recognize(held, given)
    missed = np.sum(call.lacks_id & ~call.pairing.is_paired)
    if missed > held.rows.num_rows / 2 and np.isin(call.stored_keys, call.keys).all():
        warn(
            "This may be the table of the fit in another order, but many of its rows are equal, so "
            "they are taken as new, without their known outputs. Keep the order, or use id_column."
        )
    return _sources(call)


def _apply(held: MatrixLedger, given: Tasks, mode: ledger.Mode) -> MatrixLedger:
    check_choice("mode", mode, get_args(ledger.Mode))
    call = ledger.Call(held, given) if mode == "add" else _recognize(held, given)
    source = _sources(call)
    blank = np.full((1, given.num_outputs), given.blank, given.labels.dtype)
    before = dataclasses.replace(given, labels=np.r_[held.rows.labels, blank][source])
    is_touched = given.labeled
    labels: Array = np.where(given.has_label | (mode == "replace"), given.labels, before.labels)
    if mode == "withdraw":
        cells = given.has_label if is_touched.any() else before.has_label
        is_touched = is_touched | ~is_touched.any()
        labels = np.where(cells, blank, before.labels)
    if mode in ("correct", "withdraw"):
        call.refuse(
            is_touched & (source == NONE), f"is no row that is known to have a label to {mode}."
        )
    elif mode == "add":
        is_taken = (given.has_label & before.has_label).any(axis=1)
        call.refuse(is_taken, "has a label in that output already. Use mode='correct'.")
    elif mode == "auto":
        _check_guesses(call, before)

    after = dataclasses.replace(given, labels=labels)
    if given.row_ids is None and held.rows.row_ids is not None:
        after = dataclasses.replace(after, row_ids=np.r_[held.rows.row_ids, [""]][source])
    if mode == "withdraw" and held.rows.weights is not None:
        after = dataclasses.replace(after, weights=np.r_[held.rows.weights, 1][source])
    is_kept = ~np.isin(np.arange(held.rows.num_rows), source[is_touched]) & (mode != "replace")
    added = after.order[(is_touched & after.labeled)[after.order]]
    rows = ledger.stack(held.rows.subset(is_kept), after.subset(added))
    if not rows.num_rows:
        raise ValueError("No row would have a label. Give a few.")
    is_table = call.pairing.is_paired.all() and given.num_rows >= len(held.table_ids)
    if is_table or mode == "replace":
        places = np.r_[call.pairing.partner[is_kept], added]
        table_ids = np.full(given.num_rows, "") if given.row_ids is None else given.row_ids
    else:
        known = np.where(
            source == NONE, _places_by_id(held, given), np.r_[held.places, NONE][source]
        )
        places, table_ids = np.r_[held.places[is_kept], known[added]], held.table_ids
    return MatrixLedger(rows, places, call.saw_equal_rows, table_ids)


def _recognize(held: MatrixLedger, given: Tasks) -> ledger.Call:
    """Pair rows by their ids; by their places, if this is the whole table; then by their values."""
    call, has_place = ledger.Call(held, given), held.places != NONE
    places, keys = held.places[has_place], call.stored_keys[has_place]
    # Where all rows are equal, only the table's length says that it is the same.
    is_telling = len(np.unique(keys)) > 1 or given.num_rows == len(held.table_ids)
    if is_telling and (places < given.num_rows).all() and (call.keys[places] == keys).all():
        call.pairing.extend(held.places, np.arange(given.num_rows), call.lacks_id)
    stored_is_single, is_single = _are_single(call.stored_keys), _are_single(call.keys)
    matches = np.isin(call.keys, call.stored_keys).sum()
    is_no_chance = (~stored_is_single).sum() < _RARELY_EQUAL * len(stored_is_single) and (
        matches > min(given.num_rows, held.rows.num_rows) / 2
    )
    if is_no_chance or not call.saw_equal_rows:
        call.pairing.extend(
            call.stored_keys, call.keys, call.lacks_id & stored_is_single, is_single
        )
    return call


def _are_single(keys: np.ndarray) -> np.ndarray:
    _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[index] == 1


def _sources(call: ledger.Call) -> Positions:
    source = np.full(call.given.num_rows, NONE)
    source[call.pairing.partner[call.pairing.is_paired]] = np.flatnonzero(call.pairing.is_paired)
    return source


def _places_by_id(held: MatrixLedger, given: Tasks) -> Positions:
    """Where in the whole table each row is, if its id is there just once."""
    if given.row_ids is None:
        return np.full(given.num_rows, NONE)
    single = np.flatnonzero(_are_single(held.table_ids))
    place = dict(zip(held.table_ids[single].tolist(), single.tolist(), strict=True))
    return np.array([place.get(name, NONE) for name in given.row_ids.tolist()], int)


def _check_guesses(call: ledger.Call, before: Tasks) -> None:
    """Without a mode, stop what would overwrite other rows' labels, or count many twice."""
    ledger.check_ids_were_not_reused(call)
    given, is_left = call.given, call.lacks_id & ~call.pairing.is_paired
    both = given.has_label & before.has_label
    changed = np.sum(both & (given.labels != before.labels))
    if (
        call.saw_equal_rows
        and call.lacks_id.all()
        and changed > max(_MOST_CORRECTED * both.sum(), 3)
    ):
        raise ValueError(
            f"These rows equal the fitted table's, but {changed:,} of their labels differ, so they "
            f"may be others. {ledger.SAY_WHICH} No label was changed."
        )
    is_unsure = (
        given.labeled & ~call.pairing.is_taken & np.isin(call.keys, call.stored_keys[is_left])
    )
    stored, keys = call.stored_keys, call.keys
    for stored_column, column in zip(call.stored.labels.T, given.labels.T, strict=True):
        stored = with_numbers(stored, np.nan_to_num(stored_column, nan=np.inf))
        keys = with_numbers(keys, np.nan_to_num(column, nan=np.inf))
    again = identity.Pairing(np.full(len(stored), NONE), ~is_unsure)
    again.extend(stored, keys, is_left)
    if again.is_paired.sum() > len(stored) / 2:
        raise ValueError(
            "Most labeled rows come again in another order, and equal rows cannot be told apart. "
            f"{ledger.SAY_WHICH} No label was changed."
        )
    if is_unsure.any():
        warn(
            f"{is_unsure.sum():,} of these rows equal rows that already have labels. Different "
            f"rows of this table can be equal, so they were added as new rows. {ledger.SAY_WHICH}"
        )
    elif call.seem_rounded(given.labeled):
        warn(f"{ledger.ROUNDED} They were added as new rows. Row ids prevent this.")
