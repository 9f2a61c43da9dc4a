"""A graph over the tasks, from the kernel between their rows. On the host."""

import numpy as np

from ssmtl_jax._core.arrays import host_rng, row_blocks
from ssmtl_jax._core.distances import host_squared_distances, median_squared_distance
from ssmtl_jax._core.shapes import (
    Key,
    Table,
    TaskMatrix,
)
from ssmtl_jax.data.tasks import Tasks

_GRAPH_ROWS_PER_TASK = 200
_GRAPH_ROWS = 8000


def task_graph(key: Key, tasks: Tasks, x: Table) -> TaskMatrix:
    """NOTAM²'s B: the mean RBF kernel between two tasks' rows, as a cosine.

    It uses at most 200 rows of each task in `x`, and fewer of many tasks.
    """
    rng = host_rng(key)
    each = int(np.clip(_GRAPH_ROWS // tasks.num_tasks, 10, _GRAPH_ROWS_PER_TASK))
    chosen = [rng.permutation(rows)[:each] for rows in tasks.task_rows]
    starts = np.cumsum([0, *map(len, chosen[:-1])])
    sample, index = x[np.concatenate(chosen)], tasks.index[np.concatenate(chosen)]
    width = median_squared_distance(sample[rng.permutation(len(index))[:1000]])
    sums = np.zeros((tasks.num_tasks, tasks.num_tasks))
    for rows in row_blocks(len(index), len(index)):
        kernel = np.exp(-host_squared_distances(sample[rows], sample) / width)
        np.add.at(sums, index[rows], np.add.reduceat(kernel, starts, axis=1))
    lengths = np.sqrt(sums.diagonal())
    return sums / lengths / lengths[:, None]
