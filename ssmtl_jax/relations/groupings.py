"""Groupings of the rows beside their tasks, nested or crossed."""

import itertools
from collections.abc import Mapping

import numpy as np

from ssmtl_jax._core.arrays import namespace
from ssmtl_jax._core.shapes import Positions

_PRIME, _FACTOR = 2**31 - 1, 48_271

TASK = -1
"""In place of a column: the rows' tasks."""

Grouping = tuple[int, ...]
"""The columns whose codes together say which level a row is in."""


def find_groupings(codes: Mapping[int, Positions]) -> tuple[Grouping, ...]:
    """Each column in `codes` but `TASK`, and each pair whose combinations are groups too.

    Those are crossed and replicated, or are nested with ids that start again, as class 1 does in
    each school. Where one grouping nests in the other, the pair would only repeat it.
    """

    def count(*grouping: int) -> int:
        return len(np.unique(group_levels(codes, grouping)))

    columns = [column for column in codes if column != TASK]
    pairs = [
        (a, b)
        for a, b in itertools.combinations([TASK, *columns], 2)
        if 1.2 * max(count(a), count(b)) < count(a, b) <= len(codes[TASK]) / 2
    ]
    return (*((column,) for column in columns), *pairs)


def group_levels(codes: Mapping[int, Positions], grouping: Grouping) -> Positions:
    """A code of 31 bits for each row's level, from its columns' `codes`. Traceable."""
    first, *others = (codes[column] % _PRIME for column in grouping)
    xp, (quotient, remainder) = namespace(first), divmod(_PRIME, _FACTOR)
    for other in others:
        # (_FACTOR · first + other) mod _PRIME, by Schrage's method, which fits in 32 bits.
        product = (_FACTOR * (first % quotient) - remainder * (first // quotient)) % _PRIME
        first = (product - (_PRIME - other)) % _PRIME
    return xp.asarray(first, np.int32)
