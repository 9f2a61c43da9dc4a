"""The labels that a model holds, and what a call with more rows does to them."""

import dataclasses
import functools
from typing import Literal, Self, get_args

import numpy as np
from jaxtyping import Int, Shaped

from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data.ledger import doubts, matching
from ssmtl_jax.data.ledger.keys import NONE, repeats, value_keys, with_numbers
from ssmtl_jax.data.ledger.matching import Call
from ssmtl_jax.data.ledger.seen import SeenRows
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import Tasks

Mode = Literal["auto", "add", "correct", "withdraw", "replace"]


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Tables that are compared with it must number their tasks and classes as `rows` does.

    Attributes:
        rows: Those that have a label in any output.
        places: Where each is among the rows `seen`, or `NONE` if that is not sure.
    """

    rows: Tasks
    places: Int[Array, " labeled"]
    seen: SeenRows

    @classmethod
    def of_table(cls, table: Tasks, width: int) -> Self:
        """With its labels. The first `width` features are the table's own columns."""
        places = table.order[table.labeled[table.order]]
        rows = table.subset(places)
        rows = dataclasses.replace(rows, weights=rows.weights_or_ones)
        return cls(rows, places, SeenRows.of_table(table, width))

    @functools.cached_property
    def sums(self) -> Column:
        return self.seen.summed(self.rows)

    @functools.cached_property
    def share_of_equal_pairs(self) -> float:
        """In the table or among the labeled rows, whichever has more."""
        counts = self.seen.table_repeats, repeats(*value_keys(self.rows))
        return max(np.sum(own - 1) / max(len(own) * (len(own) - 1), 1) for own in counts)

    @property
    def num_table_rows(self) -> int:
        return self.seen.table_rows

    def places_if_table(self, call: Call) -> Positions | None:
        return matching.places_if_table(call)

    def with_tasks(self, ids: np.ndarray) -> Self:
        """Number the tasks by the sorted order of `ids`, which names the old ones, then the new."""
        number = np.argsort(np.argsort(ids)).astype(np.int32)
        seen = dataclasses.replace(self.seen, task=number[self.seen.task])
        return dataclasses.replace(self, rows=self.rows.with_sorted_tasks(ids), seen=seen)

    def after(self, given: Tasks, mode: Mode) -> "Ledger":
        """The ledger after a call. Each mode acts on cells, and a blank leaves its cell alone."""
        check_choice("mode", mode, get_args(Mode))
        call, is_touched, is_unsure = Call(self, given), given.labeled, False
        if mode == "auto":
            doubts.refuse_reused_ids(call, is_touched, changes_labels=True)
            _pair_known_rows(call)
            doubts.refuse_if_ambiguous(call)
        elif mode == "add":
            doubts.refuse_reused_ids(call, is_touched & (given.num_outputs > 1), True)
            is_taken = call.labels_at(call.pairing.partner)[0].any(axis=1)
            call.refuse(
                np.r_[is_taken, False][call.pairing.source],
                "has the id of a row that already has a label. Use new ids, or mode='correct'.",
            )
        elif mode == "replace":
            _pair_known_rows(call)
            doubts.refuse_unknown_weights(call)
        else:
            if mode == "withdraw" and (given.num_outputs == 1 or not is_touched.any()):
                is_touched = np.ones(given.num_rows, bool)
            is_unsure = _pair_named_rows(call, is_touched, mode)
        places = np.where(is_unsure, NONE, self.places)
        return _rewritten(call, mode, is_touched, places)

    def find(self, given: Tasks) -> Positions:
        """Each given row's number among the labeled ones, or `NONE`, for a call that only reads."""
        return self._reading(given).pairing.source

    def find_all(self, given: Tasks) -> tuple[Positions, Mask]:
        """`find`, with equal rows standing in for those that it missed; and which rows do so."""
        call = self._reading(given)
        is_sure = call.pairing.is_taken.copy()
        call.pairing.extend(*_keys_with_labels(call), call.lacks_id)
        call.pairing.extend(call.stored_keys, call.keys, call.lacks_id)
        left = call.stored.subset(call.is_open), given.subset(~call.pairing.is_taken)
        if doubts.are_rounded_copies(*left):
            warn(
                "These rows nearly equal rows that have a label, as if they had been rounded. They "
                "count as unlabeled. Give them exactly, or fit with row ids."
            )
        is_stand_in = call.pairing.is_taken & ~is_sure & ~call.pairing.is_paired.all()
        return call.pairing.source, is_stand_in

    def _reading(self, given: Tasks) -> Call:
        """No label is at stake, so values count if far more rows match than would by chance."""
        call = Call(self, given)
        doubts.refuse_reused_ids(call, True, changes_labels=False)
        call.pair_by_places()
        by_chance = self.share_of_equal_pairs * self.rows.num_rows * given.num_rows
        if np.isin(call.keys, call.stored_keys).sum() > 10 * by_chance:
            call.pair_by_values()
        is_mostly_missed = call.is_open.sum() > self.rows.num_rows / 2
        if (
            given.num_outputs > 1
            and is_mostly_missed
            and np.isin(call.stored_keys, call.keys).all()
        ):
            warn(
                "This may be the table of the fit in another order, but many of its rows are "
                "equal, so they are taken as new, without their known outputs. Keep the order, or "
                "use id_column."
            )
        return call


def _pair_known_rows(call: Call) -> None:
    call.pair_by_places()
    if call.values_identify:
        call.pair_by_values()


