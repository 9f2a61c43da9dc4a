"""The labels that a model holds, and what a call with more rows does to them."""

import dataclasses
from typing import Any, Literal, Self, get_args

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import (
    Array,
    Mask,
    Matrix,
    Positions,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data import identity
from ssmtl_jax.data.identity import NONE, Pairing, value_keys, with_numbers
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import ROW_FIELDS, Tasks

Mode = Literal["auto", "add", "correct", "withdraw", "replace"]

_MOST_BLANKED = 0.1
ROUNDED = "These rows nearly equal rows that have a label, as if rounded in a spreadsheet."
SAY_WHICH = "Pass row_ids=, or say what the call does with mode='add', 'correct' or 'replace'."


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Tables that are compared with it must number their tasks and classes as `rows` does.

    Attributes:
        rows: The labeled rows.
        occurrences: Which of the whole table's equal rows each is, or `NONE`.
        saw_equal_rows: Whether two rows of a task were ever equal, so that values identify none.
    """

    rows: Tasks
    occurrences: Int[Array, " labels"]
    saw_equal_rows: bool

    @classmethod
    def for_table(cls, tasks: Tasks) -> Self:
        """With none of its labels yet."""
        nothing = np.zeros(0, int)
        return cls(tasks.subset(nothing), nothing, identity.has_repeats(*value_keys(tasks)))

    def after(self, given: Tasks, mode: Mode) -> "Ledger":
        """The ledger after a call."""
        return _apply(self, given, mode)

    def places_in(self, given: Tasks) -> Positions:
        """Each labeled row's number in that table, or `NONE`."""
        call = Call(self, given)
        call.pair_by_values()
        return call.pairing.partner


def _apply(ledger: Ledger, given: Tasks, mode: Mode) -> Ledger:
    check_choice("mode", mode, get_args(Mode))
    call = Call(ledger, given)
    decide = {"auto": _infer, "add": _add, "correct": _correct, "withdraw": _withdraw}
    is_kept = ~(decide[mode](call) if mode != "replace" else _replace(call))
    added = given.order[given.labeled[given.order] & (mode != "withdraw")]
    # A label that takes another's place keeps what was known of that row.
    source = np.full(given.num_rows, NONE)
    is_replaced = call.pairing.is_paired & ~is_kept
    source[call.pairing.partner[is_replaced]] = np.flatnonzero(is_replaced)
    is_table = not ledger.rows.num_rows or mode == "replace" or call.is_whole_table
    places = (
        identity.occurrences(call.keys) if is_table else np.r_[ledger.occurrences, NONE][source]
    )
    new = given.subset(added)
    if new.row_ids is None and ledger.rows.row_ids is not None:
        new = dataclasses.replace(new, row_ids=np.r_[ledger.rows.row_ids, [""]][source[added]])
    rows = stack(ledger.rows.subset(is_kept), new)
    if ledger.rows.num_rows and not rows.num_rows:
        raise ValueError("No row would have a label. Give a few.")
    saw_equal_rows = call.saw_equal_rows or identity.has_repeats(*value_keys(rows))
    return Ledger(rows, np.r_[ledger.occurrences[is_kept], places[added]], saw_equal_rows)


def with_tasks(ledger: Any, ids: np.ndarray) -> Any:
    """Number the tasks by the sorted order of `ids`, which names the old ones and then the new."""
    order = np.argsort(ids)
    index = np.argsort(order)[ledger.rows.index].astype(np.int32)
    return dataclasses.replace(
        ledger, rows=dataclasses.replace(ledger.rows, index=index, ids=ids[order])
    )


def find_labeled(ledger: Ledger, given: Tasks) -> tuple[Mask, Mask]:
    """Which given rows have a label, and which others may be rows that have one."""
    call = Call(ledger, given)
    is_labeled = given.labeled | call.pairing.is_taken
    call.pair_by_values()
    if call.seem_rounded(True):
        warn(f"{ROUNDED} They count as unlabeled. Give them exactly, or fit with row ids.")
    if call.pairing.is_paired.all() or not call.saw_equal_rows:
        is_labeled = is_labeled | call.pairing.is_taken
    return is_labeled, call.pairing.is_taken & ~is_labeled


class Call:
    """The rows of a ledger of either kind and the given rows, paired by id at first."""

    def __init__(self, ledger: Any, given: Tasks) -> None:
        self.ledger, self.stored, self.given = ledger, ledger.rows, given
        self.stored_keys, self.keys = value_keys(self.stored, given)
        self.saw_equal_rows = ledger.saw_equal_rows or identity.has_repeats(self.keys)
        self.lacks_id = identity.lacks_ids(self.stored, given)
        self.pairing = Pairing.by_ids(self.stored, given)
        self.is_whole_table = False

    def pair_by_labels(self) -> None:
        self.pairing.extend(
            with_numbers(self.stored_keys, self.stored.labels),
            with_numbers(self.keys, self.given.labels),
            self.lacks_id,
        )

    def pair_by_values(self) -> None:
        """Among equal rows, prefer the same label, then any label, then the same place."""
        self.pair_by_labels()
        self.pairing.extend(self.stored_keys, self.keys, self.lacks_id, self.given.labeled)
        self.pairing.extend(
            with_numbers(self.stored_keys, self.ledger.occurrences),
            with_numbers(self.keys, identity.occurrences(self.keys)),
            self.lacks_id,
        )
        self.pairing.extend(self.stored_keys, self.keys, self.lacks_id)

    @property
    def is_relabeled(self) -> Mask:
        """Which stored rows are paired with a row that brings a label."""
        return self.pairing.is_paired & self.given.labeled[self.pairing.partner]

    def seem_rounded(self, rows: Mask | bool) -> bool:
        """Whether those of the given `rows` that have no partner nearly equal stored ones."""
        stored = self.stored.subset(self.lacks_id & ~self.pairing.is_paired)
        return identity.are_rounded_copies(stored, self.given.subset(rows & ~self.pairing.is_taken))

    def refuse(self, rows: Mask, problem: str) -> None:
        """Raise if any of the given `rows` is set."""
        if rows.any():
            raise ValueError(
                f"Row {rows.argmax()} ({rows.sum():,} in all) {problem} No label was changed."
            )


# Each of these returns which stored labels (stored rows,) go.


def _add(call: Call) -> Mask:
    call.refuse(
        call.pairing.is_taken & call.given.labeled,
        "has the id of a row that already has a label. Use new ids, or mode='correct'.",
    )
    return np.zeros(call.stored.num_rows, bool)


def _replace(call: Call) -> Mask:
    call.pair_by_values()
    return np.ones(call.stored.num_rows, bool)


def _correct(call: Call) -> Mask:
    _identify(call, call.given.labeled, "correct")
    return call.is_relabeled


def _withdraw(call: Call) -> Mask:
    call.pair_by_labels()
    _identify(call, np.ones(call.given.num_rows, bool), "withdraw")
    return call.pairing.is_paired


def _identify(call: Call, rows: Mask, verb: str) -> None:
    """Pair each of the given `rows`, unless a choice among equal rows would matter."""
    is_open, was_free = call.lacks_id & ~call.pairing.is_paired, rows & ~call.pairing.is_taken
    call.pairing.extend(call.stored_keys, call.keys, is_open, rows)
    call.refuse(
        rows & ~call.pairing.is_taken, f"is none of the labeled rows, so has none to {verb}."
    )
    keys, labels = call.stored_keys[is_open], call.stored.labels[is_open]
    distinct = keys[np.unique(with_numbers(keys, labels), return_index=True)[1]]
    has_mixed_labels = distinct[identity.occurrences(distinct) > 0]
    left_over = call.stored_keys[is_open & ~call.pairing.is_paired]
    call.refuse(
        was_free & np.isin(call.keys, np.intersect1d(has_mixed_labels, left_over)),
        f"equals several labeled rows whose labels differ, so which to {verb} is unclear. Use "
        "row_ids=, or withdraw the row with its old label as y.",
    )


def _infer(call: Call) -> Mask:
    """Go by ids. Without them, a row replaces an equal one only if it must be the same row."""
    check_ids_were_not_reused(call)
    call.pair_by_values()
    is_paired, is_relabeled = call.pairing.is_paired, call.is_relabeled
    blanked = int(np.sum(is_paired & ~is_relabeled))
    call.is_whole_table = bool(
        is_paired.all() and is_relabeled.any() and blanked <= max(1, _MOST_BLANKED * len(is_paired))
    )
    is_unsure = is_relabeled & call.lacks_id & (call.saw_equal_rows and not call.is_whole_table)
    if is_unsure.any():
        warn(
            f"{is_unsure.sum():,} of these rows equal rows that already have a label. Different "
            f"rows of this table can be equal, so they were added as new labels. {SAY_WHICH}"
        )
    elif _seem_renamed(call):
        warn(
            "Some of these rows have the values and labels of stored rows, under other row ids or "
            "task ids. They were added, so those labels may now count twice. If ids were changed, "
            "send the whole table with mode='replace'. If the rows are new, use mode='add'."
        )
    elif call.seem_rounded(call.given.labeled):
        warn(
            f"{ROUNDED} They were added, so those labels may now count twice: if so, send the "
            "whole table with mode='replace'. Row ids, given from the fit on, prevent this."
        )
    elif blanked and is_paired.all() and is_relabeled.any():
        warn(
            f"{blanked:,} rows that had a label are blank now, and keep that label. To take it "
            "back, pass mode='withdraw' with those rows, or mode='replace' with the whole table."
        )
    return is_relabeled & ~is_unsure


def _seem_renamed(call: Call) -> bool:
    """Whether stored labels come again but for their ids, where that is hardly by chance."""
    tables = call.stored, call.given
    is_free, is_left = call.given.labeled & ~call.pairing.is_taken, ~call.is_relabeled
    if not call.saw_equal_rows and np.isin(call.keys[is_free], call.stored_keys[is_left]).any():
        return True
    keys = value_keys(*(dataclasses.replace(table, index=0 * table.index) for table in tables))
    stored, given = (with_numbers(k, table.labels) for k, table in zip(keys, tables, strict=True))
    loose = Pairing(np.where(is_left, NONE, call.pairing.partner), ~is_free)
    loose.extend(stored, given)
    return bool(is_left.any() and loose.is_paired.all() and not identity.has_repeats(keys[0]))


def check_ids_were_not_reused(call: Call) -> None:
    """Ids that start again in each batch, as a pandas index does, would overwrite other rows."""
    rows = np.flatnonzero(call.is_relabeled)
    if not len(rows):
        return
    after = call.given.features[call.pairing.partner[rows]]
    both = _stack_features(call.stored.features, after)
    has_moved, is_all_new = identity.have_moved(both[rows], both[call.stored.num_rows :], both)
    # A row or two may well have had one cell put right.
    has_moved &= is_all_new | (len(rows) >= 3)
    if has_moved.mean() > 0.5:
        raise ValueError(
            f"{has_moved.sum():,} of the {len(rows):,} rows whose ids have a label now have quite "
            "other values. If the ids start again in each batch, make them unique. If these are "
            "the same rows, pass mode='correct' or 'replace'. No label was changed."
        )


def stack(old: Tasks, new: Tasks) -> Tasks:
    def join(name: str, default: Any) -> np.ndarray | None:
        parts = [getattr(part, name) for part in (old, new)]
        if all(part is None for part in parts):
            return None
        sizes = old.num_rows, new.num_rows
        return np.concatenate(
            [np.full(n, default) if p is None else p for p, n in zip(parts, sizes, strict=True)]
        )

    columns: dict[str, Any] = {name: join(name, default) for name, default in ROW_FIELDS.items()}
    return dataclasses.replace(old, features=_stack_features(old.features, new.features), **columns)


def _stack_features(old: Matrix, new: Matrix) -> Matrix:
    from scipy import sparse

    if is_sparse(old) or is_sparse(new):
        return sparse.vstack([sparse.csr_array(old), sparse.csr_array(new)], "csr", old.dtype)
    return np.vstack([old, new], dtype=old.dtype)
