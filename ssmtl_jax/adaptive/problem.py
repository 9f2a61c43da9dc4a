"""The labels that a model holds, and how they become the additive model's inputs. On the host."""

import dataclasses
import functools
from typing import Any

import numpy as np

from ssmtl_jax._core.arrays import float_dtype
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import additive, layouts
from ssmtl_jax.adaptive.additive.inducing import Layout
from ssmtl_jax.adaptive.prepare import Prepared
from ssmtl_jax.adaptive.targets import Coding, fit_coding
from ssmtl_jax.data.ledger import Ledger


@dataclasses.dataclass(frozen=True)
class Problem:
    """`target` is as `targets.fit_coding` takes it."""

    target: Any
    config: additive.Config
    prepared: Prepared
    held: Ledger

    @property
    def dtype(self) -> Any:
        return float_dtype(self.held.rows.features)

    @functools.cached_property
    def coding(self) -> Coding:
        return fit_coding(self.target, self.held.rows, self.prepared.sources.num_tasks)

    def labels(self, rows: np.ndarray, loadings: Array) -> additive.Labels:
        """The labels `rows`. One numbered -1 repeats the last, with no weight."""
        tasks = self.held.rows.subset(rows)
        y, weight = self.coding.encode(tasks)
        columns = y, weight * (rows >= 0), self.coding.offsets(tasks)
        features = self.prepared.rows(tasks.features, tasks.index, loadings, self.dtype)
        return additive.Labels(features, *(column.astype(self.dtype) for column in columns))

    @functools.cached_property
    def layout(self) -> tuple[np.ndarray, Layout | None]:
        """All labels' numbers, padded, and the inducing rows if the labels are many."""
        sizes = self.coding.family.num_latents, self.prepared.num_rows
        return layouts.posterior_layout(self.held.rows, *sizes, self.config)
