"""Warns of values that would ruin a model which standardizes, such as the code -9999."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Matrix,
    Positions,
    Table,
)
from ssmtl_jax._core.warnings import warn

_SAMPLE = 2048
_FAR = 20
_SQUEEZE = 5
_UNLIKE = 15


def warn_of_extremes(x: Table, names: Sequence[Any] | None = None) -> None:
    """Name the columns of `x` whose spread is set by far-off values."""
    found = [(j, far) for j, values in _filled_columns(x) if len(far := extreme_values(values))]
    if found:
        shown = [j if names is None else names[j] for j, _ in found]
        others = f" So do {shown[1:10]}." if shown[1:] else ""
        warn(
            f"Column {shown[0]!r} holds extreme values, such as {found[0][1][0]:g}, beside which "
            f"its others will look alike once it is standardized.{others} If they are codes for "
            "missing values, fill them in. If they are real, take logarithms or clip them."
        )


def warn_of_unlike_targets(targets: Column, task: Positions, ids: Shaped[Array, " tasks"]) -> None:
    """Name a task whose `targets` are on another scale, or else an extreme target."""
    present = np.unique(task)
    own = [targets[task == position] for position in present]
    centre = np.median([np.median(values) for values in own])
    distances = np.array([np.median(np.abs(values - centre)) for values in own])
    spreads = np.array([values.std() if len(values) >= 5 else np.nan for values in own])
    # The lower median, so that of two tasks the one with larger units stands out.
    is_odd = distances > _UNLIKE * max(np.quantile(distances, 0.5, method="lower"), _low(own))
    if (spreads > 0).any():
        is_odd |= (spreads > 0) & (_UNLIKE * spreads < np.median(spreads[spreads > 0]))
    if is_odd.any():
        warn(
            f"The targets of the tasks {ids[present[is_odd]].tolist()[:10]} are on quite another "
            "scale than the others', which spoils what the tasks share. Give all tasks the same "
            "units, or pass target_scaling='task' to NOTAM2Regressor."
        )
    elif len(far := extreme_values(targets)):
        warn(
            f"y holds extreme values, such as {far[0]:g}, which will swamp the others. If it "
            f"marks unlabeled rows, pass unlabeled={far[0]:g}. If it is real, take logarithms."
        )


def _low(targets: list[np.ndarray]) -> float:
    """A typical task's spread, among those that have any."""
    spreads = [values.std() for values in targets if np.ptp(values) > 0]
    return float(np.quantile(spreads, 0.5, method="lower")) if spreads else np.inf


def _filled_columns(x: Matrix) -> Iterator[tuple[int, np.ndarray]]:
    """The columns that are mostly not zero. In the others, rare large values are the signal."""
    filled = np.ravel((x != 0).sum(axis=0))
    columns = np.flatnonzero(filled > x.shape[0] / 4)
    table: Matrix = x.tocsc() if is_sparse(x) else np.asarray(x)
    for j in columns.tolist():
        values = table[:, [j]].toarray()[:, 0] if is_sparse(x) else table[:, j]
        yield j, values[~np.isnan(values)].astype(np.float64)


def extreme_values(values: np.ndarray) -> np.ndarray:
    """The values far from the rest, the furthest first, if they dominate the column's spread."""
    # Distinct values, so that a code stands out however many rows hold it.
    distinct = np.unique(values[:: len(values) // _SAMPLE + 1])
    distinct = np.unique(values) if len(distinct) < 3 else distinct
    if len(distinct) < 3:
        return values[:0]
    centre = np.median(distinct)
    distances = np.abs(values - centre)
    is_far = distances > _FAR * np.median(np.abs(distinct - centre))
    if is_far.mean() > 0.6 or values.std() <= _SQUEEZE * values[~is_far].std():
        return values[:0]
    return values[is_far][np.argsort(-distances[is_far])]
