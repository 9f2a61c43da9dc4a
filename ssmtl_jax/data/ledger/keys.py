"""Hashes that are equal for equal rows, and one-to-one matches between two tables."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int

from ssmtl_jax._core.arrays import is_sparse, row_blocks
from ssmtl_jax._core.shapes import Array, Column, Mask, Matrix, Positions
from ssmtl_jax.data.tasks import Tasks

NONE = -1
"""In place of a row number: there is no such row."""


def value_keys(*tables: Tasks) -> list[np.ndarray]:
    """For each table, (rows,) keys that are equal for rows with equal tasks and values.

    The keys hash every bit, at the lowest precision of the tables, however each is laid out.
    """
    dtype = min((table.features.dtype for table in tables), key=lambda dtype: dtype.itemsize)
    return [_hash_rows(table.features, dtype) + _mix(~table.index.astype(int)) for table in tables]


def id_keys(*tables: tuple[Column, Positions]) -> list[np.ndarray]:
    """For each pair of row ids and tasks, keys that are equal where both are."""
    ids, tasks = (np.concatenate(columns) for columns in zip(*tables, strict=True))
    keys = with_numbers(np.unique(ids, return_inverse=True)[1], tasks)
    return np.split(keys, np.cumsum([len(task) for _, task in tables])[:-1])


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


def with_numbers(keys: Column, *columns: Column) -> Column:
    """Keys that are equal only where `keys` and all the `columns` are."""
    for column in columns:
        numbers = np.nan_to_num(column.astype(np.float64), nan=np.inf) + 0.0
        keys = _mix(keys) + _mix(numbers.view(np.uint64))
    return keys


def repeats(keys: Column) -> Positions:
    """How many rows have each row's key."""
    _, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[index]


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
    def empty(cls, num_stored: int, num_given: int) -> "Pairing":
        return cls(np.full(num_stored, NONE), np.zeros(num_given, bool))

    @property
    def is_paired(self) -> Mask:
        return self.partner != NONE

    @property
    def source(self) -> Int[Array, " given"]:
        """Each given row's stored row, or `NONE`."""
        source = np.full(len(self.is_taken), NONE)
        source[self.partner[self.is_paired]] = np.flatnonzero(self.is_paired)
        return source

    def extend(
        self,
        stored_keys: np.ndarray,
        given_keys: np.ndarray,
        stored_mask: np.ndarray | bool = True,
        given_mask: np.ndarray | bool = True,
    ) -> None:
        """Of the free rows within the masks, pair those with equal keys, in their order."""
        stored = np.flatnonzero(~self.is_paired & stored_mask)
        given = np.flatnonzero(
            ~self.is_taken & given_mask & np.isin(given_keys, stored_keys[stored])
        )
        first, second = (
            with_numbers(keys, occurrences(keys))
            for keys in (stored_keys[stored], given_keys[given])
        )
        _, left, right = np.intersect1d(first, second, assume_unique=True, return_indices=True)
        self.partner[stored[left]], self.is_taken[given[right]] = given[right], True


def union_of_rows(first: Tasks, *others: Tasks) -> Tasks:
    """The rows of `first`, and those of the `others` that it lacks. Equal rows pair one to one."""
    for other in others:
        pairing = Pairing.empty(other.num_rows, first.num_rows)
        pairing.extend(*value_keys(other, first))
        first = first.followed_by(other.subset(~pairing.is_paired))
    return first
