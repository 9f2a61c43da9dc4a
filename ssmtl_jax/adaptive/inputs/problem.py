"""A model's labels under one likelihood, as the additive model takes them. On the host."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import padded_numbers
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows
from ssmtl_jax.adaptive.inputs import budgets
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.outputs import output_loadings


@dataclasses.dataclass(frozen=True)
class Problem:
    """All members share the `training` set, and so its encoded rows."""

    training: TrainingSet
    targets: Targets
    solver: additive.Solver

    @classmethod
    def of(cls, training: TrainingSet, targets: Targets) -> Self:
        """With the user's solver, or else the one that suits its size."""
        sizes = training.labeled, training.rows, training.prepared.num_rows
        solver = training.recipe.solver or budgets.choose_solver(
            *sizes, targets.family, training.config, training.times
        )
        return cls(training, targets, solver)

    @functools.cached_property
    def _columns(self) -> list[Array]:
        """Each label's y, weight and offset."""
        training, (row, output) = self.training, self.training.cells
        y, weight = self.targets.encode(training.labeled), training.weighed.weights_or_ones
        offset = self.targets.offset(np.log(training.labeled.exposure_or_ones[row]), output)
        columns = y[row, output], weight[row], offset
        return [column.astype(training.encoding.dtype) for column in columns]

    def labels(self, numbers: np.ndarray, like_labels: LabelRelatedness | None) -> additive.Labels:
        """The labels `numbers`. One numbered -1 repeats the last, with no weight."""
        training = self.training
        y, weight, offset = (column[numbers] for column in self._columns)
        (row, output), loadings = training.cells[:, numbers], training.loadings(like_labels)

        def rows(numbers: np.ndarray) -> Rows:
            found = training.rows[numbers]
            return dataclasses.replace(found, loadings=loadings[found.task].astype(y.dtype))

        if not training.encoding.has_outputs:
            return additive.Labels(rows(row), y, weight * (numbers >= 0), offset)
        distinct, row = np.unique_inverse(row)
        cells = Cells(rows(padded_numbers(distinct)), row, output)
        return additive.Labels(cells, y, weight * (numbers >= 0), offset)

    def learning_labels(self, block: int = 0) -> np.ndarray:
        """The numbers of those from which a step learns the hyperparameters, padded."""
        training, family = self.training, self.targets.family
        given = training.labeled, family, training.config, training.times
        return budgets.learning_labels(*given, block)

    def output_loadings(self, num_labels: int) -> Float[Array, "outputs rank"] | None:
        """A start for a label matrix's, of a rank that this many labels can bear."""
        labeled, config = self.training.labeled, self.training.config
        if not self.training.encoding.has_outputs:
            return None
        each = num_labels // labeled.num_outputs
        rank = np.clip(each // config.labels_per_loading, 1, config.output_rank)
        if rank not in (known := self._loadings_by_rank):
            known[rank] = output_loadings(self.targets.as_ranks(labeled), int(rank))
        return known[rank]

    @functools.cached_property
    def _loadings_by_rank(self) -> dict[int, Any]:
        return {}
