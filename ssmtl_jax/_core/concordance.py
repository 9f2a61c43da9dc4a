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


def discordance(ends: Float[Array, "labels 2"], predicted: Column, weights: Column) -> Column:
    """`misordered`, in units of its weighted sum for a constant. NaN without a sure pair."""
    by_chance = weights @ misordered(ends, 0 * predicted, weights)
    return misordered(ends, predicted, weights) / (by_chance or np.nan)


def somers_d(ends: Float[Array, "labels 2"], predicted: Column, weights: Column) -> float:
    """Twice the concordance, less one: 0 for a constant, and 1 at best. NaN without a sure pair."""
    return float(1 - weights @ discordance(ends, predicted, weights))
