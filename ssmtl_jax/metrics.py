"""Area under the ROC curve, with masks and ties, for use under `jit` and `vmap`."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Positions,
    Scalar,
)


@jax.jit
def auc(scores: Column, labels: Column, mask: Column | None = None) -> Scalar:
    """The chance that a positive row scores above a negative one, with ties counting half.

    Traceable. Labels above zero are positive. The result is NaN if the rows
    in `mask` have one class only, or a NaN score.

    Example:
        >>> float(auc(jnp.array([0.1, 0.4, 0.3, 0.8]), jnp.array([0, 0, 1, 1])))
        0.75
    """
    return task_auc(scores, labels, jnp.zeros(len(scores), int), 1, mask)[0]


@partial(jax.jit, static_argnames="num_tasks")
def task_auc(
    scores: Column, labels: Column, task: Positions, num_tasks: int, mask: Column | None = None
) -> Float[Array, " tasks"]:
    """`auc` within each task, for task positions `task`. Traceable."""
    mask = jnp.ones(len(scores), bool) if mask is None else mask.astype(bool)
    dtype = jnp.result_type(scores.dtype, jnp.float32)
    by_task = partial(jax.ops.segment_sum, num_segments=num_tasks)
    has_nan = by_task((jnp.isnan(scores) & mask).astype(int), task) > 0
    task, scores, positive, negative = jax.lax.sort(
        (task, scores, (mask & (labels > 0)).astype(int), (mask & (labels <= 0)).astype(int)),
        num_keys=2,
    )
    is_new_score = (task[1:] != task[:-1]) | (scores[1:] != scores[:-1])
    tie = jnp.cumsum(jnp.concatenate([jnp.zeros(1, bool), is_new_score]))
    tied = jax.ops.segment_sum(negative, tie, len(tie))
    negatives, positives = by_task(negative, task), by_task(positive, task)
    # Counts stay integers until each row's share is known, as float32 stops counting at 2**24.
    below = (jnp.cumsum(tied) - tied)[tie] - (jnp.cumsum(negatives) - negatives)[task]
    beaten = (2 * below + tied[tie]).astype(dtype) / (2 * negatives[task]).astype(dtype)
    return jnp.where(has_nan, jnp.nan, by_task(positive * beaten, task) / positives.astype(dtype))
