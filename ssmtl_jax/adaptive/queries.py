"""What a fitted regressor is asked: means, quantiles, and rows to label. On the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import bucket, full_precision, pad_to
from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.additive.kernels import Rows
from ssmtl_jax.adaptive.choosing import Belief, choose_rows
from ssmtl_jax.adaptive.regression import RegressionModel, locate
from ssmtl_jax.data.tasks import Tasks

_BLOCK = 1024
_SIZES = (1, 64, _BLOCK)  # Each is a compilation.


class _Query:
    """Rows to predict, which it hands to JAX in padded blocks."""

    def __init__(self, model: RegressionModel, tasks: Tasks) -> None:
        self.model = model
        self.tasks, new = locate(model, tasks)
        self.loadings = model.problem.prepared.loadings(new)
        # New tasks share the last place, which no label has moved.
        self.place: Positions = np.minimum(self.tasks.index, model.labeled.num_tasks)
        self.offset = model.problem.offsets(tasks)

    def block(self, rows: np.ndarray) -> tuple[Rows, Array, Array]:
        size = next((size for size in _SIZES if size >= len(rows)), bucket(len(rows)))
        model, rows = self.model, pad_to(rows, size, value=rows[0])
        features = model.problem.prepared.rows(
            self.tasks.features[rows], self.tasks.index[rows], self.loadings, model.problem.dtype
        )
        return features, self.place[rows], self.offset[rows].astype(model.problem.dtype)

    def summarize(self, summary: Callable[..., Array], levels: Array) -> Float[Array, "rows k"]:
        """`summary` of each row's marginals, with its own row of `levels`."""
        model, parts = self.model, []
        for start in range(0, self.tasks.num_rows, _BLOCK):
            rows = np.arange(start, min(start + _BLOCK, self.tasks.num_rows))
            block = self.block(rows)
            own = pad_to(levels[rows].astype(model.problem.dtype), len(block[1]), value=0.5)
            parts.append(
                np.asarray(_summarize(model.posterior, model.family, *block, own, summary))[
                    : len(rows)
                ]
            )
        return np.concatenate(parts).astype(np.float64)


@functools.partial(jax.jit, static_argnames="summary")
@full_precision
def _summarize(
    posterior: Any,
    family: Any,
    rows: Rows,
    place: Array,
    offset: Array,
    levels: Array,
    summary: Callable,
) -> Array:
    mean, variance = posterior.marginals(rows)
    one_row = jax.vmap(functools.partial(summary, family), (None, None, None, 0))
    return jax.vmap(one_row)((mean + offset).T, variance.T, place, levels)


def _mean(family: Any, mean: Array, variance: Array, task: Array, _: Array) -> Array:
    return family.mean(mean, variance, task)


def _quantile(family: Any, mean: Array, variance: Array, task: Array, level: Array) -> Array:
    return family.quantile(mean, variance, task, level)


def _doubt(family: Any, mean: Array, variance: Array, task: Array, _: Array) -> Array:
    """The latent variance, and the precision that a typical label would add."""
    typical = family.mean(mean, 0 * variance, task)
    return jnp.stack([variance[0], -jax.hessian(family.log_prob)(mean, typical, task)[0, 0]])


def predict(
    model: RegressionModel, tasks: Tasks, levels: Array | None = None
) -> Float[Array, "rows k"]:
    """The predictive mean, as one column; or the quantiles at `levels`, (k,) or (rows, k)."""
    query, summary = _Query(model, tasks), _mean if levels is None else _quantile
    levels = np.atleast_1d(0.5 if levels is None else levels)
    values = query.summarize(summary, np.broadcast_to(levels, (tasks.num_rows, levels.shape[-1])))
    centre, scale = (
        (0, 1) if model.problem.units is None else model.problem.units[:, query.place, None]
    )
    return centre + scale * values


def suggest(model: RegressionModel, tasks: Tasks, count: int, per_task: bool) -> np.ndarray:
    """The rows whose labels would most cut the variance of all rows' latent values."""
    query = _Query(model, tasks)
    variance, precision = query.summarize(_doubt, np.zeros((tasks.num_rows, 1)))[:, 0].T

    def beliefs(pool: np.ndarray) -> list[Belief]:
        joint = np.array(_joint(model.posterior, query.block(pool)[0])[0], np.float64)
        return [Belief(joint[: len(pool), : len(pool)], precision[pool], np.ones(len(pool)))]

    return choose_rows(
        model.problem.held, query.tasks, precision * variance, beliefs, count, per_task
    )


_joint = jax.jit(lambda posterior, rows: posterior.joint(rows))
