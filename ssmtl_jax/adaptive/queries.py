"""Hands the rows that a model is asked about to JAX, in padded blocks. On the host."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import bucket, full_precision, group_rows, pad_to
from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows
from ssmtl_jax.adaptive.model import AdaptiveModel, locate
from ssmtl_jax.data.identity import NONE
from ssmtl_jax.data.matrix_ledger import MatrixLedger, find_rows
from ssmtl_jax.data.tasks import Tasks

_SIZES = (1, 64, 1024)  # Each is a compilation.
_RUN = 32


class Query:
    """Rows, numbered after the model's tasks. Their cells are numbered row by row.

    Attributes:
        known: Each row's number among the labeled rows of a label matrix, or `NONE`. It is looked
            up unless it is given.
    """

    def __init__(self, model: AdaptiveModel, tasks: Tasks, known: Any = None) -> None:
        model.check_trained()
        self.model, (self.tasks, self.new) = model, locate(model, tasks)
        self.loadings = [m.loadings(model.problem.prepared, self.new) for m in model.members]
        # New tasks share the last place, which no label has moved.
        self.place: Positions = np.minimum(self.tasks.index, model.labeled.num_tasks)
        held, self.num_outputs = model.problem.held, model.labeled.num_outputs
        if known is None and isinstance(held, MatrixLedger):
            known = find_rows(held, self.tasks)
        self.known = np.full(tasks.num_rows, NONE if known is None else known)

    def points(self, cells: np.ndarray) -> list[Rows | Cells]:
        """Those cells, padded, as each member sees them. With one output they are rows."""
        problem, size = self.model.problem, _size(len(cells))
        if not problem.is_matrix:
            return [*self._rows(cells, size)]
        numbers, output = np.divmod(np.resize(cells, size), self.num_outputs)
        numbers, row = np.unique(numbers, return_inverse=True)
        room = size // self.num_outputs + 2
        return [
            Cells(own, row, output)
            for own in self._rows(numbers, room if room >= len(numbers) else size)
        ]

    def _rows(self, numbers: np.ndarray, size: int) -> list[Rows]:
        problem, known = self.model.problem, self.known[numbers]
        identity = np.where(known == NONE, -1 - numbers, known)
        tasks = dataclasses.replace(self.tasks.subset(numbers), outputs=self.model.labeled.outputs)
        first = problem.prepared.rows(tasks, self.loadings[0], problem.dtype, identity)
        found = [
            dataclasses.replace(first, loadings=own[first.task].astype(problem.dtype))
            for own in self.loadings
        ]
        return found if size == len(numbers) else jax.tree.map(lambda a: pad_to(a, size), found)

    def summarize(
        self, summary: Callable[..., Array], points: Array
    ) -> Float[Array, "members rows ..."]:
        """`summary(family, mean, variance, task, points)` for each member and row, and any output.

        `points` (k,) are such as the levels of quantiles. They may have leading axes for rows and
        outputs too.
        """
        model, problem, count = self.model, self.model.problem, self.tasks.num_rows
        shape = (count, self.num_outputs) if problem.is_matrix else (count,)
        place = np.arange(self.num_outputs) if problem.is_matrix else self.place
        columns = (
            np.broadcast_to(place, shape),
            problem.coding.offsets(self.tasks).astype(problem.dtype),
            np.broadcast_to(points, (*shape, points.shape[-1])),
        )
        (order, run), answers = self._order(), None

        def launch(cells: np.ndarray) -> tuple[np.ndarray, list[Array]]:
            at = np.unravel_index(np.resize(cells, _size(len(cells))), shape)
            own = [column[at] for column in columns]
            parts = zip(model.posteriors, model.members, self.points(cells), strict=True)
            return cells, [_summarize(p, m.family, r, *own, summary, run) for p, m, r in parts]

        blocks = map(launch, np.split(order, range(_SIZES[-1], len(order), _SIZES[-1])))
        for cells, pending in _one_ahead(blocks):
            found = np.array(pending)
            if answers is None:
                answers = np.empty((len(found), math.prod(shape), *found.shape[2:]))
            answers[:, cells] = found[:, : len(cells)]
        assert answers is not None
        return answers.reshape(len(answers), *shape, *answers.shape[2:])

    def _order(self) -> tuple[np.ndarray, int]:
        """Cell numbers, and the length of their runs of one task, which share inducing rows."""
        index, has_runs = self.tasks.index, self.model.problem.solver.prefers_runs
        if not has_runs or len(index) < _RUN * len(np.unique(index)) / 4:
            return np.arange(len(index) * self.num_outputs), 1
        runs = [np.resize(rows, -(-len(rows) // _RUN) * _RUN) for _, rows in group_rows(index)]
        return np.concatenate(runs), _RUN


def _one_ahead(blocks: Iterator[Any]) -> Iterator[Any]:
    """Start each block before yielding the last, so that the host encodes while JAX computes."""
    return (block for block, _ in itertools.pairwise(itertools.chain(blocks, [None])))


def _size(count: int) -> int:
    return next((size for size in _SIZES if size >= count), bucket(count))


@functools.partial(jax.jit, static_argnames=("summary", "run"))
@full_precision
def _summarize(
    posterior: Any,
    family: Any,
    rows: Rows | Cells,
    place: Array,
    offset: Array,
    points: Array,
    summary: Callable[..., Array],
    run: int,
) -> Array:
    mean, variance = posterior.marginals(rows, run)
    one_row = functools.partial(summary, family)
    return jax.vmap(one_row)((mean + offset).T, variance.T, place, points.astype(mean.dtype))
