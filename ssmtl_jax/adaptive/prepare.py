"""Finds all that needs no label: the features, and where the tasks lie. On the host."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import bucket, pad_to
from ssmtl_jax._core.shapes import Array, Key, Positions, Table
from ssmtl_jax.adaptive.additive.kernels import Rows, Sources
from ssmtl_jax.adaptive.version1.features import FeatureMaps
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.maps import TableMaps, fit_table_maps
from ssmtl_jax.relations.rows import (
    MAX_FACTORS,
    RowRelatedness,
    TaskMeans,
    fit_row_relatedness,
    task_means,
)

_MAX_SAMPLE = 20_000
_MIN_SAMPLE = 4096
_SAMPLE_ENTRIES = 2**24


@dataclasses.dataclass(frozen=True)
class Prepared:
    maps: TableMaps | FeatureMaps
    means: TaskMeans
    num_rows: int  # of the table

    @functools.cached_property
    def relatedness(self) -> RowRelatedness:
        return fit_row_relatedness(self.means)

    @functools.cached_property
    def sources(self) -> Sources:
        """With spare places, so that similar tables and further tasks share a compilation."""
        owners, codes, relevance = self.maps.sources()
        owners = {name: _widened(own, _grain(name)) for name, own in owners.items()}
        num_tasks = bucket(len(self.means.counts) + 1, smallest=32)
        return Sources(owners, codes, _widened(relevance, _grain("scores")), num_tasks)

    def features(self, table: Table, dtype: Any) -> tuple[dict[str, Array], Int[Array, "rows _"]]:
        """The blocks, as wide as `sources` has them, and the codes."""
        blocks, codes = self.maps(table, dtype)
        return {name: _widened(block, _grain(name)) for name, block in blocks.items()}, codes

    def loadings(self, new: TaskMeans | None = None) -> Float[Array, "tasks factors"]:
        """Of the fitted tasks, then of any `new` ones. Zero if all tasks' rows look alike."""
        fitted = self._fitted_loadings
        return fitted if new is None else np.r_[fitted, self._place(new)]

    @functools.cached_property
    def _fitted_loadings(self) -> Array:
        return self._place(self.means)

    def _place(self, tasks: TaskMeans) -> Array:
        loadings = self.relatedness.loadings(tasks) * self.relatedness.tasks_differ
        return pad_to(loadings, len(loadings), MAX_FACTORS)

    def rows(self, table: Table, task: Positions, loadings: Array, dtype: Any) -> Rows:
        features, codes = self.features(table, dtype)
        return Rows(features, codes, task.astype(np.int32), loadings[task].astype(dtype))

    def embed(self, tasks: Tasks) -> TaskMeans:
        return _embed(self.maps, tasks)


def prepare(key: Key, tasks: Tasks, kinds: ColumnKinds) -> Prepared:
    """Fit the feature maps to a sample of the rows, and place the tasks."""
    row_entries = tasks.features.size // tasks.num_rows + 1  # a sparse table counts those it stores
    size = int(np.clip(_SAMPLE_ENTRIES // row_entries, _MIN_SAMPLE, _MAX_SAMPLE))
    maps = fit_table_maps(key, tasks.features[tasks.sample_rows(key, size)], kinds)
    return Prepared(maps, _embed(maps, tasks), tasks.num_rows)


def _grain(block: str) -> int:
    return 16 if block == "scores" else 64


def _widened(values: Array, grain: int) -> Array:
    """With zeros after the last axis, up to a multiple of `grain`."""
    zeros = np.zeros((*values.shape[:-1], -values.shape[-1] % grain), values.dtype)
    return np.concatenate([values, zeros], axis=-1)


def _embed(maps: TableMaps | FeatureMaps, tasks: Tasks) -> TaskMeans:
    # The key only thins large tasks, and is fixed so that predictions repeat.
    return task_means(jax.random.key(0), tasks, lambda rows: maps.embed(tasks.features[rows]))
