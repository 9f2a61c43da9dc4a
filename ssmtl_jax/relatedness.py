"""How alike the tasks are, from their unlabeled rows."""

import numpy as np

from ssmtl_jax._arrays import Array, Matrix, host_rng, row_blocks
from ssmtl_jax.distances import host_squared_distances, median_squared_distance
from ssmtl_jax.tasks import Tasks

_GRAPH_ROWS_PER_TASK = 200
_GRAPH_ROWS = 8000


def task_graph(key: Array, tasks: Tasks, x: Matrix) -> np.ndarray:
    """NOTAM²'s B, (tasks, tasks): the mean RBF kernel between two tasks' rows, as a cosine.

    It uses at most 200 rows of each task in `x` (rows, features), and fewer of many tasks.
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
