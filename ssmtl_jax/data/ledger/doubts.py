"""Refuses the calls that could mean two things, before any label is changed."""

import dataclasses

import numpy as np

from ssmtl_jax._core.arrays import thinned, without_nan
from ssmtl_jax._core.distances import host_squared_distances
from ssmtl_jax._core.moments import column_scales
from ssmtl_jax._core.shapes import Mask
from ssmtl_jax.data.ledger.keys import NONE, Pairing, repeats, value_keys, with_numbers
from ssmtl_jax.data.ledger.matching import Call
from ssmtl_jax.data.tasks import Tasks

_SAY_WHICH = (
    "Say what the call does: mode='add' for new rows, mode='correct' for rows that have labels, or "
    "mode='replace' if it brings all the labels. Row ids (row_ids= or id_column), given from the "
    "fit on, settle this by themselves."
)
_COMPARED_ROWS = 100


def refuse_if_ambiguous(call: Call) -> None:
    """For a call without a mode, once all the rows that are surely known have been paired."""
    is_open = call.is_open
    call.refuse(
        call.is_new_label & np.isin(call.keys, call.stored_keys[is_open]),
        f"equals a row that has a label, and may be that row or another. {_SAY_WHICH}",
    )
    problem = None
    if _may_repeat_the_design(call):
        problem = "These rows equal the model's, but many labels differ, so they may be others."
    elif _may_be_renamed(call):
        problem = "These rows have the values and labels of stored ones, but other ids or tasks."
    elif _may_be_edited(call):
        problem = "This has the labels of the model's table, in its order, but some cells differ."
    elif are_rounded_copies(call.stored.subset(is_open), call.given.subset(call.is_new_label)):
        problem = "These rows nearly equal rows that have a label, as if they had been rounded."
    if problem:
        raise ValueError(f"{problem} {_SAY_WHICH} No label was changed.")


def _differences_by_chance(stored: Tasks, cells: np.ndarray) -> float:
    """How many of those cells would change, if each took the label of another."""
    columns = (labels[kept] for labels, kept in zip(stored.label_matrix.T, cells.T, strict=True))
    return sum(len(labels) - repeats(labels).mean() for labels in columns if len(labels))


def _may_repeat_the_design(call: Call) -> bool:
    """An experiment that is run again has the same rows in the same order, but new labels."""
    if call.values_identify:
        return False
    again, differs = call.labels_at(np.where(call.lacks_id, call.pairing.partner, NONE))
    corrections = max(3, _differences_by_chance(call.stored, again) / 4)
    return bool(differs.sum() > min(corrections, max(1, again.sum() / 2)))


def _may_be_renamed(call: Call) -> bool:
    """Whether stored labels come again under other row ids or task ids."""
    is_left = ~call.pairing.is_paired
    if call.table_places is not None:
        places = np.where(is_left & call.is_new_label[call.table_places], call.table_places, NONE)
        again, differs = call.labels_at(places)
        if again.any() and not differs.any():
            return True
    tables = call.stored, call.given
    keys = value_keys(*(dataclasses.replace(table, index=0 * table.index) for table in tables))
    stored, given = (with_numbers(k, *t.label_matrix.T) for k, t in zip(keys, tables, strict=True))
    twins = Pairing(call.pairing.partner.copy(), ~call.is_new_label)
    twins.extend(stored, given)
    has_twin = is_left & twins.is_paired
    if not has_twin.any() or (repeats(keys[0]) > 1).any():
        return False
    if twins.is_paired.all() and _differences_by_chance(call.stored, call.stored.has_label) > 5:
        return True
    # A new task may well be given the same rows, so within a task fewer twins are enough.
    return call.values_identify and bool(np.isin(call.stored_keys[has_twin], call.keys).any())


