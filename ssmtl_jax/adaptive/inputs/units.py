"""The units in which normal targets are fitted. On the host."""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.data.extremes import extreme_values
from ssmtl_jax.data.tasks import Tasks

FEWEST_FOR_A_SPREAD = 5
_UNLIKE = 30


def target_units(labeled: Tasks) -> Float[Array, "2 places"]:
    """Each task's centre and scale, and last those of a new task.

    Tasks share both, so that their levels and slopes can be compared. A task whose targets are
    far from all others, or far more or less spread, gets its own.
    """
    groups = group_rows(labeled.index)
    tasks = np.array([task for task, _ in groups])
    targets = [labeled.labels[rows] for _, rows in groups]
    centres = np.array([np.median(values) for values in targets])
    # From the median deviation, which a wild target or two do not move.
    spreads = (
        np.array([np.median(np.abs(v - c)) for v, c in zip(targets, centres, strict=True)]) / 0.675
    )
    is_known = (spreads > 0) & (labeled.sizes[tasks] >= FEWEST_FOR_A_SPREAD)
    is_odd = np.zeros(len(tasks), bool)
    if is_known.any():
        within = np.quantile(spreads[is_known], 0.5, method="lower")
        distances = np.abs(centres - np.quantile(centres, 0.5, method="lower"))
        overall = max(within, np.quantile(distances, 0.75, method="lower"))
        is_odd = (distances > 3 * _UNLIKE * overall) | (spreads > _UNLIKE * overall)
        is_odd |= is_known & (3 * _UNLIKE * spreads < within)
        spreads = np.where(is_known, spreads, np.maximum(spreads, np.abs(centres) / 4))
    usual = labeled.labels[~np.isin(labeled.index, tasks[is_odd])]
    usual = usual[~np.isin(usual, extreme_values(usual))]
    units = np.tile([[usual.mean()], [usual.std() or 1.0]], labeled.num_tasks + 1)
    units[:, tasks[is_odd]] = centres[is_odd], np.where(spreads > 0, spreads, units[1, 0])[is_odd]
    return units
