"""Turns tables into the additive model's padded inputs. All on the host."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core import limits
from ssmtl_jax._core.arrays import bucket, float_dtype, group_rows, pad_to, thinned
from ssmtl_jax._core.shapes import Array, Key, Positions, Table
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inducing import Layout
from ssmtl_jax.adaptive.additive.kernels import Rows, Sources
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.components import principal_axes
from ssmtl_jax.features.encoding import TableEncoder, fit_table_encoder
from ssmtl_jax.relations.rows import (
    MAX_FACTORS,
    RowRelatedness,
    TaskMeans,
    fit_row_relatedness,
    task_means,
)

_SAMPLE = 20_000
_EMBEDDING_WIDTH = 48
_MAX_COUPLING_ENTRIES = 2**26


@dataclasses.dataclass(frozen=True)
class Prepared:
    """All that is found without labels: how columns are encoded, and where the tasks lie."""

    encoder: TableEncoder
    axes: Float[Array, "steps components"]
    means: TaskMeans

    @functools.cached_property
    def relatedness(self) -> RowRelatedness:
        return fit_row_relatedness(self.means)

    @functools.cached_property
    def sources(self) -> Sources:
        return Sources(*self.encoder.sources(), bucket(len(self.means.counts) + 1))

    def loadings(self, new: TaskMeans | None = None) -> Float[Array, "tasks factors"]:
        """Of the fitted tasks, then of any `new` ones. Zero if all tasks' rows look alike."""
        groups = [self.means] if new is None else [self.means, new]
        loadings = np.vstack([self.relatedness.loadings(group) for group in groups])
        return pad_to(loadings * self.relatedness.tasks_differ, len(loadings), MAX_FACTORS)

    def rows(self, table: Table, task: Positions, loadings: Array, dtype: Any) -> Rows:
        features, codes = self.encoder(table, dtype)
        return Rows(features, codes, task.astype(np.int32), loadings[task].astype(dtype))

    def embed(self, tasks: Tasks) -> TaskMeans:
        return _embed(self.encoder, self.axes, tasks)


def prepare(key: Key, tasks: Tasks, kinds: ColumnKinds) -> Prepared:
    """Fit the columns' encoders to a sample of the rows, and place the tasks."""
    size = int(np.clip(2**25 // kinds.width, 2048, _SAMPLE))
    sample = tasks.features[tasks.sample_rows(key, size)]
    encoder = fit_table_encoder(key, sample, kinds)
    steps = encoder(sample, float_dtype(sample))[0]["steps"].astype(np.float64)
    axes = principal_axes(key, steps, _EMBEDDING_WIDTH)
    return Prepared(encoder, axes, _embed(encoder, axes, tasks))


def _embed(encoder: TableEncoder, axes: Array, tasks: Tasks) -> TaskMeans:
    """A task's mean of the soft steps is its columns' distribution functions."""

    def embed(rows: np.ndarray) -> Array:
        return encoder(tasks.features[rows], np.float32)[0]["steps"] @ axes

    # The key only thins large tasks, and is fixed so that predictions repeat.
    return task_means(jax.random.key(0), tasks, embed)


def padded(rows: np.ndarray) -> np.ndarray:
    """Row numbers, then -1 up to a size bucket: a finer one than most, since the cost is cubic."""
    grain = max(32, bucket(len(rows)) // 12)
    return pad_to(rows, math.ceil(len(rows) / grain) * grain, value=-1)


def learning_rows(labeled: Tasks, config: Config) -> np.ndarray:
    """The labels from which hyperparameters are learnt: all, or some of each of many tasks."""
    most = config.max_exact_labels
    if labeled.num_rows <= most:
        return np.arange(labeled.num_rows)
    rng, sizes = np.random.default_rng(0), labeled.sizes
    # The least share that fills the budget, but enough to tell a task's own terms from noise.
    share = next(n for n in range(min(16, most), most + 1) if np.minimum(sizes, n).sum() >= most)
    chosen = [rng.permutation(labeled.task_rows[t])[:share] for t in rng.permutation(len(sizes))]
    return np.concatenate(chosen)[:most]


def inducing_layout(labeled: Tasks, config: Config) -> tuple[np.ndarray, Layout]:
    """Label numbers in blocks of one task, padded with -1, and the inducing rows among them."""
    counts = labeled.sizes[labeled.sizes > 0]
    size = bucket(min(counts.mean(), 128))
    blocks = [
        pad_to(rows, math.ceil(len(rows) / size) * size, value=-1) for rows in labeled.task_rows
    ]
    block_task = np.repeat(np.arange(len(blocks)), [len(rows) // size for rows in blocks])
    num_tasks, num_blocks = bucket(labeled.num_tasks + 1), math.ceil(len(block_task) / 32) * 32
    order = pad_to(np.concatenate(blocks), num_blocks * size, value=-1)
    block_task = pad_to(block_task, num_blocks, value=num_tasks - 1)

    real, shared = np.flatnonzero(order >= 0), config.shared_inducing_rows
    affordable = _MAX_COUPLING_ENTRIES // (max(num_tasks, num_blocks) * shared)
    room = min(bucket(counts.max()), config.own_inducing_rows, max(affordable, 8))
    limits.check_memory(
        24.0 * shared * (len(order) + room * max(num_tasks, num_blocks)),
        f"The adaptive model on {labeled.num_rows:,} labels",
        "Fit on a subsample of the labels.",
    )
    own = np.full((num_tasks, room), -1)
    for task, rows in group_rows(labeled.index[order[real]]):
        chosen = thinned(real[rows], room)
        own[task, : len(chosen)] = chosen
    spread = np.random.default_rng(0).permutation(real)[:shared]
    return order, Layout(block_task, pad_to(spread, shared, value=-1), own)