def _may_be_edited(call: Call) -> bool:
    """Whether this is the table with some cells changed, whose rows would pass for new ones."""
    seen, places = call.ledger.seen, call.ledger.places
    if call.given.num_rows < seen.table_rows:
        return False
    places = np.where(call.lacks_id & (places < seen.table_rows), places, NONE)
    is_placed = places != NONE
    if not (is_placed & call.is_open & call.is_new_label[places]).any():
        return False
    again, differs = call.labels_at(places)
    before = seen.cells(call.stored.subset(is_placed))
    is_equal = np.isclose(before, seen.cells(call.given.subset(places[is_placed])), equal_nan=True)
    by_chance = np.array([repeats(column).mean() / len(column) for column in before.T])
    has_equal_column = (1 - is_equal.mean(axis=0) < (1 - by_chance) / 4).any()
    return bool(
        has_equal_column and 4 * (differs.sum() + 1) < _differences_by_chance(call.stored, again)
    )


def are_rounded_copies(first: Tasks, second: Tasks) -> bool:
    """Whether most rows of the smaller table have a near twin, as after a spreadsheet's rounding.

    A twin is much closer than the next row of its task, and close in the columns' own spread.
    """
    few, many = sorted((first, second), key=lambda table: table.num_rows)
    if not few.num_rows:
        return False
    few = few.subset(thinned(np.arange(few.num_rows), _COMPARED_ROWS))
    scale = column_scales(without_nan(many.features))
    # By chance, a row is ten times closer than the next at most once in ten.
    ratio = 0.1 if few.num_rows >= 5 else 1e-3
    twins = 0
    for task in np.intersect1d(few.index, many.index):
        a, b = (without_nan(table.features[table.index == task]) / scale for table in (few, many))
        distances = np.sqrt(host_squared_distances(a, b) / len(scale))
        nearest = distances.min(axis=1, keepdims=True)
        following = np.where(distances > nearest, distances, 1).min(axis=1, keepdims=True)
        twins += np.sum((nearest < ratio * following) & (nearest < 0.05))
    return twins > few.num_rows / 2


def refuse_reused_ids(call: Call, given: Mask | bool, changes_labels: bool) -> None:
    """Ids that start again in each batch, as a pandas index does, would stand for other rows.

    Of the `given` rows, those with a known id are compared. Where no label changes, a user may be
    asking what one changed column would do, so only changes in most columns count.
    """
    rows = np.flatnonzero(call.pairing.is_taken & given)
    if not len(rows):
        return
    seen = call.ledger.seen
    before = seen.cells(call.stored.subset(call.pairing.source[rows]))
    after = seen.cells(call.given.subset(rows))
    changes = np.nan_to_num(np.abs(before - after)) / seen.spreads
    filled = (before != 0) | (after != 0)
    is_all_new = np.sum(changes > 0.01, axis=1) > filled.sum(axis=1) / 2
    # A row or two may well have had one cell put right.
    has_moved = (changes > 0.5).any(axis=1) & (is_all_new | (len(rows) >= 3))
    changed_columns = (changes > 0.01).any(axis=0).sum()
    varying_columns = (np.ptp(np.nan_to_num(np.r_[before, after]), axis=0) > 0).sum()
    is_what_if = 2 * changed_columns <= varying_columns
    if has_moved.mean() > 0.5 and (changes_labels or not is_what_if):
        raise ValueError(
            f"{has_moved.sum():,} of the {len(rows):,} rows whose ids have a label now have quite "
            "other values. If the ids start again in each batch, make them unique. If these are "
            "the same rows, give them to update with mode='correct' or 'replace'. No label was "
            "changed."
        )


def refuse_unknown_weights(call: Call) -> None:
    """A call that replaces all labels, and has no weights, must be able to find the stored ones."""
    if call.given.weights is None and call.stored.weights is not None:
        is_weighted = call.is_open & (call.stored.weights != 1)
        call.refuse(
            call.is_new_label & np.isin(call.keys, call.stored_keys[is_weighted]),
            "equals a row that has a weight, and may be that row or another. With mode='replace', "
            "pass sample_weight too, or give row ids from the fit on.",
        )
