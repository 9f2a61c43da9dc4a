"""Hands the rows that a model is asked about to its predictor, in padded blocks. On the host."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import bucket, group_rows
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.progress import tracked_if_slow
from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.additive.inputs import Cells, Points
from ssmtl_jax.adaptive.additive.pieces import TILE
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, locate
from ssmtl_jax.adaptive.members.predictive import Mixture
from ssmtl_jax.adaptive.predictor import Loadings, Predictor
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.table import Encoded
from ssmtl_jax.relations.rows import MAX_FACTORS

_SIZES = (TILE, 5 * TILE)  # of a block, in cells. Each is a compilation.


class Query:
    """Rows, numbered after the model's tasks. Their cells are numbered row by row.

    Attributes:
        known: Each row's number among the labeled rows of a label matrix, or `NONE`. It is looked
            up unless it is given.
        position: Each row's task.
        predictor: The model's, unless another is given.
    """

    def __init__(
        self,
        model: AdaptiveModel,
        tasks: Tasks,
        known: Any = None,
        predictor: Predictor | None = None,
    ) -> None:
        self.model, self.tasks, self._predictor = model, locate(model, tasks), predictor
        self.position, self.num_outputs = self.tasks.index, model.labeled.num_outputs
        if known is None and model.training.encoding.has_outputs:
            known = model.training.ledger.find(self.tasks)
        self.known = np.full(tasks.num_rows, NONE if known is None else known)

    @property
    def predictor(self) -> Predictor:
        return self._predictor or self.model.predictor

    @functools.cached_property
    def new_loadings(self) -> Float[Array, "tasks factors"]:
        """Of each task that is new, by its rows here. The fitted tasks come first, with zeros."""
        prepared, count = self.model.training.prepared, self.model.labeled.num_tasks
        fitted, new = np.zeros((count, MAX_FACTORS)), self.tasks.beyond(count)
        if new is None:
            return fitted
        embedded = prepared.embed(new)
        # A model without labels has a predictor without members, which can still place tasks.
        placing = self.predictor if self.model.candidates else self.model.predictor_given(False)
        return np.r_[fitted, placing.place_tasks(embedded.means, embedded.counts)]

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
        predictor, size = self.predictor, _size(len(cells))
        if not predictor.encoding.has_outputs:
            return [*predictor.rows(*self.encode(cells, size))]
        row, output = np.divmod(np.resize(cells, size), self.num_outputs)
        distinct, row = np.unique_inverse(row)
        return [Cells(rows, row, output) for rows in predictor.rows(*self.encode(distinct, size))]

    def answer(
        self, question: Callable[[Mixture], Array], rows: Positions | None = None
    ) -> Float[Array, "rows outputs ..."]:
        """For all rows, or for those. `question` gives an answer for each cell of a block."""
        predictor, sizes = self.predictor, [max(size // self.num_outputs, 1) for size in _SIZES]
        if self.tasks.num_rows == 1 and self._predictor is None:
            predictor, sizes = self.model.predictor_of_one_row, [1]
        asked = np.arange(self.tasks.num_rows) if rows is None else rows
        (order, run), answers = self._order(self.position[asked]), None
        blocks = np.split(order, range(sizes[-1], len(order), sizes[-1]))
        for block in tracked_if_slow(blocks, "predicting"):
            size = next(size for size in sizes if size >= len(block))
            values = question(predictor.mixture(*self.encode(asked[block], size), run))
            values = values.reshape(size, self.num_outputs, *values.shape[1:])
            if answers is None:
                answers = np.empty((len(asked), *values.shape[1:]))
            answers[block] = values[: len(block)]
        return require_finite(answers, "predictions")

    def _order(self, index: Positions) -> tuple[Int[Array, " padded"], int]:
        """An order for rows of these tasks, and the length of its runs of one task."""
        run = self.model.problem.solver.run
        if run == 1 or len(index) < run * len(np.unique(index)) / 4:
            return np.arange(len(index)), 1
        runs = [np.resize(rows, -(-len(rows) // run) * run) for _, rows in group_rows(index)]
        return np.concatenate(runs), run


def _size(count: int) -> int:
    return next((size for size in _SIZES if size >= count), bucket(count))
