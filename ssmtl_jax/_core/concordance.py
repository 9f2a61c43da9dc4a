"""Judges predictions of values that are only known to lie between two ends, by their order."""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import row_blocks, thinned
from ssmtl_jax._core.shapes import Array, Column

_MOST_PARTNERS = 2048


def misordered(ends: Float[Array, "labels 2"], predicted: Column, weights: Column) -> Column:
    """For each label, the weight of those that surely lie on one side, and are put on the other.

    A tie in the predictions counts half. Past 2,048 labels, each is compared with that many.
    """
    partners = thinned(np.arange(len(ends)), _MOST_PARTNERS)
    (low, high), is_seen = ends.T, ends[:, 0] == ends[:, 1]

    def is_below(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        # Whoever was still alive at a time has outlived one who died at it.
        return (high[a] < low[b]) | ((high[a] == low[b]) & ~(is_seen[a] & is_seen[b]))

    found = []
    for block in row_blocks(len(ends), len(partners)):
        own = np.arange(len(ends))[block, None]
        side = is_below(partners, own).astype(int) - is_below(own, partners)
        agreement = side * np.sign(predicted[own] - predicted[partners])
        found.append((np.abs(side) - agreement) / 2 @ weights[partners])
    return np.concatenate(found)


def somers_d(ends: Float[Array, "labels 2"], predicted: Column, weights: Column) -> float:
    """Twice the concordance, less one: 0 for a constant, and 1 at best. NaN without a sure pair."""
    wrong, by_chance = (
        weights @ misordered(ends, own, weights) for own in (predicted, 0 * predicted)
    )
    return float(1 - wrong / by_chance) if by_chance else np.nan
