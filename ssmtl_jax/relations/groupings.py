"""Groupings of the rows beside their tasks, nested or crossed. On the host."""

import itertools

import numpy as np

from ssmtl_jax._core.arrays import to_dense
from ssmtl_jax._core.shapes import Positions, Table

TASK = -1
"""In place of a column: the rows' tasks."""

Grouping = tuple[int, ...]
"""The columns whose codes together say which level a row is in."""


def find_groupings(table: Table, task: Positions, columns: list[int]) -> tuple[Grouping, ...]:
    """Each of `columns`, and each pair of groupings whose combinations are groups of their own.

    Those are crossed and replicated, or are nested with ids that start again, as class 1 does in
    each school. Where one grouping nests in the other, the pair would only repeat it.
    """

    def count(*grouping: int) -> int:
        return len(np.unique(group_levels(table, task, grouping)))

    pairs = [
        (a, b)
        for a, b in itertools.combinations([TASK, *columns], 2)
        if 1.2 * max(count(a), count(b)) < count(a, b) <= len(task) / 2
    ]
    return (*((column,) for column in columns), *pairs)


def group_levels(table: Table, task: Positions, grouping: Grouping) -> Positions:
    """A code of 31 bits for each row's level."""
    levels = np.zeros(len(task), np.int64)
    for column in grouping:
        codes = task if column == TASK else to_dense(table[:, [column]])[:, 0]
        levels = (48_271 * levels + codes.astype(np.int64)) % (2**31 - 1)
    return levels.astype(np.int32)
