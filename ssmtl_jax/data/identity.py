"""Tells which rows of one table are rows of another: by their ids, or else by exact values."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int

from ssmtl_jax._core.arrays import is_sparse, row_blocks, thinned, without_nan
from ssmtl_jax._core.distances import host_squared_distances
from ssmtl_jax._core.moments import column_scales
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Mask,
    Matrix,
    Positions,
    Table,
)
from ssmtl_jax.data.tasks import Tasks

NONE = -1
"""In place of a row number: there is no such row."""

_COMPARED_ROWS = 100


def value_keys(*tables: Tasks) -> list[np.ndarray]:
    """For each table, (rows,) keys that are equal for rows with equal tasks and values.

    The keys hash every bit, at the lowest precision of the tables, however each is laid out.
    """
    dtype = min((table.features.dtype for table in tables), key=lambda dtype: dtype.itemsize)
    return [_hash_rows(table.features, dtype) + _mix(~table.index.astype(int)) for table in tables]


def _hash_rows(x: Matrix, dtype: np.dtype) -> np.ndarray:
    def hash_entries(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = values.astype(dtype).astype(np.float64)
        values[np.isnan(values)] = np.nan  # of which there are many bit patterns
        return _mix(values.view(np.uint64) ^ _mix(columns + 1)) * (values != 0)

    if is_sparse(x):
        totals = np.r_[np.uint64(0), np.cumsum(hash_entries(x.data, x.indices))]
        return np.diff(totals[x.indptr])
    columns, blocks = np.arange(x.shape[1]), row_blocks(max(len(x), 1), 8 * x.shape[1])
    return np.concatenate([hash_entries(x[rows], columns).sum(axis=1) for rows in blocks])


def _mix(bits: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64, in which each bit of the input moves all of the output."""
    bits = bits.astype(np.uint64)
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def with_numbers(keys: Column, numbers: Column) -> Column:
    """Keys that are equal only where both `keys` and `numbers` are."""
    return _mix(keys) + _mix((numbers + 0.0).view(np.uint64))


def has_repeats(keys: np.ndarray) -> bool:
    return bool((np.diff(np.sort(keys)) == 0).any())


def occurrences(keys: Column) -> Positions:
    """How many earlier rows have the same key."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty(len(keys), int)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


@dataclasses.dataclass
class Pairing:
    """A one-to-one match of stored rows with given ones, built up from the surest evidence."""

    partner: Int[Array, " stored"]  # a given row or NONE
    is_taken: Bool[Array, " given"]

    @classmethod
    def by_ids(cls, stored: Tasks, given: Tasks) -> "Pairing":
        pairing = cls(np.full(stored.num_rows, NONE), np.zeros(given.num_rows, bool))
        if stored.row_ids is not None and given.row_ids is not None:
            _, codes = np.unique(np.r_[stored.row_ids, given.row_ids], return_inverse=True)
            keys = with_numbers(codes, np.r_[stored.index, given.index])
            pairing.extend(keys[: stored.num_rows], keys[stored.num_rows :])
        return pairing

    @property
    def is_paired(self) -> Mask:
        return self.partner != NONE

    def extend(
        self,
        stored_keys: np.ndarray,
        given_keys: np.ndarray,
        stored_mask: np.ndarray | bool = True,
        given_mask: np.ndarray | bool = True,
    ) -> None:
        """Of the free rows within the masks, pair those with equal keys, in their order."""
        stored = np.flatnonzero(~self.is_paired & stored_mask)
        given = np.flatnonzero(~self.is_taken & given_mask)
        first, second = (
            with_numbers(keys, occurrences(keys))
            for keys in (stored_keys[stored], given_keys[given])
        )
        _, left, right = np.intersect1d(first, second, assume_unique=True, return_indices=True)
        self.partner[stored[left]], self.is_taken[given[right]] = given[right], True


def lacks_ids(stored: Tasks, given: Tasks) -> Mask:
    """Which stored rows only their values can identify among the given ones."""
    if stored.row_ids is None or given.row_ids is None:
        return np.ones(stored.num_rows, bool)
    return stored.row_ids == ""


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


def have_moved(before: Table, after: Table, all_rows: Matrix) -> tuple[Mask, Mask]:
    """Which rows changed by over half a spread in some column, and which in most columns at all."""
    before, after, all_rows = map(without_nan, (before, after, all_rows))
    changes = abs(before - after) / column_scales(all_rows)
    filled = np.ravel(((abs(before) + abs(after)) != 0).sum(axis=1))
    far, any_way = (np.ravel((changes > size).sum(axis=1)) for size in (0.5, 0.01))
    return far > 0, any_way > filled / 2