def _keys_with_labels(call: Call) -> tuple[Shaped[Array, " stored"], Column]:
    return (
        with_numbers(call.stored_keys, *call.stored.label_matrix.T),
        with_numbers(call.keys, *call.given.label_matrix.T),
    )


def _pair_named_rows(call: Call, rows: Mask, mode: Mode) -> Mask:
    """The user says that these `rows` have labels, so each takes an equal stored row.

    A choice among several is refused if it would matter. The result marks the stored rows among
    which one was made, since their places in the table are then no longer sure.
    """
    call.pair_by_places()
    stored, is_unsure = call.stored, np.zeros(call.stored.num_rows, bool)
    rounds = [(call.stored_keys, call.keys)]
    if mode == "withdraw" and stored.num_outputs == 1:
        rounds.insert(0, _keys_with_labels(call))  # The label says which of equal rows goes.
    for stored_keys, keys in rounds:
        is_asked = rows & ~call.pairing.is_taken
        is_candidate = call.is_open & np.isin(stored_keys, keys[is_asked])
        call.pairing.extend(stored_keys, keys, is_candidate, is_asked)
        # The old labels do not matter if all the equal rows get new ones.
        is_spared = np.isin(stored_keys, stored_keys[is_candidate & ~call.pairing.is_paired])
        labels = np.where(is_spared | (stored.num_outputs > 1), stored.label_matrix.T, 0)
        ids = [] if stored.row_ids is None else [np.unique(stored.row_ids, return_inverse=True)[1]]
        parts = [] if stored.further_parts is None else stored.further_parts.T
        contents = with_numbers(stored_keys, *labels, *parts, *ids, stored.weights_or_ones)[
            is_candidate
        ]
        candidates = stored_keys[is_candidate]
        call.refuse(
            is_asked & np.isin(keys, candidates[repeats(contents) < repeats(candidates)]),
            f"equals several labeled rows whose weights, ids or labels differ, so which to {mode} "
            "is unclear. Give row ids, or the whole table with mode='replace'.",
        )
        is_unsure[is_candidate] |= repeats(candidates) > 1
    call.refuse(
        rows & ~call.pairing.is_taken, f"is none of the labeled rows, so has none to {mode}."
    )
    return is_unsure


def _rewritten(call: Call, mode: Mode, is_touched: Mask, places: Int[Array, " stored"]) -> Ledger:
    """The ledger in which the given rows `is_touched` have taken over from their partners."""
    stored, given, seen, source = call.stored, call.given, call.ledger.seen, call.pairing.source
    holds_all = call.pairing.is_paired.all() and given.num_rows >= call.ledger.num_table_rows
    is_table = mode == "replace" or call.is_table or (mode == "auto" and holds_all)
    merged = _merged(call, mode, is_touched)
    # The whole table also brings the newest cells of the rows whose labels it leaves alone.
    is_written = is_touched | (call.is_table & call.pairing.is_taken)
    is_kept = ~np.isin(np.arange(stored.num_rows), source[is_written]) & (mode != "replace")
    added = given.order[(is_written & merged.labeled)[given.order]]
    rows = stored.subset(is_kept).followed_by(merged.subset(added))
    if stored.num_rows and not rows.num_rows:
        raise ValueError("No row would have a label. Give a few.")
    if is_table:
        places = np.r_[call.pairing.partner[is_kept], added]
        known_ids = seen.ids if call.is_table and len(seen.task) == given.num_rows else None
        seen = SeenRows.of_table(given, seen.width)
        if seen.ids is None:
            seen = dataclasses.replace(seen, ids=known_ids)
        return Ledger(rows, places, seen)
    given_places = np.where(source == NONE, seen.places_by_id(given), np.r_[places, NONE][source])
    is_noted = np.where(
        source == NONE, mode in ("auto", "add"), is_touched & (given_places != NONE)
    )
    is_noted &= mode != "withdraw"
    seen, given_places[is_noted] = seen.with_batch(given.subset(is_noted), given_places[is_noted])
    places = np.r_[places[is_kept], given_places[added]]
    return dataclasses.replace(call.ledger, rows=rows, places=places, seen=seen)


def _merged(call: Call, mode: Mode, is_touched: Mask) -> Tasks:
    """The given rows with their new labels, and with the stored weights and ids that they lack."""
    stored, given, source = call.stored, call.given, call.pairing.source
    blank = np.full((1, given.num_outputs), given.blank, given.labels.dtype)
    before = np.r_[stored.label_matrix.astype(blank.dtype), blank][source]
    if mode == "withdraw":
        is_gone = given.has_label | (is_touched & ~given.labeled)[:, None]
        labels = np.where(is_gone, blank, before)
    else:
        labels = np.where(given.has_label | (mode == "replace"), given.label_matrix, before)
    weights = np.r_[stored.weights_or_ones, 1][source]
    if given.weights is not None and mode != "withdraw":
        weights = np.where(is_touched, given.weights, weights)
    ids = given.row_ids
    if stored.row_ids is not None:
        known = np.r_[stored.row_ids, [""]][source]
        ids = known if ids is None else ids
    parts = given.further_parts
    if parts is not None and stored.further_parts is not None:
        known = np.r_[stored.further_parts, parts[:1]][source]
        parts = np.where(given.labeled[:, None], parts, known)
    labels = labels.reshape(given.labels.shape)
    return dataclasses.replace(
        given, labels=labels, weights=weights, row_ids=ids, further_parts=parts
    )
