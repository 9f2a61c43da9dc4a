"""Whether labels' weights count repeats, or only say which labels matter more."""

import numpy as np

from ssmtl_jax._core.arrays import thinned, to_dense
from ssmtl_jax._core.shapes import Column
from ssmtl_jax.data.tasks import Tasks

WEIGHT_KINDS = ("auto", "counts", "relative")
_FEWEST_LABELS = 20
_MANY_REPEATS = 4


def as_counts(labeled: Tasks, kind: str) -> Column:
    """How many labels each stands for. Relative weights add up to Kish's effective number."""
    weights = labeled.weights_or_ones
    if kind == "auto":
        kind = "relative" if (weights % 1).any() else _kind_of_whole_numbers(labeled)
    if kind == "counts" or not weights.any():
        return weights
    weights = weights / weights.max()
    return weights * weights.sum() / (weights @ weights)


def _kind_of_whole_numbers(labeled: Tasks) -> str:
    """Rows of fine measurements do not recur many times each, so their weights are no repeats."""
    used = np.flatnonzero(labeled.weights_or_ones > 0)
    if (
        len(used) < _FEWEST_LABELS
        or (typical := np.median(labeled.weights_or_ones[used])) <= _MANY_REPEATS
    ):
        return "counts"
    rows = labeled.subset(thinned(used, 200))
    columns = np.c_[to_dense(rows.features[:, :200]), rows.label_matrix].T
    if typical >= 1000 or any(len(np.unique(column)) > len(column) / 2 for column in columns):
        raise ValueError(
            f"sample_weight holds whole numbers of about {typical:,.0f}, on rows that are unlikely "
            "to recur so often. Pass weight_kind='relative' if they are survey weights, or "
            "weight_kind='counts' if each row stands for that many labels."
        )
    return "counts"
