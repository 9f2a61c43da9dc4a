"""Gives drawn numbers the shape of the real ones, where no likelihood has it. On the host.

A share past a threshold depends on the noise's shape, and real noise is skewed or cut off in ways
of its own. So the labeled rows are drawn too, and the rising map that takes their draws' quantiles
to their labels' is applied to all rows. That map varies from draw to draw, and so carries the doubt
about the shape. The outer twentieths are left to the likelihood, since gross errors lie there.
"""

import numpy as np

from ssmtl_jax._core.shapes import Column

_FEWEST_LABELS = 40
_LEVELS = np.linspace(0.05, 0.95, 91)


def reshaped(drawn: Column, labels: Column, rng: np.random.Generator) -> Column:
    """`labels` has NaN for the rows without one."""
    is_known = ~np.isnan(labels)
    if is_known.sum() < _FEWEST_LABELS:
        return drawn
    source, target = (
        np.quantile(own[is_known], _LEVELS, method="nearest") for own in (drawn, labels)
    )
    source = np.r_[drawn[is_known].min(), source, drawn[is_known].max()]
    target = np.r_[min(source[0], target[0]), target, max(source[-1], target[-1])]
    knots = np.arange(len(source))
    place: Column = np.interp(drawn, source, knots)
    if (np.diff(source) == 0).any():
        # Equal draws, such as zeros, spread over all the quantiles that they hold.
        first, last = np.searchsorted(source, drawn), np.searchsorted(source, drawn, "right") - 1
        spread = first + np.floor(rng.random(len(drawn)) * (last - first + 1))
        place = np.where(first < last, spread, place)
    moved = np.interp(place, knots, target)
    moved = np.where(drawn < source[0], np.minimum(drawn, moved), moved)
    moved = np.where(drawn > source[-1], np.maximum(drawn, moved), moved)
    return moved.round() if not (np.r_[source, target] % 1).any() else moved
