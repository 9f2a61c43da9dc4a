"""Cuts the neighbourhoods of a sparse walk into dense blocks of a few shapes.

A block is a run of one task's labels, and the rows that they reach. Short runs suit
neighbourhoods that are apart, and long runs those that overlap, as their rows are then held once.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.arrays import bucket
from ssmtl_jax._core.shapes import (
    Array,
    Matrix,
)

_FEWEST_ROWS = 256


class Run(NamedTuple):
    owner: int  # which of the tables of neighbourhoods it is cut from
    labels: slice  # of that table's rows
    support: Int[Array, " reached"]  # columns of that table


class Shape(NamedTuple):
    blocks: int
    labels: int
    rows: int

    def entries(self, row_cost: int) -> int:
        return self.blocks * self.rows * (self.labels + row_cost)


def pack(reached: Sequence[Matrix], row_cost: int) -> list[tuple[Shape, list[Run]]]:
    """The runs, grouped by shape, for the length of run that takes the least memory.

    Args:
        reached: For each task, its labels' neighbourhoods (labels, rows) in CSR form.
        row_cost: What one row of a block costs beside its entries of the walk.
    """
    most = max(table.shape[0] for table in reached)
    lengths = sorted({bucket(math.ceil(most / 4**cuts)) for cuts in range(8)})
    layouts = (_group(list(_cut(reached, length)), length) for length in lengths)
    return min(layouts, key=lambda groups: sum(shape.entries(row_cost) for shape, _ in groups))


def _cut(reached: Sequence[Matrix], length: int) -> Iterator[Run]:
    for owner, table in enumerate(reached):
        for start in range(0, table.shape[0], length):
            stop = min(start + length, table.shape[0])
            is_reached = np.zeros(table.shape[1], bool)
            is_reached[table.indices[table.indptr[start] : table.indptr[stop]]] = True
            yield Run(owner, slice(start, stop), np.flatnonzero(is_reached))


def _group(runs: list[Run], length: int) -> list[tuple[Shape, list[Run]]]:
    """Each shape is compiled, so runs share one unless they are four times smaller."""
    sizes = np.array([bucket(len(run.support), _FEWEST_ROWS) for run in runs], int)
    groups = []
    while size := int(sizes.max(initial=0)):
        members = np.flatnonzero(4 * sizes > size)
        sizes[members] = 0
        shape = Shape(bucket(len(members), smallest=1), length, size)
        groups.append((shape, [runs[member] for member in members]))
    # With no label at all, one empty block keeps the likelihood well formed.
    return groups or [(Shape(1, length, _FEWEST_ROWS), [])]
