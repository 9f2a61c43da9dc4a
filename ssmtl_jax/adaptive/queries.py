"""Hands the rows that a model is asked about to JAX, in padded blocks. On the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import bucket, full_precision, group_rows, pad_to
from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.additive.kernels import Rows
from ssmtl_jax.adaptive.model import AdaptiveModel, locate
from ssmtl_jax.data.tasks import Tasks

_SIZES = (1, 64, 1024)  # Each is a compilation.
_RUN = 32


class Query:
    """Rows, numbered after the model's tasks."""

    def __init__(self, model: AdaptiveModel, tasks: Tasks) -> None:
        if not model.candidates:
            raise ValueError("This model has had no labels yet. Give it some with adaptive.update.")
        self.model, (self.tasks, self.new) = model, locate(model, tasks)
        self.loadings = [m.loadings(model.problem.prepared, self.new) for m in model.members]
        # New tasks share the last place, which no label has moved.
        self.place: Positions = np.minimum(self.tasks.index, model.labeled.num_tasks)

    def rows(self, numbers: np.ndarray) -> list[Rows]:
        """The rows `numbers`, padded, as each member sees them."""
        problem, size = self.model.problem, _size(len(numbers))
        features, codes = problem.prepared.features(self.tasks.features[numbers], problem.dtype)
        task = self.tasks.index[numbers].astype(np.int32)
        found = [
            Rows(features, codes, task, own[task].astype(problem.dtype)) for own in self.loadings
        ]
        return found if size == len(numbers) else jax.tree.map(lambda a: pad_to(a, size), found)

    def summarize(
        self, summary: Callable[..., Array], points: Array
    ) -> Float[Array, "members rows ..."]:
        """`summary(family, mean, variance, task, points)` for each member and row.

        `points` (rows, k) are such as the levels of quantiles.
        """
        model, dtype = self.model, self.model.problem.dtype
        columns = self.place, model.problem.coding.offsets(self.tasks).astype(dtype), points
        (order, run), answers = self._order(), None
        for start in range(0, len(order), _SIZES[-1]):
            numbers = order[start : start + _SIZES[-1]]
            own = [column[np.resize(numbers, _size(len(numbers)))] for column in columns]
            parts = zip(model.posteriors, model.members, self.rows(numbers), strict=True)
            found = np.array([_summarize(p, m.family, r, *own, summary, run) for p, m, r in parts])
            if answers is None:
                answers = np.empty((len(found), self.tasks.num_rows, *found.shape[2:]))
            answers[:, numbers] = found[:, : len(numbers)]
        return answers

    def _order(self) -> tuple[np.ndarray, int]:
        """Row numbers, and the length of their runs of one task, which share inducing rows."""
        index = self.tasks.index
        if self.model.problem.layout[1] is None or len(index) < _RUN * len(np.unique(index)) / 4:
            return np.arange(len(index)), 1
        runs = [np.resize(rows, -(-len(rows) // _RUN) * _RUN) for _, rows in group_rows(index)]
        return np.concatenate(runs), _RUN


def _size(count: int) -> int:
    return next((size for size in _SIZES if size >= count), bucket(count))


@functools.partial(jax.jit, static_argnames=("summary", "run"))
@full_precision
def _summarize(
    posterior: Any,
    family: Any,
    rows: Rows,
    place: Array,
    offset: Array,
    points: Array,
    summary: Callable[..., Array],
    run: int,
) -> Array:
    mean, variance = posterior.marginals(rows, run)
    one_row = functools.partial(summary, family)
    return jax.vmap(one_row)((mean + offset).T, variance.T, place, points.astype(mean.dtype))
