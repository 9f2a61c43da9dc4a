"""Hands the rows that a model is asked about to its predictor, in padded blocks. On the host."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import bucket, group_rows
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.additive.inputs import Cells, Points
from ssmtl_jax.adaptive.additive.pieces import TILE
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, locate
from ssmtl_jax.adaptive.predictor import Loadings, Predictor, Summary
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.table import Encoded
from ssmtl_jax.relations.rows import MAX_FACTORS

_SIZES = (1, TILE, 5 * TILE)  # of a block, in cells. Each is a compilation.


class Query:
    """Rows, numbered after the model's tasks. Their cells are numbered row by row.

    Attributes:
        known: Each row's number among the labeled rows of a label matrix, or `NONE`. It is looked
            up unless it is given.
        position: Each row's task.
    """

    def __init__(self, model: AdaptiveModel, tasks: Tasks, known: Any = None) -> None:
        self.model, self.tasks = model, locate(model, tasks)
        self.position, self.num_outputs = self.tasks.index, model.labeled.num_outputs
        if known is None and model.training.encoding.has_outputs:
            known = model.training.ledger.find(self.tasks)
        self.known = np.full(tasks.num_rows, NONE if known is None else known)

    @functools.cached_property
    def new_loadings(self) -> Float[Array, "tasks factors"]:
        """Of each task that is new, by its rows here. The fitted tasks come first, with zeros."""
        prepared, count = self.model.training.prepared, self.model.labeled.num_tasks
        fitted, new = np.zeros((count, MAX_FACTORS)), self.tasks.beyond(count)
        return fitted if new is None else np.r_[fitted, prepared.loadings(prepared.embed(new))]

    def encode(
        self, rows: np.ndarray, size: int | None = None
    ) -> tuple[Encoded, Positions, Loadings]:
        """What the predictor takes for those `rows`, which repeat until there are `size`."""
        x = self.model.training.encoding.encode(self.tasks.subset(rows), self.known[rows])
        padded = np.resize(np.arange(len(rows)), size or len(rows))
        return (
            x[padded],
            self.position[rows][padded],
            self.new_loadings[self.tasks.index[rows][padded]],
        )

    def points(self, cells: np.ndarray) -> list[Points]:
        """Those cells, padded, as each member sees them. With one output they are rows."""
        predictor, size = self.model.predictor, _size(len(cells))
        if not predictor.encoding.has_outputs:
            return [*predictor.rows(*self.encode(cells, size))]
        row, output = np.divmod(np.resize(cells, size), self.num_outputs)
        distinct, row = np.unique_inverse(row)
        return [Cells(rows, row, output) for rows in predictor.rows(*self.encode(distinct, size))]

    def summarize(
        self, summary: Summary, arguments: Array
    ) -> Float[Array, "members rows outputs ..."]:
        """`arguments` are (k,), such as the levels of quantiles, or (outputs, k)."""
        every_row = np.arange(self.tasks.num_rows)
        return self._summarize(self.model.predictor, summary, arguments, every_row)

    def of_heaviest(
        self, summary: Summary, arguments: Array, rows: Positions
    ) -> Float[Array, "rows outputs ..."]:
        """The same from the heaviest member alone, for some rows."""
        predictor = self.model.predictor
        alone = dataclasses.replace(predictor, voters=predictor.voters[:1])
        return self._summarize(alone, summary, arguments, rows)[0]

    def _summarize(
        self, predictor: Predictor, summary: Summary, arguments: Array, asked: Positions
    ) -> Array:
        (order, run), answers = self._order(self.position[asked]), None
        arguments = np.broadcast_to(arguments, (self.num_outputs, arguments.shape[-1]))
        sizes = [max(size // self.num_outputs, 1) for size in _SIZES]

        def launch(block: Positions) -> tuple[Positions, list[Array]]:
            encoded = self.encode(asked[block], next(size for size in sizes if size >= len(block)))
            return block, predictor.summarize(summary, arguments, *encoded, run)

        blocks = map(launch, np.split(order, range(sizes[-1], len(order), sizes[-1])))
        for block, pending in _one_ahead(blocks):
            values = np.array(pending)
            if answers is None:
                answers = np.empty((len(values), len(asked), *values.shape[2:]))
            answers[:, block] = values[:, : len(block)]
        return require_finite(answers, "predictions")

    def _order(self, index: Positions) -> tuple[Int[Array, " padded"], int]:
        """An order for rows of these tasks, and the length of its runs of one task."""
        run = self.model.training.solver.run
        if run == 1 or len(index) < run * len(np.unique(index)) / 4:
            return np.arange(len(index)), 1
        runs = [np.resize(rows, -(-len(rows) // run) * run) for _, rows in group_rows(index)]
        return np.concatenate(runs), run


def _one_ahead(blocks: Iterator[Any]) -> Iterator[Any]:
    """Start each block before yielding the last, so that the host encodes while JAX computes."""
    return (block for block, _ in itertools.pairwise(itertools.chain(blocks, [None])))


def _size(count: int) -> int:
    return next((size for size in _SIZES if size >= count), bucket(count))
