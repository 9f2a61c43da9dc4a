"""From a table to the two arrays that JAX is given, and from those to the kernels' rows."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax._core.arrays import bucket, namespace, pad_to, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive.inputs import COLUMNS, Rows, Sources
from ssmtl_jax.columns.base import WEIGHED
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.table import Encoded, TableFeatures, side_by_side
from ssmtl_jax.relations.groupings import TASK, Grouping, group_levels

_NOBODYS_LEVEL = -(2**30)


@pytree
class Encoding:
    """`x` is as `TableFeatures` lays it out. All methods but `encode` and `sources` are traceable.

    Attributes:
        groupings: Beside the tasks.
        exposure: The place in `x` of the exposure, if there is one.
        has_outputs: Whether the labels are a matrix. `x` then has one more column: each row's
            number among the labeled ones, or -1.
        keeps_columns: Whether a term sees the columns in their own units.
    """

    features: TableFeatures
    groupings: tuple[Grouping, ...] = static()
    exposure: int | None = static()
    has_outputs: bool = static()
    keeps_columns: bool = static()
    dtype: Any = static()

    @property
    def width(self) -> int:
        return self.features.width + self.has_outputs

    def encode(self, tasks: Tasks, known: Positions) -> Encoded:
        x = self.features.encode(tasks.features)
        if self.exposure is not None:
            x[:, self.exposure] = tasks.exposure
        return np.c_[x, known] if self.has_outputs else x

    def log_exposure(self, x: Encoded) -> Column:
        xp = namespace(x)
        return (
            xp.zeros(x.shape[0], x.dtype) if self.exposure is None else xp.log(x[:, self.exposure])
        )

    def rows(self, x: Encoded, task: Positions) -> Rows:
        """Without loadings, which differ between a model's members."""
        xp, blocks = namespace(x, task), side_by_side(self.features(x))
        codes, numbers = blocks.pop("codes").astype(np.int32), xp.arange(x.shape[0], dtype=np.int32)
        blocks = {name: _widened(block.astype(self.dtype), name) for name, block in blocks.items()}
        if self.keeps_columns:
            blocks[COLUMNS] = x[:, : len(self.features.kept)].astype(self.dtype)
        task, missing, identity = task.astype(np.int32), None, None
        if self.features.has_views:
            missing, identity = self.features.missing(x).astype(self.dtype), -1 - numbers
        if self.has_outputs:
            identity = xp.where(x[:, -1] < 0, -1 - numbers, x[:, -1].astype(np.int32))
        levels = self.features.group_codes(x) | {TASK: task}
        # A group within a task is that task's own, so in the average task each row is alone.
        groups = tuple(
            xp.where(
                (task < 0) & (TASK in grouping),
                _NOBODYS_LEVEL - numbers,
                group_levels(levels, grouping),
            )
            for grouping in self.groupings
        )
        loadings, unplaced = xp.zeros((x.shape[0], 0), self.dtype), xp.zeros_like(task, self.dtype)
        return Rows(blocks, codes, task, loadings, groups, missing, identity, unplaced)

    def sources(self, num_tasks: int) -> Sources:
        """With spare places, so that similar tables and further tasks share a compilation."""
        by_view, relevances = zip(*self.features.inputs(), strict=True)
        if self.features.has_views:
            # Each view starts with the same relevance, however wide it is.
            relevances = tuple(relevance / relevance.sum() for relevance in relevances)
        counts = [len(relevance) for relevance in relevances]
        pairs = zip(by_view, np.cumsum([0, *counts]), strict=False)
        inputs = side_by_side(
            [{n: own + start for n, own in view.items()} for view, start in pairs]
        )
        codes, relevance = inputs.pop("codes"), _widened(np.concatenate(relevances), "scores")
        sources = Sources(
            features={name: _widened(inputs[name], name) for name in WEIGHED if name in inputs},
            codes=codes,
            relevance=relevance,
            num_tasks=bucket(num_tasks + 1, smallest=32),
            num_groupings=len(self.groupings),
        )
        if not self.features.has_views:
            return sources
        view = np.repeat(np.arange(len(counts)), counts)
        views = pad_to(np.eye(len(counts), dtype=np.float32)[view], len(relevance))
        view_features = {
            name: _widened(view[owners], name, view[owners[-1]])
            for name, owners in inputs.items()
            if name not in WEIGHED
        }
        return dataclasses.replace(sources, views=views, view_features=view_features)


def _widened(values: Shaped[Array, "*rows _"], block: str, filler: int = 0) -> Array:
    """Padded along the last axis, to a width that similar tables share."""
    xp, grain = (
        namespace(values),
        16 if block in ("scores", "values", "task scores") or block.startswith("time ") else 64,
    )
    padding = xp.full((*values.shape[:-1], -values.shape[-1] % grain), filler, values.dtype)
    return xp.concatenate([values, padding], axis=-1)
