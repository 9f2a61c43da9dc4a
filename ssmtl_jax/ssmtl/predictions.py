"""Predictions from fitted parameters."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Shaped

from ssmtl_jax._core.arrays import (
    full_precision,
    is_traced,
    like,
    map_rows,
    namespace,
)
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Positions,
    PyTree,
)
from ssmtl_jax.ssmtl.graph import Walk
from ssmtl_jax.ssmtl.likelihood import LogitFn, linear_logits


def predict_logits(
    params: PyTree,
    features: Shaped[Array, "rows ..."],
    task: Positions,
    *,
    logit_fn: LogitFn = linear_logits,
) -> Column:
    """Equation (4), for `features` and task positions `task`.

    Traceable, and NumPy rows stay on the host.
    """
    num_tasks = len(jax.tree.leaves(params)[0])
    if jnp.shape(task) != jnp.shape(features)[:1]:
        raise ValueError(f"task must hold one position for each of the {len(features)} rows.")
    # JAX clamps an index that is out of range, and would answer for the wrong task.
    if not is_traced(task) and not 0 <= task.min() <= task.max() < num_tasks:
        raise ValueError(f"task must hold positions from 0 to {num_tasks - 1}, as Tasks.index.")
    return map_rows(partial(_logits, params, logit_fn=logit_fn), features, task)


def predict(
    params: PyTree,
    features: Shaped[Array, "rows ..."],
    task: Positions,
    walk: Walk | None = None,
    *,
    logit_fn: LogitFn = linear_logits,
) -> Column:
    """The probability of the second class.

    New rows get the base classifier (3). For the rows of a graph, pass its `walk` to get (5).
    Traceable, and NumPy rows stay on the host.

    Example:
        >>> import numpy as np
        >>> params = np.array([[0.0], [9.0]])
        >>> predict(params, np.ones((2, 1)), np.array([0, 1])).round(2).tolist()
        [0.5, 1.0]
    """
    logits = predict_logits(params, features, task, logit_fn=logit_fn)
    xp = namespace(logits)
    probabilities = xp.exp(-xp.logaddexp(0, -xp.asarray(logits)))
    if walk is not None:
        probabilities = walk.average(probabilities).clip(0, 1)
    return like(probabilities, logits)


@partial(jax.jit, static_argnames="logit_fn")
@full_precision
def _logits(params: PyTree, features: Array, task: Array, logit_fn: LogitFn) -> Array:
    def one_row(row: Array, own_task: Array) -> Array:
        return logit_fn(jax.tree.map(lambda leaf: leaf[own_task], params), row[None])[0]

    return jax.vmap(one_row)(features, task)
