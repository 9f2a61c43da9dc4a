"""Finds all that needs no label: the features, and where the tasks lie. On the host."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import bucket, pad_to
from ssmtl_jax._core.shapes import Array, Key, Positions
from ssmtl_jax.adaptive.additive.inputs import Rows, Sources
from ssmtl_jax.adaptive.version1.features import FeatureMaps
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.maps import TableMaps, fit_table_maps
from ssmtl_jax.features.views import ViewMaps, fit_view_maps
from ssmtl_jax.relations.groupings import Grouping, find_groupings, group_levels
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
    maps: TableMaps | ViewMaps | FeatureMaps
    means: TaskMeans
    num_rows: int  # of the table
    groupings: tuple[Grouping, ...] = ()  # beside the tasks

    @functools.cached_property
    def relatedness(self) -> RowRelatedness:
        return fit_row_relatedness(self.means)

    @functools.cached_property
    def sources(self) -> Sources:
        """With spare places, so that similar tables and further tasks share a compilation."""
        owners, codes, relevance = self.maps.sources()
        owners = {name: _widened(own, _grain(name)) for name, own in owners.items()}
        num_tasks = bucket(len(self.means.counts) + 1, smallest=32)
        relevance = _widened(relevance, _grain("scores"))
        found = Sources(owners, codes, relevance, num_tasks, num_groupings=len(self.groupings))
        if not isinstance(self.maps, ViewMaps):
            return found
        view, blocks = self.maps.owners()
        views = pad_to(np.eye(len(self.maps.views), dtype=np.float32)[view], len(relevance))
        blocks = {name: _widened(own, _grain(name), own[-1]) for name, own in blocks.items()}
        return dataclasses.replace(found, views=views, view_features=blocks)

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

    def rows(self, tasks: Tasks, loadings: Array, dtype: Any, identity: Positions) -> Rows:
        """With blocks as wide as `sources` has them. `identity` is kept only if it is needed."""
        blocks, codes = self.maps(tasks.features, dtype)
        blocks = {name: _widened(block, _grain(name)) for name, block in blocks.items()}
        missing = None
        if isinstance(self.maps, ViewMaps):
            missing = self.maps.missing(tasks.features).astype(dtype)
        is_needed = missing is not None or tasks.outputs is not None
        task, own = tasks.index.astype(np.int32), identity.astype(np.int32) if is_needed else None
        found = loadings[task].astype(dtype)
        return Rows(blocks, codes, task, found, self.groups(tasks), missing, own)

    def groups(self, tasks: Tasks) -> tuple[Positions, ...]:
        return tuple(group_levels(tasks.features, tasks.index, own) for own in self.groupings)

    def embed(self, tasks: Tasks) -> TaskMeans:
        return _embed(self.maps, tasks)


def prepare(
    key: Key, tasks: Tasks, kinds: ColumnKinds, views: dict[Any, list[int]] | None = None
) -> Prepared:
    """Fit the feature maps to a sample of the rows, and place the tasks."""
    row_entries = tasks.features.size // tasks.num_rows + 1  # a sparse table counts those it stores
    size = int(np.clip(_SAMPLE_ENTRIES // row_entries, _MIN_SAMPLE, _MAX_SAMPLE))
    sample = tasks.features[tasks.sample_rows(key, size)]
    maps = (
        fit_table_maps(key, sample, kinds, tasks.num_rows)
        if views is None
        else fit_view_maps(key, sample, kinds, views, tasks.num_rows)
    )
    groupings = find_groupings(tasks.features, tasks.index, kinds.positions("group").tolist())
    return Prepared(maps, _embed(maps, tasks), tasks.num_rows, groupings)


def _grain(block: str) -> int:
    return 16 if block == "scores" else 64


def _widened(values: Array, grain: int, filler: int = 0) -> Array:
    """Padded along the last axis, up to a multiple of `grain`."""
    padding = np.full((*values.shape[:-1], -values.shape[-1] % grain), filler, values.dtype)
    return np.concatenate([values, padding], axis=-1)


def _embed(maps: TableMaps | ViewMaps | FeatureMaps, tasks: Tasks) -> TaskMeans:
    # The key only thins large tasks, and is fixed so that predictions repeat.
    return task_means(jax.random.key(0), tasks, lambda rows: maps.embed(tasks.features[rows]))
