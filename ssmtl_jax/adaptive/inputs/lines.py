"""Whether numbers should be seen on their own scales too. On the host.

A skewed column's tail has few labels, and a line through it can be far off there. So the term for
such lines joins the model only where they plainly predict better than the columns' scores do.
"""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import thinned
from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.adaptive.additive.inputs import Rows

_FEWEST_LABELS = 16
_MOST_LABELS = 400
_CLEARLY_LESS = 0.65


def need_own_scales(rows: Rows, y: Column) -> bool:
    """`y` is NaN for a row that has no label."""
    kept = thinned(np.flatnonzero(~np.isnan(y)), _MOST_LABELS)
    if "values" not in rows.features or len(kept) < _FEWEST_LABELS:
        return False
    rows, y = rows[kept], y[kept]
    scores, values = (rows.features[name].astype(float) for name in ("scores", "values"))
    common = 10 + 3.0 * (rows.task[:, None] == rows.task) + scores @ scores.T
    return _left_out_error(common + values @ values.T, y) < _CLEARLY_LESS * _left_out_error(
        common, y
    )


def _left_out_error(kernel: Float[Array, "labels labels"], y: Column) -> float:
    """Ridge regression's mean square, under the best of a few penalties."""
    values, vectors = np.linalg.eigh(kernel)
    inverses = 1 / (values.clip(0)[:, None] + np.logspace(-2, 3, 6))
    duals = vectors @ (inverses * (vectors.T @ (y - y.mean()))[:, None])
    return float(np.mean((duals / (vectors**2 @ inverses)) ** 2, axis=0).min())
