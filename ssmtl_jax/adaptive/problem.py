"""The labels that a model holds, and how they become the additive model's inputs. On the host."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import float_dtype
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import additive, layouts
from ssmtl_jax.adaptive.additive.inputs import Cells
from ssmtl_jax.adaptive.output_targets import OutputCodings, fit_output_codings
from ssmtl_jax.adaptive.prepare import Prepared
from ssmtl_jax.adaptive.solvers import Solver
from ssmtl_jax.adaptive.targets import Coding, fit_coding
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.matrix_ledger import MatrixLedger
from ssmtl_jax.relations.outputs import output_loadings


@dataclasses.dataclass(frozen=True)
class Problem:
    """`target` is as `targets.fit_coding` takes it. Labels are numbered row by row."""

    target: Any
    config: additive.Config
    prepared: Prepared
    held: Ledger | MatrixLedger

    @property
    def dtype(self) -> Any:
        return float_dtype(self.held.rows.features)

    @property
    def is_matrix(self) -> bool:
        return self.held.rows.outputs is not None

    @property
    def is_learnable(self) -> bool:
        """Whether there is a label, and for classes two to tell apart."""
        rows = self.held.rows
        return rows.num_rows > 0 and (rows.classes is None or rows.most_classes > 1)

    @functools.cached_property
    def cells(self) -> Int[Array, "2 labels"]:
        """Each label's row and output."""
        return np.array(np.nonzero(self.held.rows.has_label))

    @property
    def num_labels(self) -> int:
        return self.cells.shape[1]

    @functools.cached_property
    def coding(self) -> Coding | OutputCodings:
        if self.is_matrix:
            return fit_output_codings(self.target, self.held.rows)
        return fit_coding(self.target, self.held.rows, self.prepared.sources.num_tasks)

    @property
    def caution(self) -> float:
        """A few labels of a rare class let the scales run away, so their prior then tightens."""
        few, most = self.config.few_events, self.config.most_caution
        return float(np.clip((few / self.coding.events) ** 2, 1, most))

    def output_loadings(self, num_labels: int) -> Float[Array, "outputs rank"] | None:
        """A start for a label matrix's, of a rank that this many labels can bear."""
        if not self.is_matrix:
            return None
        each = num_labels // self.held.rows.num_outputs
        rank = np.clip(each // self.config.labels_per_loading, 1, self.config.output_rank)
        if rank not in (known := self._loadings_by_rank):
            known[rank] = output_loadings(self.coding.as_numbers(self.held.rows), int(rank))
        return known[rank]

    @functools.cached_property
    def _loadings_by_rank(self) -> dict[int, Array]:
        return {}

    def labels(self, numbers: np.ndarray, loadings: Array) -> additive.Labels:
        """The labels `numbers`. One numbered -1 repeats the last, with no weight."""
        rows, output = self.cells[:, numbers]
        row = np.arange(len(rows))
        if self.is_matrix:
            rows, row = np.unique(rows, return_inverse=True)
            rows = layouts.padded(rows) % self.held.rows.num_rows
        tasks = self.held.rows.subset(rows)
        y, weight, offset = (
            values.reshape(len(rows), -1)[row, output].astype(self.dtype)
            for values in (*self.coding.encode(tasks), self.coding.offsets(tasks))
        )
        found = self.prepared.rows(tasks, loadings, self.dtype, rows)
        points = Cells(found, row, output) if self.is_matrix else found
        return additive.Labels(points, y, weight * (numbers >= 0), offset)

    def learning_labels(self) -> np.ndarray:
        """The numbers of those from which hyperparameters are learnt, padded."""
        return layouts.learning_labels(self.held.rows, self.coding.family.num_latents, self.config)

    @functools.cached_property
    def solver(self) -> Solver:
        num_latents = self.coding.family.num_latents
        return layouts.choose_solver(self.held.rows, self.prepared, num_latents, self.config)
