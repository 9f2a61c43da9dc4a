"""How alike the tasks are, from their unlabeled rows."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ssmtl_jax._arrays import Array, Matrix, host_rng, like, row_blocks
from ssmtl_jax.distances import host_squared_distances, median_squared_distance
from ssmtl_jax.kernel_features import fit_kernel_features
from ssmtl_jax.tasks import Tasks

_GRAPH_ROWS_PER_TASK = 200
_GRAPH_ROWS = 8000
_EMBEDDED_ROWS_PER_TASK = 2000
_MAX_LANDMARK_TASKS = 256
_MAX_FACTORS = 11


@dataclasses.dataclass(frozen=True)
class TaskMeans:
    """Each task's mean in a kernel's feature space. Their distances are mean discrepancies."""

    means: np.ndarray  # (tasks, features)
    counts: np.ndarray  # (tasks,), of the rows behind each mean
    scatter: np.ndarray  # (features, features), of rows about their task's mean, summed


def task_means(key: Array, tasks: Tasks, embed: Callable[[np.ndarray], np.ndarray]) -> TaskMeans:
    """From at most 2,000 rows a task. `embed` maps row numbers to features (rows, features)."""
    rng = host_rng(key)
    rows = np.concatenate(
        [rng.permutation(own)[:_EMBEDDED_ROWS_PER_TASK] for own in tasks.task_rows]
    )
    counts = np.bincount(tasks.index[rows], minlength=tasks.num_tasks)
    width = embed(rows[:1]).shape[1]
    sums, squares = np.zeros((tasks.num_tasks, width)), np.zeros((width, width))
    for block in row_blocks(len(rows), 1024):
        features = embed(rows[block]).astype(np.float64)
        np.add.at(sums, tasks.index[rows[block]], features)
        squares += features.T @ features
    means = sums / np.maximum(counts, 1)[:, None]
    return TaskMeans(means, counts, squares - sums.T @ means)


@dataclasses.dataclass(frozen=True)
class RowRelatedness:
    """The task kernel exp(-MMD² / width), along the directions in which tasks really differ."""

    centre: np.ndarray  # (features,)
    directions: np.ndarray  # (features, directions); none if the tasks look alike
    noise_ratio: np.ndarray  # (directions,), a row's variance over that between tasks
    width: float
    landmarks: np.ndarray  # (landmarks, directions)
    projection: np.ndarray  # (landmarks, factors)

    @property
    def tasks_differ(self) -> bool:
        return self.directions.shape[1] > 0

    def positions(self, tasks: TaskMeans) -> np.ndarray:
        """(tasks, directions). A task of few rows is drawn towards the centre."""
        trust = tasks.counts[:, None] / (tasks.counts[:, None] + self.noise_ratio)
        return trust * ((tasks.means - self.centre) @ self.directions)

    def kernel(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """(n, m), between positions (n, directions) and (m, directions)."""
        return np.exp(-host_squared_distances(a, b) / self.width)

    def loadings(self, tasks: TaskMeans) -> np.ndarray:
        """(tasks, factors), of length at most one. Their products approximate the kernel."""
        return self.kernel(self.positions(tasks), self.landmarks) @ self.projection


def fit_row_relatedness(tasks: TaskMeans) -> RowRelatedness:
    """Keep the directions in which the means spread further than sampling noise can take them."""
    count, counts = len(tasks.counts), tasks.counts
    centre = counts @ tasks.means / counts.sum()
    within = tasks.scatter / max(counts.sum() - count, 1)
    scaled = np.sqrt(counts)[:, None] * (tasks.means - centre)
    _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
    # If all tasks have one distribution, `scaled` has rows N(0, within). Gordon's inequality
    # bounds its mean largest singular value, and this adds two deviations to the bound.
    largest = np.sqrt(max(np.linalg.eigvalsh(within)[-1], 0))
    threshold = (np.sqrt(count) + 2) * largest + np.sqrt(max(within.trace(), 0)) + 1e-6
    is_real = (singular > threshold) & (counts.sum() > 2 * count)
    directions = directions[is_real].T
    noise = np.maximum(np.sum(directions * (within @ directions), axis=0), 1e-12)
    between = (singular[is_real] ** 2 - count * noise) / counts.sum()
    found = RowRelatedness(centre, directions, noise / between, 1.0, np.zeros(0), np.zeros(0))

    positions = found.positions(tasks)
    # The mean squared distance, unless that would make noise look like a difference.
    width = max(2 * positions.var(axis=0).sum(), 16 * noise.sum() / np.median(counts), 1e-12)
    landmarks = positions[:: -(-count // _MAX_LANDMARK_TASKS)]
    found = dataclasses.replace(found, width=float(width), landmarks=landmarks)
    values, vectors = np.linalg.eigh(found.kernel(landmarks, landmarks))
    values, vectors = values[::-1], vectors[:, ::-1]
    kept = min(np.searchsorted(np.cumsum(values), 0.95 * values.sum()) + 1, _MAX_FACTORS)
    return dataclasses.replace(found, projection=vectors[:, :kept] / np.sqrt(values[:kept]))


def task_kernel(key: Array, tasks: Tasks, x: Matrix) -> np.ndarray:
    """How alike the tasks' rows are: (tasks, tasks), from 0 to 1, in time linear in the rows.

    It is exp(-MMD² / mean MMD²) on the standardized rows `x` (rows, features), and all ones if
    the tasks differ by no more than sampling noise. Use it in a `TaskCovariance`, such as
    0.9 * kernel + 0.1 * identity, or with `eta_from_kernel`.
    """
    features = fit_kernel_features(key, x[tasks.sample_rows(key, 4096)])
    means = task_means(key, tasks, lambda rows: features(x[rows]))
    relatedness = fit_row_relatedness(means)
    return like(relatedness.kernel(relatedness.positions(means), relatedness.positions(means)), x)


def eta_from_kernel(kernel: Array, alike: Array = 0.3, unlike: Array = 1.5) -> Array:
    """The soft DP's per-pair η, (tasks, tasks): `alike` at kernel 1, and `unlike` at kernel 0."""
    return (kernel * alike**2 + (1 - kernel) * unlike**2) ** 0.5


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
